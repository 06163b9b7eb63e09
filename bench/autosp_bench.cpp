#include <algorithm>
#include <cstdio>
#include <span>

#include <CLI/CLI.hpp>
#include <benchmark/benchmark.h>

#include "bench/kernel_cases.h"
#include "dsl/support/check.h"
#include "runtime/train/hardware.h"

namespace {

using namespace autosp;
using bench::AttentionShape;
using bench::Case;
using kernels::MatmulShape;
using runtime::DeviceKind;

constexpr int kRunFailed = 1;
constexpr int kWrongInput = 2;

struct Suite {
  std::vector<AttentionShape> attention;
  std::vector<MatmulShape> matmuls;

  /// A linear layer's forward product, and those of its two gradients.
  void add_linear(int64_t tokens, int64_t inputs, int64_t outputs) {
    matmuls.push_back({.m = tokens, .n = outputs, .k = inputs, .transposed_b = true});
    matmuls.push_back({.m = tokens, .n = inputs, .k = outputs});
    matmuls.push_back({.m = outputs, .n = inputs, .k = tokens, .transposed_a = true});
  }
};

/// Llama 3.1 8B's shapes on a GPU, those of workloads/bench-small on the CPU, and small ones on the simulator.
Suite default_suite(DeviceKind device) {
  Suite suite;
  if (device == DeviceKind::cuda) {
    suite.attention = {{8192, 32, 8, 128}, {32768, 32, 8, 128}, {32768, 32, 8, 64}};
    for (const int64_t outputs : {4096, 14336}) suite.add_linear(8192, 4096, outputs);
  } else if (device == DeviceKind::cpu) {
    suite.attention = {{8192, 4, 2, 64}, {8192, 2, 1, 128}};
    for (const int64_t outputs : {256, 896, 8192}) suite.add_linear(8192, 256, outputs);
  } else {
    suite.attention = {{256, 2, 1, 64}};
    suite.add_linear(256, 128, 384);
  }
  return suite;
}

std::vector<Case> cases_of(const Suite& suite, const Target& target, DType dtype) {
  std::vector<Case> cases;
  for (const AttentionShape& shape : suite.attention) {
    if (shape.heads % shape.kv_heads != 0) {
      input_error("--heads {} is not a multiple of --kv-heads {}", shape.heads, shape.kv_heads);
    }
    if (shape.head_size % 16 != 0 || shape.head_size > 256) {
      input_error("--head-dim is {}, but has to be a multiple of 16 up to 256", shape.head_size);
    }
    cases.push_back(bench::attention_forward_case(target, dtype, shape));
    cases.push_back(bench::attention_backward_case(target, dtype, shape));
  }
  for (MatmulShape shape : suite.matmuls) {
    shape.dtype = dtype;
    cases.push_back(bench::matmul_case(target, shape));
  }
  return cases;
}

void measure(const std::vector<Case>& cases, DeviceKind device) {
  for (const Case& work : cases) {
    const auto body = [&work, device](benchmark::State& state) {
      bench::LoadedCase loaded(device, work);
      loaded.run();
      while (state.KeepRunning()) state.SetIterationTime(loaded.run());
      state.counters["FLOP"] = {work.flops, benchmark::Counter::kIsIterationInvariantRate};
    };
    benchmark::RegisterBenchmark(work.name.c_str(), body)->UseManualTime()->Unit(benchmark::kMillisecond);
  }
  benchmark::RunSpecifiedBenchmarks();
}

void count_on_simulator(const std::vector<Case>& cases) {
  fmt::print("The simulator runs each case once. It knows nothing of speed, so these are counts and not times.\n");
  fmt::print("{:<66} {:>8} {:>10} {:>14}\n", "Case", "Kernels", "Programs", "FLOP");
  for (const Case& work : cases) {
    bench::LoadedCase(DeviceKind::cuda_sim, work).run();
    const auto measured = std::span(work.routine.kernels).subspan(work.first_measured);
    int64_t programs = 0;
    for (const tile::Kernel& kernel : measured) programs += kernel.grid[0] * kernel.grid[1] * kernel.grid[2];
    fmt::print("{:<66} {:>8} {:>10} {:>14.0f}\n", work.name, measured.size(), programs, work.flops);
  }
}

int run_command(int argc, char** argv) {
  CLI::App app("Measures generated attention and matmul kernels: a set of shapes, or one.", "autosp-bench");
  app.footer("Google Benchmark's flags work too, as in --benchmark_filter=matmul --benchmark_repetitions=5.");
  app.require_subcommand(0, 1)->fallthrough();
  const auto size = CLI::Range(1, INT32_MAX).description("");

  RunFile run;
  std::string dtype_name;
  app.add_option("--device", run.hardware.device, "By default a GPU if there is one")
      ->check(CLI::IsMember({"cpu", "cuda", "cuda-sim"}));
  app.add_option("--threads", run.hardware.threads, "On the CPU; by default all cores")->check(CLI::Range(1, 4096));
  app.add_option("--dtype", dtype_name, "By default float32 on the CPU and bfloat16 on a GPU")
      ->check(CLI::IsMember({"float32", "bfloat16"}));

  AttentionShape attention_shape{.length = 8192, .heads = 4, .head_size = 64};
  CLI::App* attention = app.add_subcommand("attention", "Causal attention, forward and backward");
  attention->add_option("--seq", attention_shape.length, "Tokens")->check(size)->capture_default_str();
  attention->add_option("--heads", attention_shape.heads, "Query heads")->check(size)->capture_default_str();
  attention->add_option("--kv-heads", attention_shape.kv_heads, "By default as many as query heads")->check(size);
  attention->add_option("--head-dim", attention_shape.head_size, "A head's size")->check(size)->capture_default_str();

  MatmulShape matmul_shape;
  std::string order = "nt";
  CLI::App* matmul = app.add_subcommand("matmul", "[m, k] times [k, n]");
  matmul->add_option("--m", matmul_shape.m)->check(size)->required();
  matmul->add_option("--n", matmul_shape.n)->check(size)->required();
  matmul->add_option("--k", matmul_shape.k)->check(size)->required();
  matmul->add_option("--order", order, "Which operands are stored transposed")
      ->check(CLI::IsMember({"nn", "nt", "tn", "tt"}))
      ->capture_default_str();

  // Google Benchmark removes its own flags. It would answer --help as well, so that goes past it.
  if (std::count(argv, argv + argc, std::string_view("--help")) == 0) benchmark::Initialize(&argc, argv);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kWrongInput;
  }

