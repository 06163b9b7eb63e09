// Ranks as a grid: a data axis, a ring axis, and then the Ulysses ranks, which are therefore neighbours. Those are
// spread over one axis for each prime factor of their number, so that an op can give some of them to one dimension and
// the rest to another: 8 ranks can cut 2 key heads and then 4 queries of each. Axes of one rank are left out.
#pragma once

#include <cstdint>
#include <vector>

#include <autosp/types.h>

namespace autosp::codegen {

/// How a tensor lies along each axis of the mesh: the dimension that the axis cuts, or one of the two values below.
/// Where several axes cut one dimension, the first makes the coarsest cut.
using Placement = std::vector<int>;
/// Every rank along the axis has the same values.
inline constexpr int kReplicated = -1;
/// The tensor is the sum of what the ranks along the axis have.
inline constexpr int kPartial = -2;
/// Added to a dimension that is dealt out an entry at a time, and not cut into blocks. Only the ring's axis does that.
inline constexpr int kStriped = 256;

inline int dimension_of(int placement) { return placement % kStriped; }

class Mesh {
 public:
  Mesh() = default;
  /// `ring_ranks` divides `sequence_ranks`.
  Mesh(int64_t data_ranks, int64_t sequence_ranks, int64_t ring_ranks = 1);

  int64_t data_ranks() const { return data_ranks_; }
  int64_t sequence_ranks() const { return ranks() / data_ranks_; }
  int64_t ring_ranks() const { return ring_ranks_; }
  int64_t ulysses_ranks() const { return sequence_ranks() / ring_ranks_; }
  int64_t ranks() const { return count_of(sizes_); }

  int axes() const { return static_cast<int>(sizes_.size()); }
  int64_t size(int axis) const { return sizes_[axis]; }
  bool is_data_axis(int axis) const { return axis == 0 && data_ranks_ > 1; }
  bool is_ring_axis(int axis) const { return axis == (data_ranks_ > 1 ? 1 : 0) && ring_ranks_ > 1; }
  int64_t coordinate(int64_t rank, int axis) const;

  /// The sets of ranks that differ only along `axes`, each in row-major order.
  std::vector<std::vector<int>> groups(const std::vector<int64_t>& axes) const;

  /// One rank's part of a tensor.
  Shape local_shape(Shape whole, const Placement& placement) const;
  /// Where `rank`'s part lies along one dimension: at `first`, and then at every `step`-th index.
  struct Stretch {
    int64_t first = 0;
    int64_t step = 1;
  };
  std::vector<Stretch> locate(const Shape& local, const Placement& placement, int64_t rank) const;

  auto operator<=>(const Mesh&) const = default;

 private:
  int64_t data_ranks_ = 1;
  int64_t ring_ranks_ = 1;
  Shape sizes_;
};

}  // namespace autosp::codegen
