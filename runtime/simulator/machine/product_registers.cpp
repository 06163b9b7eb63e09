#include "runtime/simulator/machine/product_registers.h"

#include <algorithm>

#include "runtime/simulator/machine/fault.h"

namespace autosp::sim {

void ProductRegisters::reset() {
  std::ranges::fill(rows_, Row{});
  committed_ = finished_ = 0;
}

void ProductRegisters::use(std::span<const uint32_t> rows, int lane) {
  for (const uint32_t index : rows) {
    Row& row = rows_[index];
    if (row.busy_until > finished_) {
      fault(FaultKind::async_read, lane, "it uses {} before the wgmma.wait_group that covers it",
            row.is_sum ? "an accumulator" : "a fragment of A");
    }
    row.last_use = kByThread;
  }
}

void ProductRegisters::fence() {
  for (Row& row : rows_) row.last_use = kFenced;
}

void ProductRegisters::start(std::span<const Register> sums, std::span<const Register> a, uint16_t columns) {
  const auto claim = [&](Register reg, bool is_sum) {
    Row& row = rows_[reg.row];
    // Products of one shape may chain through their accumulators.
    const uint16_t use = is_sum ? columns : kFenced;
    if (fences_ && row.last_use != kFenced && row.last_use != use) {
      fault(FaultKind::missing_fence, 0, "it needs a wgmma.fence after the last other use of its {}",
            is_sum ? "accumulators" : "fragments of A");
    }
    if (is_sum || fences_) row = {committed_ + 1, use, is_sum};
  };
  for (const Register reg : a) claim(reg, false);
  for (const Register reg : sums) claim(reg, true);
}

void ProductRegisters::wait(uint32_t keep) { finished_ = std::max(finished_, committed_ - std::min(keep, committed_)); }

}  // namespace autosp::sim
