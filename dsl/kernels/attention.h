// Flash attention: causal, with grouped heads, document boundaries and a sliding window. No score matrix is stored, and
// blocks that the mask hides entirely are never visited.
#pragma once

#include <cstdint>

#include "dsl/kernels/routine.h"

namespace autosp::kernels {

struct Attention {
  tile::View q;          // [batch, length, groups, heads in a group, head size]
  tile::View k;          // [batch, length, groups, head size]
  tile::View v;          // like k
  tile::View positions;  // [batch, length], i32: 0 at each document's start, then counting up
  tile::View out;        // like q
  tile::View lse;        // [batch, groups, heads in a group, length], f32: log2 of the softmax's denominator
  double scale = 1;
  /// How many keys a query sees, itself included; 0 for its whole document.
  int64_t window = 0;
};

struct AttentionGradients {
  tile::View out;
  tile::View q;
  tile::View k;
  tile::View v;
};

/// Writes `out` and `lse`.
void attention_forward(Routine& routine, const Attention& attention);

/// Reads `d.out`, and writes the other gradients. Deterministic.
void attention_backward(Routine& routine, const Attention& attention, const AttentionGradients& d);

}  // namespace autosp::kernels
