// Runs a launch, one block at a time, and gives the block's warps their memory.
#pragma once

#include <cstring>

#include "runtime/simulator/machine/barriers.h"
#include "runtime/simulator/machine/console.h"
#include "runtime/simulator/machine/fault.h"
#include "runtime/simulator/machine/global_memory.h"
#include "runtime/simulator/machine/mbarriers.h"
#include "runtime/simulator/machine/warp.h"
#include "runtime/simulator/ptx/types.h"

namespace autosp::sim {

class GlobalRaces;

struct Launch {
  std::shared_ptr<const Kernel> kernel;
  Dim3 grid;
  Dim3 block;
  uint32_t dynamic_shared_bytes;
  std::vector<std::byte> parameters;
  int device;
  int sm;             ///< The architecture that runs it, such as 90.
  bool reversed;      ///< Blocks, and the warps of each, take their turns last to first.
  bool fences;        ///< A missing proxy fence or wgmma.fence is a fault.
  bool global_races;  ///< So is a race in global memory.
  bool wrong;         ///< A planted defect: what it stores to global memory has kSignBits flipped.
};

/// The top bit of every 16, so that a float of any width changes its sign, packed or not.
inline constexpr uint64_t kSignBits = 0x8000800080008000;

/// Throws a Fault that says which kernel, instruction and thread did what. `counters` may be null.
void run(const Launch& launch, const GlobalMemory& memory, Counters* counters);

constexpr Dim3 unflatten(uint64_t index, const Dim3& size) {
  return {static_cast<uint32_t>(index % size[0]), static_cast<uint32_t>(index / size[0] % size[1]),
          static_cast<uint32_t>(index / size[0] / size[1])};
}

/// Where a space begins among generic addresses; each of these windows is 4 GiB.
constexpr uint64_t window_of(Space space) { return uint64_t{0x0c} << 56 | static_cast<uint64_t>(space) << 32; }

struct Place {
  Space space;
  uint64_t address;
};

/// Turns a generic address into one of a particular space.
constexpr Place resolve(Place place) {
  if (place.space != Space::generic) return place;
  for (const Space space : {Space::shared, Space::local, Space::param}) {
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
  Block(const Launch& launch, const GlobalMemory& memory, Counters* counters);
  ~Block();

  void run(const Dim3& position);

  const Launch& launch() const { return launch_; }
  const Kernel& kernel() const { return *launch_.kernel; }
  const Dim3& position() const { return position_; }
  Counters* counters() const { return counters_; }
  SharedMemory& shared() { return shared_; }
  Barriers& barriers() { return barriers_; }
  Mbarriers& mbarriers() { return mbarriers_; }
  Console& console() { return console_; }

  /// Something happened that a polling warp may be waiting for.
  void note_progress() { idle_rounds_ = 0; }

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

  // The halves of a fence. Within the block, either orders the warp with all that have done either.
  void release(Warp& warp, Strength scope);
  void acquire(Warp& warp, Strength scope);

 private:
  std::byte* global(Warp& warp, int lane, uint64_t address, uint32_t size, Use use, Strength strength,
                    const void* data = nullptr);
  void write_wrongly(Warp& warp, int lane, uint64_t address, const void* data, uint32_t size, Strength strength);
  void find_allocation(uint64_t address, uint64_t size, int lane);
  const std::byte* read_near(Warp& warp, int lane, Place place, uint32_t size, Strength strength);
  void write_near(Warp& warp, int lane, Place place, const void* data, uint32_t size, Strength strength);
  void check_copies_ended() const;
  [[noreturn]] void report(const Warp& warp, const Fault& fault) const;

  const Launch& launch_;
  const GlobalMemory& memory_;
  Counters* counters_;
  std::vector<std::shared_ptr<Allocation>> allocations_;  ///< Those used so far.
  Allocation* recent_ = nullptr;
  std::unique_ptr<GlobalRaces> races_;  ///< Null if they are not looked for.
  Console console_;

  Dim3 position_{};
  SharedMemory shared_;
  Barriers barriers_;
  Mbarriers mbarriers_;
  Clock fenced_;
  std::vector<Warp> warps_;
  int idle_rounds_ = 0;
};

}  // namespace autosp::sim
