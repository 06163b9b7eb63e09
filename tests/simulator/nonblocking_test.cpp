// Communicators that do not block, asynchronous errors, and the rules of aborting.

#include <sys/resource.h>

#include "tests/simulator/process.h"
#include "tests/simulator/world.h"
#include "tests/support/catch.h"

namespace autosp::testing {
namespace {

using namespace std::chrono_literals;

/// What `body` says on stderr as it aborts its process, or "survived".
std::string last_words(const std::function<void()>& body) {
  const TemporaryFolder folder;
  const std::string result = ForkedProcess([&] {
                               const rlimit no_core = {0, 0};
                               setrlimit(RLIMIT_CORE, &no_core);
                               std::signal(SIGABRT, SIG_DFL);
                               if (!std::freopen((folder / "stderr").c_str(), "w", stderr)) return "no stderr";
                               std::setvbuf(stderr, nullptr, _IONBF, 0);
                               body();
                               return "survived";
                             }).result();
  return result == fmt::format("signal {}", SIGABRT) ? contents_of(folder / "stderr") : result;
}

TEST_CASE("non-blocking: a call is on its stream only once a poll has said so") {
  const World world(2, false);
  const World::Rank& own = world.ranks[0];
  const auto after_stream = [&] {
    ok(cuStreamSynchronize(own.stream));
    return download<float>(reinterpret_cast<CUdeviceptr>(own.data), 1)[0];
  };
  for (const World::Rank& rank : world.ranks) REQUIRE(rank.sum() == ncclInProgress);
  accepted(settled(world.ranks[1].communicator));
  CHECK(state_of(own.communicator) == ncclInProgress);
  CHECK(after_stream() == 1);
  CHECK(state_of(own.communicator) == ncclSuccess);
  CHECK(after_stream() == 3);
}

TEST_CASE("non-blocking: one that is in progress is refused, and after an error can only be aborted") {
  const World world(1, false);
  const World::Rank& rank = world.ranks[0];
  int count = 0;
  REQUIRE(rank.sum() == ncclInProgress);
  CHECK(ncclGroupStart() == ncclInvalidUsage);
  CHECK(ncclCommCount(rank.communicator, &count) == ncclInvalidArgument);
  CHECK(ncclCommDestroy(rank.communicator) == ncclInvalidArgument);
  CHECK_THROWS_WITH(accepted(rank.sum()), mentions("still in progress"));
  CHECK(settled(rank.communicator) == ncclInvalidArgument);
  CHECK(ncclCommDestroy(rank.communicator) == ncclInvalidArgument);
  CHECK(ncclCommAbort(rank.communicator) == ncclSuccess);
}

TEST_CASE("non-blocking: finalizing waits for the work, and happens once") {
  const World world(2, false);
  const World::Rank &first = world.ranks[0], &second = world.ranks[1];
  REQUIRE(first.sum() == ncclInProgress);
  accepted(settled(first.communicator));
  REQUIRE(ncclCommFinalize(first.communicator) == ncclInProgress);
  for (int i = 0; i < 5; ++i) CHECK(state_of(first.communicator) == ncclInProgress);
  REQUIRE(second.sum() == ncclInProgress);
  accepted(settled(second.communicator));
  CHECK(settled(first.communicator) == ncclSuccess);
  CHECK(ncclCommDestroy(second.communicator) == ncclSuccess);
  CHECK(ncclCommFinalize(first.communicator) == ncclInvalidArgument);
}

TEST_CASE("non-blocking: a bad configuration, and a group of both kinds, are refused") {
  const World world(1, true);
  ncclComm_t other = nullptr;
  ncclConfig_t zeroed{}, undecided = NCCL_CONFIG_INITIALIZER;
  CHECK(ncclCommInitRankConfig(&other, 1, new_id(), 0, &zeroed) == ncclInvalidArgument);
  CHECK(ncclCommInitRankConfig(&other, 1, new_id(), 0, &undecided) == ncclInvalidArgument);
  accepted(ncclGroupStart());
  CHECK(world.ranks[0].sum() == ncclSuccess);
  CHECK(init_rank(other, 1, new_id(), 0, false) == ncclInvalidArgument);
  CHECK(ncclGroupEnd() == ncclInvalidArgument);
}

TEST_CASE("non-blocking: polls find the ranks of another process, and a wait for them can be aborted") {
  const TemporaryFolder folder;
  const ncclUniqueId id = new_id(), lonely = new_id();
  const auto body = [&](int rank) {
    setenv("TMPDIR", folder.path().c_str(), 1);
    const Machine machine;
    ncclComm_t communicator = nullptr;
    if (rank == 0) {
      init_rank(communicator, 2, lonely, 0, false);
      for (int i = 0; i < 5; ++i) {
        if (state_of(communicator) != ncclInProgress) return "did not wait";
      }
      accepted(ncclCommAbort(communicator));
    }
    if (init_rank(communicator, 2, id, rank, false) != ncclInProgress) return "blocked";
    return ncclGetErrorString(settled(communicator));
  };
  ForkedProcess first([&] { return body(0); }), second([&] { return body(1); });
  CHECK(first.result() == "no error");
  CHECK(second.result() == "no error");
  CHECK(std::filesystem::is_empty(folder.path()));
}

TEST_CASE("polls: a kernel's fault is not NCCL's to report") {
  const World world(1, true);
  launch(load(module_around("trap;")), 1, 0);
  REQUIRE(cuCtxSynchronize() == CUDA_ERROR_LAUNCH_FAILED);
  CHECK(state_of(world.ranks[0].communicator) == ncclSuccess);
}

TEST_CASE("polls: a link that is down hangs every rank until the abort, and only its own poll tells") {
  const World world(2, false, {{"LINK_DOWN", "1:2"}, {"TIMEOUT", "0"}});
  world.sum();
  ok(cuStreamSynchronize(world.ranks[0].stream));
  CHECK(state_of(world.ranks[1].communicator) == ncclSuccess);
  world.sum();
  auto waiting = std::async(std::launch::async, [&] { return cuStreamSynchronize(world.ranks[0].stream); });
  CHECK(waiting.wait_for(700ms) == std::future_status::timeout);
  CHECK(cuStreamQuery(world.ranks[1].stream) == CUDA_ERROR_NOT_READY);
  CHECK(state_of(world.ranks[0].communicator) == ncclSuccess);
  CHECK(state_of(world.ranks[1].communicator) == ncclRemoteError);
  CHECK_THAT(ncclGetLastError(nullptr), mentions("the link of device 1 is down"));
  for (const World::Rank& rank : world.ranks) accepted(ncclCommAbort(rank.communicator));
  CHECK(waiting.get() != CUDA_SUCCESS);
}

TEST_CASE("aborting: beside another thread's call, it ends the process") {
  const auto abort_beside_destroy = [](bool blocking, int aborted) {
    return last_words([=] {
      static const World& world = *new World(2, blocking, {{"LINK_DOWN", "0:1"}});
      world.sum();
      outcome_of([] { ncclCommDestroy(world.ranks[0].communicator); });
      accepted(ncclCommAbort(world.ranks[aborted].communicator));
    });
  };
  CHECK_THAT(abort_beside_destroy(false, 0), mentions("while another thread is inside a call"));
  CHECK_THAT(abort_beside_destroy(true, 1), mentions("rank 1 of a blocking communicator"));
  CHECK(abort_beside_destroy(false, 1) == "survived");

  const TemporaryFolder folder;
  const auto abort_beside_init = [&] {
    setenv("TMPDIR", folder.path().c_str(), 1);
    static const Machine& machine = *new Machine;
    static ncclComm_t communicator = nullptr;
    outcome_of([] {
      machine.use(0);
      ncclCommInitRank(&communicator, 2, new_id(), 0);
    });
    ncclCommAbort(communicator);
  };
  CHECK_THAT(last_words(abort_beside_init), mentions("while another thread is inside a call"));
}

TEST_CASE("aborting: a poll after it uses freed memory, which ends the process") {
  const auto body = [] {
    const World world(1, false);
    accepted(ncclCommAbort(world.ranks[0].communicator));
    state_of(world.ranks[0].communicator);
  };
  CHECK_THAT(last_words(body), mentions("has freed it"));
}

}  // namespace
}  // namespace autosp::testing
