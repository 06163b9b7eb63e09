#include "runtime/simulator/driver/system.h"

namespace autosp::sim {
namespace {

bool is_default(CUstream handle) { return handle == nullptr || handle == CU_STREAM_LEGACY; }

}  // namespace

System& System::instance() {
  static System& system = *new System;
  return system;
}

std::vector<Device*>& System::contexts() {
  thread_local std::vector<Device*> stack;
  return stack;
}

void System::check_initialized() const {
  if (!initialized) refuse(CUDA_ERROR_NOT_INITIALIZED, "cuInit has not been called, or it failed");
}

Device& System::device(CUdevice ordinal) {
  check_initialized();
  if (ordinal < 0 || ordinal >= std::ssize(settings.devices)) {
    refuse(CUDA_ERROR_INVALID_DEVICE, "there is no device {} among {} (AUTOSP_SIM_DEVICES)", ordinal,
           settings.devices.size());
  }
  return devices[ordinal];
}

Device& System::current() {
  check_initialized();
  if (contexts().empty()) refuse(CUDA_ERROR_INVALID_CONTEXT, "no context is current on this thread");
  Device& device = *contexts().back();
  if (device.retained == 0) refuse(CUDA_ERROR_CONTEXT_IS_DESTROYED, "this thread's context has been released");
  device.check();
  return device;
}

std::shared_ptr<Stream> System::stream(CUstream handle, Device& device) {
  if (handle == CU_STREAM_PER_THREAD)
    refuse(CUDA_ERROR_NOT_SUPPORTED, "the simulator has no per-thread default stream");
  return is_default(handle) ? device.streams[0] : streams.at(handle, device);
}

std::shared_ptr<Stream> System::stream(CUstream handle) {
  return is_default(handle) ? current().streams[0] : streams.at(handle);
}

Buffer System::buffer(uint64_t address, uint64_t size, const Device& user) const {
  if (size == 0) return {};
  std::shared_ptr<Allocation> allocation = memory.find(address);
  if (allocation && allocation->holds(address, size)) return {std::move(allocation), address};
  throw Error(CUDA_ERROR_INVALID_VALUE, ncclInvalidArgument,
              "out of bounds: " + memory.describe(address, size, user.ordinal));
}

uint64_t System::free_bytes(const Device& device) const {
  const uint64_t room = settings.memory - settings.memory_taken[device.ordinal];
  return room - std::min(room, memory.bytes_used(device.ordinal));
}

uint64_t System::allocate(const Device& device, uint64_t size, std::string_view asker) {
  if (size > free_bytes(device)) {
    refuse(CUDA_ERROR_OUT_OF_MEMORY, "out of memory: {} bytes were asked of device {}, which has {} of {} free, by {}",
           size, device.ordinal, free_bytes(device), settings.memory, asker);
  }
  return memory.allocate(device.ordinal, size)->address();
}

void System::check_no_peer_waits(Device& device, std::string_view doing) {
  for (const auto& owed : device.owed) {
    const std::shared_ptr<Exchange> exchange = owed.lock();
    if (!exchange || !exchange->abandoned.empty()) continue;
    // Sticky, so that the peers are told and do not wait in turn.
    fail(device, {CUDA_ERROR_ILLEGAL_STATE, ncclInvalidUsage,
                  fmt::format("device {} is {} while a peer is already in {}, which can deadlock on a GPU; do all "
                              "such set-up first, then meet at a host barrier",
                              device.ordinal, doing, exchange->description)});
    device.check();
  }
}

}  // namespace autosp::sim
