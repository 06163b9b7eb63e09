#include "codegen/gpu/layout/box.h"

namespace autosp::codegen::gpu {

SharedLayout boxed_layout(Point mask, int axis, DType dtype) {
  if (mask.along(1 - axis) == 0) return {bits_of(mask, axis), static_cast<int>(bytes_of(dtype)), kVectorBytes};
  // Adding 1 carries through the bits below the first gap.
  const Point past_gap = Point::on(axis, mask.along(axis) & (mask.along(axis) + 1));
  SharedLayout layout = swizzled_layout(mask ^ past_gap, axis, dtype);
  layout.element = layout.element + bits_of(past_gap, axis);
  return layout;
}

Point box_of(const Bases& element, int axis) {
  constexpr int32_t kLongestSide = 256;
  Point box;
  auto next = element.begin();
  for (const int side : {axis, 1 - axis}) {
    for (int32_t length = 1; length < kLongestSide && next != element.end() && *next == Point::on(side, length);
         length *= 2) {
      box = box ^ *next++;
    }
  }
  return box;
}

}  // namespace autosp::codegen::gpu
