// The state behind the entry points, and the checks that they share.
#pragma once

#include <map>
#include <set>

#include "runtime/simulator/driver/scheduler.h"
#include "runtime/simulator/loader/module.h"

namespace autosp::sim {

struct Event {
  Device* device;
  bool timed;
  Marker marker;  ///< No stream until it is recorded.
  std::shared_ptr<std::chrono::steady_clock::time_point> time;
};

struct Function {
  Device* device;
  std::shared_ptr<const Kernel> kernel;
  int max_dynamic_shared_bytes;
  int registers;  ///< Of each thread.
  std::optional<Defect::Kind> defect;
};

struct LoadedModule {
  Device* device;
  Module module;
  std::vector<Defect> defects;  ///< Those whose text it contains.
  std::map<std::string, CUfunction> functions;
};

/// Handles are serial numbers, so a stale one is never mistaken for a newer object.
template <class Handle, class Object>
class Handles {
 public:
  explicit Handles(const char* kind) : kind_(kind) {}

  Handle add(std::shared_ptr<Object> object) {
    const auto handle = reinterpret_cast<Handle>(next_ += 16);
    objects_[handle] = std::move(object);
    return handle;
  }

  std::shared_ptr<Object> at(Handle handle) const {
    const auto found = objects_.find(handle);
    if (found != objects_.end()) return found->second;
    throw Error(CUDA_ERROR_INVALID_HANDLE, ncclInvalidArgument,
                fmt::format("the {} does not exist, or no longer", kind_));
  }

  /// The same, for an object that must be of the context of `device`.
  std::shared_ptr<Object> at(Handle handle, const Device& device) const {
    std::shared_ptr<Object> object = at(handle);
    if (object->device == &device) return object;
    throw Error(CUDA_ERROR_INVALID_HANDLE, ncclInvalidArgument,
                fmt::format("the {} belongs to device {}, not {}", kind_, object->device->ordinal, device.ordinal));
  }

  void erase(Handle handle) { objects_.erase(handle); }

  /// Returns what it has erased.
  std::vector<std::shared_ptr<Object>> erase_all(const Device& device) {
    std::vector<std::shared_ptr<Object>> erased;
    std::erase_if(objects_, [&](const auto& entry) {
      if (entry.second->device == &device) erased.push_back(entry.second);
      return entry.second->device == &device;
    });
    return erased;
  }

 private:
  const char* kind_;
  uintptr_t next_ = 4096;
  std::map<Handle, std::shared_ptr<Object>> objects_;
};

/// A range of memory that a stream will use later.
struct Buffer {
  std::shared_ptr<Allocation> allocation;  ///< Null for pageable host memory.
  uint64_t address = 0;

  std::byte* bytes(uint64_t offset, uint64_t size) const {
    return allocation ? allocation->bytes(address + offset, size) : reinterpret_cast<std::byte*>(address + offset);
  }
};

struct Communicator;

class System : public Scheduler {
 public:
  bool initialized = false;
  GlobalMemory memory;
  std::map<uint64_t, Device*> pinned;  ///< Which context each pinned allocation ends with.
  Handles<CUstream, Stream> streams{"stream"};
  Handles<CUevent, Event> events{"event"};
  Handles<CUmodule, LoadedModule> modules{"module"};
  Handles<CUfunction, Function> functions{"function"};
  Handles<ncclComm_t, Communicator> communicators{"communicator"};
  std::set<ncclComm_t> freed_communicators;  ///< By ncclCommDestroy or ncclCommAbort.

  /// Never destroyed, since the devices' threads may be running when the process exits.
  static System& instance();

  /// This thread's stack of current contexts.
  static std::vector<Device*>& contexts();

  void check_initialized() const;
  Device& device(CUdevice ordinal);

  /// The device of this thread's context, which has not failed.
  Device& current();

  /// Null and CU_STREAM_LEGACY are the default stream.
  std::shared_ptr<Stream> stream(CUstream handle, Device& device);
  /// A stream of any context, for the calls that need no current one.
  std::shared_ptr<Stream> stream(CUstream handle);

  /// A range of device or pinned memory.
  Buffer buffer(uint64_t address, uint64_t size, const Device& user) const;

  uint64_t free_bytes(const Device& device) const;

  /// Refuses what does not fit. `asker` is for the report.
  uint64_t allocate(const Device& device, uint64_t size, std::string_view asker);

  /// Refuses a call that on a GPU may wait for the peers' kernels, while one of those waits for this device.
  void check_no_peer_waits(Device& device, std::string_view doing);
};

/// The body of a driver entry point.
template <class Body>
CUresult driver_call(Body body) {
  try {
    System& system = System::instance();
    Lock lock(system.mutex);
    if constexpr (std::is_invocable_v<Body, System&>)
      body(system);
    else
      body(system, lock);
    return CUDA_SUCCESS;
  } catch (...) {
    return remember_exception().cuda;
  }
}

}  // namespace autosp::sim
