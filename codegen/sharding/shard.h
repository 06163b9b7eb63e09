// From the graph of one device to the graph that every rank runs.
//
// Each value has a home: its batch cut by the data ranks, its sequence by the sequence ranks, its state by all. An op
// runs at home if its dimension rule allows. Attention's does not, so its sequence ranks cut the heads instead;
// bringing the operands there and the result back home is Ulysses's all-to-all. A weight's gradient sums over tokens,
// so it comes out as partial sums; bringing that home is ZeRO's reduce-scatter. Along a ring's axis the sequence stays
// cut, in stripes, and attention supplies a form of itself that passes keys around.
#pragma once

#include <map>
#include <string>

#include <autosp/error.h>

#include "codegen/sharding/mesh.h"
#include "dsl/graph/graph.h"

namespace autosp::codegen {

/// The model cannot share a sequence among this many ranks, though it may among fewer.
class ShardingError : public InputError {
 public:
  using InputError::InputError;
};

struct Sharded {
  Graph graph;
  /// Of each named source and result.
  std::map<std::string, Placement> placements;
};

/// The batch and the length must be multiples of their rank counts. `split_state` is ZeRO from stage 1 on.
Sharded shard(const Graph& graph, const Mesh& mesh, bool split_state);

}  // namespace autosp::codegen
