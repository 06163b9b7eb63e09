// A run is killed again and again, and must end as one that never was.
#include <array>
#include <chrono>
#include <csignal>
#include <random>
#include <set>
#include <thread>

#include <fmt/format.h>
#include <poll.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "tests/support/catch.h"
#include "tests/support/tiny_run.h"

using namespace autosp;
using namespace autosp::testing;

namespace {

using Microseconds = std::chrono::microseconds;

const std::string kRun = "--training.steps=12 --output.checkpoint_every=2 --eval.files=held-out.jsonl --eval.every=3 ";

/// Follows what a run does in "out", so that a moment can be chosen by the run's progress on any machine.
class Observer {
 public:
  explicit Observer(const TinyRun& tiny) : descriptor_(inotify_init1(IN_CLOEXEC)) {
    create_directories(tiny / "out/checkpoints");
    for (const char* folder : {"out", "out/checkpoints"}) {
      REQUIRE(inotify_add_watch(descriptor_, (tiny / folder).c_str(), IN_CREATE | IN_MODIFY) >= 0);
    }
  }
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;
  ~Observer() { close(descriptor_); }

  /// Until names that start so have been made or written `count` times, or the process has ended.
  void await(Process& process, const std::string& start, int count) {
    while (count > 0 && !process.status()) {
      for (const std::string& name : news(20)) count -= name.starts_with(start) ? 1 : 0;
    }
  }

  bool saw(const std::string& name) {
    while (!news(0).empty()) {
    }
    return seen_.contains(name);
  }

 private:
  std::vector<std::string> news(int milliseconds) {
    pollfd waiting{descriptor_, POLLIN, 0};
    alignas(inotify_event) std::array<char, 4096> bytes{};
    const ssize_t size = poll(&waiting, 1, milliseconds) > 0 ? read(descriptor_, bytes.data(), bytes.size()) : 0;
    std::vector<std::string> names;
    for (ssize_t at = 0; at < size;) {
      const auto* event = reinterpret_cast<const inotify_event*>(&bytes[at]);
      if (event->len > 0) seen_.insert(names.emplace_back(event->name));
      at += static_cast<ssize_t>(sizeof *event + event->len);
    }
    return names;
  }

  int descriptor_;
  std::set<std::string> seen_;
};

struct Tally {
  int kills = 0;
  int in_saves = 0;
  int in_exports = 0;
  int runs = 0;
};

Tally kill_repeatedly(int kills) {
  const TinyRun tiny;
  tiny.train(kRun + "--output.dir=whole");
  std::mt19937 random(kills);  // NOLINT(bugprone-random-generator-seed)
  // A moment is a little after one of these: the lock is taken, the folder is claimed, a step, a save, the export.
  const std::array<std::string, 8> marks{"step-", "metrics", "step-", "final", "run.json", "step-", ".lock", "metrics"};
  Tally tally;
  while (tally.kills < kills || exists(tiny / "out")) {
    INFO("after " << tally.kills << " kills");
    Observer observer(tiny);
    Process process(tiny, kRun);
    if (tally.kills < kills) {
      const std::string& mark = marks[tally.kills % marks.size()];
      observer.await(process, mark, mark == "step-" || mark == "metrics" ? 1 + static_cast<int>(random() % 2) : 1);
      // From microseconds to 16 milliseconds, since disks differ as much.
      const uint32_t longest = 1U << (random() % 15);
      std::this_thread::sleep_for(Microseconds(random() % longest));
      process.send(SIGKILL);
    }
    const int status = process.wait();
    REQUIRE(contents_of(tiny / "live-errors.txt").empty());
    if (status == 0) {
      check_same_bits(tiny / "out", tiny / "whole");
      CHECK(snapshot(tiny.checkpoint(12)) == snapshot(tiny / "whole/checkpoints/step-00000012"));
      CHECK(names_in(tiny / "out/checkpoints") == names_in(tiny / "whole/checkpoints"));
      CHECK_FALSE(exists(tiny / "out/final.partial"));
      remove_all(tiny / "out");
      ++tally.runs;
      continue;
    }
    REQUIRE(status == -SIGKILL);
    ++tally.kills;
    for (const std::string& name : names_in(tiny / "out/checkpoints")) {
      if (name.ends_with(".partial") && observer.saw(name)) ++tally.in_saves;
    }
    if (exists(tiny / "out/final.partial") && observer.saw("final.partial")) ++tally.in_exports;
    if (exists(tiny / "out/final")) CHECK(snapshot(tiny / "out/final") == snapshot(tiny / "whole/final"));
  }
  return tally;
}

}  // namespace

TEST_CASE("checkpoints: a run that is killed ends as one that was not") { kill_repeatedly(6); }

TEST_CASE("a run is killed a hundred times", "[.][kills]") {
  const Tally tally = kill_repeatedly(100);
  fmt::print("{} kills in {} runs: {} inside a save, {} inside the export\n", tally.kills, tally.runs, tally.in_saves,
             tally.in_exports);
  CHECK(tally.in_saves > 0);
  CHECK(tally.in_exports > 0);
}

TEST_CASE("checkpoints: SIGTERM during the export lets it finish") {
  const TinyRun tiny;
  tiny.train("--output.dir=whole");
  Observer observer(tiny);
  Process process(tiny, "");
  observer.await(process, "final", 1);
  process.send(SIGTERM);
  const int status = process.wait();
  CHECK((status == 0 || status == -SIGTERM));  // the second if it came after the export
  check_same_bits(tiny / "out", tiny / "whole");
}
