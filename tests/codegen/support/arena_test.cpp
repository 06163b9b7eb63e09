#include "codegen/support/arena.h"

#include <random>

#include "tests/support/catch.h"

namespace autosp::codegen {
namespace {

TEST_CASE("buffers that are live together never overlap", "[arena]") {
  std::mt19937 random(GENERATE(1, 2, 3));
  std::vector<LiveRange> ranges(100);
  for (LiveRange& range : ranges) {
    range.bytes = static_cast<int64_t>(1 + random() % 1000);
    range.first = static_cast<int64_t>(random() % 50);
    range.last = range.first + static_cast<int64_t>(random() % 10);
  }
  const Arena arena = pack(ranges, 64);
  const auto end = [&](size_t i) { return arena.offsets[i] + ranges[i].bytes; };
  int clashes = 0;
  for (size_t i = 0; i < ranges.size(); ++i) {
    REQUIRE((arena.offsets[i] % 64 == 0 && end(i) <= arena.bytes));
    for (size_t j = 0; j < i; ++j) {
      const bool together = ranges[i].first <= ranges[j].last && ranges[j].first <= ranges[i].last;
      clashes += together && arena.offsets[i] < end(j) && arena.offsets[j] < end(i);
    }
  }
  CHECK(clashes == 0);
}

TEST_CASE("a chain of buffers takes the room of two", "[arena]") {
  CHECK(pack(std::vector<LiveRange>{{256, 0, 1}, {256, 1, 2}, {256, 2, 3}, {256, 3, 4}}, 256).bytes == 512);
}

}  // namespace
}  // namespace autosp::codegen
