#include "codegen/passes/check_model.h"

#include <algorithm>

#include "codegen/sharding/roles.h"
#include "dsl/ops/ops.h"
#include "dsl/support/check.h"
#include "dsl/support/place.h"

namespace autosp::codegen {
namespace {

int64_t token_dimensions(const Roles& roles, ValueId value) {
  return std::ssize(roles[value]) - std::ranges::count(roles[value], Role::none);
}

/// Whether the node has a batch or a sequence among its factors that its output lacks.
bool sums_over_tokens(const Call& call, const Roles& roles) {
  const Rule rule = rule_of(call);
  for (size_t i = 0; i < rule.inputs.size(); ++i) {
    for (size_t dim = 0; dim < rule.inputs[i].size(); ++dim) {
      const int factor = rule.inputs[i][dim];
      const bool of_tokens = factor != kNoFactor && roles[call.node.inputs[i]][dim] != Role::none;
      if (of_tokens && std::ranges::count(rule.outputs[0], factor) == 0) return true;
    }
  }
  return false;
}

void check_weights(const Graph& graph, const Roles& roles) {
  Graph used = graph;
  remove_dead_nodes(used);
  const std::vector<int> producers = producers_of(used);
  for (const Node& node : graph.nodes) {
    if (node.op != &kParameter) continue;
    const auto& name = node.get<std::string>("name");
    if (producers[node.outputs[0]] < 0) {
      input_error("{}: the loss does not depend on the weight \"{}\"", place_of(node.context.where), name);
    }
    if (token_dimensions(roles, node.outputs[0]) > 0) {
      input_error(
          "{}: the weight \"{}\" is as long as the batch or the sequence, which a plan may pad or divide. "
          "For a weight for each position, use embedding(table, inputs.positions)",
          place_of(node.context.where), name);
    }
  }
  if (std::ranges::count(graph.nodes, &kParameter, &Node::op) == 0) {
    input_error("{}: the model has no weights to train", place_of(graph.nodes.back().context.where));
  }
}

}  // namespace

void check_model(const Graph& graph) {
  const Roles roles = find_roles(graph);
  check_weights(graph, roles);

  // The loss is a sum over tokens too, but the only one that no token's result is made from.
  std::vector<const Node*> sum_behind(graph.types.size());
  for (const Node& node : graph.nodes) {
    const Node* sum = nullptr;
    for (const ValueId input : node.inputs) sum = sum ? sum : sum_behind[input];
    if (sum && token_dimensions(roles, node.outputs[0]) >= 2) {
      input_error(
          "{}: this sums over the batch or the sequence, so a token's result would depend on padding, on other "
          "documents and on the plan. Mix tokens with attention()",
          place_of(sum->context.where));
    }
    if (!sum && sums_over_tokens({graph, node}, roles)) sum = &node;
    for (const ValueId output : node.outputs) sum_behind[output] = sum;
  }
}

}  // namespace autosp::codegen
