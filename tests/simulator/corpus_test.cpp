// autosp-sim on the PTX that Triton and nvcc wrote: as it is, and with its synchronization taken out.

#include <array>
#include <cstdlib>

#include <fmt/core.h>
#include <sys/wait.h>

#include "tests/support/catch.h"
#include "tests/support/files.h"

namespace autosp::testing {
namespace {

namespace fs = std::filesystem;

struct Outcome {
  int status;
  std::string output;
};

fs::path corpus() { return source_dir() / "tests/simulator/ptx/corpus"; }

Outcome simulate(const fs::path& folder, const std::string& environment = "") {
  const TemporaryFolder scratch;
  const std::string command =
      fmt::format("{} '{}' '{}' > '{}' 2>&1", environment, (binary_dir() / "bin/autosp-sim").string(), folder.string(),
                  (scratch / "output").string());
  const int status = std::system(command.c_str());  // NOLINT(bugprone-command-processor)
  return {WEXITSTATUS(status), contents_of(scratch / "output")};
}

/// Runs a case with every `from` in one of its files replaced by `to`.
Outcome simulate_edited(const std::string& name, const std::string& file, const std::string& from,
                        const std::string& to, const std::string& environment = "") {
  const TemporaryFolder copy;
  fs::copy(corpus() / name, copy.path());
  std::string text = contents_of(copy / file);
  REQUIRE_THAT(text, mentions(from));
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size())
    text.replace(at, from.size(), to);
  copy.write(file, text);
  return simulate(copy.path(), environment);
}

TEST_CASE("every case of the PTX corpus passes, with warps and blocks in either order") {
  int cases = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(corpus())) {
    for (const char* environment : {"AUTOSP_SIM_SEED=0", "AUTOSP_SIM_SEED=1"}) {
      const Outcome outcome = simulate(entry.path(), environment);
      CAPTURE(entry.path(), environment, outcome.output);
      CHECK(outcome.status == 0);
    }
    ++cases;
  }
  CHECK(cases >= 39);
}

TEST_CASE("corpus kernels are flagged once a wait or a barrier is taken out") {
  struct Edit {
    const char *name, *from, *to, *report;
  };
  const Edit edits[] = {
      {"sm80_softmax", "bar.sync", "// ", "shared_race in kernel softmax"},
      {"sm80_matmul_bf16_nn", "bar.sync", "// ", "in kernel matmul"},
      {"sm80_matmul_bf16_nt", "cp.async.wait_group", "// ", "async_read in kernel matmul"},
      {"sm80_attention", "cp.async.commit_group", "// ", "before the wait for the asynchronous operation"},
      {"sm90_attention", "wgmma.wait_group", "// ", "it uses an accumulator before"},
      {"sm90_tma_nt", "mbarrier.try_wait.parity.shared.b64 complete,", "mov.pred complete, 1; //", "async_read"},
      {"sm90_tma_nt", "5120;", "5136;", "deadlock"},
      {"sm90_tma_nt", "5120;", "4096;", "async_read"},
      {"sm90_tma_specialised", "@%p8 mbarrier.arrive.shared", "// ", "deadlock"},
      {"sm90_tma_specialised", "mbarrier.try_wait.parity.shared.b64 complete, [%r18]", "mov.pred complete, 1; //",
       "in kernel"},
  };
  for (const Edit& edit : edits) {
    CAPTURE(edit.name, edit.from);
    const Outcome outcome = simulate_edited(edit.name, "kernel.ptx", edit.from, edit.to);
    CHECK(outcome.status == 1);
    CHECK_THAT(outcome.output, mentions(edit.report));
  }
}

/// A case has all its fences, and each edit (from, to, report) makes a fault in either order of its warps.
void check_needs(const char* name, std::initializer_list<std::array<const char*, 3>> edits) {
  for (const char* environment : {"AUTOSP_SIM_FENCES=1", "AUTOSP_SIM_FENCES=1 AUTOSP_SIM_SEED=1"}) {
    CHECK(simulate(corpus() / name, environment).status == 0);
    for (const auto& [from, to, report] : edits) {
      CAPTURE(from, environment);
      CHECK_THAT(simulate_edited(name, "kernel.ptx", from, to, environment).output, mentions(report));
    }
  }
}

TEST_CASE("a buffer that one warp copies out for others needs the fence, the wait and both hand-overs") {
  check_needs("sm90_hand_over",
              {
                  {"fence.proxy.async", "// ", "missing_fence"},
                  {"cp.async.bulk.wait_group.read 0", "cp.async.bulk.wait_group.read 1", "before the wait"},
                  {"bar.sync 1,", "bar.arrive 1,", "shared_race"},
                  {"bar.sync 2,", "bar.arrive 2,", "shared_race"},
                  {"mbarrier.try_wait.parity.shared::cta.b64  P_OUT,", "mov.pred P_OUT, 1; //", "shared_race"},
              });
}

TEST_CASE("a multicast pipeline needs its start, its fences and both blocks' releases") {
  check_needs("sm90_cluster_multicast",
              {
                  {"fence.mbarrier_init", "// ", "mbarrier.init"},
                  {"barrier.cluster.wait.aligned", "bar.sync 0", "before a barrier.cluster shows"},
                  {"fence.proxy.async", "// ", "missing_fence"},
                  {"mbarrier.arrive.shared::cluster",
                   ".reg .b32 own; mov.u32 own, %cluster_ctarank; mapa.shared::cluster.u32 remote, remote, own; "
                   "mbarrier.arrive.shared::cluster",
                   "shared_race"},
              });
}

TEST_CASE("autosp-sim excuses the corpus's missing fences unless it is told not to") {
  const Outcome outcome = simulate(corpus() / "sm90_matmul_nn_swizzle128", "AUTOSP_SIM_FENCES=1");
  CHECK(outcome.status == 1);
  CHECK_THAT(outcome.output, mentions("missing_fence in kernel matmul"));
}

TEST_CASE("autosp-sim exits with 1 on a wrong result, or on a fault other than the expected one") {
  const Outcome wrong = simulate_edited("repaired_misaligned", "kernel.ptx", "add.f32", "sub.f32");
  CHECK(wrong.status == 1);
  CHECK_THAT(wrong.output, mentions("out[0] is"));
  CHECK(simulate_edited("fault_misaligned", "kernel.ptx", "+4]", "+16]").status == 1);
  CHECK(simulate_edited("fault_misaligned", "launch.json", "ld.global.v4", "st.global").status == 1);
  CHECK(simulate_edited("fault_misaligned", "launch.json", R"("kind": "misaligned")", R"("kind": "shared_race")")
            .status == 1);
}

TEST_CASE("autosp-sim exits with 2 on a case that is wrong, and names the file") {
  const auto refused = [](const Outcome& outcome, const std::string& text) {
    CHECK(outcome.status == 2);
    CHECK_THAT(outcome.output, mentions(text));
  };
  refused(simulate(corpus() / "absent"), "launch.json");
  refused(simulate_edited("sm80_softmax", "kernel.ptx", "ex2.approx", "ex3.approx"), "kernel.ptx: PTX line");
  refused(simulate_edited("sm80_softmax", "launch.json", "\"grid\"", "\"grit\""), "launch.json");
  refused(simulate_edited("sm80_softmax", "launch.json", "\"i32\"", "\"i31\""), "must be one of i32, i64, f32");
  refused(simulate(corpus() / "sm90_attention", "AUTOSP_SIM_ARCH=sm_120"), "sm_90a does not run on sm_120");
}

}  // namespace
}  // namespace autosp::testing
