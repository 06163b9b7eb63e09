// The counters, on access patterns whose cost the CUDA programming guide works out.

#include <sstream>

#include <nlohmann/json.hpp>

#include "tests/simulator/gpu.h"
#include "tests/support/catch.h"
#include "tests/support/files.h"

namespace autosp::testing {
namespace {

using Json = nlohmann::json;

/// What one block reports of `body`, on 8 KiB of data.
Json counters_of(const std::string& body, unsigned threads = 32) {
  const TemporaryFolder folder;
  const Machine machine({{"ARCH", "sm_90"}, {"COUNTERS", (folder / "counters").string()}});
  launch(load(module_around(body, "sm_90a", "8.7")), threads, allocate(8192));
  ok(cuCtxSynchronize());
  return Json::parse(contents_of(folder / "counters"));
}

/// %r9 and %d1 are `stride` bytes apart from lane to lane, in shared and in global memory.
Json strided(int stride, const std::string& access) {
  return counters_of(fmt::format(
      "mov.u32 %r9, tile; mad.lo.u32 %r9, %t, {0}, %r9; mad.wide.u32 %d1, %t, {0}, %data; {1}", stride, access));
}

TEST_CASE("bank conflicts are the extra wavefronts of each phase") {
  struct Case {
    const char* access;
    int stride, wavefronts, conflicts;
  };
  const Case cases[] = {
      {"ld.shared.b32 %r0, [%r9];", 0, 1, 0},
      {"ld.shared.b32 %r0, [%r9];", 4, 1, 0},
      {"ld.shared.b32 %r0, [%r9];", 8, 2, 1},
      {"ld.shared.b32 %r0, [%r9];", 128, 32, 31},
      {"ld.shared.b32 %r0, [%r9];", 132, 1, 0},
      {"st.shared.b16 [%r9], 0;", 2, 1, 0},
      {"st.shared.b64 [%r9], 0;", 8, 2, 0},
      {"st.shared.b64 [%r9], 0;", 16, 4, 2},
      {"red.shared.add.u32 [%r9], 1;", 8, 2, 1},
      {"ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r0, %r1, %r2, %r3}, [%r9];", 128, 32, 28},
      {"ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r0, %r1, %r2, %r3}, [%r9];", 144, 4, 0},
      {"stmatrix.sync.aligned.m8n8.x2.shared.b16 [%r9], {%r0, %r1};", 32, 4, 2},
      {"stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%r9], {%r0, %r1, %r2, %r3};", 128, 32, 28},
      {"stmatrix.sync.aligned.m8n8.x1.trans.shared.b16 [%r9], {%r0};", 144, 1, 0},
      {"cp.async.cg.shared.global [%r9], [%data], 16;", 16, 4, 0},
      {"cp.async.cg.shared.global [%r9], [%data], 16;", 64, 16, 12},
  };
  for (const auto& [access, stride, wavefronts, conflicts] : cases) {
    CAPTURE(access, stride);
    const Json counters = strided(stride, access);
    CHECK(counters.at("shared_wavefronts") == wavefronts);
    CHECK(counters.at("bank_conflicts") == conflicts);
  }
}

TEST_CASE("a warp instruction pays for each sector once") {
  struct Case {
    const char* access;
    int stride, sectors, bytes;
  };
  const Case cases[] = {
      {"ld.global.b32 %r0, [%d1];", 0, 1, 4},
      {"ld.global.b32 %r0, [%d1];", 4, 4, 128},
      {"ld.global.b32 %r0, [%d1+4];", 4, 5, 128},
      {"st.global.b32 [%d1], 0;", 64, 32, 128},
      {"red.global.add.u32 [%d1], 1;", 4, 4, 128},
      {"cp.async.cg.shared.global [%r9], [%d1], 16;", 16, 16, 512},
      {"cp.async.cg.shared.global [%r9], [%d1], 16, 0;", 16, 0, 0},
      {"cp.async.bulk.global.shared::cta.bulk_group [%d1], [%r9], 64;"
       "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;",
       64, 64, 2048},
  };
  for (const auto& [access, stride, sectors, bytes] : cases) {
    CAPTURE(access, stride);
    const Json counters = strided(stride, access);
    CHECK(counters.at("global_sectors") == sectors);
    CHECK(counters.at("global_bytes") == bytes);
  }
}

TEST_CASE("global atomics and bulk reductions are counted apart, for each thread") {
  const Json counters = strided(
      16,
      "red.global.add.v4.f32 [%d1], {%r0, %r1, %r2, %r3}; atom.add.u32 %r0, [%d1], 1; red.shared.add.u32 [%r9+512], 1;"
      "setp.lt.u32 %p0, %t, 3; @%p0 cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%d1], [tile], 64;"
      "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;");
  CHECK(counters.at("global_atomics") == 64);
  CHECK(counters.at("bulk_reductions") == 3);
}

TEST_CASE("instructions are counted for each warp and line") {
  const Json counters = counters_of(
      "mov.u32 %r0, 0;\nagain: add.u32 %r0, %r0, 1;\nsetp.lt.u32 %p0, %r0, 5;\n@%p0 bra again;\n@%p0 trap;", 96);
  std::map<int, int> by_line;
  int total = 0;
  for (const Json& line : counters.at("lines")) {
    by_line[line.at("line").get<int>()] += line.at("instructions").get<int>();
    total += line.at("instructions").get<int>();
  }
  CHECK(std::vector{by_line[9], by_line[10], by_line[11], by_line[12], by_line[13]} == std::vector{3, 15, 15, 15, 3});
  CHECK(counters.at("instructions") == total);
  CHECK(counters.at("kernel") == "kernel");
}

TEST_CASE("each launch appends a line, to a file that must be writable") {
  const TemporaryFolder folder;
  CHECK_THROWS_WITH(Machine({{"COUNTERS", (folder / "absent/counters").string()}}, 1), mentions("AUTOSP_SIM_COUNTERS"));
  const Machine machine({{"COUNTERS", (folder / "counters").string()}}, 1);
  for (const unsigned threads : {32, 64}) launch(load(module_around("")), threads, 0);
  ok(cuCtxSynchronize());
  std::istringstream text(contents_of(folder / "counters"));
  std::vector<int> threads;
  for (std::string line; std::getline(text, line);) threads.push_back(Json::parse(line).at("block").at(0));
  CHECK(threads == std::vector{32, 64});
}

}  // namespace
}  // namespace autosp::testing
