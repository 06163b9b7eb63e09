// wgmma and setmaxnreg. Each of a warpgroup's four warps computes its 16 rows when it comes to the instruction; until
// the wait, its operands in shared memory cannot be written and its registers cannot be used.

#include <charconv>

#include "runtime/simulator/instructions/addressing.h"
#include "runtime/simulator/instructions/fragments.h"
#include "runtime/simulator/machine/tensor_map.h"

namespace autosp::sim {
namespace {

using enum Type;

/// A matrix in shared memory, as the manual's "Matrix Descriptor Format" and canonical layouts define it. It is read
/// in chunks of 16 bytes, which lie along k, or if it is `transposed` along m or n.
class SharedOperand {
 public:
  SharedOperand(Warp& warp, Register descriptor, bool transposed) : warp_(warp), transposed_(transposed) {
    const uint64_t bits = warp.get(descriptor, 0);
    for (int lane = 1; lane < kLanes; ++lane) {
      if (warp.get(descriptor, lane) != bits)
        fault(FaultKind::illegal_instruction, lane, "the lanes' descriptors differ");
    }
    if ((bits >> 49 & 7) != 0)
      fault(FaultKind::illegal_instruction, 0, "the simulator takes no base offset in a descriptor");
    start_ = SharedMemory::in_block((bits & 0x3fff) << 4, warp.block().rank());
    leading_ = (bits >> 16 & 0x3fff) << 4;
    stride_ = (bits >> 32 & 0x3fff) << 4;
    swizzle_ = bits >> 62 == 0 ? 0 : 256 >> (bits >> 62);
  }

  /// Reads the eight rows of the `tile`th tile along m or n.
  Strip read(uint32_t tile) {
    Strip strip;
    for (uint32_t half = 0; half < 2; ++half) {
      const uint32_t first = offset_of(tile, half);
      uint16_t lines[8][8];
      for (uint32_t line = 0; line < 8; ++line)
        std::memcpy(lines[line], read_chunk(first + line * std::max(swizzle_, 16U)), 16);
      if (!transposed_) place_tile(lines, half, strip);
      for (int i = 0; transposed_ && i < 4; ++i) {
        for (int row = 0; row < 8; ++row)
          strip[4 * half + i][row] = lines[2 * i][row] | uint32_t{lines[2 * i + 1][row]} << 16;
      }
    }
    return strip;
  }

 private:
  /// Of the first of eight chunks: those of one tile and one half of k.
  uint32_t offset_of(uint32_t tile, uint32_t half) const {
    if (swizzle_ == 0) return tile * stride_ + half * leading_;
    if (!transposed_) return tile * stride_ + half * 16;
    return tile * 16 % swizzle_ + tile * 16 / swizzle_ * leading_ + half * stride_;
  }

  const std::byte* read_chunk(uint32_t offset) {
    const auto address = static_cast<uint32_t>(swizzled(start_ + offset, swizzle_));
    const std::byte* chunk =
        warp_.block().shared().start_read(warp_.joint_access(0).through_async_proxy(), address, 16);
    warp_.products.add({address, 16, 0});
    return chunk;
  }

