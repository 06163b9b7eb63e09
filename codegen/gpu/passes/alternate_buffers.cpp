// A tile that a loop passes to its dots through shared memory needs a barrier before they read it, and another before
// the next iteration overwrites it. With two slots, taken in turn, the first barrier serves for both.
#include "codegen/gpu/passes/loop_editor.h"
#include "codegen/gpu/passes/passes.h"

namespace autosp::codegen::gpu {
namespace {

void alternate(Program& program, Step& loop, std::vector<Step>& before) {
  std::vector<size_t> buffers;
  for (const Step& write : loop.body) {
    const auto reads = [&](const Step& step) { return is_wgmma(step) && uses(step, write.result()); };
    if (write.action == Action::write_shared && std::ranges::any_of(loop.body, reads)) {
      buffers.push_back(*program.places[write.result()].buffer);
    }
  }
  if (buffers.empty()) return;
  LoopEditor editor(program, loop);
  const Id slot = editor.carry(editor.constant(before, 0));
  loop.yields.push_back(editor.scalar(loop.body, tile::Opcode::bit_xor, {slot, editor.constant(loop.body, 1)}));
  for (const size_t buffer : buffers) {
    program.buffers[buffer].slots = 2;
    program.buffers[buffer].slot = slot;
  }
}

void alternate(Program& program, std::vector<Step>& steps) {
  std::vector<Step> out;
  for (Step& step : steps) {
    alternate(program, step.body);
    if (step.action == Action::loop && is_fed(step)) alternate(program, step, out);
    out.push_back(std::move(step));
  }
  steps = std::move(out);
}

}  // namespace

void alternate_buffers(Program& program) { alternate(program, program.steps()); }

}  // namespace autosp::codegen::gpu
