#include "dsl/kernels/attention_mask.h"

#include <bit>

namespace autosp::kernels {

using namespace tile;

namespace {

Tile align_down(const Tile& x, int64_t block) { return x / block * block; }
Tile align_up(const Tile& x, int64_t block) { return align_down(x + (block - 1), block); }

/// Steps through [begin, end), of which [clear_begin, clear_end) needs no mask. One loop takes both masked ends, so
/// that the masked body is compiled once.
void sweep(const Tile& begin, const Tile& clear_begin, const Tile& clear_end, const Tile& end, const Blocking& block,
           const AttentionMask::Step& step) {
  const Tile clear = maximum(clear_end - clear_begin, 0);
  const LoopOptions options{.stages = block.stages};
  for (const Tile start : range(clear_begin, clear_end, block.depth, options)) step(start, false);
  for (const Tile start : range(begin, end - clear, block.depth, options)) {
    step(where(start < clear_begin, start, start + clear), true);
  }
}

}  // namespace

AttentionMask::AttentionMask(const Attention& attention, const Tile& batch)
    : positions_(attention.positions[batch].reshape({1, -1})),
      length_(attention.positions.dim(1)),
      window_(attention.window < length_ ? attention.window : 0) {}

Tile AttentionMask::first_key(const Tile& query, const Tile& position) const {
  return window_ ? query - minimum(position, window_ - 1) : query - position;
}

// Here and below, bounds that hold anyway are spelled out: they let the compiler drop the main loops' bounds checks.
Tile AttentionMask::first_key(const Tile& query) const { return maximum(first_key(query, positions_.at(0, query)), 0); }

Tile AttentionMask::end_of_queries(const Tile& key) const {
  // A binary search for the last query that sees the key.
  const int rounds = std::bit_width(static_cast<uint64_t>(length_));
  Var last = key;
  Var stride = full({}, int64_t{1} << (rounds - 1));
  for ([[maybe_unused]] const Tile round : range(0, rounds)) {
    const Tile candidate = minimum(last + stride, length_ - 1);
    last = where(first_key(candidate) <= key, candidate, last);
    stride = stride / 2;
  }
  return minimum(last + 1, length_);
}

void AttentionMask::for_keys_of(const Tile& query, const Blocking& block, const Step& step) const {
  const Tile last = minimum(query + (block.rows - 1), length_ - 1);
  sweep(align_down(first_key(query), block.depth), align_up(first_key(last), block.depth),
        align_down(minimum(query + 1, length_), block.depth), last + 1, block, step);
}

void AttentionMask::for_queries_of(const Tile& key, const Blocking& block, const Step& step) const {
  const Tile last = minimum(key + (block.rows - 1), length_ - 1);
  sweep(align_down(key, block.depth), align_up(key + (block.rows - 1), block.depth),
        align_down(end_of_queries(key), block.depth), end_of_queries(last), block, step);
}

Tile AttentionMask::visible(const Tile& query, const Tile& key, Extent extent, int query_axis) const {
  const Extent column{extent.rows, 1};
  const Extent row{1, extent.cols};
  const Tile queries = query + iota(query_axis == 0 ? column : row, query_axis);
  const Tile keys = key + iota(query_axis == 0 ? row : column, 1 - query_axis);
  const Tile position =
      query_axis == 0 ? positions_.reshape({-1, 1}).load({query, 0}, column) : positions_.load({0, query}, row);
  return (keys <= queries) & (keys >= first_key(queries, position));
}

}  // namespace autosp::kernels
