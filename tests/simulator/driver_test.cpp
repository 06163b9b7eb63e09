// The driver's entry points refuse what only a real GPU punishes.

#include <csignal>
#include <set>
#include <thread>

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/simulator/gpu.h"
#include "tests/support/catch.h"
#include "tests/support/files.h"

namespace autosp::testing {
namespace {

using Words = std::vector<uint32_t>;

CUresult launch_shaped(CUfunction function, std::array<unsigned, 3> grid, std::array<unsigned, 3> block,
                       unsigned shared = 0) {
  CUdeviceptr nothing = 0;
  void* arguments[] = {&nothing};
  return cuLaunchKernel(function, grid[0], grid[1], grid[2], block[0], block[1], block[2], shared, nullptr, arguments,
                        nullptr);
}

CUevent recorded(CUstream stream) {
  CUevent event = nullptr;
  ok(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  ok(cuEventRecord(event, stream));
  return event;
}

TEST_CASE("the library exports the names of a CUDA 12.0 driver, and neither older nor newer ones") {
  void* library = dlopen((binary_dir() / "lib/libautosp_sim.so").c_str(), RTLD_NOW);
  REQUIRE(library);
  for (const char* name : {"cuMemAlloc_v2", "cuMemcpy2DAsync_v2", "cuDevicePrimaryCtxRelease_v2", "cuEventElapsedTime",
                           "cuLaunchKernel", "cuTensorMapEncodeTiled", "ncclSend"}) {
    CAPTURE(name);
    CHECK(dlsym(library, name));
  }
  for (const char* name : {"cuMemAlloc", "cuMemcpyHtoD", "cuCtxCreate_v4", "cuEventElapsedTime_v2",
                           "cuCtxSynchronize_v2", "ncclAlltoAll"}) {
    CAPTURE(name);
    CHECK(!dlsym(library, name));
  }
  dlclose(library);
}

TEST_CASE("the environment describes the machine, and is read again once no context is retained") {
  {
    const Machine machine({{"DEVICES", "3"}, {"ARCH", "sm_89"}, {"MEMORY", "1000"}});
    ok(cuInit(0));
    int count = 0, minor = 0;
    size_t free = 0, total = 0;
    const CUdeviceptr most = allocate(900);
    ok(cuDeviceGetCount(&count));
    ok(cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 2));
    ok(cuMemGetInfo(&free, &total));
    CHECK((count == 3 && minor == 9 && free == 100 && total == 1000));
    CHECK_THROWS_WITH(allocate(101), mentions("out of memory"));
    ok(cuMemFree(most));
    CHECK_NOTHROW(allocate(1000));
  }
  CHECK_THROWS_WITH(Machine({{"ARCH", "sm_70"}}, 1), mentions("AUTOSP_SIM_ARCH is \"sm_70\""));
  CHECK_THROWS_WITH(Machine({{"MEMORY", "8GiB"}}, 1), mentions("AUTOSP_SIM_MEMORY"));
  CHECK_THROWS_WITH(Machine({{"DEVICES", "0"}}, 1), mentions("no device"));
}

TEST_CASE("a context is current for one thread, and its objects are its own") {
  const Machine machine({}, 2);
  CUresult elsewhere = CUDA_SUCCESS;
  std::thread([&] { elsewhere = cuCtxSynchronize(); }).join();
  CHECK(elsewhere == CUDA_ERROR_INVALID_CONTEXT);

  CUstream stream = new_stream();
  CUfunction function = load(module_around(""));
  machine.use(1);
  CHECK_THROWS_WITH(launch(function, 1, 0), mentions("the function belongs to device 0"));
  CHECK_THROWS_WITH(launch(load(module_around("")), 1, 0, stream), mentions("the stream belongs to device 0"));
  ok(cuStreamDestroy(stream));
  CHECK(cuStreamSynchronize(stream) == CUDA_ERROR_INVALID_HANDLE);
}

TEST_CASE("device and host pointers cannot stand in for each other") {
  const Machine machine;
  const CUdeviceptr address = allocate(64);
  const pid_t child = fork();
  if (child == 0) {
    const rlimit no_core = {0, 0};
    setrlimit(RLIMIT_CORE, &no_core);
    std::signal(SIGSEGV, SIG_DFL);
    _exit(*reinterpret_cast<volatile char*>(address) * 0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  CHECK(WIFSIGNALED(status));

  Words host(17);
  CHECK(cuMemcpyDtoH(reinterpret_cast<void*>(address), address + 32, 4) == CUDA_ERROR_INVALID_VALUE);
  CHECK(cuMemsetD8(reinterpret_cast<CUdeviceptr>(host.data()), 0, 4) == CUDA_ERROR_INVALID_VALUE);
  CHECK(cuMemcpyHtoD(address, host.data(), 68) == CUDA_ERROR_INVALID_VALUE);
  ok(cuMemFree(address));
  CHECK(cuMemFree(address) == CUDA_ERROR_INVALID_VALUE);
  CHECK_THROWS_WITH(download<char>(address, 1), mentions("near no live allocation"));
}

TEST_CASE("a huge allocation costs only what is touched, and offsets past 2^32 reach it") {
  const Machine machine;
  const uint64_t far = (uint64_t{60} << 30) + 8;
  const CUdeviceptr address = allocate(far + 8);
  launch(load(module_around(fmt::format("add.u64 %d0, %data, {}; st.global.b32 [%d0], 5;", far))), 1, address);
  CHECK(download<uint32_t>(address + far, 2) == Words{5, 0xffffffff});
  CHECK(download<uint32_t>(address + 8, 1) == Words{0xffffffff});
}

TEST_CASE("grids and blocks have their limits") {
  const Machine machine;
  CUfunction function = load(module_around(""));
  CHECK(launch_shaped(function, {70000, 65535, 65535}, {16, 1, 64}) == CUDA_SUCCESS);
  CHECK_THAT(text_of(launch_shaped(function, {1, 65536, 1}, {1, 1, 1})), mentions("grid y is 65536"));
  CHECK(launch_shaped(function, {1, 1, 65536}, {1, 1, 1}) == CUDA_ERROR_INVALID_VALUE);
  CHECK(launch_shaped(function, {0, 1, 1}, {1, 1, 1}) == CUDA_ERROR_INVALID_VALUE);
  CHECK(launch_shaped(function, {1, 1, 1}, {64, 32, 1}) == CUDA_ERROR_INVALID_VALUE);
  CUfunction fixed = load(".version 8.0 .target sm_80 .address_size 64 .entry kernel() .reqntid 64 {}");
  CHECK_THAT(text_of(launch_shaped(fixed, {1, 1, 1}, {32, 1, 1})), mentions("exactly 64"));
}

TEST_CASE("shared memory over 48 KiB must be asked for, up to the architecture's limit") {
  for (const auto& [arch, kib] :
       {std::pair{"sm_80", 163}, {"sm_86", 99}, {"sm_89", 99}, {"sm_90", 227}, {"sm_120", 99}}) {
    const Machine machine({{"ARCH", arch}}, 1);
    CUfunction function = load(module_around(""));
    const int static_bytes = 16384, most = kib * 1024 - static_bytes;
    CAPTURE(arch);
    CHECK(launch_shaped(function, {1, 1, 1}, {1, 1, 1}, 49152 - static_bytes) == CUDA_SUCCESS);
    CHECK(launch_shaped(function, {1, 1, 1}, {1, 1, 1}, 49153 - static_bytes) == CUDA_ERROR_INVALID_VALUE);
    CHECK(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, most + 1) ==
          CUDA_ERROR_INVALID_VALUE);
    CHECK(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, most) == CUDA_SUCCESS);
    CHECK(launch_shaped(function, {1, 1, 1}, {1, 1, 1}, most) == CUDA_SUCCESS);
  }
}

TEST_CASE("PTX runs on its architecture and later ones, but sm_90a on sm_90 alone") {
  const auto loads = [](const char* target, const char* arch) {
    const Machine machine({{"ARCH", arch}}, 1);
    CUmodule module = nullptr;
    return cuModuleLoadData(&module, module_around("", target).c_str()) == CUDA_SUCCESS;
  };
  CHECK((loads("sm_80", "sm_120") && loads("sm_90", "sm_120") && loads("sm_90a", "sm_90")));
  CHECK_FALSE(loads("sm_90a", "sm_120"));
  CHECK_FALSE(loads("sm_86", "sm_80"));
}

TEST_CASE("the JIT's error log says why a module was refused") {
  const Machine machine;
  char log[16];
  CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, CU_JIT_ERROR_LOG_BUFFER};
  void* values[] = {reinterpret_cast<void*>(sizeof log), log};
  CUmodule module = nullptr;
  CHECK(cuModuleLoadDataEx(&module, module_around("oops;").c_str(), 2, options, values) == CUDA_ERROR_INVALID_PTX);
  CHECK(std::string(log) == "PTX line 9: `oo");
}

TEST_CASE("a stream's priority is clamped and remembered") {
  const Machine machine;
  int least = 1, greatest = 1;
  ok(cuCtxGetStreamPriorityRange(&least, &greatest));
  CHECK((least == 0 && greatest == -5));
  for (const auto& [asked, given] : {std::pair{-9, -5}, {-2, -2}, {3, 0}}) {
    CUstream stream = nullptr;
    int priority = 1;
    ok(cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, asked));
    ok(cuStreamGetPriority(stream, &priority));
    CHECK(priority == given);
  }
}

