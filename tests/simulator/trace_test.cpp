// AUTOSP_SIM_TRACE.

#include <fstream>

#include <linux/mempolicy.h>
#include <nlohmann/json.hpp>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/simulator/world.h"
#include "tests/support/catch.h"
#include "tests/support/files.h"

namespace autosp::testing {
namespace {

TEST_CASE("the trace has contexts, communicators, groups and pinned memory") {
  const TemporaryFolder folder;
  const World world(2, false, {{"TRACE", folder / "trace"}});
  world.all_to_all();
  void* pinned = nullptr;
  ok(cuMemAllocHost(&pinned, 100));
  bool has_policy = false;  // A sandbox may forbid one.
  std::thread([&] {
    const uint64_t nodes = 1;
    has_policy = syscall(SYS_set_mempolicy, MPOL_PREFERRED, &nodes, 64) == 0;
    world.machine.use(1);
    ok(cuMemAllocHost(&pinned, 200));
  }).join();

  nlohmann::json events, expected = nlohmann::json::parse(R"([
    {"event": "context", "device": 0},
    {"event": "context", "device": 1},
    {"event": "communicator", "device": 0, "ranks": 2, "blocking": false},
    {"event": "communicator", "device": 1, "ranks": 2, "blocking": false},
    {"event": "collective", "device": 0, "priority": 0},
    {"event": "collective", "device": 1, "priority": -1},
    {"event": "pin", "device": 0, "bytes": 100, "numa_node": -1},
    {"event": "pin", "device": 1, "bytes": 200}])");
  expected.back()["numa_node"] = has_policy ? 0 : -1;
  for (nlohmann::json& event : expected) event["pid"] = getpid();
  std::ifstream file(folder / "trace");
  for (std::string line; std::getline(file, line);) events.push_back(nlohmann::json::parse(line));
  CHECK(events.dump() == expected.dump());
}

}  // namespace
}  // namespace autosp::testing
