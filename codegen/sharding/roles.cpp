#include "codegen/sharding/roles.h"

#include <numeric>

#include "dsl/ops/ops.h"
#include "dsl/support/check.h"
#include "dsl/support/place.h"

namespace autosp::codegen {
namespace {

/// Union-find over every dimension of every value.
class Dimensions {
 public:
  explicit Dimensions(const Graph& graph) {
    for (const TensorType& type : graph.types) first_.push_back(first_.back() + type.shape.size());
    parents_.resize(first_.back());
    std::iota(parents_.begin(), parents_.end(), 0);
    roles_.resize(first_.back());
  }

  size_t find(ValueId value, size_t dim) { return root(first_[value] + dim); }

  size_t root(size_t at) {
    while (parents_[at] != at) at = parents_[at] = parents_[parents_[at]];
    return at;
  }

  Role& role(size_t set) { return roles_[set]; }

  void unite(size_t kept, size_t other, const Node& node) {
    if (roles_[kept] == Role::none) roles_[kept] = roles_[other];
    if (roles_[other] != Role::none && roles_[other] != roles_[kept]) {
      input_error("{}: {} lines the batch up with the sequence, which only works while their sizes happen to agree",
                  place_of(node.context.where), node.op->name);
    }
    parents_[other] = kept;
  }

 private:
  std::vector<size_t> first_{0};
  std::vector<size_t> parents_;
  std::vector<Role> roles_;
};

}  // namespace

Roles find_roles(const Graph& graph) {
  Dimensions dimensions(graph);
  for (const Node& node : graph.nodes) {
    const auto seed = [&](size_t dim, Role role) { dimensions.role(dimensions.find(node.outputs[0], dim)) = role; };
    if (node.op == &kState) seed(0, Role::state);
    if (node.op == &kInput && node.attributes.contains("per_token")) {
      seed(0, Role::batch);
      seed(1, Role::sequence);
    }

    const Rule rule = rule_of({graph, node});
    std::vector<std::optional<size_t>> sets(rule.factors.size());
    const auto tie = [&](const std::vector<ValueId>& values, const std::vector<std::vector<int>>& factors) {
      for (size_t i = 0; i < values.size(); ++i) {
        for (size_t dim = 0; dim < factors[i].size(); ++dim) {
          const int factor = factors[i][dim];
          // A dimension of one element ties nothing: it is as likely broadcast as matched.
          if (factor == kNoFactor || rule.factors[factor].size == 1) continue;
          const size_t own = dimensions.find(values[i], dim);
          if (sets[factor]) dimensions.unite(own, dimensions.root(*sets[factor]), node);
          sets[factor] = own;
        }
      }
    };
    tie(node.inputs, rule.inputs);
    tie(node.outputs, rule.outputs);
  }

  Roles roles(graph.types.size());
  for (ValueId value = 0; value < std::ssize(roles); ++value) {
    for (size_t dim = 0; dim < graph.types[value].shape.size(); ++dim) {
      roles[value].push_back(dimensions.role(dimensions.find(value, dim)));
    }
  }
  return roles;
}

}  // namespace autosp::codegen
