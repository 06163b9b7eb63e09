#pragma once

#include <functional>

#include "dsl/graph/graph.h"

namespace autosp::codegen {

/// Refuses, at the user's line, a forward graph that has nothing to train or whose result would depend on the plan:
/// plans pad the batch and the length, and divide the batch. Both must be at least 2 here, or they could not be told
/// apart. `trace` gives the same model at other sizes, which shows what follows from them.
void check_model(const Graph& graph, const std::function<Graph(int64_t batch, int64_t length)>& trace);

}  // namespace autosp::codegen