  const runtime::Hardware hardware = runtime::hardware_for(run);
  if (hardware.device == DeviceKind::cuda) {
    const runtime::GpuInventory gpus = runtime::find_gpus(runtime::Driver::real);
    if (gpus.count == 0) input_error("there is no GPU to use: {}. Try --device cpu or cuda-sim", gpus.reason);
    benchmark::AddCustomContext("gpu", gpus.name);
  } else {
    benchmark::AddCustomContext("threads", std::to_string(hardware.target.threads));
  }

  Suite suite;
  if (attention->parsed()) {
    if (attention_shape.kv_heads == 0) attention_shape.kv_heads = attention_shape.heads;
    suite.attention = {attention_shape};
  } else if (matmul->parsed()) {
    matmul_shape.transposed_a = order[0] == 't';
    matmul_shape.transposed_b = order[1] == 't';
    suite.matmuls = {matmul_shape};
  } else {
    suite = default_suite(hardware.device);
  }
  const bool bf16 = dtype_name.empty() ? hardware.target.is_gpu() : dtype_name == "bfloat16";
  const std::vector<Case> cases = cases_of(suite, hardware.target, bf16 ? DType::bf16 : DType::f32);
  if (hardware.device == DeviceKind::cuda_sim) {
    count_on_simulator(cases);
  } else {
    measure(cases, hardware.device);
  }
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run_command(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return dynamic_cast<const InputError*>(&error) ? kWrongInput : kRunFailed;
  }
}
