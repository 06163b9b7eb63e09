#pragma once

#include <cstdint>
#include <functional>

namespace autosp::codegen {

/// The cores that this process may run on.
int usable_cores();

/// Calls `body` on 0 to count - 1 from all cores, and throws what the first failing call threw.
void parallel_for(int64_t count, const std::function<void(int64_t)>& body);

}  // namespace autosp::codegen
