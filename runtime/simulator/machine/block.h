// A block's warps, and the memory that they see.
#pragma once

#include <cstring>

#include "runtime/simulator/machine/barriers.h"
#include "runtime/simulator/machine/console.h"
#include "runtime/simulator/machine/fault.h"
#include "runtime/simulator/machine/global_memory.h"
#include "runtime/simulator/machine/launch.h"
#include "runtime/simulator/machine/mbarriers.h"
#include "runtime/simulator/machine/warp.h"
#include "runtime/simulator/ptx/types.h"

namespace autosp::sim {

class Cluster;
class GlobalRaces;

/// The top bit of every 16, so that a float of any width changes its sign, packed or not.
inline constexpr uint64_t kSignBits = 0x8000800080008000;

/// Where a space begins among generic addresses; each of these windows is 4 GiB.
constexpr uint64_t window_of(Space space) { return uint64_t{0x0c} << 56 | static_cast<uint64_t>(space) << 32; }

struct Place {
  Space space;
  uint64_t address;
};

/// Turns a generic address into one of a particular space.
constexpr Place resolve(Place place) {
  if (place.space != Space::generic) return place;
  if (place.address >> 32 == window_of(Space::shared) >> 32)
    return {Space::cluster, place.address - window_of(Space::shared)};
  for (const Space space : {Space::local, Space::param}) {
    if (place.address >> 32 == window_of(space) >> 32) return {space, place.address - window_of(space)};
  }
  return {Space::global, place.address};
}

/// "(1, 0, 0)"
std::string coordinates(const Dim3& position);

inline void check_alignment(uint64_t address, uint32_t alignment, int lane) {
  if ((address & (alignment - 1)) == 0) return;
  fault(FaultKind::misaligned, lane, "address {:#x} is not a multiple of {}", address, alignment);
}

class Block {
 public:
  Block(Cluster& cluster, int rank);

  void start(const Dim3& position);
  /// Runs each warp that can run once. After the last has ended, checks that nothing still uses the shared memory.
  void take_turns();
  bool ended() const { return ended_; }
  /// Reports a warp that waits for ever, if it has one that `polls`, or else one at a barrier.
  void report_stuck(bool polls) const;
  /// Called by a warp whose last lane has exited.
  void leave(Warp& warp);

  Cluster& cluster() const { return cluster_; }
  int rank() const { return rank_; }
  const Launch& launch() const { return launch_; }
  const Kernel& kernel() const { return *launch_.kernel; }
  const Dim3& position() const { return position_; }
  Counters* counters() const { return counters_; }
  SharedMemory& shared() { return shared_; }
  Barriers& barriers() { return barriers_; }
  Mbarriers& mbarriers() { return mbarriers_; }
  Console& console();

  /// Something happened that a polling warp may be waiting for.
  void note_progress();

  /// The block that holds an address of Space::cluster, which must be sure to run until the access is over.
  Block& visit(Warp& warp, int lane, uint64_t address);

  /// One lane's access, in any space.
  const std::byte* read(Warp& warp, int lane, Place place, uint32_t size, Strength strength = Strength::weak) {
    place = resolve(place);
    if (place.space != Space::global) return read_near(warp, lane, place, size, strength);
    return global(warp, lane, place.address, size, Use::read, strength);
  }

  void write(Warp& warp, int lane, Place place, const void* data, uint32_t size, Strength strength = Strength::weak) {
    place = resolve(place);
    if (place.space != Space::global) return write_near(warp, lane, place, data, size, strength);
    if (launch_.wrong) return write_wrongly(warp, lane, place.address, data, size, strength);
    std::memcpy(global(warp, lane, place.address, size, Use::write, strength, data), data, size);
  }

  /// An atomic of up to 16 bytes, which `change` gets a pointer to.
  template <class Change>
  void update(Warp& warp, int lane, Place place, uint32_t size, Strength strength, Change change) {
    place = resolve(place);
    if (place.space == Space::global) return change(global(warp, lane, place.address, size, Use::update, strength));
    std::byte data[16];
    std::memcpy(data, read_near(warp, lane, place, size, strength), size);
    change(data);
    write_near(warp, lane, place, data, size, strength);
  }

  /// The source of an asynchronous copy.
  const std::byte* copy_from(Warp& warp, int lane, uint64_t address, uint32_t size) {
    return global(warp, lane, address, size, Use::copy, Strength::weak);
  }

  // The halves of a fence. Within the scope, either orders the warp with all that have done either.
  void release(Warp& warp, Strength scope);
  void acquire(Warp& warp, Strength scope);
  /// What fences have released to the whole cluster.
  Clock& cluster_fences();

 private:
  std::byte* global(Warp& warp, int lane, uint64_t address, uint32_t size, Use use, Strength strength,
                    const void* data = nullptr);
  void write_wrongly(Warp& warp, int lane, uint64_t address, const void* data, uint32_t size, Strength strength);
  void find_allocation(uint64_t address, uint64_t size, int lane);
  SharedMemory& shared_at(Warp& warp, int lane, Place place);
  const std::byte* read_near(Warp& warp, int lane, Place place, uint32_t size, Strength strength);
  void write_near(Warp& warp, int lane, Place place, const void* data, uint32_t size, Strength strength);
  void check_copies_ended() const;
  void check_visits_ended() const;
  [[noreturn]] void report(const Warp& warp, const Fault& fault) const;

  Cluster& cluster_;
  int rank_;
  const Launch& launch_;
  const GlobalMemory& memory_;
  Counters* counters_;
  std::vector<std::shared_ptr<Allocation>> allocations_;  ///< Those used so far.
  Allocation* recent_ = nullptr;
  GlobalRaces* races_;  ///< Null if they are not looked for.

  Dim3 position_{};
  SharedMemory shared_;
  Barriers barriers_;
  Mbarriers mbarriers_;
  Clock fenced_;
  std::vector<Warp> warps_;
  std::vector<Stamp> visits_;  ///< The last access of each warp of another block.
  bool ended_ = false;
};

}  // namespace autosp::sim
