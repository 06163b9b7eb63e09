// cp.async: copies from global to shared memory that are complete only when their group is waited for.

#include "runtime/simulator/instructions/addressing.h"

namespace autosp::sim {
namespace {

void finish_copies(Warp& warp, Mask lanes, uint32_t keep) {
  warp.copies.wait(lanes, keep, [&](const AsyncGroups::Range& range) {
    const Stamp now = warp.access(range.lane).stamp;
    warp.block().shared().finish_write(now, now.thread, range.address, range.size);
  });
}

Action start_copy(Decoder& d) {
  const bool any_size = d.choose({"ca", "cg"}) == "ca";
  d.choose({"shared", "shared::cta"});
  d.expect({"global"});
  take_prefetch_size(d);
  const auto size = static_cast<uint32_t>(d.literal(2, 4, 16));
  if (!std::has_single_bit(size) || (!any_size && size != 16)) d.refuse(".ca copies 4, 8 or 16 bytes, and .cg 16");
  const Address target = d.address(0, Space::shared, size), source = d.address(1, Space::global, size);
  const bool limited = d.operand_count() > (take_cache_hint(d, d.operand_count() - 1) ? 4 : 3);
  if (d.operand_count() > 5) d.refuse("too many operands");
  const bool by_predicate = limited && d.is_predicate(3);
  if (by_predicate) d.require(80, 75);
  const Register limit = d.source(limited ? 3 : 2, by_predicate ? Type::pred : Type::u32);

  return action([=](Warp& warp, Mask lanes) {
    for_lanes(lanes, [&](int lane) {
      uint64_t bytes = warp.get(limit, lane);
      if (by_predicate) bytes = bytes != 0 ? 0 : size;
      if (bytes > size) fault(FaultKind::illegal_instruction, lane, "it reads {} bytes for a copy of {}", bytes, size);
      std::byte data[16] = {};
      if (bytes > 0)
        std::memcpy(data, warp.block().copy_from(warp, lane, locate(warp, source, lane, size).address, bytes), bytes);
      const uint64_t address = locate(warp, target, lane, size).address;
      warp.block().shared().start_write(warp.access(lane), address, data, size);
      warp.copies.add({static_cast<uint32_t>(address), size, lane});
    });
  });
}

/// The thread arrives when all its copies so far are complete.
Action arrive_after_copies(Decoder& d) {
  d.expect({"arrive", "b64"});
  return action([expected = d.take("noinc"), object = mbarrier_operand(d, 0)](Warp& warp, Mask lanes) {
    for_lanes(lanes, [&](int lane) {
      Mbarrier& mbarrier = mbarrier_at(warp, object, lane);
      Mbarrier::Copy copy{.starter = warp.access(lane).stamp, .arrivals = 1};
      for (const AsyncGroups::Range& range : warp.copies.unfinished()) {
        if (range.lane == lane) copy.ranges.push_back(range);
      }
      if (!expected) mbarrier.expect_arrival();
      mbarrier.add(std::move(copy));
    });
  });
}

Action copy(Decoder& d) {
  d.expect({"async"});
  if (d.take("reduce")) return bulk_reduction(d);
  if (d.take("bulk")) return bulk_copy(d);
  d.require(80, 70);
  if (d.take("mbarrier")) return arrive_after_copies(d);
  if (d.take("commit_group")) return action([](Warp& warp, Mask lanes) { warp.copies.commit(lanes); });
  if (d.take("wait_group")) {
    return action([keep = d.literal(0, 0, INT32_MAX)](Warp& warp, Mask lanes) { finish_copies(warp, lanes, keep); });
  }
  if (!d.take("wait_all")) return start_copy(d);
  return action([](Warp& warp, Mask lanes) {
    warp.copies.commit(lanes);
    finish_copies(warp, lanes, 0);
  });
}

}  // namespace

Definitions copy_instructions() { return {{"cp", copy}}; }

}  // namespace autosp::sim
