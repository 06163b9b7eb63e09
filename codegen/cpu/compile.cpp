#include "codegen/cpu/compile.h"

#include <atomic>
#include <mutex>
#include <unordered_map>
#include <utility>

#include <llvm-c/Core.h>
#include <llvm-c/LLJIT.h>

#include "codegen/cpu/lower.h"
#include "codegen/llvm/machine.h"
#include "codegen/support/parallel.h"
#include "dsl/support/check.h"

namespace autosp::codegen {
namespace {

void check(LLVMErrorRef error) {
  if (!error) return;
  char* text = LLVMGetErrorMessage(error);
  const std::string message = text;
  LLVMDisposeErrorMessage(text);
  internal_error("LLVM cannot load a kernel: {}", message);
}

/// Every kernel that this process has compiled, linked into it by ORC.
class Library {
 public:
  Library() {
    initialize_llvm();
    check(LLVMOrcCreateLLJIT(&jit_, nullptr));
  }

  HostKernel get(tile::Kernel kernel, const Simd& simd) {
    const std::string name = std::exchange(kernel.name, "");
    Entry& entry = find(fmt::format("{} {} {} {}", simd.lanes, simd.dot_rows, simd.dot_vectors, to_string(kernel)));
    const std::lock_guard lock(entry.mutex);
    if (!entry.kernel.run) {
      kernel.name = fmt::format("{}.{}", name, serial_++);
      entry.kernel = compile(kernel, simd);
    }
    return entry.kernel;
  }

 private:
  struct Entry {
    std::mutex mutex;
    HostKernel kernel;
  };

  Entry& find(const std::string& key) {
    const std::lock_guard lock(mutex_);
    return entries_[key];
  }

  HostKernel compile(const tile::Kernel& kernel, const Simd& simd) {
    Processor processor = host_processor();
    processor.simd = simd;
    const auto [object, scratch_bytes] = lower_for_cpu(kernel, processor, CpuFormat::object_code);

    const std::lock_guard lock(mutex_);
    const char* name = kernel.name.c_str();
    check(LLVMOrcLLJITAddObjectFile(jit_, LLVMOrcLLJITGetMainJITDylib(jit_),
                                    LLVMCreateMemoryBufferWithMemoryRangeCopy(object.data(), object.size(), name)));
    LLVMOrcExecutorAddress address = 0;
    check(LLVMOrcLLJITLookup(jit_, &address, name));
    return {reinterpret_cast<decltype(HostKernel::run)>(address), scratch_bytes};
  }

  std::mutex mutex_;
  LLVMOrcLLJITRef jit_ = nullptr;
  std::unordered_map<std::string, Entry> entries_;
  std::atomic<int> serial_ = 0;
};

Library& library() {
  // Never destroyed: other threads may still be running its code while the process exits.
  static auto* const instance = new Library;
  return *instance;
}

}  // namespace

std::vector<HostKernel> compile_for_host(std::span<const tile::Kernel> kernels, const Simd& simd) {
  std::vector<HostKernel> compiled(kernels.size());
  parallel_for(std::ssize(kernels), [&](int64_t i) { compiled[i] = library().get(kernels[i], simd); });
  return compiled;
}

std::string host_llvm_ir(const tile::Kernel& kernel) {
  return lower_for_cpu(kernel, host_processor(), CpuFormat::llvm_ir).code;
}

}  // namespace autosp::codegen
