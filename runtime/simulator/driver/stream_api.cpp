// Entry points: streams and events.

#include <algorithm>

#include "runtime/simulator/driver/system.h"

// CUDA 13's header renames it to a version that a 12.0 driver does not have.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end);

using namespace autosp::sim;

namespace {

/// A poll starts the work, so that a loop of them ends.
template <class Find>
CUresult poll(Find find) {
  bool reached = false;
  const CUresult result = driver_call([&](System& system) {
    const Marker marker = find(system);
    if (marker.stream) marker.stream->device->check();
    reached = marker.reached();
    system.want(marker);
  });
  return result != CUDA_SUCCESS || reached ? result : CUDA_ERROR_NOT_READY;
}

}  // namespace

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned flags, int priority) {
  return driver_call([&](System& system) {
    CUstream& result = required(stream);
    Device& device = system.current();
    if (flags > CU_STREAM_NON_BLOCKING) refuse(CUDA_ERROR_INVALID_VALUE, "unknown flags {:#x}", flags);
    device.streams.push_back(std::make_shared<Stream>(
        Stream{&device, flags != CU_STREAM_NON_BLOCKING, std::clamp(priority, kGreatestPriority, kLeastPriority)}));
    result = system.streams.add(device.streams.back());
  });
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) { return cuStreamCreateWithPriority(stream, flags, 0); }

CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  return driver_call([&](System& system) {
    system.current();
    if (least) *least = kLeastPriority;
    if (greatest) *greatest = kGreatestPriority;
  });
}

CUresult cuStreamGetPriority(CUstream stream, int* priority) {
  return driver_call([&](System& system) { required(priority) = system.stream(stream)->priority; });
}

CUresult cuStreamDestroy(CUstream stream) {
  return driver_call([&](System& system) {
    system.streams.at(stream)->destroyed = true;
    system.streams.erase(stream);
  });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return driver_call([&](System& system, Lock& lock) {
    const std::shared_ptr<Stream> stream = system.stream(handle);
    Device& device = *stream->device;
    // The default stream also waits for the blocking ones, which an empty task brings about.
    system.wait(device, {stream == device.streams[0] ? system.enqueue(stream, {}) : end_of(stream)}, lock);
  });
}

CUresult cuStreamQuery(CUstream stream) {
  return poll([&](System& system) { return end_of(system.stream(stream)); });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  return driver_call([&](System& system) {
    if (flags != 0) refuse(CUDA_ERROR_INVALID_VALUE, "unknown flags {:#x}", flags);
    system.enqueue(system.stream(stream, system.current()), {.after = {system.events.at(event)->marker}});
  });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return driver_call([&](System& system) {
    CUevent& result = required(event);
    if (flags > (CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING))
      refuse(CUDA_ERROR_INVALID_VALUE, "unknown flags {:#x}", flags);
    result =
        system.events.add(std::make_shared<Event>(Event{&system.current(), (flags & CU_EVENT_DISABLE_TIMING) == 0}));
  });
}

CUresult cuEventDestroy(CUevent event) {
  return driver_call([&](System& system) {
    system.events.at(event);
    system.events.erase(event);
  });
}

CUresult cuEventRecord(CUevent handle, CUstream stream) {
  return driver_call([&](System& system) {
    Device& device = system.current();
    const std::shared_ptr<Event> event = system.events.at(handle, device);
    Task task;
    if (event->timed) {
      event->time = std::make_shared<std::chrono::steady_clock::time_point>();
      task.work = [time = event->time] { *time = std::chrono::steady_clock::now(); };
    }
    event->marker = system.enqueue(system.stream(stream, device), std::move(task));
  });
}

CUresult cuEventSynchronize(CUevent handle) {
  return driver_call([&](System& system, Lock& lock) {
    const std::shared_ptr<Event> event = system.events.at(handle);
    system.wait(*event->device, {event->marker}, lock);
  });
}

CUresult cuEventQuery(CUevent event) {
  return poll([&](System& system) { return system.events.at(event)->marker; });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return driver_call([&](System& system) {
    const auto time_of = [&](CUevent handle) {
      const std::shared_ptr<Event> event = system.events.at(handle);
      event->device->check();
      if (!event->time) refuse(CUDA_ERROR_INVALID_HANDLE, "the event was never recorded, or its timing is disabled");
      if (!event->marker.reached()) refuse(CUDA_ERROR_NOT_READY, "the event has not happened yet");
      return *event->time;
    };
    required(milliseconds) = std::chrono::duration<float, std::milli>(time_of(end) - time_of(start)).count();
  });
}
