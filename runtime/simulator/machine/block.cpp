#include "runtime/simulator/machine/block.h"

#include "runtime/simulator/machine/global_races.h"

namespace autosp::sim {
namespace {

// Rounds in which every warp only waited or polled. Some slack lets a poll with a bounded count give up by itself.
constexpr int kMostIdleRounds = 10000;

void check_range(Place place, uint32_t size, uint64_t limit, const char* space, int lane) {
  if (place.address < limit && size <= limit - place.address) return;
  fault(FaultKind::out_of_bounds, lane, "{} bytes at {} address {:#x}, of {} bytes", size, space, place.address, limit);
}

}  // namespace

std::string coordinates(const Dim3& position) {
  return fmt::format("({}, {}, {})", position[0], position[1], position[2]);
}

std::string Listing::describe() const {
  const std::string ptx = fmt::format("PTX line {} `{}`", line, text);
  return origin.empty() ? ptx : fmt::format("{} ({})", origin, ptx);
}

void run(const Launch& launch, const GlobalMemory& memory, Counters* counters) {
  Block block(launch, memory, counters);
  const uint64_t count = volume(launch.grid);
  for (uint64_t i = 0; i < count; ++i) block.run(unflatten(launch.reversed ? count - 1 - i : i, launch.grid));
}

Block::Block(const Launch& launch, const GlobalMemory& memory, Counters* counters)
    : launch_(launch),
      memory_(memory),
      counters_(counters),
      races_(launch.global_races ? std::make_unique<GlobalRaces>(launch, memory) : nullptr),
      shared_(kernel(), kernel().static_shared_bytes + launch.dynamic_shared_bytes, launch.fences, counters) {
  const int count = static_cast<int>((volume(launch.block) + kLanes - 1) / kLanes);
  warps_.reserve(count);
  for (int i = 0; i < count; ++i) warps_.emplace_back(*this, launch.reversed ? count - 1 - i : i);
}

Block::~Block() = default;

void Block::run(const Dim3& position) {
  position_ = position;
  if (races_) races_->start_block(position);
  shared_.reset();
  barriers_.reset(static_cast<int>(warps_.size()));
  mbarriers_.reset();
  fenced_ = {};
  for (Warp& warp : warps_) warp.reset();

  for (idle_rounds_ = 0;; ++idle_rounds_) {
    const auto unfinished = std::ranges::find_if(warps_, &Warp::alive);
    if (unfinished == warps_.end()) return check_copies_ended();
    if (idle_rounds_ > kMostIdleRounds) {
      const auto polling = std::ranges::find_if(warps_, [](const Warp& warp) { return warp.alive() && !warp.waiting; });
      const Warp& warp = polling == warps_.end() ? *unfinished : *polling;
      report(warp, {warp.waiting ? FaultKind::divergent_barrier : FaultKind::deadlock, first_lane(warp.alive()),
                    "it waits here for ever: every other warp is waiting too, or has ended"});
    }
    for (Warp& warp : warps_) {
      try {
        if (warp.alive() != 0 && !warp.waiting) warp.run();
      } catch (const Fault& fault) {
        report(warp, fault);
      }
    }
  }
}

/// The next block gets this one's shared memory.
void Block::check_copies_ended() const {
  for (const Warp& warp : warps_) {
    if (warp.bulk_stores.unfinished().empty()) continue;
    const AsyncGroups::Range& range = warp.bulk_stores.unfinished().back();
    report(warp,
           {FaultKind::shared_race, range.lane,
            fmt::format("the block ends with no cp.async.bulk.wait_group for a copy that reads shared address {:#x}",
                        range.address)});
  }
}

void Block::report(const Warp& warp, const Fault& fault) const {
  throw Fault(fault.kind, fault.lane,
              fmt::format("{} in kernel {} at {}, block {}, thread {}: {}", name_of(fault.kind), kernel().name,
                          kernel().listings[warp.instruction()].describe(), coordinates(position_),
                          coordinates(unflatten(warp.index() * kLanes + fault.lane, launch_.block)), fault.what()));
}

void Block::release(Warp& warp, Strength scope) {
  acquire(warp, Strength::block);
  if (races_ && scope == Strength::device) races_->release(fenced_);
}

void Block::acquire(Warp& warp, Strength scope) {
  if (races_ && scope == Strength::device) warp.acquire_blocks(races_->blocks_heard_from());
  warp.release(fenced_);
  warp.acquire(fenced_);
}

std::byte* Block::global(Warp& warp, int lane, uint64_t address, uint32_t size, Use use, Strength strength,
                         const void* data) {
  if (!recent_ || !recent_->holds(address, size)) find_allocation(address, size, lane);
  if (counters_) counters_->touch_global(address, size);
  std::byte* bytes = recent_->bytes(address, size);
  if (races_) races_->touch(warp.access(lane), use, strength, {address, size, bytes, data});
  return bytes;
}

void Block::write_wrongly(Warp& warp, int lane, uint64_t address, const void* data, uint32_t size, Strength strength) {
  uint64_t words[2] = {};  // No store is wider.
  std::memcpy(words, data, size);
  for (uint64_t& word : words) word ^= size == 1 ? kSignBits >> 8 : kSignBits;
  std::memcpy(global(warp, lane, address, size, Use::write, strength, words), words, size);
}

void Block::find_allocation(uint64_t address, uint64_t size, int lane) {
  for (const auto& allocation : allocations_) {
    recent_ = allocation.get();
    if (recent_->holds(address, size)) return;
  }
  std::shared_ptr<Allocation> found = memory_.find(address);
  if (!found || !found->holds(address, size) || (found->owner() != launch_.device && found->owner() != kHost)) {
    fault(FaultKind::out_of_bounds, lane, "{}", memory_.describe(address, size, launch_.device));
  }
  recent_ = allocations_.emplace_back(std::move(found)).get();
}

const std::byte* Block::read_near(Warp& warp, int lane, Place place, uint32_t size, Strength strength) {
  if (place.space == Space::shared) {
    Access access = warp.access(lane);
    access.stamp.strong = strength != Strength::weak;
    return shared_.read(access, place.address, size);
  }
  if (place.space == Space::local) {
    check_range(place, size, kernel().local_bytes, "local", lane);
    return warp.local_memory(lane) + place.address;
  }
  if (place.space == Space::param) {
    check_range(place, size, launch_.parameters.size(), "parameter", lane);
    return &launch_.parameters[place.address];
  }
  check_range(place, size, kernel().constant_bytes, "constant", lane);
  return global(warp, lane, kernel().constant_base + place.address, size, Use::read, strength);
}

void Block::write_near(Warp& warp, int lane, Place place, const void* data, uint32_t size, Strength strength) {
  if (place.space == Space::shared) {
    Access access = warp.access(lane);
    access.stamp.strong = strength != Strength::weak;
    return shared_.write(access, place.address, data, size);
  }
  if (place.space != Space::local) fault(FaultKind::out_of_bounds, lane, "a kernel's parameters are read-only");
  check_range(place, size, kernel().local_bytes, "local", lane);
  std::memcpy(warp.local_memory(lane) + place.address, data, size);
}

}  // namespace autosp::sim
