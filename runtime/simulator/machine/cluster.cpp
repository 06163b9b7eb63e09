#include "runtime/simulator/machine/cluster.h"

namespace autosp::sim {
namespace {

// Rounds in which every warp only waited or polled. Some slack lets a poll with a bounded count give up by itself.
constexpr int kMostIdleRounds = 10000;

}  // namespace

void run(const Launch& launch, const GlobalMemory& memory, Counters* counters) {
  Cluster cluster(launch, memory, counters);
  const Dim3 &grid = launch.grid, &size = launch.cluster;
  const Dim3 clusters = {grid[0] / size[0], grid[1] / size[1], grid[2] / size[2]};
  const uint64_t count = volume(clusters);
  for (uint64_t i = 0; i < count; ++i) {
    const Dim3 at = unflatten(launch.reversed ? count - 1 - i : i, clusters);
    cluster.run({at[0] * size[0], at[1] * size[1], at[2] * size[2]});
  }
}

Cluster::Cluster(const Launch& launch, const GlobalMemory& memory, Counters* counters)
    : launch_(launch),
      memory_(memory),
      counters_(counters),
      races_(launch.global_races ? std::make_unique<GlobalRaces>(launch, memory) : nullptr) {
  for (int rank = 0; rank < launch.cluster_blocks(); ++rank) blocks_.emplace_back(*this, rank);
}

void Cluster::run(const Dim3& first) {
  if (races_) races_->start_cluster(first);
  if (launch_.kernel->meets_cluster) barrier_.reset(launch_);
  fences_.clear();
  for (Block& block : blocks_) block.start(position_in(launch_.cluster, first, block.rank()));

  for (idle_rounds_ = 0; !std::ranges::all_of(blocks_, &Block::ended); ++idle_rounds_) {
    if (idle_rounds_ > kMostIdleRounds) {
      for (const bool polls : {true, false}) {
        for (const Block& block : blocks_) block.report_stuck(polls);
      }
    }
    for (size_t i = 0; i < blocks_.size(); ++i) blocks_[launch_.reversed ? blocks_.size() - 1 - i : i].take_turns();
  }
}

Block& Cluster::owner(Warp& warp, int lane, uint64_t address) {
  const uint64_t rank = SharedMemory::rank_of(address);
  if (rank >= blocks_.size()) {
    fault(FaultKind::out_of_bounds, lane, "shared address {:#x} is in block {} of a cluster of {}", address, rank,
          blocks_.size());
  }
  Block& block = blocks_[rank];
  if (&block == &warp.block()) return block;
  if (warp.access(lane).known.met.empty()) {
    fault(FaultKind::shared_race, lane,
          "it uses shared address {:#x} before a barrier.cluster shows that the cluster's block {} has started",
          address, rank);
  }
  if (block.ended()) {
    fault(FaultKind::shared_race, lane, "it uses shared address {:#x} after the cluster's block {} has ended", address,
          rank);
  }
  return block;
}

}  // namespace autosp::sim
