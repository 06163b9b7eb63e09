#include "tests/support/ptxas.h"

#include <cstdlib>

#include "dsl/support/check.h"
#include "tests/support/files.h"

namespace autosp::testing {
namespace {

/// The number that the log has just before its last `words`; a notice may use them earlier.
int number_before(const std::string& log, const std::string& words) {
  const size_t end = log.rfind(words);
  ensure(end != std::string::npos, "ptxas did not report its{}:\n{}", words, log);
  return std::stoi(log.substr(log.rfind(' ', end - 1)));
}

}  // namespace

Assembled assemble(const std::string& ptx, int arch) {
  const TemporaryFolder folder;
  const std::string command =
      fmt::format("'{}' --verbose --warning-as-error -arch=sm_{}{} '{}' -o '{}' >'{}' 2>&1", AUTOSP_PTXAS, arch,
                  arch == 90 ? "a" : "", folder.write("kernel.ptx", ptx).string(), (folder / "kernel.cubin").string(),
                  (folder / "log").string());
  const int status = std::system(command.c_str());  // NOLINT(bugprone-command-processor): the paths are our own
  const std::string log = contents_of(folder / "log");
  ensure(status == 0, "ptxas rejects the PTX:\n{}", log);
  return {number_before(log, " registers"),
          number_before(log, " bytes spill stores") + number_before(log, " bytes spill loads"), log};
}

}  // namespace autosp::testing
