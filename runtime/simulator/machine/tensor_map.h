// What the simulator keeps in the 128 opaque bytes of a CUtensorMap. Dimensions are innermost first.
#pragma once

#include <array>
#include <cstdint>

#include "runtime/simulator/ptx/types.h"

namespace autosp::sim {

struct TensorMap {
  static constexpr uint32_t kTag = 0x70616d74;
  static constexpr int kMostRank = 5;

  uint32_t tag = kTag;
  uint8_t rank = 0;
  Type type = Type::u8;
  uint8_t swizzle_bytes = 0;  ///< 0, 32, 64 or 128.
  bool fills_nan = false;
  uint64_t address = 0;
  std::array<uint64_t, kMostRank> extents{};
  std::array<uint64_t, kMostRank> strides{};  ///< In bytes.
  std::array<uint16_t, kMostRank> box{};

  int element_bytes() const { return bytes_of(type); }
};

static_assert(sizeof(TensorMap) <= 128);

/// The hardware's swizzles: the number of a 16-byte chunk in its row is XORed with that of its 128-byte line.
constexpr uint64_t swizzled(uint64_t address, uint32_t swizzle_bytes) {
  return swizzle_bytes == 0 ? address : address ^ (address >> 3 & (swizzle_bytes - 16));
}

}  // namespace autosp::sim
