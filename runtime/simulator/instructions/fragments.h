// How the tensor cores spread a matrix over a warp's registers.
//
// Every operand is made of tiles of eight rows, in which lane l holds part l % 4 of row l / 4: two 16-bit elements or
// one tf32 of an input, two elements of an accumulator. Tiles go down the 16 rows first, then along the columns.
#pragma once

#include <span>

#include "runtime/simulator/machine/floats.h"
#include "runtime/simulator/machine/warp.h"

namespace autosp::sim {

inline constexpr int kMostDepth = 16;

/// A 16 x k left operand; or, with 8 rows, a right operand transposed.
template <int kRows>
using Fragment = std::array<std::array<float, kMostDepth>, kRows>;

/// Widens the two elements in each lane's word, as a row-major 8 x 8 tile.
inline void widen_pairs(const uint32_t* words, Type type, float (&tile)[2 * kLanes]) {
  const auto widen_all = [&](auto widen) {
    for (int lane = 0; lane < kLanes; ++lane) {
      tile[2 * lane] = widen(words[lane]);
      tile[2 * lane + 1] = widen(words[lane] >> 16);
    }
  };
  if (type == Type::bf16)
    widen_all([](uint32_t bits) { return widen_bf16(bits); });
  else
    widen_all([](uint32_t bits) { return widen_f16(bits); });
}

/// The tensor cores ignore the 13 low bits of a tf32.
inline float widen_tf32(uint32_t bits) { return std::bit_cast<float>(bits & 0xffffe000); }

template <int kRows>
void gather_fragment(Warp& warp, std::span<const Register> registers, Type type, Fragment<kRows>& matrix) {
  constexpr size_t kTilesDown = kRows / 8;
  for (size_t i = 0; i < registers.size(); ++i) {
    const uint32_t* words = warp.row<uint32_t>(registers[i]);
    const size_t top = i % kTilesDown * 8, across = i / kTilesDown;
    if (type == Type::tf32) {
      for (int lane = 0; lane < kLanes; ++lane) matrix[top + lane / 4][across * 4 + lane % 4] = widen_tf32(words[lane]);
      continue;
    }
    float tile[2 * kLanes];
    widen_pairs(words, type, tile);
    for (int row = 0; row < 8; ++row) std::copy_n(tile + 8 * row, 8, &matrix[top + row][across * 8]);
  }
}

/// d = a * b + c on one 16 x 8 accumulator, given as four f32 registers or two of f16 pairs. No `c` means zero.
void multiply_accumulate(Warp& warp, const Fragment<16>& a, const Fragment<8>& b, int depth,
                         std::span<const Register> c, std::span<const Register> d);

}  // namespace autosp::sim
