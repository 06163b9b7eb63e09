// A user's model, built against the public headers alone.
#include <autosp/model.h>

namespace {

using namespace autosp;

Prediction gated_attention(const Scope& root, const Config& config, const Inputs& inputs) {
  const int64_t vocabulary = config.size("vocab_size");
  const int64_t width = config.size("width");
  const auto project = [&](const char* name, const Tensor& x, int64_t size) {
    return linear(x, root.param(name, {size, x.dim(-1)}, {.deviation = 0.1}));
  };
  const Tensor x = embedding(root.param("table", {vocabulary, width}, {.deviation = 1}), inputs.tokens);
  const auto heads = [&](const char* name) { return split_last(project(name, x, 32), {2, 16}); };
  const Tensor mixed = merge_last(attention(heads("q"), heads("k"), heads("v"), inputs.positions), 2);
  return project("head", x + mixed * sigmoid(project("gate", x, 32)), vocabulary);
}

const Architecture kGatedAttention("gated_attention", gated_attention);

}  // namespace