  Warp& warp_;
  bool transposed_;
  uint32_t start_, leading_, stride_, swizzle_;
};

/// The n of the shape `m64nNkK`.
uint32_t take_columns(Decoder& d, std::string_view shape, int depth) {
  uint32_t columns = 0;
  const char* rest = std::from_chars(shape.begin(), shape.end(), columns).ptr;
  if (columns == 0 || columns > 256 || columns % 8 != 0 ||
      std::string_view(rest, shape.end()) != fmt::format("k{}", depth)) {
    d.refuse("these types have no such shape");
  }
  return columns;
}

Action multiply(Decoder& d) {
  const Type sum = d.type({f16, f32}), input = d.type({f16, bf16, tf32});
  d.type({input});
  if (sum == f16 && input != f16) d.refuse("an f16 sum needs f16 inputs");
  const int depth = input == tf32 ? 8 : 16;
  const uint32_t tiles = take_columns(d, d.take_suffix("m64n"), depth) / 8;
  const size_t per_tile = sum == f16 ? 2 : 4;
  const std::vector<Register> sums = d.targets(0, tiles * per_tile, sum == f16 ? f16x2 : f32);
  const bool a_in_registers = d.is(1, ptx::Operand::Kind::vector);
  const std::vector<Register> a = a_in_registers ? d.sources(1, 4, input == f16 ? f16x2 : b32) : d.sources(1, 1, b64);
  const Register b = d.source(2, b64);
  const Predicate accumulates = d.predicate(3);
  const int64_t sign = d.literal(4, -1, 1) * d.literal(5, -1, 1);
  if (sign == 0) d.refuse("a scale is 1 or -1");
  const uint32_t flipped = sign > 0 ? 0 : input == tf32 ? 0x80000000 : 0x80008000;
  const bool transposes_a = input != tf32 && !a_in_registers && d.literal(6, 0, 1) == 1;
  const bool transposes_b = input != tf32 && d.literal(a_in_registers ? 6 : 7, 0, 1) == 1;

  return action([=](Warp& warp, Mask lanes) {
    require_whole_warp(lanes);
    warp.product_registers.start(sums, std::span(a).first(a_in_registers ? a.size() : 0), 8 * tiles);
    const auto strip_of_a = [&](uint32_t half) {
      Strip strip = a_in_registers
                        ? gather_strip(warp, a, half, 2)
                        : SharedOperand(warp, a[0], transposes_a).read(warp.index() % kWarpsInGroup * 2 + half);
      for (auto& words : strip) {
        for (uint32_t& word : words) word ^= flipped;
      }
      return Factors(strip, kMostWords, input);
    };
    const std::array<Factors, 2> left = {strip_of_a(0), strip_of_a(1)};
    SharedOperand operand(warp, b, transposes_b);
    const bool adds = warp.lanes_where(accumulates) != 0;
    for (uint32_t tile = 0; tile < tiles; ++tile) {
      const Factors right(operand.read(tile), kMostWords, input);
      const auto registers = std::span(sums).subspan(tile * per_tile, per_tile);
      multiply_accumulate(warp, left, right, registers.first(adds ? per_tile : 0), registers);
    }
  });
}

/// The warps of a group run a product together, so one that has waited for it knows that the others have too.
Action wait(Decoder& d) {
  d.steers();
  return action([keep = d.literal(0, 0, INT32_MAX)](Warp& warp, Mask) {
    warp.product_registers.wait(keep);
    warp.products.wait(1, keep, [&](const AsyncGroups::Range& range) {
      warp.block().shared().finish_read(warp.joint_access(0).through_async_proxy(), range.address, range.size);
    });
    const uint32_t barrier = Barriers::kNamed + warp.index() / kWarpsInGroup;
    warp.block().barriers().arrive(warp, {barrier, kWarpsInGroup * kLanes, /*aligned=*/true, /*waits=*/true});
  });
}

Action warpgroup_product(Decoder& d) {
  d.require_sm_90a();
  d.expect({"sync", "aligned"});
  d.meets();
  const std::string_view what = d.choose({"mma_async", "fence", "commit_group", "wait_group"});
  if (what == "mma_async") return multiply(d);
  if (what == "wait_group") return wait(d);
  if (what == "fence") return action([](Warp& warp, Mask) { warp.product_registers.fence(); });
  return action([](Warp& warp, Mask) {
    warp.products.commit(1);
    warp.product_registers.commit();
  });
}

Action set_register_limit(Decoder& d) {
  d.require_sm_90a();
  d.choose({"inc", "dec"});
  d.expect({"sync", "aligned", "u32"});
  d.meets();
  if (d.literal(0, 24, 256) % 8 != 0) d.refuse("the count must be a multiple of 8");
  return no_effect();
}

}  // namespace

Definitions warpgroup_instructions() { return {{"wgmma", warpgroup_product}, {"setmaxnreg", set_register_limit}}; }

}  // namespace autosp::sim
