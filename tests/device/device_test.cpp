// What a machine has to pass besides the kernels' tests: every collective, and the reference runs. Like those tests
// these run on each device that is there, real GPUs included.
#include <algorithm>
#include <set>

#include "runtime/execute/ranks.h"
#include "tests/support/catch.h"
#include "tests/support/files.h"
#include "tests/support/reference.h"
#include "tests/support/routines.h"

namespace autosp::testing {
namespace {

constexpr int64_t kChunk = 1000;

/// Small enough for the sum over 16 ranks to be exact in bf16.
double element(int rank, int chunk, int64_t i) { return static_cast<double>((3 * rank + 7 * chunk + i) % 16); }

/// The elements that end up in a rank's chunk at `slot`, before any are summed.
double received(Collective kind, int ranks, int rank, int slot, int64_t i) {
  switch (kind) {
    case Collective::all_to_all:
    case Collective::reduce_scatter: return element(slot, rank, i);
    case Collective::all_gather:
    case Collective::all_reduce: return element(slot, 0, i);
    case Collective::keep_own: return element(rank, rank, i);
    default: return element((rank + ranks - 1) % ranks, 0, i);
  }
}

Numbers expected_of(Collective kind, int ranks, int rank) {
  const bool gathers = kind == Collective::all_to_all || kind == Collective::all_gather;
  const bool sums = kind == Collective::reduce_scatter || kind == Collective::all_reduce;
  Numbers result((gathers ? ranks : 1) * kChunk);
  for (int slot = 0; slot < (gathers || sums ? ranks : 1); ++slot) {
    for (int64_t i = 0; i < kChunk; ++i)
      result[(gathers ? slot * kChunk : 0) + i] += received(kind, ranks, rank, slot, i);
  }
  return result;
}

void check_collectives(const TestDevice& device, int count) {
  const int64_t half = count * kChunk * bytes_of(DType::f32);
  std::vector<int> everyone(count);
  std::ranges::generate(everyone, [rank = 0]() mutable { return rank++; });
  const runtime::Workload workload{.ranks = count, .partitions = {{everyone}}, .arena_bytes = 2 * half};
  runtime::Ranks ranks(device.make_platform(workload, device.target), count);
  for (const DType type : {DType::f32, DType::bf16}) {
    for (const Collective kind : {Collective::all_to_all, Collective::all_gather, Collective::reduce_scatter,
                                  Collective::all_reduce, Collective::keep_own, Collective::pass_on}) {
      std::vector<double> errors(count);
      ranks.run([&](int rank, runtime::Device& own) {
        Numbers input;
        for (int i = 0; i < count * kChunk; ++i)
          input.push_back(element(rank, i / static_cast<int>(kChunk), i % kChunk));
        own.upload(own.arena(), encode(type, input));
        // On one rank every result equals the input, so the last one must not be left in place.
        own.upload(own.arena() + half, encode(type, Numbers(input.size(), -1)));
        own.exchange({kind, 0, type, kChunk, own.arena(), own.arena() + half}, runtime::Stream::communication);
        own.synchronize();
        const Numbers expected = expected_of(kind, count, rank);
        std::vector<std::byte> bytes(expected.size() * bytes_of(type));
        own.download(bytes, own.arena() + half);
        errors[rank] = distance(decode(type, bytes), expected);
      });
      CAPTURE(device.name, count, name_of(type), name_of(kind));
      CHECK(std::ranges::max(errors) == 0);
    }
  }
}

TEST_CASE("every collective is right on one rank and on all", "[collectives]") {
  for (const TestDevice& device : test_devices()) {
    const int all = device.kind() == "cuda" ? runtime::find_gpus(runtime::Driver::real).count : 3;
    for (const int count : std::set{1, all}) check_collectives(device, count);
  }
}

// Hidden, since a simulated GPU takes a minute over it and the step tests cover the same ground there. Pick a case with
// -c.
TEST_CASE("the reference runs are reproduced on each device", "[.][reference]") {
  for (const auto& folder : std::filesystem::directory_iterator(source_dir() / "tests/reference/cases")) {
    const std::string name = folder.path().filename();
    DYNAMIC_SECTION(name) {
      for (const TestDevice& device : test_devices()) {
        std::vector<std::string> overrides{"--hardware.device=" + device.kind()};
        if (device.target.is_gpu()) {
          overrides.insert(overrides.end(),
                           {"--training.dtype=bfloat16", "--hardware.arch=sm_" + std::to_string(device.target.arch)});
        }
        check_reference(name, overrides);
      }
    }
  }
}

}  // namespace
}  // namespace autosp::testing
