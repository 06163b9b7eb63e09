// From a tile kernel to a processor's code: a tile is a buffer, and an operation is a loop.
#pragma once

#include <cstdint>
#include <string>

#include "codegen/cpu/processor.h"
#include "dsl/tile/ir.h"

namespace autosp::codegen {

enum class CpuFormat : uint8_t { llvm_ir, assembly, object_code };

struct CpuCode {
  /// Defines one function, with the kernel's name and the signature of HostKernel::run.
  std::string code;
  int64_t scratch_bytes = 0;
};

CpuCode lower_for_cpu(const tile::Kernel& kernel, const Processor& processor, CpuFormat format);

}  // namespace autosp::codegen
