// The rules for the registers that a warp gives to wgmma, its accumulators and fragments of A: a wgmma.fence comes
// between their last other use and the product, and they are left alone until the wait.
#pragma once

#include <span>

#include "runtime/simulator/machine/kernel.h"

namespace autosp::sim {

class ProductRegisters {
 public:
  /// Without `fences`, only the accumulators' wait is required.
  ProductRegisters(const Kernel& kernel, bool fences) : rows_(kernel.narrow_rows), fences_(fences) {}

  void reset();

  /// By any instruction but a product.
  void use(std::span<const uint32_t> rows, int lane);
  void fence();
  /// A product of `columns` columns.
  void start(std::span<const Register> sums, std::span<const Register> a, uint16_t columns);
  void commit() { ++committed_; }
  /// Finishes the committed groups, except the latest `keep`.
  void wait(uint32_t keep);

 private:
  static constexpr uint16_t kFenced = 0;
  static constexpr uint16_t kByThread = UINT16_MAX;

  struct Row {
    uint32_t busy_until = 0;        ///< How many groups must finish before it is free.
    uint16_t last_use = kByThread;  ///< Or the columns of the product that summed into it.
    bool is_sum = false;
  };

  std::vector<Row> rows_;
  bool fences_;
  uint32_t committed_ = 0;
  uint32_t finished_ = 0;
};

}  // namespace autosp::sim
