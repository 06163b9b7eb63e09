#include "codegen/gpu/passes/rewrite.h"

#include <set>

namespace autosp::codegen::gpu {
namespace {

class Slicer {
 public:
  Slicer(const Program& program, const std::function<bool(const Step&)>& wanted) : program_(program), wanted_(wanted) {}

  void run(std::vector<Step>& steps) {
    // A carried value is needed through the loop's back edge, so one sweep may not be enough.
    for (size_t before = SIZE_MAX; before != needed_.size();) {
      before = needed_.size();
      walk_steps(steps, [&](const Step& step) { mark(step); });
    }
    sweep(steps);
  }

 private:
  bool is_kept(const Step& step) const {
    return wanted_(step) || std::ranges::any_of(step.results, [&](Id id) { return needed_.contains(id); }) ||
           std::ranges::any_of(step.body, [&](const Step& inner) { return is_kept(inner); });
  }

  void need(Id id) {
    if (!program_.places[id].buffer) needed_.insert(id);
  }

  void mark(const Step& step) {
    if (!is_kept(step)) return;
    if (step.action != Action::loop) {
      for (const Id id : step.operands) need(id);
      if (!wanted_(step)) return;
      for (const Step& inner : step.body) std::ranges::for_each(inner.operands, [&](Id id) { need(id); });
      return;
    }
    need(step.operands[tile::kFrom]);
    need(step.operands[tile::kTo]);
    for (size_t i = 0; i < step.results.size(); ++i) {
      if (!needed_.contains(step.results[i]) && !needed_.contains(step.arguments[1 + i])) continue;
      for (const Id id : {step.results[i], step.yields[i], step.operands[tile::kFirstCarried + i]}) need(id);
    }
  }

  void sweep(std::vector<Step>& steps) const {
    std::erase_if(steps, [&](const Step& step) { return !is_kept(step); });
    for (Step& loop : steps) {
      if (loop.action != Action::loop) continue;
      for (auto i = std::ssize(loop.results) - 1; i >= 0; --i) {
        if (needed_.contains(loop.results[i])) continue;
        loop.results.erase(loop.results.begin() + i);
        loop.yields.erase(loop.yields.begin() + i);
        loop.arguments.erase(loop.arguments.begin() + 1 + i);
        loop.operands.erase(loop.operands.begin() + tile::kFirstCarried + i);
      }
      sweep(loop.body);
    }
  }

  const Program& program_;
  const std::function<bool(const Step&)>& wanted_;
  std::set<Id> needed_;
};

}  // namespace

Step renamed_copy(Program& program, Step step, Names& names) {
  const auto use = [&](Id& id) { id = renamed(names, id); };
  const auto define = [&](Id& id) {
    if (program.places[id].buffer) return;
    // The steps that each make a part of one result share its name.
    if (!step.part.value.any()) names[id] = program.add(program.places[id]);
    id = names.at(id);
  };
  std::ranges::for_each(step.operands, use);
  std::ranges::for_each(step.arguments, define);
  for (Step& inner : step.body) inner = renamed_copy(program, std::move(inner), names);
  std::ranges::for_each(step.yields, use);
  std::ranges::for_each(step.results, define);
  return step;
}

std::vector<Step> slice(const Program& program, std::vector<Step> steps,
                        const std::function<bool(const Step&)>& wanted) {
  Slicer(program, wanted).run(steps);
  return steps;
}

}  // namespace autosp::codegen::gpu
