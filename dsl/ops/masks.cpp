// Comparisons, what chooses by them, and the operators of integers. Memory holds no booleans, so a mask is i32.
#include <cstdint>
#include <functional>

#include <fmt/format.h>

#include "dsl/ops/pointwise.h"

namespace autosp {
namespace {

using tile::Tile;

template <class Holds>
Op comparison(std::string_view name) {
  return pointwise(
      name, [](const Block& x) { return Tiles{tile::cast(Holds()(as_stored(x, 0), as_stored(x, 1)), DType::i32)}; },
      nullptr);
}

const Op kLess = comparison<std::less<>>("less");
const Op kAtMost = comparison<std::less_equal<>>("at_most");
const Op kEqual = comparison<std::equal_to<>>("equal");
const Op kUnequal = comparison<std::not_equal_to<>>("unequal");

Tensor compare(const Op& op, const Operand& a, const Operand& b) {
  const Aligned aligned = align({a, b}, Numbers::any);
  return emit(op, aligned.inputs, {DType::i32, aligned.type.shape}, {}, a.where);
}

const Op kAnd = pointwise("and", [](const Block& x) { return Tiles{x.input(0) & x.input(1)}; }, nullptr);
const Op kOr = pointwise("or", [](const Block& x) { return Tiles{x.input(0) | x.input(1)}; }, nullptr);

bool is_mask(const Operand& x) {
  const Builder& builder = Builder::current(x.where);
  const Node* source = x.tensor ? builder.producer_of(*x.tensor) : nullptr;
  if (source && (source->op == &kAnd || source->op == &kOr)) return is_mask(builder.tensor(source->inputs[1]));
  return source && is_comparison(*source->op);
}

/// C++ reads `a < x < b` as `(a < x) < b`, which compares a mask's 0 or 1. A number that tells those two apart, as in
/// `mask > 0`, and another mask are meant as they are written.
template <class Holds>
void refuse_chain(const Operand& left, const Operand& right) {
  if (!is_mask(left)) return;
  if (right.tensor ? is_mask(right) : Holds()(0, right.number) != Holds()(1, right.number)) return;
  reject("comparison", {*left.tensor}, "comparisons do not chain; write a < x < b as (a < x) & (x < b)", left.where);
}

Tile modulo(const Block& x) {
  const Tile rest = x.input(0) % x.input(1);
  return tile::where(rest < 0, rest + x.input(1), rest);
}

const Op kModulo = pointwise("modulo", [](const Block& x) { return Tiles{modulo(x)}; }, nullptr);
const Op kFloorDivide =
    pointwise("floor_divide", [](const Block& x) { return Tiles{(x.input(0) - modulo(x)) / x.input(1)}; }, nullptr);

Tensor on_integers(const Op& op, const Operand& a, const Operand& b, const char* way_out) {
  const Aligned aligned = align({a, b}, Numbers::any);
  if (is_float(aligned.type.dtype))
    reject(op.name, aligned.inputs, fmt::format("it takes integers; {}", way_out), a.where);
  return emit(op, aligned.inputs, aligned.type, {}, a.where);
}

Tensor divide(const Op& op, const Operand& a, const Operand& divisor) {
  constexpr const char* kWayOut = "otherwise write it with floor(a / b)";
  if (divisor.tensor || divisor.number < 1) {
    reject(op.name, {}, fmt::format("the divisor must be a positive number; {}", kWayOut), a.where);
  }
  return on_integers(op, a, divisor, kWayOut);
}

/// The mask comes last.
const Op kWhere = pointwise(
    "where", [](const Block& x) { return Tiles{tile::where(x.input(2) != 0, x.input(0), x.input(1))}; },
    [](const Backward& b) { return unbroadcast(b, {where(b.in[2], b.d, 0), where(b.in[2], 0, b.d)}); });

/// A NaN wins, and equals share the gradient, as in PyTorch.
template <bool kLarger>
Op extreme(std::string_view name) {
  return pointwise(
      name,
      [](const Block& x) {
        const Tile a = x.input(0);
        const Tile b = x.input(1);
        return Tiles{tile::where((kLarger ? a > b : a < b) | (a != a), a, b)};  // NOLINT(misc-redundant-expression)
      },
      [](const Backward& b) {
        const Tensor wins = kLarger ? b.in[0] > b.in[1] : b.in[0] < b.in[1];
        const Tensor first = b.d * where(b.in[0] == b.in[1], 0.5, wins);
        return unbroadcast(b, {first, b.d - first});
      });
}

const Op kMinimum = extreme<false>("minimum");
const Op kMaximum = extreme<true>("maximum");

}  // namespace

bool is_comparison(const Op& op) { return &op == &kLess || &op == &kAtMost || &op == &kEqual || &op == &kUnequal; }

Tensor operator<(const Operand& a, const Operand& b) {
  refuse_chain<std::less<>>(a, b);
  return compare(kLess, a, b);
}
Tensor operator<=(const Operand& a, const Operand& b) {
  refuse_chain<std::less_equal<>>(a, b);
  return compare(kAtMost, a, b);
}
Tensor operator>(const Operand& a, const Operand& b) {
  refuse_chain<std::greater<>>(a, b);
  return compare(kLess, b, a);
}
Tensor operator>=(const Operand& a, const Operand& b) {
  refuse_chain<std::greater_equal<>>(a, b);
  return compare(kAtMost, b, a);
}
Tensor operator==(const Operand& a, const Operand& b) { return compare(kEqual, a, b); }
Tensor operator!=(const Operand& a, const Operand& b) { return compare(kUnequal, a, b); }
Tensor operator!(const Operand& mask) { return compare(kEqual, mask, 0); }
Tensor operator&(const Operand& a, const Operand& b) { return on_integers(kAnd, a, b, "x != 0 is a mask"); }
Tensor operator|(const Operand& a, const Operand& b) { return on_integers(kOr, a, b, "x != 0 is a mask"); }
Tensor operator%(const Operand& a, const Operand& divisor) { return divide(kModulo, a, divisor); }
Tensor floor_divide(const Operand& a, const Operand& divisor) { return divide(kFloorDivide, a, divisor); }
Tensor minimum(const Operand& a, const Operand& b) { return apply(kMinimum, {a, b}, Numbers::any); }
Tensor maximum(const Operand& a, const Operand& b) { return apply(kMaximum, {a, b}, Numbers::any); }

Tensor where(const Operand& mask, const Operand& then, const Operand& otherwise) {
  const OneLine line(mask.where);
  const Tensor condition = align({mask}, Numbers::any).inputs[0];
  if (is_float(condition.dtype())) {
    reject("where", {condition}, "the first operand must be a mask, such as x > 0", mask.where);
  }
  Aligned aligned = align({then, otherwise}, Numbers::any);
  aligned.inputs.push_back(condition);
  return emit(kWhere, aligned.inputs, {aligned.type.dtype, broadcast_shape(aligned.type.shape, condition.shape())});
}

// At a bound the gradient goes to x, which minimum and maximum would halve.
Tensor clamp(const Operand& x, const Operand& low, const Operand& high) {
  const OneLine line(x.where);
  const Tensor raised = where(x < low, low, x);
  return where(raised > high, high, raised);
}

}  // namespace autosp
