#include <optional>

#include "dsl/kernels/attention.h"
#include "dsl/tile/trace.h"
#include "tests/support/blames.h"

using namespace autosp;
using namespace autosp::tile;

namespace {

const View kInput(7, DType::bf16, {64, 100});
const View kOutput(3, DType::f32, {64, 1});

Kernel traced(const std::function<void()>& body) { return trace("test", {}, body); }

}  // namespace

TEST_CASE("a traced loop carries its variables, and buffers become parameters in order of use") {
  const Kernel kernel = traced([] {
    Var total = full({16, 1}, 0.0);
    for (const Tile col : range(0, 100, 64)) total = total + row_sum(kInput.load({0, col}, {16, 64}));
    kOutput.store({0, 0}, total);
  });
  REQUIRE(kernel.parameters.size() == 2);
  CHECK(kernel.parameters[0].buffer == 7);
  CHECK_FALSE(kernel.parameters[0].written);
  CHECK(kernel.parameters[1].written);
  CHECK_THAT(to_string(kernel), mentions("f32[16,1] = loop") && mentions("step 64 carrying") &&
                                    mentions("bf16[16,64] = load") && mentions("p0[64:100, 100:1]"));
}

TEST_CASE("mistakes in a kernel name the author's line") {
  const auto clash = [] { full({16, 8}, 1.0) + full({16, 4}, 1.0); };
  CHECK_THROWS_WITH(traced(clash), blames(1, "cannot broadcast f32[16,8] with f32[16,4]"));

  const auto inner = [] { dot(full({16, 8}, 1.0), full({16, 8}, 1.0)); };
  CHECK_THROWS_WITH(traced(inner), blames(1, "dot needs operands of extents [m,k] and [k,n]"));

  const auto mixed = [] { dot(kInput.load({0, 0}, {16, 16}), full({16, 16}, 1.0)); };
  CHECK_THROWS_WITH(traced(mixed), blames(1, "two bf16 or two f32"));

  const auto deep = [] { kInput.reshape({2, 32, 100}).load({0, 0}, {16, 16}); };
  CHECK_THROWS_WITH(traced(deep), blames(1, "a view of two dimensions"));

  const auto grows = [] {
    Var x = full({}, 0.0);
    for (const Tile i : range(0, 4)) x = x + full({4, 4}, i);
  };
  CHECK_THROWS_WITH(traced(grows), blames(2, "enters this loop as f32 and leaves its body as f32[4,4]"));

  const auto escapes = [] {
    std::optional<Tile> leaked;
    for (const Tile i : range(0, 4)) leaked.emplace(i + 1);
    kOutput.store({0, 0}, *leaked);
  };
  CHECK_THROWS_WITH(traced(escapes), blames(2, "made in a loop that has ended"));

  const auto leaves = [] {
    for ([[maybe_unused]] const Tile i : range(0, 4)) break;
  };
  CHECK_THROWS_WITH(traced(leaves), blames(2, "left by break or return"));

  CHECK_THROWS_WITH(trace("tall", {{1, 65536, 1}}, [] {}), blames(0, "65536 programs along grid axis 1"));
}

TEST_CASE("the tile verifier names the stage that broke a kernel") {
  Kernel kernel = traced([] { kOutput.store({0, 0}, full({4, 1}, 2.0)); });
  kernel.body.instructions.erase(kernel.body.instructions.begin());
  CHECK_THROWS_WITH(verify(kernel, "my pass"), mentions("after my pass") && mentions("used out of scope"));
}

TEST_CASE("attention keeps nothing that grows with the square of the length") {
  constexpr int64_t kLength = 1 << 20;
  kernels::Routine routine{.target = GENERATE(Target{.threads = 2}, Target{.arch = 80})};
  const auto queries = [&] { return routine.buffer(DType::bf16, {1, kLength, 1, 4, 128}); };
  const auto keys = [&] { return routine.buffer(DType::bf16, {1, kLength, 1, 128}); };
  const kernels::Attention attention{queries(), keys(),
                                     keys(),    routine.buffer(DType::i32, {1, kLength}),
                                     queries(), routine.buffer(DType::f32, {1, 1, 4, kLength})};
  attention_forward(routine, attention);
  attention_backward(routine, attention, {queries(), queries(), keys(), keys()});
  for (const View& buffer : routine.buffers) CHECK(count_of(buffer.shape()) <= 2 * count_of(attention.q.shape()));
}
