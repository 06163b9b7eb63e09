// What the instructions that touch memory share.
#pragma once

#include "runtime/simulator/instructions/definitions.h"
#include "runtime/simulator/machine/block.h"

namespace autosp::sim {

/// A lane's address, which must be a multiple of `alignment`. With a 32-bit base the sum wraps at 32 bits.
inline Place locate(Warp& warp, const Address& address, int lane, uint32_t alignment) {
  const uint64_t sum = warp.get(address.base, lane) + address.offset;
  const uint64_t value = address.base.wide ? sum : static_cast<uint32_t>(sum);
  check_alignment(value, alignment, lane);
  return {address.space, value};
}

/// An operand that must be in shared memory, although it may be generic.
inline Place locate_shared(Warp& warp, const Address& address, int lane, uint32_t alignment) {
  const Place place = resolve(locate(warp, address, lane, alignment));
  if (!is_shared(place.space)) fault(FaultKind::out_of_bounds, lane, "{:#x} is not a shared address", place.address);
  return place;
}

inline Address mbarrier_operand(Decoder& decoder, size_t index) {
  return decoder.address(index, decoder.space({Space::generic, Space::shared}), 8);
}

/// An mbarrier of the warp's own block.
inline Mbarrier& mbarrier_at(Warp& warp, const Address& address, int lane) {
  return warp.block().mbarriers().at(warp, lane, locate_shared(warp, address, lane, 8).address);
}

/// For the matrix instructions, whose fragments are spread over all 32 lanes.
inline void require_whole_warp(Mask lanes) {
  if (lanes == kAllLanes) return;
  fault(FaultKind::divergent_barrier, first_lane(lanes), "it needs all 32 lanes, but only {:#010x} run it", lanes);
}

inline std::optional<Strength> take_scope(Decoder& decoder) {
  const std::string_view scope = decoder.take_any({"cta", "cluster", "gpu", "sys"});
  if (scope == "cluster") decoder.require(90, 78);
  if (scope.empty()) return std::nullopt;
  return scope == "cta" ? Strength::block : scope == "cluster" ? Strength::cluster : Strength::device;
}

/// Takes `.L2::cache_hint` and the policy that it adds as operand `index`.
inline bool take_cache_hint(Decoder& decoder, size_t index) {
  if (!decoder.take("L2::cache_hint")) return false;
  decoder.require(80, 74);
  decoder.source(index, Type::b64);
  return true;
}

inline void take_prefetch_size(Decoder& decoder) {
  if (!decoder.take_any({"L2::64B", "L2::128B", "L2::256B"}).empty()) decoder.require(75, 74);
}

}  // namespace autosp::sim
