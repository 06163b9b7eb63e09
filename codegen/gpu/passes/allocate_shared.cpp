#include "codegen/gpu/passes/passes.h"
#include "codegen/support/arena.h"
#include "dsl/support/check.h"
#include "dsl/support/numbers.h"
#include "dsl/support/place.h"

namespace autosp::codegen::gpu {
namespace {

class Liveness {
 public:
  explicit Liveness(const Program& program) : program_(program) {
    for (const Buffer& buffer : program.buffers) ranges_.push_back({buffer.bytes(), INT64_MAX, 0});
    visit(program.steps);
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
      visit(step.body);
      // What was filled before a loop and is used in it must last for every iteration.
      for (LiveRange& range : ranges_) {
        if (range.first < start && range.last > start) range.last = now_;
      }
    }
  }

  const Program& program_;
  std::vector<LiveRange> ranges_;
  int64_t now_ = 0;
};

}  // namespace

void allocate_shared(Program& program, const Target& target) {
  const Arena arena = pack(Liveness(program).ranges(), kSharedAlignment);
  for (size_t i = 0; i < program.buffers.size(); ++i) program.buffers[i].offset = arena.offsets[i];
  program.mbarrier_offset = program.mbarriers.empty() ? arena.bytes : round_up(arena.bytes, kMbarrierBytes);
  program.shared_bytes = program.mbarrier_offset + std::ssize(program.mbarriers) * kMbarrierBytes;
  if (program.shared_bytes <= target.shared_bytes()) return;
  const Buffer& largest = *std::ranges::max_element(program.buffers, {}, &Buffer::bytes);
  input_error(
      "{}: kernel {} needs {} bytes of shared memory, {} of them for this tile, but sm_{} has {}. Use smaller "
      "tiles or fewer stages",
      place_of(largest.where), program.name, program.shared_bytes, largest.bytes(), target.arch, target.shared_bytes());
}

}  // namespace autosp::codegen::gpu
