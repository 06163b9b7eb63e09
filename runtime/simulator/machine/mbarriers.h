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
    int starter;  ///< The thread.
    int64_t bytes = 0;
    int64_t arrivals = 0;
  };

  Mbarrier(int agent, int64_t count, int lane);

  /// Returns the phase that it arrived in. With `drops`, later phases expect that many arrivals fewer.
  uint64_t arrive(Warp& warp, int lane, int64_t count, bool drops);
  void expect_bytes(int64_t bytes, int lane);
  void expect_arrival() { ++pending_; }
  void add(Copy copy) { copies_.push_back(std::move(copy)); }

  /// Whether the latest phase of this parity has ended. If so, what came before it is ordered before the warp.
  bool test(Warp& warp, int lane, uint64_t parity);

 private:
  void count_down(int64_t arrivals, int64_t bytes, int lane);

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
  void reset() { *this = {}; }

  void initialize(Warp& warp, int lane, uint64_t address, int64_t count);
  void invalidate(Warp& warp, int lane, uint64_t address);
  Mbarrier& at(Warp& warp, int lane, uint64_t address);

  /// The time of a copy's completion. All objects draw on one count, since several may share an agent.
  uint32_t tick() { return ++time_; }

 private:
  std::map<uint64_t, Mbarrier> objects_;
  int initialized_ = 0;
  uint32_t time_ = 0;
};

}  // namespace autosp::sim
