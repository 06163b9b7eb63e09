#include "runtime/simulator/machine/floats.h"

#include <algorithm>
#include <cmath>

namespace autosp::sim {
namespace {

struct Format {
  int fraction_bits;
  int bias;
};

Format format_of(Type type) {
  switch (type) {
    case Type::f16: return {10, 15};
    case Type::bf16: return {7, 127};
    case Type::tf32: return {10, 127};
    case Type::f32: return {23, 127};
    default: return {52, 1023};
  }
}

double power_of_two(int exponent) { return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52); }

}  // namespace

double decode_float(uint64_t bits, Type type) {
  switch (type) {
    case Type::f16: return widen_f16(bits);
    case Type::bf16: return widen_bf16(bits);
    case Type::f64: return std::bit_cast<double>(bits);
    default: return std::bit_cast<float>(static_cast<uint32_t>(bits));
  }
}

double round_to_integer(double value, Rounding rounding) {
  switch (rounding) {
    case Rounding::zero: return std::trunc(value);
    case Rounding::down: return std::floor(value);
    case Rounding::up: return std::ceil(value);
    case Rounding::nearest_away: return std::round(value);
    default: return std::nearbyint(value);
  }
}

double largest_finite(Type type) {
  const Format format = format_of(type);
  return (2 - power_of_two(-format.fraction_bits)) * power_of_two(format.bias);
}

double flush_subnormal(double value, Type type) {
  return std::abs(value) < power_of_two(1 - format_of(type).bias) ? std::copysign(0.0, value) : value;
}

uint64_t encode_float(double value, Type type, Rounding rounding) {
  if (type == Type::f64) return std::bit_cast<uint64_t>(value);
  if (std::isnan(value)) return bits_of(type) == 16 ? 0x7fff : type == Type::tf32 ? 0x7fffe000 : 0x7fffffff;
  const auto [fraction_bits, bias] = format_of(type);
  const bool negative = std::signbit(value);
  const int exponent =
      std::clamp(static_cast<int>(std::bit_cast<uint64_t>(value) >> 52 & 0x7ff) - 1023, 1 - bias, bias);
  const double units = std::abs(round_to_integer(value * power_of_two(fraction_bits - exponent), rounding));
  const uint64_t infinity = static_cast<uint64_t>(2 * bias + 1) << fraction_bits;

  uint64_t magnitude = infinity;
  if (units < power_of_two(fraction_bits + 1) || exponent < bias) {
    // The leading bit of `units` carries into the exponent field, so subnormals need no case of their own.
    magnitude = (static_cast<uint64_t>(exponent + bias - 1) << fraction_bits) + static_cast<uint64_t>(units);
  } else if (!std::isinf(value) &&
             (rounding == Rounding::zero || rounding == (negative ? Rounding::up : Rounding::down))) {
    magnitude = infinity - 1;
  }
  if (type == Type::tf32) magnitude <<= 13;
  return magnitude | static_cast<uint64_t>(negative) << (bits_of(type) - 1);
}

}  // namespace autosp::sim
