// A simulated machine for one test, used through the exported entry points alone.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include <cuda.h>
#include <fmt/core.h>
#include <nccl.h>

extern "C" void autospSimForgetFaults();

namespace autosp::testing {

inline std::string text_of(CUresult result) {
  const char* text = nullptr;
  cuGetErrorString(result, &text);
  return text;
}

/// Throws the driver's description, so that it works on any thread and with REQUIRE_THROWS_WITH.
inline void ok(CUresult result) {
  if (result != CUDA_SUCCESS) throw std::runtime_error(text_of(result));
}

inline void accepted(ncclResult_t result) {
  if (result != ncclSuccess) throw std::runtime_error(ncclGetLastError(nullptr));
}

class Machine {
 public:
  /// `settings` are the AUTOSP_SIM_* variables, without the prefix. Device 0 becomes current.
  explicit Machine(const std::map<std::string, std::string>& settings = {}, int devices = 1) : contexts_(devices) {
    for (const auto& [name, value] : settings) setenv(("AUTOSP_SIM_" + name).c_str(), value.c_str(), 1);
    const CUresult result = cuInit(0);
    for (const auto& [name, value] : settings) unsetenv(("AUTOSP_SIM_" + name).c_str());
    ok(result);
    for (int device = 0; device < devices; ++device) ok(cuDevicePrimaryCtxRetain(&contexts_[device], device));
    use(0);
  }
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;
  ~Machine() {
    cuCtxSetCurrent(nullptr);
    for (int device = 0; device < std::ssize(contexts_); ++device) cuDevicePrimaryCtxRelease(device);
    autospSimForgetFaults();
  }

  void use(int device) const { ok(cuCtxSetCurrent(contexts_[device])); }

 private:
  std::vector<CUcontext> contexts_;
};

inline CUdeviceptr allocate(size_t bytes) {
  CUdeviceptr address = 0;
  ok(cuMemAlloc(&address, bytes));
  return address;
}

template <class T>
CUdeviceptr upload(const std::vector<T>& values) {
  const CUdeviceptr address = allocate(values.size() * sizeof(T));
  ok(cuMemcpyHtoD(address, values.data(), values.size() * sizeof(T)));
  ok(cuStreamSynchronize(nullptr));
  return address;
}

template <class T>
std::vector<T> download(CUdeviceptr address, size_t count) {
  std::vector<T> values(count);
  ok(cuMemcpyDtoH(values.data(), address, count * sizeof(T)));
  return values;
}

inline size_t free_bytes() {
  size_t free = 0;
  ok(cuMemGetInfo(&free, nullptr));
  return free;
}

inline CUstream new_stream(unsigned flags = CU_STREAM_NON_BLOCKING) {
  CUstream stream = nullptr;
  ok(cuStreamCreate(&stream, flags));
  return stream;
}

/// A module around `body`, in which %data is the kernel's argument, %t the thread, %own the address of word %t of the
/// data, `tile` 16 KiB of shared memory, and %slot the address of its word %t.
inline std::string module_around(const std::string& body, const std::string& target = "sm_80",
                                 const std::string& version = "8.0") {
  return fmt::format(R"(.version {}
.target {}
.address_size 64
.visible .entry kernel(.param .u64 argument) {{
.reg .pred %p<8>; .reg .b16 %h<8>; .reg .b32 %r<32>, %t, %slot; .reg .b64 %d<8>, %data, %own;
.shared .align 1024 .b8 tile[16384];
ld.param.u64 %data, [argument]; mov.u32 %t, %tid.x; mad.wide.u32 %own, %t, 4, %data;
mov.u32 %slot, tile; mad.lo.u32 %slot, %t, 4, %slot;
{}
}})",
                     version, target, body);
}

/// The function `kernel` of a module.
inline CUfunction load(const std::string& ptx) {
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  ok(cuModuleLoadData(&module, ptx.c_str()));
  ok(cuModuleGetFunction(&function, module, "kernel"));
  return function;
}

inline void launch(CUfunction function, unsigned threads, CUdeviceptr argument, CUstream stream = nullptr) {
  void* arguments[] = {&argument};
  ok(cuLaunchKernel(function, 1, 1, 1, threads, 1, 1, 0, stream, arguments, nullptr));
}

/// Runs one block on `data`, and returns what the data has become.
template <class T>
std::vector<T> transformed(const std::string& ptx, unsigned threads, const std::vector<T>& data) {
  const CUdeviceptr address = upload(data);
  launch(load(ptx), threads, address);
  return download<T>(address, data.size());
}

}  // namespace autosp::testing
