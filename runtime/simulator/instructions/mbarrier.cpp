// The mbarrier instructions. The state that an arrival returns is the number of its phase.

#include "runtime/simulator/instructions/addressing.h"

namespace autosp::sim {
namespace {

using enum Type;

Action initialize(Decoder& d) {
  return action([object = mbarrier_operand(d, 0), count = d.source(1, u32)](Warp& warp, Mask lanes) {
    for_lanes(lanes, [&](int lane) {
      warp.block().mbarriers().initialize(warp, lane, locate_shared(warp, object, lane, 8).address,
                                          warp.get(count, lane));
    });
  });
}

Action invalidate(Decoder& d) {
  return action([object = mbarrier_operand(d, 0)](Warp& warp, Mask lanes) {
    for_lanes(lanes, [&](int lane) {
      warp.block().mbarriers().invalidate(warp, lane, locate_shared(warp, object, lane, 8).address);
    });
  });
}

void take_order(Decoder& d, std::string_view order) {
  if (d.take(order)) d.require(80, 80);
  if (d.take("cta"))
    d.require(80, 80);
  else if (d.take("cluster"))
    d.require(90, 80);
}

/// Arrivals and counts of bytes may go to any block of the cluster.
Address signal_operand(Decoder& d, size_t index) {
  return d.address(index, d.space({Space::generic, Space::shared, Space::cluster}), 8);
}

Mbarrier& signalled(Warp& warp, const Address& address, int lane) {
  const Place place = locate_shared(warp, address, lane, 8);
  Block& block = place.space == Space::cluster ? warp.block().visit(warp, lane, place.address) : warp.block();
  return block.mbarriers().at(warp, lane, place.address);
}

Action expect_bytes(Decoder& d, int sign) {
  d.require(90, 80);
  take_order(d, "relaxed");
  return action([=, object = signal_operand(d, 0), bytes = d.source(1, u32)](Warp& warp, Mask lanes) {
    for_lanes(lanes, [&](int lane) {
      signalled(warp, object, lane).expect_bytes(sign * static_cast<int64_t>(warp.get(bytes, lane)), lane);
    });
  });
}

Action arrive(Decoder& d, bool drops) {
  const bool expects = d.take("expect_tx"), incomplete = !expects && d.take("noComplete");
  if (incomplete && d.has("cluster")) d.refuse(".noComplete has the scope .cta");
  take_order(d, "release");
  const bool has_amount = expects || incomplete || d.operand_count() > 2;
  if (has_amount && !incomplete) d.require(90, expects ? 80 : 78);
  const Register state = d.target(0, b64), amount = has_amount ? d.source(2, u32) : Register{};
  const bool discards = d.operand(0).name == "_";
  if (discards) d.require(80, 71);
  if (d.has("shared::cluster") && (incomplete || !discards)) d.refuse("an arrival at another block returns no state");
  return action([=, object = signal_operand(d, 1)](Warp& warp, Mask lanes) {
    for_lanes(lanes, [&](int lane) {
      Mbarrier& mbarrier = signalled(warp, object, lane);
      if (expects) mbarrier.expect_bytes(warp.get(amount, lane), lane);
      warp.set(state, lane, mbarrier.arrive(warp, lane, has_amount && !expects ? warp.get(amount, lane) : 1, drops));
    });
  });
}

Action test(Decoder& d, bool may_suspend) {
  const bool by_parity = d.take("parity");
  if (by_parity) d.require(80, 71);
  if (may_suspend) d.require(90, 78);
  if (may_suspend && d.operand_count() > 3) d.source(3, u32);
  take_order(d, "acquire");
  d.steers();
  const Register ended = d.target(0, pred), phase = d.source(2, by_parity ? u32 : b64);
  return action([=, object = mbarrier_operand(d, 1)](Warp& warp, Mask lanes) {
    for_lanes(lanes, [&](int lane) {
      const bool result = mbarrier_at(warp, object, lane).test(warp, lane, warp.get(phase, lane));
      warp.set(ended, lane, result);
      if (!result) warp.yield();
    });
  });
}

Action mbarrier(Decoder& d) {
  d.require(80, 70);
  d.type({b64});
  const std::string_view what =
      d.choose({"init", "inval", "arrive", "arrive_drop", "expect_tx", "complete_tx", "test_wait", "try_wait"});
  if (what == "init") return initialize(d);
  if (what == "inval") return invalidate(d);
  if (what.starts_with("arrive")) return arrive(d, what == "arrive_drop");
  if (what.ends_with("tx")) return expect_bytes(d, what == "expect_tx" ? 1 : -1);
  return test(d, what == "try_wait");
}

}  // namespace

Definitions mbarrier_instructions() { return {{"mbarrier", mbarrier}}; }

}  // namespace autosp::sim
