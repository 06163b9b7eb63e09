#include "codegen/gpu/emit/producer.h"

#include <fmt/format.h>
#include <llvm/IR/IntrinsicsNVPTX.h>

namespace autosp::codegen::gpu {
namespace {

// The limits of setmaxnreg.
constexpr int kProducerRegisters = 24;
constexpr int kMostRegisters = 256;

llvm::Value* mbarrier_at(Thread& thread, int64_t first, llvm::Value* slot) {
  Builder& b = thread.builder;
  llvm::Value* start =
      b.CreatePtrAdd(thread.shared_memory, b.getInt32(thread.program.mbarrier_offset + first * kMbarrierBytes));
  return b.CreatePtrAdd(start, b.CreateMul(slot, b.getInt32(kMbarrierBytes)));
}

/// True in one lane of the warp. The assembler knows that, and so keeps TMA's operands in the warp's own registers.
llvm::Value* elect(Builder& b) {
  return b.CreateExtractValue(b.CreateIntrinsic(llvm::Intrinsic::nvvm_elect_sync, {b.getInt32(~0U)}), 1);
}

void copy_boxes(Thread& thread, const Step& copy, llvm::Value* slot, llvm::Value* mbarrier) {
  Builder& b = thread.builder;
  thread.lines.move_to(copy.where);
  const TensorMap& map = thread.program.tensor_maps[copy.integer];
  const Place& place = thread.place(copy.result());
  const Buffer& ring = thread.program.buffers[*place.buffer];
  llvm::Value* start = b.CreatePtrAdd(thread.shared_memory, b.CreateMul(slot, b.getInt32(ring.slot_bytes)));
  llvm::Value* units = b.CreateTrunc(
      b.CreateExactSDiv(thread.at(copy.operands[tile::kOffset]), b.getInt64(kVectorBytes / map.element_bytes)),
      b.getInt32Ty());
  const auto coordinate = [&](Point first, int axis) {
    return b.CreateAdd(thread.at(copy.operands[tile::kRow + axis]), b.getInt32(first.along(axis)));
  };
  const Point in_box = Point::on(copy.axis, map.box[0] - 1) ^ Point::on(1 - copy.axis, map.box[1] - 1);
  const Bases boxes = bits_of(copy.layout.span() ^ in_box, copy.axis);
  for (uint32_t box = 0; box < 1U << boxes.size(); ++box) {
    const Point first = point_of(boxes, box);
    thread.assembly(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [$0], [$1, {$2, $3, $4}], [$5];",
        {},
        {b.CreatePtrAdd(start, b.getInt32(ring.offset + place.shared.offset(first))),
         thread.parameter(std::ssize(thread.program.parameters) + copy.integer), coordinate(first, copy.axis),
         coordinate(first, 1 - copy.axis), units, mbarrier});
  }
}

}  // namespace

// A multiprocessor's 64 Ki registers go to one program, or to two of one consumer group each if their sums are few.
// ptxas also wants each instruction's operands to fit in this count, which those of 256 columns do not in 128.
int registers_at_launch(const Program& program) {
  bool alone = program.warps > kGroupWarps;
  walk_steps(program.steps, [&](const Step& outer) {
    alone |= sums_in(outer.body) > 128 || (outer.action == Action::wgmma && outer.mma.shape.n >= 256);
  });
  return alone ? 168 : 128;
}

// The first meeting, with the fence before it, shows them to the other threads and to TMA.
void initialize_mbarriers(Thread& thread) {
  Builder& b = thread.builder;
  const std::vector<int>& arrivals = thread.program.mbarriers;
  if (arrivals.empty()) return;
  emit_if(b, b.CreateIsNull(thread.number()), [&] {
    for (int i = 0; i < std::ssize(arrivals); ++i) {
      thread.assembly(fmt::format("mbarrier.init.shared::cta.b64 [$0], {};", arrivals[i]), {},
                      {mbarrier_at(thread, i, b.getInt32(0))});
    }
  });
}

void emit_roles(Thread& thread, llvm::function_ref<void()> producer, llvm::function_ref<void()> consumers) {
  Builder& b = thread.builder;
  const Program& program = thread.program;
  const int groups = program.warps / kGroupWarps;
  const int at_launch = registers_at_launch(program);
  const int registers = std::min(kMostRegisters, at_launch + (at_launch - kProducerRegisters) / groups);
  emit_branch(
      b, b.CreateICmpEQ(thread.group(), b.getInt32(groups)),
      [&] {
        thread.assembly(fmt::format("setmaxnreg.dec.sync.aligned.u32 {};", kProducerRegisters), {}, {});
        emit_if(b, b.CreateICmpEQ(thread.warp(), b.getInt32(program.warps)), producer);
        return LlvmValues{};
      },
      [&] {
        thread.assembly(fmt::format("setmaxnreg.inc.sync.aligned.u32 {};", registers), {}, {});
        thread.reread_number();
        consumers();
        return LlvmValues{};
      });
}

void emit_meet(Thread& thread) {
  const int threads = thread.program.threads() + (thread.program.producer.empty() ? 0 : kLanes);
  thread.assembly(fmt::format("bar.sync {}, {};", int{kProducerBarrier}, threads), {}, {});
}

// The loop is inside the assembly, so that LLVM sees one basic block.
void emit_await(Thread& thread, const Step& step) {
  thread.assembly(
      "{\n\t.reg .pred ended;\n\tawait_${:uid}:\n\tmbarrier.try_wait.parity.shared::cta.b64 ended, [$0], $1;\n"
      "\t@!ended bra await_${:uid};\n\t}",
      {}, {mbarrier_at(thread, step.integer, thread.at(step.operands[0])), thread.at(step.operands[1])});
}

// One lane arrives for its warp, when all have done their reads.
void emit_release(Thread& thread, const Step& step) {
  Builder& b = thread.builder;
  llvm::Value* slot = thread.at(step.operands[0]);
  b.CreateIntrinsic(llvm::Intrinsic::nvvm_bar_warp_sync, {b.getInt32(~0U)});
  llvm::Value* arrives = b.CreateAnd(b.CreateIsNull(b.CreateAnd(thread.number(), kLanes - 1)), b.CreateIsNotNeg(slot));
  thread.assembly("@$1 mbarrier.arrive.shared::cta.b64 _, [$0];", {},
                  {mbarrier_at(thread, step.integer, slot), arrives});
}

void emit_fill(Thread& thread, const Step& step) {
  int64_t bytes = 0;
  for (const Id ring : step.results) bytes += thread.place(ring).shared.bytes();
  llvm::Value* slot = thread.at(step.operands[0]);
  llvm::Value* mbarrier = mbarrier_at(thread, step.integer, slot);
  Builder& b = thread.builder;
  llvm::Value* starts = elect(b);
  if (thread.program.producer.empty()) starts = b.CreateAnd(starts, b.CreateIsNull(thread.warp()));
  emit_if(b, starts, [&] {
    thread.assembly(fmt::format("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], {};", bytes), {}, {mbarrier});
    for (const Step& copy : step.body) copy_boxes(thread, copy, slot, mbarrier);
  });
}

}  // namespace autosp::codegen::gpu
