// Refuses two accesses of a launch to global memory that conflict and that nothing orders.
//
// Beside the memory that the launch has touched lie cells, each with the last plain write and two other accesses. A
// page's cells are as wide as its smallest access, so an access usually meets one cell.
//
// Clusters run one at a time, and each one's times start after those of the one before. So a time also names its
// cluster, here one of a single block:
//
//   block 0, times 1 to 3:   store x at 1,  release at 2,  atomic on a flag at 3
//   block 1, times 4 to 6:   atomic on the flag at 4,  acquire at 5,  load x at 6
//
// The load is legal because block 0 had released the store, and block 1 has heard from block 0 and then acquired.
// Whatever is simplified here errs towards order: a race may be missed, but what is reported is one.
#pragma once

#include <map>
#include <unordered_map>

#include "runtime/simulator/machine/block.h"

namespace autosp::sim {

class GlobalRaces {
 public:
  struct Range {
    uint64_t address;
    uint32_t size;
    const std::byte* bytes;  ///< What memory holds.
    const void* data;        ///< What a write is about to put there.
  };

  GlobalRaces(const Launch& launch, const GlobalMemory& memory) : launch_(launch), memory_(memory) {}

  void start_cluster(const Dim3& first);
  void touch(const Access& access, Use use, Strength strength, const Range& range);

  /// Offers what comes before `clock` to later clusters, through the running one's strong writes from now on.
  void release(const Clock& clock);
  /// How many of the first clusters an acquire now comes after, given the running one's strong reads so far.
  uint32_t clusters_heard_from() const { return heard_from_; }

 private:
  static constexpr int kPageBits = 10;
  static constexpr int kWidestCell = 16;
  static constexpr int kTimeBits = 29;
  static constexpr int kInstructionBits = 18;

  /// An access, in 8 bytes.
  struct Mark {
    uint64_t time : kTimeBits = 0;  ///< 0: there was none.
    uint64_t instruction : kInstructionBits = 0;
    uint64_t thread : 13 = 0;  ///< In its cluster, as in a Stamp.
    uint64_t strength : 2 = 0;
    uint64_t writes : 1 = 0;
    uint64_t whole_warp : 1 = 0;  ///< It comes before whatever any lane of its warp does next.

    int warp() const { return thread / kLanes; }
    int rank() const { return warp() / kMostWarps; }
    bool is_atomic_write() const { return writes && strength != 0; }
  };

  /// `latest` and `kept` are reads, strong accesses, and plain writes that `write` has repeated.
  struct Cell {
    Mark write, latest, kept;
  };

  struct Page {
    std::vector<Cell> cells;
    int shift = 0;  ///< A cell covers 1 << shift bytes.
    /// The last cluster to write here strongly after a release, and the one before; counted from 1.
    uint32_t releaser = 0, earlier_releaser = 0;
  };

  struct Turn {
    uint64_t start;  ///< The cluster's time 0.
    Dim3 first;      ///< The position of its first block.
  };

  Page& page_at(uint64_t address, int shift);
  void signal(Page& page, Use use);
  bool ordered(Mark earlier, Mark now, const Clock& known) const;
  bool released(Mark earlier, const Clock& known) const;
  void check(Mark earlier, Mark now, const Clock& known, uint64_t address) const;
  void note(Cell& cell, Mark mark) const;
  uint32_t turn_of(Mark mark) const;
  [[noreturn]] void report(Mark earlier, Mark now, uint64_t address) const;

  const Launch& launch_;
  const GlobalMemory& memory_;
  std::unordered_map<uint64_t, Page> pages_;
  std::array<std::pair<uint64_t, Page*>, 256> recent_pages_{};
  std::vector<Turn> turns_;                             ///< Of the clusters so far.
  std::map<uint32_t, std::vector<uint32_t>> releases_;  ///< For a cluster, the times of its warps.
  uint64_t start_ = 0;                                  ///< Of the running cluster.
  uint64_t newest_ = 0;
  uint32_t heard_from_ = 0;
};

}  // namespace autosp::sim
