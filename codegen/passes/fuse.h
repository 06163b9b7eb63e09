// Every op with a BlockRule computes one block of a matrix. Neighbours that cover the same matrix can share a kernel
// and hand each other tiles instead of tensors. That one idea covers pointwise chains, row norms, sums and matmul
// epilogues.
#pragma once

#include "dsl/graph/graph.h"

namespace autosp::codegen {

/// Wraps each such node in a `fused` node: together with its neighbours, or alone if `merge` is false.
Graph fuse(Graph graph, bool merge = true);

}  // namespace autosp::codegen
