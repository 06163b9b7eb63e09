// "Mistral 7B", section 2: a pre-norm decoder whose queries see a sliding window of keys. Hugging Face's names and
// defaults.
#include <autosp/model.h>

namespace {

using namespace autosp;

Prediction mistral(const Scope& root, const Config& config, const Inputs& inputs) {
  const int64_t vocabulary = config.size("vocab_size");
  const int64_t width = config.size("hidden_size");
  const int64_t mlp_width = config.size("intermediate_size");
  const int64_t heads = config.size("num_attention_heads");
  const int64_t kv_heads = config.size("num_key_value_heads", 8);
  const int64_t head_size = config.size("head_dim", width / heads);
  const int64_t window = config.is_null("sliding_window") ? 0 : config.size("sliding_window", 4096);
  const Init init{.deviation = config.number("initializer_range", 0.02)};
  const Rope rotation = rope_from(config, head_size);
  if (heads % kv_heads != 0) config.reject("num_key_value_heads", "it must divide num_attention_heads");
  if (config.text("hidden_act", "silu") != "silu") config.reject("hidden_act", "only silu is implemented");
  if (config.number("attention_dropout", 0) != 0) config.reject("attention_dropout", "dropout is not implemented");

  const auto norm = [&](const Scope& s, const Tensor& x) {
    return rms_norm(x, s.param("weight", {width}, {.mean = 1, .deviation = 0}), config.number("rms_norm_eps", 1e-6));
  };
  const auto project = [&](const Scope& s, const Tensor& x, int64_t size) {
    return linear(x, s.param("weight", {size, x.dim(-1)}, init));
  };

  const Tensor table = root.param("model.embed_tokens.weight", {vocabulary, width}, init);
  Tensor x = embedding(table, inputs.tokens);
  for (int64_t i = 0; i < config.size("num_hidden_layers"); ++i) {
    const Scope layer = root / "model.layers" / i;
    Tensor h = norm(layer / "input_layernorm", x);
    const auto to_heads = [&](const char* name, int64_t count) {
      return split_last(project(layer / "self_attn" / name, h, count * head_size), {count, head_size});
    };
    const Tensor q = rope(to_heads("q_proj", heads), inputs.positions, rotation);
    const Tensor k = rope(to_heads("k_proj", kv_heads), inputs.positions, rotation);
    h = attention(q, k, to_heads("v_proj", kv_heads), inputs.positions, {.window = window});
    x = x + project(layer / "self_attn.o_proj", merge_last(h, 2), width);

    h = norm(layer / "post_attention_layernorm", x);
    const Tensor gate = silu(project(layer / "mlp.gate_proj", h, mlp_width));
    x = x + project(layer / "mlp.down_proj", gate * project(layer / "mlp.up_proj", h, mlp_width), width);
  }
  x = norm(root / "model.norm", x);
  return config.flag("tie_word_embeddings", false) ? linear(x, table) : project(root / "lm_head", x, vocabulary);
}

const Architecture kMistral("mistral", mistral);

}  // namespace
