// One run of a kernel: its shape, its parameters and what is checked.
#pragma once

#include <cstddef>

#include "runtime/simulator/machine/kernel.h"

namespace autosp::sim {

struct Launch {
  std::shared_ptr<const Kernel> kernel;
  Dim3 grid;
  Dim3 block;
  Dim3 cluster;  ///< In blocks.
  uint32_t dynamic_shared_bytes;
  std::vector<std::byte> parameters;
  int device;
  int sm;             ///< The architecture that runs it, such as 90.
  bool reversed;      ///< Blocks, and the warps of each, take their turns last to first.
  bool fences;        ///< A missing proxy fence or wgmma.fence is a fault.
  bool global_races;  ///< So is a race in global memory.
  bool wrong;         ///< A planted defect: what it stores to global memory has kSignBits flipped.

  int block_warps() const { return static_cast<int>((volume(block) + kLanes - 1) / kLanes); }
  int cluster_blocks() const { return static_cast<int>(volume(cluster)); }
};

constexpr Dim3 unflatten(uint64_t index, const Dim3& size) {
  return {static_cast<uint32_t>(index % size[0]), static_cast<uint32_t>(index / size[0] % size[1]),
          static_cast<uint32_t>(index / size[0] / size[1])};
}

/// The position of the block of a rank, in the cluster whose first block is at `first`.
constexpr Dim3 position_in(const Dim3& cluster, const Dim3& first, int rank) {
  const Dim3 within = unflatten(rank, cluster);
  return {first[0] + within[0], first[1] + within[1], first[2] + within[2]};
}

}  // namespace autosp::sim
