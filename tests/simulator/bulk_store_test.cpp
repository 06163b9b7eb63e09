// Bulk stores and reductions from shared to global memory, beyond the corpus.

#include <numeric>

#include "tests/simulator/gpu.h"
#include "tests/support/catch.h"

namespace autosp::testing {
namespace {

using Words = std::vector<uint32_t>;

const std::string kWait = "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;";

/// Launches `body` with a tensor map as its data, once 32 threads have filled `tile` with the words 1 to 32.
void launch_on_tensor(const std::string& body, CUtensorMapDataType type, CUdeviceptr tensor,
                      const std::vector<cuuint64_t>& extents, const std::vector<cuuint32_t>& box) {
  std::vector<cuuint64_t> strides = {4 * extents[0]};
  for (size_t i = 1; i < extents.size(); ++i) strides.push_back(strides.back() * extents[i]);
  const std::vector<cuuint32_t> steps(extents.size(), 1);
  std::vector<CUtensorMap> map(1);
  ok(cuTensorMapEncodeTiled(map.data(), type, extents.size(), reinterpret_cast<void*>(tensor), extents.data(),
                            strides.data(), box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                            CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_L2_PROMOTION_NONE,
                            CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  const std::string fill =
      "add.u32 %r0, %t, 1; st.shared.b32 [%slot], %r0; fence.proxy.async; bar.sync 0; setp.ne.u32 %p0, %t, 0; @%p0 "
      "exit;";
  launch(load(module_around(fill + body + kWait, "sm_90")), 32, upload(map));
}

TEST_CASE("bulk reductions combine elements by their type") {
  struct Example {
    const char* operation;
    uint32_t old, operand, result;
  };
  const Example examples[] = {
      {"add.f32", 0x3f800001, 0x33800000, 0x3f800002},  // A tie.
      {"add.f32", 0x00800000, 0x00400000, 0x00800000},  // A subnormal operand.
      {"add.f32", 0x80c00000, 0x00800000, 0x80000000},  // A subnormal result.
      {"add.noftz.f16", 0x3c000001, 0x40000001, 0x42000002},
      {"add.noftz.bf16", 0x3f813f80, 0x3b803b80, 0x3f823f80},
      {"max.bf16", 0xbf804000, 0x3f803f80, 0x3f804000},
      {"add.u64", 0xffffffff, 1, 0},
      {"min.s32", 5, 0xfffffffe, 0xfffffffe},
      {"min.u32", 5, 0xfffffffe, 5},
      {"inc.u32", 7, 7, 0},
      {"xor.b32", 0xff00, 0x0ff0, 0xf0f0},
  };
  const Machine machine({{"ARCH", "sm_90"}}, 1);
  for (const auto& [operation, old, operand, result] : examples) {
    const std::string body = fmt::format(
        "st.shared.v4.b32 [tile], {{{}, 0, 0, 0}}; fence.proxy.async; createpolicy.fractional.L2::evict_last.b64 %d0;"
        "cp.reduce.async.bulk.global.shared::cta.bulk_group.L2::cache_hint.{} [%data], [tile], 16, %d0;",
        operand, operation);
    CAPTURE(operation, old);
    CHECK(transformed(module_around(body + kWait, "sm_90"), 1, Words{old, 0, 0, 0})[0] == result);
  }
}

TEST_CASE("a box of five dimensions is clipped at the tensor's bounds when it is stored or reduced") {
  const Machine machine({{"ARCH", "sm_90"}}, 1);
  for (const bool adds : {false, true}) {
    const CUdeviceptr tensor = upload(Words(4 * 2 * 3 * 2, 100));
    launch_on_tensor(fmt::format("cp.{}async.bulk.tensor.5d.global.shared::cta{}.tile.bulk_group"
                                 "[%data, {{0, 1, 1, 0, 1}}], [tile];",
                                 adds ? "reduce." : "", adds ? ".add" : ""),
                     CU_TENSOR_MAP_DATA_TYPE_UINT32, tensor, {4, 2, 3, 1, 2}, {4, 2, 2, 1, 2});
    // Rows 0 and 2 of the box are inside, as rows 9 and 11 of the tensor.
    Words expected(4 * 2 * 3 * 2, 100);
    std::iota(&expected[36], &expected[40], adds ? 101 : 1);
    std::iota(expected.begin() + 44, expected.end(), adds ? 109 : 9);
    CHECK(download<uint32_t>(tensor, expected.size()) == expected);
  }
}

TEST_CASE("a written box cannot start before its tensor, nor be reduced by an operation that its type lacks") {
  const auto report = [](const std::string& operation, int row) {
    const Machine machine({{"ARCH", "sm_90"}}, 1);
    launch_on_tensor(
        fmt::format("cp.reduce.async.bulk.tensor.2d.global.shared::cta.{}.bulk_group [%data, {{0, {}}}], [tile];",
                    operation, row),
        CU_TENSOR_MAP_DATA_TYPE_FLOAT32, allocate(32), {4, 2}, {4, 2});
    return text_of(cuCtxSynchronize());
  };
  CHECK(report("add", 5) == "no error");
  CHECK_THAT(report("add", -1), mentions("cannot start at coordinate -1"));
  CHECK_THAT(report("max", 0), mentions("a tensor of f32 cannot be reduced with .max"));
}

TEST_CASE("a block must not end while a bulk copy reads its shared memory") {
  const auto report = [](const std::string& ending) {
    const Machine machine({{"ARCH", "sm_90"}}, 1);
    const std::string store = "cp.async.bulk.global.shared::cta.bulk_group [%data], [tile], 16;";
    launch(load(module_around(store + ending, "sm_90")), 1, allocate(16));
    return text_of(cuCtxSynchronize());
  };
  CHECK(report(kWait) == "no error");
  for (const char* ending :
       {"", "cp.async.bulk.wait_group 0;", "cp.async.bulk.commit_group; cp.async.bulk.wait_group 1;"}) {
    CHECK_THAT(report(ending), mentions("the block ends with no cp.async.bulk.wait_group"));
  }
}

TEST_CASE("the planted defect changes the sign of what a bulk reduction adds") {
  const Machine machine({{"ARCH", "sm_90"}, {"DEFECT", "wrong::"}});
  const std::string body =
      "st.shared.v4.f32 [tile], {2.0, 2.0, 2.0, 2.0}; fence.proxy.async;"
      "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%data], [tile], 16;";
  CHECK(transformed(module_around(body + kWait, "sm_90"), 1, std::vector<float>(4))[3] < 0);
}

}  // namespace
}  // namespace autosp::testing
