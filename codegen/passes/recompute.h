// Which results of the forward pass to keep for the backward pass, and which to make again. Given a price for keeping a
// byte, the choice that minimizes time plus price is exactly a minimum cut:
//
//   source ─time to redo it─▶ node ─price × bytes─▶ its value ─∞─▶ each node that uses it, or the sink if backward does
//
// Attention cannot be redone, since its cost for each token grows with the length. Matmuls can.
#pragma once

#include <vector>

#include "codegen/passes/cost.h"
#include "dsl/graph/graph.h"

namespace autosp::codegen {

/// For each node of a graph, whether it is redone.
using Redone = std::vector<bool>;

/// The distinct cuts as the price rises, starting with the one that redoes nothing. A cut counts only the bytes that
/// are kept, so whether it lowers the peak is for the memory plan to say.
std::vector<Redone> recompute_choices(const Graph& graph, const CostModel& costs);

/// Gives the backward pass its own copies of the redone nodes, each region of them just before its first user.
Graph recompute(Graph graph, const Redone& redone);

}  // namespace autosp::codegen
