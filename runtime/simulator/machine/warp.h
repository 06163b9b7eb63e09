// Thirty-two threads that run an instruction together.
//
// Lanes that branch apart become separate paths. The path earliest in the code runs first and paths at one instruction
// merge, which reconverges most code; a path at an instruction where lanes must meet waits there for the others.
#pragma once

#include <algorithm>
#include <bit>
#include <type_traits>

#include "runtime/simulator/machine/kernel.h"
#include "runtime/simulator/machine/product_registers.h"
#include "runtime/simulator/machine/shared_memory.h"

namespace autosp::sim {

class Block;

template <class Visit>
void for_lanes(Mask lanes, Visit visit) {
  for (; lanes != 0; lanes &= lanes - 1) visit(std::countr_zero(lanes));
}

inline int first_lane(Mask lanes) { return std::countr_zero(lanes); }

inline constexpr auto kLaneBits = [] {
  std::array<Mask, kLanes> bits{};
  for (int lane = 0; lane < kLanes; ++lane) bits[lane] = Mask{1} << lane;
  return bits;
}();

/// Asynchronous operations on shared memory, which each thread commits in groups and later waits for.
class AsyncGroups {
 public:
  struct Range {
    uint32_t address;
    uint32_t size;
    int lane;
    uint32_t group = 0;
  };

  void add(Range range) {
    range.group = committed_[range.lane];
    ranges_.push_back(range);
  }

  void commit(Mask lanes) {
    for_lanes(lanes, [&](int lane) { ++committed_[lane]; });
  }

  /// Finishes the committed groups of `lanes`, except the latest `keep`.
  template <class Finish>
  void wait(Mask lanes, uint32_t keep, Finish finish) {
    std::erase_if(ranges_, [&](const Range& range) {
      const bool due = (lanes >> range.lane & 1) && committed_[range.lane] - range.group > keep;
      if (due) finish(range);
      return due;
    });
  }

  const std::vector<Range>& unfinished() const { return ranges_; }
  void clear() { ranges_.clear(); }

 private:
  std::array<uint32_t, kLanes> committed_{};
  std::vector<Range> ranges_;
};

/// How a value of type T is kept in a register.
template <class T>
using Word = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

template <class T>
T from_word(Word<T> word) {
  if constexpr (std::is_floating_point_v<T>)
    return std::bit_cast<T>(word);
  else if constexpr (std::is_same_v<T, bool>)
    return word != 0;
  else
    return static_cast<T>(word);
}

template <class T>
Word<T> to_word(T value) {
  if constexpr (std::is_floating_point_v<T>)
    return std::bit_cast<Word<T>>(value);
  else
    return static_cast<Word<T>>(value);
}

class Warp {
 public:
  Warp(Block& block, int index);

  /// Starts again at the first instruction, with poisoned registers.
  void reset();

  /// Runs until it waits, ends, or has had its turn.
  void run();

  Block& block() const { return block_; }
  int index() const { return index_; }
  int agent() const { return agent_; }
  Mask alive() const { return alive_; }
  uint32_t instruction() const { return instruction_; }

  // Registers.

  template <class T>
  Word<T>* row(Register reg) {
    if constexpr (sizeof(T) == 8)
      return wide_[reg.row].lanes;
    else
      return narrow_[reg.row].lanes;
  }

  uint64_t get(Register reg, int lane) { return reg.wide ? row<uint64_t>(reg)[lane] : row<uint32_t>(reg)[lane]; }

  void set(Register reg, int lane, uint64_t value) {
    if (reg.wide)
      row<uint64_t>(reg)[lane] = value;
    else
      row<uint32_t>(reg)[lane] = static_cast<uint32_t>(value);
  }

  template <class W>
  void set_lanes(Register reg, Mask lanes, const W (&values)[kLanes]) {
    W* target = row<W>(reg);
    if (lanes == kAllLanes) {
      for (int lane = 0; lane < kLanes; ++lane) target[lane] = values[lane];
    } else {
      for_lanes(lanes, [&](int lane) { target[lane] = values[lane]; });
    }
  }

  Mask lanes_where(Predicate predicate) {
    const uint32_t* values = row<bool>(predicate.value);
    Mask lanes = 0;
    for (int lane = 0; lane < kLanes; ++lane) lanes |= kLaneBits[lane] & -static_cast<Mask>(values[lane] != 0);
    return predicate.negated ? ~lanes : lanes;
  }

  // For instructions that steer.

  void jump(Mask lanes, uint32_t label);
  void exit(Mask lanes);
  /// Ends its turn, because it is polling for something that another warp must do.
  void yield() { yielded_ = true; }

  bool waiting = false;  ///< At a barrier.

  // The order of its accesses to memory.

  Access access(int lane) const {
    return {{time_, instruction_, static_cast<uint16_t>(agent_ * kLanes + lane)}, known_};
  }
  /// A read on behalf of all lanes.
  Access joint_access(int lane) const {
    Access joint = access(lane);
    joint.stamp.whole_warp = true;
    return joint;
  }
  /// Orders its accesses so far before those of whoever acquires `clock`.
  void release(Clock& clock);
  /// Tells whoever acquires `clock` that it has come this far, and orders nothing.
  void meet(Clock& clock);
  void acquire(const Clock& clock) { known_.join(clock); }
  void acquire_clusters(uint32_t count) { known_.clusters = std::max(known_.clusters, count); }
  /// Orders its lanes' accesses among themselves.
  void synchronize_lanes() { known_.times[agent_] = ++time_; }
  /// Orders its accesses so far, and all that they come after, before later ones of the async proxy.
  void fence_async_proxy() {
    known_.fenced = known_.times;
    known_.fenced[agent_] = ++time_;
  }

  AsyncGroups copies;       ///< cp.async
  AsyncGroups bulk_stores;  ///< cp.async.bulk to global memory
  AsyncGroups products;     ///< What wgmma reads, all under lane 0.
  ProductRegisters product_registers;

  std::byte* local_memory(int lane);

 private:
  template <class W>
  struct alignas(64) Row {
    W lanes[kLanes];
  };

  struct Path {
    uint32_t next;
    Mask lanes;
  };

  uint64_t special(Special which, int lane) const;
  Mask enabled(const Instruction& instruction, Mask lanes);
  Mask expected(const Instruction& instruction, Mask lanes);
  void execute(const Instruction& instruction, Mask lanes);
  void run_straight();
  bool step(size_t path);
  void meet_across_instructions();
  void move(Mask lanes, uint32_t next);

  Block& block_;
  const Kernel& kernel_;
  Counters* counters_;
  int index_;
  int agent_;
  std::vector<Row<uint32_t>> narrow_;
  std::vector<Row<uint64_t>> wide_;
  std::vector<std::byte> local_;

  std::vector<Path> paths_;  ///< In the order of the code.
  Mask alive_ = 0;
  uint32_t instruction_ = 0;
  uint64_t loops_ = 0;  ///< Backward branches taken.
  bool yielded_ = false;
  bool latest_first_ = false;

  uint32_t time_ = 1;
  Clock known_;
};

}  // namespace autosp::sim
