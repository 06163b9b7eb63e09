// A linear layer and its two gradients: one matmul in three operand orders.
#include <fmt/format.h>

#include "dsl/graph/block.h"
#include "dsl/kernels/matmul.h"
#include "dsl/ops/ops.h"

namespace autosp {
namespace {

template <bool kTransposedA, bool kTransposedB>
struct Product {
  static kernels::MatmulShape shape_of(const Call& call) {
    const Matrix a = matrix_of(call.input(0).shape);
    const Matrix out = matrix_of(call.output().shape);
    return {out.rows, out.cols, kTransposedA ? a.rows : a.cols, call.input(0).dtype, kTransposedA, kTransposedB};
  }

  static double flops(const Call& call) {
    const kernels::MatmulShape shape = shape_of(call);
    return 2.0 * shape.m * shape.n * shape.k;
  }

  static std::vector<tile::Tile> emit(const Block& x) {
    return {kernels::matmul_block(x.memory(0), x.memory(1), shape_of(x.call), x.blocking, x.row, x.col)};
  }

  static Op op(std::string_view name, std::string_view dims, Gradients (*gradient)(const Backward&) = nullptr) {
    return {.name = name,
            .dims = dims,
            .gradient = gradient,
            .flops = flops,
            .block = {.emit = emit, .memory_inputs = 2, .product = shape_of}};
  }
};

const Op kInputGradient = Product<false, false>::op("linear_input_gradient", "... n, n k -> ... k");
const Op kWeightGradient = Product<true, false>::op("linear_weight_gradient", "... n, ... k -> n k");

const Op kLinear = Product<false, true>::op("linear", "... k, n k -> ... n", [](const Backward& b) {
  const Tensor d = cast(b.d, b.in[0].dtype());
  // The weight's comes first: that frees the input, and leaves the other product next to its pointwise users.
  const Tensor weight = emit(kWeightGradient, {d, b.in[0]}, {DType::f32, b.in[1].shape()});
  return Gradients{emit(kInputGradient, {d, b.in[1]}, type_of(b.in[0])), weight};
});

const Op kLinearInOut = Product<false, false>::op("linear_in_out", "... k, k n -> ... n", [](const Backward& b) {
  const Tensor d = cast(b.d, b.in[0].dtype());
  const Tensor weight = emit(kWeightGradient, {b.in[0], d}, {DType::f32, b.in[1].shape()});
  return Gradients{emit(kLinear, {d, b.in[1]}, type_of(b.in[0])), weight};
});

}  // namespace

std::optional<WeightOrder> weight_order_of(const Op& op) {
  if (&op == &kLinear) return WeightOrder::out_in;
  if (&op == &kLinearInOut) return WeightOrder::in_out;
  return std::nullopt;
}

Tensor linear(const Tensor& x, const Tensor& weight, WeightOrder order, Where where) {
  require_floats("linear", {x, weight}, where);
  const bool out_first = order == WeightOrder::out_in;
  Shape shape = x.shape();
  if (!shape.empty() && weight.shape().size() == 2 && shape.back() != weight.dim(out_first ? 1 : 0)) {
    reject("linear", {x, weight},
           fmt::format(
               "k is {} in operand 1 but {} in operand 2. A weight is [out, k], or [k, out] with WeightOrder::in_out",
               shape.back(), weight.dim(out_first ? 1 : 0)),
           where);
  }
  if (!shape.empty()) shape.back() = weight.dim(out_first ? 0 : -1, where);
  return emit(out_first ? kLinear : kLinearInOut, {cast(x, weight.dtype(), where), weight}, {weight.dtype(), shape}, {},
              where);
}

Tensor linear(const Tensor& x, const Tensor& weight, Where where) {
  return linear(x, weight, WeightOrder::out_in, where);
}

}  // namespace autosp
