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
      if (step.action == Action::loop) {
        history = follow_loop(step, std::move(history));
        continue;
      }
      // A meeting is a barrier too, and mbarriers order what the producer writes after it.
      if (step.action == Action::meet) {
        history.clear();
        continue;
      }
      if (step.action == Action::fill) continue;
      // A copy's bytes count as written by the wait for it, which itself need wait for no other thread.
      step.after_barrier = step.action != Action::wait && std::ranges::any_of(history, [&](const Earlier& earlier) {
                             return clash_in_shared(*earlier.step, step) || clash_in_global(earlier, step);
                           });
      if (step.after_barrier) history.clear();
      if (step.action != Action::copy && touches_memory(step)) history.insert({&step, false});
    }
    return history;
  }

 private:
  /// An iteration starts after the loop's entry or after another iteration, and so does what follows the loop.
  History follow_loop(Step& loop, History history) const {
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
        if (a.offset < b.offset + b.bytes() && b.offset < a.offset + a.bytes()) return true;
      }
    }
    return false;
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

void insert_barriers(Program& program) { Hazards(program).follow(program.steps, {}); }

}  // namespace autosp::codegen::gpu
