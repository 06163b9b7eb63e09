// Floating-point arithmetic. The `.approx` functions are computed to the host's accuracy, which is within the
// manual's bounds, and no multiply is fused with a later add.

#include <cmath>

#include "runtime/simulator/instructions/lanewise.h"

namespace autosp::sim {
namespace {

using enum Type;

struct Form {
  Type type;
  int sources;
  Rounding rounding = Rounding::nearest;
  bool flushes = false;
  bool saturates = false;
  bool relu = false;
};

/// Every type but f32, through double.
Action general(Decoder& d, const Form& form, double (*function)(double, double, double)) {
  const Type scalar = scalar_of(form.type);
  return scalarwise(d, std::vector(form.sources + 1, form.type), [=](const Scalars& v) {
    const auto flush = [&](double value) { return form.flushes ? flush_subnormal(value, scalar) : value; };
    uint64_t packed = 0;
    for (int shift = 0; shift < bits_of(form.type); shift += bits_of(scalar)) {
      const auto input = [&](int i) { return flush(decode_float(v[i] >> shift, scalar)); };
      double result = flush(decode_float(encode_float(function(input(0), input(1), input(2)), scalar), scalar));
      if (form.saturates) result = saturate(result);
      if (form.relu && result <= 0) result = 0;
      packed |= encode_float(result, scalar) << shift;
    }
    return packed;
  });
}

template <class Function>
Action single(Decoder& d, const Form& form, Function function) {
  std::array<Register, 3> sources;
  for (int i = 0; i < 3; ++i) sources[i] = d.source(std::min(i + 1, form.sources), f32);
  const Register target = d.target(0, f32);
  if (!form.flushes && !form.saturates) return lanewise<float, float, float, float>(target, sources, function);
  const uint32_t kept = form.flushes ? 0x80000000 : ~0U;
  Action flushed = lanewise<float, float, float, float>(target, sources, [=](float a, float b, float c) {
    return mask_subnormal(function(mask_subnormal(a, kept), mask_subnormal(b, kept), mask_subnormal(c, kept)), kept);
  });
  if (!form.saturates) return flushed;
  return sequence(std::move(flushed), lanewise<float, float>(target, {target}, [](float a) { return saturate(a); }));
}

/// `function` takes three floats or three doubles, and ignores those that the form lacks.
template <class Function>
Action compute(Decoder& d, const Form& form, Function function) {
  return with_rounding(form.rounding, form.type == f32 ? single(d, form, function) : general(d, form, function));
}

bool take_flush(Decoder& d, Type type) { return type != f64 && !is_bfloat(type) && d.take("ftz"); }

Action multiply_or_add(Decoder& d, Type type) {
  const std::string_view opcode = d.opcode();
  const bool fused = opcode == "fma" || opcode == "mad";
  if (is_bfloat(type)) d.require(fused ? 80 : 90, fused ? 70 : 78);
  const std::optional<Rounding> rounding = take_rounding(d);
  if (fused && !rounding) d.refuse("it needs a rounding mode");
  Form form{type, fused ? 3 : 2, rounding.value_or(Rounding::nearest), take_flush(d, type)};
  if (is_half(type) && (form.rounding != Rounding::nearest || opcode == "mad"))
    d.refuse("16-bit floats lack this form");
  form.saturates = type != f64 && !is_bfloat(type) && d.take("sat");
  form.relu = fused && is_half(type) && !form.saturates && d.take("relu");
  if (form.relu) d.require(80, 70);
  if (fused) return compute(d, form, [](auto a, auto b, auto c) { return std::fma(a, b, c); });
  if (opcode == "add") return compute(d, form, [](auto a, auto b, auto) { return a + b; });
  if (opcode == "sub") return compute(d, form, [](auto a, auto b, auto) { return a - b; });
  return compute(d, form, [](auto a, auto b, auto) { return a * b; });
}

/// Of two zeros, -0 is the smaller. A NaN is dropped unless `kKeepNan`.
template <bool kLargest, bool kKeepNan>
Action extreme(Decoder& d, const Form& form) {
  return compute(d, form, []<class F>(F a, F b, F) {
    const F of_equals = from_word<F>(kLargest ? to_word(a) & to_word(b) : to_word(a) | to_word(b));
    const bool first = (kLargest ? a > b : a < b) | std::isnan(kKeepNan ? a : b);
    const F chosen = first ? a : b;
    return a == b ? of_equals : chosen;
  });
}

Action extreme(Decoder& d, Type type) {
  const Form form{.type = type, .sources = 2, .flushes = take_flush(d, type)};
  const bool keeps_nan = type != f64 && d.take("NaN");
  if (keeps_nan || is_half(type)) d.require(80, 70);
  if (d.opcode() == "max") return keeps_nan ? extreme<true, true>(d, form) : extreme<true, false>(d, form);
  return keeps_nan ? extreme<false, true>(d, form) : extreme<false, false>(d, form);
}

Action change_sign(Decoder& d, Type type) {
  if (d.opcode() == "copysign") {
    if (is_half(type)) d.refuse("16-bit floats lack this instruction");
    return compute(d, {type, 2}, [](auto a, auto b, auto) { return std::copysign(b, a); });
  }
  if (is_bfloat(type)) d.require(80, 70);
  const Form form{.type = type, .sources = 1, .flushes = take_flush(d, type)};
  if (d.opcode() == "neg") return compute(d, form, [](auto a, auto, auto) { return -a; });
  return compute(d, form, [](auto a, auto, auto) { return std::abs(a); });
}

/// div, rcp and sqrt, which are either approximate or correctly rounded.
Action divide_or_root(Decoder& d, Type type) {
  if (is_half(type)) d.refuse("16-bit floats lack this instruction");
  const bool divides = d.opcode() == "div";
  const bool approximate = (type == f32 || d.opcode() == "rcp") && d.take("approx");
  Form form{.type = type, .sources = divides ? 2 : 1, .flushes = (type == f32 || d.opcode() == "rcp") && d.take("ftz")};
  if (approximate && type == f64 && !form.flushes) d.refuse("expected .ftz");
  if (!approximate && !(divides && type == f32 && d.take("full"))) {
    const std::optional<Rounding> rounding = take_rounding(d);
    if (!rounding) d.refuse("it needs a rounding mode");
    form.rounding = *rounding;
  }
  if (d.opcode() == "sqrt") return compute(d, form, [](auto a, auto, auto) { return std::sqrt(a); });
  if (!divides) return compute(d, form, [](auto a, auto, auto) { return 1 / a; });
  if (!approximate) return compute(d, form, [](auto a, auto b, auto) { return a / b; });
  // The reciprocal of a divisor above 2^126 is flushed.
  return compute(d, form,
                 []<class F>(F a, F b, F) { return std::abs(b) > 0x1p126F ? a * std::copysign(F{}, b) : a / b; });
}

Action transcendental(Decoder& d, Type type) {
  const std::string_view opcode = d.opcode();
  d.expect({"approx"});
  const bool has_half = opcode == "ex2" || opcode == "tanh";
  if (type != f32 && !(is_half(type) ? has_half : opcode == "rsqrt")) d.refuse("it does not take this type");
  if (is_half(type) || opcode == "tanh") d.require(is_bfloat(type) ? 90 : 75, is_bfloat(type) ? 78 : 70);
  const bool may_flush = opcode != "tanh" && scalar_of(type) != f16;
  const Form form{.type = type, .sources = 1, .flushes = may_flush && d.take("ftz")};
  if (opcode == "ex2" && is_bfloat(type) && !form.flushes) d.refuse("expected .ftz");
  if (opcode == "ex2") return compute(d, form, [](auto a, auto, auto) { return std::exp2(a); });
  if (opcode == "lg2") return compute(d, form, [](auto a, auto, auto) { return std::log2(a); });
  if (opcode == "sin") return compute(d, form, [](auto a, auto, auto) { return std::sin(a); });
  if (opcode == "cos") return compute(d, form, [](auto a, auto, auto) { return std::cos(a); });
  if (opcode == "tanh") return compute(d, form, [](auto a, auto, auto) { return std::tanh(a); });
  return compute(d, form, [](auto a, auto, auto) { return 1 / std::sqrt(a); });
}

}  // namespace

Action float_arithmetic(Decoder& decoder, Type type) {
  const auto among = [&](std::initializer_list<std::string_view> opcodes) {
    return std::ranges::find(opcodes, decoder.opcode()) != opcodes.end();
  };
  if (among({"add", "sub", "mul", "fma", "mad"})) return multiply_or_add(decoder, type);
  if (among({"min", "max"})) return extreme(decoder, type);
  if (among({"neg", "abs", "copysign"})) return change_sign(decoder, type);
  if (among({"div", "rcp", "sqrt"})) return divide_or_root(decoder, type);
  return transcendental(decoder, type);
}

}  // namespace autosp::sim
