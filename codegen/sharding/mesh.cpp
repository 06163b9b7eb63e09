#include "codegen/sharding/mesh.h"

#include <algorithm>
#include <map>

namespace autosp::codegen {

Mesh::Mesh(int64_t data_ranks, int64_t sequence_ranks) : data_ranks_(data_ranks) {
  if (data_ranks > 1) sizes_.push_back(data_ranks);
  for (int64_t prime = 2; sequence_ranks > 1; ++prime) {
    for (; sequence_ranks % prime == 0; sequence_ranks /= prime) sizes_.push_back(prime);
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
    if (placement[axis] >= 0) whole[placement[axis]] /= sizes_[axis];
  }
  return whole;
}

Shape Mesh::origin(const Shape& local, const Placement& placement, int64_t rank) const {
  Shape origin(local.size());
  for (int axis = 0; axis < axes(); ++axis) {
    if (const int dim = placement[axis]; dim >= 0) {
      origin[dim] = origin[dim] * sizes_[axis] + coordinate(rank, axis) * local[dim];
    }
  }
  return origin;
}

}  // namespace autosp::codegen
