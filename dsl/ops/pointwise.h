// What the pointwise operations share.
#pragma once

#include <string_view>
#include <vector>

#include "dsl/graph/block.h"
#include "dsl/ops/ops.h"

namespace autosp {

using Tiles = std::vector<tile::Tile>;

inline Op pointwise(std::string_view name, Tiles (*compute)(const Block&), Gradients (*gradient)(const Backward&),
                    bool additive = false) {
  return {.name = name, .rule = broadcasting_rule, .additive = additive, .gradient = gradient, .block = {compute}};
}

/// What an op computes with.
enum class Numbers : uint8_t { floats, any };

/// Tensors that are all floats or all integers, and the type that they promote and broadcast to.
struct Aligned {
  std::vector<Tensor> inputs;
  TensorType type;
};
Aligned align(const std::vector<Operand>& operands, Numbers numbers);
Shape broadcast_shape(Shape a, const Shape& b);

/// Emits `op` on aligned operands, at the first one's line.
Tensor apply(const Op& op, const std::vector<Operand>& operands, Numbers numbers = Numbers::floats);

/// Gradients for operands that may have been broadcast.
Gradients unbroadcast(const Backward& b, const std::vector<Tensor>& full);
inline Gradients no_gradient(const Backward& /*b*/) { return {}; }

/// Whether the model means the node's gradient to be less than its derivative, as with stop_gradient().
bool stops_gradient(const Node& node);
/// Whether the op's result is a mask that says how its inputs compare.
bool is_comparison(const Op& op);

/// An input as memory would hold it. Members of a kernel hand each other f32, so without this a comparison of bf16
/// would depend on what was fused.
tile::Tile as_stored(const Block& block, size_t i);

}  // namespace autosp
