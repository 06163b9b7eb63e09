// The simulated machine, as the AUTOSP_SIM_* environment variables describe it.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace autosp::sim {

inline constexpr int kMostDevices = 64;

// The same on every architecture.
inline constexpr std::array<uint32_t, 3> kLargestGrid = {2147483647, 65535, 65535};
inline constexpr std::array<uint32_t, 3> kLargestBlock = {1024, 1024, 64};
inline constexpr int kDefaultSharedBytes = 48 * 1024;
inline constexpr int kLargestPitch = 2147483647;

struct Architecture {
  std::string_view name;
  int sm;
  int shared_kib;  ///< The most that a block can ask for; a multiprocessor has one more.
  int threads;     ///< On a multiprocessor.
  int multiprocessors;
  int memory_gib;
};

struct Settings {
  int devices;
  Architecture architecture;
  uint64_t memory;
  bool dry_run;  ///< Calls are checked and ordered, but no kernel runs and no data moves.
  uint64_t seed;
  std::chrono::seconds timeout;  ///< For a rank that may only be slow to join a collective.
  bool fences;
  std::string counters_file;  ///< Empty if nothing is counted.
};

Settings read_settings();

}  // namespace autosp::sim
