#pragma once

#include <functional>
#include <span>

#include "runtime/data/dataset.h"
#include "runtime/execute/executor.h"
#include "runtime/train/metrics.h"
#include "runtime/train/plan.h"

namespace autosp::runtime {

/// Supplies a weight's elements from `first` on, in row-major order. Several threads call it at once.
using WeightSource = std::function<void(const codegen::Weight& weight, int64_t first, std::span<float> elements)>;

/// Each element depends only on the seed, the weight's name and its index, and so not on the ranks.
WeightSource random_weights(int64_t seed);

/// A model on its devices, taking steps.
class Trainer {
 public:
  /// `run` and `plan` must outlive the trainer.
  Trainer(const RunFile& run, const Plan& plan, const WeightSource& weights);

  StepMetrics step(const Batch& batch);

  void read_weight(const codegen::Weight& weight, std::span<float> elements);
  /// The last step's, before clipping.
  void read_gradient(const codegen::Weight& weight, std::span<float> elements);

 private:
  void write_tokens(const std::string& name, const std::vector<int32_t>& values, int32_t padding, int64_t pass);

  const RunFile& run_;
  const Plan& plan_;
  Executor executor_;
  int64_t steps_taken_ = 0;
};

}  // namespace autosp::runtime
