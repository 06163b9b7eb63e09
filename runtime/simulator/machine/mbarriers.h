// A block's mbarrier objects. A phase ends when its arrivals and its expected bytes have both come.
//
// A copy that signals an mbarrier completes only when a warp tests for the phase, and only if the phase needs it.
#pragma once

#include <deque>
#include <map>

#include "runtime/simulator/machine/warp.h"

namespace autosp::sim {

class Mbarrier {
 public:
  /// An asynchronous copy into shared memory.
  struct Copy {
    std::vector<AsyncGroups::Range> ranges;
    Stamp starter;
    int64_t bytes = 0;
    int64_t arrivals = 0;
  };

  Mbarrier(Warp& warp, int lane, int agent, int64_t count);

  /// Returns the phase that it arrived in. With `drops`, later phases expect that many arrivals fewer.
  uint64_t arrive(Warp& warp, int lane, int64_t count, bool drops);
  void expect_bytes(int64_t bytes, int lane);
  void expect_arrival() { ++pending_; }
  void add(Copy copy) { copies_.push_back(std::move(copy)); }

  /// Whether the latest phase of this parity has ended. If so, what came before it is ordered before the warp.
  bool test(Warp& warp, int lane, uint64_t parity);

 private:
  friend class Mbarriers;

  void count_down(int64_t arrivals, int64_t bytes, int lane);

  Stamp init_;
  std::optional<Stamp> init_fence_;  ///< The first fence.mbarrier_init after it.
  int agent_;
  int64_t count_;
  int64_t pending_;
  int64_t bytes_ = 0;
  uint64_t phase_ = 0;
  std::deque<Copy> copies_;
  Clock arrived_;
  Clock completed_;
};

class Mbarriers {
 public:
  explicit Mbarriers(SharedMemory& shared) : shared_(shared) {}

  void reset();

  void initialize(Warp& warp, int lane, uint64_t address, int64_t count);
  void invalidate(Warp& warp, int lane, uint64_t address);
  /// For a warp of any block. The use by another block's copy is not remembered: the end of its phase covers it.
  Mbarrier& at(Warp& warp, int lane, uint64_t address, bool by_remote_copy = false);

  /// fence.mbarrier_init: the objects that the warp knows of are ready for whoever knows that it has come this far.
  void fence_inits(Warp& warp);

  /// Who started a copy that is not complete, from a block of another rank; or null.
  const Stamp* copy_from_outside(int rank) const;

  /// The time of a copy's completion. All objects draw on one count, since several may share an agent.
  uint32_t tick() { return ++time_; }

 private:
  SharedMemory& shared_;
  std::map<uint64_t, Mbarrier> objects_;
  int initialized_ = 0;
  uint32_t time_ = 0;
};

}  // namespace autosp::sim
