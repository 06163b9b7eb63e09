// Finds the accesses that TMA could do for the threads, started by a warp that holds none of the kernel's tiles. That
// warp repeats the scalar instructions behind the access's origin and the bounds of its loops.
#pragma once

#include <map>

#include "codegen/gpu/layout/footprint.h"

namespace autosp::codegen::gpu {

/// How an access compares in two programs that could form a cluster: 2i and 2i + 1 along the grid's first axis.
struct Transfer {
  /// Both run it equally often.
  bool in_lockstep = false;
  /// Both load the same tile, and it is large enough for each to take half.
  bool can_multicast = false;
};

std::map<const tile::Instruction*, Transfer> find_transfers(
    const tile::Kernel& kernel, const std::vector<Facts>& facts,
    const std::map<const tile::Instruction*, Footprint>& footprints);

/// How many fit beside the kernel's pointers in the 4 KiB that its parameters may take.
size_t most_tensor_maps(const tile::Kernel& kernel);

}  // namespace autosp::codegen::gpu
