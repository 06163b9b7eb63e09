#pragma once

#include <string>

#include "dsl/graph/graph.h"

namespace autosp::codegen {

inline std::string gradient_name(const std::string& weight) { return "gradient/" + weight; }

/// Reverse-mode differentiation: appends the backward pass of the result "loss", and makes each parameter's gradient a
/// result. It runs on the whole-sequence graph, before sharding, so collectives never need gradients of their own.
Graph differentiate(Graph graph);

}  // namespace autosp::codegen
