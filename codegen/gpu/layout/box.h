// TMA moves a box of at most 256 lines of at most 256 elements, and lays its lines one after another in shared memory.
#pragma once

#include "codegen/gpu/layout/shared_layout.h"

namespace autosp::codegen::gpu {

/// A swizzle goes by address, so a box must hold its whole pattern of this many lines. A single line needs none.
inline constexpr int kSwizzleLines = 8;
inline constexpr int64_t kBoxAlignment = 128;

/// Like swizzled_layout, but made of boxes even if `mask` has gaps.
SharedLayout boxed_layout(Point mask, int axis, DType dtype);

/// The mask of the points in the largest box at the start of `element`, which is a boxed layout's or its beginning.
Point box_of(const Bases& element, int axis);

}  // namespace autosp::codegen::gpu
