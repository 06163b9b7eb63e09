#include "runtime/simulator/driver/availability.h"

#include <map>

#include <fcntl.h>
#include <sys/file.h>

#include "runtime/simulator/driver/link.h"

namespace autosp::sim {
namespace {

/// By ordinal. The kernel drops a lock when its process ends, however it ends.
std::map<int, Descriptor>& locks() {
  static auto& held = *new std::map<int, Descriptor>;
  return held;
}

}  // namespace

void claim_device(const Settings& settings, int ordinal) {
  if (ordinal == settings.unavailable) {
    refuse(CUDA_ERROR_DEVICE_UNAVAILABLE, "device {} is busy or unavailable (AUTOSP_SIM_UNAVAILABLE)", ordinal);
  }
  if (settings.exclusive_folder.empty()) return;
  const std::string path = fmt::format("{}/device-{}", settings.exclusive_folder, settings.devices[ordinal]);
  Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (file.number() < 0) refuse(CUDA_ERROR_OPERATING_SYSTEM, "{} cannot be opened (AUTOSP_SIM_EXCLUSIVE)", path);
  if (flock(file.number(), LOCK_EX | LOCK_NB) != 0) {
    refuse(CUDA_ERROR_DEVICE_UNAVAILABLE,
           "device {} is busy: another process has a context on it (AUTOSP_SIM_EXCLUSIVE)", ordinal);
  }
  locks().emplace(ordinal, std::move(file));
}

void unclaim_device(int ordinal) {
  // Closing is not enough while a forked child has the file open.
  if (const auto held = locks().extract(ordinal)) flock(held.mapped().number(), LOCK_UN);
}

}  // namespace autosp::sim
