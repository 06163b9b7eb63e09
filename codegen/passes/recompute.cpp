#include "codegen/passes/recompute.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "codegen/support/min_cut.h"
#include "dsl/ops/ops.h"

namespace autosp::codegen {
namespace {

class CutFinder {
 public:
  CutFinder(const Graph& graph, const CostModel& costs)
      : graph_(graph), producers_(producers_of(graph)), from_tokens_(graph.types.size()), kept_(graph.nodes.size()) {
    for (const Node& node : graph.nodes) {
      seconds_.push_back(costs.seconds({graph, node}));
      const bool any =
          node.op == &kInput || std::ranges::any_of(node.inputs, [&](ValueId v) { return from_tokens_[v]; });
      for (const ValueId output : node.outputs) from_tokens_[output] = any && node.context.phase == Phase::forward;
    }
    keep_layer_inputs();
    keep_what_is_needed_at_once();
  }

  Redone cut(double seconds_per_byte) const {
    const auto capacity = [](double seconds) { return std::llround(seconds * 1e12); };
    FlowNetwork network;
    std::vector<int> node_vertex(graph_.nodes.size(), FlowNetwork::kSource);
    std::vector<int> value_vertex(graph_.types.size());
    for (size_t i = 0; i < graph_.nodes.size(); ++i) {
      const Node& node = graph_.nodes[i];
      const bool forward = node.context.phase == Phase::forward;
      if (forward && !from_tokens_[node.outputs[0]]) continue;
      const int vertex = forward ? node_vertex[i] = network.add_vertex() : FlowNetwork::kSink;
      for (const ValueId input : node.inputs) {
        if (from_tokens_[input]) network.add_edge(value_vertex[input], vertex, FlowNetwork::kInfinite);
      }
      if (!forward) continue;

      const bool is_free = kept_[i] || node.op->is_source();
      const bool can_redo = !is_free && node.op->recomputable;
      network.add_edge(FlowNetwork::kSource, vertex, can_redo ? capacity(seconds_[i]) : FlowNetwork::kInfinite);
      for (const ValueId output : node.outputs) {
        const int64_t price = is_free ? 0 : capacity(seconds_per_byte * graph_.types[output].bytes());
        // Keeping a view is keeping what it views.
        network.add_edge(vertex, value_vertex[output] = network.add_vertex(),
                         node.op->is_view ? FlowNetwork::kInfinite : price);
      }
    }

    const std::vector<bool> sink_side = network.sink_side();
    Redone redone(graph_.nodes.size());
    for (size_t i = 0; i < redone.size(); ++i) {
      const Node& node = graph_.nodes[i];
      redone[i] = sink_side[node_vertex[i]] && (!node.op->is_view || redone[producers_[node.inputs[0]]]);
    }
    return redone;
  }

 private:
  /// The node whose memory `value` is.
  int owner_of(ValueId value) const {
    const int producer = producers_[value];
    return graph_.nodes[producer].op->is_view ? owner_of(graph_.nodes[producer].inputs[0]) : producer;
  }

  /// A cut ignores how long redone values live: at a high price it would rebuild the last layer from the tokens, and
  /// hold every layer at once. So layer inputs are kept. They are found by their shape in the graph: the last place
  /// before each attention at which the whole forward pass runs through one activation.
  void keep_layer_inputs() {
    const auto is_activation = [&](ValueId v) { return from_tokens_[v] && is_float(graph_.types[v].dtype); };
    std::vector<size_t> last_use(graph_.nodes.size());
    for (size_t i = 0; i < graph_.nodes.size() && graph_.nodes[i].context.phase == Phase::forward; ++i) {
      for (const ValueId input : graph_.nodes[i].inputs) {
        if (is_activation(input)) last_use[owner_of(input)] = i;
      }
    }
    size_t busy_until = 0;
    std::optional<size_t> waist;
    for (size_t i = 0; i < last_use.size(); ++i) {
      if (!graph_.nodes[i].op->recomputable && waist) kept_[*waist] = true;
      if (last_use[i] == 0) continue;
      if (busy_until <= i) waist = i;
      busy_until = std::max(busy_until, last_use[i]);
    }
  }

  /// Dropping a value saves nothing if the backward pass wants it back sooner than it could be redone, as with logits.
  void keep_what_is_needed_at_once() {
    std::vector<double> elapsed(seconds_.size());
    std::partial_sum(seconds_.begin(), seconds_.end(), elapsed.begin());
    for (size_t i = 1; i < graph_.nodes.size(); ++i) {
      if (graph_.nodes[i].context.phase == Phase::forward) continue;
      for (const ValueId input : graph_.nodes[i].inputs) {
        const int owner = owner_of(input);
        if (elapsed[i - 1] - elapsed[owner] <= seconds_[owner]) kept_[owner] = true;
      }
    }
  }

  const Graph& graph_;
  std::vector<int> producers_;
  std::vector<double> seconds_;
  /// By value: forward results that depend on the inputs. The others are weights, which are there anyway.
  std::vector<bool> from_tokens_;
  /// By node.
  std::vector<bool> kept_;
};

class Cloner {
 public:
  Cloner(Graph& graph, const Redone& redone)
      : graph_(graph), redone_(redone), producers_(producers_of(graph)), clones_(graph.types.size(), -1) {}

  void run() {
    original_ = std::exchange(graph_.nodes, {});
    for (Node node : original_) {
      if (node.context.phase != Phase::forward) {
        const size_t before = graph_.nodes.size();
        for (ValueId& input : node.inputs) input = available(input);
        if (graph_.nodes.size() > before) ++region_;
      }
      graph_.nodes.push_back(std::move(node));
    }
  }

 private:
  ValueId available(ValueId value) {
    if (!redone_[producers_[value]]) return value;
    if (clones_[value] < 0) {
      Node clone = original_[producers_[value]];
      for (ValueId& input : clone.inputs) input = available(input);
      for (ValueId& output : clone.outputs) output = clones_[output] = graph_.add_value(graph_.types[output]);
      clone.context.phase = Phase::recompute;
      clone.context.region = region_;
      graph_.nodes.push_back(std::move(clone));
    }
    return clones_[value];
  }

  Graph& graph_;
  const Redone& redone_;
  std::vector<int> producers_;
  std::vector<ValueId> clones_;
  std::vector<Node> original_;
  int region_ = 1;
};

}  // namespace

std::vector<Redone> recompute_choices(const Graph& graph, const CostModel& costs) {
  // From the price of reading a byte once, up to that of a matmul deeper than any layer is wide.
  constexpr double kMostFlopsForAByte = 1 << 17;
  const CutFinder finder(graph, costs);
  std::vector<Redone> choices{Redone(graph.nodes.size())};
  for (int doubling = 0;; ++doubling) {
    const double price = std::ldexp(1 / costs.memory_bytes_per_second, doubling);
    if (price * costs.flops_per_second > kMostFlopsForAByte) return choices;
    if (Redone redone = finder.cut(price); redone != choices.back()) choices.push_back(std::move(redone));
  }
}

Graph recompute(Graph graph, const Redone& redone) {
  Cloner(graph, redone).run();
  return graph;
}

}  // namespace autosp::codegen
