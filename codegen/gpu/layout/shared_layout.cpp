#include "codegen/gpu/layout/shared_layout.h"

#include <bit>

namespace autosp::codegen::gpu {
namespace {

/// 32 banks of four bytes.
constexpr int kBankBytes = 128;

}  // namespace

uint32_t SharedLayout::offset(Point point) const {
  const uint32_t plain = number_of(element, point) * element_bytes;
  const uint32_t pieces = std::max(1, row_bytes / kVectorBytes);
  return plain ^ (plain / kBankBytes % pieces * kVectorBytes);
}

Bases SharedLayout::vector_of(const Layout& layout) const {
  Bases vector;
  for (const Point basis : element) {
    if (element_bytes << vector.size() == kVectorBytes || !contains(layout.reg, basis)) break;
    vector.push_back(basis);
  }
  return vector;
}

SharedLayout swizzled_layout(Point mask, int axis, DType dtype) {
  const int bytes = static_cast<int>(bytes_of(dtype));
  Bases row = bits_of(mask & Point::on(axis, ~0), axis);
  row.resize(std::min<size_t>(row.size(), std::countr_zero(static_cast<uint32_t>(kBankBytes / bytes))));
  return {row + bits_of(mask ^ span_of(row), 1 - axis), bytes, bytes << row.size()};
}

SharedLayout transposed(SharedLayout layout) {
  layout.element = transposed(layout.element);
  return layout;
}

}  // namespace autosp::codegen::gpu
