#include "runtime/simulator/machine/block.h"

#include "runtime/simulator/machine/cluster.h"
#include "runtime/simulator/machine/global_races.h"

namespace autosp::sim {
namespace {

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

Block::Block(Cluster& cluster, int rank)
    : cluster_(cluster),
      rank_(rank),
      launch_(cluster.launch()),
      memory_(cluster.memory()),
      counters_(cluster.counters()),
      races_(cluster.races()),
      shared_(launch_, rank, counters_),
      mbarriers_(shared_) {
  const int count = launch_.block_warps();
  warps_.reserve(count);
  for (int i = 0; i < count; ++i) warps_.emplace_back(*this, launch_.reversed ? count - 1 - i : i);
}

void Block::start(const Dim3& position) {
  position_ = position;
  shared_.reset();
  barriers_.reset(launch_.block_warps());
  mbarriers_.reset();
  fenced_.clear();
  visits_.clear();
  ended_ = false;
  for (Warp& warp : warps_) warp.reset();
}

void Block::take_turns() {
  for (Warp& warp : warps_) {
    try {
      if (warp.alive() != 0 && !warp.waiting) warp.run();
    } catch (const Fault& fault) {
      report(warp, fault);
    }
  }
  if (ended_ || std::ranges::any_of(warps_, &Warp::alive)) return;
  ended_ = true;
  check_copies_ended();
  if (launch_.cluster_blocks() > 1) check_visits_ended();
}

void Block::report_stuck(bool polls) const {
  for (const Warp& warp : warps_) {
    if (warp.alive() == 0 || warp.waiting == polls) continue;
    report(warp, {polls ? FaultKind::deadlock : FaultKind::divergent_barrier, first_lane(warp.alive()),
                  "it waits here for ever: every other warp is waiting too, or has ended"});
  }
}

void Block::leave(Warp& warp) {
  barriers_.leave(warp);
  if (kernel().meets_cluster) cluster_.barrier().leave(warp);
}

Console& Block::console() { return cluster_.console(); }

void Block::note_progress() { cluster_.note_progress(); }

Block& Block::visit(Warp& warp, int lane, uint64_t address) {
  Block& owner = cluster_.owner(warp, lane, address);
  if (&owner == this) return owner;
  owner.visits_.resize(warp_agents(launch_.cluster_blocks()));
  owner.visits_[warp.agent()] = warp.access(lane).stamp;
  return owner;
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

/// The block lasts as long as any of its warps, so one of them must have waited for each access from another block.
void Block::check_visits_ended() const {
  const auto refuse = [&](const Stamp& visit) {
    report(
        warps_.back(),
        {FaultKind::shared_race, 0,
         fmt::format("the block ends without waiting for what the cluster's block {} does to its shared memory at {}",
                     visit.rank(), kernel().listings[visit.instruction].describe())});
  };
  for (const Stamp& visit : visits_) {
    const auto knows = [&](const Warp& warp) { return warp.access(0).known.has_passed(visit.agent(), visit.time); };
    if (visit.time != 0 && std::ranges::none_of(warps_, knows)) refuse(visit);
  }
  if (const Stamp* starter = mbarriers_.copy_from_outside(rank_)) refuse(*starter);
}

void Block::report(const Warp& warp, const Fault& fault) const {
  throw Fault(fault.kind, fault.lane,
              fmt::format("{} in kernel {} at {}, block {}, thread {}: {}", name_of(fault.kind), kernel().name,
                          kernel().listings[warp.instruction()].describe(), coordinates(position_),
                          coordinates(unflatten(warp.index() * kLanes + fault.lane, launch_.block)), fault.what()));
}

Clock& Block::cluster_fences() { return launch_.cluster_blocks() > 1 ? cluster_.fences() : fenced_; }

void Block::release(Warp& warp, Strength scope) {
  acquire(warp, std::min(scope, Strength::cluster));
  if (races_ && scope == Strength::device) races_->release(cluster_fences());
}

void Block::acquire(Warp& warp, Strength scope) {
  if (races_ && scope == Strength::device) warp.acquire_clusters(races_->clusters_heard_from());
  warp.release(fenced_);
  warp.acquire(fenced_);
  if (scope < Strength::cluster || launch_.cluster_blocks() == 1) return;
  warp.release(cluster_.fences());
  warp.acquire(cluster_.fences());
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

inline SharedMemory& Block::shared_at(Warp& warp, int lane, Place place) {
  return place.space == Space::shared ? shared_ : visit(warp, lane, place.address).shared_;
}

const std::byte* Block::read_near(Warp& warp, int lane, Place place, uint32_t size, Strength strength) {
  if (is_shared(place.space)) {
    Access access = warp.access(lane);
    access.stamp.strong = strength != Strength::weak;
    return shared_at(warp, lane, place).read(access, place.address, size);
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
  if (is_shared(place.space)) {
    Access access = warp.access(lane);
    access.stamp.strong = strength != Strength::weak;
    return shared_at(warp, lane, place).write(access, place.address, data, size);
  }
  if (place.space != Space::local) fault(FaultKind::out_of_bounds, lane, "a kernel's parameters are read-only");
  check_range(place, size, kernel().local_bytes, "local", lane);
  std::memcpy(warp.local_memory(lane) + place.address, data, size);
}

}  // namespace autosp::sim
