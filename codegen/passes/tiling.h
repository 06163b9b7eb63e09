// Sequence tiling. Between two attentions nearly everything treats each token alone: norms, projections, the MLP, the
// head and the loss, their recomputation and their gradients. Such a run of nodes becomes a loop over tiles of tokens,
// so what is made and used inside it, logits included, exists only a tile at a time.
//
// A loop's graph reads its i-th input from the source "in<i>", and leaves its i-th output as the result "out<i>". A
// per-token tensor passes a tile at a time, and any other whole. An output that sums over the tokens is state within
// the loop; it starts as, and overwrites, the input that "starts_as"[i] names, which is -1 for the other outputs.
#pragma once

#include <string>

#include "dsl/graph/op.h"

namespace autosp::codegen {

extern const Op kLoop;

inline std::string loop_input(size_t i) { return "in" + std::to_string(i); }
inline std::string loop_output(size_t i) { return "out" + std::to_string(i); }

/// Tiles start on multiples of this many tokens, which keeps even a bf16 scalar for each token aligned.
inline constexpr int64_t kTileAlignment = 8;

/// Takes each of a rank's sequences, of `length` tokens, in `tiles` equal parts.
Graph tile_sequence(Graph graph, int64_t length, int64_t tiles);

}  // namespace autosp::codegen
