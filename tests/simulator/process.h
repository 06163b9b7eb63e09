// A forked process, for what a test cannot do in its own: hang, die, or be one of several.
#pragma once

#include <chrono>
#include <csignal>
#include <fstream>
#include <functional>
#include <future>
#include <stdexcept>
#include <string>
#include <thread>

#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/files.h"

namespace autosp::testing {

/// Fork it while no context is retained, since the devices' threads are not copied.
class ForkedProcess {
 public:
  explicit ForkedProcess(const std::function<std::string()>& body) : id_(fork()) {
    if (id_ < 0) throw std::runtime_error("cannot fork");
    if (id_ > 0) return;
    alarm(60);  // A hang fails the test, and does not outlive it.
    std::string text;
    try {
      text = body();
    } catch (const std::exception& error) {
      text = error.what();
    }
    std::ofstream(folder_ / "result") << text;
    _exit(0);
  }
  ForkedProcess(const ForkedProcess&) = delete;
  ForkedProcess& operator=(const ForkedProcess&) = delete;
  ~ForkedProcess() {
    if (id_ > 0 && kill(id_, SIGKILL) == 0) waitpid(id_, nullptr, 0);
  }

  /// Waits for what the body returned or threw.
  std::string result() {
    int status = 0;
    waitpid(id_, &status, 0);
    id_ = 0;
    return WIFSIGNALED(status) ? "signal " + std::to_string(WTERMSIG(status)) : contents_of(folder_ / "result");
  }

 private:
  TemporaryFolder folder_;
  pid_t id_;
};

/// For a forked process, since a call that hangs keeps its thread.
inline std::string outcome_of(const std::function<void()>& call) {
  std::packaged_task<void()> task(call);
  std::future<void> done = task.get_future();
  std::thread(std::move(task)).detach();
  return done.wait_for(std::chrono::milliseconds(400)) == std::future_status::timeout ? "hangs" : "returns";
}

}  // namespace autosp::testing
