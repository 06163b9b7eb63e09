// Entry points: allocations, copies and fills, each as asynchronous as the driver's "API synchronization behavior"
// allows. In particular cuMemcpyHtoD from pageable memory returns before the data has arrived.

#include <atomic>
#include <cstring>

#include "runtime/simulator/driver/system.h"
#include "runtime/simulator/driver/trace.h"

using namespace autosp::sim;

namespace {

// Smaller pinned allocations, such as flags, are freed at once whatever AUTOSP_SIM_UNPIN_SECONDS is.
constexpr uint64_t kSlowToUnpin = 4096;

/// One end of a copy.
struct Rows {
  uint64_t address;
  bool on_host;
  uint64_t pitch = 0;
};

Rows on_device(CUdeviceptr address) { return {address, false}; }
Rows on_host(const void* pointer) { return {reinterpret_cast<uint64_t>(pointer), true}; }

/// For the calls that tell by the address.
Rows anywhere(CUdeviceptr address) { return {address, !is_device_address(address)}; }

Buffer buffer_of(System& system, const Rows& rows, uint64_t width, uint64_t height) {
  if (rows.on_host && (rows.address == 0 || is_device_address(rows.address))) {
    refuse(CUDA_ERROR_INVALID_VALUE, "{:#x} is not a host pointer", rows.address);
  }
  if (rows.on_host && !system.memory.find(rows.address)) return {nullptr, rows.address};
  return system.buffer(rows.address, (height - 1) * rows.pitch + width, system.current());
}

/// No stream means the synchronous form of the call.
CUresult copy(Rows to, Rows from, uint64_t width, uint64_t height, std::optional<CUstream> handle) {
  return driver_call([&](System& system, Lock& lock) {
    Device& device = system.current();
    const std::shared_ptr<Stream> stream = system.stream(handle.value_or(nullptr), device);
    if (width == 0 || height == 0) return;
    const Buffer target = buffer_of(system, to, width, height);
    Buffer source = buffer_of(system, from, width, height);
    const bool overlaps = to.address - from.address < width || from.address - to.address < width;
    if (overlaps && to.address != from.address) refuse(CUDA_ERROR_INVALID_VALUE, "the two ranges of the copy overlap");

    const bool staged = !source.allocation, dry_run = system.settings.dry_run;
    const auto staging = std::make_shared<std::vector<std::byte>>();
    if (staged && !handle) system.wait(device, {system.enqueue(stream, {})}, lock);
    if (staged && !dry_run) {
      staging->resize(width * height);
      for (uint64_t row = 0; row < height; ++row) {
        std::memcpy(&(*staging)[row * width], source.bytes(row * from.pitch, width), width);
      }
      source.address = reinterpret_cast<uint64_t>(staging->data());
      from.pitch = width;
    }
    const auto work = [staging, target, source, to, from, width, height] {
      for (uint64_t row = 0; row < height; ++row) {
        std::memmove(target.bytes(row * to.pitch, width), source.bytes(row * from.pitch, width), width);
      }
    };
    const Marker done = system.enqueue(stream, dry_run ? Task{} : Task{.work = work});
    if (!target.allocation || (!handle && (to.on_host || (from.on_host && !staged)))) system.wait(device, {done}, lock);
  });
}

CUresult copy_2d(const CUDA_MEMCPY2D* request, std::optional<CUstream> handle) {
  Rows to{}, from{};
  const CUresult checked = driver_call([&](System&) {
    const CUDA_MEMCPY2D& r = required(request);
    const auto rows = [&](CUmemorytype type, const void* host, CUdeviceptr device, size_t x, size_t y, size_t pitch) {
      if (type != CU_MEMORYTYPE_HOST && type != CU_MEMORYTYPE_DEVICE && type != CU_MEMORYTYPE_UNIFIED) {
        refuse(CUDA_ERROR_INVALID_VALUE, "a memory type must be host, device or unified");
      }
      if (pitch < x + r.WidthInBytes || pitch > kLargestPitch) {
        refuse(CUDA_ERROR_INVALID_VALUE, "a pitch of {} is not between the end of a row, {}, and {}", pitch,
               x + r.WidthInBytes, kLargestPitch);
      }
      const Rows start = type == CU_MEMORYTYPE_HOST     ? on_host(host)
                         : type == CU_MEMORYTYPE_DEVICE ? on_device(device)
                                                        : anywhere(device);
      return Rows{start.address + y * pitch + x, start.on_host, pitch};
    };
    to = rows(r.dstMemoryType, r.dstHost, r.dstDevice, r.dstXInBytes, r.dstY, r.dstPitch);
    from = rows(r.srcMemoryType, r.srcHost, r.srcDevice, r.srcXInBytes, r.srcY, r.srcPitch);
  });
  return checked == CUDA_SUCCESS ? copy(to, from, request->WidthInBytes, request->Height, handle) : checked;
}

template <class Element>
CUresult fill(CUdeviceptr address, Element value, size_t count, CUstream handle) {
  return driver_call([&](System& system) {
    Device& device = system.current();
    if (address % sizeof value != 0)
      refuse(CUDA_ERROR_INVALID_VALUE, "{:#x} is not a multiple of {}", address, sizeof value);
    if (count > SIZE_MAX / sizeof value) refuse(CUDA_ERROR_INVALID_VALUE, "{} elements are too many", count);
    const Buffer target = system.buffer(address, count * sizeof value, device);
    const auto work = [=] {
      std::fill_n(reinterpret_cast<Element*>(target.bytes(0, count * sizeof value)), count, value);
    };
    system.enqueue(system.stream(handle, device), system.settings.dry_run ? Task{} : Task{.work = work});
  });
}

Device& allocating_device(System& system, size_t size) {
  Device& device = system.current();
  if (size == 0) refuse(CUDA_ERROR_INVALID_VALUE, "an allocation cannot be empty");
  system.check_no_peer_waits(device, "allocating");
  return device;
}

CUresult release(uint64_t address, bool pinned) {
  return driver_call([&](System& system, Lock& lock) {
    Device& device = system.current();
    if (address == 0) return;
    const std::shared_ptr<Allocation> allocation = system.memory.find(address);
    if (!allocation || allocation->address() != address || (allocation->owner() == kHost) != pinned) {
      refuse(CUDA_ERROR_INVALID_VALUE, "{:#x} is not the start of a live {} allocation", address,
             pinned ? "pinned" : "device");
    }
    system.wait_for_all(pinned ? device : system.devices[allocation->owner()], lock);
    system.memory.free(address);
    system.pinned.erase(address);
    if (!pinned || allocation->size() < kSlowToUnpin) return;
    const auto time = system.settings.unpin_time;
    lock.unlock();
    std::this_thread::sleep_for(time);
  });
}

}  // namespace

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return driver_call([&](System& system) {
    const uint64_t left = system.free_bytes(system.current());
    if (free) *free = left;
    if (total) *total = system.settings.memory;
  });
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  return driver_call([&](System& system) {
    CUdeviceptr& result = required(address);
    result = system.allocate(allocating_device(system, size), size, "cuMemAlloc");
  });
}

