// Entry points: initialization, devices and contexts. cuda.h's macros give each its exported name.

#include <algorithm>

#include "runtime/simulator/driver/availability.h"
#include "runtime/simulator/driver/group.h"
#include "runtime/simulator/driver/system.h"
#include "runtime/simulator/driver/trace.h"

using namespace autosp::sim;

namespace {

int attribute_of(const Settings& settings, CUdevice_attribute attribute) {
  const Architecture& architecture = settings.architecture;
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID: return settings.numa_node;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE:
      return settings.exclusive_folder.empty() ? CU_COMPUTEMODE_DEFAULT : CU_COMPUTEMODE_EXCLUSIVE_PROCESS;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return architecture.sm / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return architecture.sm % 10;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return architecture.multiprocessors;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return architecture.threads;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return kDefaultSharedBytes;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return architecture.shared_kib * 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return (architecture.shared_kib + 1) * 1024;
    case CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: return kLargestBlock[attribute - CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X];
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: return kLargestGrid[attribute - CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X];
    case CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY:
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR: return kRegisters;
    case CU_DEVICE_ATTRIBUTE_MAX_PITCH: return kLargestPitch;
    case CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH: return architecture.sm >= 90;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return kLanes;
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS: return 1;
    default: refuse(CUDA_ERROR_NOT_SUPPORTED, "the simulator has no device attribute {}", static_cast<int>(attribute));
  }
}

Device& device_of(System& system, CUcontext context) {
  system.check_initialized();
  for (Device& device : system.devices) {
    if (reinterpret_cast<CUcontext>(&device) == context) return device;
  }
  refuse(CUDA_ERROR_INVALID_CONTEXT, "there is no such context");
}

void destroy_context(System& system, Device& device, Lock& lock) {
  system.streams.erase_all(device);
  system.events.erase_all(device);
  system.modules.erase_all(device);
  system.functions.erase_all(device);
  for (const auto& communicator : system.communicators.erase_all(device)) {
    retire(system, *communicator, "cuDevicePrimaryCtxRelease");
  }
  system.memory.free_all(device.ordinal);
  std::erase_if(system.pinned, [&](const auto& entry) {
    if (entry.second == &device) system.memory.free(entry.first);
    return entry.second == &device;
  });
  unclaim_device(device.ordinal);
  system.stop(device, lock);
}

}  // namespace

CUresult cuInit(unsigned flags) {
  return driver_call([&](System& system) {
    if (flags != 0) refuse(CUDA_ERROR_INVALID_VALUE, "cuInit takes no flags");
    if (std::ranges::any_of(system.devices, &Device::retained)) return;
    system.initialized = false;
    system.settings = read_settings();
    system.initialized = true;
  });
}

CUresult cuDriverGetVersion(int* version) {
  return driver_call([&](System& system) {
    required(version) = system.initialized ? system.settings.driver_version : read_driver_version();
  });
}

CUresult cuDeviceGetCount(int* count) {
  return driver_call([&](System& system) {
    system.check_initialized();
    required(count) = static_cast<int>(system.settings.devices.size());
  });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return driver_call([&](System& system) {
    system.device(ordinal);
    required(device) = ordinal;
  });
}

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  return driver_call([&](System& system) {
    system.device(device);
    if (size < 1) refuse(CUDA_ERROR_INVALID_VALUE, "there is no room for the name");
    const std::string text = fmt::format("Simulated {} GPU", system.settings.architecture.name);
    name[text.copy(&required(name), size - 1)] = '\0';
  });
}

// Every process sees the same GPUs, as those of one machine do.
CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  return driver_call([&](System& system) {
    system.device(device);
    required(uuid) = {{'s', 'i', 'm', static_cast<char>(system.settings.devices[device])}};
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return driver_call([&](System& system) {
    system.device(device);
    required(value) = attribute_of(system.settings, attribute);
  });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  return driver_call([&](System& system) {
    system.device(device);
    required(bytes) = system.settings.memory;
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice ordinal) {
  return driver_call([&](System& system, Lock& lock) {
    Device& device = system.device(ordinal);
    CUcontext& result = required(context);
    // Another thread may be half-way through the last release.
    system.changed.wait(lock, [&] { return device.retained > 0 || device.streams.empty(); });
    if (device.fault) throw Error(*device.fault);
    if (device.retained == 0) {
      claim_device(system.settings, ordinal);
      system.start(device);
      trace_context(system.settings, ordinal);
    }
    ++device.retained;
    result = reinterpret_cast<CUcontext>(&device);
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice ordinal) {
  return driver_call([&](System& system, Lock& lock) {
    Device& device = system.device(ordinal);
    if (device.retained == 0) refuse(CUDA_ERROR_INVALID_CONTEXT, "the context of device {} is not retained", ordinal);
    if (--device.retained == 0) destroy_context(system, device, lock);
    system.changed.notify_all();
  });
}

// Not a driver's: it lets a test provoke several faults in one process. A context that has failed stays so.
extern "C" void autospSimForgetFaults() {
  driver_call([](System& system) {
    for (Device& device : system.devices) device.fault.reset();
  });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return driver_call([&](System& system) {
    Device* device = context ? &device_of(system, context) : nullptr;
    if (!System::contexts().empty()) System::contexts().pop_back();
    if (device) System::contexts().push_back(device);
  });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return driver_call([&](System& system) { System::contexts().push_back(&device_of(system, context)); });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return driver_call([&](System&) {
    if (System::contexts().empty()) refuse(CUDA_ERROR_INVALID_CONTEXT, "no context is current on this thread");
    if (context) *context = reinterpret_cast<CUcontext>(System::contexts().back());
    System::contexts().pop_back();
  });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return driver_call([&](System& system) {
    system.check_initialized();
    required(context) = System::contexts().empty() ? nullptr : reinterpret_cast<CUcontext>(System::contexts().back());
  });
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return driver_call([&](System& system) { required(device) = system.current().ordinal; });
}

CUresult cuCtxSynchronize() {
  return driver_call([](System& system, Lock& lock) { system.wait_for_all(system.current(), lock); });
}
