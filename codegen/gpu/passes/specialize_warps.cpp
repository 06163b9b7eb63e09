// Hands a pipelined loop's copies to a producer warp, which repeats the scalar steps that their addresses need. Each
// slot of the rings has two mbarriers, `full` and `empty`:
//
//   producer                                     consumers
//   meet                                         meet
//   for i: await(empty); fill(full) { copies }   for i: await(full); ... read the slot ...; release(empty)
//
// They meet before each loop, so the rings can take memory that the consumers have been using for something else.
// Without warp specialization the consumers run the producer's loop themselves, a piece after each of their iterations.
#include <map>
#include <set>
#include <span>

#include "codegen/gpu/passes/loop_editor.h"
#include "codegen/gpu/passes/passes.h"

namespace autosp::codegen::gpu {

using tile::Opcode;

namespace {

// The limits of cuTensorMapEncodeTiled and of cp.async.bulk.tensor.
constexpr int64_t kMostInBox = 256;
constexpr int64_t kMostStride = int64_t{1} << 40;
constexpr int64_t kBoxAlignment = 128;
/// Half of the 4 KiB that a kernel's parameters may take.
constexpr size_t kMostTensorMaps = 16;

template <class Predicate>
bool has_step(const std::vector<Step>& steps, const Predicate& holds) {
  return std::ranges::any_of(steps, [&](const Step& step) { return holds(step) || has_step(step.body, holds); });
}

std::optional<TensorMap> tensor_map_for(const Program& program, const Step& copy) {
  const tile::Access& access = copy.access;
  const SharedLayout& shared = program.places[copy.result()].shared;
  const int64_t bytes = shared.element_bytes;
  const int64_t length = copy.layout.span().along(copy.axis) + 1;
  const int64_t lines = copy.layout.span().along(1 - copy.axis) + 1;
  const int64_t inner = copy.axis == 1 ? access.cols : access.rows;
  const int64_t outer = copy.axis == 1 ? access.rows : access.cols;
  const int64_t stride = outer == 1 ? kVectorBytes : (copy.axis == 1 ? access.row_stride : access.col_stride) * bytes;
  const int64_t units = program.parameters[access.parameter].elements * bytes / kVectorBytes + 1;
  if (copy.width * bytes != kVectorBytes || stride % kVectorBytes != 0 || stride <= 0 || stride >= kMostStride ||
      units > INT32_MAX || program.tensor_maps.size() == kMostTensorMaps) {
    return std::nullopt;
  }
  // The swizzle goes by address, so a panel must hold its whole pattern. A single line needs none.
  if (lines > 1 && lines < 8) return std::nullopt;
  const int64_t across = lines == 1 ? std::min(length, kMostInBox) : shared.row_bytes / bytes;
  return TensorMap{access.parameter,
                   shared.element_bytes,
                   {static_cast<uint64_t>(inner), static_cast<uint64_t>(outer), static_cast<uint64_t>(units)},
                   {static_cast<uint64_t>(stride), kVectorBytes},
                   {static_cast<uint32_t>(across), static_cast<uint32_t>(std::min(lines, kMostInBox)), 1},
                   lines == 1 ? kVectorBytes : shared.row_bytes};
}

/// Gives new ids to the scalars that `step` defines, so that it can stand beside its original.
void rename(Program& program, Step& step, std::map<Id, Id>& names) {
  const auto use = [&](Id& id) { id = names.contains(id) ? names[id] : id; };
  const auto define = [&](Id& id) {
    if (!program.places[id].buffer) id = names[id] = program.add(program.places[id]);
  };
  std::ranges::for_each(step.operands, use);
  std::ranges::for_each(step.arguments, define);
  for (Step& inner : step.body) rename(program, inner, names);
  std::ranges::for_each(step.yields, use);
  std::ranges::for_each(step.results, define);
}

class Specializer {
 public:
  Specializer(Program& program, bool with_producer) : program_(program), with_producer_(with_producer) {}

