#pragma once

#include <cstdint>

namespace autosp {

/// Exchanges among the P ranks of a group. A buffer is one chunk, or P chunks in the group's order.
enum class Collective : uint8_t {
  all_to_all,      // P chunks in, P out: chunk j of rank i becomes chunk i of rank j
  all_gather,      // one in, P out
  reduce_scatter,  // P in, one out: rank j gets the sum of everyone's chunk j
  all_reduce,      // one in, one out: the sum
  keep_own,        // P in, one out: rank j keeps its chunk j, and nothing is sent
};

}  // namespace autosp
