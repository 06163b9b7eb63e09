#include "codegen/gpu/passes/rotate_loop.h"

#include <set>

#include "codegen/gpu/passes/loop_editor.h"
#include "codegen/gpu/passes/rewrite.h"

namespace autosp::codegen::gpu {

using tile::Opcode;

namespace {

/// A loop's body in two stages. The late one is the second dot, the steps on its sums, and its channel's.
struct Stages {
  std::vector<Step> early;
  std::vector<Step> late;
  /// The position of the sums among the carried values.
  size_t sums = 0;
  /// The registers that the late stage takes from its own iteration.
  std::vector<Id> handed_on;
  /// What both dots' sums and the second one's left operand take in each thread.
  int registers = 0;
};

std::optional<Stages> split(const Program& program, const Step& loop) {
  if (std::ranges::count_if(loop.body, is_wgmma) != 2) return std::nullopt;
  const Step& first = *std::ranges::find_if(loop.body, is_wgmma);
  const Step& second = *std::ranges::find_if(loop.body.rbegin(), loop.body.rend(), is_wgmma);
  Stages stages{.sums = static_cast<size_t>(std::ranges::find(loop.yields, second.result()) - loop.yields.begin())};
  const std::optional<size_t> channel = program.channel_of(second.operands[1]);
  stages.registers = sums_in(loop.body) + second.mma.left.registers() / 2;
  if (!first.mma.left_in_shared || second.mma.left_in_shared || stages.sums == loop.yields.size() || !channel ||
      stages.registers > kMostSums) {
    return std::nullopt;
  }

  std::set<Id> late{loop.arguments[1 + stages.sums]};
  std::set<Id> early(loop.arguments.begin(), loop.arguments.end());
  for (const Step& step : loop.body) {
    const bool on_sums = std::ranges::any_of(step.operands, [&](Id id) { return late.contains(id); });
    const bool is_late = on_sums || &step == &second || (is_at_receiver(step.action) && step.channel == *channel);
    if (&step != &second && (program.reads(step, *channel) || (on_sums && step.action != Action::compute))) {
      return std::nullopt;
    }
    for (const Id id : step.operands) {
      const bool crosses = is_late && early.contains(id) && !late.contains(id);
      if (crosses && std::ranges::count(stages.handed_on, id) == 0) stages.handed_on.push_back(id);
    }
    (is_late ? late : early).insert(step.results.begin(), step.results.end());
    (is_late ? stages.late : stages.early).push_back(step);
  }
  if (std::ranges::count_if(loop.yields, [&](Id id) { return late.contains(id); }) > 1) return std::nullopt;

  // The operand is made last, when the dot that read the one before has ended and left it the registers.
  const auto maker = std::ranges::find(stages.early, std::vector{second.operands[0]}, &Step::results);
  if (maker != stages.early.end() && maker->action == Action::compute &&
      std::none_of(maker, stages.early.end(), [&](const Step& step) { return uses(step, second.operands[0]); })) {
    std::rotate(maker, maker + 1, stages.early.end());
  }
  return stages;
}

/// If the first dot's left operand is the same in every iteration, as Q is, and there is room, reads it into registers
/// once. That saves a fifth of the loop's reads of shared memory.
void hold_left_operand(Program& program, Stages& stages, std::vector<Step>& before) {
  // A softmax has this many steps on its whole tile. More, as for a mask or dropout, need the registers themselves.
  constexpr int kLightWork = 6;
  Step& dot = *std::ranges::find_if(stages.early, is_wgmma);
  const Layout layout = fitted(dot.mma.left, dot.mma.shape.left());
  const auto is_whole = [&](const Step& step) { return !is_wgmma(step) && step.layout.span() == dot.layout.span(); };
  if (program.channel_of(dot.operands[0]) || dot.mma.shape.dtype != DType::bf16 ||
      stages.registers + layout.registers() / 2 > kMostSums ||
      std::ranges::count_if(stages.early, is_whole) > kLightWork) {
    return;
  }
  before.push_back({Action::read_shared, {dot.operands[0]}, {program.add({DType::bf16, layout})}, layout});
  dot.operands[0] = before.back().result();
  dot.mma.left_in_shared = false;
}

void append_copies(Program& program, const std::vector<Step>& steps, Names& names, std::vector<Step>& out) {
  for (const Step& step : steps) out.push_back(renamed_copy(program, step, names));
}

}  // namespace

Step branch_around(Program& program, Step& loop, std::vector<Step>& before) {
  Step branch{.action = Action::branch, .results = loop.results, .where = loop.where};
  const std::vector<Id> bounds(loop.operands.begin(), loop.operands.begin() + tile::kFirstCarried);
  branch.operands = {LoopEditor(program, loop).scalar(before, Opcode::lt, bounds, DType::boolean)};
  branch.operands.insert(branch.operands.end(), loop.operands.begin() + tile::kFirstCarried, loop.operands.end());
  for (Id& id : loop.results) id = program.add(program.places[id]);
  return branch;
}

std::optional<Step> rotate_loop(Program& program, Step loop, std::vector<Step>& before) {
  std::optional<Stages> stages = split(program, loop);
  if (!stages) return std::nullopt;
  hold_left_operand(program, *stages, before);
  Step branch = branch_around(program, loop, before);
  LoopEditor editor(program, loop);
  const size_t carried = loop.results.size();
  const Id sums = loop.arguments[1 + stages->sums];
  const Id new_sums = loop.yields[stages->sums];

  // The first iteration's early stage.
  Names first{{loop.arguments[0], loop.operands[tile::kFrom]}};
  for (size_t i = 0; i < carried; ++i) {
    // An initial value may be a scalar, where the body counts on its argument's layout. A cast to its own type spreads
    // it.
    const Place place = program.places[loop.arguments[1 + i]];
    const Id initial = first[loop.arguments[1 + i]] = program.add(place);
    branch.body.push_back({.operands = {loop.operands[tile::kFirstCarried + i]},
                           .results = {initial},
                           .layout = place.layout,
                           .op = Opcode::cast});
  }
  append_copies(program, stages->early, first, branch.body);
  for (size_t i = 0; i < carried; ++i) {
    if (i != stages->sums) loop.operands[tile::kFirstCarried + i] = renamed(first, loop.yields[i]);
  }
  Id& from = loop.operands[tile::kFrom];
  from = editor.scalar(branch.body, Opcode::add, {from, editor.constant(branch.body, loop.integer)});

  Names previous;
  Names last{{sums, loop.results[stages->sums]}};
  for (const Id id : stages->handed_on) {
    previous[id] = editor.carry(renamed(first, id));
    loop.yields.push_back(id);
    last[id] = loop.results.back();
  }
  const bool in_turns = program.warps() == 2 * kGroupWarps;
  loop.body.clear();
  for (const Step& step : stages->early) {
    if (is_wgmma(step) && in_turns) loop.body.push_back({Action::take_turn});
    loop.body.push_back(step);
    if (!is_wgmma(step)) continue;
    append_copies(program, stages->late, previous, loop.body);
    if (in_turns) loop.body.push_back({Action::pass_turn});
  }
  loop.yields[stages->sums] = previous.at(new_sums);
  branch.yields.assign(loop.results.begin(), loop.results.begin() + carried);

  branch.body.push_back(std::move(loop));
  append_copies(program, stages->late, last, branch.body);
  branch.yields[stages->sums] = last.at(new_sums);
  return branch;
}

}  // namespace autosp::codegen::gpu
