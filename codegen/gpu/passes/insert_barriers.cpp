// Follows what has been done to memory since the last barrier, and puts the next one before the first step that
// conflicts with any of it.
#include <set>

#include "codegen/gpu/passes/passes.h"

namespace autosp::codegen::gpu {
namespace {

struct Earlier {
  const Step* step;
  /// Whether a loop has gone round since, so that equal operands may have had other values.
  bool stale;

  auto operator<=>(const Earlier&) const = default;
};
using History = std::set<Earlier>;

class Hazards {
 public:
  explicit Hazards(const Program& program) : program_(program) {}

  History follow(std::vector<Step>& steps, History history) const {
    for (Step& step : steps) {
      if (step.action == Action::loop || step.action == Action::branch) {
        history = follow_loop(step, std::move(history));
        continue;
      }
      if (step.action == Action::fill) continue;
      // Bytes count as written by the wait for their copy and by their fence, which need wait for no other thread.
      const bool completes = step.action == Action::wait || step.action == Action::fence;
      step.after_barrier = !completes && std::ranges::any_of(history, [&](const Earlier& earlier) {
        return clash(earlier, step) && !takes_other_slot(earlier, step);
      });
      if (step.after_barrier) history.clear();
      if (step.action != Action::copy && touches_memory(step)) history.insert({&step, false});
    }
    return history;
  }

 private:
  /// An iteration starts after the loop's entry or after another iteration, and so does what follows the loop.
  History follow_loop(Step& loop, History history) const {
    // A loop that a channel feeds has no barrier of its own that could also serve for what came before it.
    const auto clashes_on_entry = [&](const Step& step) {
      return std::ranges::any_of(history, [&](const Earlier& earlier) { return clash(earlier, step); });
    };
    const auto awaits = [](const Step& step) { return step.action == Action::await; };
    loop.after_barrier = has_step(loop.body, awaits) && has_step(loop.body, clashes_on_entry);
    if (loop.after_barrier) history.clear();
    for (size_t before = SIZE_MAX; before != history.size();) {
      before = history.size();
      for (const Earlier& earlier : follow(loop.body, history)) history.insert({earlier.step, true});
    }
    return history;
  }

  bool touches_memory(const Step& step) const {
    const auto in_shared = [&](Id id) { return program_.places[id].buffer.has_value(); };
    return is_global(step) || std::ranges::any_of(step.operands, in_shared) ||
           std::ranges::any_of(step.results, in_shared);
  }

  bool overlap(const std::vector<Id>& these, const std::vector<Id>& those) const {
    for (const Id one : these) {
      for (const Id other : those) {
        if (!program_.places[one].buffer || !program_.places[other].buffer) continue;
        const Buffer& a = program_.buffers[*program_.places[one].buffer];
        const Buffer& b = program_.buffers[*program_.places[other].buffer];
        // The channel keeps the users of its slots apart.
        if (a.channel && a.channel == b.channel) continue;
        if (a.offset < b.offset + b.bytes() && b.offset < a.offset + a.bytes()) return true;
      }
    }
    return false;
  }

  bool clash(const Earlier& earlier, const Step& second) const {
    return clash_in_shared(*earlier.step, second) || clash_in_global(earlier, second);
  }

  /// Whether `second` writes a buffer that alternates, which the iteration before has read in the other slot.
  bool takes_other_slot(const Earlier& earlier, const Step& second) const {
    if (!earlier.stale || second.action != Action::write_shared) return false;
    return program_.buffers[*program_.places[second.result()].buffer].slot && uses(*earlier.step, second.result());
  }

  bool clash_in_shared(const Step& first, const Step& second) const {
    return overlap(first.results, second.operands) || overlap(first.operands, second.results) ||
           overlap(first.results, second.results);
  }

  bool clash_in_global(const Earlier& earlier, const Step& second) const {
    const Step& first = *earlier.step;
    if (!is_global(first) || !is_global(second) || commute(first, second)) return false;
    if (first.access.parameter == second.access.parameter) return earlier.stale || !program_.same_owners(first, second);
    // Two parameters may be one buffer, updated in place. The store then waits for one thread's read of an element,
    // because it depends on it, but not for the threads that read copies.
    return first.action == Action::load && first.layout.copy_bits() != 0;
  }

  const Program& program_;
};

}  // namespace

void insert_barriers(Program& program) {
  for (Role& role : program.roles) Hazards(program).follow(role.steps, {});
}

}  // namespace autosp::codegen::gpu
