// How atomics and bulk reductions combine an element of memory with their operands.
#pragma once

#include <string_view>

#include "runtime/simulator/ptx/types.h"

namespace autosp::sim {

/// The new value, from the old one and the operands. Only `cas` has a `c`.
using Update = uint64_t (*)(uint64_t old, uint64_t b, uint64_t c, Type type, Space space);

/// `operation` is a modifier such as "add", and must be one that `type` has.
Update update_of(std::string_view operation, Type type);

}  // namespace autosp::sim
