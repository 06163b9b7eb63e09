// Loads a parsed module: places its variables in global memory and decodes its kernels.
#pragma once

#include <map>

#include "runtime/simulator/machine/global_memory.h"
#include "runtime/simulator/machine/kernel.h"
#include "runtime/simulator/ptx/syntax.h"

namespace autosp::sim {

struct ModuleVariable {
  Space space;      ///< Global or constant.
  uint64_t offset;  ///< In the module's storage, which begins with the constant space.
  uint64_t size;
};

struct Module {
  std::map<std::string, std::shared_ptr<const Kernel>, std::less<>> kernels;
  std::map<std::string, ModuleVariable, std::less<>> variables;
  std::shared_ptr<Allocation> storage;  ///< Null if there are no variables. Whoever unloads the module frees it.
  uint64_t constant_bytes = 0;

  /// In the variable's own space.
  uint64_t address_of(const ModuleVariable& variable) const {
    return variable.offset + (variable.space == Space::global ? storage->address() : 0);
  }
};

/// Throws ptx::Error.
Module load(const ptx::Module& source, GlobalMemory& memory, int device);

/// The bits of a literal as a value of `type`, if it can be one.
std::optional<uint64_t> literal_bits(const ptx::Operand& literal, Type type);

/// Makes room for `variable` in a space of which `used` bytes are taken, and returns its offset.
template <class Size>
uint64_t place(const ptx::Variable& variable, Size& used, uint64_t limit) {
  const uint64_t offset = (used + variable.alignment - 1) / variable.alignment * variable.alignment;
  if (offset + variable.bytes() > limit) {
    throw ptx::Error(variable.line,
                     variable.name + " does not fit in the " + std::to_string(limit) + " bytes of its space");
  }
  used = offset + variable.bytes();
  return offset;
}

}  // namespace autosp::sim
