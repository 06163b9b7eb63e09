#include "runtime/simulator/machine/mbarriers.h"

#include "runtime/simulator/machine/block.h"

namespace autosp::sim {
namespace {

// For arrivals and for bytes: the manual's "Contents of the mbarrier object".
constexpr int64_t kMostCount = (1 << 20) - 1;

// Each use counts as an access to the object's bytes, so that using one before its init is visible is a race.
constexpr uint64_t kOpaqueBytes = 0x7ff8'7fc0'7fc0'7fc0;

}  // namespace

Mbarrier::Mbarrier(Warp& warp, int lane, int agent, int64_t count)
    : init_(warp.access(lane).stamp),
      agent_(agent),
      count_(count),
      pending_(count),
      arrived_(warp.block().launch().cluster_blocks()) {
  if (count < 1 || count > kMostCount)
    fault(FaultKind::illegal_instruction, lane, "an mbarrier cannot count to {}", count);
}

void Mbarrier::count_down(int64_t arrivals, int64_t bytes, int lane) {
  if (arrivals > pending_) {
    fault(FaultKind::illegal_instruction, lane, "{} arrivals at an mbarrier that waits for {} more, and for {} bytes",
          arrivals, pending_, bytes_);
  }
  pending_ -= arrivals;
  bytes_ -= bytes;
  if (std::abs(bytes_) > kMostCount)
    fault(FaultKind::illegal_instruction, lane, "an mbarrier cannot expect {} bytes", bytes_);
  if (pending_ != 0 || bytes_ != 0) return;
  ++phase_;
  pending_ = count_;
  completed_ = arrived_;
}

uint64_t Mbarrier::arrive(Warp& warp, int lane, int64_t count, bool drops) {
  const uint64_t phase = phase_;
  warp.release(arrived_);
  if (drops) count_ -= count;
  count_down(count, 0, lane);
  warp.block().note_progress();
  return phase;
}

void Mbarrier::expect_bytes(int64_t bytes, int lane) { count_down(0, -bytes, lane); }

bool Mbarrier::test(Warp& warp, int lane, uint64_t parity) {
  for (; phase_ % 2 == parity % 2 && !copies_.empty(); copies_.pop_front()) {
    const Copy& copy = copies_.front();
    const Stamp stamp{.time = warp.block().mbarriers().tick(), .thread = static_cast<uint16_t>(agent_ * kLanes)};
    for (const auto& range : copy.ranges)
      warp.block().shared().finish_write(stamp, copy.starter.thread, range.address, range.size);
    arrived_.times[agent_] = stamp.time + 1;
    count_down(copy.arrivals, copy.bytes, lane);
    warp.block().note_progress();
  }
  if (phase_ % 2 == parity % 2) return false;
  warp.acquire(completed_);
  return true;
}

void Mbarriers::reset() {
  objects_.clear();
  initialized_ = 0;
  time_ = 0;
}

void Mbarriers::initialize(Warp& warp, int lane, uint64_t address, int64_t count) {
  warp.block().write(warp, lane, {Space::shared, address}, &kOpaqueBytes, sizeof kOpaqueBytes);
  const Block& block = warp.block();
  const int agent =
      warp_agents(block.launch().cluster_blocks()) + block.rank() * kMostWarps + initialized_++ % kMostWarps;
  objects_.insert_or_assign(address, Mbarrier(warp, lane, agent, count));
}

void Mbarriers::invalidate(Warp& warp, int lane, uint64_t address) {
  at(warp, lane, address);
  warp.block().write(warp, lane, {Space::shared, address}, &kOpaqueBytes, sizeof kOpaqueBytes);
  objects_.erase(address);
}

Mbarrier& Mbarriers::at(Warp& warp, int lane, uint64_t address, bool by_remote_copy) {
  Access access = warp.access(lane);
  access.stamp.strong = true;
  const auto found = objects_.find(address);
  const std::optional<Stamp> fence = found == objects_.end() ? std::nullopt : found->second.init_fence_;
  const bool published = fence && access.known.has_passed(fence->agent(), fence->time);
  const std::byte* bytes = shared_.read_mbarrier(access, address, !published, !by_remote_copy);
  if (found == objects_.end() || std::memcmp(bytes, &kOpaqueBytes, sizeof kOpaqueBytes) != 0) {
    fault(FaultKind::illegal_instruction, lane,
          "no mbarrier is initialized at shared address {:#x}, or it was overwritten", address);
  }
  return found->second;
}

void Mbarriers::fence_inits(Warp& warp) {
  const Access access = warp.access(0);
  for (auto& [address, object] : objects_) {
    const Stamp& init = object.init_;
    const bool known = init.agent() == warp.agent() || init.time < access.known.times[init.agent()];
    if (known && !object.init_fence_) object.init_fence_ = access.stamp;
  }
}

const Stamp* Mbarriers::copy_from_outside(int rank) const {
  for (const auto& [address, object] : objects_) {
    for (const Mbarrier::Copy& copy : object.copies_) {
      if (copy.starter.rank() != rank) return &copy.starter;
    }
  }
  return nullptr;
}

}  // namespace autosp::sim
