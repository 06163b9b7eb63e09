#include <algorithm>
#include <cmath>
#include <stdexcept>

#include <fmt/format.h>

#include "runtime/checkpoint/signals.h"
#include "runtime/cluster/cluster.h"
#include "runtime/commands/commands.h"
#include "runtime/data/text_codec.h"
#include "runtime/formats/counted.h"
#include "runtime/formats/sizes.h"
#include "runtime/formats/text.h"
#include "runtime/report/progress.h"
#include "runtime/train/evaluation.h"
#include "runtime/train/identity.h"
#include "runtime/train/model_io.h"
#include "runtime/train/run_folder.h"

namespace autosp::runtime {
namespace {

/// A run from its first step to its last.
class StepLoop {
 public:
  StepLoop(const RunFile& run, const Plan& plan, const Dataset& data, const std::optional<Dataset>& held_out,
           Trainer& trainer, RunFolder& folder, std::FILE* out)
      : run_(run),
        plan_(plan),
        data_(data),
        held_out_(held_out),
        trainer_(trainer),
        folder_(folder),
        progress_(run.training.steps, out, cluster_.processes() > 1) {
    cluster_.on_leader([&] { log_.emplace(run.output.dir, run.output.tensorboard, folder.saved_step()); });
  }

  /// Returns the signal that stopped it before the last step, or 0.
  int run() {
    for (int64_t step = folder_.saved_step() + 1; step <= run_.training.steps; ++step) {
      take(step);
      const int stop = save_if_due(step);
      // After the last step the export is worth a try: if it is killed, the checkpoint is there.
      if (stop != 0 && step < run_.training.steps) return stop;
    }
    return 0;
  }

 private:
  void take(int64_t step) {
    StepMetrics metrics = trainer_.step(data_.batch(step));
    if (step == 1 && run_.output.gradients) save_gradients(gradients_file(run_), plan_, trainer_);
    const bool finite = std::isfinite(metrics.loss) && std::isfinite(metrics.grad_norm);
    std::optional<Evaluation> evaluation;
    if (finite && held_out_ && (step == run_.training.steps || (run_.eval.every && step % *run_.eval.every == 0))) {
      evaluation = evaluate(trainer_.model(), *held_out_, step);
      metrics.eval_loss = evaluation->loss;
      folder_.reclaim();  // The first evaluation creates its log.
    }
    cluster_.on_leader([&] {
      if (evaluation) log_->append(*evaluation);
      log_->append(metrics);
    });
    progress_.show(metrics);
    if (!finite) {
      throw std::runtime_error(
          fmt::format("step {}: the loss is {} and the gradient's norm {}. Try a lower optimizer.lr", step,
                      metrics.loss, metrics.grad_norm));
    }
    // The step's own loss is from before its update. Saving now could replace the last good checkpoint.
    if (evaluation && !std::isfinite(evaluation->loss)) {
      throw std::runtime_error(
          fmt::format("step {}: the loss on eval.files is {}. Try a lower optimizer.lr", step, evaluation->loss));
    }
  }

  /// Returns the signal that asks the run to stop, or 0.
  int save_if_due(int64_t step) {
    const SignalRequest request = agree_on_signals();
    const std::optional<int64_t> every = run_.output.checkpoint_every;
    // A run that has any checkpoint gets one of its last step, or starting it again would repeat some.
    const bool due = step == run_.training.steps ? every || folder_.saved_step() > 0 : every && step % *every == 0;
    if (!due && !request.save) return 0;
    folder_.reclaim();
    cluster_.on_leader([&] { log_->sync(); });
    progress_.say("saved  " + printable(folder_.save(step, trainer_.model().executor()).string()));
    // A signal that came during the save need not wait for another step.
    return request.stop != 0 ? request.stop : agree_on_signals().stop;
  }

