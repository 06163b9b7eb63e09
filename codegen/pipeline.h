// The graph compiler from end to end: a model and a set of choices in, the program of a whole training step out.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <tuple>
#include <vector>

#include "codegen/passes/optimizer.h"
#include "codegen/passes/recompute.h"
#include "codegen/program/kernel_library.h"
#include "codegen/sharding/shard.h"

namespace autosp::codegen {

/// A model's forward graph for a number of sequences and their length.
using Tracer = std::function<Graph(int64_t batch, int64_t length)>;

/// What is to be run, and on what. It has one of the tracers, or both over the same weights.
struct Problem {
  /// Its result is the loss to be minimized.
  Tracer training;
  /// Its results are computed by Stage::inference.
  Tracer inference;
  int64_t batch = 1;
  int64_t length = 1;
  AdamW optimizer;

  Target target;
  int64_t ranks = 1;
  /// For each rank.
  int64_t device_bytes = INT64_MAX;
  int64_t host_bytes = 0;

  const Tracer& main_tracer() const { return training ? training : inference; }
};

/// All that is free to choose. None of it changes the result beyond rounding.
struct Choices {
  Mesh mesh;
  /// The sequences that a data rank takes in one pass. Gradients accumulate over the passes.
  int64_t micro_batch = 1;
  /// Attention's heads run in up to this many parts.
  int64_t head_pieces = 1;
  /// ZeRO from stage 1 on. Stage 3 is `recompute.weights`.
  bool split_state = true;
  Recomputation recompute;
  /// Token-local work takes each of a rank's sequences in this many parts.
  int64_t tiles = 1;
  /// Transfers are bucketed, prefetched and run beside compute, which takes more memory.
  bool overlap = false;
  bool fuse = true;

  bool operator==(const Choices&) const = default;
};

/// For one rank and a whole step.
struct Work {
  double useful_flops = 0;
  double recomputed_flops = 0;
  bool attention_recomputed = false;
  int64_t bytes_sent = 0;
  int64_t bytes_copied = 0;
  /// By the cost model.
  double seconds = 0;
};

struct CompiledStep {
  Choices choices;
  /// Of one pass, padded so that they divide among the ranks and the tiles.
  int64_t batch = 1;
  int64_t length = 1;
  int64_t passes = 1;
  Program program;
  std::vector<Weight> weights;
  Work work;
  bool fits = false;
};

/// Sees the graph after each pass.
using PassObserver = std::function<void(std::string_view pass, const Graph&)>;

/// Remembers what candidates have in common, so that a search can try many.
class Compiler {
 public:
  explicit Compiler(Problem problem);

  const Problem& problem() const { return problem_; }
  /// The forward graph, at a size that shows its structure.
  const Graph& model() const { return model_; }

  /// A step that can run, verified after every pass.
  CompiledStep compile(const Choices& choices, const PassObserver& observer = {});
  /// It fits if that step does, and has the same estimates, but its program has no kernels.
  CompiledStep try_out(const Choices& choices);

  /// What can be recomputed under `choices`.
  const Recomputer& recomputer(const Choices& choices) { return *sharded_for(choices).recomputer; }

 private:
  struct Front {
    std::vector<Weight> weights;
    /// For training, if the problem has any, and else for inference.
    Sharded sharded;
    std::unique_ptr<Recomputer> recomputer;
    /// For inference beside training.
    std::optional<Sharded> second;
  };

  CompiledStep shape_for(const Choices& choices) const;
  std::unique_ptr<Front> run_front(const Choices& choices, const PassObserver& after) const;
  const Front& sharded_for(const Choices& choices);
  Sharded shard_forward(Graph forward, bool train, const Choices& choices, const PassObserver& after) const;
  Graph prepare_kernels(Graph graph, const Choices& choices, const PassObserver& after) const;
  CompiledStep run_back(const Front& front, const Choices& choices, const PassObserver& after);
  Program place_in_memory(const Program& lowered, bool overlap) const;
  bool fits(const Program& program) const;

  Problem problem_;
  Graph model_;
  KernelLibrary library_;
  std::map<std::tuple<Mesh, int64_t, int64_t, int64_t, bool>, std::unique_ptr<Front>> fronts_;
};

}  // namespace autosp::codegen
