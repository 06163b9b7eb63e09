#include "dsl/model/trace_model.h"
#include "dsl/ops/ops.h"
#include "tests/support/blames.h"

using namespace autosp;

TEST_CASE("a shape mistake names the user's line, the sizes and the weight") {
  Graph graph;
  const Builder builder(graph);
  const Scope root(DType::f32);
  const Tensor ids = token_input("ids", 2, 8);
  const Tensor x = embedding(root.param("table", {10, 32}), ids);

  const Tensor narrow = (root / "layers" / 3).param("up", {64, 16});
  CHECK_THROWS_WITH(linear(x, narrow), blames(0, "linear: k is 32 in operand 1 but 16 in operand 2"));
  CHECK_THROWS_WITH(linear(x, narrow), blames(0, "f32[64,16] \"layers.3.up\", from parameter at "));
  CHECK_THROWS_WITH(x + narrow, blames(0, "add: the shapes do not broadcast"));
  CHECK_THROWS_WITH(2.0 * ids, blames(0, "mul: it takes floats"));
  CHECK_THROWS_WITH(rms_norm(x, narrow, 1e-5), blames(0, "operand 2 has 2 dimensions, not 1"));
  CHECK_THROWS_WITH(split_last(x, {3, 16}), blames(0, "32 is not 3 * 16"));
  CHECK_THROWS_WITH(reshape(x, {5, -1}), blames(0, "512 elements do not fill"));
  CHECK_THROWS_WITH(sum(x, 3), blames(0, "there is no axis 3"));
  CHECK_THROWS_WITH(cross_entropy(x, x), blames(0, "must hold i32 indices"));
  CHECK_THROWS_WITH(root.param("table", {10, 31}), blames(0, "declared before"));

  const Tensor small_heads = split_last(x, {4, 8});
  CHECK_THROWS_WITH(attention(small_heads, small_heads, small_heads, ids), blames(0, "the head size is 8"));
  CHECK_THROWS_WITH(rope(small_heads, ids, {{1, 2}}), blames(0, "suit heads of size 4, not 8"));
}

TEST_CASE("a traced model prints with its lines, and the verifier names a pass that breaks it") {
  const Model bigram = [](const Scope& root, const Config&, const Inputs& inputs) -> Prediction {
    return embedding(root.param("table", {7, 7}), inputs.tokens);
  };
  TracedModel traced = trace_model(bigram, Config(), {2, 5, DType::bf16});
  CHECK(traced.vocabulary == 7);
  CHECK_THAT(to_string(traced.graph), mentions("%4: bf16[2,5,7] = embedding %3, %0  # tensor_test.cpp:"));

  traced.graph.types[4].shape[2] = 8;
  CHECK_THROWS_WITH(verify(traced.graph, "my pass"), mentions("broken after my pass: embedding"));
}

TEST_CASE("rotary frequencies follow the config") {
  Config config("config.json");
  config.set("rope_parameters.rope_theta", 500000.0);
  const Rope plain = rope_from(config, 128);
  CHECK(plain.frequencies[1] == Approx(0.814617));

  config.set("rope_parameters.rope_type", "linear");
  config.set("rope_parameters.factor", 4.0);
  CHECK(rope_from(config, 128).frequencies[9] == Approx(plain.frequencies[9] / 4));

  config.set("rope_parameters.rope_type", "dynamic");
  CHECK_THROWS_WITH(rope_from(config, 128),
                    mentions("config.json: rope_parameters.rope_type = dynamic: not implemented"));
}
