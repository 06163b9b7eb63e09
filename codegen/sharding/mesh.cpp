#include "codegen/sharding/mesh.h"

#include <algorithm>
#include <map>

namespace autosp::codegen {

Mesh::Mesh(int64_t data_ranks, int64_t sequence_ranks, int64_t ring_ranks)
    : data_ranks_(data_ranks), ring_ranks_(ring_ranks) {
  if (data_ranks > 1) sizes_.push_back(data_ranks);
  if (ring_ranks > 1) sizes_.push_back(ring_ranks);
  for (int64_t prime = 2, left = sequence_ranks / ring_ranks; left > 1; ++prime) {
    for (; left % prime == 0; left /= prime) sizes_.push_back(prime);
  }
}

int64_t Mesh::coordinate(int64_t rank, int axis) const {
  return rank / count_of({sizes_.begin() + axis + 1, sizes_.end()}) % sizes_[axis];
}

std::vector<std::vector<int>> Mesh::groups(const std::vector<int64_t>& axes) const {
  std::map<Shape, std::vector<int>> by_other_coordinates;
  for (int rank = 0; rank < ranks(); ++rank) {
    Shape others;
    for (int axis = 0; axis < this->axes(); ++axis) {
      if (std::ranges::count(axes, axis) == 0) others.push_back(coordinate(rank, axis));
    }
    by_other_coordinates[others].push_back(rank);
  }
  std::vector<std::vector<int>> groups;
  groups.reserve(by_other_coordinates.size());
  for (auto& [others, group] : by_other_coordinates) groups.push_back(std::move(group));
  return groups;
}

Shape Mesh::local_shape(Shape whole, const Placement& placement) const {
  for (int axis = 0; axis < axes(); ++axis) {
    if (placement[axis] >= 0) whole[dimension_of(placement[axis])] /= sizes_[axis];
  }
  return whole;
}

std::vector<Mesh::Stretch> Mesh::locate(const Shape& local, const Placement& placement, int64_t rank) const {
  std::vector<Stretch> stretches(local.size());
  // Blocks first: they are blocks of what the stripes leave to this rank.
  for (const bool striped : {false, true}) {
    for (int axis = 0; axis < axes(); ++axis) {
      if (placement[axis] < 0 || (placement[axis] >= kStriped) != striped) continue;
      const int dim = dimension_of(placement[axis]);
      Stretch& stretch = stretches[dim];
      stretch.first = stretch.first * sizes_[axis] + coordinate(rank, axis) * (striped ? 1 : local[dim]);
      if (striped) stretch.step = sizes_[axis];
    }
  }
  return stretches;
}

}  // namespace autosp::codegen
