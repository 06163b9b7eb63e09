#include "runtime/simulator/loader/module.h"

#include <cstring>

#include "runtime/simulator/loader/kernel_builder.h"
#include "runtime/simulator/machine/floats.h"

namespace autosp::sim {
namespace {

constexpr uint64_t kConstantLimit = uint64_t{64} << 10;
constexpr uint64_t kGlobalLimit = uint64_t{4} << 30;

uint64_t initial_value(const Module& module, const ptx::Variable& variable, const ptx::Operand& value) {
  if (const auto bits = literal_bits(value, variable.type)) return *bits;
  const auto found = module.variables.find(value.name);
  if (found == module.variables.end()) throw ptx::Error(variable.line, variable.name + " has a bad initial value");
  return value.value +
         (value.generic ? module.storage->address() + found->second.offset : module.address_of(found->second));
}

void initialize_variables(const ptx::Module& source, const Module& module) {
  std::byte* bytes = module.storage->bytes(module.storage->address(), module.storage->size());
  std::memset(bytes, 0, module.storage->size());
  for (const ptx::Variable& variable : source.variables) {
    if (variable.space == Space::shared) continue;
    std::byte* element = bytes + module.variables.at(variable.name).offset;
    for (const ptx::Operand& value : variable.initializer) {
      const uint64_t bits = initial_value(module, variable, value);
      std::memcpy(element, &bits, bytes_of(variable.type));
      element += bytes_of(variable.type);
    }
  }
}

/// Returns the size of the storage.
uint64_t place_variables(const ptx::Module& source, Module& module) {
  uint64_t used = 0;
  for (const Space space : {Space::constant, Space::global}) {
    for (const ptx::Variable& variable : source.variables) {
      if (variable.space != space) continue;
      if (variable.external) throw ptx::Error(variable.line, variable.name + " is not defined in this module");
      const uint64_t offset = place(variable, used, space == Space::constant ? kConstantLimit : kGlobalLimit);
      if (!module.variables.try_emplace(variable.name, ModuleVariable{space, offset, variable.bytes()}).second) {
        throw ptx::Error(variable.line, variable.name + " is declared twice");
      }
    }
    if (space == Space::constant) module.constant_bytes = used;
  }
  for (const ptx::Variable& variable : source.variables) {
    if (variable.space != Space::shared && (variable.bytes() == 0 || !module.variables.contains(variable.name))) {
      throw ptx::Error(variable.line, variable.name + " must be .global, .const or .shared, and have a size");
    }
  }
  return used;
}

}  // namespace

std::optional<uint64_t> literal_bits(const ptx::Operand& literal, Type type) {
  using Kind = ptx::Operand::Kind;
  if (literal.kind == Kind::integer && !is_float(type)) return type == Type::pred ? literal.value != 0 : literal.value;
  if (literal.kind != Kind::f32 && literal.kind != Kind::f64) return std::nullopt;
  const Type written = literal.kind == Kind::f32 ? Type::f32 : Type::f64;
  if (type == written || type == untyped(bits_of(written))) return literal.value;
  if (type == Type::f32 || type == Type::f64) return encode_float(decode_float(literal.value, written), type);
  return std::nullopt;
}

Module load(const ptx::Module& source, GlobalMemory& memory, int device) {
  Module module;
  if (const uint64_t size = place_variables(source, module)) module.storage = memory.allocate(device, size);
  try {
    if (module.storage) initialize_variables(source, module);
    for (const ptx::Function& function : source.functions) {
      if (!function.entry) continue;
      auto kernel = std::make_shared<Kernel>(KernelBuilder(source, module).build(function));
      if (!module.kernels.try_emplace(function.name, std::move(kernel)).second) {
        throw ptx::Error(function.line, function.name + " is defined twice");
      }
    }
  } catch (...) {
    if (module.storage) memory.free(module.storage->address());
    throw;
  }
  return module;
}

}  // namespace autosp::sim
