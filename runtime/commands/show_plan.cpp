#include <fmt/format.h>

#include "codegen/program/memory.h"
#include "runtime/commands/commands.h"
#include "runtime/formats/json.h"
#include "runtime/formats/sizes.h"
#include "runtime/hub/model_folder.h"

namespace autosp::runtime {
namespace {

constexpr int64_t kLengthStep = 1024;
/// Positions become f32 angles, which tell whole numbers apart up to here.
constexpr int64_t kLongestLength = 1 << 24;

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

double recompute_fraction(const codegen::Work& work) {
  return work.useful_flops > 0 ? work.recomputed_flops / work.useful_flops : 0;
}

/// The most steps of kLengthStep that fit, or one if none do.
int64_t longest_length(RunFile run, const Config& config) {
  if (!hardware_for(run).memory) run.reject("hardware.memory", "--max-seq-len needs to know what must be fitted into");
  const auto fits = [&](int64_t steps) {
    run.training.seq_len = steps * kLengthStep;
    return run.training.seq_len <= kLongestLength && make_plan(run, config).fits();
  };
  int64_t low = 1;
  int64_t high = 2;
  for (; fits(high); high *= 2) low = high;
  while (high - low > 1) {
    const int64_t middle = (low + high) / 2;
    (fits(middle) ? low : high) = middle;
  }
  return low * kLengthStep;
}

void print_json(const RunFile& run, const Plan& plan, std::FILE* out) {
  const codegen::Work& work = plan.step.work;
  const nlohmann::ordered_json object{{"seq_len", run.training.seq_len},
                                      {"fits", plan.fits()},
                                      {"device_bytes", plan.device_bytes()},
                                      {"host_bytes", 0},
                                      {"attention_recomputed", work.attention_recomputed},
                                      {"recompute_fraction", recompute_fraction(work)},
                                      {"bytes_sent", work.bytes_sent},
                                      {"sequence", plan.options.mesh.sequence_ranks()},
                                      {"ring", 1},
                                      {"zero", plan.options.split_state ? 1 : 0},
                                      {"recompute", plan.options.recompute ? "sequence-aware" : "none"},
                                      {"tiling", false}};
  fmt::print(out, "{}\n", object.dump());
}

void print_text(const RunFile& run, const Config& config, const Plan& plan, std::FILE* out) {
  const codegen::Program& program = plan.step.program;
  const codegen::Work& work = plan.step.work;
  fmt::print(out, "model      {}\n", describe_model(config, plan));
  fmt::print(out, "step       {} x {} tokens\n", run.training.global_batch_size, run.training.seq_len);
  fmt::print(out, "ranks      {}; ZeRO-{}\n", describe_ranks(plan), plan.options.split_state ? 1 : 0);
  fmt::print(out, "work       {:.3g} FLOP on each rank, and {:.1f}% more recomputed; attention is {}recomputed\n",
             work.useful_flops, 100 * recompute_fraction(work), work.attention_recomputed ? "" : "not ");
  fmt::print(out, "sent       {} by each rank\n", format_size(work.bytes_sent));
  fmt::print(out, "kernels    {}\n", program.kernels.size());
  fmt::print(out, "memory     {} on each rank", format_size(plan.device_bytes()));
  if (plan.hardware.memory) {
    fmt::print(out, ", which {} {}", plan.fits() ? "fits in" : "does not fit in", format_size(*plan.hardware.memory));
  }
  fmt::print(out, ". At the peak:\n");
  int64_t gaps = plan.device_bytes();
  for (const auto& [kind, bytes] : codegen::memory_at_peak(program)) {
    fmt::print(out, "  {:>11}  {}\n", format_size(bytes), name_of(kind));
    gaps -= bytes;
  }
  fmt::print(out, "  {:>11}  gaps\n", format_size(gaps));
}

}  // namespace

std::string describe_ranks(const Plan& plan) {
  const auto& [device, target, ranks, memory] = plan.hardware;
  std::string text =
      device == DeviceKind::cpu
          ? counted(ranks, "CPU rank") + " of " + counted(target.threads, "thread")
          : fmt::format("{} (sm_{})", counted(ranks, device == DeviceKind::cuda ? "GPU" : "simulated GPU"),
                        target.arch);
  if (ranks == 1) return text;
  return text +
         fmt::format(", {} sequence x {} data", plan.options.mesh.sequence_ranks(), plan.options.mesh.data_ranks());
}

std::string describe_model(const Config& config, const Plan& plan) {
  double count = 0;
  for (const codegen::Weight& weight : plan.step.weights) count += static_cast<double>(count_of(weight.shape));
  return fmt::format("{}, {:.2f}{} parameters, {}", config.text("model_type"), count / (count < 1e9 ? 1e6 : 1e9),
                     count < 1e9 ? "M" : "B", plan.shape.dtype == DType::f32 ? "float32" : "bfloat16");
}

void show_plan(const RunFile& run, const PlanRequest& request, std::FILE* out) {
  const ModelFolder model(run);
  const Config config = model.config();
  RunFile shown = run;
  if (request.longest) shown.training.seq_len = longest_length(run, config);
  const Plan plan = make_plan(shown, config);
  model.reject_unread(config);
  request.json ? print_json(shown, plan, out) : print_text(shown, config, plan, out);
  std::fflush(out);
  require_fit(shown, plan);
}

}  // namespace autosp::runtime
