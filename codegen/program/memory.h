#pragma once

#include <map>

#include "codegen/program/program.h"

namespace autosp::codegen {

/// Gives every buffer its offset, and the program its `arena_bytes`. A buffer lives from the first step that names it
/// to the last; what the host reads or writes lives until, or from, the ends of the step.
void plan_memory(Program& program);

/// The bytes of each kind that are alive at the step where their total is greatest.
std::map<Buffer::Kind, int64_t> memory_at_peak(const Program& program);

}  // namespace autosp::codegen
