// cvt between all number types, and cvta between state spaces.

#include <cmath>

#include "runtime/simulator/instructions/lanewise.h"
#include "runtime/simulator/machine/block.h"

namespace autosp::sim {
namespace {

using enum Type;

uint64_t highest(Type type) { return UINT64_MAX >> (64 - bits_of(type) + is_signed(type)); }
int64_t lowest(Type type) { return is_signed(type) ? ~highest(type) : 0; }

/// Whether both operands are in the narrow file, as the fast conversions expect.
bool narrow_operands(Decoder& d, Type to, Type from) {
  return !d.target(0, to, Fit::at_least).wide && !d.source(1, from, Fit::at_least).wide;
}

Action between_integers(Decoder& d, Type to, Type from) {
  if ((lowest(from) < lowest(to) || highest(from) > highest(to)) && d.take("sat")) {
    const auto clamp = [=](const Scalars& v) -> uint64_t {
      const auto value = static_cast<int64_t>(v[0]);
      return is_signed(from) && value < 0 ? std::max(value, lowest(to)) : std::min(v[0], highest(to));
    };
    return scalarwise(d, {to, from}, clamp, Fit::at_least);
  }
  const Register target = d.target(0, to, Fit::at_least), source = d.source(1, from, Fit::at_least);
  return with_word(target.wide ? b64 : b32, [&]<class To>(To) {
    return with_word(source.wide ? b64 : b32, [&]<class From>(From) {
      // Extending from a type is (value & mask ^ sign) - sign.
      const auto mask = [](Type type) { return static_cast<To>(highest(untyped(bits_of(type)))); };
      const auto sign = [](Type type) { return static_cast<To>(-static_cast<uint64_t>(lowest(type))); };
      return lanewise<To, From>(target, {source},
                                [in = mask(from), in_sign = sign(from), out = mask(to), out_sign = sign(to)](To value) {
                                  return (((((value & in) ^ in_sign) - in_sign) & out) ^ out_sign) - out_sign;
                                });
    });
  });
}

Action float_to_integer(Decoder& d, Type to, Type from) {
  const std::optional<Rounding> rounding = take_rounding(d, true);
  if (!rounding) d.refuse("it needs .rni, .rzi, .rmi or .rpi");
  const bool flushes = from == f32 && d.take("ftz");
  if (from != bf16) d.take("sat");  // It always saturates.
  const auto convert = [=](const Scalars& v) -> uint64_t {
    const double exact = decode_float(v[0], from);
    if (std::isnan(exact)) return from == f64 || bits_of(to) == 64 ? uint64_t{1} << (bits_of(to) - 1) : 0;
    const double value = round_to_integer(flushes ? flush_subnormal(exact, from) : exact, *rounding);
    if (value <= static_cast<double>(lowest(to))) return lowest(to);
    if (value >= static_cast<double>(highest(to))) return highest(to);
    return value < 0 ? static_cast<int64_t>(value) : static_cast<uint64_t>(value);
  };
  return scalarwise(d, {to, from}, convert, Fit::at_least);
}

/// Keeps in the last bit whether any were lost, so that rounding to a narrower type afterwards is still exact.
double sticky_double(uint64_t magnitude) {
  const int lost = std::max(static_cast<int>(std::bit_width(magnitude)) - 53, 0);
  const uint64_t kept = magnitude >> lost;
  return static_cast<double>((kept | (kept << lost != magnitude)) << lost);
}

Action integer_to_float(Decoder& d, Type to, Type from) {
  const std::optional<Rounding> rounding = take_rounding(d);
  if (!rounding) d.refuse("it needs .rn, .rz, .rm or .rp");
  if (to == f32) d.take("ftz");  // No integer is subnormal.
  const bool saturates = to != bf16 && d.take("sat");
  if (to == f32 && from == s32 && !saturates && narrow_operands(d, to, from)) {
    return with_rounding(*rounding, lanewise<float, int32_t>(d, {to, from}, std::identity()));
  }
  const auto convert = [=](const Scalars& v) {
    const bool negative = is_signed(from) && static_cast<int64_t>(v[0]) < 0;
    double value = negative ? -sticky_double(-v[0]) : sticky_double(v[0]);
    if (to == f64 && v[0] != 0)
      value = negative ? static_cast<double>(static_cast<int64_t>(v[0])) : static_cast<double>(v[0]);
    return encode_float(saturates ? saturate(value) : value, to, *rounding);
  };
  return with_rounding(to == f64 ? *rounding : Rounding::nearest, scalarwise(d, {to, from}, convert, Fit::at_least));
}

/// The conversions that surround every 16-bit kernel's arithmetic; null for the others.
Action fast_between_floats(Decoder& d, Type to, Type from) {
  if (!narrow_operands(d, to, from)) return nullptr;
  const Register target = d.target(0, to, Fit::at_least), a = d.source(1, from, Fit::at_least);
  if (to == f32 && from == bf16)
    return lanewise<float, uint32_t>(target, {a}, [](uint32_t x) { return widen_bf16(x); });
  if (to == f32 && from == f16) return lanewise<float, uint32_t>(target, {a}, [](uint32_t x) { return widen_f16(x); });
  if (to == bf16 && from == f32) return lanewise<uint32_t, float>(target, {a}, [](float x) { return narrow_bf16(x); });
  if (to != bf16x2) return nullptr;
  return lanewise<uint32_t, float, float>(
      target, {a, d.source(2, f32)}, [](float high, float low) { return narrow_bf16(high) << 16 | narrow_bf16(low); });
}

Action between_floats(Decoder& d, Type to, Type from) {
  const Type scalar = scalar_of(to);
  if ((is_pair(to) || to == tf32) && from != f32) d.refuse("this result needs an f32 source");
  if (is_pair(to) || to == tf32) d.require(80, 70);
  const bool narrows = bits_of(scalar) < bits_of(from) || to == tf32;
  const bool reformats = to != from && bits_of(scalar) == bits_of(from);
  const std::optional<Rounding> integral = to == from ? take_rounding(d, true) : std::nullopt;
  std::optional<Rounding> given =
      narrows || (from == bf16 && to != from) || reformats ? take_rounding(d) : std::nullopt;
  if (to == tf32 && given) d.require(90, 78);
  if (to == tf32 && !given && d.take("rna")) given = Rounding::nearest_away;
  if (narrows && !given) d.refuse("it needs a rounding mode");
  const Rounding rounding = given.value_or(Rounding::nearest);

  const bool from_single = from == f32 && narrows;
  const bool flushes = (from == f32 || to == f32) && !is_pair(to) && to != tf32 && d.take("ftz");
  const bool saturates = !is_bfloat(to) && !is_bfloat(from) && !is_pair(to) && to != tf32 && d.take("sat");
  const bool relu = from_single && !flushes && !saturates && rounding != Rounding::nearest_away && d.take("relu");
  const bool finite = from_single && !flushes && !saturates && d.take("satfinite");
  const bool directed = rounding == Rounding::down || rounding == Rounding::up;
  if (directed && (is_pair(to) || to == tf32 || relu || finite)) d.refuse("this form rounds only with .rn or .rz");
  if (from == bf16 && flushes) d.require(90, 78);
  if (relu) d.require(80, 70);
  if (finite) d.require(to == tf32 && rounding != Rounding::nearest_away ? 100 : 80, 81);
  if (rounding == Rounding::nearest && !flushes && !saturates && !relu && !finite) {
    if (Action fast = fast_between_floats(d, to, from)) return fast;
  }

  const auto convert = [=](uint64_t bits) {
    double value = decode_float(bits, from);
    if (flushes && from == f32) value = flush_subnormal(value, f32);
    if (integral) value = round_to_integer(value, *integral);
    if (saturates) value = saturate(value);
    if (relu && value <= 0) value = 0;
    if (finite) value = std::clamp(value, -largest_finite(scalar), largest_finite(scalar));
    const uint64_t result = encode_float(value, scalar, rounding);
    return flushes && to == f32 ? encode_float(flush_subnormal(decode_float(result, f32), f32), f32) : result;
  };
  if (!is_pair(to)) return scalarwise(d, {to, from}, [=](const Scalars& v) { return convert(v[0]); }, Fit::at_least);
  return scalarwise(d, {to, from, from}, [=](const Scalars& v) { return convert(v[0]) << 16 | convert(v[1]); });
}

Action convert(Decoder& d) {
  const Type to = d.type({u8, u16, u32, u64, s8, s16, s32, s64, f16, f16x2, bf16, bf16x2, tf32, f32, f64});
  const Type from = d.type({u8, u16, u32, u64, s8, s16, s32, s64, f16, bf16, f32, f64});
  if (is_bfloat(to) || is_bfloat(from)) {
    if (bits_of(to) == 8 || bits_of(from) == 8) d.refuse("bf16 does not convert to or from bytes");
    if (to == f32 || from == f32)
      d.require(80, to == f32 ? 71 : 70);
    else
      d.require(90, 78);
  }
  if (is_integer(to)) return is_integer(from) ? between_integers(d, to, from) : float_to_integer(d, to, from);
  if (is_integer(from) && !is_pair(to) && to != tf32) return integer_to_float(d, to, from);
  return between_floats(d, to, from);
}

Space named_space(Decoder& d) {
  const Space space =
      d.space({Space::global, Space::shared, Space::cluster, Space::local, Space::constant, Space::param});
  if (space == Space::param) d.require(70, 77);
  return space;
}

Action convert_address(Decoder& d) {
  const bool to_space = d.take("to");
  const Space space = named_space(d);
  const uint64_t window = space == Space::global     ? 0
                          : space == Space::constant ? d.kernel().constant_base
                                                     : window_of(is_shared(space) ? Space::shared : space);
  return lanewise<uint64_t, uint64_t>(
      d, {d.type({u64}), u64}, [shift = to_space ? -window : window](uint64_t address) { return address + shift; });
}

Action test_space(Decoder& d) {
  const Space space = named_space(d);
  const uint64_t base = d.kernel().constant_base, size = d.kernel().constant_bytes;
  return action([=, result = d.target(0, pred), source = d.source(1, u64)](Warp& warp, Mask lanes) {
    for_lanes(lanes, [&](int lane) {
      const uint64_t address = warp.get(source, lane);
      const Place place = address - base < size ? Place{Space::constant} : resolve({Space::generic, address});
      const bool own =
          place.space == Space::cluster && std::cmp_equal(SharedMemory::rank_of(place.address), warp.block().rank());
      warp.set(result, lane, space == Space::shared ? own : space == place.space);
    });
  });
}

}  // namespace

Definitions conversion_instructions() {
  return {{"cvt", convert}, {"cvta", convert_address}, {"isspacep", test_space}};
}

}  // namespace autosp::sim
