#include "runtime/train/plan.h"

#include <cmath>

#include <dlfcn.h>
#include <fmt/format.h>

#include "codegen/sharding/shard.h"
#include "dsl/support/numbers.h"
#include "runtime/formats/sizes.h"

namespace autosp::runtime {
namespace {

/// The library's globals register its architectures. It stays loaded, since graphs point at its file names.
void load_plugin(const RunFile& run) {
  if (!run.model.plugin || dlopen(std::filesystem::absolute(*run.model.plugin).c_str(), RTLD_NOW | RTLD_LOCAL)) return;
  run.reject("model.plugin", dlerror());
}

void refuse_unsupported(const RunFile& run) {
  const auto& plan = run.plan;
  if (plan.ring.value_or(1) != 1) run.reject("plan.ring", "ring attention is not implemented; the ring's size is 1");
  if (plan.zero.value_or(1) > 1) run.reject("plan.zero", "stages 0 and 1 are implemented");
  if (plan.tiling.value_or(false)) run.reject("plan.tiling", "sequence tiling is not implemented");
  if (plan.recompute && plan.recompute != "none" && plan.recompute != "sequence-aware") {
    run.reject("plan.recompute", "\"sequence-aware\" and \"none\" are implemented");
  }
}

Plan plan_for(const RunFile& run, const Config& config, const Hardware& hardware, int64_t sequence_ranks,
              const codegen::PassObserver& observer) {
  const codegen::Mesh mesh(hardware.ranks / sequence_ranks, sequence_ranks);
  const RunFile::Optimizer& optimizer = run.optimizer;
  Plan plan{.hardware = hardware,
            .shape = {round_up(run.training.global_batch_size, mesh.data_ranks()),
                      round_up(run.training.seq_len, sequence_ranks),
                      run.training.dtype.value_or(hardware.target.is_gpu() ? DType::bf16 : DType::f32)},
            .options = {.target = hardware.target,
                        .mesh = mesh,
                        .optimizer = {optimizer.betas[0], optimizer.betas[1], optimizer.eps, optimizer.weight_decay,
                                      std::isfinite(optimizer.max_grad_norm) ? optimizer.max_grad_norm : 0},
                        .split_state = run.plan.zero.value_or(1) == 1,
                        .recompute = run.plan.recompute != "none",
                        .memory = hardware.memory}};
  TracedModel traced = trace_model(find_architecture(config), config, plan.shape);
  plan.vocabulary = traced.vocabulary;
  plan.step = compile_step(std::move(traced.graph), plan.options, observer);
  return plan;
}

}  // namespace

Plan make_plan(const RunFile& run, const Config& config, const codegen::PassObserver& observer) {
  refuse_unsupported(run);
  load_plugin(run);
  const Hardware hardware = hardware_for(run);
  const int64_t most = run.plan.sequence.value_or(hardware.ranks);
  if (hardware.ranks % most != 0)
    run.reject("plan.sequence", fmt::format("it must divide the {} ranks", hardware.ranks));

  // As many ranks share a sequence as the model allows.
  for (int64_t sequence_ranks = most;; --sequence_ranks) {
    if (hardware.ranks % sequence_ranks != 0) continue;
    try {
      return plan_for(run, config, hardware, sequence_ranks, observer);
    } catch (const codegen::ShardingError& error) {
      if (run.plan.sequence || sequence_ranks == 1) run.reject("plan.sequence", error.what());
    }
  }
}

void require_fit(const RunFile& run, const Plan& plan) {
  if (plan.fits()) return;
  run.reject("hardware.memory",
             fmt::format("the smallest plan takes {} on each rank, {} too much. `plan --max-seq-len` finds what fits",
                         format_size(plan.device_bytes()), format_size(plan.device_bytes() - *plan.hardware.memory)));
}

}  // namespace autosp::runtime
