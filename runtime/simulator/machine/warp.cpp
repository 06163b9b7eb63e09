#include "runtime/simulator/machine/warp.h"

#include <span>

#include "runtime/simulator/machine/block.h"
#include "runtime/simulator/machine/fault.h"

namespace autosp::sim {
namespace {

// A turn is bounded so that a warp which spins on a flag lets the one that sets it run.
constexpr uint64_t kLoopsInTurn = 4096;
constexpr uint64_t kMostLoops = uint64_t{1} << 26;

}  // namespace

Warp::Warp(Block& block, int index)
    : product_registers(block.kernel(), block.launch().fences),
      block_(block),
      kernel_(block.kernel()),
      counters_(block.counters()),
      index_(index),
      agent_(block.rank() * kMostWarps + index),
      narrow_(kernel_.narrow_rows),
      wide_(kernel_.wide_rows),
      local_(size_t{kernel_.local_bytes} * kLanes) {}

void Warp::reset() {
  std::ranges::fill(std::as_writable_bytes(std::span(narrow_)), std::byte{kPoison});
  std::ranges::fill(std::as_writable_bytes(std::span(wide_)), std::byte{kPoison});
  std::ranges::fill(local_, std::byte{kPoison});
  for (const auto& [target, which, value] : kernel_.presets) {
    if (which != Special::zero && which < Special::dynamic_smem_size) {
      for (int lane = 0; lane < kLanes; ++lane) set(target, lane, special(which, lane) + value);
    } else if (target.wide) {
      std::fill_n(row<uint64_t>(target), kLanes, special(which, 0) + value);
    } else {
      std::fill_n(row<uint32_t>(target), kLanes, special(which, 0) + value);
    }
  }
  const uint64_t threads = volume(block_.launch().block) - uint64_t{kLanes} * index_;
  alive_ = threads >= kLanes ? kAllLanes : (Mask{1} << threads) - 1;
  paths_ = {{0, alive_}};
  loops_ = 0;
  waiting = latest_first_ = false;
  time_ = 1;
  known_.reset(block_.launch().cluster_blocks());
  for (AsyncGroups* groups : {&copies, &bulk_stores, &products}) groups->clear();
  if (kernel_.has_products) product_registers.reset();
}

uint64_t Warp::special(Special which, int lane) const {
  if (which == Special::zero) return 0;
  const Launch& launch = block_.launch();
  const auto axis = [&](Special first) { return static_cast<int>(which) - static_cast<int>(first); };
  if (which <= Special::tid_z) return unflatten(index_ * kLanes + lane, launch.block)[axis(Special::tid_x)];
  if (which <= Special::ntid_z) return launch.block[axis(Special::ntid_x)];
  if (which <= Special::ctaid_z) return block_.position()[axis(Special::ctaid_x)];
  if (which <= Special::nctaid_z) return launch.grid[axis(Special::nctaid_x)];
  if (which >= Special::cluster_ctaid_x && which <= Special::nclusterid_z) {
    const int i = axis(Special::cluster_ctaid_x) % 3;
    if (which <= Special::cluster_ctaid_z) return block_.position()[i] % launch.cluster[i];
    if (which <= Special::cluster_nctaid_z) return launch.cluster[i];
    return (which <= Special::clusterid_z ? block_.position() : launch.grid)[i] / launch.cluster[i];
  }
  const Mask self = kLaneBits[lane];
  switch (which) {
    case Special::laneid: return lane;
    case Special::warpid: return index_;
    case Special::lanemask_eq: return self;
    case Special::lanemask_lt: return self - 1;
    case Special::lanemask_le: return self | (self - 1);
    case Special::lanemask_gt: return ~(self | (self - 1));
    case Special::lanemask_ge: return ~(self - 1);
    case Special::dynamic_smem_size: return launch.dynamic_shared_bytes;
    case Special::cluster_ctarank: return block_.rank();
    case Special::cluster_nctarank: return launch.cluster_blocks();
    case Special::static_smem_base: return block_.shared().base();
    default: return block_.shared().base() + kernel_.static_shared_bytes;
  }
}

std::byte* Warp::local_memory(int lane) { return local_.data() + size_t{kernel_.local_bytes} * lane; }

void Warp::release(Clock& clock) {
  clock.join(known_);
  clock.times[agent_] = ++time_;
}

void Warp::meet(Clock& clock) {
  clock.met.resize(known_.times.size());
  clock.met[agent_] = ++time_;
}

void Warp::run() {
  const uint64_t turn_end = loops_ + kLoopsInTurn;
  yielded_ = false;
  while (alive_ != 0 && !waiting && !yielded_ && loops_ < turn_end) {
    if (paths_.size() == 1) run_straight();
    bool stepped = false;
    for (size_t i = 0; !stepped && i < paths_.size(); ++i) stepped = step(latest_first_ ? paths_.size() - 1 - i : i);
    if (!stepped) meet_across_instructions();
  }
  if (!yielded_) block_.note_progress();
  // A lane may be spinning on another lane of this warp.
  latest_first_ = !waiting && !latest_first_ && paths_.size() > 1;
  if (loops_ > kMostLoops) {
    fault(FaultKind::deadlock, first_lane(alive_),
          "still looping after {} iterations; blocks of different clusters run one at a time", loops_);
  }
}

Mask Warp::enabled(const Instruction& instruction, Mask lanes) {
  return instruction.guard ? lanes & lanes_where(*instruction.guard) : lanes;
}

/// The lanes that must be present for `lanes` to run an instruction at which lanes meet.
Mask Warp::expected(const Instruction& instruction, Mask lanes) {
  if (!instruction.members) return alive_;
  const uint32_t* members = row<uint32_t>(*instruction.members);
  Mask all = 0;
  Mask strangers = 0;
  for (int lane = 0; lane < kLanes; ++lane) {
    const Mask self = lanes & kLaneBits[lane];
    all |= members[lane] & -static_cast<Mask>(self != 0);
    strangers |= self & ~members[lane];
  }
  if (strangers != 0) {
    const int lane = first_lane(strangers);
    fault(FaultKind::divergent_barrier, lane, "lane {} is not in its own member mask {:#010x}", lane, members[lane]);
  }
  return all & alive_;
}

/// An instruction is issued, and counted, even if its guard leaves no lane.
inline void Warp::execute(const Instruction& instruction, Mask lanes) {
  if (lanes != 0) {
    if (kernel_.has_products) product_registers.use(instruction.narrow_rows, first_lane(lanes));
    instruction.action->run(*this, lanes);
  }
  if (counters_) counters_->retire(instruction_);
}

/// The common case: all lanes together, up to the next instruction that may part them.
void Warp::run_straight() {
  const Instruction* code = kernel_.code.data();
  for (instruction_ = paths_[0].next; !code[instruction_].steers; ++instruction_) {
    const Instruction& instruction = code[instruction_];
    const Mask lanes = enabled(instruction, alive_);
    if (lanes != 0 && instruction.meeting != Meeting::none && (expected(instruction, lanes) & ~lanes) != 0) break;
    execute(instruction, lanes);
  }
  paths_[0].next = instruction_;
}

/// Moves some lanes of a path on by one instruction, unless they wait for others.
bool Warp::step(size_t path) {
  const auto [next, present] = paths_[path];
  instruction_ = next;
  const Instruction& instruction = kernel_.code[next];
  const Mask lanes = enabled(instruction, present);
  if (lanes != 0 && instruction.meeting != Meeting::none && (expected(instruction, lanes) & ~lanes) != 0) {
    if (lanes != present) move(present & ~lanes, next + 1);
    return lanes != present;
  }
  move(present, next + 1);
  execute(instruction, lanes);
  return true;
}

/// Every path is waiting. That is legal only at copies of a barrier that is not `.aligned`.
void Warp::meet_across_instructions() {
  for (const Path& first : paths_) {
    instruction_ = first.next;
    const Instruction& instruction = kernel_.code[first.next];
    const Mask wanted = expected(instruction, first.lanes);
    std::vector<Path> met;
    Mask lanes = 0;
    for (const Path& path : paths_) {
      if (kernel_.code[path.next].meeting != Meeting::same_opcode || (path.lanes & wanted) == 0 ||
          kernel_.listings[path.next].opcode != kernel_.listings[first.next].opcode) {
        continue;
      }
      met.push_back(path);
      lanes |= path.lanes;
    }
    if ((wanted & ~lanes) != 0) continue;
    const Mask leaders = first.lanes;
    for (const Path& path : met) move(path.lanes, path.next + 1);
    return execute(instruction, leaders);
  }
  instruction_ = paths_[0].next;
  fault(FaultKind::divergent_barrier, first_lane(paths_[0].lanes),
        "lanes {:#010x} of the warp wait here, and lanes {:#010x} at {}", paths_[0].lanes, paths_[1].lanes,
        kernel_.listings[paths_[1].next].describe());
}

void Warp::move(Mask lanes, uint32_t next) {
  if (lanes == alive_ && paths_.size() == 1) {
    paths_[0].next = next;
    return;
  }
  for (Path& path : paths_) path.lanes &= ~lanes;
  auto place = std::ranges::lower_bound(paths_, next, {}, &Path::next);
  if (place == paths_.end() || place->next != next) place = paths_.insert(place, {next, 0});
  place->lanes |= lanes;
  std::erase_if(paths_, [](const Path& path) { return path.lanes == 0; });
}

void Warp::jump(Mask lanes, uint32_t label) {
  const uint32_t target = kernel_.labels[label];
  if (target <= instruction_) ++loops_;
  move(lanes, target);
}

void Warp::exit(Mask lanes) {
  alive_ &= ~lanes;
  for (Path& path : paths_) path.lanes &= alive_;
  std::erase_if(paths_, [](const Path& path) { return path.lanes == 0; });
  if (alive_ == 0) block_.leave(*this);
}

}  // namespace autosp::sim
