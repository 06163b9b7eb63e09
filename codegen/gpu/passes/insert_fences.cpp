// wgmma and TMA reach shared memory through another proxy than a thread's own accesses and cp.async do (PTX ISA, "Async
// Proxy"). A thread fences after its access, and before the barrier or mbarrier that hands the memory over.
#include <set>
#include <utility>

#include "codegen/gpu/passes/passes.h"

namespace autosp::codegen::gpu {
namespace {

class Fences {
 public:
  explicit Fences(const Program& program) : program_(program) {
    for (const Role& role : program.roles) {
      walk_steps(role.steps, [&](const Step& step) {
        if (!is_wgmma(step) && step.action != Action::bulk_store) return;
        for (const Id id : step.operands) {
          if (const auto buffer = program.places[id].buffer) read_by_hardware_.insert(*buffer);
        }
      });
    }
  }

  void insert(std::vector<Step>& steps) const {
    // What this thread has touched since its last fence: the tiles that it wrote, and the channels that it read.
    std::vector<Id> written;
    std::set<size_t> read;
    std::vector<Step> out;
    const auto fence = [&](bool before_wait) {
      // Before the wait for a dot, it costs no time.
      before_wait &= !out.empty() && out.back().action == Action::wait_dots;
      out.insert(out.end() - (before_wait ? 1 : 0), {Action::fence, {}, std::exchange(written, {})});
      read.clear();
    };
    for (Step& step : steps) {
      insert(step.body);
      if (!written.empty() && (is_wgmma(step) || step.action == Action::send || !step.body.empty())) fence(false);
      note_reads(step, read);
      if (step.action == Action::release && read.contains(step.channel)) fence(true);
      if (step.action == Action::wait || step.action == Action::write_shared) {
        std::ranges::copy_if(step.results, std::back_inserter(written),
                             [&](Id id) { return read_by_hardware_.contains(*program_.places[id].buffer); });
      }
      out.push_back(std::move(step));
      // The barrier that a pipelined loop has anyway comes next.
      if (out.back().action == Action::wait && !written.empty()) fence(false);
    }
    steps = std::move(out);
  }

 private:
  void note_reads(const Step& step, std::set<size_t>& channels) const {
    for (const Step& inner : step.body) note_reads(inner, channels);
    if (step.action != Action::read_shared && step.action != Action::mma) return;
    for (const Id id : step.operands) {
      if (const auto channel = program_.channel_of(id)) channels.insert(*channel);
    }
  }

  const Program& program_;
  std::set<size_t> read_by_hardware_;
};

}  // namespace

void insert_fences(Program& program) {
  const Fences fences(program);
  for (Role& role : program.roles) fences.insert(role.steps);
}

}  // namespace autosp::codegen::gpu
