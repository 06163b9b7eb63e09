// A block's shared memory, which refuses two accesses that conflict and that no barrier orders.
//
// The check does not depend on the schedule. Each warp has a vector clock that barriers merge, and each granule
// remembers its last write and two reads. An asynchronous copy moves its data at once but leaves the granules pending
// until it is waited for, so to any correct or incorrect program it completes as late as it may.
//
// wgmma and bulk copies use the async proxy. Between any other access and theirs, the order must pass through a
// fence.proxy.async, so the clocks carry a second set of times, which only that fence advances.
#pragma once

#include <cstddef>

#include "runtime/simulator/machine/clocks.h"
#include "runtime/simulator/machine/counters.h"
#include "runtime/simulator/machine/kernel.h"

namespace autosp::sim {

class SharedMemory {
 public:
  /// As on sm_90, the bits of an address from this one up are the rank of its block in the cluster.
  static constexpr int kRankShift = 24;

  static constexpr uint64_t rank_of(uint64_t address) { return address >> kRankShift; }
  /// The same place in another block.
  static constexpr uint32_t in_block(uint32_t address, uint32_t rank) {
    return address % (1 << kRankShift) | rank << kRankShift;
  }

  /// `counters` may be null.
  SharedMemory(const Launch& launch, int rank, Counters* counters);

  /// The first valid address; the KiB before it is the system's.
  uint32_t base() const { return base_; }

  /// Poisons it for a new block.
  void reset();

  void check_bounds(uint64_t address, uint64_t size, int lane) const;

  const std::byte* read(const Access& access, uint64_t address, uint32_t size);
  void write(const Access& access, uint64_t address, const void* data, uint32_t size);

  /// A read of 8 bytes that must come after the last write only if `after_write`, and before the next if `remembered`.
  const std::byte* read_mbarrier(const Access& access, uint64_t address, bool after_write, bool remembered);

  /// Until `finish_write`, any use of the range is a fault.
  void start_write(const Access& access, uint64_t address, const void* data, uint32_t size);
  /// Restamps what thread `starter` left pending.
  void finish_write(const Stamp& stamp, int starter, uint32_t address, uint32_t size);

  /// Until `finish_read`, a write to the range is a fault.
  const std::byte* start_read(const Access& access, uint64_t address, uint32_t size);
  void finish_read(const Access& access, uint32_t address, uint32_t size);

 private:
  struct Granule {
    Stamp write;
    std::array<Stamp, 2> reads;
    uint16_t pending_reads = 0;
    bool pending_write = false;
  };

  template <class Visit>
  void for_granules(uint64_t address, uint32_t size, Visit visit);

  std::string describe(const Stamp& stamp) const;
  void admit(const Access& access, uint64_t address, uint32_t size, bool writes);
  static void note_read(Granule& granule, const Access& access);

  [[noreturn]] void race(const Access& access, const char* verb, uint64_t address, const Stamp& other,
                         const char* other_verb) const;
  [[noreturn]] void too_early(const Access& access, const char* verb, uint64_t address, const Stamp& other,
                              bool is_read) const;

  const Kernel& kernel_;
  int blocks_;
  uint32_t base_;
  bool fences_;
  Counters* counters_;
  int shift_;
  std::vector<std::byte> bytes_;
  std::vector<Granule> granules_;
};

}  // namespace autosp::sim
