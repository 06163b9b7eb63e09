#pragma once

#include <string>

namespace autosp::codegen {

/// The vector width and the register blocking that code is generated for. Any choice is correct on any processor.
struct Simd {
  /// f32 lanes in a register: 4, 8 or 16.
  int lanes = 0;
  /// A dot keeps dot_rows × dot_vectors accumulators in registers, beside one row of b and one element of a.
  int dot_rows = 0;
  int dot_vectors = 0;

  int dot_cols() const { return lanes * dot_vectors; }
};

inline constexpr Simd kSse{4, 6, 2};
inline constexpr Simd kAvx2{8, 6, 2};
inline constexpr Simd kAvx512{16, 12, 2};
inline constexpr Simd kNeon{4, 6, 4};

/// A processor, in LLVM's words.
struct Processor {
  std::string triple;
  std::string name;
  std::string features;
  Simd simd;
};

const Processor& host_processor();

}  // namespace autosp::codegen
