// A model's C++ sees the batch and the length, which plans pad and divide. What it does with them leaves no mark in one
// trace, so traces of different sizes are compared. Both functions refuse a difference at the user's line.
#pragma once

#include <functional>

#include "dsl/graph/graph.h"

namespace autosp::codegen {

/// Two forward graphs must apply the same operations, with the same numbers, to the same operands.
void require_same_model(const Graph& graph, const Graph& resized);

/// Tries sizes near the graph's own, whether or not a plan will need them. A model may refuse any of those.
void compare_with_other_sizes(const Graph& graph, const std::function<Graph(int64_t batch, int64_t length)>& trace);

}  // namespace autosp::codegen
