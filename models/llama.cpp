// Llama 2 and 3 ("The Llama 3 Herd of Models", section 3.2), under Hugging Face's names for its weights.
#include <autosp/model.h>

namespace {

using namespace autosp;

struct Llama {
  explicit Llama(const Config& config)
      : vocabulary(config.size("vocab_size")),
        layers(config.size("num_hidden_layers")),
        width(config.size("hidden_size")),
        mlp_width(config.size("intermediate_size")),
        heads(config.size("num_attention_heads")),
        kv_heads(config.size("num_key_value_heads", heads)),
        head_size(config.size("head_dim", width / heads)),
        eps(config.number("rms_norm_eps", 1e-6)),
        tied(config.flag("tie_word_embeddings", false)),
        attention_bias(config.flag("attention_bias", false)),
        mlp_bias(config.flag("mlp_bias", false)),
        init{.deviation = config.number("initializer_range", 0.02)},
        rotation(rope_from(config, head_size)) {
    if (heads % kv_heads != 0) config.reject("num_key_value_heads", "it must divide num_attention_heads");
    if (head_size % 16 != 0 || head_size < 16 || head_size > 256) {
      config.reject(config.has("head_dim") ? "head_dim" : "num_attention_heads",
                    "heads of size " + std::to_string(head_size) + "; it must be a multiple of 16 up to 256");
    }
    if (config.text("hidden_act", "silu") != "silu") config.reject("hidden_act", "only silu is implemented");
    if (config.number("attention_dropout", 0) != 0) config.reject("attention_dropout", "dropout is not implemented");
  }

  Tensor norm(const Scope& s, const Tensor& x) const {
    return rms_norm(x, s.param("weight", {width}, {.mean = 1, .deviation = 0}), eps);
  }

  Tensor project(const Scope& s, const Tensor& x, int64_t size, bool bias) const {
    const Tensor y = linear(x, s.param("weight", {size, x.dim(-1)}, init));
    return bias ? y + s.param("bias", {size}, {.deviation = 0}) : y;
  }

  Tensor self_attention(const Scope& s, const Tensor& x, const Tensor& positions) const {
    const auto to_heads = [&](const char* name, int64_t count) {
      return split_last(project(s / name, x, count * head_size, attention_bias), {count, head_size});
    };
    const Tensor q = rope(to_heads("q_proj", heads), positions, rotation);
    const Tensor k = rope(to_heads("k_proj", kv_heads), positions, rotation);
    const Tensor v = to_heads("v_proj", kv_heads);
    return project(s / "o_proj", merge_last(attention(q, k, v, positions), 2), width, attention_bias);
  }

  Tensor swiglu(const Scope& s, const Tensor& x) const {
    const Tensor gate = project(s / "gate_proj", x, mlp_width, mlp_bias);
    const Tensor up = project(s / "up_proj", x, mlp_width, mlp_bias);
    return project(s / "down_proj", silu(gate) * up, width, mlp_bias);
  }

  Tensor logits(const Scope& root, const Inputs& inputs) const {
    const Scope model = root / "model";
    const Tensor table = model.param("embed_tokens.weight", {vocabulary, width}, init);
    Tensor x = embedding(table, inputs.tokens);
    for (int64_t i = 0; i < layers; ++i) {
      const Scope layer = model / "layers" / i;
      x = x + self_attention(layer / "self_attn", norm(layer / "input_layernorm", x), inputs.positions);
      x = x + swiglu(layer / "mlp", norm(layer / "post_attention_layernorm", x));
    }
    x = norm(model / "norm", x);
    return linear(x, tied ? table : root.param("lm_head.weight", {vocabulary, width}, init));
  }

  int64_t vocabulary, layers, width, mlp_width, heads, kv_heads, head_size;
  double eps;
  bool tied, attention_bias, mlp_bias;
  Init init;
  Rope rotation;
};

const Architecture kLlama("llama", [](const Scope& root, const Config& config, const Inputs& inputs) -> Prediction {
  return Llama(config).logits(root, inputs);
});

}  // namespace
