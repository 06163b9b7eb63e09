#include "codegen/pipeline.h"

#include <algorithm>

#include "codegen/passes/differentiate.h"
#include "codegen/passes/fuse.h"
#include "codegen/passes/recompute.h"
#include "codegen/program/lower.h"
#include "codegen/program/memory.h"
#include "codegen/program/streams.h"
#include "codegen/sharding/shard.h"

namespace autosp::codegen {
namespace {

Work work_of(const Graph& graph) {
  Work work;
  for (const Node& node : graph.nodes) {
    const bool redone = node.context.phase == Phase::recompute;
    (redone ? work.recomputed_flops : work.useful_flops) += flops_of({graph, node});
    work.attention_recomputed |= redone && !node.op->recomputable;
    work.bytes_sent += bytes_sent({graph, node});
  }
  return work;
}

class Pipeline {
 public:
  Pipeline(const StepOptions& options, const PassObserver& observer)
      : options_(options), observer_(observer), library_(options.target) {}

  CompiledStep compile(Graph graph) {
    std::vector<Weight> weights = weights_of(graph);
    const int64_t state_shards = options_.split_state ? options_.mesh.ranks() : 1;

    after("trace", graph);
    after("differentiate", graph = differentiate(std::move(graph)));
    after("optimizer", graph = add_optimizer(std::move(graph), options_.optimizer, state_shards));
    Sharded sharded = shard(graph, options_.mesh, options_.split_state);
    after("shard", sharded.graph);
    after("recompute", graph = recompute(sharded.graph, choose_recomputation(sharded)));
    after("fuse", graph = fuse(std::move(graph), options_.fuse));
    return {program_for(graph, sharded), std::move(weights), work_of(graph)};
  }

 private:
  void after(std::string_view pass, const Graph& graph) const {
    verify(graph, pass);
    if (observer_) observer_(pass, graph);
  }

  Program program_for(const Graph& fused, const Sharded& sharded) {
    Program program = lower(fused, options_.mesh, sharded.placements, library_);
    // The CPU does an exchange at once, so there is nothing to overlap.
    join_streams(program, options_.target.is_gpu() ? 2 : 0);
    plan_memory(program);
    return program;
  }

  /// Each choice is judged by the memory that its finished program takes. They come fastest first.
  Redone choose_recomputation(const Sharded& sharded) {
    if (!options_.recompute) return Redone(sharded.graph.nodes.size());
    const std::vector<Redone> choices = recompute_choices(sharded.graph, CostModel(options_.target));
    std::vector<int64_t> peaks;
    for (const Redone& redone : choices) {
      peaks.push_back(program_for(fuse(recompute(sharded.graph, redone), options_.fuse), sharded).arena_bytes);
      if (options_.memory && peaks.back() <= *options_.memory) return redone;
    }
    return choices[std::ranges::min_element(peaks) - peaks.begin()];
  }

  const StepOptions& options_;
  const PassObserver& observer_;
  KernelLibrary library_;
};

}  // namespace

CompiledStep compile_step(Graph traced, const StepOptions& options, const PassObserver& observer) {
  return Pipeline(options, observer).compile(std::move(traced));
}

}  // namespace autosp::codegen
