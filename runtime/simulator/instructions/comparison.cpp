// Comparison and selection.

#include <cmath>

#include "runtime/simulator/instructions/lanewise.h"

namespace autosp::sim {
namespace {

using enum Type;

// Two values stand in exactly one of these relations, so a comparison is a set of them.
constexpr uint32_t kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8;

template <class T>
bool holds(uint32_t relations, T a, T b) {
  const uint32_t found = (a < b ? kLess : 0) | (a == b ? kEqual : 0) | (a > b ? kGreater : 0);
  return (relations & (found == 0 ? kUnordered : found)) != 0;
}

uint32_t take_relations(Decoder& d, Type type) {
  if (d.take("eq")) return kEqual;
  if (d.take("ne")) return kLess | kGreater;
  const bool is_unsigned = is_integer(type) && !is_signed(type);
  const auto take = [&](std::string_view name, std::string_view unsigned_name, std::string_view unordered_name,
                        uint32_t relations) -> uint32_t {
    if (!is_untyped(type) && (d.take(name) || (is_unsigned && d.take(unsigned_name)))) return relations;
    return is_float(type) && d.take(unordered_name) ? relations | kUnordered : 0;
  };
  if (const uint32_t found = take("lt", "lo", "ltu", kLess)) return found;
  if (const uint32_t found = take("le", "ls", "leu", kLess | kEqual)) return found;
  if (const uint32_t found = take("gt", "hi", "gtu", kGreater)) return found;
  if (const uint32_t found = take("ge", "hs", "geu", kGreater | kEqual)) return found;
  if (is_float(type)) {
    if (d.take("equ")) return kEqual | kUnordered;
    if (d.take("neu")) return kLess | kGreater | kUnordered;
    if (d.take("num")) return kLess | kEqual | kGreater;
    if (d.take("nan")) return kUnordered;
  }
  d.refuse("it needs a comparison that this type has");
}

/// What `set` and `setp` share.
struct Comparison {
  Comparison(Decoder& d, Type type)
      : type(type),
        relations(take_relations(d, type)),
        flushes((type == f32 || scalar_of(type) == f16) && d.take("ftz")),
        combiner(d.take_any({"and", "or", "xor"})),
        a(d.source(1, type)),
        b(d.source(2, type)) {
    if (is_bfloat(type)) d.require(90, 78);
    if (!combiner.empty()) other = d.predicate(3);
  }

  /// Compares the scalars at bit `shift`.
  bool compare(Warp& warp, int lane, int shift) const {
    const uint64_t x = warp.get(a, lane) >> shift, y = warp.get(b, lane) >> shift;
    if (is_signed(type)) return holds<int64_t>(relations, extend(x, type), extend(y, type));
    if (!is_float(type)) return holds(relations, extend(x, type), extend(y, type));
    const auto value = [&](uint64_t bits) {
      const double decoded = decode_float(bits, scalar_of(type));
      return flushes ? flush_subnormal(decoded, scalar_of(type)) : decoded;
    };
    return holds(relations, value(x), value(y));
  }

  bool combine(Warp& warp, int lane, bool result) const {
    if (combiner.empty()) return result;
    const bool with = (warp.get(other.value, lane) != 0) != other.negated;
    return combiner == "and" ? result && with : combiner == "or" ? result || with : result != with;
  }

  Type type;
  uint32_t relations;
  bool flushes;
  std::string_view combiner;
  Register a, b;
  Predicate other;
};

Type compared_type(Decoder& d) {
  return d.type({b16, b32, b64, u16, u32, u64, s16, s32, s64, f16, f16x2, bf16, bf16x2, f32, f64});
}

Action set_predicate(Decoder& d) {
  const Comparison comparison(d, compared_type(d));
  const Type type = comparison.type;
  const auto targets = d.target_pair(0, pred);
  if (!targets.second && comparison.combiner.empty() && !comparison.flushes && (type == f32 || !is_float(type))) {
    const auto fast = [&]<class T>(T) {
      return lanewise<bool, T, T>(targets.first, {comparison.a, comparison.b},
                                  [relations = comparison.relations](T a, T b) { return holds(relations, a, b); });
    };
    return type == f32 ? fast(float{}) : with_integer(type, fast);
  }
  return action([=](Warp& warp, Mask lanes) {
    for_lanes(lanes, [&](int lane) {
      const bool low = comparison.compare(warp, lane, 0);
      const bool first = comparison.combine(warp, lane, low);
      const bool second = comparison.combine(warp, lane, is_pair(type) ? comparison.compare(warp, lane, 16) : !low);
      warp.set(targets.first, lane, first);
      if (targets.second) warp.set(*targets.second, lane, second);
    });
  });
}

Action set_value(Decoder& d) {
  const Type result = d.type({u16, s16, u32, s32, f16, f16x2, bf16, bf16x2, f32});
  if (is_bfloat(result)) d.require(90, 78);
  const Comparison comparison(d, compared_type(d));
  const Type from = comparison.type;
  const bool fits = is_pair(from)   ? result == from || (is_integer(result) && bits_of(result) == 32)
                    : is_half(from) ? result == from || is_integer(result) || result == bf16
                                    : !is_pair(result) && (is_float(result) || bits_of(result) == 32);
  if (!fits) d.refuse("it has no form with these two types");
  const Register target = d.target(0, result);
  const int parts = is_pair(comparison.type) ? 2 : 1;
  const uint64_t truth = is_float(result) ? encode_float(1, scalar_of(result)) : parts == 2 ? 0xffff : UINT32_MAX;
  return action([=](Warp& warp, Mask lanes) {
    for_lanes(lanes, [&](int lane) {
      uint64_t value = 0;
      for (int shift = 0; shift < 16 * parts; shift += 16) {
        if (comparison.combine(warp, lane, comparison.compare(warp, lane, shift))) value |= truth << shift;
      }
      warp.set(target, lane, value);
    });
  });
}

Type selected_type(Decoder& d) { return d.type({b16, b32, b64, u16, u32, u64, s16, s32, s64, f32, f64}); }

Action select(Decoder& d) {
  const Type type = selected_type(d);
  return with_word(type, [&]<class W>(W) {
    return lanewise<W, W, W, uint32_t>(d, {type, type, type, pred}, [](W a, W b, W first) { return first ? a : b; });
  });
}

Action select_by_sign(Decoder& d) {
  const Type type = selected_type(d), by = d.type({s32, f32});
  const bool flushes = by == f32 && d.take("ftz");
  return scalarwise(d, {type, type, type, by}, [=](const Scalars& v) {
    const double sign = by == s32 ? static_cast<int32_t>(v[2]) : decode_float(v[2], f32);
    return (flushes ? flush_subnormal(sign, f32) : sign) >= 0 ? v[0] : v[1];
  });
}

Action test_class(Decoder& d) {
  const std::string_view property = d.choose({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  const Type type = d.type({f32, f64});
  return scalarwise(d, {pred, type}, [=](const Scalars& v) {
    const double value = decode_float(v[0], type);
    if (property == "finite") return std::isfinite(value);
    if (property == "infinite") return std::isinf(value);
    if (property == "number") return !std::isnan(value);
    if (property == "notanumber") return std::isnan(value);
    // The manual counts zero as normal.
    return std::isfinite(value) && (flush_subnormal(value, type) == value) == (property == "normal");
  });
}

}  // namespace

Definitions comparison_instructions() {
  return {
      {"setp", set_predicate}, {"set", set_value}, {"selp", select}, {"slct", select_by_sign}, {"testp", test_class}};
}

}  // namespace autosp::sim
