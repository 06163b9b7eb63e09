// The settings that make the machine old, crowded or broken.

#include "tests/simulator/gpu.h"
#include "tests/simulator/process.h"
#include "tests/support/catch.h"

namespace autosp::testing {
namespace {

TEST_CASE("mishaps: the GPU and the driver can be old, and memory taken") {
  const Machine machine({{"ARCH", "sm_75"}, {"DRIVER", "11080"}, {"MEMORY", "1000"}, {"MEMORY_TAKEN", "600"}});
  int version = 0, major = 0;
  size_t free = 0, total = 0;
  ok(cuDriverGetVersion(&version));
  ok(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0));
  ok(cuMemGetInfo(&free, &total));
  CHECK((version == 11080 && major == 7 && free == 400 && total == 1000));
  CHECK_THROWS_WITH(allocate(401), mentions("out of memory"));
  CHECK_THROWS_WITH(load(module_around("")), mentions("does not run on sm_75"));
}

TEST_CASE("mishaps: CUDA_VISIBLE_DEVICES counts on request, and renumbers the device that fails") {
  const auto seen = [](const char* list, const char* obeyed = "1") {
    const auto body = [&] {
      setenv("CUDA_VISIBLE_DEVICES", list, 1);
      const Machine machine({{"USE_VISIBLE_DEVICES", obeyed}, {"FAIL", "5:1"}});
      launch(load(module_around("")), 1, 0);
      ok(cuCtxSynchronize());
      int count = 0;
      ok(cuDeviceGetCount(&count));
      return std::to_string(count);
    };
    return ForkedProcess(body).result();
  };
  CHECK(seen("", "0") == "8");
  CHECK(seen("3,5") == "2");
  CHECK(seen("0,2,-1,1") == "2");
  CHECK(seen("7,8,1") == "1");
  CHECK_THAT(seen("5,3"), mentions("at launch 1 on device 0"));
  CHECK_THAT(seen(""), mentions("no device"));
  CHECK_THAT(seen("1,1"), mentions("twice"));
}

TEST_CASE("mishaps: a chosen launch of a chosen device fails, for good") {
  for (const char* wrong : {"1", "1:0", ":2", "1:2:3"}) {
    CHECK_THROWS_WITH(Machine({{"FAIL", wrong}}, 1), mentions("must be DEVICE:LAUNCH"));
  }
  const Machine machine({{"FAIL", "1:2"}}, 2);
  for (const int device : {0, 1}) {
    machine.use(device);
    CUfunction function = load(module_around(""));
    launch(function, 1, 0);
    CHECK(cuCtxSynchronize() == CUDA_SUCCESS);
    launch(function, 1, 0);
    CHECK(cuCtxSynchronize() == (device == 1 ? CUDA_ERROR_ECC_UNCORRECTABLE : CUDA_SUCCESS));
  }
  CHECK_THROWS_WITH(allocate(4), mentions("AUTOSP_SIM_FAIL"));
}

TEST_CASE("mishaps: a launch can stall, and ncclCommAbort can hang") {
  const auto body = [] {
    // Never released, which would hang too.
    static const auto& machine = *new Machine({{"STALL", "0:2"}, {"ABORT_HANGS", "1"}});
    machine.use(0);
    ncclUniqueId id;
    ncclComm_t communicator = nullptr;
    accepted(ncclGetUniqueId(&id));
    accepted(ncclCommInitRank(&communicator, 1, id, 0));
    CUfunction function = load(module_around(""));
    CUstream stream = new_stream();
    launch(function, 1, 0, stream);
    ok(cuStreamSynchronize(stream));
    launch(function, 1, 0, stream);
    const std::string waiting = outcome_of([=] { cuStreamSynchronize(stream); });
    const std::string aborting = outcome_of([=] { ncclCommAbort(communicator); });
    return fmt::format("{}, {}, {}", waiting, aborting, text_of(cuStreamQuery(stream)));
  };
  CHECK(ForkedProcess(body).result() == "hangs, hangs, work is still pending");
}

TEST_CASE("mishaps: a kernel's fault outlives the context") {
  const Machine machine({{"FAIL", "1:1"}}, 2);
  CUcontext context = nullptr;
  for (const CUresult code : {CUDA_ERROR_LAUNCH_FAILED, CUDA_ERROR_ECC_UNCORRECTABLE}) {
    const int device = code == CUDA_ERROR_LAUNCH_FAILED ? 0 : 1;
    machine.use(device);
    launch(load(module_around("trap;")), 1, 0);
    REQUIRE(cuCtxSynchronize() == code);
    ok(cuDevicePrimaryCtxRelease(device));
    CHECK(cuDevicePrimaryCtxRetain(&context, device) == code);
  }
  autospSimForgetFaults();
  ok(cuDevicePrimaryCtxRetain(&context, 1));
  CHECK_NOTHROW(allocate(4));
}

TEST_CASE("mishaps: one GPU can be full or unavailable") {
  const Machine machine({{"MEMORY", "1000"}, {"MEMORY_TAKEN", "1:600"}, {"UNAVAILABLE", "2"}}, 2);
  CHECK(free_bytes() == 1000);
  machine.use(1);
  CHECK(free_bytes() == 400);
  CUcontext context = nullptr;
  CHECK(cuDevicePrimaryCtxRetain(&context, 2) == CUDA_ERROR_DEVICE_UNAVAILABLE);
}

TEST_CASE("mishaps: the driver can fail to start") {
  CHECK_THROWS_WITH(Machine({{"INIT_ERROR", "803"}}, 1), mentions("error 803"));
  const char* name = nullptr;
  ok(cuGetErrorName(static_cast<CUresult>(803), &name));
  CHECK(std::string(name) == "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH");
  int count = 0;
  CHECK(cuDeviceGetCount(&count) == CUDA_ERROR_NOT_INITIALIZED);
}

TEST_CASE("mishaps: a wrong setting is refused by name") {
  for (const auto& [name, value] : {std::pair{"MEMORY_TAKEN", "1:"},
                                    {"LINK_DOWN", "1:0"},
                                    {"UNPIN_SECONDS", "-1"},
                                    {"DEFECT", "slow::"},
                                    {"DEFECT", "hang:kernel"},
                                    {"EXCLUSIVE", "/dev/null"},
                                    {"TRACE", "/"}}) {
    CHECK_THROWS_WITH(Machine({{name, value}}, 1), mentions(std::string("AUTOSP_SIM_") + name));
  }
}

TEST_CASE("mishaps: in the exclusive mode a GPU has the context of one process") {
  const TemporaryFolder folder;
  const std::map<std::string, std::string> settings = {{"EXCLUSIVE", folder.path()}};
  const auto await = [&](const char* file) {
    while (!std::filesystem::exists(folder / file)) usleep(1000);
  };
  const auto open_after = [&](const char* file) {
    await(file);
    const Machine machine(settings);
    return "opened";
  };
  ForkedProcess early([&] { return open_after("held"); }), late([&] { return open_after("released"); });
  {
    const Machine machine(settings);
    int mode = 0;
    ok(cuDeviceGetAttribute(&mode, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, 0));
    CHECK(mode == CU_COMPUTEMODE_EXCLUSIVE_PROCESS);
    std::ofstream(folder / "held").close();
    CHECK_THAT(early.result(), mentions("another process has a context"));
  }
  std::ofstream(folder / "released").close();
  CHECK(late.result() == "opened");
}

TEST_CASE("mishaps: unpinning can be slow, and holds up no other call") {
  const auto body = [] {
    static const auto& machine = *new Machine({{"UNPIN_SECONDS", "30.5"}}, 1);
    const auto unpin = [](size_t bytes) {
      machine.use(0);
      void* pointer = nullptr;
      ok(cuMemAllocHost(&pointer, bytes));
      ok(cuMemFreeHost(pointer));
    };
    const std::string large = outcome_of([=] { unpin(4096); });
    return large + ", " + outcome_of([=] { unpin(4095); });
  };
  CHECK(ForkedProcess(body).result() == "hangs, returns");
}

}  // namespace
}  // namespace autosp::testing
