#include <cmath>

#include "dsl/graph/block.h"
#include "dsl/ops/ops.h"

namespace autosp {
namespace {

using tile::Tile;

enum Input : uint8_t { kWeight, kFirst, kSecond, kGradient, kRate, kFirstCorrection, kSecondCorrection, kNorm };

/// torch.nn.utils.clip_grad_norm_, then torch.optim.AdamW.
std::vector<Tile> update(const Block& x) {
  const auto setting = [&](std::string_view key) { return x.call.node.get<double>(key); };
  const double limit = setting("max_grad_norm");
  const Tile norm = x.input(kNorm);
  const Tile rate = x.input(kRate);
  const Tile gradient = limit > 0 ? x.input(kGradient) * tile::minimum(limit / (norm + 1e-6), 1.0) : x.input(kGradient);

  const Tile first = x.input(kFirst) * setting("beta1") + gradient * (1 - setting("beta1"));
  const Tile second = x.input(kSecond) * setting("beta2") + gradient * gradient * (1 - setting("beta2"));
  const Tile spread = tile::sqrt(second) * tile::rsqrt(x.input(kSecondCorrection)) + setting("eps");
  const Tile decayed = x.input(kWeight) * (1.0 - rate * setting("weight_decay"));
  const Tile weight = decayed - rate / x.input(kFirstCorrection) * first / spread;

  const Tile finite = norm < INFINITY;
  return {tile::where(finite, weight, x.input(kWeight)), tile::where(finite, first, x.input(kFirst)),
          tile::where(finite, second, x.input(kSecond))};
}

const Op kAdamW{.name = "adamw", .rule = broadcasting_rule, .block = {update}};

}  // namespace

std::vector<Tensor> adamw(const std::array<Tensor, 3>& state, const Tensor& gradient, const AdamWStep& step,
                          const AdamW& settings) {
  return Builder::current().emit(kAdamW,
                                 {state[0], state[1], state[2], gradient, step.learning_rate, step.first_correction,
                                  step.second_correction, step.grad_norm},
                                 std::vector(3, type_of(state[0])),
                                 {{"beta1", settings.beta1},
                                  {"beta2", settings.beta2},
                                  {"eps", settings.eps},
                                  {"weight_decay", settings.weight_decay},
                                  {"max_grad_norm", settings.max_grad_norm}},
                                 Where());
}

}  // namespace autosp
