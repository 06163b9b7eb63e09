// TMA without warp specialization. The kernel's own warps fill all slots but one before a loop, and one more after each
// of its iterations.
#include <set>

#include "codegen/gpu/passes/loop_editor.h"
#include "codegen/gpu/passes/passes.h"
#include "codegen/gpu/passes/rewrite.h"

namespace autosp::codegen::gpu {

using tile::Opcode;

namespace {

/// Runs the pieces of `feeding`, which is the loop's sending half, before it and within it.
void interleave(Program& program, Step& loop, const Step& feeding, std::vector<Step>& before) {
  LoopEditor editor(program, loop);
  // Iterations [first, end), counted from `index`. Returns what they carry on.
  const auto feed = [&](std::vector<Step>& out, Id index, int first, int end, std::vector<Id> carried) {
    const auto ahead = [&](int iterations) {
      const Id left = editor.scalar(out, Opcode::sub, {loop.operands[tile::kTo], index});
      const Id distance = editor.scalar(out, Opcode::min, {left, editor.constant(out, iterations * loop.integer)});
      return editor.scalar(out, Opcode::add, {index, distance});
    };
    Names names;
    Step piece = renamed_copy(program, feeding, names);
    carried.insert(carried.begin(), {ahead(first), ahead(end)});
    piece.operands = std::move(carried);
    return out.emplace_back(std::move(piece)).results;
  };
  std::vector<Id> carried = feed(before, loop.operands[tile::kFrom], 0, loop.stages - 1,
                                 {feeding.operands.begin() + tile::kFirstCarried, feeding.operands.end()});
  for (Id& id : carried) id = editor.carry(id);
  for (const Id id : feed(loop.body, loop.arguments[0], loop.stages - 1, loop.stages, carried)) {
    loop.yields.push_back(id);
  }
}

void fill_ahead(Program& program, std::vector<Step>& steps) {
  std::vector<Step> out;
  for (Step& loop : steps) {
    std::set<size_t> channels;
    for (const Step& step : loop.body) {
      if (step.action == Action::fill) channels.insert(step.channel);
    }
    const auto feeds = [&](const Step& step) { return is_at_sender(step.action) && channels.contains(step.channel); };
    const std::vector<Step> feeding = slice(program, {loop}, feeds);
    std::erase_if(loop.body, feeds);
    fill_ahead(program, loop.body);
    if (!feeding.empty()) interleave(program, loop, feeding[0], out);
    out.push_back(std::move(loop));
  }
  steps = std::move(out);
}

}  // namespace

void fill_ahead(Program& program) { fill_ahead(program, program.steps()); }

}  // namespace autosp::codegen::gpu
