// Communicators whose ranks are in several processes.

#include <chrono>
#include <deque>
#include <future>
#include <random>
#include <string_view>

#include "tests/simulator/gpu.h"
#include "tests/simulator/process.h"
#include "tests/support/catch.h"

namespace autosp::testing {
namespace {

using Texts = std::vector<std::string>;
using namespace std::chrono_literals;

constexpr size_t kPiece = 30000;  // More than a pipe holds.
constexpr size_t kCount = 4 * kPiece;

struct Member {
  int index;
  ncclComm_t world = nullptr;
  CUstream stream = new_stream();
  float* data = nullptr;

  std::string sum(size_t count) const {
    accepted(ncclAllReduce(data, data, count, ncclFloat, ncclSum, world, stream));
    return digest();
  }

  std::string digest() const {
    ok(cuStreamSynchronize(stream));
    const auto bytes = download<char>(reinterpret_cast<CUdeviceptr>(data), kCount * sizeof(float));
    return fmt::format("{:x} ", std::hash<std::string_view>()({bytes.data(), bytes.size()}));
  }
};

using Body = std::function<std::string(const Member&)>;

std::string run_member(int index, int ranks, const ncclUniqueId& id, const Body& body) {
  std::mt19937 random(index);  // NOLINT(bugprone-random-generator-seed)
  std::vector<float> values(kCount);
  for (float& value : values) value = std::uniform_real_distribution<float>(-1, 1)(random);
  Member member{index};
  member.data = reinterpret_cast<float*>(upload(values));
  accepted(ncclCommInitRank(&member.world, ranks, id, index));
  return body(member);
}

/// Processes with a temporary folder of their own, and an id that yet another process has made.
class Job {
 public:
  Job() {
    const auto make_id = [] {
      ncclUniqueId id;
      accepted(ncclGetUniqueId(&id));
      return std::string(id.internal, sizeof id.internal);
    };
    ForkedProcess(make_id).result().copy(id_.internal, sizeof id_.internal);
  }

  /// Starts a process with a thread for each of `own`. Its result is a line for each.
  ForkedProcess& start(const std::vector<int>& own, int ranks, const Body& body,
                       const std::map<std::string, std::string>& settings = {}) {
    return processes_.emplace_back([&] {
      setenv("TMPDIR", folder_.path().c_str(), 1);
      const Machine machine(settings, static_cast<int>(own.size()));
      std::vector<std::future<std::string>> threads(own.size());
      for (int device = 0; device < std::ssize(own); ++device) {
        threads[device] = std::async(std::launch::async, [&, device] {
          machine.use(device);
          return run_member(own[device], ranks, id_, body);
        });
      }
      std::string lines;
      for (auto& thread : threads) lines += thread.get() + "\n";
      return lines;
    });
  }

  Texts results() {
    Texts texts;
    for (ForkedProcess& process : processes_) texts.push_back(process.result());
    return texts;
  }

  bool left_nothing() const { return std::filesystem::is_empty(folder_.path()); }

