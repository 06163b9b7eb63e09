// A wgmma runs while its warps go on, so each is started early and waited for late. A loop that a channel feeds needs
// no barrier for its loads, and keeps the tensor cores busy in one of three ways:
//
// - Dots that only accumulate stay in flight into the next iteration.
// - Dots that read only shared memory start together, and the later ones run beside the work on the first one's result.
// - With two dots of which one feeds the other, the second is put off by an iteration: see rotate_loop.h.
#include <deque>

#include "codegen/gpu/passes/loop_editor.h"
#include "codegen/gpu/passes/passes.h"
#include "codegen/gpu/passes/rotate_loop.h"

namespace autosp::codegen::gpu {

using tile::Opcode;

namespace {

bool reads_only_shared(const Step& step) { return is_wgmma(step) && step.mma.left_in_shared; }

/// Whether other threads may need a barrier to see what the step does.
bool writes_memory(const Step& step) { return step.action == Action::write_shared || step.action == Action::store; }

/// Whether a dot may be in flight during the step, which then hands no memory back to copies. What a dot reads stays
/// allocated until the wait for it, so no write can touch that.
bool is_quiet(const Step& step) {
  using enum Action;
  constexpr std::array kQuiet{compute, transpose, reduce,  pick, wgmma,     read_shared,
                              await,   release,   acquire, send, take_turn, pass_turn};
  return std::ranges::count(kQuiet, step.action) > 0 || writes_memory(step);
}

/// A dot that reads what the body has written comes after the sums that went into that, and takes their registers.
int sums_at_once(const std::vector<Step>& body, const std::vector<Id>& carried) {
  int sums = 0;
  for (const Step& dot : body) {
    const bool follows_write = std::ranges::any_of(
        body, [&](const Step& write) { return write.action == Action::write_shared && uses(dot, write.result()); });
    if (is_wgmma(dot) && (!follows_write || std::ranges::count(carried, dot.result()) > 0)) {
      sums += dot.layout.registers();
    }
  }
  return sums;
}

/// Moves each dot up, with the awaits that it needs. Those that read only shared memory keep their order, and may pass
/// the others, which are left to run beside the work on their results.
void start_early(const Program& program, Step& loop) {
  std::vector<Step>& body = loop.body;
  if (sums_at_once(body, loop.yields) > kMostSums) return;
  for (auto at = body.begin(); at != body.end(); ++at) {
    if (!is_wgmma(*at)) continue;
    const Step dot = *at;  // NOLINT(performance-unnecessary-copy-initialization): the steps are about to move
    const auto holds_back = [&](const Step& step) {
      return (reads_only_shared(dot) ? reads_only_shared(step) : is_wgmma(step) || writes_memory(step)) ||
             std::ranges::any_of(step.results, [&](Id id) { return uses(dot, id); });
    };
    const auto moves = [&](const Step& step) {
      return step.results == dot.results || (step.action == Action::await && program.reads(dot, step.channel));
    };
    std::stable_partition(std::find_if(std::reverse_iterator(at), body.rend(), holds_back).base(), at + 1, moves);
  }
}

/// A warp cannot queue many dots, and stalls until the tensor cores take them. So if three come before a run of strips,
/// the last is started halfway through the strips instead.
void spread_over_strips(std::vector<Step>& body) {
  const auto is_send = [](const Step& step) { return step.action == Action::send; };
  const auto dot = std::ranges::find_if(body.rbegin(), body.rend(), is_wgmma);
  if (body.rend() - dot < 3 || !is_wgmma(dot[1]) || !is_wgmma(dot[2])) return;
  auto end = dot.base();
  for (auto sends = std::count_if(end, body.end(), is_send) / 2; sends > 0; ++end) {
    if (uses(*end, dot->result()) || end->action == Action::release) break;
    sends -= is_send(*end) ? 1 : 0;
  }
  std::rotate(dot.base() - 1, dot.base(), end);
}

/// Whether nothing but `dot` touches the sums that it carries round the loop.
bool only_accumulates(const Step& loop, const Step& dot) {
  const Id sums = dot.operands[2];
  const auto users = [&](Id id) {
    return std::ranges::count(loop.yields, id) +
           std::ranges::count_if(loop.body, [&](const Step& step) { return uses(step, id); });
  };
  const auto yield = std::ranges::find(loop.yields, dot.result());
  return reads_only_shared(dot) && yield != loop.yields.end() && users(dot.result()) == 1 && users(sums) == 1 &&
         loop.arguments[1 + (yield - loop.yields.begin())] == sums;
}

/// Each iteration then waits for the dots of the one before, and releases that one's slots. The last wait comes before
/// the sums join those of a loop that never ran, since joining may copy them.
Step leave_in_flight(Program& program, Step loop, std::vector<Step>& before) {
  Step branch = branch_around(program, loop, before);
  std::vector<Step> after{{Action::wait_dots}};
  for (const Step& step : loop.body) {
    if (step.action == Action::release) after.push_back(step);
    if (!is_wgmma(step)) continue;
    after[0].operands.insert(after[0].operands.end(), {step.operands[0], step.operands[1]});
    after[0].results.push_back(loop.results[std::ranges::find(loop.yields, step.result()) - loop.yields.begin()]);
  }
  std::erase_if(loop.body, [](const Step& step) { return step.action == Action::release; });
  const Id is_later =
      LoopEditor(program, loop)
          .scalar(loop.body, Opcode::ne, {loop.arguments[0], loop.operands[tile::kFrom]}, DType::boolean);
  loop.body.push_back({.action = Action::wait_dots, .integer = std::ssize(after[0].results)});
  for (size_t i = 1; i < after.size(); ++i) loop.body.emplace_back(after[i]).operands = {is_later};
  branch.yields = loop.results;
  branch.body.push_back(std::move(loop));
  branch.body.insert(branch.body.end(), after.begin(), after.end());
  return branch;
}

/// Whether `step` makes what the next iteration gets in the registers of `dot`'s left operand.
bool replaces_operand(const Step& outer, const Step& step, const Step& dot) {
  for (size_t i = 1; i < outer.arguments.size(); ++i) {
    if (outer.arguments[i] == dot.operands[0] && std::ranges::count(step.results, outer.yields[i - 1]) > 0) return true;
  }
  return false;
}

/// Waits for each dot where it is first needed, and puts off each release until the dots that read its slot have ended.
std::vector<Step> with_waits(const Program& program, std::vector<Step> steps, const Step& outer) {
  std::vector<Step> out;
  std::deque<Step> running;
  std::vector<Step> releases;
  const auto is_free = [&](const Step& release) {
    return std::ranges::none_of(running, [&](const Step& dot) { return program.reads(dot, release.channel); });
  };
  // Dots end in the order in which they started.
  const auto wait_while = [&](const auto& is_needed) {
    Step wait{.action = Action::wait_dots};
    for (; std::ranges::any_of(running, is_needed); running.pop_front()) {
      const Step& dot = running.front();
      wait.operands.insert(wait.operands.end(), {dot.operands[0], dot.operands[1]});
      wait.results.push_back(dot.result());
    }
    wait.integer = std::ssize(running);
    // While dots still run, a read for the next step can wait too, and then needs few registers at a time.
    const bool after_read = !out.empty() && out.back().action == Action::read_shared && wait.integer > 0;
    if (!wait.results.empty()) out.insert(out.end() - (after_read ? 1 : 0), std::move(wait));
    std::ranges::copy_if(releases, std::back_inserter(out), is_free);
    std::erase_if(releases, is_free);
  };
  for (Step& step : steps) {
    wait_while([&](const Step& dot) {
      const bool needs_slot = step.action == Action::await && program.reads(dot, step.channel);
      return !is_quiet(step) || needs_slot || uses(step, dot.result()) || replaces_operand(outer, step, dot);
    });
    if (is_wgmma(step)) running.push_back(step);
    (step.action == Action::release ? releases : out).push_back(std::move(step));
  }
  wait_while([](const Step&) { return true; });
  return out;
}

void place_waits(const Program& program, Step& outer) {
  for (Step& step : outer.body) place_waits(program, step);
  outer.body = with_waits(program, std::move(outer.body), outer);
}

void drop_waits(std::vector<Step>& steps) {
  std::erase_if(steps, [](const Step& step) { return step.action == Action::wait_dots; });
}

void overlap(Program& program, std::vector<Step>& steps);

Step overlap_loop(Program& program, Step loop, std::vector<Step>& before) {
  drop_waits(loop.body);
  const auto is_plain = [](const Step& step) { return is_quiet(step) || step.action == Action::mma; };
  const bool is_steady = is_fed(loop) && std::ranges::all_of(loop.body, is_plain);
  if (is_steady) {
    start_early(program, loop);
    spread_over_strips(loop.body);
  }
  if (is_steady && std::ranges::none_of(loop.body, writes_memory)) {
    const auto accumulates = [&](const Step& step) { return !is_wgmma(step) || only_accumulates(loop, step); };
    if (loop.stages > 1 && std::ranges::all_of(loop.body, accumulates)) {
      return leave_in_flight(program, std::move(loop), before);
    }
    if (std::optional<Step> rotated = rotate_loop(program, loop, before)) {
      place_waits(program, *rotated);
      return std::move(*rotated);
    }
  }
  overlap(program, loop.body);
  return loop;
}

void overlap(Program& program, std::vector<Step>& steps) {
  drop_waits(steps);
  std::vector<Step> out;
  for (Step& step : steps) {
    Step done = step.action == Action::loop ? overlap_loop(program, std::move(step), out) : std::move(step);
    out.push_back(std::move(done));
  }
  steps = with_waits(program, std::move(out), {});
}

}  // namespace

void overlap_dots(Program& program) {
  std::vector<Step>& steps = program.steps();
  overlap(program, steps);
  if (!has_step(steps, [](const Step& step) { return step.action == Action::take_turn; })) return;
  // The second group gives the first its first turn, and the first takes the turn that is left at the end. Between two
  // loops the turn waits with the first group: to give it again could count as that group's arrival.
  steps.insert(steps.begin(), {.action = Action::pass_turn, .only_group = 1});
  steps.push_back({.action = Action::take_turn, .only_group = 0});
}

}  // namespace autosp::codegen::gpu
