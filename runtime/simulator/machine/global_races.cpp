#include "runtime/simulator/machine/global_races.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

namespace autosp::sim {

void GlobalRaces::start_cluster(const Dim3& first) {
  start_ = ++newest_;
  turns_.push_back({start_, first});
  heard_from_ = 0;
}

void GlobalRaces::release(const Clock& clock) {
  auto& times = releases_[turns_.size() - 1];
  times.resize(warp_agents(launch_.cluster_blocks()));
  for (size_t warp = 0; warp < times.size(); ++warp) times[warp] = std::max(times[warp], clock.times[warp]);
}

/// The page, with cells of at most 1 << shift bytes.
inline GlobalRaces::Page& GlobalRaces::page_at(uint64_t address, int shift) {
  const uint64_t number = address >> kPageBits;
  // Rows and allocations lie at multiples of powers of two, which Fibonacci hashing spreads.
  auto& [recent_number, recent] = recent_pages_[number * 0x9e37'79b9'7f4a'7c15 >> 56];
  if (recent_number == number && recent->shift <= shift) [[likely]]
    return *recent;
  Page& page = pages_[number];
  if (page.cells.empty() || page.shift > shift) {
    std::vector<Cell> cells(size_t{1} << (kPageBits - shift));
    for (size_t i = 0; !page.cells.empty() && i < cells.size(); ++i) cells[i] = page.cells[i >> (page.shift - shift)];
    page.cells = std::move(cells);
    page.shift = shift;
  }
  recent_number = number;
  return *(recent = &page);
}

/// A strong access of the whole device's scope, as a message between clusters.
void GlobalRaces::signal(Page& page, Use use) {
  const auto running = static_cast<uint32_t>(turns_.size());
  if (use != Use::write) {
    heard_from_ = std::max(heard_from_, page.releaser == running ? page.earlier_releaser : page.releaser);
  }
  if (use == Use::read || page.releaser == running || !releases_.contains(running - 1)) return;
  page.earlier_releaser = page.releaser;
  page.releaser = running;
}

uint32_t GlobalRaces::turn_of(Mark mark) const {
  return std::ranges::upper_bound(turns_, uint64_t{mark.time}, {}, &Turn::start) - turns_.begin() - 1;
}

/// For an access of an earlier cluster.
bool GlobalRaces::released(Mark earlier, const Clock& known) const {
  const uint32_t turn = turn_of(earlier);
  const auto found = releases_.find(turn);
  if (turn >= known.clusters || found == releases_.end()) return false;
  return earlier.time - turns_[turn].start < std::max(found->second[earlier.warp()], 1U);
}

inline bool GlobalRaces::ordered(Mark earlier, Mark now, const Clock& known) const {
  constexpr auto kDevice = static_cast<uint64_t>(Strength::device);
  if (earlier.time < start_) {
    return (earlier.strength == kDevice && now.strength == kDevice) || released(earlier, known);
  }
  const auto scope = static_cast<uint64_t>(earlier.rank() == now.rank() ? Strength::block : Strength::cluster);
  return earlier.thread == now.thread || (earlier.whole_warp && earlier.warp() == now.warp()) ||
         (earlier.strength >= scope && now.strength >= scope) ||
         earlier.time - start_ < std::max(known.times[earlier.warp()], 1U);
}

inline void GlobalRaces::check(Mark earlier, Mark now, const Clock& known, uint64_t address) const {
  if (earlier.time != 0 && !ordered(earlier, now, known)) report(earlier, now, address);
}

// A later access is least likely to come after one of an earlier cluster, and next after one of another warp or kind.
inline void GlobalRaces::note(Cell& cell, Mark mark) const {
  const Mark latest = std::exchange(cell.latest, mark);
  if (latest.time == 0 || (cell.kept.time != 0 && cell.kept.time < start_)) return;
  const bool alike = latest.warp() == mark.warp() && latest.strength == mark.strength && latest.writes == mark.writes;
  if (latest.time < start_ || !alike) cell.kept = latest;
}

void GlobalRaces::touch(const Access& access, Use use, Strength strength, const Range& range) {
  const int shift = std::countr_zero(range.address | range.size | kWidestCell);
  if (strength == Strength::device) signal(page_at(range.address, shift), use);

  // Only the mbarrier of a copy may know when it ends, so it counts as made at time 0, before all else in its cluster.
  const uint64_t time = start_ + (use == Use::copy ? 0 : access.stamp.time);
  if (time >> kTimeBits != 0 || access.stamp.instruction >> kInstructionBits != 0) return;
  newest_ = std::max(newest_, time);
  const bool writes = use == Use::write || use == Use::update;
  const Mark now{time, access.stamp.instruction, access.stamp.thread, static_cast<uint64_t>(strength), writes, !writes};

  for (uint32_t offset = 0; offset < range.size;) {
    const uint64_t address = range.address + offset;
    Page& page = page_at(address, shift);
    Cell& cell = page.cells[address % (1 << kPageBits) >> page.shift];
    const uint32_t width = 1U << page.shift;
    const bool plain_write = writes && strength == Strength::weak;
    // Storing again what another thread has stored changes nothing, so it conflicts with no more than a read does.
    const bool repeats =
        plain_write && cell.write.time != 0 &&
        std::memcmp(range.bytes + offset, static_cast<const std::byte*>(range.data) + offset, width) == 0;
    offset += width;

    if (!repeats) check(cell.write, now, access.known, address);
    for (Mark* other : {&cell.latest, &cell.kept}) {
      if ((writes && !repeats) || other->is_atomic_write()) check(*other, now, access.known, address);
      // What comes after a strong read also comes after the writes that it saw: the last to count may reset a counter.
      if (strength != Strength::weak && use != Use::write && other->is_atomic_write()) *other = {};
    }

    if (!plain_write) {
      note(cell, now);
    } else if (!repeats) {
      cell = {.write = now};
    } else {
      const bool same_warp = cell.write.time >= start_ && cell.write.warp() == now.warp();
      if (!same_warp) note(cell, cell.write);
      cell.write = now;
      cell.write.whole_warp = same_warp;
    }
  }
}

void GlobalRaces::report(Mark earlier, Mark now, uint64_t address) const {
  const bool same_cluster = earlier.time >= start_, same_block = same_cluster && earlier.rank() == now.rank();
  const Dim3 block = position_in(launch_.cluster, turns_[turn_of(earlier)].first, earlier.rank());
  const std::shared_ptr<Allocation> allocation = memory_.find(address);
  fault(FaultKind::global_race, static_cast<int>(now.thread % kLanes),
        "it {} {:#x}, at offset {} of its allocation, which thread {} of {} {} with no {} between, at {}",
        now.writes ? "writes" : "reads", address, allocation ? address - allocation->address() : 0,
        coordinates(unflatten(earlier.thread % (kMostWarps * kLanes), launch_.block)),
        same_block ? "the same block" : "block " + coordinates(block), earlier.writes ? "wrote" : "read",
        same_cluster ? "barrier" : "release and acquire", launch_.kernel->listings[earlier.instruction].describe());
}

}  // namespace autosp::sim
