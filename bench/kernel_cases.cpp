#include "bench/kernel_cases.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <span>

#include <fmt/format.h>

#include "dsl/kernels/attention.h"
#include "dsl/kernels/matmul.h"
#include "dsl/support/numbers.h"

namespace autosp::bench {

using runtime::Address;
using tile::View;

namespace {

enum Event : uint8_t { kStart, kEnd, kEvents };

Case attention_case(const Target& target, DType dtype, const AttentionShape& shape, bool backward) {
  const auto [length, heads, groups, head_size] = shape;
  // Each product covers half of a square. The forward pass takes two, and the backward pass five.
  const double product = 1.0 * length * length * heads * head_size;
  Case work{fmt::format("attention_{}/{}/seq:{}/heads:{}/kv_heads:{}/head_dim:{}", backward ? "backward" : "forward",
                        name_of(dtype), length, heads, groups, head_size),
            {target},
            product * (backward ? 5 : 2)};
  kernels::Routine& routine = work.routine;
  const auto queries = [&] {
    return routine.buffer(dtype, {1, shape.length, shape.kv_heads, shape.heads / shape.kv_heads, shape.head_size});
  };
  const auto keys = [&] { return routine.buffer(dtype, {1, shape.length, shape.kv_heads, shape.head_size}); };
  const kernels::Attention attention{.q = queries(),
                                     .k = keys(),
                                     .v = keys(),
                                     .positions = routine.buffer(DType::i32, {1, length}),
                                     .out = queries(),
                                     .lse = routine.buffer(DType::f32, {1, groups, heads / groups, length}),
                                     .scale = 1 / std::sqrt(head_size)};
  kernels::attention_forward(routine, attention);
  if (backward) {
    work.first_measured = static_cast<int>(routine.kernels.size());
    kernels::attention_backward(routine, attention, {queries(), queries(), keys(), keys()});
  }
  return work;
}

/// Floats are uniform in [-1, 1): chips run faster on zeros. Integers count up, as one document's positions do.
void fill(runtime::Device& device, Address address, const View& view) {
  const int64_t count = count_of(view.shape());
  const auto repeat = [&](const auto& pattern) {
    for (int64_t done = 0; done < count; done += std::ssize(pattern)) {
      const auto part = std::span(pattern).first(std::min<int64_t>(std::ssize(pattern), count - done));
      device.upload(address + done * sizeof(pattern[0]), std::as_bytes(part));
    }
  };
  if (!is_float(view.dtype())) {
    std::vector<int32_t> positions(count);
    std::iota(positions.begin(), positions.end(), 0);
    return repeat(positions);
  }
  constexpr int64_t kPeriod = 1'000'003;  // a prime, so that rows do not repeat
  std::mt19937 random(view.buffer());
  std::vector<float> values(std::min(count, kPeriod));
  std::ranges::generate(values, [&] { return std::uniform_real_distribution<float>(-1, 1)(random); });
  if (view.dtype() == DType::f32) return repeat(values);
  std::vector<uint16_t> halves(values.size());
  std::ranges::transform(values, halves.begin(), to_bf16);
  repeat(halves);
}

}  // namespace

Case attention_forward_case(const Target& target, DType dtype, const AttentionShape& shape) {
  return attention_case(target, dtype, shape, false);
}

Case attention_backward_case(const Target& target, DType dtype, const AttentionShape& shape) {
  return attention_case(target, dtype, shape, true);
}

Case matmul_case(const Target& target, const kernels::MatmulShape& shape) {
  Case work{fmt::format("matmul_{}{}/{}/m:{}/n:{}/k:{}", shape.transposed_a ? 't' : 'n', shape.transposed_b ? 't' : 'n',
                        name_of(shape.dtype), shape.m, shape.n, shape.k),
            {target},
            2.0 * shape.m * shape.n * shape.k};
  const auto matrix = [&](int64_t rows, int64_t cols, bool transposed) {
    return work.routine.buffer(shape.dtype, transposed ? Shape{cols, rows} : Shape{rows, cols});
  };
  const View a = matrix(shape.m, shape.k, shape.transposed_a);
  const View b = matrix(shape.k, shape.n, shape.transposed_b);
  kernels::matmul(work.routine, a, b, matrix(shape.m, shape.n, false), shape);
  return work;
}

LoadedCase::LoadedCase(runtime::DeviceKind kind, const Case& work) : first_measured_(work.first_measured) {
  runtime::Workload workload{.kernels = work.routine.kernels, .events = kEvents};
  std::vector<int64_t> offsets;
  for (const View& view : work.routine.buffers) {
    offsets.push_back(workload.arena_bytes);
    workload.arena_bytes += round_up(count_of(view.shape()) * bytes_of(view.dtype()), 256);
  }
  platform_ = make_platform(kind, workload, work.routine.target);
  device_ = platform_->open(0);
  for (const View& view : work.routine.buffers) fill(*device_, device_->arena() + offsets[view.buffer()], view);
  for (const tile::Kernel& kernel : workload.kernels) {
    std::vector<Address>& arguments = arguments_.emplace_back();
    for (const tile::Parameter& p : kernel.parameters) arguments.push_back(device_->arena() + offsets[p.buffer]);
  }
  launch(0, first_measured_);
}

void LoadedCase::launch(int from, int to) {
  for (int kernel = from; kernel < to; ++kernel) device_->launch(kernel, arguments_[kernel]);
}

double LoadedCase::run() {
  device_->record(kStart, runtime::Stream::compute);
  launch(first_measured_, static_cast<int>(arguments_.size()));
  device_->record(kEnd, runtime::Stream::compute);
  device_->synchronize();
  return device_->seconds_between(kStart, kEnd);
}

}  // namespace autosp::bench
