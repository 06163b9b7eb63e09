#include "dsl/kernels/families.h"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "dsl/kernels/blocks.h"
#include "dsl/kernels/matmul.h"
#include "dsl/kernels/recipe.h"
#include "dsl/support/numbers.h"

namespace autosp::kernels {

using namespace tile;

Family matmul_family(const MatmulShape& shape, const Blocking& blocking) {
  // The last block of rows is cut short, by whole 16-byte accesses.
  const MatmulShape s{3 * blocking.rows + 8, blocking.cols,      (blocking.stages + 2) * blocking.depth,
                      shape.dtype,           shape.transposed_a, shape.transposed_b};
  const auto fill = [s, blocking](Routine& routine) {
    const View a = routine.buffer(s.dtype, s.transposed_a ? Shape{s.k, s.m} : Shape{s.m, s.k});
    const View b = routine.buffer(s.dtype, s.transposed_b ? Shape{s.n, s.k} : Shape{s.k, s.n});
    const View out = routine.buffer(s.dtype, {s.m, s.n});
    // So that two persistent programs take two blocks each.
    routine.target.multiprocessors = blocking.warps > 4 ? 2 : 1;
    launch_blocks(routine, "matmul", s.m, s.n, blocking, [&](const Tile& row, const Tile& col) {
      out.store({row, col}, matmul_block(a, b, s, blocking, row, col));
    });
  };
  return {fmt::format("{} matmul ({}{}, blocks of {}x{})", name_of(s.dtype), s.transposed_a ? 't' : 'n',
                      s.transposed_b ? 't' : 'n', blocking.rows, blocking.cols),
          std::make_shared<Recipe>(Recipe{3, fill})};
}

Family attention_family(const Attention& attention, AttentionPass pass) {
  constexpr int64_t kLongest = 512;
  const bool forward = pass == AttentionPass::forward;
  const DType dtype = attention.q.dtype();
  const int64_t length = std::min(next_power_of_two(attention.q.dim(1)), kLongest);
  const int64_t head_size = attention.q.dim(4);
  const auto fill = [=](Routine& routine) {
    const auto queries = [&] { return routine.buffer(dtype, {1, length, 1, 2, head_size}); };
    const auto keys = [&] { return routine.buffer(dtype, {1, length, 1, head_size}); };
    const Attention a{queries(),
                      keys(),
                      keys(),
                      routine.buffer(DType::i32, {1, length}),
                      queries(),
                      routine.buffer(DType::f32, {1, 1, 2, length}),
                      1 / std::sqrt(static_cast<double>(head_size))};
    forward ? attention_forward(routine, a) : attention_backward(routine, a, {queries(), queries(), keys(), keys()});
  };
  return {fmt::format("{} attention {} (heads of {})", name_of(dtype), forward ? "forward" : "backward", head_size),
          std::make_shared<Recipe>(Recipe{forward ? 6U : 10U, fill})};
}

}  // namespace autosp::kernels
