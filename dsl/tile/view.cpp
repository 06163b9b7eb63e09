#include <algorithm>
#include <numeric>

#include "dsl/support/check.h"
#include "dsl/support/place.h"
#include "dsl/tile/tracer.h"

namespace autosp::tile {
namespace {

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), int64_t{1}, std::multiplies<>());
  return strides;
}

void write(Opcode op, const View& view, const Origin& at, const Arg& value) {
  Tracer& tracer = Tracer::current(value.where);
  tracer.access(op, view, at, tracer.type_of(value).extent, value);
}

void write(Opcode op, const View& view, const Origin& at, const Arg& value, const Arg& mask) {
  Tracer& tracer = Tracer::current(value.where);
  const Extent a = tracer.type_of(value).extent, b = tracer.type_of(mask).extent;
  tracer.access(op, view, at, {std::max(a.rows, b.rows), std::max(a.cols, b.cols)}, value, &mask);
}

}  // namespace

View::View(int buffer, DType dtype, Shape shape)
    : buffer_(buffer),
      dtype_(dtype),
      buffer_elements_(count_of(shape)),
      shape_(std::move(shape)),
      strides_(row_major_strides(shape_)) {}

int64_t View::dim(int axis, Where where) const {
  const auto rank = std::ssize(shape_);
  if (axis < -rank || axis >= rank) {
    input_error("{}: a view of shape [{}] has no axis {}. Axes count from 0, or from -1 at the end", place_of(where),
                fmt::join(shape_, ", "), axis);
  }
  return shape_[axis < 0 ? axis + rank : axis];
}

View View::operator[](const Arg& index) const {
  const Composite composite(index.where);
  const Type type = composite.tracer.type_of(index);
  if (shape_.empty() || type.extent.rows * type.extent.cols > 1 || is_float(type.dtype)) {
    input_error(
        "{}: cannot index a view of shape [{}] by {}; an index is an integer scalar. To gather, load with a column of "
        "row numbers",
        place_of(index.where), fmt::join(shape_, ", "), to_string(type));
  }
  if (const auto* literal = std::get_if<int64_t>(&index.value); literal && (*literal < 0 || *literal >= shape_[0])) {
    input_error("{}: a view of shape [{}] has no entry {}. Give an index from 0 to {}", place_of(index.where),
                fmt::join(shape_, ", "), *literal, shape_[0] - 1);
  }
  const Tile skipped = composite.tracer.tile(composite.tracer.convert(index, {DType::i64, {}})) * strides_[0];
  View view = *this;
  view.traced_offset_ = traced_offset_ ? (Tile(*traced_offset_) + skipped).handle() : skipped.handle();
  view.shape_.erase(view.shape_.begin());
  view.strides_.erase(view.strides_.begin());
  return view;
}

View View::reshape(Shape shape, Where where) const {
  if (const int64_t known = -count_of(shape); known > 0) std::ranges::replace(shape, -1, count_of(shape_) / known);
  const Shape dense = row_major_strides(shape_);
  bool row_major = true;
  for (size_t i = 0; i < dense.size(); ++i) row_major &= shape_[i] == 1 || strides_[i] == dense[i];
  const bool negative = std::ranges::any_of(shape, [](int64_t size) { return size < 0; });
  if (!row_major || negative || count_of(shape) != count_of(shape_)) {
    input_error("{}: cannot reshape a view of shape [{}] to [{}]: {}", place_of(where), fmt::join(shape_, ", "),
                fmt::join(shape, ", "),
                row_major ? "the sizes differ. One extent may be -1, for what is left"
                          : "its elements are not in row-major order. Reshape before you permute or slice");
  }
  View view = *this;
  view.strides_ = row_major_strides(shape);
  view.shape_ = std::move(shape);
  return view;
}

View View::permute(const std::vector<int>& order, Where where) const {
  std::vector<int> axes(shape_.size());
  std::iota(axes.begin(), axes.end(), 0);
  if (!std::ranges::is_permutation(order, axes)) {
    input_error("{}: [{}] is not an order of the view's {} axes", place_of(where), fmt::join(order, ", "), axes.size());
  }
  View view = *this;
  for (size_t i = 0; i < order.size(); ++i) {
    view.shape_[i] = shape_[order[i]];
    view.strides_[i] = strides_[order[i]];
  }
  return view;
}

View View::slice(int axis, int64_t start, int64_t count, Where where) const {
  if (start < 0 || count < 1 || start + count > dim(axis, where)) {
    input_error("{}: cannot take {} entries from {} along axis {} of a view of shape [{}]", place_of(where), count,
                start, axis, fmt::join(shape_, ", "));
  }
  const size_t index = axis < 0 ? axis + shape_.size() : axis;
  View view = *this;
  view.shape_[index] = count;
  view.offset_ += start * strides_[index];
  return view;
}

Tile View::load(const Origin& at, Extent extent, double fill) const {
  Tracer& tracer = Tracer::current(at.row.where);
  return tracer.tile(tracer.access(Opcode::load, *this, at, extent, fill));
}

void View::store(const Origin& at, const Arg& value) const { write(Opcode::store, *this, at, value); }
void View::atomic_add(const Origin& at, const Arg& value) const { write(Opcode::atomic_add, *this, at, value); }

void View::store(const Origin& at, const Arg& value, const Arg& mask) const {
  write(Opcode::store, *this, at, value, mask);
}
void View::atomic_add(const Origin& at, const Arg& value, const Arg& mask) const {
  write(Opcode::atomic_add, *this, at, value, mask);
}

}  // namespace autosp::tile
