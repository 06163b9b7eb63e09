// Clusters: their launch, and the mistakes between their blocks, each beside the nearest thing that is legal.

#include <array>

#include "tests/simulator/gpu.h"
#include "tests/support/catch.h"

namespace autosp::testing {
namespace {

using Words = std::vector<uint32_t>;
using Size = std::array<unsigned, 3>;

CUfunction load_with(const std::string& directives, const std::string& body) {
  std::string ptx = module_around(body, "sm_90a");
  return load(ptx.insert(ptx.find('{'), directives));
}

CUresult launch_grid(CUfunction function, const Size& grid, unsigned threads, CUdeviceptr data) {
  void* arguments[] = {&data};
  return cuLaunchKernel(function, grid[0], grid[1], grid[2], threads, 1, 1, 0, nullptr, arguments, nullptr);
}

CUresult launch_clusters(CUfunction function, const Size& grid, const Size& cluster, CUdeviceptr data) {
  CUlaunchAttribute attribute{.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION};
  attribute.value.clusterDim = {cluster[0], cluster[1], cluster[2]};
  const CUlaunchConfig config{grid[0], grid[1], grid[2], 1, 1, 1, 0, nullptr, &attribute, 1};
  void* arguments[] = {&data};
  return cuLaunchKernelEx(&config, function, arguments, nullptr);
}

/// The report of clusters of two blocks, in either order. %p7 holds in the block of rank 0 and %p6 in thread 0; %r30 is
/// the other block's `tile`, and %r31 its %slot.
void check_report(const std::string& body, const std::string& expected, unsigned threads = 1, unsigned blocks = 2) {
  const std::string start =
      "mov.u32 %r29, %cluster_ctarank; setp.eq.u32 %p7, %r29, 0; setp.eq.u32 %p6, %t, 0; xor.b32 %r28, %r29, 1;"
      "mapa.shared::cluster.u32 %r30, tile, %r28; mapa.shared::cluster.u32 %r31, %slot, %r28;";
  for (const char* seed : {"0", "1"}) {
    const Machine machine({{"ARCH", "sm_90"}, {"SEED", seed}}, 1);
    ok(launch_grid(load_with(".reqnctapercluster 2", start + body), {blocks, 1, 1}, threads, upload(Words(64))));
    CAPTURE(body, seed);
    CHECK_THAT(text_of(cuCtxSynchronize()), mentions(expected));
  }
}

void check_legal(const std::string& body, unsigned threads = 1) { check_report(body, "no error", threads); }

const std::string kSync = "barrier.cluster.arrive; barrier.cluster.wait;";
const std::string kRelaxed = "barrier.cluster.arrive.relaxed; barrier.cluster.wait;";

TEST_CASE("each block knows its place in its cluster, and its cluster's in the grid") {
  std::string body =
      "mov.u32 %r0, %ctaid.z; mov.u32 %r1, %ctaid.y; mad.lo.u32 %r0, %r0, 2, %r1; mov.u32 %r1, %ctaid.x;"
      "mad.lo.u32 %r0, %r0, 6, %r1; mad.wide.u32 %d0, %r0, 56, %data;";
  int index = 0;
  const auto store = [&](const std::string& name) {
    body += fmt::format("mov.u32 %r0, %{}; st.global.b32 [%d0+{}], %r0;", name, 4 * index++);
  };
  for (const std::string name : {"cluster_ctaid", "cluster_nctaid", "clusterid", "nclusterid"}) {
    for (const char* axis : {".x", ".y", ".z"}) store(name + axis);
  }
  store("cluster_ctarank");
  store("cluster_nctarank");
  Words expected;
  for (uint32_t i = 0; i < 48; ++i) {
    const uint32_t x = i % 6, y = i / 6 % 2, z = i / 12;
    expected.insert(expected.end(), {x % 3, 0, z % 2, 3, 1, 2, x / 3, y, z / 2, 2, 2, 2, x % 3 + z % 2 * 3, 6});
  }
  const Machine machine({{"ARCH", "sm_90"}}, 1);
  const CUdeviceptr declared = upload(Words(expected.size())), asked = upload(Words(expected.size()));
  ok(launch_grid(load_with(".explicitcluster .reqnctapercluster 3, 1, 2", body), {6, 2, 4}, 1, declared));
  ok(launch_clusters(load_with("", body), {6, 2, 4}, {3, 1, 2}, asked));
  CHECK(download<uint32_t>(declared, expected.size()) == expected);
  CHECK(download<uint32_t>(asked, expected.size()) == expected);
}

TEST_CASE("a cluster must divide the grid, fit the GPU and be the one that the kernel declares") {
  const Machine machine({{"ARCH", "sm_90"}}, 1);
  const CUfunction pair = load_with(".reqnctapercluster 2", ""), any = load_with(".explicitcluster", "");
  CHECK(launch_grid(pair, {3, 1, 1}, 1, 0) == CUDA_ERROR_INVALID_CLUSTER_SIZE);
  CHECK(launch_clusters(pair, {4, 1, 1}, {2, 1, 1}, 0) == CUDA_SUCCESS);
  CHECK(launch_clusters(pair, {4, 1, 1}, {4, 1, 1}, 0) == CUDA_ERROR_INVALID_CLUSTER_SIZE);
  CHECK(launch_grid(any, {4, 1, 1}, 1, 0) == CUDA_ERROR_INVALID_CLUSTER_SIZE);
  CHECK(launch_clusters(any, {4, 4, 1}, {4, 2, 1}, 0) == CUDA_SUCCESS);
  CHECK(launch_clusters(any, {4, 4, 1}, {4, 4, 1}, 0) == CUDA_ERROR_INVALID_CLUSTER_SIZE);
  CHECK(launch_clusters(any, {4, 4, 1}, {4, 0, 1}, 0) == CUDA_ERROR_INVALID_CLUSTER_SIZE);
  CHECK(launch_clusters(load_with(".maxclusterrank 2", ""), {4, 1, 1}, {4, 1, 1}, 0) ==
        CUDA_ERROR_INVALID_CLUSTER_SIZE);
  CHECK_THROWS_WITH(load(module_around("mov.u32 %r0, %cluster_ctarank;")), mentions("not declared"));
}

TEST_CASE("another block's shared memory can be used only between two barriers of the cluster") {
  const std::string store = "st.shared::cluster.b32 [%r31], %t;", load = "ld.shared.b32 %r0, [%slot];";
  check_legal(kSync + store + kSync + load, 64);
  check_legal(kRelaxed + store + kRelaxed, 64);
  check_report(store + kSync, "before a barrier.cluster shows");
  check_report(kSync + "@%p7 " + store, "the cluster's block");
  check_report(kSync + "barrier.cluster.arrive; @%p7 " + store + "barrier.cluster.wait;", "the cluster's block");
  check_report(kSync + "@!%p7 exit;" + kSync +
                   "mov.u32 %r1, 0; poll: add.u32 %r1, %r1, 1; setp.lt.u32 %p0, %r1, 5000; @%p0 bra poll;" + store,
               "after the cluster's block 1 has ended");
  check_report(kSync + "mapa.shared::cluster.u32 %r31, %slot, 2;" + store + kSync, "in block 2 of a cluster of 2");
  check_report(kSync + "st.shared.b32 [%r31], 0;" + kSync, "out_of_bounds");
}

TEST_CASE("the cluster's barrier orders its blocks, unless it is relaxed and has no fence before it") {
  const std::string store = kSync + "st.shared::cluster.b32 [%r31], %t;", load = "ld.shared.b32 %r0, [%slot];" + kSync;
  check_report(store + "bar.sync 0;" + load, "shared_race", 64);
  check_report(store + kRelaxed + load, "shared_race", 64);
  check_report(store + "fence.acq_rel.cta;" + kRelaxed + load, "shared_race", 64);
  check_legal(store + "fence.acq_rel.cluster;" + kRelaxed + load, 64);
  check_legal("setp.ge.u32 %p0, %t, 32; @%p0 exit;" + store + kSync + load, 64);
  check_report("barrier.cluster.wait;", "no barrier.cluster.arrive before");
  check_report("barrier.cluster.arrive;" + kSync, "arrives again");
  check_report("@!%p7 bar.sync 1, 64;" + kSync, "waits here for ever");
}

TEST_CASE("the blocks of a cluster race in global memory as others do, but share a barrier and a scope") {
  const std::string store = "mov.u32 %r1, %ctaid.x; @%p7 st.global.b32 [%data], %r1;",
                    load = "@!%p7 ld.global.b32 %r0, [%data];";
  check_report(store + "bar.sync 0;" + load, "global_race");
  check_legal(store + kSync + load);
  check_report(store + kSync + load, "global_race", 1, 4);
  check_report("red.cta.global.add.u32 [%data], 1;", "global_race");
  check_legal("red.cluster.global.add.u32 [%data], 1;");
  check_report("red.cluster.global.add.u32 [%data], 1;", "global_race", 1, 4);
}

TEST_CASE("a multicast needs each block to be ready, to wait for it, and to have released what it overwrites") {
  const std::string init = "mbarrier.init.shared.b64 [tile+64], 1; mbarrier.init.shared.b64 [tile+72], 1;";
  const std::string expect = "mbarrier.arrive.expect_tx.shared.b64 _, [tile+64], 16;";
  const auto send = [](int mask) {
    return fmt::format(
        "@%p7 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
        "[tile], [%data], 16, [tile+64], {};",
        mask);
  };
  const auto wait = [](int offset, int parity) {
    return fmt::format("{{ poll: mbarrier.try_wait.parity.shared.b64 %p0, [tile+{}], {}; @!%p0 bra poll; }}", offset,
                       parity);
  };
  const std::string read = "ld.shared.b32 %r0, [tile]; fence.proxy.async;";
  const std::string first = init + kSync + expect + send(3) + wait(64, 0), second = expect + send(3) + wait(64, 1);
  const std::string release = "mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%r30+72];";
  check_legal(first + read + release + wait(72, 0) + second);
  check_report(first + release + read + wait(72, 0) + second, "shared_race");
  check_report(first + read + second, "shared_race");
  check_report(first + read + release, "the cluster's block");

  // The bytes come, and are polled for, before the block expects them.
  check_legal(init + kSync + send(3) + kSync + "mbarrier.test_wait.parity.shared.b64 %p0, [tile+64], 0; @%p0 trap;" +
              expect + wait(64, 0) + read);
  check_report(init + kSync + expect + send(2) + kSync + "@!%p7 " + read + wait(64, 0), "async_read");
  check_report(init + kSync + expect + send(2) + kSync, "the block ends without waiting");
  check_report(init + kSync + expect + send(1) + wait(64, 0), "deadlock");
  check_report(init + kSync + expect + send(5) + wait(64, 0), "in block 2 of a cluster of 2");
  check_report(kSync + init + expect + send(3) + wait(64, 0), "mbarrier");
  check_report(init + kRelaxed + expect + send(3) + wait(64, 0), "mbarrier.init");
  check_legal(init + "fence.mbarrier_init.release.cluster;" + kRelaxed + expect + send(3) + wait(64, 0));
  check_report(init + "barrier.cluster.arrive.relaxed; fence.mbarrier_init.release.cluster; barrier.cluster.wait;" +
                   expect + send(3) + wait(64, 0),
               "mbarrier.init");
}

}  // namespace
}  // namespace autosp::testing
