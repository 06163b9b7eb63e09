// Typical mistakes in models. Each message names the user's file and line, the cause, and a way out.
#include <cmath>
#include <functional>

#include "tests/support/blames.h"
#include "tests/support/steps.h"

using namespace autosp;
using namespace autosp::testing;

namespace {

/// What a faulty line has to work with.
struct Given {
  const Scope& root;
  const Inputs& inputs;
  /// [batch, seq, 8]
  Tensor x;
};

std::function<Prediction(const Given&)> current_model;

const Architecture kMistaken("mistaken", [](const Scope& root, const Config&, const Inputs& inputs) {
  return current_model({root, inputs, embedding(root.param("table", {8, 8}), inputs.tokens)});
});

/// Why the model is refused, on one rank.
std::string refusal(std::function<Prediction(const Given&)> model) {
  current_model = std::move(model);
  try {
    plan_of(run_of("mistaken"));
  } catch (const InputError& error) {
    return error.what();
  }
  return "it was accepted";
}

}  // namespace

TEST_CASE("a mistake in shapes or types names the line and a way out") {
  std::string why = refusal([](const Given& g) { return linear(g.x, g.root.param("up", {8, 32})); });
  CHECK_THAT(why, blames(1, "k is 8 in operand 1 but 32 in operand 2") && mentions("WeightOrder::in_out"));

  why = refusal([](const Given& g) { return g.x * g.inputs.positions; });
  CHECK_THAT(why, blames(1, "mul: the shapes do not broadcast") && mentions("unsqueeze()"));

  why = refusal([](const Given& g) { return Prediction(g.x, logsumexp(g.x, -1)); });
  CHECK_THAT(why, blames(1, "losses must be [batch, seq]") && mentions("squeeze()"));

  why = refusal([](const Given& g) { return matmul(g.x, g.root.param("w", {16, 8})); });
  CHECK_THAT(why, blames(1, "8 columns but the second 16 rows") && mentions("transpose("));

  why = refusal([](const Given& g) { return gather(g.x, -1, g.inputs.labels); });
  CHECK_THAT(why, blames(1, "gather: the shapes may differ only along axis 2") && mentions("unsqueeze()"));

  why = refusal([](const Given& g) { return g.x + embedding(g.root.param("p", {9, 8}), g.inputs.positions / 4); });
  CHECK_THAT(why, blames(1, "must hold i32 indices") && mentions("floor_divide()"));

  why = refusal([](const Given& g) { return where(g.x, g.x, 0); });
  CHECK_THAT(why, blames(1, "must be a mask") && mentions("x > 0"));

  why = refusal([](const Given& g) { return slice(g.x, -1, 4, 8); });
  CHECK_THAT(why, blames(1, "cannot take 8 entries from 4 on") && mentions("a start and a count"));

  why = refusal([](const Given& g) { return softmax(g.x, 3); });
  CHECK_THAT(why, blames(1, "there is no axis 3") && mentions("the last -1"));

  why = refusal([](const Given& g) { return causal_conv(g.x, g.root.param("w", {8, 1, 4}), g.inputs.positions); });
  CHECK_THAT(why, blames(1, "the weight [channels, width]") && mentions("squeeze(weight, 1)"));

  why = refusal([](const Given& g) { return shift(g.x, 1, g.inputs.tokens); });
  CHECK_THAT(why, blames(1, "it was given the tokens") && mentions("inputs.positions"));

  why = refusal([](const Given& g) { return g.x * (g.root.param("gate", {8}) > 0); });
  CHECK_THAT(why, blames(1, "no gradient reaches the weight \"gate\"") && mentions("smooth path"));
}

TEST_CASE("tokens cannot be mixed behind the documents' backs") {
  const auto check = [](const std::string& why, Where here = Where::current()) {
    CHECK_THAT(why, blames(0, "the batch or the sequence, so a token's result", here) && mentions("Mix tokens with"));
  };
  check(refusal([](const Given& g) { return softmax(g.x, 1); }));
  check(refusal([](const Given& g) { return g.x - max(g.x, 0); }));
  check(refusal([](const Given& g) { return cumsum(g.x, 1); }));
  check(refusal([](const Given& g) { return matmul(matmul(g.x, transpose(g.x, 1, 2)), g.x); }));
  check(refusal([](const Given& g) { return concat({slice(g.x, 1, 0, 1), slice(g.x, 1, 0, g.x.dim(1) - 1)}, 1); }));
  check(refusal([](const Given& g) { return gather(g.x, 1, g.x > 0); }));
  check(refusal([](const Given& g) { return embedding(reshape(g.x, {-1, 8}), g.inputs.positions); }));
  check(refusal([](const Given& g) { return reshape(softmax(reshape(g.x, {-1, 8}), 0), g.x.shape()); }));
  check(refusal([](const Given& g) { return g.x / unsqueeze(sum(g.inputs.labels >= 0, 1), -1); }));
}

