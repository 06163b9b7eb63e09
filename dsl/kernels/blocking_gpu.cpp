#include <algorithm>

#include "dsl/kernels/blocking.h"
#include "dsl/support/numbers.h"

namespace autosp::kernels {
namespace {

int64_t fit(int64_t size, int64_t least, int64_t most) { return std::clamp(next_power_of_two(size), least, most); }

Blocking matmul(const Target& /*target*/, const MatmulShape& shape) {
  const int64_t rows = fit(shape.m, 64, 128);
  const int64_t cols = fit(shape.n, 64, 128);
  return {rows, cols, shape.dtype == DType::bf16 ? 32 : 16, rows * cols > 64 * 128 ? 8 : 4, 4};
}

Blocking attention(const Target& /*target*/, AttentionPass pass, int64_t /*length*/, int64_t head_size,
                   DType /*dtype*/) {
  const int64_t head = next_power_of_two(head_size);
  return pass == AttentionPass::forward ? Blocking{128, head, 64, 8, 2} : Blocking{64, head, 32, 4, 2};
}

Blocking pointwise(const Target& /*target*/, int64_t rows, int64_t cols, bool whole_rows) {
  const int64_t width = fit(cols, 1, whole_rows ? kMaxWholeRow : 1024);
  // Eight elements for each thread make one 16-byte access in bf16.
  const int warps = static_cast<int>(std::clamp<int64_t>(width / 512, 4, 16));
  return {fit(rows, 1, std::max<int64_t>(1, warps * 32 * 8 / width)), width, 1, warps};
}

// A few programs for each of an H100's 132 multiprocessors.
int64_t parallelism(const Target& /*target*/) { return 512; }

}  // namespace

const BlockingRules kGpuBlocking{matmul, attention, pointwise, parallelism};

}  // namespace autosp::kernels
