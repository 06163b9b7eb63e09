// Instructions through which the lanes of a warp exchange values.

#include "runtime/simulator/instructions/definitions.h"
#include "runtime/simulator/machine/warp.h"

namespace autosp::sim {
namespace {

using enum Type;

/// Takes `.sync` and the member mask at operand `index`.
Register take_members(Decoder& d, size_t index) {
  d.expect({"sync"});
  d.meets_members(index);
  return d.source(index, b32);
}

/// Sets `target` to `function(lane, group)`, where the group is the lanes that are present among the lane's members.
template <class Function>
void each_in_group(Warp& warp, Mask lanes, Register members, Register target, Function function) {
  uint32_t results[kLanes] = {};
  for_lanes(lanes,
            [&](int lane) { results[lane] = function(lane, static_cast<Mask>(warp.get(members, lane)) & lanes); });
  warp.set_lanes(target, lanes, results);
}

Action shuffle(Decoder& d) {
  const char mode = d.choose({"up", "down", "bfly", "idx"})[0];
  const auto targets = d.target_pair(0, d.type({b32}));
  const Register value = d.source(1, b32), selector = d.source(2, b32), bounds = d.source(3, b32);
  const Register members = take_members(d, 4);
  return action([=](Warp& warp, Mask lanes) {
    uint32_t valid[kLanes] = {};
    each_in_group(warp, lanes, members, targets.first, [&](int lane, Mask group) {
      const int b = static_cast<int>(warp.row<uint32_t>(selector)[lane] & 31);
      const int c = static_cast<int>(warp.row<uint32_t>(bounds)[lane]);
      const int segment = c >> 8 & 31, limit = (lane & segment) | (c & 31 & ~segment);
      int from = (lane & segment) | (b & ~segment);
      if (mode != 'i') from = mode == 'b' ? lane ^ b : mode == 'u' ? lane - b : lane + b;
      valid[lane] = mode == 'u' ? from >= limit : from <= limit;
      if (!valid[lane]) from = lane;
      // What an absent lane gives is undefined: poison.
      return (group >> from & 1) != 0 ? warp.row<uint32_t>(value)[from] : UINT32_MAX;
    });
    if (targets.second) warp.set_lanes(*targets.second, lanes, valid);
  });
}

Action vote(Decoder& d) {
  const std::string_view mode = d.choose({"all", "any", "uni", "ballot"});
  const Register target = d.target(0, d.type({mode == "ballot" ? b32 : pred})), members = take_members(d, 2);
  return action([=, predicate = d.predicate(1)](Warp& warp, Mask lanes) {
    const Mask votes = warp.lanes_where(predicate);
    each_in_group(warp, lanes, members, target, [&](int, Mask group) -> uint32_t {
      const Mask yes = votes & group;
      if (mode == "ballot") return yes;
      return mode == "any" ? yes != 0 : yes == group || (mode == "uni" && yes == 0);
    });
  });
}

Action match(Decoder& d) {
  const bool all = d.choose({"any", "all"}) == "all";
  const auto targets = d.target_pair(0, b32);
  if (targets.second && !all) d.refuse("only .all sets a predicate");
  const Register value = d.source(1, d.type({b32, b64})), members = take_members(d, 2);
  return action([=](Warp& warp, Mask lanes) {
    each_in_group(warp, lanes, members, targets.first, [&](int lane, Mask group) {
      Mask alike = 0;
      for_lanes(group,
                [&](int other) { alike |= warp.get(value, other) == warp.get(value, lane) ? kLaneBits[other] : 0; });
      if (targets.second) warp.set(*targets.second, lane, alike == group);
      return all && alike != group ? 0 : alike;
    });
  });
}

Action reduce(Decoder& d) {
  using Combine = int64_t (*)(int64_t, int64_t);
  d.require(80, 70);
  const std::string_view operation = d.choose({"add", "min", "max", "and", "or", "xor"});
  const bool numeric = operation == "add" || operation == "min" || operation == "max";
  const Type type = numeric ? d.type({u32, s32}) : d.type({b32});
  Combine combine = [](int64_t a, int64_t b) { return a + b; };
  if (operation == "min") combine = [](int64_t a, int64_t b) { return std::min(a, b); };
  if (operation == "max") combine = [](int64_t a, int64_t b) { return std::max(a, b); };
  if (operation == "and") combine = [](int64_t a, int64_t b) { return a & b; };
  if (operation == "or") combine = [](int64_t a, int64_t b) { return a | b; };
  if (operation == "xor") combine = [](int64_t a, int64_t b) { return a ^ b; };
  const Register target = d.target(0, type), value = d.source(1, type), members = take_members(d, 2);
  return action([=](Warp& warp, Mask lanes) {
    each_in_group(warp, lanes, members, target, [&](int, Mask group) {
      int64_t total = extend(warp.get(value, first_lane(group)), type);
      for_lanes(group & (group - 1), [&](int other) { total = combine(total, extend(warp.get(value, other), type)); });
      return total;
    });
  });
}

Action elect(Decoder& d) {
  d.require(90, 80);
  const auto targets = d.target_pair(0, b32);
  if (!targets.second) d.refuse("it needs a predicate to set");
  return action([=, members = take_members(d, 1)](Warp& warp, Mask lanes) {
    each_in_group(warp, lanes, members, targets.first, [&](int lane, Mask group) {
      warp.set(*targets.second, lane, lane == first_lane(group));
      return first_lane(group);
    });
  });
}

Action active_mask(Decoder& d) {
  return action([target = d.target(0, d.type({b32}))](Warp& warp, Mask lanes) {
    for_lanes(lanes, [&](int lane) { warp.set(target, lane, lanes); });
  });
}

}  // namespace

Definitions lane_instructions() {
  return {{"shfl", shuffle}, {"vote", vote},   {"match", match},
          {"redux", reduce}, {"elect", elect}, {"activemask", active_mask}};
}

}  // namespace autosp::sim