  void run() {
    // Parameters may overlap, so after a store the producer might not read the scalars that the consumers have read.
    bool stored = false;
    for (Step& step : program_.steps) {
      const bool has_dots = has_step(step.body, [](const Step& inner) { return inner.action == Action::wgmma; });
      if (step.stages > 1 && has_dots && !stored) split(step);
      if (learn(step)) producer_.push_back(step);
      consumers_.push_back(std::move(step));
      stored |= has_step({consumers_.back()}, [](const Step& inner) { return inner.op == Opcode::store; });
    }
    program_.steps = std::move(consumers_);
    program_.producer = without_unused(std::move(producer_));
  }

 private:
  bool all_known(const std::vector<Id>& ids) const {
    return std::ranges::all_of(ids, [&](Id id) { return known_.contains(id); });
  }

  /// Whether the producer can repeat `step`. If so, it knows the results from now on.
  bool learn(const Step& step) {
    const auto is_scalar = [&](Id id) {
      return !program_.places[id].buffer && !program_.places[id].layout.span().any();
    };
    if (!all_known(step.operands) || !std::ranges::all_of(step.results, is_scalar)) return false;
    if (step.action == Action::loop) {
      known_.insert(step.arguments.begin(), step.arguments.end());
      if (!std::ranges::all_of(step.body, [&](const Step& inner) { return learn(inner); })) return false;
      if (!all_known(step.yields)) return false;
    } else if (step.action == Action::load) {
      if (program_.parameters[step.access.parameter].written) return false;
    } else if (step.action != Action::compute) {
      return false;
    }
    known_.insert(step.results.begin(), step.results.end());
    return true;
  }

  static std::vector<Step> without_unused(std::vector<Step> steps) {
    std::set<Id> used;
    std::vector<Step> kept;
    for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
      const bool hands_over = step->action == Action::meet ||
                              has_step(step->body, [](const Step& inner) { return inner.action == Action::fill; });
      if (!hands_over && std::ranges::none_of(step->results, [&](Id id) { return used.contains(id); })) continue;
      kept.push_back(std::move(*step));
      auto last = std::span(kept).last(1);
      walk_steps(last, [&](const Step& inner) {
        used.insert(inner.operands.begin(), inner.operands.end());
        used.insert(inner.yields.begin(), inner.yields.end());
      });
    }
    std::ranges::reverse(kept);
    return kept;
  }

  /// Turns a copy into one by `map`, and its buffer into a ring.
  Step bulk_copy(Step copy, const TensorMap& map, int slots) {
    std::vector<TensorMap>& maps = program_.tensor_maps;
    copy.action = Action::bulk_copy;
    copy.integer = std::ranges::find(maps, map) - maps.begin();
    if (copy.integer == std::ssize(maps)) maps.push_back(map);
    const size_t ring = *program_.places[copy.result()].buffer;
    for (Place& place : program_.places) {
      if (place.buffer == ring) place.shared.row_bytes = map.swizzle_bytes;
    }
    program_.buffers[ring].slots = slots;
    program_.buffers[ring].slot_bytes = std::max(program_.buffers[ring].slot_bytes, kBoxAlignment);
    return copy;
  }

  /// Makes `loop` go round the rings, awaiting one of the mbarriers from `first` before each iteration and ending it
  /// with `last`. Returns the slot.
  Id go_round(Step& loop, std::vector<Step>& before, int64_t first, int first_parity, Step last) {
    LoopEditor editor(program_, loop);
    const Id slot = editor.carry(editor.constant(before, 0));
    const Id parity = editor.carry(editor.constant(before, first_parity));
    std::vector<Step>& body = loop.body;
    body.insert(body.begin(), {.action = Action::await, .operands = {slot, parity}, .integer = first});
    last.operands = {slot};
    body.push_back(std::move(last));
    const Id next = editor.next_slot(body, slot);
    const Id wrapped = editor.scalar(body, Opcode::eq, {next, editor.constant(body, 0)}, DType::boolean);
    const Id flipped = editor.scalar(body, Opcode::bit_xor, {parity, editor.constant(body, 1)});
    loop.yields.insert(loop.yields.end(), {next, editor.scalar(body, Opcode::select, {wrapped, flipped, parity})});
    return slot;
  }

