// How the tensor cores spread a matrix over a warp's registers.
//
// Every operand is made of tiles of eight rows, in which lane l holds part l % 4 of row l / 4: two 16-bit elements or
// one tf32 of an input, two elements of an accumulator. Tiles go down the 16 rows first, then along the columns.
#pragma once

#include <cstring>
#include <span>

#include "runtime/simulator/machine/tensor_core.h"
#include "runtime/simulator/machine/warp.h"

namespace autosp::sim {

/// Makes a tile, whose rows are four words each, one half of a strip.
inline void place_tile(const void* tile, size_t half, Strip& strip) {
  using Words = uint32_t __attribute__((vector_size(32)));
  Words pairs[4];
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) std::memcpy(&pairs[i], static_cast<const char*>(tile) + i * sizeof(Words), sizeof(Words));
  // Each round parts the even words from the odd ones.
#pragma GCC unroll 2
  for (int round = 0; round < 2; ++round) {
    const Words a = pairs[0], b = pairs[1], c = pairs[2], d = pairs[3];
    pairs[0] = __builtin_shufflevector(a, b, 0, 2, 4, 6, 8, 10, 12, 14);
    pairs[1] = __builtin_shufflevector(c, d, 0, 2, 4, 6, 8, 10, 12, 14);
    pairs[2] = __builtin_shufflevector(a, b, 1, 3, 5, 7, 9, 11, 13, 15);
    pairs[3] = __builtin_shufflevector(c, d, 1, 3, 5, 7, 9, 11, 13, 15);
  }
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) std::memcpy(strip[4 * half + i].data(), &pairs[i], sizeof(Words));
}

/// The `index`th of the `count` strips in `registers`: A has two, and B one.
Strip gather_strip(Warp& warp, std::span<const Register> registers, size_t index, size_t count);

/// d = a * b + c on one 16 x 8 accumulator, given as four f32 registers or two of f16 pairs. No `c` means zero.
void multiply_accumulate(Warp& warp, const std::array<Factors, 2>& a, const Factors& b, std::span<const Register> c,
                         std::span<const Register> d);

}  // namespace autosp::sim
