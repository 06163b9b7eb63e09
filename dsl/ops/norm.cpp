#include <fmt/format.h>

#include "dsl/graph/block.h"
#include "dsl/ops/ops.h"

namespace autosp {
namespace {

using tile::Tile;

Tile row_mean(const Block& block, const Tile& x) { return block.row_sum(x) * (1.0 / block.matrix.cols); }

Tile inverse_rms(const Block& block, const Tile& x) {
  return tile::rsqrt(row_mean(block, x * x) + block.call.node.get<double>("eps"));
}

std::vector<Tile> forward(const Block& block) {
  const Tile x = block.input(0);
  return {x * inverse_rms(block, x) * block.input(1)};
}

/// Gives the input's gradient, and each row's term of the gain's. Fusion sums the terms without storing them.
std::vector<Tile> backward(const Block& block) {
  const Tile d = block.input(0);
  const Tile x = block.input(1);
  const Tile scale = inverse_rms(block, x);
  const Tile normal = x * scale;
  const Tile d_normal = d * block.input(2);
  return {(d_normal - normal * row_mean(block, d_normal * normal)) * scale, d * normal};
}

const Op kRmsNormGradient{.name = "rms_norm_gradient",
                          .dims = "... d, ... d, d -> ... d, ... d",
                          .whole = "d",
                          .block = {backward, BlockRule::Reach::row}};

Gradients gradient(const Backward& b) {
  const auto d = Builder::current().emit(kRmsNormGradient, {b.d, b.in[0], b.in[1]},
                                         {type_of(b.in[0]), {DType::f32, b.in[0].shape()}}, b.node.attributes, Where());
  return {d[0], sum_to(d[1], b.in[1].shape())};
}

const Op kRmsNorm{.name = "rms_norm",
                  .dims = "... d, d -> ... d",
                  .whole = "d",
                  .gradient = gradient,
                  .block = {forward, BlockRule::Reach::row}};

}  // namespace

Tensor rms_norm(const Tensor& x, const Tensor& gain, double eps, Where where) {
  require_floats("rms_norm", {x, gain}, where);
  if (eps < 0) reject("rms_norm", {x}, fmt::format("eps is {}; it cannot be negative", eps), where);
  if (x.dim(-1, where) > kernels::kMaxWholeRow) {
    reject("rms_norm", {x}, fmt::format("rows may be {} wide at most; write it with mean()", kernels::kMaxWholeRow),
           where);
  }
  return emit(kRmsNorm, {x, gain}, type_of(x), {{"eps", eps}}, where);
}

}  // namespace autosp
