#include "dsl/graph/block.h"

namespace autosp {

using tile::Tile;
using tile::View;

View Block::memory(size_t i) const {
  return std::get<View>(inputs_[i]).reshape({-1, matrix_of(call.input(i).shape).cols});
}

Tile Block::row_input(size_t i) const {
  if (const auto* computed = std::get_if<Tile>(&inputs_[i])) return *computed;
  return memory(i).reshape({-1, 1}).load({row, 0}, {blocking.rows, 1});
}

Tile Block::input(size_t i) const {
  if (const auto* computed = std::get_if<Tile>(&inputs_[i])) return *computed;
  const View view = memory(i);
  if (call.input(i).count() == matrix.rows * matrix.cols) {
    return view.reshape({matrix.rows, matrix.cols}).load({row, col}, blocking.extent());
  }

  const bool one_column = view.dim(1) == 1;
  const Tile first = one_column ? tile::full({}, 0) : col;
  const int64_t width = one_column ? 1 : blocking.cols;
  if (view.dim(0) == 1) return one_column ? view.at(0, 0) : view.load({0, first}, {1, width});
  if (view.dim(0) == matrix.rows) return view.load({row, first}, {blocking.rows, width});

  // Some of the leading dimensions are broadcast, and have stride 0.
  const Shape& from = call.input(i).shape;
  const Shape leading(call.output().shape.begin(), call.output().shape.end() - 1);
  Shape strides(leading.size());
  int64_t stride = 1;
  for (size_t back = 1; back < from.size(); ++back) {
    const int64_t size = from[from.size() - 1 - back];
    if (size > 1) strides[strides.size() - back] = stride;
    stride *= size;
  }
  return view.load({strided_rows(leading, strides), first}, {blocking.rows, width});
}

Tile Block::strided_rows(const Shape& shape, const Shape& strides) const {
  tile::Var result = tile::full({blocking.rows, 1}, 0);
  int64_t inner = 1;
  for (auto dim = std::ssize(shape) - 1; dim >= 0; inner *= shape[dim--]) {
    if (shape[dim] > 1 && strides[dim] != 0) result = result + rows() / inner % shape[dim] * strides[dim];
  }
  return result;
}

Tile Block::row_sum(const Tile& x) const {
  return tile::row_sum(blocking.cols == matrix.cols ? x : tile::where(columns() < matrix.cols, x, 0.0));
}

}  // namespace autosp