TEST_CASE("a device has no NUMA node unless it is given one") {
  for (const auto& [setting, expected] : {std::pair{"", -1}, {"1", 1}}) {
    const Machine machine({{"NUMA_NODE", setting}}, 1);
    int node = 7;
    ok(cuDeviceGetAttribute(&node, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID, 0));
    CHECK(node == expected);
  }
}

TEST_CASE("streams are unordered until an event joins them") {
  // What a copy on one stream sees of a fill on another, over some seeds.
  const auto outcomes = [](bool joined, bool wait_for_both) {
    std::set<uint32_t> seen;
    for (int seed = 0; seed < 16; ++seed) {
      const Machine machine({{"SEED", std::to_string(seed)}}, 1);
      const CUdeviceptr data = upload(Words{0, 0});
      CUstream producer = new_stream(), consumer = new_stream();
      ok(cuMemsetD32Async(data, 7, 1, producer));
      if (joined) ok(cuStreamWaitEvent(consumer, recorded(producer), 0));
      ok(cuMemcpyDtoDAsync(data + 4, data, 4, consumer));
      ok(wait_for_both ? cuCtxSynchronize() : cuStreamSynchronize(consumer));
      seen.insert(download<uint32_t>(data + 4, 1)[0]);
    }
    return seen;
  };
  CHECK(outcomes(false, false) == std::set<uint32_t>{0});
  CHECK(outcomes(false, true) == std::set<uint32_t>{0, 7});
  CHECK(outcomes(true, false) == std::set<uint32_t>{7});
  CHECK(outcomes(true, true) == std::set<uint32_t>{7});
}

