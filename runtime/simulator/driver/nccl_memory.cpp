#include "runtime/simulator/driver/nccl_memory.h"

namespace autosp::sim {
namespace {

constexpr uint64_t kMiB = uint64_t{1} << 20;

// NVIDIA/nccl issue 1685 reports 1.06 GB on each of eight GPUs before the first all-to-all, and 4.34 GB after it.
// The first figure is split evenly here.
constexpr uint64_t kAtStart = 512 * kMiB;
constexpr uint64_t kForRings = 512 * kMiB;

// In NCCL 2.28.9's transport/p2p.cc, a channel to a peer has the buffers of three protocols (0.5, 4.7 and 4 MiB) and
// two headers. Rounded up to 2 MiB at each end they are 12 MiB, so 32 channels take 192 MiB for each direction on
// average. That explains four fifths of the reported growth, so a quarter is added.
constexpr uint64_t kForDirection = 240 * kMiB;

// The other GPUs of a node. Peers beyond it share their buffers.
constexpr size_t kMostPeers = 7;

}  // namespace

void NcclMemory::start(System& system, const Device& device) { take(system, device, kAtStart); }

void NcclMemory::connect(System& system, const Device& device, int rank, const Collective& call) {
  if (!call.is_point_to_point()) {
    if (!has_rings_) take(system, device, kForRings);
    has_rings_ = true;
    return;
  }
  std::set<int>& peers = call.kind == Collective::Kind::send ? sends_to_ : receives_from_;
  if (call.other == rank || peers.contains(call.other) || peers.size() == kMostPeers) return;
  take(system, device, kForDirection);
  peers.insert(call.other);
}

void NcclMemory::free(System& system) {
  for (const uint64_t address : addresses_) system.memory.free(address);
  addresses_.clear();
}

void NcclMemory::take(System& system, const Device& device, uint64_t bytes) {
  if (system.settings.nccl_memory) addresses_.push_back(system.allocate(device, bytes, "NCCL"));
}

}  // namespace autosp::sim