  /// Runs `feeding` ahead of `loop` in the same warps: until all slots but one are full, and then once an iteration.
  void interleave(Step& loop, const Step& feeding) {
    LoopEditor editor(program_, loop);
    const Id to = loop.operands[tile::kTo];
    // Iterations [first, end), counted from `index`. Returns the slot and the parity that follow them.
    const auto feed = [&](std::vector<Step>& out, Id index, int first, int end, std::vector<Id> carried) {
      const auto ahead = [&](int iterations) {
        const Id left = editor.scalar(out, Opcode::sub, {to, index});
        const Id distance = editor.scalar(out, Opcode::min, {left, editor.constant(out, iterations * loop.integer)});
        return editor.scalar(out, Opcode::add, {index, distance});
      };
      Step piece = feeding;
      std::map<Id, Id> names;
      rename(program_, piece, names);
      carried.insert(carried.begin(), {ahead(first), ahead(end)});
      piece.operands = std::move(carried);
      return out.emplace_back(std::move(piece)).results;
    };
    std::vector<Id> carried = feed(consumers_, loop.operands[tile::kFrom], 0, loop.stages - 1,
                                   {feeding.operands.begin() + tile::kFirstCarried, feeding.operands.end()});
    for (Id& id : carried) id = editor.carry(id);
    for (const Id id : feed(loop.body, loop.arguments[0], loop.stages - 1, loop.stages, carried))
      loop.yields.push_back(id);
  }

  void split(Step& loop) {
    Step feeding{.action = Action::loop,
                 .operands = {loop.operands[tile::kFrom], loop.operands[tile::kTo]},
                 .integer = loop.integer,
                 .stages = loop.stages,
                 .arguments = {loop.arguments[0]}};
    if (!all_known(feeding.operands)) return;
    known_.insert(loop.arguments[0]);
    Step fill{.action = Action::fill};
    std::vector<Step> rest;
    for (size_t i = 0; i < loop.body.size(); ++i) {
      const Step& step = loop.body[i];
      if (step.action == Action::compute && learn(step)) feeding.body.push_back(step);
      const bool foreseeable = step.action == Action::copy && all_known(step.operands);
      if (const auto map = foreseeable ? tensor_map_for(program_, step) : std::nullopt) {
        fill.body.push_back(bulk_copy(step, *map, loop.stages));
        fill.results.push_back(step.result());
        i += 2;  // its commit and its wait
      } else {
        rest.push_back(step);
      }
    }
    if (fill.body.empty()) return;
    loop.body = std::move(rest);

    std::vector<int>& mbarriers = program_.mbarriers;
    const int64_t full = fill.integer = std::ssize(mbarriers);
    const int64_t empty = full + loop.stages;
    mbarriers.resize(empty, 1);
    mbarriers.resize(empty + loop.stages, program_.warps);

    const Step meet{.action = Action::meet, .results = fill.results};
    const Id slot = go_round(loop, consumers_, full, 0, {.action = Action::release, .integer = empty});
    for (const Id ring : fill.results) program_.buffers[*program_.places[ring].buffer].slot = slot;
    consumers_.push_back(meet);
    // A new mbarrier acts as if a phase of parity 1 had just ended, so the first round does not wait.
    go_round(feeding, with_producer_ ? producer_ : consumers_, empty, 1, std::move(fill));
    if (!with_producer_) return interleave(loop, feeding);
    producer_.insert(producer_.end(), {meet, feeding});
  }

  Program& program_;
  bool with_producer_;
  std::vector<Step> producer_;
  std::vector<Step> consumers_;
  /// The scalars that the producer can work out.
  std::set<Id> known_;
};

}  // namespace

void specialize_warps(Program& program, bool with_producer) {
  // Both call the driver's functions, and ptxas then ignores setmaxnreg.
  const auto calls = [](const Step& step) { return step.action == Action::print || step.action == Action::check; };
  if (program.warps <= 2 * kGroupWarps && !has_step(program.steps, calls)) Specializer(program, with_producer).run();
}

}  // namespace autosp::codegen::gpu
