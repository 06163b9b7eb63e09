// The memory-bound kernels of a training step. They exist only as the graph compiler fuses them, so each case is traced
// in the tensor language and goes through that pass.
#pragma once

#include <vector>

#include "bench/kernel_cases.h"

namespace autosp::bench {

struct RowsShape {
  int64_t rows = 0;
  int64_t cols = 0;
};

/// RoPE takes each row as heads of this size.
inline constexpr int64_t kRopeHead = 64;

std::vector<Case> memory_bound_cases(const Target& target, DType dtype, const RowsShape& shape);

}  // namespace autosp::bench
