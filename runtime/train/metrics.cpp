#include "runtime/train/metrics.h"

#include <cerrno>
#include <cmath>
#include <system_error>

#include <fmt/format.h>

namespace autosp {
namespace {

std::string number(double value) { return std::isfinite(value) ? fmt::format("{}", value) : "null"; }

}  // namespace

MetricsFile::MetricsFile(Path file) : file_(std::move(file)), stream_(file_) { check(); }

void MetricsFile::append(const StepMetrics& metrics) {
  stream_ << fmt::format(R"({{"step": {}, "loss": {}, "grad_norm": {}, "lr": {}, "target_tokens": {}, )"
                         R"("step_s": {}, "tokens_per_s": {}}})",
                         metrics.step, number(metrics.loss), number(metrics.grad_norm), number(metrics.lr),
                         metrics.target_tokens, number(metrics.step_s), number(metrics.tokens_per_s))
          << '\n'
          << std::flush;
  check();
}

void MetricsFile::check() const {
  const int cause = errno;
  if (!stream_) throw std::system_error(cause, std::generic_category(), file_.string() + ": cannot write");
}

}  // namespace autosp
