#include "codegen/pipeline.h"

#include <algorithm>
#include <utility>

#include "codegen/passes/check_model.h"
#include "codegen/passes/differentiate.h"
#include "codegen/passes/fuse.h"
#include "codegen/passes/other_sizes.h"
#include "codegen/passes/schedule.h"
#include "codegen/passes/tiling.h"
#include "codegen/program/lower.h"
#include "codegen/program/memory.h"
#include "codegen/program/offload.h"
#include "codegen/program/stages.h"
#include "codegen/program/streams.h"
#include "codegen/sharding/heads.h"
#include "dsl/support/numbers.h"

namespace autosp::codegen {
namespace {

void unobserved(std::string_view /*pass*/, const Graph& /*graph*/) {}

PassObserver as_inference(const PassObserver& after) {
  return [&after](std::string_view pass, const Graph& graph) { after("inference_" + std::string(pass), graph); };
}

void count_work(const Graph& graph, int64_t repeats, Work& work) {
  for (const Node& node : graph.nodes) {
    if (node.repeated) {
      count_work(*node.repeated, repeats * node.get<int64_t>("trips"), work);
      continue;
    }
    const bool redone = node.context.phase == Phase::recompute;
    const int64_t times = node.context.phase == Phase::update ? 1 : repeats;
    (redone ? work.recomputed_flops : work.useful_flops) += flops_of({graph, node}) * times;
    work.attention_recomputed |= redone && !node.op->recomputable;
    work.bytes_sent += bytes_sent({graph, node}) * times;
  }
}

Work work_of(const Graph& graph, const Program& program, Stage repeated, int64_t passes) {
  const auto runs_of = [&](Stage stage) { return stage == repeated ? passes : stage == Stage::update ? 1 : 0; };
  Work work;
  for (const auto& [stage, seconds] : program.seconds) work.seconds += seconds * runs_of(stage);
  count_work(graph, passes, work);
  for (const Step& step : program.steps) {
    const auto* copy = std::get_if<Copy>(&step.work);
    if (copy) work.bytes_copied += program.buffers[copy->to].bytes * runs_of(step.stage);
  }
  return work;
}

}  // namespace

Compiler::Compiler(Problem problem)
    : problem_(std::move(problem)),
      model_(problem_.main_tracer()(std::max<int64_t>(problem_.batch, 2), std::max<int64_t>(problem_.length, 2))),
      library_(problem_.target) {
  check_model(model_, problem_.main_tracer());
}

Sharded Compiler::shard_forward(Graph graph, bool train, const Choices& choices, const PassObserver& after) const {
  const Mesh& mesh = choices.mesh;
  after("trace", graph);
  graph = pad_heads(std::move(graph), mesh);
  after("heads", graph = split_heads(std::move(graph), mesh.ulysses_ranks(), choices.head_pieces));
  if (train) after("differentiate", graph = differentiate(std::move(graph)));
  after("optimizer", graph = add_optimizer(std::move(graph), problem_.optimizer, choices.split_state ? mesh.ranks() : 1,
                                           shape_for(choices).passes > 1));
  Sharded sharded = shard(graph, mesh, choices.split_state);
  after("shard", sharded.graph);
  return sharded;
}

Graph Compiler::prepare_kernels(Graph graph, const Choices& choices, const PassObserver& after) const {
  const int64_t local_length = shape_for(choices).length / choices.mesh.sequence_ranks();
  if (choices.tiles > 1) after("tile", graph = tile_sequence(std::move(graph), local_length, choices.tiles));
  const Fusion fusion = problem_.target.is_gpu() ? Fusion::siblings : Fusion::neighbours;
  after("fuse", graph = fuse(std::move(graph), choices.fuse ? fusion : Fusion::none));
  if (choices.overlap) after("schedule", graph = schedule(std::move(graph), CostModel(problem_.target).bucket_bytes));
  return graph;
}

std::unique_ptr<Compiler::Front> Compiler::run_front(const Choices& choices, const PassObserver& after) const {
  const CompiledStep shape = shape_for(choices);
  auto front = std::make_unique<Front>();
  Graph forward = problem_.main_tracer()(shape.batch, shape.length);
  require_same_model(model_, forward);
  front->weights = weights_of(forward);
  front->sharded = shard_forward(std::move(forward), problem_.training != nullptr, choices, after);
  front->recomputer = std::make_unique<Recomputer>(front->sharded.graph, CostModel(problem_.target));
  if (problem_.training && problem_.inference) {
    front->second = shard_forward(problem_.inference(shape.batch, shape.length), false, choices, as_inference(after));
  }
  return front;
}

CompiledStep Compiler::run_back(const Front& front, const Choices& choices, const PassObserver& after) {
  CompiledStep step = shape_for(choices);
  Graph graph = front.recomputer->apply(choices.recompute);
  after("recompute", graph);
  graph = prepare_kernels(std::move(graph), choices, after);
  Program program = lower(graph, choices.mesh, front.sharded.placements, library_);
  if (!problem_.training) {
    add_inference(program, std::exchange(program, {choices.mesh}));
  } else if (front.second) {
    const Graph second = prepare_kernels(front.second->graph, choices, as_inference(after));
    add_inference(program, lower(second, choices.mesh, front.second->placements, library_));
  }
  step.program = place_in_memory(program, choices.overlap);

  step.weights = front.weights;
  step.work = work_of(graph, step.program, problem_.training ? Stage::pass : Stage::inference, step.passes);
  step.fits = fits(step.program);
  return step;
}

// Offloading sees neither the gaps in an arena nor how late its copies are waited for. So it is asked again for as much
// less as it missed by, and at last for all that it can do.
Program Compiler::place_in_memory(const Program& lowered, bool overlap) const {
  constexpr int kAttempts = 4;
  // A CPU makes its transfers itself, so they overlap nothing.
  OffloadGoal goal{problem_.device_bytes, problem_.host_bytes, overlap && problem_.target.is_gpu()};
  for (int attempt = 1;; ++attempt) {
    Program program = lowered;
    if (goal.host_bytes > 0) offload(program, goal, CostModel(problem_.target));
    join_streams(program, goal.overlap);
    plan_memory(program);
    if (fits(program) || goal.host_bytes <= 0 || attempt == kAttempts) return program;

    goal.host_bytes -= std::max<int64_t>(0, program.host_bytes - problem_.host_bytes);
    goal.device_bytes -= attempt * std::max<int64_t>(0, program.device_bytes - problem_.device_bytes);
    if (attempt + 1 == kAttempts) goal.device_bytes = 0;
  }
}

bool Compiler::fits(const Program& program) const {
  return program.device_bytes <= problem_.device_bytes && program.host_bytes <= problem_.host_bytes;
}

CompiledStep Compiler::shape_for(const Choices& choices) const {
  const int64_t batch = choices.micro_batch * choices.mesh.data_ranks();
  const int64_t unit = choices.mesh.sequence_ranks() * (choices.tiles > 1 ? choices.tiles * kTileAlignment : 1);
  return {choices, batch, round_up(problem_.length, unit), ceil_div(problem_.batch, batch)};
}

const Compiler::Front& Compiler::sharded_for(const Choices& choices) {
  auto& front =
      fronts_[{choices.mesh, choices.micro_batch, shape_for(choices).length, choices.head_pieces, choices.split_state}];
  if (!front) front = run_front(choices, unobserved);
  return *front;
}

CompiledStep Compiler::try_out(const Choices& choices) { return run_back(sharded_for(choices), choices, unobserved); }

CompiledStep Compiler::compile(const Choices& choices, const PassObserver& observer) {
  const auto after = [&](std::string_view pass, const Graph& graph) {
    verify(graph, pass);
    if (observer) observer(pass, graph);
  };
  CompiledStep step = run_back(*run_front(choices, after), choices, after);
  if (choices.overlap && problem_.target.is_gpu()) {
    // The search has counted on this size, so the arena may grow only a little, and within the budget.
    const int64_t bytes = step.program.device_bytes;
    postpone_waits(step.program, std::clamp(problem_.device_bytes, bytes, bytes + bytes / 32));
  }
  library_.link(step.program);
  return step;
}

}  // namespace autosp::codegen
