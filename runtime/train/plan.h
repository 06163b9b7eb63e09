// From a run file to a compiled step. Planning needs no device, no weights and no data.
#pragma once

#include <autosp/config.h>

#include "codegen/pipeline.h"
#include "dsl/model/trace_model.h"
#include "runtime/train/hardware.h"

namespace autosp::runtime {

struct Plan {
  Hardware hardware;
  /// The run's batch and length, padded so that they divide among the ranks.
  StepShape shape;
  int64_t vocabulary = 0;
  codegen::StepOptions options;
  codegen::CompiledStep step;

  int64_t device_bytes() const { return step.program.arena_bytes; }
  bool fits() const { return !hardware.memory || device_bytes() <= *hardware.memory; }
};

/// Loads the run's plug-in, traces the model that `config` describes, and compiles its step. A plan that does not fit
/// is returned like any other.
Plan make_plan(const RunFile& run, const Config& config, const codegen::PassObserver& observer = {});

/// Refuses a plan that exceeds `hardware.memory`.
void require_fit(const RunFile& run, const Plan& plan);

}  // namespace autosp::runtime
