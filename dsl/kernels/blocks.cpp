#include "dsl/kernels/blocks.h"

#include <algorithm>

#include "dsl/support/numbers.h"

namespace autosp::kernels {

using namespace tile;

namespace {

/// Programs with an inner loop share its operands along rows and along columns of blocks. So a GPU walks down a band of
/// rows before it moves across, and those that run at once cover about a square, whose operands stay in the L2 cache.
/// The band divides the rows, which keeps every block provably in bounds.
int64_t blocks_in_band(const Target& target, const Blocking& blocking, int64_t down) {
  int64_t band = target.is_gpu() && blocking.stages > 1 ? 16 : 1;
  while (down % band != 0) --band;
  return band;
}

/// On Hopper, a program with an inner loop is persistent: it takes several blocks, and loads for the next while it
/// stores the last. It takes only a few, so that a collective that holds some multiprocessors delays the kernel only a
/// little.
int64_t programs_for(const Target& target, const Blocking& blocking, int64_t blocks) {
  constexpr int64_t kMostBlocks = 8;
  if (target.form() < Form::specialized || blocking.stages == 1) return blocks;
  const int64_t at_once = int64_t{target.multiprocessors} * (blocking.warps > 4 ? 1 : 2);
  return std::min(blocks, at_once * ceil_div(blocks, at_once * kMostBlocks));
}

}  // namespace

void launch_blocks(Routine& routine, std::string name, int64_t rows, int64_t cols, const Blocking& blocking,
                   const BlockBody& body, int64_t parts) {
  const int64_t across = ceil_div(cols, blocking.cols);
  const int64_t down = ceil_div(rows, blocking.rows);
  const int64_t band = blocks_in_band(routine.target, blocking, down);
  const int64_t programs = parts == 1 ? programs_for(routine.target, blocking, down * across) : down * across;
  const auto run = [&](const Tile& block) {
    const Tile column = band == 1 ? block : block / band;
    const Tile first = column / across;
    const Tile row = (band == 1 ? first : first * band + block % band) * blocking.rows;
    body(row, column % across * blocking.cols);
  };
  routine.launch(std::move(name), {{programs, parts, 1}, blocking.warps}, [&] {
    if (programs == down * across) return run(program_id(0));
    for (const Tile block : range(program_id(0), down * across, programs)) run(block);
  });
}

void fill_zero(Routine& routine, const View& out) {
  const View matrix = out.reshape({-1, out.dim(-1)});
  const Blocking block = rules_for(routine.target).pointwise(routine.target, matrix.dim(0), matrix.dim(1), false);
  launch_blocks(routine, "fill_zero", matrix.dim(0), matrix.dim(1), block,
                [&](const Tile& row, const Tile& col) { matrix.store({row, col}, full(block.extent(), 0.0)); });
}

void copy_padded(Routine& routine, const View& in, const View& out) {
  const View to = out.reshape({-1, out.dim(-1)});
  const View flat = in.reshape({-1});
  const int64_t cols = to.dim(1);
  const int64_t whole_rows = flat.dim(0) / cols;
  const int64_t left_over = flat.dim(0) % cols;
  const Blocking block = rules_for(routine.target).pointwise(routine.target, to.dim(0), cols, false);
  launch_blocks(routine, "copy_padded", to.dim(0), cols, block, [&](const Tile& row, const Tile& col) {
    // Each load is zero outside its own part.
    const auto part = [&](int64_t first_row, int64_t rows, int64_t width) {
      if (rows * width == 0) return full(block.extent(), 0.0);
      const View matrix = flat.slice(0, first_row * cols, rows * width).reshape({rows, width});
      return matrix.load({row - first_row, col}, block.extent());
    };
    const Tile body = part(0, whole_rows, cols);
    to.store({row, col}, body + part(whole_rows, 1, left_over));
  });
}

void sum_rows(Routine& routine, const View& in, const View& out) {
  // Narrow blocks, since the columns are all that programs can divide.
  const int64_t width = std::min<int64_t>(in.dim(1), 32);
  const Blocking block = rules_for(routine.target).pointwise(routine.target, in.dim(0), width, false);
  launch_blocks(routine, "sum_rows", 1, in.dim(1), block, [&](const Tile& /*row*/, const Tile& col) {
    Var total = full(block.extent(), 0.0);
    for (const Tile row : range(0, in.dim(0), block.rows)) total = total + in.load({row, col}, block.extent());
    out.store({0, col}, column_sum(total));
  });
}

Tile sum_of_parts(const View& parts, const Tile& row, const Tile& col, Extent extent) {
  Var total = full(extent, 0.0);
  for (const Tile part : range(0, parts.dim(0))) total = total + parts[part].load({row, col}, extent);
  return total;
}

void sum_parts(Routine& routine, const View& parts, const View& out, double scale) {
  const Blocking block = rules_for(routine.target).pointwise(routine.target, out.dim(0), out.dim(1), false);
  launch_blocks(routine, "sum_parts", out.dim(0), out.dim(1), block, [&](const Tile& row, const Tile& col) {
    out.store({row, col}, sum_of_parts(parts, row, col, block.extent()) * scale);
  });
}

}  // namespace autosp::kernels
