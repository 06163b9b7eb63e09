#include "runtime/simulator/driver/trace.h"

#include <bit>
#include <fstream>

#include <fmt/core.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace autosp::sim {
namespace {

/// The line is one write, so those of several processes do not mix.
void append(const Settings& settings, int ordinal, const char* event, const std::string& fields) {
  if (settings.trace_file.empty()) return;
  std::ofstream(settings.trace_file, std::ios::app) << fmt::format(R"({{"pid": {}, "event": "{}", "device": {}{}}})"
                                                                   "\n",
                                                                   getpid(), event, settings.devices[ordinal], fields);
}

/// The first node of this thread's memory policy; -1 for the default policy, which has none.
int preferred_node() {
  std::array<uint64_t, 16> mask{};  // Linux has at most 1,024 nodes.
  if (syscall(SYS_get_mempolicy, nullptr, mask.data(), mask.size() * 64, nullptr, 0) != 0) return -1;
  for (size_t word = 0; word < mask.size(); ++word) {
    if (mask[word] != 0) return static_cast<int>(word * 64) + std::countr_zero(mask[word]);
  }
  return -1;
}

}  // namespace

void trace_context(const Settings& settings, int ordinal) { append(settings, ordinal, "context", ""); }

void trace_communicator(const Settings& settings, int ordinal, int ranks, bool blocking) {
  append(settings, ordinal, "communicator", fmt::format(R"(, "ranks": {}, "blocking": {})", ranks, blocking));
}

void trace_collective(const Settings& settings, int ordinal, int priority) {
  append(settings, ordinal, "collective", fmt::format(R"(, "priority": {})", priority));
}

void trace_pin(const Settings& settings, int ordinal, uint64_t bytes) {
  append(settings, ordinal, "pin", fmt::format(R"(, "bytes": {}, "numa_node": {})", bytes, preferred_node()));
}

}  // namespace autosp::sim
