#include "dsl/kernels/blocks.h"

#include "dsl/support/numbers.h"

namespace autosp::kernels {

using namespace tile;

void launch_blocks(Routine& routine, std::string name, int64_t rows, int64_t cols, const Blocking& blocking,
                   const BlockBody& body) {
  const int64_t across = ceil_div(cols, blocking.cols);
  routine.launch(std::move(name), {{ceil_div(rows, blocking.rows) * across, 1, 1}, blocking.warps}, [&] {
    const Tile block = program_id(0);
    const Tile row = block / across * blocking.rows;
    body(row, block % across * blocking.cols);
  });
}

void fill_zero(Routine& routine, const View& out) {
  const View matrix = out.reshape({-1, out.dim(-1)});
  const Blocking block = rules_for(routine.target).pointwise(routine.target, matrix.dim(0), matrix.dim(1), false);
  launch_blocks(routine, "fill_zero", matrix.dim(0), matrix.dim(1), block,
                [&](const Tile& row, const Tile& col) { matrix.store({row, col}, full(block.extent(), 0.0)); });
}

void sum_parts(Routine& routine, const View& parts, const View& out) {
  const Blocking block = rules_for(routine.target).pointwise(routine.target, out.dim(0), out.dim(1), false);
  launch_blocks(routine, "sum_parts", out.dim(0), out.dim(1), block, [&](const Tile& row, const Tile& col) {
    Var total = full(block.extent(), 0.0);
    for (const Tile part : range(0, parts.dim(0))) total = total + parts[part].load({row, col}, block.extent());
    out.store({row, col}, total);
  });
}

}  // namespace autosp::kernels
