// Copying parts of a program.
#pragma once

#include <functional>
#include <map>

#include "codegen/gpu/program.h"

namespace autosp::codegen::gpu {

using Names = std::map<Id, Id>;

inline Id renamed(const Names& names, Id id) { return names.contains(id) ? names.at(id) : id; }

/// A copy of `step` that can stand beside it: it uses `names`, and adds new ones for the registers that it defines.
Step renamed_copy(Program& program, Step step, Names& names);

/// The steps that are `wanted`, the loops around them, and those that make the registers that they need.
std::vector<Step> slice(const Program& program, std::vector<Step> steps,
                        const std::function<bool(const Step&)>& wanted);

}  // namespace autosp::codegen::gpu
