#include "codegen/sharding/shard.h"

#include <algorithm>

#include "codegen/sharding/reshard.h"
#include "codegen/sharding/roles.h"
#include "dsl/ops/ops.h"
#include "dsl/support/check.h"
#include "dsl/support/place.h"

namespace autosp::codegen {
namespace {

/// For each mesh axis, the factor of a node that it cuts, or kNoFactor.
using Cuts = std::vector<int>;

class Sharder {
 public:
  Sharder(const Graph& graph, const Mesh& mesh, bool split_state, Sharded& out)
      : whole_(graph),
        mesh_(mesh),
        split_state_(split_state),
        roles_(find_roles(graph)),
        out_(out),
        builder_(out.graph),
        copies_(graph.types.size()) {}

  void run() {
    for (const Node& node : whole_.nodes) shard(node);
    for (const auto& [name, value] : whole_.results) {
      out_.placements[name] = home_of(value);
      out_.graph.results[name] = builder_.value_of(fetch(value, home_of(value)));
    }
    remove_dead_nodes(out_.graph);
  }

 private:
  /// One rank's part of a value, under one placement.
  struct Copy {
    Placement placement;
    Tensor tensor;
  };

  bool belongs(Role role, int axis) const {
    if (role == Role::state) return split_state_;
    return role == (mesh_.is_data_axis(axis) ? Role::batch : Role::sequence);
  }

  Placement home_of(ValueId value) const {
    Placement home(mesh_.axes(), kReplicated);
    Shape left = whole_.types[value].shape;
    for (int axis = 0; axis < mesh_.axes(); ++axis) {
      for (int dim = 0; dim < std::ssize(left) && home[axis] == kReplicated; ++dim) {
        if (!belongs(roles_[value][dim], axis) || left[dim] % mesh_.size(axis) != 0) continue;
        home[axis] = dim;
        left[dim] /= mesh_.size(axis);
      }
    }
    return home;
  }

  /// Each placement of a value is made once, from the one at home.
  Tensor fetch(ValueId value, const Placement& placement) {
    std::vector<Copy>& copies = copies_[value];
    const auto found = std::ranges::find(copies, placement, &Copy::placement);
    if (found != copies.end()) return found->tensor;
    copies.push_back({placement, reshard(copies.front().tensor, mesh_, copies.front().placement, placement)});
    return copies.back().tensor;
  }

  /// Partial sums with nowhere to go stay partial, in case their user only adds them to others.
  void bring_home(ValueId value, const Copy& made) {
    Placement home = home_of(value);
    for (int axis = 0; axis < mesh_.axes(); ++axis) {
      if (home[axis] == kReplicated && made.placement[axis] == kPartial) home[axis] = kPartial;
    }
    copies_[value] = {{home, reshard(made.tensor, mesh_, made.placement, home)}, made};
  }

  [[noreturn]] void refuse(const Node& node, const std::string& why) const {
    throw ShardingError(fmt::format("{}: {} {}", place_of(node.context.where), node.op->name, why));
  }

  std::vector<Role> roles_of_factors(const Node& node, const Rule& rule) const {
    std::vector<Role> roles(rule.factors.size());
    const auto collect = [&](const std::vector<ValueId>& values, const std::vector<std::vector<int>>& factors) {
      for (size_t i = 0; i < values.size(); ++i) {
        for (size_t dim = 0; dim < factors[i].size(); ++dim) {
          if (factors[i][dim] != kNoFactor) roles[factors[i][dim]] = roles_[values[i]][dim];
        }
      }
    };
    collect(node.inputs, rule.inputs);
    collect(node.outputs, rule.outputs);
    return roles;
  }

