#include "runtime/simulator/machine/shared_memory.h"

#include <bit>
#include <cstring>

#include "runtime/simulator/machine/fault.h"
#include "runtime/simulator/machine/global_memory.h"
#include "runtime/simulator/machine/launch.h"

namespace autosp::sim {
namespace {

inline bool ordered(const Stamp& earlier, const Access& access) {
  const Stamp& now = access.stamp;
  return earlier.time < access.known.times[earlier.agent()] || earlier.time == 0 ||
         (earlier.thread == now.thread && !now.whole_warp) || (earlier.whole_warp && earlier.agent() == now.agent()) ||
         (earlier.strong && now.strong);
}

}  // namespace

SharedMemory::SharedMemory(const Launch& launch, int rank, Counters* counters)
    : kernel_(*launch.kernel),
      blocks_(launch.cluster_blocks()),
      base_(in_block(1024, rank)),
      fences_(launch.fences),
      counters_(counters),
      shift_(std::countr_zero(kernel_.shared_granule)),
      bytes_(kernel_.static_shared_bytes + launch.dynamic_shared_bytes),
      granules_((bytes_.size() >> shift_) + 1) {}

void SharedMemory::reset() {
  std::ranges::fill(bytes_, std::byte{kPoison});
  std::ranges::fill(granules_, Granule{});
}

void SharedMemory::check_bounds(uint64_t address, uint64_t size, int lane) const {
  if (address - base_ < bytes_.size() && size <= bytes_.size() - (address - base_)) return;
  fault(FaultKind::out_of_bounds, lane, "{} bytes at shared address {:#x}, at offset {} of the block's {} bytes", size,
        address, static_cast<int64_t>(address - base_), bytes_.size());
}

template <class Visit>
void SharedMemory::for_granules(uint64_t address, uint32_t size, Visit visit) {
  for (uint64_t offset = address - base_; offset < address - base_ + size; offset += uint64_t{1} << shift_) {
    visit(granules_[offset >> shift_], offset);
  }
}

/// Counts an access of the generic proxy, and checks the fences before one of the async proxy.
inline void SharedMemory::admit(const Access& access, uint64_t address, uint32_t size, bool writes) {
  const int lane = access.stamp.thread % kLanes;
  check_bounds(address, size, lane);
  if (!access.stamp.async_proxy) {
    if (counters_) counters_->touch_shared(lane, address, size);
    return;
  }
  if (!fences_) return;
  for_granules(address, size, [&](const Granule& granule, uint64_t offset) {
    const auto check = [&](const Stamp& earlier, const char* verb) {
      // One that is not even ordered is reported as a race.
      if (earlier.time == 0 || earlier.async_proxy || granule.pending_write || !ordered(earlier, access)) return;
      if (earlier.time < access.known.fenced[earlier.agent()]) return;
      fault(FaultKind::missing_fence, lane,
            "it {} shared address {:#x} with no fence.proxy.async since it was {} at {}", writes ? "writes" : "reads",
            base_ + offset, verb, kernel_.listings[earlier.instruction].describe());
    };
    check(granule.write, "written");
    if (!writes) return;
    for (const Stamp& read : granule.reads) check(read, "read");
  });
}

// A later write is by one thread, so it is enough to keep two readers that are as far apart as possible. The warps of a
// warpgroup wait for a wgmma together, so they count as one.
inline void SharedMemory::note_read(Granule& granule, const Access& access) {
  auto& [latest, other] = granule.reads;
  const Stamp& now = access.stamp;
  const bool products = now.async_proxy && now.whole_warp && latest.async_proxy && latest.whole_warp;
  const bool apart = (latest.agent() ^ now.agent()) >= (products ? kWarpsInGroup : 1);
  if (apart || (!ordered(latest, access) && ordered(other, access))) other = latest;
  latest = access.stamp;
}

const std::byte* SharedMemory::read(const Access& access, uint64_t address, uint32_t size) {
  admit(access, address, size, false);
  for_granules(address, size, [&](Granule& granule, uint64_t offset) {
    if (granule.pending_write) too_early(access, "reads", base_ + offset, granule.write, true);
    if (!ordered(granule.write, access)) race(access, "reads", base_ + offset, granule.write, "wrote");
    note_read(granule, access);
  });
  return &bytes_[address - base_];
}

const std::byte* SharedMemory::read_mbarrier(const Access& access, uint64_t address, bool after_write,
                                             bool remembered) {
  admit(access, address, 8, false);
  for_granules(address, 8, [&](Granule& granule, uint64_t offset) {
    if (granule.pending_write) too_early(access, "reads", base_ + offset, granule.write, true);
    if (after_write && !ordered(granule.write, access)) race(access, "reads", base_ + offset, granule.write, "wrote");
    if (remembered) note_read(granule, access);
  });
  return &bytes_[address - base_];
}

void SharedMemory::write(const Access& access, uint64_t address, const void* data, uint32_t size) {
  admit(access, address, size, true);
  for_granules(address, size, [&](Granule& granule, uint64_t offset) {
    if (granule.pending_write || !ordered(granule.write, access)) {
      // Compilers let many threads store one value to one address. No two bulk copies are meant to.
      const std::byte* value = static_cast<const std::byte*>(data) + (base_ + offset - address);
      if (access.stamp.async_proxy || std::memcmp(&bytes_[offset], value, size_t{1} << shift_) != 0) {
        if (granule.pending_write) too_early(access, "writes", base_ + offset, granule.write, false);
        race(access, "writes", base_ + offset, granule.write, "wrote");
      }
    }
    if (granule.pending_reads > 0) too_early(access, "writes", base_ + offset, granule.reads[0], false);
    for (const Stamp& read : granule.reads) {
      if (!ordered(read, access)) race(access, "writes", base_ + offset, read, "read");
    }
    granule.write = access.stamp;
    granule.pending_write = false;
  });
  std::memcpy(&bytes_[address - base_], data, size);
}

void SharedMemory::start_write(const Access& access, uint64_t address, const void* data, uint32_t size) {
  write(access, address, data, size);
  for_granules(address, size, [](Granule& granule, uint64_t) { granule.pending_write = true; });
}

void SharedMemory::finish_write(const Stamp& stamp, int starter, uint32_t address, uint32_t size) {
  for_granules(address, size, [&](Granule& granule, uint64_t) {
    if (!granule.pending_write || granule.write.thread != starter) return;
    granule.pending_write = false;
    granule.write.time = stamp.time;
    granule.write.thread = stamp.thread;
  });
}

const std::byte* SharedMemory::start_read(const Access& access, uint64_t address, uint32_t size) {
  const std::byte* data = read(access, address, size);
  for_granules(address, size, [](Granule& granule, uint64_t) { ++granule.pending_reads; });
  return data;
}

void SharedMemory::finish_read(const Access& access, uint32_t address, uint32_t size) {
  for_granules(address, size, [&](Granule& granule, uint64_t) {
    --granule.pending_reads;
    note_read(granule, access);
  });
}

std::string SharedMemory::describe(const Stamp& stamp) const {
  if (stamp.agent() >= warp_agents(blocks_)) return "an asynchronous copy";
  return fmt::format("thread {}{}", stamp.thread % (kMostWarps * kLanes),
                     blocks_ > 1 ? fmt::format(" of the cluster's block {}", stamp.rank()) : "");
}

void SharedMemory::race(const Access& access, const char* verb, uint64_t address, const Stamp& other,
                        const char* other_verb) const {
  fault(FaultKind::shared_race, access.stamp.thread % kLanes,
        "it {} shared address {:#x}, which {} {} with no barrier between, at {}", verb, address, describe(other),
        other_verb, kernel_.listings[other.instruction].describe());
}

void SharedMemory::too_early(const Access& access, const char* verb, uint64_t address, const Stamp& other,
                             bool is_read) const {
  fault(is_read ? FaultKind::async_read : FaultKind::shared_race, access.stamp.thread % kLanes,
        "it {} shared address {:#x} before the wait for the asynchronous operation that {} started at {}", verb,
        address, describe(other), kernel_.listings[other.instruction].describe());
}

}  // namespace autosp::sim
