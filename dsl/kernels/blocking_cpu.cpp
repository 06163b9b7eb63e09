#include <algorithm>

#include "dsl/kernels/blocking.h"
#include "dsl/support/numbers.h"

namespace autosp::kernels {
namespace {

/// The smallest multiple of 16 that covers `size` in as few blocks as `limit` would.
int64_t even_block(int64_t size, int64_t limit) { return round_up(ceil_div(size, ceil_div(size, limit)), 16); }

Blocking matmul(const Target& /*target*/, const MatmulShape& shape) {
  return {even_block(shape.m, 192), even_block(shape.n, 256), even_block(shape.k, 256)};
}

Blocking attention(const Target& /*target*/, AttentionPass /*pass*/, int64_t length, int64_t head_size,
                   DType /*dtype*/) {
  const int64_t block = std::min<int64_t>(128, round_up(length, 16));
  return {block, head_size, block};
}

Blocking pointwise(const Target& /*target*/, int64_t rows, int64_t cols, bool whole_rows) {
  const int64_t width = whole_rows || cols <= 1024 ? cols : even_block(cols, 1024);
  return {std::clamp<int64_t>(4096 / width, 1, rows), width};
}

int64_t parallelism(const Target& target) { return target.threads; }

}  // namespace

const BlockingRules kCpuBlocking{matmul, attention, pointwise, parallelism};

}  // namespace autosp::kernels
