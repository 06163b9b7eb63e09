#pragma once

#include <optional>
#include <vector>

#include "dsl/kernels/blocking.h"
#include "dsl/kernels/routine.h"

namespace autosp::kernels {

/// The f32 block of a × b that starts at (row, col). Fused kernels go on from here with their epilogues.
tile::Tile matmul_block(const tile::View& a, const tile::View& b, const MatmulShape& shape, const Blocking& blocking,
                        const tile::Tile& row, const tile::Tile& col);

/// The same block of several products with one left operand, from one loop.
std::vector<tile::Tile> matmul_blocks(const tile::View& a, const std::vector<tile::View>& bs, const MatmulShape& shape,
                                      const Blocking& blocking, const tile::Tile& row, const tile::Tile& col);

/// If a × b has too few blocks to fill a GPU, cuts its depth into parts and launches their products. Returns those, as
/// [parts, m, n] in f32 and at most 17 MiB, for the caller to add up. The cut depends on the shape alone.
std::optional<tile::View> partial_products(Routine& routine, const tile::View& a, const tile::View& b,
                                           const MatmulShape& shape);

/// out = a × b, with the operands stored as `shape` says.
void matmul(Routine& routine, const tile::View& a, const tile::View& b, const tile::View& out,
            const MatmulShape& shape);

}  // namespace autosp::kernels
