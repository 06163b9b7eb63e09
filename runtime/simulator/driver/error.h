// A refusal, on its way to an entry point that turns it into a status and keeps its text for the calling thread.
#pragma once

#include <optional>
#include <stdexcept>
#include <string>

#include <cuda.h>
#include <fmt/core.h>
#include <nccl.h>

namespace autosp::sim {

struct Error : std::runtime_error {
  Error(CUresult cuda, ncclResult_t nccl, const std::string& text) : std::runtime_error(text), cuda(cuda), nccl(nccl) {}
  Error(CUresult cuda, const std::string& text) : Error(cuda, ncclUnhandledCudaError, text) {}
  Error(ncclResult_t nccl, const std::string& text) : Error(CUDA_ERROR_LAUNCH_FAILED, nccl, text) {}

  CUresult cuda;             ///< What a driver call returns for it.
  ncclResult_t nccl;         ///< What an NCCL call returns for it.
  bool from_kernel = false;  ///< A fault on the GPU, which outlives the context and which NCCL does not see.
};

[[noreturn]] inline void kernel_fault(CUresult code, const std::string& text) {
  Error error(code, text);
  error.from_kernel = true;
  throw Error(error);
}

/// For a mistake after which the real library may crash or hang instead of returning: ends the process.
[[noreturn]] void misuse(const std::string& text);

template <class Code, class... Args>
[[noreturn]] void refuse(Code code, fmt::format_string<Args...> text, Args... args) {
  throw Error(code, fmt::vformat(text, fmt::make_format_args(args...)));
}

/// What a pointer argument points to.
template <class T>
T& required(T* pointer) {
  if (!pointer) throw Error(CUDA_ERROR_INVALID_VALUE, ncclInvalidArgument, "a pointer argument is null");
  return *pointer;
}

/// Call in a `catch`: makes the exception this thread's last error, and returns that.
const Error& remember_exception();

/// The text of this thread's last error, valid for ever; null if there is none, or if its code is not `code`.
const char* last_error_text(std::optional<CUresult> code = std::nullopt);

}  // namespace autosp::sim
