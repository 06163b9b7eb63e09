// Every op with a BlockRule computes one block of a matrix. Neighbours that cover the same matrix can share a kernel
// and hand each other tiles instead of tensors. That one idea covers pointwise chains, row norms, sums and matmul
// epilogues.
#pragma once

#include "dsl/graph/graph.h"

namespace autosp::codegen {

enum class Fusion : uint8_t {
  none,
  neighbours,
  /// Also products with one left operand, as Q, K and V are. Together they fill a GPU better.
  siblings,
};

/// Wraps each such node in a `fused` node, alone or together with others.
Graph fuse(Graph graph, Fusion fusion = Fusion::neighbours);

}  // namespace autosp::codegen