 private:
  TemporaryFolder folder_;
  ncclUniqueId id_{};
  std::deque<ForkedProcess> processes_;
};

std::string every_collective(const Member& m) {
  float* own = m.data + m.index * kPiece;
  accepted(ncclReduceScatter(m.data, own, kPiece, ncclFloat, ncclSum, m.world, m.stream));
  std::string digests = m.digest();
  accepted(ncclGroupStart());
  for (int peer = 0; peer < 4; ++peer) {
    accepted(ncclSend(m.data + peer * 100, 100, ncclFloat, peer, m.world, m.stream));
    accepted(ncclRecv(m.data + kPiece + peer * 100, 100, ncclFloat, peer, m.world, m.stream));
  }
  accepted(ncclGroupEnd());
  accepted(ncclBroadcast(m.data + 500, m.data, 7, ncclFloat, 2, m.world, m.stream));
  accepted(ncclReduce(m.data, m.data, 2 * kPiece, ncclFloat, ncclAvg, 1, m.world, m.stream));
  digests += m.digest() + m.sum(0) + m.sum(3 * kPiece);
  accepted(ncclAllGather(own, m.data, kPiece, ncclFloat, m.world, m.stream));
  digests += m.digest();
  accepted(ncclCommDestroy(m.world));
  return fmt::format("rank {}: {}", m.index, digests);
}

TEST_CASE("processes: collectives give the same bits however the ranks are spread, and leave no file") {
  Job together;
  const std::string expected = together.start({0, 1, 2, 3}, 4, every_collective).result();
  REQUIRE_THAT(expected, mentions("rank 3: "));
  CHECK(together.left_nothing());
  using Layout = std::vector<std::vector<int>>;
  for (const Layout& layout : {Layout{{0, 1}, {2, 3}}, Layout{{0}, {1}, {2}, {3}}, Layout{{0}, {1, 2, 3}}}) {
    Job job;
    for (const auto& own : layout) job.start(own, 4, every_collective, {{"SEED", std::to_string(own[0])}});
    std::string lines;
    for (const std::string& text : job.results()) lines += text;
    CHECK(lines == expected);
    CHECK(job.left_nothing());
  }
}

TEST_CASE("processes: a collective finishes although the other process does not wait for it") {
  Job job;
  job.start({1}, 2, [](const Member& m) -> std::string {
    for (int i = 0; i < 2; ++i) accepted(ncclAllReduce(m.data, m.data, kCount, ncclFloat, ncclSum, m.world, m.stream));
    for (;;) pause();
  });
  const auto twice = [](const Member& m) {
    m.sum(kCount);
    return m.sum(kCount) + "done";
  };
  CHECK_THAT(job.start({0}, 2, twice).result(), mentions("done"));
}

TEST_CASE("processes: all are told of a mismatch") {
  Job calls;
  for (const std::vector<int>& own : {std::vector{0, 1}, {2}, {3}})
    calls.start(own, 4, [](const Member& m) { return m.sum(m.index == 2 ? 5 : kCount); });
  for (const std::string& text : calls.results()) CHECK_THAT(text, mentions("mismatch") && mentions("5 x f32"));

  Job sizes;
  for (const int rank : {0, 1}) sizes.start({rank}, 2 + rank, &Member::digest);
  for (const std::string& text : sizes.results()) CHECK_THAT(text, mentions("mismatch") && mentions("ranks"));

  Job twins;
  for (int i = 0; i < 2; ++i) twins.start({0}, 2, &Member::digest);
  for (const std::string& text : twins.results()) CHECK_THAT(text, mentions("rank 0 has joined twice"));
}

TEST_CASE("processes: one that never comes is reported") {
  Job job;
  CHECK_THAT(job.start({0, 2}, 3, &Member::digest, {{"TIMEOUT", "1"}}).result(),
             mentions("rank 1 has not called ncclCommInitRank"));
  CHECK(job.left_nothing());
}

TEST_CASE("processes: a collective whose peer has died or stopped hangs until it is aborted") {
  for (const int signal : {SIGKILL, SIGSTOP}) {
    Job job;
    job.start({1}, 2, [&](const Member&) { return std::to_string(raise(signal)); });
    const auto survivor = [](const Member& m) -> std::string {
      accepted(ncclAllReduce(m.data, m.data, kCount, ncclFloat, ncclSum, m.world, m.stream));
      auto waiting = std::async(std::launch::async, [&] { ok(cuStreamSynchronize(m.stream)); });
      if (waiting.wait_for(500ms) == std::future_status::timeout) accepted(ncclCommAbort(m.world));
      waiting.get();
      return "finished";
    };
    CHECK_THAT(job.start({0}, 2, survivor).result(), mentions("rank 0 has called ncclCommAbort"));
  }
}

TEST_CASE("processes: a link that is down hangs both, and tells only its own") {
  Job job;
  const auto body = [](const Member& m) {
    m.sum(1);
    accepted(ncclAllReduce(m.data, m.data, 1, ncclFloat, ncclSum, m.world, m.stream));
    auto waiting = std::async(std::launch::async, [&] { cuStreamSynchronize(m.stream); });
    const bool hangs = waiting.wait_for(500ms) == std::future_status::timeout;
    ncclResult_t state = ncclSuccess;
    accepted(ncclCommGetAsyncError(m.world, &state));
    accepted(ncclCommAbort(m.world));
    return fmt::format("{}, {}", hangs ? "hangs" : "ends", ncclGetErrorString(state));
  };
  job.start({0}, 2, body);
  job.start({1}, 2, body, {{"LINK_DOWN", "0:2"}});
  CHECK(job.results() == Texts{"hangs, no error\n", "hangs, another rank failed or left\n"});
}

}  // namespace
}  // namespace autosp::testing
