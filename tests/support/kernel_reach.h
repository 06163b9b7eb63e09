// Which elements of its parameters a kernel can touch, by interval arithmetic over the tile IR. Whatever is loaded from
// memory may be any number, so the result holds for all data.
#pragma once

#include <vector>

#include "dsl/tile/ir.h"

namespace autosp::testing {

/// From `begin` up to `end`.
struct Span {
  int64_t begin = 0;
  int64_t end = 0;

  bool empty() const { return begin >= end; }
  bool overlaps(const Span& other) const { return std::max(begin, other.begin) < std::min(end, other.end); }
  bool operator==(const Span&) const = default;
};

/// In elements, from the first to the last that may be touched. An atomic both reads and writes.
struct Reach {
  Span read;
  Span written;
};

/// By parameter.
std::vector<Reach> reach_of(const tile::Kernel& kernel);

}  // namespace autosp::testing
