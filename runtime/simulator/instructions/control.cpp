// Branches, exits and barriers.

#include "runtime/simulator/instructions/definitions.h"
#include "runtime/simulator/machine/block.h"

namespace autosp::sim {
namespace {

using enum Type;

Action branch(Decoder& d) {
  d.take("uni");  // Compilers write it on branches that only some lanes of a warp reach.
  const std::vector<uint32_t> labels = d.labels(0);
  if (labels.size() != 1) d.refuse("it takes one label");
  return jump_to(d, labels[0]);
}

Action branch_indexed(Decoder& d) {
  d.expect({"idx"});
  d.take("uni");
  d.steers();
  return action([index = d.source(0, u32), labels = d.labels(1)](Warp& warp, Mask lanes) {
    while (lanes != 0) {
      const uint64_t chosen = warp.get(index, first_lane(lanes));
      if (chosen >= labels.size()) {
        fault(FaultKind::illegal_instruction, first_lane(lanes), "index {} of {} labels", chosen, labels.size());
      }
      Mask alike = 0;
      for_lanes(lanes, [&](int lane) { alike |= warp.get(index, lane) == chosen ? kLaneBits[lane] : 0; });
      warp.jump(alike, labels[chosen]);
      lanes &= ~alike;
    }
  });
}

Action exit_thread(Decoder& d) {
  d.steers();
  return action([](Warp& warp, Mask lanes) { warp.exit(lanes); });
}

Action return_to_caller(Decoder& d) {
  d.take("uni");
  return d.return_label() ? jump_to(d, *d.return_label()) : exit_thread(d);
}

Action trap(Decoder&) {
  return action([](Warp&, Mask lanes) { fault(FaultKind::trap, first_lane(lanes), "the kernel stopped itself"); });
}

Action sleep(Decoder& d) {
  d.source(0, d.type({u32}));
  return no_effect();
}

Action warp_barrier(Decoder& d) {
  d.expect({"sync"});
  d.meets_members(0, Meeting::same_opcode);
  return action([](Warp& warp, Mask) { warp.synchronize_lanes(); });
}

Action barrier(Decoder& d) {
  if (d.opcode() == "bar" && d.take("warp")) return warp_barrier(d);
  if (d.opcode() == "barrier" && d.take("cluster")) return cluster_barrier(d);
  if (d.take("cta")) d.require(0, 78);
  const bool aligned = d.opcode() == "bar" || d.take("aligned");
  const std::string_view mode = d.choose({"sync", "arrive", "red"});
  const bool waits = mode != "arrive", reduces = mode == "red";
  const std::string_view reduction = reduces ? d.choose({"popc", "and", "or"}) : "";
  size_t next = 0;
  const Register target = reduces ? d.target(next++, d.type({reduction == "popc" ? u32 : pred})) : Register{};
  const Register number = d.source(next++, u32);
  std::optional<Register> threads;
  if (!waits || d.operand_count() > next + reduces) threads = d.source(next++, u32);
  const Predicate vote = reduces ? d.predicate(next) : Predicate{};
  d.meets(aligned || reduces ? Meeting::same_instruction : Meeting::same_opcode);
  d.steers();
  return action([=](Warp& warp, Mask lanes) {
    const int leader = first_lane(lanes);
    Barriers::Arrival arrival{static_cast<uint32_t>(warp.get(number, leader)), std::nullopt, aligned, waits};
    if (arrival.barrier >= Barriers::kNamed) {
      fault(FaultKind::illegal_instruction, leader, "there is no barrier {}", arrival.barrier);
    }
    if (threads) arrival.threads = warp.get(*threads, leader);
    if (reduces) {
      arrival.votes = warp.lanes_where(vote);
      arrival.on_result = [=, &warp](int votes, int voters) {
        const int result = reduction == "popc" ? votes : reduction == "and" ? votes == voters : votes > 0;
        for_lanes(lanes, [&](int lane) { warp.set(target, lane, result); });
      };
    }
    warp.block().barriers().arrive(warp, std::move(arrival));
  });
}

}  // namespace

Action jump_to(Decoder& decoder, uint32_t label) {
  decoder.steers();
  return action([label](Warp& warp, Mask lanes) { warp.jump(lanes, label); });
}

Definitions control_instructions() {
  return {{"bra", branch}, {"brx", branch_indexed}, {"ret", return_to_caller}, {"exit", exit_thread},
          {"trap", trap},  {"nanosleep", sleep},    {"bar", barrier},          {"barrier", barrier}};
}

}  // namespace autosp::sim