  Cluster& cluster_ = Cluster::get();
  const RunFile& run_;
  const Plan& plan_;
  const Dataset& data_;
  const std::optional<Dataset>& held_out_;
  Trainer& trainer_;
  RunFolder& folder_;
  Progress progress_;
  std::optional<MetricsLog> log_;  // the leader's
};

/// Settings that are allowed, but seldom meant.
void print_doubts(const RunFile& run, const Config& config, std::FILE* out) {
  if (run.optimizer.warmup_steps > run.training.steps) {
    fmt::print(out, "note   the run ends after {} of its {} warm-up steps\n", run.training.steps,
               run.optimizer.warmup_steps);
  }
  const bool changes_rope =
      std::ranges::any_of(run.model.overrides, [](const auto& entry) { return entry.key.starts_with("rope_"); });
  const int64_t context = config.integer("max_position_embeddings", INT64_MAX);
  if (run.model.init == "pretrained" && run.training.seq_len > context && !changes_rope) {
    fmt::print(out, "note   the model was made for {} positions; for longer documents, set model.rope_scaling\n",
               context);
  }
}

}  // namespace

int train(const RunFile& given, std::FILE* out, const TrainRequest& request) {
  RunFile run = given;
  const ModelFolder model(run);
  const Config config = model.config();
  const Plan plan = make_plan(run, config);
  model.reject_unread(config);
  require_fit(run, config, plan);
  require_present(run, plan.hardware, plan.device_bytes(), plan.host_bytes());
  const TextCodec codec(run, model);
  const Dataset data(run, codec, plan.vocabulary);
  std::optional<Dataset> held_out;
  if (!run.eval.files.empty()) held_out.emplace(run, codec, plan.vocabulary, Dataset::Use::evaluation);
  run.training.steps = data.steps();
  const WeightSource source = initial_weights(run, model, plan, out);
  RunFolder folder(run, identify_run(run, model, plan, source, data), state_shapes(plan), request.restart, out);

  const bool finished = folder.saved_step() == run.training.steps;
  if (finished && folder.export_is_whole()) {
    fmt::print(out,
               "done   the run has finished its {}, and {} is whole. Raise training.{} to go on, or pass --restart\n",
               counted(run.training.steps, "step"), printable(export_folder(run).string()),
               run.training.epochs ? "epochs" : "steps");
    return 0;
  }

  fmt::print(out, "model  {}\n", describe_model(config, plan));
  fmt::print(out, "data   {}; {} x {} tokens a step\n", data.summary(), run.training.global_batch_size,
             run.training.seq_len);
  if (held_out) fmt::print(out, "eval   {}\n", held_out->summary());
  fmt::print(out, "ranks  {}; {} each\n", describe_ranks(plan), format_size(plan.device_bytes()));
  if (plan.lora && !run.lora.merge && model.adapter_note()) fmt::print(out, "note   {}\n", *model.adapter_note());
  print_doubts(run, config, out);
  if (folder.checkpoint()) fmt::print(out, "resume from the checkpoint of step {}\n", folder.saved_step());
  std::fflush(out);

  const Exporter exporter(run, model, plan, source);
  Trainer trainer(run, plan, source, executor_options(run, plan, request.profile, out), folder.checkpoint());
  folder.begin();
  const DeferredStops deferred;
  if (const int signal = StepLoop(run, plan, data, held_out, trainer, folder, out).run()) {
    fmt::print(out, "stop   on {} after step {}; the same command{} resumes the run\n",
               signal == SIGINT ? "SIGINT" : "SIGTERM", folder.saved_step(),
               request.restart ? " without --restart" : "");
    return signal;
  }
  folder.reclaim();
  if (request.profile && !finished) {
    Cluster::get().on_leader([&] { report_profile(trainer.profile(), run.output.dir, out); });
  }
  try {
    exporter.write(trainer);
  } catch (const InputError&) {
    // The user can mend the cause, and need not train again then.
    if (folder.saved_step() < run.training.steps) {
      fmt::print(out, "saved  {}\n", printable(folder.save(run.training.steps, trainer.model().executor()).string()));
    }
    throw;
  }
  folder.record_export();
  fmt::print(out, "saved  {}\n", printable(export_folder(run).string()));
  return 0;
}

}  // namespace autosp::runtime
