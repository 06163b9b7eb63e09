// barrier.cluster. Each warp of the cluster arrives and later waits; a warp that has ended is not waited for.
#pragma once

#include "runtime/simulator/machine/launch.h"
#include "runtime/simulator/machine/warp.h"

namespace autosp::sim {

class ClusterBarrier {
 public:
  void reset(const Launch& launch);

  /// Unless it `releases`, it passes on only what fences have released.
  void arrive(Warp& warp, bool releases);
  void wait(Warp& warp);
  void leave(Warp& warp);

 private:
  void open_if_full();

  int running_ = 0;
  int arrived_ = 0;
  uint64_t phase_ = 0;
  std::vector<std::optional<uint64_t>> arrivals_;  ///< For each agent, the phase that it has yet to wait for.
  std::vector<Warp*> waiters_;
  Clock gathered_;
  Clock opened_;  ///< `gathered_` at the end of the last phase.
};

}  // namespace autosp::sim
