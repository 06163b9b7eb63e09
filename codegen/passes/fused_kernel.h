// The tile kernel of a fused node. Each program takes a block of the group's matrix through all the members in turn.
#pragma once

#include <optional>

#include "dsl/graph/op.h"

namespace autosp::codegen {

/// What some nodes ask of the blocks of the kernel that holds them.
struct BlockDemands {
  Matrix matrix;
  bool whole_rows = false;
  bool sums_columns = false;
  bool own_blocking = false;
};

BlockDemands demands_of(const Call& call);

/// Nothing, if no one kernel can serve both.
std::optional<BlockDemands> combine(const BlockDemands& a, const BlockDemands& b);

extern const Op kFused;

}  // namespace autosp::codegen
