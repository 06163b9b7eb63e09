#include "runtime/simulator/machine/cluster_barrier.h"

#include "runtime/simulator/machine/block.h"

namespace autosp::sim {

void ClusterBarrier::reset(const Launch& launch) {
  *this = {};
  running_ = launch.cluster_blocks() * launch.block_warps();
  arrivals_.resize(warp_agents(launch.cluster_blocks()));
}

void ClusterBarrier::arrive(Warp& warp, bool releases) {
  if (std::exchange(arrivals_[warp.agent()], phase_)) {
    fault(FaultKind::divergent_barrier, first_lane(warp.alive()), "it arrives again before its barrier.cluster.wait");
  }
  releases ? warp.release(gathered_) : gathered_.join(warp.block().cluster_fences());
  warp.meet(gathered_);
  ++arrived_;
  warp.block().note_progress();
  open_if_full();
}

void ClusterBarrier::wait(Warp& warp) {
  const std::optional<uint64_t> phase = std::exchange(arrivals_[warp.agent()], std::nullopt);
  if (!phase) {
    fault(FaultKind::divergent_barrier, first_lane(warp.alive()), "it waits with no barrier.cluster.arrive before");
  }
  if (*phase != phase_) return warp.acquire(opened_);
  warp.waiting = true;
  waiters_.push_back(&warp);
}

void ClusterBarrier::leave(Warp& warp) {
  --running_;
  if (arrivals_[warp.agent()] == phase_) {
    --arrived_;
  } else {
    warp.release(gathered_);
    warp.meet(gathered_);
  }
  open_if_full();
}

void ClusterBarrier::open_if_full() {
  if (arrived_ < running_) return;
  opened_ = gathered_;
  for (Warp* warp : std::exchange(waiters_, {})) {
    warp->acquire(opened_);
    warp->waiting = false;
  }
  arrived_ = 0;
  ++phase_;
}

}  // namespace autosp::sim
