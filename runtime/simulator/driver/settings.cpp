#include "runtime/simulator/driver/settings.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <optional>
#include <vector>

#include "runtime/simulator/driver/error.h"

namespace autosp::sim {
namespace {

// Limits are from the CUDA programming guide's table of compute capabilities. The last two columns are those of an
// A100, an RTX 3090, an RTX 4090, an H100, an RTX 5090 and a T4.
constexpr Architecture kArchitectures[] = {
    {"sm_80", 80, 163, 2048, 108, 80}, {"sm_86", 86, 99, 1536, 82, 24},    {"sm_89", 89, 99, 1536, 128, 24},
    {"sm_90", 90, 227, 2048, 132, 80}, {"sm_120", 120, 99, 1536, 170, 32}, {"sm_75", 75, 64, 1024, 40, 16},
};

std::string_view variable(const char* name) {
  const char* text = std::getenv(name);
  return text ? text : "";
}

/// Removes what comes before the first `separator`, and the separator.
std::string_view take_field(std::string_view& rest, char separator) {
  const std::string_view field = rest.substr(0, rest.find(separator));
  rest.remove_prefix(std::min(rest.size(), field.size() + 1));
  return field;
}

std::optional<uint64_t> whole_number(std::string_view text) {
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

uint64_t number(const char* name, uint64_t otherwise, uint64_t most) {
  const std::string_view text = variable(name);
  if (text.empty()) return otherwise;
  const std::optional<uint64_t> value = whole_number(text);
  if (!value || *value > most) {
    refuse(CUDA_ERROR_INVALID_VALUE, "{} is \"{}\", but must be a whole number up to {}", name, text, most);
  }
  return *value;
}

/// The machine's number for each ordinal. CUDA_VISIBLE_DEVICES is meant for the host's real GPUs, so it counts only on
/// request. As in the driver, its list ends at the first entry that names no device.
std::vector<uint64_t> visible_devices() {
  std::vector<uint64_t> all(number("AUTOSP_SIM_DEVICES", 8, kMostDevices));
  if (all.empty()) refuse(CUDA_ERROR_NO_DEVICE, "there is no device: AUTOSP_SIM_DEVICES is 0");
  std::iota(all.begin(), all.end(), 0);
  const char* list = std::getenv("CUDA_VISIBLE_DEVICES");
  if (number("AUTOSP_SIM_USE_VISIBLE_DEVICES", 0, 1) == 0 || !list) return all;
  std::vector<uint64_t> visible;
  for (std::string_view rest = list; !rest.empty();) {
    const uint64_t device = whole_number(take_field(rest, ',')).value_or(all.size());
    if (device >= all.size()) break;
    if (std::ranges::count(visible, device) > 0) {
      refuse(CUDA_ERROR_INVALID_DEVICE, "CUDA_VISIBLE_DEVICES names device {} twice", device);
    }
    visible.push_back(device);
  }
  if (visible.empty()) refuse(CUDA_ERROR_NO_DEVICE, "there is no device: CUDA_VISIBLE_DEVICES is \"{}\"", list);
  return visible;
}

/// -1 if the device is hidden.
int ordinal_of(uint64_t device, const std::vector<uint64_t>& visible) {
  const auto found = std::ranges::find(visible, device);
  return found == visible.end() ? -1 : static_cast<int>(found - visible.begin());
}

/// `counted` is the name of the second number.
Mishap mishap(const char* name, const char* counted, const std::vector<uint64_t>& visible) {
  std::string_view rest = variable(name);
  if (rest.empty()) return {};
  const std::optional<uint64_t> device = whole_number(take_field(rest, ':'));
  const uint64_t count = whole_number(rest).value_or(0);
  if (!device || count == 0) {
    refuse(CUDA_ERROR_INVALID_VALUE, "{0} is \"{1}\", but must be DEVICE:{2}, with {2} counted from 1", name,
           variable(name), counted);
  }
  return {ordinal_of(*device, visible), count};
}

std::vector<uint64_t> memory_taken(uint64_t memory, const std::vector<uint64_t>& visible) {
  const char* name = "AUTOSP_SIM_MEMORY_TAKEN";
  std::string_view rest = variable(name);
  const bool everywhere = rest.find(':') == rest.npos;
  std::vector<uint64_t> taken(visible.size(), everywhere ? number(name, 0, memory) : 0);
  if (everywhere) return taken;
  const std::optional<uint64_t> device = whole_number(take_field(rest, ':')), bytes = whole_number(rest);
  if (!device || !bytes || *bytes > memory) {
    refuse(CUDA_ERROR_INVALID_VALUE, "{} is \"{}\", but must be BYTES or DEVICE:BYTES, with up to {} bytes", name,
           variable(name), memory);
  }
  if (const int ordinal = ordinal_of(*device, visible); ordinal >= 0) taken[ordinal] = *bytes;
  return taken;
}

int numa_node() {
  const char* name = "AUTOSP_SIM_NUMA_NODE";
  return variable(name).empty() || variable(name) == "-1" ? -1 : static_cast<int>(number(name, 0, 1023));
}

std::chrono::duration<double> seconds(const char* name) {
  const std::string_view text = variable(name);
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (!text.empty() && !(error == std::errc() && end == text.end() && value >= 0 && value <= 1e6)) {
    refuse(CUDA_ERROR_INVALID_VALUE, "{} is \"{}\", but must be a number of seconds", name, text);
  }
  return std::chrono::duration<double>(value);
}

std::vector<Defect> defects() {
  constexpr std::array<std::string_view, 4> kKinds = {"wrong", "hang", "fault", "load"};  // As in Defect::Kind.
  std::vector<Defect> all;
  for (std::string_view list = variable("AUTOSP_SIM_DEFECT"); !list.empty();) {
    const std::string_view entry = take_field(list, ',');
    std::string_view rest = entry;
    const auto* kind = std::ranges::find(kKinds, take_field(rest, ':'));
    if (kind == kKinds.end() || std::ranges::count(entry, ':') < 2) {
      refuse(CUDA_ERROR_INVALID_VALUE,
             "AUTOSP_SIM_DEFECT has \"{}\", but must list KIND:NAME:TEXT, where KIND is wrong, hang, fault or load",
             entry);
    }
    const std::string_view name = take_field(rest, ':');
    all.push_back({static_cast<Defect::Kind>(kind - kKinds.begin()), std::string(name), std::string(rest)});
  }
  return all;
}

std::string exclusive_folder() {
  std::string path(variable("AUTOSP_SIM_EXCLUSIVE"));
  if (std::error_code ignored; !path.empty() && !std::filesystem::is_directory(path, ignored)) {
    refuse(CUDA_ERROR_INVALID_VALUE, "AUTOSP_SIM_EXCLUSIVE is \"{}\", but must be a folder", path);
  }
  return path;
}

Architecture architecture() {
  std::string_view name = variable("AUTOSP_SIM_ARCH");
  if (name == "sm_90a") name = "sm_90";
  for (const Architecture& known : kArchitectures) {
    if (name.empty() || name == known.name) return known;
  }
  refuse(CUDA_ERROR_INVALID_VALUE, "AUTOSP_SIM_ARCH is \"{}\", but must be sm_75, sm_80, sm_86, sm_89, sm_90 or sm_120",
         name);
}

std::string output_file(const char* name) {
  std::string path(variable(name));
  if (!path.empty() && !std::ofstream(path, std::ios::app)) {
    refuse(CUDA_ERROR_INVALID_VALUE, "{} is \"{}\", but must be a file that can be written", name, path);
  }
  return path;
}

}  // namespace

int read_driver_version() { return static_cast<int>(number("AUTOSP_SIM_DRIVER", 12000, 99999)); }

Settings read_settings() {
  if (const uint64_t code = number("AUTOSP_SIM_INIT_ERROR", 0, CUDA_ERROR_UNKNOWN)) {
    refuse(static_cast<CUresult>(code), "the driver cannot start: error {} (AUTOSP_SIM_INIT_ERROR)", code);
  }
  const Architecture chosen = architecture();
  const std::vector<uint64_t> visible = visible_devices();
  const uint64_t memory =
      number("AUTOSP_SIM_MEMORY", static_cast<uint64_t>(chosen.memory_gib) << 30, uint64_t{1} << 44);
  return {.devices = visible,
          .architecture = chosen,
          .memory = memory,
          .memory_taken = memory_taken(memory, visible),
          .driver_version = read_driver_version(),
          .dry_run = number("AUTOSP_SIM_DRY_RUN", 0, 1) == 1,
          .seed = number("AUTOSP_SIM_SEED", 0, UINT64_MAX),
          .timeout = std::chrono::seconds(number("AUTOSP_SIM_TIMEOUT", 120, 1000000)),
          .fences = number("AUTOSP_SIM_FENCES", 1, 1) == 1,
          .global_races = number("AUTOSP_SIM_GLOBAL_RACES", 1, 1) == 1,
          .counters_file = output_file("AUTOSP_SIM_COUNTERS"),
          .trace_file = output_file("AUTOSP_SIM_TRACE"),
          .nccl_memory = number("AUTOSP_SIM_NCCL_MEMORY", 1, 1) == 1,
          .numa_node = numa_node(),
          .exclusive_folder = exclusive_folder(),
          .unavailable = ordinal_of(number("AUTOSP_SIM_UNAVAILABLE", kMostDevices, kMostDevices - 1), visible),
          .failure = mishap("AUTOSP_SIM_FAIL", "LAUNCH", visible),
          .stall = mishap("AUTOSP_SIM_STALL", "LAUNCH", visible),
          .link_down = mishap("AUTOSP_SIM_LINK_DOWN", "GROUP", visible),
          .abort_hangs = number("AUTOSP_SIM_ABORT_HANGS", 0, 1) == 1,
          .unpin_time = seconds("AUTOSP_SIM_UNPIN_SECONDS"),
          .most_registers =
              static_cast<int>(number("AUTOSP_SIM_REGISTERS", kMostRegistersOfThread, kMostRegistersOfThread)),
          .defects = defects()};
}

}  // namespace autosp::sim
