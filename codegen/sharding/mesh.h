// Ranks as a grid. The sequence ranks are spread over one axis for each prime factor of their number, so that an op can
// give some of them to one dimension and the rest to another: 8 ranks can cut 2 key heads and then 4 queries of each.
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

class Mesh {
 public:
  Mesh() = default;
  Mesh(int64_t data_ranks, int64_t sequence_ranks);

  int64_t data_ranks() const { return data_ranks_; }
  int64_t sequence_ranks() const { return ranks() / data_ranks_; }
  int64_t ranks() const { return count_of(sizes_); }

  int axes() const { return static_cast<int>(sizes_.size()); }
  int64_t size(int axis) const { return sizes_[axis]; }
  bool is_data_axis(int axis) const { return axis == 0 && data_ranks_ > 1; }
  int64_t coordinate(int64_t rank, int axis) const;

  /// The sets of ranks that differ only along `axes`, each in row-major order.
  std::vector<std::vector<int>> groups(const std::vector<int64_t>& axes) const;

  /// One rank's part of a tensor.
  Shape local_shape(Shape whole, const Placement& placement) const;
  /// The index at which `rank`'s part starts in each dimension.
  Shape origin(const Shape& local, const Placement& placement, int64_t rank) const;

 private:
  int64_t data_ranks_ = 1;
  Shape sizes_;
};

}  // namespace autosp::codegen
