// The order of a cluster's accesses to memory, as the checks for races know it.
//
// Each warp counts its own time and has a vector clock, which barriers merge. If warp 0 stores at its time 3 and warp 1
// later has times[0] = 4, the store comes before whatever warp 1 does, in every schedule.
#pragma once

#include <cstdint>
#include <vector>

#include "runtime/simulator/machine/kernel.h"

namespace autosp::sim {

/// The threads with whose strong (atomic or volatile) accesses an access does not race.
enum class Strength : uint8_t { weak, block, cluster, device };

/// A `copy` is the read of an asynchronous copy, and an `update` an atomic's read and write.
enum class Use : uint8_t { read, copy, write, update };

/// Warp w of the block of rank r is agent 32 r + w. After those of all blocks come as many again, which stand for the
/// copies that complete on an mbarrier.
constexpr int warp_agents(int blocks) { return kMostWarps * blocks; }

/// For each agent, the time before which its accesses are known to have happened. An empty list knows of none.
struct Clock {
  Clock() = default;
  explicit Clock(int blocks) { reset(blocks); }

  /// Knows nothing, and keeps its storage.
  void clear() { reset(0); }
  /// Knows nothing, but has a place for every agent of a cluster of this many blocks.
  void reset(int blocks);
  void join(const Clock& other);

  /// Whether an agent's `time` is known to be past, even if what it wrote by then may not be visible.
  bool has_passed(int agent, uint32_t time) const { return time < times[agent] || (!met.empty() && time < met[agent]); }

  std::vector<uint32_t> times;
  std::vector<uint32_t> fenced;  ///< The same, as the async proxy knows it.
  std::vector<uint32_t> met;     ///< When each warp came to a barrier.cluster, which `.relaxed` tells too.
  uint32_t clusters = 0;         ///< How many of the launch's first clusters it has acquired from.
};

/// Who made an access, and when.
struct Stamp {
  uint32_t time = 0;  ///< 0: there was none.
  uint32_t instruction = 0;
  uint16_t thread = 0;          ///< agent * 32 + lane
  bool strong : 1 = false;      ///< Atomic or volatile: it does not race with its like.
  bool whole_warp : 1 = false;  ///< A read that is over for all lanes once it is over for one.
  bool async_proxy : 1 = false;

  int agent() const { return thread / kLanes; }
  int rank() const { return agent() / kMostWarps; }  ///< Of a warp's block.
};

struct Access {
  Stamp stamp;
  const Clock& known;

  Access through_async_proxy() const {
    Access access = *this;
    access.stamp.async_proxy = true;
    return access;
  }
};

}  // namespace autosp::sim
