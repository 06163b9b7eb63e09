#include "runtime/simulator/driver/scheduler.h"

#include <algorithm>
#include <thread>

namespace autosp::sim {
namespace {

// How long everything must stand still before it is a deadlock, when each device's host thread is waiting as well.
constexpr std::chrono::milliseconds kGrace{250};
// For a rank whose GPU has failed, before its peers are told. Real ones would only wait, so they never report first.
constexpr std::chrono::milliseconds kHeadStart{500};

bool all_reached(const std::vector<Marker>& markers) { return std::ranges::all_of(markers, &Marker::reached); }

bool can_start(const std::shared_ptr<Exchange>& exchange) {
  return !exchange->started && !exchange->severed && exchange->in_transit == 0 &&
         std::ranges::all_of(exchange->parts,
                             [](const Exchange::Part& part) { return part.ready && part.ready->reached(); });
}

/// Why the exchange can never run, or "".
std::string obstacle(const Exchange& exchange) {
  if (exchange.started) return "";
  for (const Exchange::Part& part : exchange.parts) {
    if (!part.device || !part.device->failure) continue;
    return fmt::format("device {} failed: {}", part.device->ordinal, part.device->failure->what());
  }
  return exchange.abandoned;
}

bool waits_for_another_process(const Exchange* exchange) {
  const auto absent = [](const Exchange::Part& part) { return !part.device && !part.ready; };
  return exchange->in_transit > 0 || std::ranges::any_of(exchange->parts, absent);
}

/// The next task, if it is wanted and only its own exchanges can hold it up.
Task* due_task(Stream& stream) {
  return stream.finished < stream.wanted && all_reached(stream.tasks.front().after) ? &stream.tasks.front() : nullptr;
}

bool can_advance(Stream& stream) {
  const Task* task = due_task(stream);
  if (!task) return false;
  const auto decided = [](const auto& exchange) { return can_start(exchange) || !obstacle(*exchange).empty(); };
  return std::ranges::all_of(task->exchanges, &Exchange::finished) || std::ranges::any_of(task->exchanges, decided);
}

Stream* next_stream(Device& device) {
  Stream* best = nullptr;
  if (device.failure) return best;
  for (const auto& stream : device.streams) {
    if ((!best || stream->lot > best->lot) && can_advance(*stream)) best = stream.get();
  }
  return best;
}

/// The exchanges at which the device's wanted streams stand.
std::vector<const Exchange*> awaited_exchanges(const Device& device) {
  std::vector<const Exchange*> exchanges;
  for (const auto& stream : device.streams) {
    const Task* task = device.failure ? nullptr : due_task(*stream);
    if (!task) continue;
    for (const auto& exchange : task->exchanges) {
      if (!exchange->finished) exchanges.push_back(exchange.get());
    }
  }
  return exchanges;
}

}  // namespace

void Scheduler::start(Device& device) {
  device.ordinal = static_cast<int>(&device - devices.data());
  device.streams = {std::make_shared<Stream>(Stream{&device, true})};
  device.failure.reset();
  device.launches = 0;
  device.groups = 0;
  device.random.seed(settings.seed * kMostDevices + device.ordinal);
  device.thread = std::thread([this, &device] { serve(device); });
}

void Scheduler::stop(Device& device, Lock& lock) {
  std::thread thread = std::move(device.thread);
  changed.notify_all();
  changed.wait(lock, [&] { return !device.running; });
  for (const auto& stream : device.streams) {
    stream->finished = end_of(stream).tasks;
    stream->tasks.clear();
  }
  device.streams.clear();
  device.last_exchange = {};
  device.owed.clear();
  lock.unlock();
  thread.join();
  lock.lock();
}

Marker Scheduler::enqueue(const std::shared_ptr<Stream>& stream, Task task) {
  auto& streams = stream->device->streams;
  std::erase_if(streams, [](const auto& other) { return other->destroyed && other->tasks.empty(); });
  for (const auto& other : streams) {
    const bool with_default = stream == streams[0] || other == streams[0];
    if (other != stream && with_default && stream->blocking && other->blocking) task.after.push_back(end_of(other));
  }
  std::erase_if(task.after, [](const Marker& marker) { return marker.reached(); });
  stream->tasks.push_back(std::move(task));
  last_activity_ = Time::now();
  return end_of(stream);
}

void Scheduler::want(const Marker& marker) {
  if (marker.reached() || marker.tasks <= marker.stream->wanted) return;
  for (std::vector<Marker> open = {marker}; !open.empty();) {
    const Marker next = std::move(open.back());
    open.pop_back();
    if (next.reached()) continue;
    for (Stream& stream = *next.stream; stream.wanted < next.tasks; ++stream.wanted) {
      stream.lot = stream.device->random();
      const Task& task = stream.tasks[stream.wanted - stream.finished];
      open.insert(open.end(), task.after.begin(), task.after.end());
      for (const auto& exchange : task.exchanges) {
        exchange->wanted = true;
        for (const Exchange::Part& part : exchange->parts) open.push_back(part.ready.value_or(Marker{}));
      }
    }
  }
  last_activity_ = Time::now();
  changed.notify_all();
}

void Scheduler::wait(Device& device, const std::vector<Marker>& markers, Lock& lock) {
  for (const Marker& marker : markers) want(marker);
  const auto entry = device.host_waits.insert(device.host_waits.end(), markers);
  // After a failure the caller may free its buffers, so no copy may still be running.
  changed.wait(lock, [&] { return device.failure ? !device.running : all_reached(markers); });
  device.host_waits.erase(entry);
  device.check();
}

void Scheduler::wait_for_all(Device& device, Lock& lock) {
  std::vector<Marker> ends(device.streams.size());
  std::ranges::transform(device.streams, ends.begin(), end_of);
  wait(device, ends, lock);
}

void Scheduler::fail(Device& device, const Error& error) {
  if (!device.failure) device.failure = error;
  if (error.from_kernel && !device.fault) device.fault = error;
  changed.notify_all();
}

void Scheduler::serve(Device& device) {
  Lock lock(mutex);
  while (device.thread.get_id() == std::this_thread::get_id()) {
    if (Stream* stream = next_stream(device)) {
      advance(*stream, lock);
      last_activity_ = Time::now();
      changed.notify_all();
    } else if (awaited_exchanges(device).empty()) {
      changed.wait(lock);
    } else if (changed.wait_for(lock, kGrace / 2) == std::cv_status::timeout) {
      check_for_deadlock(device);
    }
  }
}

void Scheduler::run(Device& device, const std::function<void()>& work, Lock& lock) {
  std::optional<Error> error;
  device.running = true;
  lock.unlock();
  try {
    work();
  } catch (...) {
    error = remember_exception();
  }
  lock.lock();
  device.running = false;
  if (error) fail(device, *error);
}

void Scheduler::advance(Stream& stream, Lock& lock) {
  Device& device = *stream.device;
  const Task& task = stream.tasks.front();
  for (const auto& exchange : task.exchanges) {
    if (const std::string cause = obstacle(*exchange); !cause.empty()) {
      if (exchange->abandoned.empty()) run(device, [] { std::this_thread::sleep_for(kHeadStart); }, lock);
      return fail(device, {ncclRemoteError, fmt::format("{} cannot finish: {}", exchange->description, cause)});
    }
    if (!can_start(exchange)) continue;
    exchange->started = true;
    run(device, exchange->work, lock);
    exchange->finished = true;
    exchange->work = nullptr;
    return;
  }
  if (task.work) run(device, task.work, lock);
  if (device.failure) return;
  // A stream keeps its place for a few tasks, so that sometimes one gets far ahead of another.
  if (device.random() % 8 == 0) stream.lot = device.random();
  stream.tasks.pop_front();
  ++stream.finished;
}

void Scheduler::check_for_deadlock(Device& device) {
  std::string report;
  bool hosts_wait_too = true;
  for (Device& other : devices) {
    if (other.running || next_stream(other)) return;
    for (const Exchange* exchange : awaited_exchanges(other)) {
      if (waits_for_another_process(exchange)) return;  // Which may be busy, for all that is known here.
      if (exchange->severed) return;
      report += fmt::format("; device {} waits in {}", other.ordinal, exchange->description);
      for (const Exchange::Part& part : exchange->parts) {
        if (part.ready) continue;
        report += fmt::format(", which device {} has not issued", part.device->ordinal);
        hosts_wait_too &= !std::ranges::all_of(part.device->host_waits, all_reached);
      }
    }
  }
  if (awaited_exchanges(device).empty() || Time::now() - last_activity_ < (hosts_wait_too ? kGrace : settings.timeout))
    return;
  const std::string cause =
      hosts_wait_too ? "ranks must issue collectives in one order across all communicators"
                     : fmt::format("nothing has run for {} s (AUTOSP_SIM_TIMEOUT)", settings.timeout.count());
  fail(device, {CUDA_ERROR_LAUNCH_TIMEOUT, ncclInvalidUsage, "deadlock: " + cause + report});
}

}  // namespace autosp::sim