TEST_CASE("a model cannot depend on sizes that plans pad") {
  std::string why = refusal([](const Given& g) { return g.x * unsqueeze(arange(g.x.dim(1)), -1); });
  CHECK_THAT(why, blames(1, "this constant is as long as the batch or the sequence") && mentions("inputs.positions"));

  why = refusal([](const Given& g) { return g.x / std::sqrt(g.x.dim(1)); });
  CHECK_THAT(why, blames(1, "follows the batch or the length") && mentions("inputs.positions"));

  why = refusal([](const Given& g) { return shift(g.x, g.x.dim(1) / 2, g.inputs.positions); });
  CHECK_THAT(why, blames(1, "follows the batch or the length"));

  why = refusal([](const Given& g) { return g.x + embedding(g.root.param("p", {g.x.dim(1), 8}), g.inputs.positions); });
  CHECK_THAT(why, blames(1, "follows the batch or the length"));

  why = refusal([](const Given& g) { return reshape(softmax(reshape(g.x, {g.x.dim(0), 8, -1}), -1), g.x.shape()); });
  CHECK_THAT(why, blames(1, "follows the batch or the length") && mentions("transpose()"));

  why = refusal([](const Given& g) { return reshape(transpose(g.x, 1, 2), g.x.shape()); });
  CHECK_THAT(why, blames(1, "in each other's places") && mentions("transpose()"));
}

TEST_CASE("a limit on the sizes does not hide that a model depends on them") {
  // The run has 2 sequences of 24 tokens.
  const int64_t longest = GENERATE(24, 32), multiple = GENERATE(1, 8);
  const std::string why = refusal([&](const Given& g) {
    if (g.x.dim(0) > 2 || g.x.dim(1) > longest || g.x.dim(1) % multiple != 0) throw InputError("not this size");
    return g.x * 100 / g.x.dim(1);
  });
  CHECK_THAT(why, blames(2, "follows the batch or the length"));
}

TEST_CASE("a model cannot branch on sizes that plans pad or divide") {
  std::string why = refusal([](const Given& g) { return g.x.dim(1) % 2 == 0 ? tanh(g.x) : sin(g.x); });
  CHECK_THAT(why, blames(1, "something else for inputs of [2,25] than for [2,24]") && mentions("where()"));

  why = refusal([](const Given& g) { return g.x.dim(0) == 1 ? g.x : -g.x; });
  CHECK_THAT(why, blames(1, "something else for inputs of [1,24]"));

  why = refusal([](const Given& g) {
    Tensor x = g.x;
    for (int64_t done = 0; done < g.x.dim(1); done += 8) x = tanh(x);
    return x;
  });
  CHECK_THAT(why, blames(3, "follows the batch or the length"));

  // No size near the run's own shows this, but the plan's does.
  current_model = [](const Given& g) { return g.x.dim(1) == 28 ? tanh(g.x) : g.x; };
  CHECK_THROWS_WITH(plan_of(run_of("mistaken", {"--hardware.ranks=7"}), {.mesh = {1, 7}}), blames(1, "[1,28]"));
}

TEST_CASE("a limit on the length, and a scan by doubling shifts, are accepted") {
  CHECK(refusal([](const Given& g) {
          if (g.x.dim(1) > 24) throw InputError("too long");
          return tanh(g.x);
        }) == "it was accepted");
  CHECK(refusal([](const Given& g) {
          Tensor x = g.x;
          for (int64_t lag = 1; lag < g.x.dim(1); lag *= 2) x = x + shift(x, lag, g.inputs.positions);
          return x;
        }) == "it was accepted");
}

TEST_CASE("comparisons do not chain") {
  std::string why = refusal([](const Given& g) { return g.x * ((-2 < g.x) < 2); });
  CHECK_THAT(why, blames(1, "write a < x < b as (a < x) & (x < b)"));

  why = refusal([](const Given& g) { return g.x * ((g.x > 0) > 0) * ((g.x > 1) <= (g.x > 0)); });
  CHECK(why == "it was accepted");
}

TEST_CASE("work in other layouts, and within chunks of a fixed size, is accepted") {
  CHECK(refusal([](const Given& g) { return reshape(softmax(reshape(g.x, {-1, 8}), 1), g.x.shape()); }) ==
        "it was accepted");
  CHECK(refusal([](const Given& g) { return reshape(cumsum(reshape(g.x, {g.x.dim(0), -1, 2, 8}), 2), g.x.shape()); }) ==
        "it was accepted");
}
