// Offloading knows nothing of activations or optimizers. Between two steps that use it, a buffer is idle, and can wait
// on the host instead. While some step holds too much, the buffer that is idle longest across that step is sent away.
#pragma once

#include "codegen/passes/cost.h"
#include "codegen/program/program.h"

namespace autosp::codegen {

struct OffloadGoal {
  int64_t device_bytes = 0;
  int64_t host_bytes = 0;
  /// Copies get the time to run beside other work, during which their buffers stay on the device.
  bool overlap = false;
};

/// Adds copies to a program that has no waits yet, until it meets the goal or the host is full.
void offload(Program& program, const OffloadGoal& goal, const CostModel& costs);

}  // namespace autosp::codegen
