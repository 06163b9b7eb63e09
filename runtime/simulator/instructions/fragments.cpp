#include "runtime/simulator/instructions/fragments.h"

#include "runtime/simulator/machine/block.h"
#include "runtime/simulator/machine/floats.h"

namespace autosp::sim {
namespace {

/// From two f32 registers, one of f16 pairs, or none.
Sums read_sums(Warp& warp, std::span<const Register> registers) {
  Sums sums;
  if (registers.size() == 2) {
    const uint32_t *even = warp.row<uint32_t>(registers[0]), *odd = warp.row<uint32_t>(registers[1]);
    for (int lane = 0; lane < kLanes; ++lane) {
      sums[2 * lane] = std::bit_cast<float>(even[lane]);
      sums[2 * lane + 1] = std::bit_cast<float>(odd[lane]);
    }
  } else if (registers.size() == 1) {
    for (int i = 0; i < 2 * kLanes; ++i) sums[i] = widen_f16(warp.get(registers[0], i / 2) >> i % 2 * 16);
  } else {
    sums.fill(0);
  }
  return sums;
}

void write_sums(Warp& warp, std::span<const Register> registers, const Sums& sums) {
  if (registers.size() == 1) {
    for (int lane = 0; lane < kLanes; ++lane) {
      warp.set(registers[0], lane,
               encode_float(sums[2 * lane], Type::f16) | encode_float(sums[2 * lane + 1], Type::f16) << 16);
    }
    return;
  }
  uint32_t even[kLanes], odd[kLanes];
  for (int lane = 0; lane < kLanes; ++lane) {
    even[lane] = std::bit_cast<uint32_t>(sums[2 * lane]);
    odd[lane] = std::bit_cast<uint32_t>(sums[2 * lane + 1]);
  }
  warp.set_lanes(registers[0], kAllLanes, even);
  warp.set_lanes(registers[1], kAllLanes, odd);
}

}  // namespace

Strip gather_strip(Warp& warp, std::span<const Register> registers, size_t index, size_t count) {
  Strip strip;
  for (size_t half = 0; half * count < registers.size(); ++half)
    place_tile(warp.row<uint32_t>(registers[half * count + index]), half, strip);
  return strip;
}

void multiply_accumulate(Warp& warp, const std::array<Factors, 2>& a, const Factors& b, std::span<const Register> c,
                         std::span<const Register> d) {
  Sums sums[] = {read_sums(warp, c.first(c.size() / 2)), read_sums(warp, c.last(c.size() / 2))};
  for (int half = 0; half < 2; ++half) {
    accumulate(warp.block().launch().sm, a[half], b, d.size() == 2 ? Type::f16 : Type::f32, sums[half]);
    write_sums(warp, d.subspan(half * d.size() / 2, d.size() / 2), sums[half]);
  }
}

}  // namespace autosp::sim
