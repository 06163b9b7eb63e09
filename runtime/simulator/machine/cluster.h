// Runs a launch, one cluster at a time. The blocks of a cluster take turns; a plain launch has clusters of one block.
#pragma once

#include <deque>

#include "runtime/simulator/machine/block.h"
#include "runtime/simulator/machine/cluster_barrier.h"
#include "runtime/simulator/machine/global_races.h"

namespace autosp::sim {

/// Throws a Fault that says which kernel, instruction and thread did what. `counters` may be null.
void run(const Launch& launch, const GlobalMemory& memory, Counters* counters);

class Cluster {
 public:
  Cluster(const Launch& launch, const GlobalMemory& memory, Counters* counters);

  /// `first` is the position of its block of rank 0.
  void run(const Dim3& first);

  const Launch& launch() const { return launch_; }
  const GlobalMemory& memory() const { return memory_; }
  Counters* counters() const { return counters_; }
  GlobalRaces* races() const { return races_.get(); }
  Console& console() { return console_; }
  ClusterBarrier& barrier() { return barrier_; }
  Clock& fences() { return fences_; }

  void note_progress() { idle_rounds_ = 0; }

  /// The block that holds an address of Space::cluster. It must be known to have started, and must not have ended.
  Block& owner(Warp& warp, int lane, uint64_t address);

 private:
  const Launch& launch_;
  const GlobalMemory& memory_;
  Counters* counters_;
  std::unique_ptr<GlobalRaces> races_;  ///< Null if they are not looked for.
  Console console_;

  ClusterBarrier barrier_;
  Clock fences_;
  std::deque<Block> blocks_;  ///< By rank.
  int idle_rounds_ = 0;
};

}  // namespace autosp::sim
