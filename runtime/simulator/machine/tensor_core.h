// The arithmetic of the tensor cores, which is not IEEE's.
//
// A step adds a run of exact products to the accumulator. Each term has an exponent, which for a product is the sum of
// its factors'. All are cut, toward zero, to a fixed number of bits below the largest exponent and added exactly. The
// sum is cut toward zero to f32, or rounded to the nearest f16. The widths are those of Microsoft's MMA-Sim.
#pragma once

#include "runtime/simulator/ptx/types.h"

namespace autosp::sim {

/// An instruction takes up to 32 bytes along k.
inline constexpr int kMostWords = 8;

/// Eight rows of A or columns of B, as `[word along k][row]`. A word is two 16-bit elements or one tf32.
using Strip = std::array<std::array<uint32_t, 8>, kMostWords>;

/// The first `words` of a strip, taken apart once for all the products that they are in.
struct alignas(32) Factors {
  Factors(const Strip& strip, int words, Type type);

  float values[2 * kMostWords][8];
  uint32_t exponents[kMostWords][8];  ///< Two of 16 bits; a tf32's is there twice.
  int words;
  int per_word;
};

/// 8 x 8 accumulators, row-major.
using Sums = std::array<float, 64>;

/// Adds a * b to `sums`, which hold values of `type`, as architecture `sm` does.
void accumulate(int sm, const Factors& a, const Factors& b, Type type, Sums& sums);

}  // namespace autosp::sim
