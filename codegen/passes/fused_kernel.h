// The tile kernel of a fused node. Each program takes a block of the group's matrix through all the members in turn.
// If the group is several products that have only their left operand in common, their matrices lie side by side.
#pragma once

#include <optional>

#include "dsl/graph/op.h"

namespace autosp::codegen {

/// What some nodes ask of the blocks of the kernel that holds them.
struct BlockDemands {
  Matrix matrix;
  bool whole_rows = false;
  bool sums_columns = false;
  std::vector<const Node*> products;
};

BlockDemands demands_of(const Call& call);

/// Whether two products take the same left operand in the same way.
inline bool are_siblings(const Node& a, const Node& b) { return a.op == b.op && a.inputs[0] == b.inputs[0]; }

/// Nothing, if no one block can serve both. Two products can share one if they are siblings, as gate and up are.
std::optional<BlockDemands> combine(const BlockDemands& a, const BlockDemands& b);

extern const Op kFused;

}  // namespace autosp::codegen
