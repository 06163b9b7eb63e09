#include "runtime/simulator/machine/barriers.h"

#include "runtime/simulator/machine/block.h"
#include "runtime/simulator/machine/fault.h"

namespace autosp::sim {

void Barriers::reset(int warps) {
  for (Barrier& barrier : barriers_) {
    if (barrier.arrived > 0) barrier = {};
  }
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
  Clock clock = std::move(barrier.clock);
  clock.clear();
  barrier = {.clock = std::move(clock)};
}

}  // namespace autosp::sim