TEST_CASE("the default stream is ordered with blocking streams only, and a pageable upload may still be on its way") {
  for (const unsigned flags : {CU_STREAM_DEFAULT, CU_STREAM_NON_BLOCKING}) {
    const Machine machine;
    const CUdeviceptr data = allocate(4);
    uint32_t value = 3;
    ok(cuMemcpyHtoD(data, &value, 4));
    ok(cuMemcpyDtoHAsync(&value, data, 4, new_stream(flags)));
    CHECK(value == (flags == CU_STREAM_DEFAULT ? 3 : 0xffffffff));
  }
}

TEST_CASE("asynchronous copies use pinned memory when they run, and pageable memory at once") {
  const Machine machine;
  const CUdeviceptr data = allocate(8);
  CUstream stream = new_stream();
  void* memory = nullptr;
  ok(cuMemAllocHost(&memory, 12));
  auto* pinned = static_cast<uint32_t*>(memory);
  uint32_t pageable = pinned[0] = pinned[1] = 1;
  ok(cuMemcpyHtoDAsync(data, &pageable, 4, stream));
  ok(cuMemcpyHtoDAsync(data + 4, pinned, 4, stream));
  ok(cuMemcpyDtoHAsync(pinned + 1, data, 8, stream));
  pageable = pinned[0] = 2;
  CHECK(pinned[2] == 0xffffffff);

  CUevent done = recorded(stream);
  REQUIRE(cuEventQuery(done) == CUDA_ERROR_NOT_READY);
  while (cuEventQuery(done) == CUDA_ERROR_NOT_READY) std::this_thread::yield();
  CHECK(Words(pinned + 1, pinned + 3) == Words{1, pageable});
  ok(cuMemFreeHost(memory));
}

