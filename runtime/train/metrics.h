// metrics.jsonl: one line for each step, in the file as soon as the step ends.
#pragma once

#include <cstdint>
#include <fstream>

#include "runtime/formats/file.h"

namespace autosp {

struct StepMetrics {
  int64_t step = 0;  ///< from 1
  double loss = 0;
  double grad_norm = 0;  ///< before clipping
  double lr = 0;
  int64_t target_tokens = 0;
  double step_s = 0;
  double tokens_per_s = 0;
};

class MetricsFile {
 public:
  /// Starts `file` afresh. Its folder must exist.
  explicit MetricsFile(Path file);

  /// A value that is not finite is written as null, since JSON has no spelling for it.
  void append(const StepMetrics& metrics);

 private:
  void check() const;

  Path file_;
  std::ofstream stream_;
};

}  // namespace autosp
