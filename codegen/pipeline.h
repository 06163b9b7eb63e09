// The graph compiler from end to end: a traced model in, the program of a whole training step out.
#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "codegen/passes/optimizer.h"
#include "codegen/program/program.h"
#include "dsl/kernels/target.h"

namespace autosp::codegen {

struct StepOptions {
  Target target;
  Mesh mesh;
  AdamW optimizer;
  /// ZeRO-1.
  bool split_state = true;
  bool recompute = true;
  bool fuse = true;
  /// With a limit, the fastest plan within it is taken. Without one, or if none fits, the smallest.
  std::optional<int64_t> memory;
};

/// For one rank and one step.
struct Work {
  double useful_flops = 0;
  double recomputed_flops = 0;
  bool attention_recomputed = false;
  int64_t bytes_sent = 0;
};

struct CompiledStep {
  Program program;
  std::vector<Weight> weights;
  Work work;
};

/// Sees the graph after each pass.
using PassObserver = std::function<void(std::string_view pass, const Graph&)>;

CompiledStep compile_step(Graph traced, const StepOptions& options, const PassObserver& observer = {});

}  // namespace autosp::codegen
