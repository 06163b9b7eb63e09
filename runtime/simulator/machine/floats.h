// The floating-point formats that the host lacks. A double holds any of their values exactly.
#pragma once

#include <bit>
#include <cstdint>

#include "runtime/simulator/ptx/types.h"

namespace autosp::sim {

enum class Rounding : uint8_t { nearest, zero, down, up, nearest_away };

/// The value of `bits` as a scalar of a floating-point `type`.
double decode_float(uint64_t bits, Type type);

/// Rounds to a scalar of `type`. NaN becomes the canonical one.
uint64_t encode_float(double value, Type type, Rounding rounding = Rounding::nearest);

double round_to_integer(double value, Rounding rounding);

/// Zero, of the same sign, in place of a value that is subnormal in `type`.
double flush_subnormal(double value, Type type);

double largest_finite(Type type);

constexpr Type scalar_of(Type type) {
  return type == Type::f16x2 ? Type::f16 : type == Type::bf16x2 ? Type::bf16 : type;
}

// Branch-free twins of the above, for loops over lanes.

/// Of a subnormal value, keeps only the bits in `kept`.
inline float mask_subnormal(float value, uint32_t kept) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::bit_cast<float>(bits & ((bits & 0x7f800000) == 0 ? kept : ~0U));
}

inline float widen_bf16(uint32_t bits) { return std::bit_cast<float>(bits << 16); }

inline float widen_f16(uint32_t bits) {
  const uint32_t moved = (bits & 0x7fff) << 13;
  const auto rebiased = std::bit_cast<uint32_t>(std::bit_cast<float>(moved) * 0x1p112F);
  return std::bit_cast<float>(rebiased | (moved >= 0x0f800000 ? 0x7f800000 : 0) | (bits & 0x8000) << 16);
}

inline uint32_t narrow_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return (bits & 0x7fffffff) > 0x7f800000 ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

}  // namespace autosp::sim
