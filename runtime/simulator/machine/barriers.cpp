#include "runtime/simulator/machine/barriers.h"

#include <algorithm>

#include "runtime/simulator/machine/block.h"
#include "runtime/simulator/machine/fault.h"

namespace autosp::sim {

void Barriers::reset(int warps) {
  for (Barrier& barrier : barriers_) {
    if (barrier.arrived > 0) barrier = {};
  }
  last_uses_ = {};
  running_ = warps;
  ended_.clear();
}

void Barriers::arrive(Warp& warp, Arrival arrival) {
  const int lane = first_lane(warp.alive());

  if (arrival.threads && (*arrival.threads == 0 || *arrival.threads % kLanes != 0)) {
    fault(FaultKind::illegal_instruction, lane, "a barrier counts whole warps, not {} threads", *arrival.threads);
  }
  Barrier& barrier = barriers_[arrival.barrier];
  const uint32_t everyone = running_ * kLanes;
  if (barrier.arrived > 0 && barrier.threads.value_or(everyone) != arrival.threads.value_or(everyone)) {
    fault(FaultKind::divergent_barrier, lane, "it expects {} threads at barrier {}, where other warps expect {}",
          arrival.threads.value_or(everyone), arrival.barrier, barrier.threads.value_or(everyone));
  }
  if (arrival.aligned && !arrival.threads) {
    if (barrier.aligned_at.value_or(warp.instruction()) != warp.instruction()) {
      fault(FaultKind::divergent_barrier, lane, "other warps of the block wait at {}",
            warp.block().kernel().listings[*barrier.aligned_at].describe());
    }
    barrier.aligned_at = warp.instruction();
  }
  require_reset(warp, arrival.barrier);
  barrier.use.arrivals.push_back(warp.access(lane).stamp);
  if (!arrival.waits) barrier.use.passers.push_back(&warp);
  barrier.threads = arrival.threads;
  ++barrier.arrived;
  barrier.votes += std::popcount(arrival.votes & warp.alive());
  barrier.voters += std::popcount(warp.alive());
  warp.release(barrier.clock);
  if (arrival.waits) {
    warp.waiting = true;
    barrier.waiters.emplace_back(&warp, std::move(arrival.on_result));
  }
  open_if_full(barrier);
}

// The barrier only counts, so a second arrival would stand in for a warp that is late.
void Barriers::require_reset(const Warp& warp, uint32_t barrier) const {
  const int lane = first_lane(warp.alive());
  const auto passed = [&](const LastUse& use) { return std::ranges::count(use.passers, &warp) > 0; };
  const auto is_known = [&](const Stamp& stamp) {
    return warp.access(lane).known.has_passed(stamp.agent(), stamp.time);
  };
  const LastUse& last = last_uses_[barrier];
  if (passed(barriers_[barrier].use) || (passed(last) && !std::ranges::all_of(last.arrivals, is_known))) {
    fault(FaultKind::divergent_barrier, lane, "it comes to barrier {} again, and the others may not have come yet",
          barrier);
  }
}

void Barriers::leave(Warp& warp) {
  --running_;
  warp.release(ended_);
  for (Barrier& barrier : barriers_) {
    if (barrier.arrived > 0) open_if_full(barrier);
  }
}

void Barriers::open_if_full(Barrier& barrier) {
  if (barrier.arrived < (barrier.threads ? static_cast<int>(*barrier.threads) / kLanes : running_)) return;
  if (!barrier.threads) barrier.clock.join(ended_);
  for (auto& [warp, on_result] : barrier.waiters) {
    warp->acquire(barrier.clock);
    warp->waiting = false;
    if (on_result) on_result(barrier.votes, barrier.voters);
  }
  last_uses_[&barrier - barriers_.data()] = std::move(barrier.use);
  Clock clock = std::move(barrier.clock);
  clock.clear();
  barrier = {.clock = std::move(clock)};
}

}  // namespace autosp::sim
