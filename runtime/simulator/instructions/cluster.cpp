// The cluster's barrier, and addresses in its other blocks.

#include "runtime/simulator/machine/cluster.h"

#include "runtime/simulator/instructions/lanewise.h"

namespace autosp::sim {
namespace {

using enum Type;

Type address_type(Decoder& d) {
  d.require(90, 78);
  return d.space({Space::generic, Space::cluster}) == Space::generic ? d.type({u64}) : d.type({u32, u64});
}

/// mapa. A rank outside the cluster is a fault only when the address is used.
Action map_address(Decoder& d) {
  const Type type = address_type(d);
  return scalarwise(d, {type, type, u32},
                    [](const Scalars& v) { return v[0] >> 32 << 32 | SharedMemory::in_block(v[0], v[1]); });
}

Action rank_of_address(Decoder& d) {
  const Type type = address_type(d);
  return scalarwise(d, {u32, type},
                    [](const Scalars& v) { return SharedMemory::rank_of(static_cast<uint32_t>(v[0])); });
}

}  // namespace

Action cluster_barrier(Decoder& decoder) {
  decoder.require(90, 78);
  decoder.meets(decoder.take("aligned") ? Meeting::same_instruction : Meeting::same_opcode);
  if (decoder.choose({"arrive", "wait"}) == "wait") {
    if (decoder.take("acquire")) decoder.require(90, 80);
    decoder.steers();
    return action([](Warp& warp, Mask) { warp.block().cluster().barrier().wait(warp); });
  }
  const std::string_view order = decoder.take_any({"release", "relaxed"});
  if (!order.empty()) decoder.require(90, 80);
  return action(
      [releases = order != "relaxed"](Warp& warp, Mask) { warp.block().cluster().barrier().arrive(warp, releases); });
}

Definitions cluster_instructions() { return {{"mapa", map_address}, {"getctarank", rank_of_address}}; }

}  // namespace autosp::sim
