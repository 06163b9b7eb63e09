// Entry points: the names and texts of statuses.

#include "runtime/simulator/driver/error.h"

using namespace autosp::sim;

namespace {

struct Status {
  CUresult code;
  const char* name;
  const char* text;
};

#define AUTOSP_STATUS(code, text) \
  Status { code, #code, text }
constexpr Status kStatuses[] = {
    AUTOSP_STATUS(CUDA_SUCCESS, "no error"),
    AUTOSP_STATUS(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    AUTOSP_STATUS(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    AUTOSP_STATUS(CUDA_ERROR_NOT_INITIALIZED, "the driver is not initialized"),
    AUTOSP_STATUS(CUDA_ERROR_STUB_LIBRARY, "the library is a stub, not a driver"),
    AUTOSP_STATUS(CUDA_ERROR_DEVICE_UNAVAILABLE, "the device is busy or unavailable"),
    AUTOSP_STATUS(CUDA_ERROR_NO_DEVICE, "there is no device"),
    AUTOSP_STATUS(CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal"),
    AUTOSP_STATUS(CUDA_ERROR_INVALID_CONTEXT, "invalid context"),
    AUTOSP_STATUS(CUDA_ERROR_NO_BINARY_FOR_GPU, "the module is not for this device"),
    AUTOSP_STATUS(CUDA_ERROR_ECC_UNCORRECTABLE, "the device's memory has failed"),
    AUTOSP_STATUS(CUDA_ERROR_INVALID_PTX, "the PTX was refused"),
    AUTOSP_STATUS(CUDA_ERROR_OPERATING_SYSTEM, "a call to the operating system failed"),
    AUTOSP_STATUS(CUDA_ERROR_INVALID_HANDLE, "invalid handle"),
    AUTOSP_STATUS(CUDA_ERROR_ILLEGAL_STATE, "the call is not safe in this state"),
    AUTOSP_STATUS(CUDA_ERROR_NOT_FOUND, "no such name"),
    AUTOSP_STATUS(CUDA_ERROR_NOT_READY, "work is still pending"),
    AUTOSP_STATUS(CUDA_ERROR_ILLEGAL_ADDRESS, "a kernel used an illegal address"),
    AUTOSP_STATUS(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "the block needs more than a multiprocessor has"),
    AUTOSP_STATUS(CUDA_ERROR_LAUNCH_TIMEOUT, "work on the device cannot finish"),
    AUTOSP_STATUS(CUDA_ERROR_CONTEXT_IS_DESTROYED, "the context has been released"),
    AUTOSP_STATUS(CUDA_ERROR_ASSERT, "an assertion in a kernel failed"),
    AUTOSP_STATUS(CUDA_ERROR_ILLEGAL_INSTRUCTION, "a kernel ran an illegal instruction"),
    AUTOSP_STATUS(CUDA_ERROR_MISALIGNED_ADDRESS, "a kernel used a misaligned address"),
    AUTOSP_STATUS(CUDA_ERROR_LAUNCH_FAILED, "work on the device failed"),
    AUTOSP_STATUS(CUDA_ERROR_NOT_SUPPORTED, "the simulator does not support this"),
    AUTOSP_STATUS(CUDA_ERROR_SYSTEM_NOT_READY, "the system is not ready"),
    AUTOSP_STATUS(CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, "the driver's library and its kernel module differ"),
    AUTOSP_STATUS(CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE, "the device has no forward compatibility"),
    AUTOSP_STATUS(CUDA_ERROR_INVALID_CLUSTER_SIZE, "the launch's cluster size is wrong"),
    AUTOSP_STATUS(CUDA_ERROR_UNKNOWN, "unknown error"),
};
#undef AUTOSP_STATUS

const Status* status_of(CUresult code) {
  for (const Status& status : kStatuses) {
    if (status.code == code) return &status;
  }
  return nullptr;
}

}  // namespace

CUresult cuGetErrorName(CUresult error, const char** name) {
  const Status* status = status_of(error);
  if (name) *name = status ? status->name : nullptr;
  return name && status ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  const Status* status = status_of(error);
  const char* detail = last_error_text(error);
  if (text) *text = detail ? detail : status ? status->text : nullptr;
  return text && status ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

const char* ncclGetErrorString(ncclResult_t result) {
  switch (result) {
    case ncclSuccess: return "no error";
    case ncclUnhandledCudaError: return "a CUDA error";
    case ncclSystemError: return "a system error";
    case ncclInternalError: return "an internal error";
    case ncclInvalidArgument: return "invalid argument";
    case ncclInvalidUsage: return "invalid usage";
    case ncclRemoteError: return "another rank failed or left";
    case ncclInProgress: return "still in progress";
    default: return "unknown result code";
  }
}

const char* ncclGetLastError(ncclComm_t) {
  const char* text = last_error_text();
  return text ? text : "";
}
