// The fundamental types and state spaces of PTX.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace autosp::sim {

// clang-format off
enum class Type : uint8_t {
  pred, b8, b16, b32, b64, u8, u16, u32, u64, s8, s16, s32, s64, f16, f16x2, bf16, bf16x2, tf32, f32, f64
};

inline constexpr std::array<std::string_view, 20> kTypeNames = {
  "pred", "b8", "b16", "b32", "b64", "u8", "u16", "u32", "u64", "s8", "s16", "s32", "s64",
  "f16", "f16x2", "bf16", "bf16x2", "tf32", "f32", "f64"
};
// clang-format on

constexpr std::string_view name_of(Type type) { return kTypeNames[static_cast<size_t>(type)]; }

constexpr std::optional<Type> type_named(std::string_view name) {
  for (size_t i = 0; i < kTypeNames.size(); ++i) {
    if (kTypeNames[i] == name) return static_cast<Type>(i);
  }
  return std::nullopt;
}

constexpr int bits_of(Type type) {
  constexpr std::array kBits = {1, 8, 16, 32, 64, 8, 16, 32, 64, 8, 16, 32, 64, 16, 32, 16, 32, 32, 32, 64};
  return kBits[static_cast<size_t>(type)];
}

constexpr int bytes_of(Type type) { return bits_of(type) / 8; }
constexpr bool is_untyped(Type type) { return type >= Type::b8 && type <= Type::b64; }
constexpr bool is_signed(Type type) { return type >= Type::s8 && type <= Type::s64; }
constexpr bool is_integer(Type type) { return type >= Type::u8 && type <= Type::s64; }
constexpr bool is_float(Type type) { return type >= Type::f16; }
constexpr bool is_half(Type type) { return type >= Type::f16 && type <= Type::bf16x2; }
constexpr bool is_bfloat(Type type) { return type == Type::bf16 || type == Type::bf16x2; }
constexpr bool is_pair(Type type) { return type == Type::f16x2 || type == Type::bf16x2; }

constexpr Type untyped(int bits) {
  return bits == 8 ? Type::b8 : bits == 16 ? Type::b16 : bits == 32 ? Type::b32 : Type::b64;
}

/// The low bits of `value` that `type` holds, with the sign extended if it has one.
constexpr uint64_t extend(uint64_t value, Type type) {
  const int unused = 64 - bits_of(type);
  return is_signed(type) ? static_cast<int64_t>(value << unused) >> unused : value << unused >> unused;
}

/// `cluster` is the shared memory of all blocks of the cluster.
enum class Space : uint8_t { generic, global, shared, local, constant, param, reg, cluster };

constexpr bool is_shared(Space space) { return space == Space::shared || space == Space::cluster; }

}  // namespace autosp::sim
