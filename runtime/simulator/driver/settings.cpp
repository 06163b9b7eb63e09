#include "runtime/simulator/driver/settings.h"

#include <charconv>
#include <cstdlib>
#include <fstream>

#include "runtime/simulator/driver/error.h"

namespace autosp::sim {
namespace {

// Limits are from the CUDA programming guide's table of compute capabilities. The last two columns are those of an
// A100, an RTX 3090, an RTX 4090, an H100 and an RTX 5090.
constexpr Architecture kArchitectures[] = {
    {"sm_80", 80, 163, 2048, 108, 80}, {"sm_86", 86, 99, 1536, 82, 24},    {"sm_89", 89, 99, 1536, 128, 24},
    {"sm_90", 90, 227, 2048, 132, 80}, {"sm_120", 120, 99, 1536, 170, 32},
};

std::string_view variable(const char* name) {
  const char* text = std::getenv(name);
  return text ? text : "";
}

uint64_t number(const char* name, uint64_t otherwise, uint64_t most) {
  const std::string_view text = variable(name);
  if (text.empty()) return otherwise;
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end() || value > most) {
    refuse(CUDA_ERROR_INVALID_VALUE, "{} is \"{}\", but must be a whole number up to {}", name, text, most);
  }
  return value;
}

Architecture architecture() {
  std::string_view name = variable("AUTOSP_SIM_ARCH");
  if (name == "sm_90a") name = "sm_90";
  for (const Architecture& known : kArchitectures) {
    if (name.empty() || name == known.name) return known;
  }
  refuse(CUDA_ERROR_INVALID_VALUE, "AUTOSP_SIM_ARCH is \"{}\", but must be sm_80, sm_86, sm_89, sm_90 or sm_120", name);
}

std::string counters_file() {
  std::string path(variable("AUTOSP_SIM_COUNTERS"));
  if (!path.empty() && !std::ofstream(path, std::ios::app)) {
    refuse(CUDA_ERROR_INVALID_VALUE, "AUTOSP_SIM_COUNTERS is \"{}\", but must be a file that can be written", path);
  }
  return path;
}

}  // namespace

Settings read_settings() {
  const Architecture chosen = architecture();
  return {.devices = static_cast<int>(number("AUTOSP_SIM_DEVICES", 8, kMostDevices)),
          .architecture = chosen,
          .memory = number("AUTOSP_SIM_MEMORY", static_cast<uint64_t>(chosen.memory_gib) << 30, uint64_t{1} << 44),
          .dry_run = number("AUTOSP_SIM_DRY_RUN", 0, 1) == 1,
          .seed = number("AUTOSP_SIM_SEED", 0, UINT64_MAX),
          .timeout = std::chrono::seconds(number("AUTOSP_SIM_TIMEOUT", 120, 1000000)),
          .fences = number("AUTOSP_SIM_FENCES", 1, 1) == 1,
          .counters_file = counters_file()};
}

}  // namespace autosp::sim
