// Streams, and the threads that run them: one for each device.
//
// Nothing runs until the host waits for it or polls it. Then just what it depends on is wanted, and the wanted streams
// of a device run in an order drawn from the seed. So work that no event orders is really out of order.
//
// One mutex guards all of this. It is let go only while a task's work runs, and while a thread waits.
#pragma once

#include <array>
#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <random>
#include <thread>
#include <vector>

#include "runtime/simulator/driver/error.h"
#include "runtime/simulator/driver/settings.h"

namespace autosp::sim {

using Lock = std::unique_lock<std::mutex>;

[[noreturn]] inline void hang() {
  for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
}

struct Device;
struct Stream;

/// The moment when a stream has finished its first `tasks`.
struct Marker {
  std::shared_ptr<Stream> stream;
  uint64_t tasks = 0;

  bool reached() const;
};

/// Work that several streams do together, once all have come to it.
struct Exchange {
  struct Part {
    Device* device;               ///< Null if it is in another process.
    std::optional<Marker> ready;  ///< Absent until that device's host thread has issued its part.
  };

  std::string description;
  std::vector<Part> parts;
  std::function<void()> work;
  std::string abandoned;  ///< If it can never run: why.
  int in_transit = 0;     ///< Inputs that have yet to come from other processes, or to leave for them.
  bool severed = false;   ///< A link is down, so it waits until it is abandoned.
  bool wanted = false;
  bool started = false;
  bool finished = false;
};

struct Task {
  std::vector<Marker> after;
  std::function<void()> work;
  std::vector<std::shared_ptr<Exchange>> exchanges;  ///< The task is finished when all of these are.
};

struct Stream {
  Device* device;
  bool blocking;                  ///< Ordered with the default stream.
  int priority = kLeastPriority;  ///< A hint, which promises no order and has no effect here.
  std::deque<Task> tasks;
  uint64_t finished = 0;
  uint64_t wanted = 0;
  uint64_t lot = 0;  ///< Of the streams that can run, the one with the highest does.
  bool destroyed = false;
};

inline bool Marker::reached() const { return !stream || stream->finished >= tasks; }
inline Marker end_of(const std::shared_ptr<Stream>& stream) {
  return {stream, stream->finished + stream->tasks.size()};
}

struct Device {  // NOLINT(bugprone-random-generator-seed): `start` seeds it.
  int ordinal = 0;
  int retained = 0;
  std::vector<std::shared_ptr<Stream>> streams;  ///< The default one first.
  std::optional<Error> failure;                  ///< Every later call in this context returns it.
  std::optional<Error> fault;                    ///< A kernel's failure, after which the process gets no new context.
  std::mt19937_64 random;
  uint64_t launches = 0;
  uint64_t groups = 0;  ///< Of NCCL calls.

  std::thread thread;
  bool running = false;
  std::list<std::vector<Marker>> host_waits;  ///< What each host thread that is blocked on it waits for.

  Marker last_exchange;
  std::vector<std::weak_ptr<Exchange>> owed;  ///< Exchanges that a peer has issued and that it has not.

  void check() const {
    if (failure) throw Error(*failure);
  }
};

class Scheduler {
 public:
  std::mutex mutex;
  std::condition_variable changed;
  std::array<Device, kMostDevices> devices;
  Settings settings{};

  void start(Device& device);
  /// Drops the work that has not run.
  void stop(Device& device, Lock& lock);

  Marker enqueue(const std::shared_ptr<Stream>& stream, Task task);
  void want(const Marker& marker);

  /// Throws the device's failure, if it has one by then.
  void wait(Device& device, const std::vector<Marker>& markers, Lock& lock);
  void wait_for_all(Device& device, Lock& lock);

  void fail(Device& device, const Error& error);

 private:
  using Time = std::chrono::steady_clock;

  void serve(Device& device);
  void run(Device& device, const std::function<void()>& work, Lock& lock);
  void advance(Stream& stream, Lock& lock);
  void check_for_deadlock(Device& device);

  Time::time_point last_activity_;
};

}  // namespace autosp::sim
