// Loads, stores and fences. Memory is sequentially consistent here, so cache qualifiers are checked and then ignored.

#include "runtime/simulator/instructions/addressing.h"
#include "runtime/simulator/instructions/lanewise.h"

namespace autosp::sim {
namespace {

using enum Type;

constexpr uint32_t kWidestAccess = 16;

Strength required_scope(Decoder& d) {
  const std::optional<Strength> scope = take_scope(d);
  if (!scope) d.refuse("it needs a scope");
  return *scope;
}

/// A load or a store.
struct Transfer {
  Transfer(Decoder& d, bool stores) {
    const Space space =
        stores ? d.space({Space::generic, Space::global, Space::shared, Space::cluster, Space::local, Space::param})
               : d.space({Space::generic, Space::global, Space::shared, Space::cluster, Space::local, Space::param,
                          Space::constant});
    take_qualifiers(d, space, stores);
    const size_t count = d.take("v2") ? 2 : d.take("v4") ? 4 : d.take("v8") ? 8 : 1;
    type = d.type({b8, b16, b32, b64, u8, u16, u32, u64, s8, s16, s32, s64, f32, f64});
    size = count * bytes_of(type);
    if (size > kWidestAccess) d.refuse("an access is at most 16 bytes");
    address = d.address(stores ? 0 : 1, space, size);
    registers = stores ? d.sources(1, count, type, Fit::at_least) : d.targets(0, count, type, Fit::at_least);
  }

  void take_qualifiers(Decoder& d, Space space, bool stores) {
    const std::string_view order = d.take_any({"weak", "volatile", "relaxed", stores ? "release" : "acquire"});
    const bool strong = !order.empty() && order != "weak";
    fences = order == "acquire" || order == "release";
    strength = fences || order == "relaxed" ? required_scope(d) : strong ? Strength::device : Strength::weak;
    if (strong && space != Space::generic && space != Space::global && !is_shared(space)) {
      d.refuse("only global and shared memory are seen by other threads");
    }
    if (!stores && !strong && space == Space::global) d.take("nc");
    if (!strong) stores ? d.take_any({"wb", "cg", "cs", "wt"}) : d.take_any({"ca", "cg", "cs", "lu", "cv"});
    if (space != Space::global && space != Space::generic) return;
    const std::string_view eviction = order == "volatile"
                                          ? ""
                                          : d.take_any({"L1::evict_normal", "L1::evict_unchanged", "L1::evict_first",
                                                        "L1::evict_last", "L1::no_allocate"});
    if (!eviction.empty()) d.require(70, 74);
    take_cache_hint(d, 2);
    if (!stores) take_prefetch_size(d);
  }

  Type type;
  uint32_t size;
  Address address;
  std::vector<Register> registers;
  Strength strength;
  bool fences;
};

/// Calls `make` with a zero of an unsigned type of the same size.
template <class Make>
Action with_element(Type type, Make make) {
  if (bits_of(type) == 8) return make(uint8_t{});
  return bits_of(type) == 16 ? make(uint16_t{}) : with_word(type, make);
}

Action load(Decoder& d) {
  const Transfer transfer(d, false);
  const bool uniform = transfer.address.uniform && transfer.address.space == Space::param;
  const uint64_t sign = is_signed(transfer.type) ? uint64_t{1} << (bits_of(transfer.type) - 1) : 0;
  return with_element(transfer.type, [&]<class Element>(Element) {
    return action([=](Warp& warp, Mask lanes) {
      const std::byte* data = nullptr;
      for_lanes(lanes, [&](int lane) {
        if (!uniform || !data) {
          const Place place = locate(warp, transfer.address, lane, transfer.size);
          data = warp.block().read(warp, lane, place, transfer.size, transfer.strength);
        }
        const std::byte* next = data;
        for (const Register target : transfer.registers) {
          Element element;
          std::memcpy(&element, next, sizeof element);
          warp.set(target, lane, (element ^ sign) - sign);
          next += sizeof element;
        }
      });
      if (transfer.fences) warp.block().acquire(warp, transfer.strength);
    });
  });
}

Action store(Decoder& d) {
  const Transfer transfer(d, true);
  if (transfer.address.space == Space::param) d.refuse("a kernel's parameters are read-only");
  return with_element(transfer.type, [&]<class Element>(Element) {
    return action([=](Warp& warp, Mask lanes) {
      if (transfer.fences) warp.block().release(warp, transfer.strength);
      for_lanes(lanes, [&](int lane) {
        Element data[kWidestAccess / sizeof(Element)];
        Element* next = data;
        for (const Register source : transfer.registers) *next++ = warp.get(source, lane);
        const Place place = locate(warp, transfer.address, lane, transfer.size);
        warp.block().write(warp, lane, place, data, transfer.size, transfer.strength);
      });
    });
  });
}

Action fence(Decoder& d) {
  Strength scope = Strength::device;
  std::string_view order;
  if (d.opcode() == "membar") {
    if (d.choose({"cta", "gl", "sys"}) == "cta") scope = Strength::block;
  } else if (d.take("proxy")) {
    d.expect({"async"});
    d.require(90, 80);
    if (d.take_any({"global", "shared::cta", "shared::cluster"}) == "global") return no_effect();
    return action([](Warp& warp, Mask) { warp.fence_async_proxy(); });
  } else if (d.take("mbarrier_init")) {
    d.require(90, 80);
    d.expect({"release", "cluster"});
    return action([](Warp& warp, Mask) { warp.block().mbarriers().fence_inits(warp); });
  } else {
    order = d.take_any({"sc", "acq_rel", "acquire", "release"});
    scope = required_scope(d);
  }
  return action([scope, acquires = order != "release", releases = order != "acquire"](Warp& warp, Mask) {
    if (acquires) warp.block().acquire(warp, scope);
    if (releases) warp.block().release(warp, scope);
  });
}

Action prefetch(Decoder& d) {
  const Space space = d.space({Space::generic, Space::global, Space::local, Space::param, Space::constant});
  if (d.choose({"L1", "L2", "L2::evict_last", "L2::evict_normal", "tensormap"}) == "tensormap") d.require(90, 80);
  d.address(0, space, kWidestAccess);
  return no_effect();
}

Action create_policy(Decoder& d) {
  d.require(80, 74);
  d.expect({"fractional"});
  d.choose({"L2::evict_last", "L2::evict_normal", "L2::evict_first", "L2::evict_unchanged"});
  d.take_any({"L2::evict_first", "L2::evict_unchanged"});
  if (d.operand_count() > 1) d.source(1, f32);
  return scalarwise(d, {d.type({b64})}, [](const Scalars&) { return 0; });
}

}  // namespace

Definitions memory_instructions() {
  return {{"ld", load},
          {"ldu", load},
          {"st", store},
          {"fence", fence},
          {"membar", fence},
          {"prefetch", prefetch},
          {"createpolicy", create_policy}};
}

}  // namespace autosp::sim
