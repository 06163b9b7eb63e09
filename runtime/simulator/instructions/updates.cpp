#include "runtime/simulator/instructions/updates.h"

#include <cmath>

#include "runtime/simulator/machine/floats.h"

namespace autosp::sim {
namespace {

/// Global memory flushes subnormals, and shared memory keeps them.
uint64_t add_f32(uint64_t old, uint64_t b, uint64_t, Type, Space space) {
  const uint32_t kept = space == Space::global ? 0x80000000 : ~0U;
  const auto value = [&](uint32_t bits) { return mask_subnormal(std::bit_cast<float>(bits), kept); };
  const float sum = mask_subnormal(value(old) + value(b), kept);
  return std::isnan(sum) ? 0x7fffffff : std::bit_cast<uint32_t>(sum);
}

template <double (*kCombine)(double, double)>
uint64_t update_floats(uint64_t old, uint64_t b, uint64_t, Type type, Space) {
  const Type scalar = scalar_of(type);
  uint64_t packed = 0;
  for (int shift = 0; shift < bits_of(type); shift += bits_of(scalar)) {
    const double result = kCombine(decode_float(old >> shift, scalar), decode_float(b >> shift, scalar));
    packed |= encode_float(result, scalar) << shift;
  }
  return packed;
}

double sum(double a, double b) { return a + b; }
double smaller(double a, double b) { return std::fmin(a, b); }
double larger(double a, double b) { return std::fmax(a, b); }

bool less(uint64_t a, uint64_t b, Type type) {
  return is_signed(type) ? static_cast<int64_t>(extend(a, type)) < static_cast<int64_t>(extend(b, type)) : a < b;
}

Update integer_update(std::string_view operation) {
  using U = uint64_t;
  if (operation == "and") return [](U old, U b, U, Type, Space) { return old & b; };
  if (operation == "or") return [](U old, U b, U, Type, Space) { return old | b; };
  if (operation == "xor") return [](U old, U b, U, Type, Space) { return old ^ b; };
  if (operation == "exch") return [](U, U b, U, Type, Space) { return b; };
  if (operation == "cas") return [](U old, U b, U c, Type, Space) { return old == b ? c : old; };
  if (operation == "add") return [](U old, U b, U, Type, Space) { return old + b; };
  if (operation == "inc") return [](U old, U b, U, Type, Space) { return old >= b ? 0 : old + 1; };
  if (operation == "dec") return [](U old, U b, U, Type, Space) { return old == 0 || old > b ? b : old - 1; };
  if (operation == "min") return [](U old, U b, U, Type type, Space) { return less(b, old, type) ? b : old; };
  return [](U old, U b, U, Type type, Space) { return less(old, b, type) ? b : old; };
}

}  // namespace

Update update_of(std::string_view operation, Type type) {
  if (!is_float(type)) return integer_update(operation);
  if (operation == "add") return type == Type::f32 ? add_f32 : update_floats<sum>;
  return operation == "min" ? update_floats<smaller> : update_floats<larger>;
}

}  // namespace autosp::sim