TEST_CASE("a dry run checks every call, but runs no kernel and backs no memory") {
  constexpr size_t kHuge = size_t{200} << 30;
  const Machine machine({{"DRY_RUN", "1"}, {"MEMORY", std::to_string(kHuge)}}, 2);
  const CUdeviceptr data = allocate(kHuge);
  CHECK_THROWS_WITH(allocate(1), mentions("out of memory"));
  void* pinned = nullptr;
  ok(cuMemAllocHost(&pinned, kHuge));
  const CUstream stream = new_stream();
  ok(cuMemsetD8Async(data, 1, kHuge, stream));
  ok(cuMemcpyDtoHAsync(pinned, data, kHuge, stream));
  CHECK(cuMemcpyDtoHAsync(pinned, data + 1, kHuge, stream) == CUDA_ERROR_INVALID_VALUE);
  CHECK(cuMemsetD8Async(data + 1, 1, kHuge, stream) == CUDA_ERROR_INVALID_VALUE);

  std::string ptx = module_around("trap;");
  const CUfunction function = load(ptx);
  launch(function, 32, data + kHuge - 1, stream);
  launch(function, 32, 7, stream);
  CHECK_THROWS_WITH(launch(function, 32, data + kHuge), mentions("parameter 0 points out of bounds"));
  CHECK_THROWS_WITH(launch(function, 2048, data), mentions("block x is 2048"));
  CHECK_THROWS_WITH(launch(load(ptx.insert(ptx.find("argument"), ".ptr .global ")), 32, 7),
                    mentions("not device memory"));
  CHECK(cuCtxSynchronize() == CUDA_SUCCESS);
  unsigned char resident = 1;
  REQUIRE(mincore(static_cast<char*>(pinned) + kHuge / 2, 1, &resident) == 0);
  CHECK((resident & 1) == 0);

  machine.use(1);
  CHECK_THROWS_WITH(launch(load(ptx), 32, data), mentions("belongs to device 0"));
}

TEST_CASE("a 2D copy follows its pitches and offsets") {
  const Machine machine;
  const CUdeviceptr target = upload(Words(6));
  const Words source = {1, 2, 3, 4, 5, 6, 7, 8};
  CUDA_MEMCPY2D copy = {.srcXInBytes = 4,
                        .srcMemoryType = CU_MEMORYTYPE_HOST,
                        .srcHost = source.data(),
                        .srcPitch = 16,
                        .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                        .dstDevice = target,
                        .dstPitch = 12,
                        .WidthInBytes = 8,
                        .Height = 2};
  ok(cuMemcpy2DAsync(&copy, nullptr));
  CHECK(download<uint32_t>(target, 6) == Words{2, 3, 0, 6, 7, 0});
  copy.dstY = 1;
  CHECK(cuMemcpy2DAsync(&copy, nullptr) == CUDA_ERROR_INVALID_VALUE);
}

}  // namespace
}  // namespace autosp::testing
