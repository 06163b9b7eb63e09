#pragma once

#include "dsl/tile/ir.h"

namespace autosp::codegen {

/// What every back end does first: folds constants, shares equal instructions, hoists what a loop does not change,
/// stops carrying what it does not assign, clears the bounds checks that provably hold, and removes dead code. Only
/// scalars are hoisted: whether a tile is worth keeping across a loop is the back end's choice. Parameters are left as
/// they are.
tile::Kernel simplify(tile::Kernel kernel);

}  // namespace autosp::codegen
