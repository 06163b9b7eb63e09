#include "dsl/kernels/attention_mask.h"

#include <bit>

namespace autosp::kernels {

using namespace tile;

namespace {

Tile divide_up(const Tile& x, int64_t block) { return (x + (block - 1)) / block; }

/// Counts through [begin, end), of which [clear_begin, clear_end) needs no mask. One loop takes both masked ends, so
/// that the masked body is compiled once.
void sweep(const Tile& begin, const Tile& clear_begin, const Tile& clear_end, const Tile& end, int stages,
           const std::function<void(const Tile& count, bool masked)>& step) {
  const Tile clear = maximum(clear_end - clear_begin, 0);
  for (const Tile count : range(clear_begin, clear_end, 1, {stages})) step(count, false);
  for (const Tile count : range(begin, end - clear, 1, {stages})) {
    step(where(count < clear_begin, count, count + clear), true);
  }
}

}  // namespace

AttentionMask::AttentionMask(const Attention& attention, const Tile& batch)
    : positions_(attention.positions[batch].reshape({1, -1})),
      length_(attention.positions.dim(1)),
      members_(attention.q.dim(3)),
      stripes_(attention.stripes ? attention.stripes->count : 1),
      window_(attention.window < length_ * stripes_ ? attention.window : 0),
      round_(attention.stripes ? attention.stripes->round : 0),
      lag_(attention.stripes ? cast(attention.stripes->own.reshape({1, 1}).at(0, 0) < round_, DType::i32)
                             : full({}, 0)) {}

Tile AttentionMask::first_key(const Tile& query, const Tile& position) const {
  const Tile reach = window_ ? minimum(position, window_ - 1) : position;
  if (stripes_ == 1) return query - reach;
  // In the whole sequence, the key with the query's index lies lag * stripes - round tokens after it.
  return query + 1 - (reach + (lag_ + 1) * stripes_ - round_) / stripes_;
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

void AttentionMask::for_keys_of(const Tile& query, const Blocking& block, const KeyStep& step) const {
  const int64_t depth = block.depth;
  const Tile last = minimum(query + (block.rows - 1), length_ - 1);
  const Tile begin = first_key(query) / depth;
  const Tile clear_begin = divide_up(first_key(last), depth);
  const Tile clear_end = minimum(query + 1 - lag_, length_) / depth;
  sweep(begin, clear_begin, clear_end, last / depth + 1, block.stages,
        [&](const Tile& count, bool masked) { step(count * depth, masked); });
}

// The heads are counted in the same loop as the blocks, so that a pipeline runs on from one head to the next.
void AttentionMask::for_queries_of(const Tile& key, const Blocking& block, const QueryStep& step) const {
  const int64_t depth = block.depth;
  const Tile last = minimum(key + (block.rows - 1), length_ - 1);
  const Tile begin = key / depth * members_;
  const Tile clear_begin = divide_up(key + (block.rows - 1) + lag_, depth) * members_;
  const Tile clear_end = end_of_queries(key) / depth * members_;
  sweep(begin, clear_begin, clear_end, divide_up(end_of_queries(last), depth) * members_, block.stages,
        [&](const Tile& count, bool masked) {
          const Tile member = count % members_;
          step(count / members_ * depth, member, masked);
        });
}

Tile AttentionMask::visible(const Tile& query, const Tile& key, Extent extent, int query_axis) const {
  const Extent column{extent.rows, 1};
  const Extent row{1, extent.cols};
  const Tile queries = query + iota(query_axis == 0 ? column : row, query_axis);
  const Tile keys = key + iota(query_axis == 0 ? row : column, 1 - query_axis);
  const Tile position =
      query_axis == 0 ? positions_.reshape({-1, 1}).load({query, 0}, column) : positions_.load({0, query}, row);
  return (keys <= (stripes_ == 1 ? queries : queries - lag_)) & (keys >= first_key(queries, position));
}

}  // namespace autosp::kernels
