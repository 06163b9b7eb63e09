// atom and red. A device runs one warp at a time, so a read followed by a write is atomic.

#include "runtime/simulator/instructions/addressing.h"
#include "runtime/simulator/instructions/updates.h"

namespace autosp::sim {
namespace {

using enum Type;

void check_float_form(Decoder& d, std::string_view operation, Type type, size_t count) {
  if (is_half(type)) d.expect({"noftz"});
  if (is_bfloat(type)) d.require(90, 78);
  if (operation != "add" && (!is_half(type) || count == 1)) d.refuse("this operation does not take this type");
}

Type operand_type(Decoder& d, std::string_view operation) {
  if (operation == "add") return d.type({u32, s32, u64, f16, f16x2, bf16, bf16x2, f32, f64});
  if (operation == "min" || operation == "max") return d.type({u32, s32, u64, s64, f16, f16x2, bf16, bf16x2});
  if (operation == "inc" || operation == "dec") return d.type({u32});
  return operation == "cas" ? d.type({b16, b32, b64}) : d.type({b32, b64});
}

Action atomic(Decoder& d) {
  const bool returns = d.opcode() == "atom";
  const std::string_view order =
      returns ? d.take_any({"relaxed", "acquire", "release", "acq_rel"}) : d.take_any({"relaxed", "release"});
  const bool acquires = order == "acquire" || order == "acq_rel", releases = order == "release" || order == "acq_rel";
  const Strength scope = take_scope(d).value_or(Strength::device);
  const Space space = d.space({Space::generic, Space::global, Space::shared, Space::cluster});
  const std::string_view operation = d.choose({"and", "or", "xor", "add", "inc", "dec", "min", "max", "cas", "exch"});
  if (!returns && (operation == "cas" || operation == "exch")) d.refuse("only atom has this operation");
  const Type type = operand_type(d, operation);
  const size_t count = d.take("v2") ? 2 : d.take("v4") ? 4 : d.take("v8") ? 8 : 1;
  const uint32_t step = bytes_of(type), size = count * step;
  if (count > 1) {
    d.require(90, 81);
    if (!is_float(type) || type == f64 || size > 16 || is_shared(space)) d.refuse("it has no such vector form");
  }
  if (is_float(type)) check_float_form(d, operation, type, count);
  const Update update = update_of(operation, type);

  size_t next = 0;
  const std::vector<Register> targets = returns ? d.targets(next++, count, type) : std::vector<Register>();
  const Address address = d.address(next++, space, size);
  const std::vector<Register> values = d.sources(next++, count, type);
  const Register replacement = operation == "cas" ? d.source(next++, type) : values[0];
  take_cache_hint(d, next);

  return action([=](Warp& warp, Mask lanes) {
    if (releases) warp.block().release(warp, scope);
    for_lanes(lanes, [&](int lane) {
      const Place place = resolve(locate(warp, address, lane, size));
      if (place.space == Space::local) fault(FaultKind::out_of_bounds, lane, "local memory has no atomics");
      if (Counters* counters = warp.block().counters(); counters && place.space == Space::global)
        counters->add_atomic();
      // Integers are spared, since they are the flags and counters that blocks wait on.
      const bool wrong = warp.block().launch().wrong && place.space == Space::global && is_float(type);
      warp.block().update(warp, lane, place, size, scope, [&](std::byte* data) {
        for (size_t i = 0; i < count; ++i) {
          uint64_t old = 0;
          std::memcpy(&old, data + i * step, step);
          const uint64_t b = extend(warp.get(values[i], lane) ^ (wrong ? kSignBits : 0), untyped(bits_of(type)));
          const uint64_t updated = update(old, b, warp.get(replacement, lane), type, place.space);
          std::memcpy(data + i * step, &updated, step);
          if (returns) warp.set(targets[i], lane, old);
        }
      });
    });
    if (acquires) warp.block().acquire(warp, scope);
  });
}

}  // namespace

Definitions atomic_instructions() { return {{"atom", atomic}, {"red", atomic}}; }

}  // namespace autosp::sim
