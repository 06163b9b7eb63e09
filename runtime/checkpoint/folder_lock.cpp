#include "runtime/checkpoint/folder_lock.h"

#include <array>
#include <cerrno>
#include <chrono>
#include <climits>
#include <cstring>
#include <system_error>
#include <thread>

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/formats/durable.h"
#include "runtime/formats/text.h"

namespace autosp::runtime {
namespace {

constexpr const char* kLockFile = ".lock";

/// 0, or the cause. A process that was just killed needs a moment to let go.
int lock_patiently(int descriptor) {
  constexpr int kAttempts = 20;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    if (flock(descriptor, LOCK_EX | LOCK_NB) == 0) return 0;
    if (errno != EWOULDBLOCK) return errno;
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  return EWOULDBLOCK;
}

// The file's text is only for the message that a second run gets, so failures to write or read it do not matter.

void sign(int descriptor) {
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), host.size() - 1);
  const std::string holder = fmt::format("process {} on {}\n", getpid(), host.data());
  if (ftruncate(descriptor, 0) != 0) return;
  [[maybe_unused]] const auto written = write(descriptor, holder.data(), holder.size());
}

std::string signature(int descriptor) {
  std::array<char, 256> text{};
  if (read(descriptor, text.data(), text.size() - 1) <= 0) return "";
  return fmt::format(" ({})", std::string_view(text.data(), std::strcspn(text.data(), "\n")));
}

}  // namespace

FolderLock::FolderLock(const RunFile& run) : file_(run.output.dir / kLockFile) {
  const Path& folder = run.output.dir;
  try {
    create_durable_folder(folder);
  } catch (const std::system_error& error) {
    run.reject("output.dir", error.what());
  }
  descriptor_ = open(file_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
  if (descriptor_ < 0) {
    run.reject("output.dir", fmt::format("cannot write in {}: {}", folder.string(), std::strerror(errno)));
  }
  const int cause = lock_patiently(descriptor_);
  if (cause == EWOULDBLOCK) {
    const std::string holder = signature(descriptor_);
    close(descriptor_);
    run.reject("output.dir", fmt::format("another run{} is using {}. Wait for it to end, or choose another output.dir",
                                         holder, folder.string()));
  }
  // Lustre has no locks unless it is mounted with them.
  if (cause != 0) {
    fmt::print(stderr, "warning: cannot lock {}: {}. Nothing keeps a second run out of it\n",
               printable(folder.string()), std::strerror(cause));
  }
  sign(descriptor_);
}

FolderLock::~FolderLock() { close(descriptor_); }

bool FolderLock::holds() const {
  struct stat locked{};
  struct stat named{};
  return fstat(descriptor_, &locked) == 0 && stat(file_.c_str(), &named) == 0 && locked.st_dev == named.st_dev &&
         locked.st_ino == named.st_ino;
}

}  // namespace autosp::runtime
