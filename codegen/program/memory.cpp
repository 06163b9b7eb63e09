#include "codegen/program/memory.h"

#include <algorithm>
#include <numeric>

#include "codegen/support/arena.h"

namespace autosp::codegen {
namespace {

using Kind = Buffer::Kind;

std::vector<LiveRange> live_ranges(const Program& program) {
  const int64_t end = std::ssize(program.steps);
  std::vector<LiveRange> ranges;
  ranges.reserve(program.buffers.size());
  for (const Buffer& buffer : program.buffers) {
    const bool lasting = buffer.kind == Kind::state || buffer.kind == Kind::input;
    ranges.push_back({buffer.bytes, lasting ? 0 : end, lasting || buffer.kind == Kind::result ? end : 0});
  }
  for (int64_t time = 0; time < end; ++time) {
    for (const BufferId buffer : buffers_of(program.steps[time])) {
      ranges[buffer].first = std::min(ranges[buffer].first, time);
      ranges[buffer].last = std::max(ranges[buffer].last, time);
    }
  }
  return ranges;
}

}  // namespace

void plan_memory(Program& program) {
  const Arena arena = pack(live_ranges(program), tile::kParameterAlignment);
  for (size_t i = 0; i < program.buffers.size(); ++i) program.buffers[i].offset = arena.offsets[i];
  program.arena_bytes = arena.bytes;
}

std::map<Kind, int64_t> memory_at_peak(const Program& program) {
  const std::vector<LiveRange> ranges = live_ranges(program);
  std::vector<int64_t> alive(program.steps.size() + 2);
  for (const LiveRange& range : ranges) {
    alive[range.first] += range.bytes;
    alive[range.last + 1] -= range.bytes;
  }
  std::partial_sum(alive.begin(), alive.end(), alive.begin());
  const int64_t peak = std::ranges::max_element(alive) - alive.begin();

  std::map<Kind, int64_t> bytes;
  for (size_t i = 0; i < ranges.size(); ++i) {
    if (ranges[i].first <= peak && peak <= ranges[i].last) bytes[program.buffers[i].kind] += ranges[i].bytes;
  }
  return bytes;
}

}  // namespace autosp::codegen
