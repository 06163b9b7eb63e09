#pragma once

#include <optional>
#include <vector>

#include "dsl/graph/op.h"

namespace autosp {

/// The block of a node's matrix that one program computes, as BlockRule::emit sees it. Its last rows and columns may
/// lie outside the matrix and hold anything.
class Block {
 public:
  /// An input that an earlier member of the kernel computed, or one in memory.
  using Input = std::variant<tile::Tile, tile::View>;

  Block(const Call& call, Matrix matrix, kernels::Blocking blocking, const tile::Tile& row, const tile::Tile& col,
        std::vector<Input> inputs)
      : call(call), matrix(matrix), blocking(blocking), row(row), col(col), inputs_(std::move(inputs)) {}

  /// This block of an input that broadcasts to the output.
  tile::Tile input(size_t i) const;
  /// The [m, 1] column of an input that has one element for each row.
  tile::Tile row_input(size_t i) const;
  /// One of the op's `memory_inputs`, as a matrix.
  tile::View memory(size_t i) const;

  /// Each row's and column's index in the matrix.
  tile::Tile rows() const { return row + tile::iota({blocking.rows, 1}, 0); }
  tile::Tile columns() const { return col + tile::iota({1, blocking.cols}, 1); }
  /// Splits each row's index into coordinates within `shape`, and gives their dot product with `strides`.
  tile::Tile strided_rows(const Shape& shape, const Shape& strides) const;

  /// The sum over the columns that are inside the matrix.
  tile::Tile row_sum(const tile::Tile& x) const;

  const Call& call;
  const Matrix matrix;
  const kernels::Blocking blocking;
  const tile::Tile row;
  const tile::Tile col;

 private:
  std::vector<Input> inputs_;
};

/// The matrix that a node with a BlockRule covers.
inline Matrix matrix_of(const Call& call) {
  const auto matrix = call.node.op->block.matrix;
  return matrix ? matrix(call) : matrix_of(call.output().shape);
}

}  // namespace autosp
