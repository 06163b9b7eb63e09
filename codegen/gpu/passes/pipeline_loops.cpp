// One pattern: copies whose addresses follow from the loop's index and from what the loop does not change. With three
// stages each gets a ring of three slots, and the loop becomes
//
//   copy(0 into slot 0); commit; copy(1 into slot 1); commit
//   for i: wait(1); copy(i + 2 into the slot that iteration i - 1 read); commit; ... read slot i % 3 ...
//   wait(0)
//
// A copy past the loop's end reads nothing, but its group is committed, so that the count to wait for never changes.
#include <map>
#include <set>

#include "codegen/gpu/passes/loop_editor.h"
#include "codegen/gpu/passes/passes.h"

namespace autosp::codegen::gpu {

using tile::Opcode;

namespace {

class Pipeliner : LoopEditor {
 public:
  Pipeliner(Program& program, Step& loop) : LoopEditor(program, loop) {
    changing_.insert(loop.arguments.begin() + 1, loop.arguments.end());
    std::vector<Step> body;
    for (size_t i = 0; i < loop.body.size(); ++i) {
      const Step& step = loop.body[i];
      const bool foreseeable = std::ranges::none_of(step.operands, [&](Id id) { return changing_.contains(id); });
      if (step.action == Action::copy && foreseeable) {
        copies_.push_back(step);
        changing_.insert(step.result());
        i += 2;  // its commit and its wait
        continue;
      }
      if (step.action == Action::compute && foreseeable) {
        formulas_.emplace(step.result(), step);
      } else {
        changing_.insert(step.results.begin(), step.results.end());
      }
      body.push_back(step);
    }
    loop.body = std::move(body);
  }

  /// Appends the loop to `out`, with what goes before and after it.
  void run(std::vector<Step>& out) {
    if (copies_.empty()) return out.push_back(std::move(loop_));
    const int ahead = loop_.stages - 1;
    // Slots are counted in the largest ring's bytes. Its accesses can then add the count as it is, which is free.
    int64_t step = 1;
    for (const Step& copy : copies_) step = std::max(step, ring_of(copy).slot_bytes);
    for (int stage = 0; stage < ahead; ++stage) {
      prefetch(out, loop_.operands[tile::kFrom], stage, constant(out, stage * step));
    }

    const Id reading = carry(constant(out, 0));
    const Id writing = carry(constant(out, ahead * step));
    std::vector<Id> rings;
    for (const Step& copy : copies_) {
      Buffer& buffer = ring_of(copy);
      buffer.slots = loop_.stages;
      buffer.slot = reading;
      buffer.slot_step = step;
      rings.push_back(copy.result());
    }

    std::vector<Step> body{{.action = Action::wait, .results = rings, .integer = ahead - 1}};
    prefetch(body, loop_.arguments[0], ahead, writing);
    body.insert(body.end(), loop_.body.begin(), loop_.body.end());
    loop_.yields.push_back(next_slot(body, reading, step));
    loop_.yields.push_back(reading);
    loop_.body = std::move(body);
    out.push_back(std::move(loop_));
    out.push_back({.action = Action::wait, .results = rings});
  }

 private:
  Buffer& ring_of(const Step& copy) { return program_.buffers[*program_.places[copy.result()].buffer]; }

  /// What `id` will be in another iteration. `known` starts with that iteration's index.
  Id foresee(std::vector<Step>& out, Id id, std::map<Id, Id>& known) {
    if (const auto found = known.find(id); found != known.end()) return found->second;
    if (!formulas_.contains(id)) return id;
    Step step = formulas_.at(id);
    for (Id& operand : step.operands) operand = foresee(out, operand, known);
    step.results = {known[id] = program_.add(program_.places[id])};
    return out.emplace_back(std::move(step)).result();
  }

  /// Starts the copies of the iteration that comes `iterations` after `index`.
  void prefetch(std::vector<Step>& out, Id index, int iterations, Id slot) {
    const Id distance = constant(out, iterations * loop_.integer);
    const Id limit = scalar(out, Opcode::sub, {loop_.operands[tile::kTo], distance});
    const Id wanted = scalar(out, Opcode::lt, {index, limit}, DType::boolean);
    std::map<Id, Id> known{{loop_.arguments[0], scalar(out, Opcode::add, {index, distance})}};
    for (Step copy : copies_) {
      for (Id& operand : copy.operands) operand = foresee(out, operand, known);
      copy.operands.insert(copy.operands.end(), {slot, wanted});
      out.push_back(std::move(copy));
    }
    out.push_back({Action::commit});
  }

  std::vector<Step> copies_;
  /// The body's steps that can be run for any index, by their results.
  std::map<Id, Step> formulas_;
  /// What only the iteration itself can know.
  std::set<Id> changing_;
};

void pipeline(Program& program, std::vector<Step>& steps) {
  std::vector<Step> out;
  for (Step& step : steps) {
    if (step.stages > 1) {
      Pipeliner(program, step).run(out);
    } else {
      out.push_back(std::move(step));
    }
  }
  steps = std::move(out);
  // Inner loops last, or the copies that they start ahead would be taken for the outer loop's.
  for (Step& step : steps) pipeline(program, step.body);
}

}  // namespace

void pipeline_loops(Program& program) { pipeline(program, program.steps()); }

}  // namespace autosp::codegen::gpu
