// Logic, shifts, bit fields and moves.

#include "runtime/simulator/instructions/lanewise.h"

namespace autosp::sim {
namespace {

using enum Type;

uint64_t low_bits(uint64_t count) { return count >= 64 ? UINT64_MAX : (uint64_t{1} << count) - 1; }

// A predicate is 0 or 1 once it has been set, so it can share the loops for words.
template <class Function>
Action logic(Decoder& d) {
  const Type type = d.type({pred, b16, b32, b64});
  return with_word(type, [&]<class W>(W) { return lanewise<W, W, W>(d, {type, type, type}, Function()); });
}

Action invert(Decoder& d) {
  const Type type = d.type({pred, b16, b32, b64});
  if (type == pred) return lanewise<bool, bool>(d, {type, type}, std::logical_not());
  return with_word(type, [&]<class W>(W) { return lanewise<W, W>(d, {type, type}, std::bit_not()); });
}

Action is_zero(Decoder& d) {
  const Type type = d.type({b16, b32, b64});
  return scalarwise(d, {type, type}, [](const Scalars& v) { return v[0] == 0; });
}

Action look_up(Decoder& d) {
  d.type({b32});
  const auto table = static_cast<uint32_t>(d.literal(4, 0, 255));
  return lanewise<uint32_t, uint32_t, uint32_t, uint32_t>(
      d, {b32, b32, b32, b32}, [=](uint32_t a, uint32_t b, uint32_t c) {
        const auto pick = [](uint32_t by, uint32_t one, uint32_t zero) { return (by & one) | (~by & zero); };
        const auto by_c = [&](int at) { return pick(c, -(table >> (at + 1) & 1), -(table >> at & 1)); };
        return pick(a, pick(b, by_c(6), by_c(4)), pick(b, by_c(2), by_c(0)));
      });
}

Action shift_left(Decoder& d) {
  const Type type = d.type({b16, b32, b64});
  return with_word(type, [&]<class W>(W) {
    return lanewise<W, W, uint32_t>(d, {type, type, u32}, [](W a, W by) {
      return a << (by & (sizeof(W) * 8 - 1)) & -static_cast<W>(by < sizeof(W) * 8);
    });
  });
}

Action shift_right(Decoder& d) {
  const Type type = d.type({b16, b32, b64, u16, u32, u64, s16, s32, s64});
  return with_integer(type, [&]<class T>(T) {
    return lanewise<T, T, uint32_t>(d, {type, type, u32}, [](T a, uint32_t by) {
      constexpr uint32_t kBits = sizeof(T) * 8;
      const T shifted = a >> (by < kBits ? by : kBits - 1);
      return std::is_signed_v<T> ? shifted : shifted & -static_cast<T>(by < kBits);
    });
  });
}

Action funnel_shift(Decoder& d) {
  const bool left = d.choose({"l", "r"}) == "l";
  const bool clamps = d.choose({"clamp", "wrap"}) == "clamp";
  d.type({b32});
  return lanewise<uint32_t, uint32_t, uint32_t, uint32_t>(d, {b32, b32, b32, u32},
                                                          [=](uint32_t a, uint32_t b, uint32_t c) {
                                                            const uint32_t by = clamps ? std::min(c, 32U) : c & 31;
                                                            return (uint64_t{b} << 32 | a) >> (left ? 32 - by : by);
                                                          });
}

Action count_bits(Decoder& d) {
  const Type type = d.type({b32, b64});
  if (d.opcode() == "popc") return scalarwise(d, {u32, type}, [](const Scalars& v) { return std::popcount(v[0]); });
  return scalarwise(d, {u32, type}, [=](const Scalars& v) { return bits_of(type) - std::bit_width(v[0]); });
}

Action find_bit(Decoder& d) {
  const bool as_shift = d.take("shiftamt");
  const Type type = d.type({u32, u64, s32, s64});
  return scalarwise(d, {u32, type}, [=](const Scalars& v) {
    const int width = std::bit_width(is_signed(type) && static_cast<int64_t>(v[0]) < 0 ? ~v[0] : v[0]);
    return as_shift && width > 0 ? bits_of(type) - width : width - 1;
  });
}

Action reverse_bits(Decoder& d) {
  const Type type = d.type({b32, b64});
  return scalarwise(d, {type, type}, [=](const Scalars& v) {
    uint64_t result = 0;
    for (int bit = 0; bit < bits_of(type); ++bit) result = result << 1 | (v[0] >> bit & 1);
    return result;
  });
}

Action extract_field(Decoder& d) {
  const Type type = d.type({u32, u64, s32, s64});
  return scalarwise(d, {type, type, u32, u32}, [=](const Scalars& v) -> uint64_t {
    const uint64_t position = v[1] & 0xff, length = v[2] & 0xff;
    if (!is_signed(type)) return position < 64 ? v[0] >> position & low_bits(length) : 0;
    if (length == 0) return 0;
    const uint64_t field = static_cast<int64_t>(v[0]) >> std::min<uint64_t>(position, 63);
    const uint64_t unused = 64 - std::min<uint64_t>(length, 64);
    return static_cast<int64_t>(field << unused) >> unused;
  });
}

Action insert_field(Decoder& d) {
  const Type type = d.type({b32, b64});
  return scalarwise(d, {type, type, type, u32, u32}, [](const Scalars& v) {
    const uint64_t position = v[2] & 0xff;
    if (position >= 64) return v[1];
    const uint64_t field = low_bits(v[3] & 0xff) << position;
    return (v[1] & ~field) | (v[0] << position & field);
  });
}

Action make_mask(Decoder& d) {
  d.require(70, 76);
  const bool clamps = d.choose({"clamp", "wrap"}) == "clamp";
  return scalarwise(d, {d.type({b32}), u32, u32}, [=](const Scalars& v) {
    const auto limit = [&](uint64_t value) { return clamps ? std::min<uint64_t>(value, 32) : value & 31; };
    return low_bits(limit(v[1])) << limit(v[0]);
  });
}

Action extend_field(Decoder& d) {
  d.require(70, 76);
  const bool clamps = d.choose({"clamp", "wrap"}) == "clamp";
  const Type type = d.type({u32, s32});
  return scalarwise(d, {type, type, u32}, [=](const Scalars& v) -> uint64_t {
    const uint64_t unused = 32 - (clamps ? std::min<uint64_t>(v[1], 32) : v[1] & 31);
    return static_cast<int64_t>(extend(v[0] << unused, type)) >> unused;
  });
}

Action permute_bytes(Decoder& d) {
  using Selectors = std::array<uint32_t, 4>;
  d.type({b32});
  // The named modes choose one of four ordinary selectors.
  std::optional<Selectors> mode;
  if (d.take("f4e"))
    mode = Selectors{0x3210, 0x4321, 0x5432, 0x6543};
  else if (d.take("b4e"))
    mode = Selectors{0x5670, 0x6701, 0x7012, 0x0123};
  else if (d.take("rc8"))
    mode = Selectors{0x0000, 0x1111, 0x2222, 0x3333};
  else if (d.take("ecl"))
    mode = Selectors{0x3210, 0x3211, 0x3222, 0x3333};
  else if (d.take("ecr"))
    mode = Selectors{0x0000, 0x1110, 0x2210, 0x3210};
  else if (d.take("rc16"))
    mode = Selectors{0x1010, 0x3232, 0x1010, 0x3232};
  const auto permute = [](uint32_t a, uint32_t b, uint32_t selector) {
    const auto byte = [&](int place) {
      const uint32_t choice = selector >> 4 * place;
      const uint32_t value = ((choice & 4) != 0 ? b : a) >> (choice & 3) * 8 & 0xff;
      return ((choice & 8) != 0 ? (value >> 7) * 0xff : value) << 8 * place;
    };
    return byte(0) | byte(1) | byte(2) | byte(3);
  };
  if (!mode) return lanewise<uint32_t, uint32_t, uint32_t, uint32_t>(d, {b32, b32, b32, b32}, permute);
  return scalarwise(d, {b32, b32, b32, b32}, [=](const Scalars& v) { return permute(v[0], v[1], (*mode)[v[2] & 3]); });
}

Type part_type(Decoder& d, size_t index, Type whole) {
  const size_t parts = d.operand(index).items.size();
  if (!is_untyped(whole) || (parts != 1 && parts != 2 && parts != 4) || bits_of(whole) / parts < 8) {
    d.refuse("these parts do not make up the type");
  }
  return untyped(bits_of(whole) / static_cast<int>(parts));
}

Action pack(Decoder& d, Type type) {
  const Type part = part_type(d, 1, type);
  const Register target = d.target(0, type);
  const std::vector<Register> parts = d.sources(1, bits_of(type) / bits_of(part), part);
  if (type == b32 && part == b16) {
    return lanewise<uint32_t, uint16_t, uint32_t>(target, {parts[0], parts[1]},
                                                  [](uint16_t low, uint32_t high) { return high << 16 | low; });
  }
  return action([=](Warp& warp, Mask lanes) {
    for_lanes(lanes, [&](int lane) {
      uint64_t value = 0;
      for (size_t i = 0; i < parts.size(); ++i) value |= extend(warp.get(parts[i], lane), part) << i * bits_of(part);
      warp.set(target, lane, value);
    });
  });
}

Action unpack(Decoder& d, Type type) {
  const Type part = part_type(d, 0, type);
  const Register source = d.source(1, type);
  const std::vector<Register> parts = d.targets(0, bits_of(type) / bits_of(part), part);
  if (part == b64) return lanewise<uint64_t, uint64_t>(parts[0], {source}, std::identity());
  return with_word(type, [&]<class W>(W) {
    return action([=, step = bits_of(part)](Warp& warp, Mask lanes) {
      const W* whole = warp.row<W>(source);
      for (size_t i = 0; i < parts.size(); ++i) {
        uint32_t values[kLanes];
        for (int lane = 0; lane < kLanes; ++lane) values[lane] = whole[lane] >> static_cast<int>(i * step);
        warp.set_lanes(parts[i], lanes, values);
      }
    });
  });
}

Action move(Decoder& d) {
  const Type type = d.type({pred, b16, b32, b64, u16, u32, u64, s16, s32, s64, f32, f64});
  if (d.is(0, ptx::Operand::Kind::vector)) return unpack(d, type);
  if (d.is(1, ptx::Operand::Kind::vector)) return pack(d, type);
  return with_word(type, [&]<class W>(W) { return lanewise<W, W>(d, {type, type}, std::identity()); });
}

}  // namespace

Definitions bit_instructions() {
  return {
      {"and", logic<std::bit_and<>>},
      {"or", logic<std::bit_or<>>},
      {"xor", logic<std::bit_xor<>>},
      {"not", invert},
      {"cnot", is_zero},
      {"lop3", look_up},
      {"shl", shift_left},
      {"shr", shift_right},
      {"shf", funnel_shift},
      {"popc", count_bits},
      {"clz", count_bits},
      {"bfind", find_bit},
      {"brev", reverse_bits},
      {"bfe", extract_field},
      {"bfi", insert_field},
      {"bmsk", make_mask},
      {"szext", extend_field},
      {"prmt", permute_bytes},
      {"mov", move},
  };
}

}  // namespace autosp::sim
