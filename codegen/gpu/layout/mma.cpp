#include "codegen/gpu/layout/mma.h"

namespace autosp::codegen::gpu {
namespace {

/// One instruction's operands (PTX ISA, "Matrix Fragments for mma.m16n8k16" and "for mma.m16n8k8").
Mma one_instruction(const DotShape& shape, bool chained) {
  const Bases rows{{1, 0}, {2, 0}, {4, 0}};
  const Layout result{{{0, 1}, {8, 0}}, Bases{{0, 2}, {0, 4}} + rows};
  const Bases right_lanes = transposed(result.lane);
  if (shape.dtype == DType::bf16) {
    return {shape, {{{0, 1}, {8, 0}, {0, 8}}, result.lane}, {{{1, 0}, {8, 0}}, right_lanes}, result};
  }
  // A sum takes its terms in any order, so depth can be renumbered, in both operands, to match a result's columns.
  if (chained) return {shape, {{{8, 0}, {0, 1}}, result.lane}, {{{1, 0}}, right_lanes}, result};
  const Bases lanes = Bases{{0, 1}, {0, 2}} + rows;
  return {shape, {{{8, 0}, {0, 4}}, lanes}, {{{4, 0}}, transposed(lanes)}, result};
}

/// Halves the longer side of a warp's share, since a square needs the fewest operands.
Bases arrange_warps(const DotShape& shape, int warps, bool chained) {
  Bases bases;
  int32_t rows = 16;
  int32_t cols = 8;
  for (; warps > 1; warps /= 2) {
    const bool taller = shape.m * 16 / rows >= shape.n * 8 / cols;
    if (rows < shape.m && (chained || taller || cols >= shape.n)) {
      bases.push_back({rows, 0});
      rows *= 2;
    } else {
      bases.push_back({0, cols});
      cols *= 2;
    }
  }
  return bases;
}

/// Adds the warps, and registers for whatever else `extent` has.
void cover(Layout& layout, Bases warps, Point mask, tile::Extent extent, int first_axis) {
  for (Point& basis : warps) basis = basis & mask;
  layout.warp = std::move(warps);
  layout.reg = layout.reg + bits_of(Point::last(extent) & ~layout.span(), first_axis);
}

}  // namespace

Mma plan_mma(const DotShape& shape, int warps, bool chained) {
  Mma mma = one_instruction(shape, chained);
  const Bases bases = arrange_warps(shape, warps, chained);
  // Depth comes last in the operands, so that one ldmatrix loads for one step of it.
  cover(mma.left, bases, {~0, 0}, shape.left(), 0);
  cover(mma.right, bases, {0, ~0}, shape.right(), 1);
  cover(mma.result, bases, {~0, ~0}, shape.result(), 1);
  return mma;
}

std::optional<Mma> plan_wgmma(const DotShape& shape, int warps, RowAxis left, RowAxis right, int64_t right_row) {
  Mma mma = one_instruction(shape, false);
  if (!right || warps < kGroupWarps || shape.m < kGroupRows || shape.k < mma.depth()) return std::nullopt;
  // Groups divide the rows if they can, and otherwise each takes a run of columns.
  Bases bases;
  auto cols = static_cast<int32_t>(shape.n);
  for (int32_t rows = 16; rows < 16 * warps; rows *= 2)
    bases.push_back(rows < shape.m ? Point{rows, 0} : Point{0, cols /= 2});
  // Only bf16 can be read transposed, and only in whole rows of a swizzle: 16 to 64 elements.
  const bool transposes = shape.dtype == DType::bf16;
  if (cols < 8 || (right == 1 && !(transposes && cols >= std::clamp<int64_t>(right_row, 16, 64)))) return std::nullopt;
  cover(mma.left, bases, {~0, 0}, shape.left(), 0);
  cover(mma.right, bases, {0, ~0}, shape.right(), 1);
  cover(mma.result, bases, {~0, ~0}, shape.result(), 1);
  // Sums that are in flight cannot be spilled, so they may take half of a thread's registers at most.
  if (mma.result.registers() > std::min(128, 1024 / warps)) return std::nullopt;
  mma.is_wgmma = true;
  mma.left_in_shared = left == 1 || (left && transposes);
  return mma;
}

}  // namespace autosp::codegen::gpu
