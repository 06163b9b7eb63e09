// Which dimensions are the batch and the sequence. The inputs say so of themselves, and the ops' dimension rules tie
// every other dimension of the step to them, forwards and backwards. Sizes play no part.
#pragma once

#include <vector>

#include "dsl/graph/graph.h"

namespace autosp::codegen {

enum class Role : uint8_t {
  none,
  batch,
  sequence,
  state,  // the first dimension of optimizer state
};

/// For each value, each dimension's role.
using Roles = std::vector<std::vector<Role>>;

Roles find_roles(const Graph& graph);

}  // namespace autosp::codegen
