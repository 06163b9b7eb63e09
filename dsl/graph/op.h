// Everything that is known about an operation, said once. Passes read these fields and never ask which op they have.
//
//   const Op kLinear{.name = "linear", .dims = "... k, n k -> ... n", .gradient = linear_gradient, ...};
#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include <autosp/tensor.h>

#include "dsl/graph/collective.h"
#include "dsl/graph/rule.h"
#include "dsl/kernels/blocking.h"
#include "dsl/kernels/routine.h"

namespace autosp {

class Block;

/// What a gradient function is given: the node's tensors, and the loss's gradient for its first output. Further outputs
/// are by-products that only the gradient function uses.
struct Backward {
  const Node& node;
  std::vector<Tensor> in;
  std::vector<Tensor> out;
  Tensor d;
};

/// One for each input, up to the last that has one. A gradient may be in a wider type than its tensor.
using Gradients = std::vector<std::optional<Tensor>>;

struct Matrix {
  int64_t rows = 1;
  int64_t cols = 1;

  bool operator==(const Matrix&) const = default;
};

/// A tensor as a matrix whose rows are its last dimension.
inline Matrix matrix_of(const Shape& shape) {
  const int64_t cols = shape.empty() ? 1 : shape.back();
  return {count_of(shape) / cols, cols};
}

/// An implementation that computes one block of a matrix, and so can share a kernel with its neighbours.
struct BlockRule {
  enum class Reach : uint8_t {
    element,  // any block will do
    row,      // blocks must span whole rows
    column,   // the result is the sum of all rows of what `emit` returns, so it exists only after the kernel
  };

  /// Returns a tile for each output.
  std::vector<tile::Tile> (*emit)(const Block&) = nullptr;
  Reach reach = Reach::element;
  /// How many of the first inputs it reads at other places than its own block, and so needs in memory.
  int memory_inputs = 0;
  /// The matrix that it covers; by default its first output.
  Matrix (*matrix)(const Call&) = nullptr;
  /// Set if it is the product of its two memory inputs. It then decides the blocks, and may share its loop or its
  /// launch with other products of the same left input.
  kernels::MatmulShape (*product)(const Call&) = nullptr;
};

/// The ranks that a sequence is striped over, as one of them sees them.
struct Ring {
  int64_t size = 1;
  /// This rank's place, as an f32 scalar.
  Tensor own;
  /// Sends a tensor to the next rank, and gives the one from the rank before.
  std::function<Tensor(const Tensor&)> pass_on;
};

/// The other tokens that each token's result is made from.
struct Halo {
  /// How far off they lie at most; negative if they come before it.
  int64_t reach = 0;
  /// How many of the first inputs are read there. Their dimension 1 is the sequence.
  int inputs = 1;
};

struct Op {
  std::string_view name;

  /// The dimension rule (see rule.h), written out or as a function.
  std::string_view dims;
  std::string_view whole;
  Rule (*rule)(const Call&) = nullptr;
  /// f(a + b) = f(a) + f(b) over all inputs together, so partial sums may pass through it.
  bool additive = false;
  /// Computes the outputs although the sequence, which the rule wants whole, is striped over a ring.
  std::vector<Tensor> (*around_ring)(const Ring&, const std::vector<Tensor>& inputs, const Attributes&) = nullptr;
  /// Set if it can also work on one block of the sequence. For each input of the halo it then has a further one at the
  /// end: the tokens within reach beyond the block's edge, or zeros where the sequence ends.
  Halo (*halo)(const Call&) = nullptr;

  Gradients (*gradient)(const Backward&) = nullptr;

  /// Set for the ops whose arithmetic counts; the others cost what they read and write.
  double (*flops)(const Call&) = nullptr;
  /// Cleared if its cost for each token grows with the length, so that its results are always worth keeping.
  bool recomputable = true;

  // An op has at most one of these. With none it is a source: its value is in memory before the step starts.
  BlockRule block;
  /// Adds launches to a routine whose buffers are the inputs and then the outputs.
  void (*routine)(kernels::Routine&, const Call&) = nullptr;
  std::optional<Collective> collective;
  /// The output is the input's memory, or the first part of it.
  bool is_view = false;
  /// It runs Node::repeated.
  bool is_loop = false;

  bool is_source() const { return !block.emit && !routine && !collective && !is_view && !is_loop; }
};

}  // namespace autosp