CUresult cuMemHostAlloc(void** pointer, size_t size, unsigned flags) {
  return driver_call([&](System& system) {
    void*& result = required(pointer);
    if (flags > (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED)) {
      refuse(CUDA_ERROR_INVALID_VALUE, "unknown flags {:#x}", flags);
    }
    Device& device = allocating_device(system, size);
    const std::shared_ptr<Allocation> allocation = system.memory.allocate(kHost, size);
    const uint64_t address = allocation->address();
    // The host uses its memory without asking, so it cannot be poisoned late.
    if (!system.settings.dry_run) allocation->bytes(address, size);
    system.pinned[address] = &device;
    trace_pin(system.settings, device.ordinal, size);
    result = reinterpret_cast<void*>(address);
  });
}

CUresult cuMemAllocHost(void** pointer, size_t size) { return cuMemHostAlloc(pointer, size, 0); }
CUresult cuMemFree(CUdeviceptr address) { return release(address, false); }
CUresult cuMemFreeHost(void* pointer) { return release(reinterpret_cast<uint64_t>(pointer), true); }

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return copy(anywhere(to), anywhere(from), size, 1, std::nullopt);
}
CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t size) {
  return copy(on_device(to), on_host(from), size, 1, std::nullopt);
}
CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t size) {
  return copy(on_host(to), on_device(from), size, 1, std::nullopt);
}
CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return copy(on_device(to), on_device(from), size, 1, std::nullopt);
}
CUresult cuMemcpy2D(const CUDA_MEMCPY2D* request) { return copy_2d(request, std::nullopt); }

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return copy(anywhere(to), anywhere(from), size, 1, stream);
}
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t size, CUstream stream) {
  return copy(on_device(to), on_host(from), size, 1, stream);
}
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t size, CUstream stream) {
  return copy(on_host(to), on_device(from), size, 1, stream);
}
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return copy(on_device(to), on_device(from), size, 1, stream);
}
CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D* request, CUstream stream) { return copy_2d(request, stream); }

CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t count) { return fill(to, value, count, nullptr); }
CUresult cuMemsetD16(CUdeviceptr to, unsigned short value, size_t count) { return fill(to, value, count, nullptr); }
CUresult cuMemsetD32(CUdeviceptr to, unsigned value, size_t count) { return fill(to, value, count, nullptr); }

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
  return fill(to, value, count, stream);
}
CUresult cuMemsetD16Async(CUdeviceptr to, unsigned short value, size_t count, CUstream stream) {
  return fill(to, value, count, stream);
}
CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
  return fill(to, value, count, stream);
}

CUresult cuStreamWriteValue32(CUstream handle, CUdeviceptr address, cuuint32_t value, unsigned flags) {
  return driver_call([&](System& system) {
    Device& device = system.current();
    if (flags > CU_STREAM_WRITE_VALUE_NO_MEMORY_BARRIER) refuse(CUDA_ERROR_INVALID_VALUE, "unknown flags {:#x}", flags);
    if (address % sizeof value != 0) refuse(CUDA_ERROR_INVALID_VALUE, "{:#x} is not aligned to 4 bytes", address);
    const Buffer target = system.buffer(address, sizeof value, device);
    // The host may be reading it.
    const auto work = [=] { std::atomic_ref(*reinterpret_cast<uint32_t*>(target.bytes(0, sizeof value))) = value; };
    system.enqueue(system.stream(handle, device), system.settings.dry_run ? Task{} : Task{.work = work});
  });
}