  Cuts choose_cuts(const Node& node, const Rule& rule) const {
    const std::vector<Role> roles = roles_of_factors(node, rule);
    std::vector<Factor> left = rule.factors;
    Cuts cuts(mesh_.axes(), kNoFactor);
    const auto cut = [&](int axis, const auto& suits) {
      for (int factor = 0; factor < std::ssize(left) && cuts[axis] == kNoFactor; ++factor) {
        if (!suits(roles[factor]) || left[factor].whole || left[factor].size % mesh_.size(axis) != 0) continue;
        cuts[axis] = factor;
        left[factor].size /= mesh_.size(axis);
      }
      return cuts[axis] != kNoFactor;
    };

    for (int axis = 0; axis < mesh_.axes(); ++axis) {
      if (cut(axis, [&](Role role) { return belongs(role, axis); }) || mesh_.is_data_axis(axis)) continue;
      if (std::ranges::count(roles, Role::sequence) > 0) {
        if (!cut(axis, [](Role role) { return role == Role::none; })) refuse(node, indivisible(rule, roles));
      } else if (takes_sequence(node)) {
        refuse(node, "mixes the sequence into another dimension, so ranks cannot share it; keep [batch, seq] apart");
      }
    }
    return cuts;
  }

  /// The backward pass is left out: a weight may have the sequence's dimension too, and its gradient is simply
  /// gathered.
  bool takes_sequence(const Node& node) const {
    return node.context.phase == Phase::forward && std::ranges::any_of(node.inputs, [&](ValueId v) {
             return std::ranges::count(roles_[v], Role::sequence) > 0;
           });
  }

  std::string indivisible(const Rule& rule, const std::vector<Role>& roles) const {
    int64_t pieces = 1;
    for (size_t i = 0; i < roles.size(); ++i) {
      if (!rule.factors[i].whole && roles[i] == Role::none) pieces *= rule.factors[i].size;
    }
    return fmt::format("needs the whole sequence, and its {} independent heads do not divide among {} ranks", pieces,
                       mesh_.sequence_ranks());
  }

  /// Where the cuts leave an operand. `if_lacking` is for an axis that cuts a factor which the operand does not have.
  static Placement placement_under(const Cuts& cuts, const std::vector<int>& factors, const Placement& if_uncut,
                                   int if_lacking) {
    Placement placement = if_uncut;
    for (size_t axis = 0; axis < cuts.size(); ++axis) {
      if (cuts[axis] == kNoFactor) continue;
      const auto found = std::ranges::find(factors, cuts[axis]);
      placement[axis] = found == factors.end() ? if_lacking : static_cast<int>(found - factors.begin());
    }
    return placement;
  }

  void shard(const Node& node) {
    builder_.derive_from(node.context);
    const Rule rule = rule_of({whole_, node});
    const Cuts cuts = choose_cuts(node, rule);

    Placement uncut(mesh_.axes(), kReplicated);
    for (int axis = 0; axis < mesh_.axes() && node.op->additive; ++axis) {
      const auto is_partial = [&](ValueId v) { return copies_[v].front().placement[axis] == kPartial; };
      if (std::ranges::all_of(node.inputs, is_partial)) uncut[axis] = kPartial;
    }
    std::vector<Tensor> inputs;
    inputs.reserve(node.inputs.size());
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      inputs.push_back(fetch(node.inputs[i], placement_under(cuts, rule.inputs[i], uncut, kReplicated)));
    }

    // The host hands each rank its own part of a named source.
    const bool from_host = node.attributes.contains("name");
    std::vector<Placement> placements;
    std::vector<TensorType> types;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const TensorType& type = whole_.types[node.outputs[i]];
      placements.push_back(from_host ? home_of(node.outputs[i])
                                     : placement_under(cuts, rule.outputs[i], uncut, kPartial));
      types.push_back({type.dtype, mesh_.local_shape(type.shape, placements.back())});
    }
    if (from_host) out_.placements[node.get<std::string>("name")] = placements[0];
    const auto outputs = builder_.emit(*node.op, inputs, std::move(types), node.attributes, node.context.where);
    for (size_t i = 0; i < outputs.size(); ++i) bring_home(node.outputs[i], {placements[i], outputs[i]});
  }

  const Graph& whole_;
  const Mesh& mesh_;
  bool split_state_;
  Roles roles_;
  Sharded& out_;
  Builder builder_;
  std::vector<std::vector<Copy>> copies_;
};

}  // namespace

Sharded shard(const Graph& graph, const Mesh& mesh, bool split_state) {
  Sharded sharded;
  Sharder(graph, mesh, split_state, sharded).run();
  return sharded;
}

}  // namespace autosp::codegen
