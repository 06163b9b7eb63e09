#include "codegen/gpu/passes/passes.h"
#include "codegen/support/arena.h"
#include "dsl/support/check.h"
#include "dsl/support/place.h"

namespace autosp::codegen::gpu {
namespace {

class Liveness {
 public:
  explicit Liveness(const Program& program) : program_(program) {
    for (const Buffer& buffer : program.buffers) ranges_.push_back({buffer.bytes(), INT64_MAX, 0});
    visit(program.steps());
    // TMA fills a slot well ahead of the first role, and another role may empty one long after it.
    for (size_t i = 0; i < ranges_.size(); ++i) {
      if (!program.buffers[i].channel) continue;
      const Channel& channel = program.channels[*program.buffers[i].channel];
      if (channel.by_tma) ranges_[i].first = 0;
      if (channel.receiver != 0) ranges_[i].last = now_;
    }
  }

  const std::vector<LiveRange>& ranges() const { return ranges_; }

 private:
  void touch(const std::vector<Id>& ids) {
    for (const Id id : ids) {
      if (const auto buffer = program_.places[id].buffer) {
        ranges_[*buffer].first = std::min(ranges_[*buffer].first, now_);
        ranges_[*buffer].last = now_;
      }
    }
  }

  void visit(const std::vector<Step>& steps) {
    for (const Step& step : steps) {
      const int64_t start = ++now_;
      touch(step.operands);
      touch(step.results);
      // TMA writes a slot even if nothing reads it.
      for (size_t i = 0; i < ranges_.size() && step.action == Action::await; ++i) {
        if (program_.buffers[i].channel == step.channel) ranges_[i].last = now_;
      }
      visit(step.body);
      // What a loop uses must last for every iteration, if it was filled before the loop or by another role.
      for (size_t i = 0; i < ranges_.size(); ++i) {
        const bool outlives = ranges_[i].first < start || program_.buffers[i].channel;
        if (outlives && ranges_[i].last > start) ranges_[i].last = now_;
        if (program_.buffers[i].channel && ranges_[i].last > start)
          ranges_[i].first = std::min(ranges_[i].first, start);
      }
    }
  }

  const Program& program_;
  std::vector<LiveRange> ranges_;
  int64_t now_ = 0;
};

}  // namespace

void allocate_shared(Program& program) {
  const Arena arena = pack(Liveness(program).ranges(), kSharedAlignment);
  for (size_t i = 0; i < program.buffers.size(); ++i) program.buffers[i].offset = arena.offsets[i];
  program.shared_bytes = program.mbarrier_offset = arena.bytes;
  for (const Channel& channel : program.channels) program.shared_bytes += 2 * channel.slots * kMbarrierBytes;
}

void check_shared(const Program& program, const Target& target) {
  if (program.shared_bytes <= target.shared_bytes()) return;
  const Buffer& largest = *std::ranges::max_element(program.buffers, {}, &Buffer::bytes);
  input_error(
      "{}: kernel {} needs {} bytes of shared memory, {} of them for this tile, but sm_{} has {}. Use smaller "
      "tiles or fewer stages",
      place_of(largest.where), program.name, program.shared_bytes, largest.bytes(), target.arch, target.shared_bytes());
}

}  // namespace autosp::codegen::gpu
