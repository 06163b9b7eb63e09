// The simulated machine, as the AUTOSP_SIM_* environment variables describe it.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace autosp::sim {

inline constexpr int kMostDevices = 64;

// The same on every architecture.
inline constexpr std::array<uint32_t, 3> kLargestGrid = {2147483647, 65535, 65535};
inline constexpr std::array<uint32_t, 3> kLargestBlock = {1024, 1024, 64};
inline constexpr int kDefaultSharedBytes = 48 * 1024;
inline constexpr int kLargestPitch = 2147483647;
inline constexpr int kRegisters = 65536;  ///< Of a multiprocessor.
inline constexpr int kMostRegistersOfThread = 255;
inline constexpr int kLeastPriority = 0, kGreatestPriority = -5;

struct Architecture {
  std::string_view name;
  int sm;
  int shared_kib;  ///< The most that a block can ask for; a multiprocessor has one more.
  int threads;     ///< On a multiprocessor.
  int multiprocessors;
  int memory_gib;
};

/// A kernel launch, or a group of NCCL calls, at which something goes wrong.
struct Mishap {
  int device = -1;     ///< Its ordinal; -1 if there is none, or if it is hidden.
  uint64_t count = 0;  ///< From 1, since the context was created.

  bool operator==(const Mishap&) const = default;
};

/// What is wrong with each kernel whose name contains `name`, in a module whose PTX contains `text`.
struct Defect {
  enum class Kind : uint8_t { wrong, hang, fault, load };

  Kind kind;
  std::string name, text;
};

struct Settings {
  std::vector<uint64_t> devices;  ///< The machine's number for each visible one.
  Architecture architecture;
  uint64_t memory;
  std::vector<uint64_t> memory_taken;  ///< By other programs, of each visible device.
  int driver_version;
  bool dry_run;  ///< Calls are checked and ordered, but no kernel runs and no data moves.
  uint64_t seed;
  std::chrono::seconds timeout;  ///< For a rank that may only be slow to join a collective.
  bool fences;
  bool global_races;
  std::string counters_file;     ///< Empty if nothing is counted.
  std::string trace_file;        ///< Empty if nothing is traced.
  bool nccl_memory;              ///< NCCL's buffers take room on the device.
  int numa_node;                 ///< The one nearest to every device, or -1.
  std::string exclusive_folder;  ///< Holds a lock for each device; empty if processes may share one.
  int unavailable;               ///< An ordinal, or -1.
  Mishap failure, stall, link_down;
  bool abort_hangs;
  std::chrono::duration<double> unpin_time;
  int most_registers;  ///< That the driver's assembler gives a thread.
  std::vector<Defect> defects;
};

Settings read_settings();

/// The one setting that can be asked for before cuInit.
int read_driver_version();

}  // namespace autosp::sim
