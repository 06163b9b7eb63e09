// What NCCL takes of a GPU's memory, and when.

#include "tests/simulator/world.h"
#include "tests/support/catch.h"

namespace autosp::testing {
namespace {

size_t used_mib() { return ((size_t{80} << 30) - free_bytes()) >> 20; }

TEST_CASE("NCCL's memory: it grows at each first use, for up to seven peers, and goes with the process's last rank") {
  const World world(9, true, {{"DEVICES", "9"}});
  CHECK(used_mib() == 512);
  for (int i = 0; i < 2; ++i) world.sum();
  CHECK(used_mib() == 1024);
  for (int i = 0; i < 2; ++i) world.all_to_all();
  CHECK(used_mib() == 4384);
  CHECK_THROWS_WITH(allocate(size_t{76} << 30), mentions("out of memory"));
  for (int rank = 0; rank < 8; ++rank) accepted(ncclCommDestroy(world.ranks[rank].communicator));
  CHECK(used_mib() == 4384);
  accepted(ncclCommAbort(world.ranks[8].communicator));
  CHECK(used_mib() == 0);
}

TEST_CASE("NCCL's memory: a call fails if it does not fit, unless it is alone or not counted") {
  const auto run = [](int ranks, bool blocking, size_t mib, const char* counted = "1") {
    const World world(ranks, blocking, {{"MEMORY", std::to_string(mib << 20)}, {"NCCL_MEMORY", counted}});
    world.sum();
    world.all_to_all();
  };
  for (const bool blocking : {true, false}) {
    for (const size_t mib : {600, 1400}) CHECK_THROWS_WITH(run(2, blocking, mib), mentions("out of memory"));
    CHECK_NOTHROW(run(2, blocking, 1505));
    CHECK_NOTHROW(run(1, blocking, 1));
    CHECK_NOTHROW(run(2, blocking, 1, "0"));
  }
  const Machine machine({{"MEMORY", "1000"}}, 1);
  ncclComm_t communicator = nullptr;
  CHECK(init_rank(communicator, 2, new_id(), 0, true) == ncclUnhandledCudaError);
  CHECK(init_rank(communicator, 2, new_id(), 0, false) == ncclInProgress);
  CHECK(settled(communicator) == ncclUnhandledCudaError);
}

}  // namespace
}  // namespace autosp::testing
