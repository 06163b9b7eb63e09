// Puts a channel between TMA and the threads. The steps of both ends stay in one sequence for now:
//
//   a loop's load     acquire; fill { bulk_load }; ...; await; ... its users ...; release
//   any other load    acquire; fill { bulk_load }; await; read_shared; release
//   a store           acquire; write_shared; send; await; bulk_store; release
//
// The loads that one dot needs travel together, so attention's keys and values have a channel each. A later loop takes
// over the channels of an earlier one, and an epilogue's loads go through them too. So one ring serves the whole
// kernel, and never runs dry between two loops.
#include <map>
#include <set>

#include "codegen/gpu/layout/box.h"
#include "codegen/gpu/passes/passes.h"

namespace autosp::codegen::gpu {
namespace {

/// The threads write one strip while TMA reads the one before.
constexpr int kStripSlots = 2;

class Channels {
 public:
  explicit Channels(Program& program) : program_(program) {}

  void run() {
    open_for_loops(program_.steps(), 1, {});
    open_for_strips(program_.steps(), {});
    for (size_t channel = 0; channel < program_.channels.size(); ++channel) {
      // The other program of the cluster arrives at this one's mbarriers until then.
      if (program_.channels[channel].multicast) program_.steps().push_back(at(channel, Action::close));
    }
    drop_unused_buffers();
  }

 private:
  using Taken = std::set<size_t>;

  /// Loads that fill one slot together. The positions are in their loop's body.
  struct Group {
    std::vector<size_t> loads;
    size_t first_use = SIZE_MAX;
    size_t last_use = 0;
  };

  static Step at(size_t channel, Action action) { return {.action = action, .channel = channel}; }

  size_t add_channel(int slots, bool by_tma) {
    program_.channels.push_back({.slots = slots, .by_tma = by_tma});
    rings_.emplace_back();
    return rings_.size() - 1;
  }

  /// The channel's ring number `index`, made large enough for `shared`. The largest comes first.
  size_t ring_for(size_t channel, size_t index, const SharedLayout& shared, const Where& where) {
    if (index == rings_[channel].size()) {
      rings_[channel].push_back(program_.buffers.size());
      program_.buffers.push_back({.slots = program_.channels[channel].slots, .channel = channel, .where = where});
    }
    Buffer& ring = program_.buffers[rings_[channel][index]];
    ring.slot_bytes = std::max({ring.slot_bytes, shared.bytes(), kBoxAlignment});
    return rings_[channel][index];
  }

  /// Gives the step its tensor map, for a tile that lies in shared memory as `tile` does.
  void describe(Step& step, Id tile) {
    const tile::Access& access = step.access;
    const Place& place = program_.places[tile];
    Bases element = place.shared.element;
    if (step.route == Route::multicast) element.pop_back();
    const Point box = box_of(element, step.axis);
    const auto count = [](int64_t n) { return static_cast<uint64_t>(n); };
    const auto side = [&](int axis) { return static_cast<uint32_t>(box.along(axis) + 1); };
    const int64_t bytes = bytes_of(place.dtype);
    const int64_t lines = step.axis == 1 ? access.rows : access.cols;
    const int64_t stride = (step.axis == 1 ? access.row_stride : access.col_stride) * bytes;
    const int64_t units = program_.parameters[access.parameter].elements * bytes / kVectorBytes + 1;
    const TensorMap map{access.parameter,
                        place.dtype,
                        {count(step.axis == 1 ? access.cols : access.rows), count(lines), count(units)},
                        {count(lines == 1 ? kVectorBytes : stride), kVectorBytes},
                        {side(step.axis), side(1 - step.axis), 1},
                        place.shared.row_bytes};
    std::vector<TensorMap>& maps = program_.tensor_maps;
    step.integer = std::ranges::find(maps, map) - maps.begin();
    if (step.integer == std::ssize(maps)) maps.push_back(map);
  }

  void append_fill(std::vector<Step>& out, size_t channel, std::vector<Step> loads) {
    std::ranges::stable_sort(loads, std::greater<>(),
                             [&](const Step& load) { return program_.places[load.result()].shared.bytes(); });
    for (size_t i = 0; i < loads.size(); ++i) {
      const Place tile = program_.places[loads[i].result()];
      const size_t ring = ring_for(channel, i, tile.shared, loads[i].where);
      for (Place& place : program_.places) {
        if (place.buffer == tile.buffer) place.buffer = ring;
      }
      describe(loads[i], loads[i].result());
      program_.channels[channel].multicast |= loads[i].route == Route::multicast;
    }
    out.push_back(at(channel, Action::acquire));
    out.emplace_back(at(channel, Action::fill)).body = std::move(loads);
  }

  /// A load that no dot reads joins the group before it. A group never spans an inner loop, whose own channels could
  /// otherwise hold its fill up.
  std::vector<Group> group_loads(const std::vector<Step>& body) const {
    std::vector<Group> singles;
    for (size_t load = 0; load < body.size(); ++load) {
      if (body[load].action != Action::bulk_load) continue;
      const auto reads = [&](const Step& step) {
        const auto buffer = program_.places[body[load].result()].buffer;
        return std::ranges::any_of(step.operands, [&](Id id) { return program_.places[id].buffer == buffer; });
      };
      Group& single = singles.emplace_back(Group{{load}, SIZE_MAX, load});
      for (size_t i = load + 1; i < body.size(); ++i) {
        if (!reads(body[i]) && !has_step(body[i].body, reads)) continue;
        single.first_use = std::min(single.first_use, i);
        single.last_use = i;
      }
      single.first_use = std::min(single.first_use, single.last_use);
    }
    std::ranges::stable_sort(singles, {}, &Group::first_use);
    std::vector<Group> groups;
    for (const Group& single : singles) {
      const bool joins = !groups.empty() && [&] {
        const auto [first, last] = std::minmax({groups.back().first_use, groups.back().loads[0], single.first_use});
        const bool has_loop = std::any_of(body.begin() + first, body.begin() + last,
                                          [](const Step& step) { return step.action == Action::loop; });
        return single.first_use == groups.back().first_use || (!has_loop && !is_wgmma(body[single.first_use]));
      }();
      if (!joins) {
        groups.push_back(single);
        continue;
      }
      groups.back().loads.push_back(single.loads[0]);
      groups.back().last_use = std::max(groups.back().last_use, single.last_use);
    }
    return groups;
  }

  size_t take_channel(int slots, Taken& taken) {
    for (size_t channel = 0; channel < rings_.size(); ++channel) {
      if (program_.channels[channel].slots == slots && taken.insert(channel).second) return channel;
    }
    return *taken.insert(add_channel(slots, true)).first;
  }

  void open_for_loops(std::vector<Step>& body, int stages, Taken taken) {
    const std::vector<Group> groups = group_loads(body);
    std::vector<size_t> channels(groups.size());
    for (size_t& channel : channels) channel = take_channel(stages, taken);
    std::vector<Step> out;
    for (size_t i = 0; i < body.size(); ++i) {
      for (size_t g = 0; g < groups.size(); ++g) {
        if (i != std::ranges::max(groups[g].loads)) continue;
        std::vector<Step> loads;
        for (const size_t load : groups[g].loads) loads.push_back(body[load]);
        append_fill(out, channels[g], std::move(loads));
      }
      for (size_t g = 0; g < groups.size(); ++g) {
        if (i == groups[g].first_use) out.push_back(at(channels[g], Action::await));
      }
      open_for_loops(body[i].body, body[i].stages, taken);
      if (body[i].action != Action::bulk_load) out.push_back(std::move(body[i]));
      for (size_t g = 0; g < groups.size(); ++g) {
        if (i == groups[g].last_use) out.push_back(at(channels[g], Action::release));
      }
    }
    body = std::move(out);
  }

  /// A place for the strip that an access moves.
  Id add_strip(const Step& access, size_t channel) {
    const DType dtype = program_.parameters[access.access.parameter].dtype;
    const SharedLayout shared = boxed_layout(access.layout.span() & ~access.part.mask, access.axis, dtype);
    return program_.add({.dtype = dtype, .buffer = ring_for(channel, 0, shared, access.where), .shared = shared});
  }

  void append_load(std::vector<Step>& out, Step load, const Taken& held) {
    size_t channel = 0;
    while (channel < rings_.size() && (held.contains(channel) || !program_.channels[channel].by_tma)) ++channel;
    if (channel == rings_.size()) add_channel(kStripSlots, true);
    const Id strip = add_strip(load, channel);
    const Step read{Action::read_shared, {strip}, load.results, load.layout, load.part};
    load.action = Action::bulk_load;
    load.results = {strip};
    append_fill(out, channel, {load});
    out.insert(out.end(), {at(channel, Action::await), read, at(channel, Action::release)});
  }

  void append_store(std::vector<Step>& out, Step store) {
    if (!outgoing_) outgoing_ = add_channel(kStripSlots, false);
    const size_t channel = store.channel = *outgoing_;
    const Id strip = add_strip(store, channel);
    const Step write{Action::write_shared, {store.operands[tile::kStored]}, {strip}, store.layout, store.part};
    store.action = Action::bulk_store;
    store.operands[tile::kStored] = strip;
    describe(store, strip);
    out.insert(out.end(), {at(channel, Action::acquire), write, at(channel, Action::send), at(channel, Action::await),
                           store, at(channel, Action::release)});
  }

  void open_for_strips(std::vector<Step>& steps, Taken held) {
    for (const Step& step : steps) {
      if (step.action == Action::fill) held.insert(step.channel);
    }
    std::vector<Step> out;
    for (Step& step : steps) {
      if (is_global(step) && step.route != Route::threads) {
        step.action == Action::load ? append_load(out, std::move(step), held) : append_store(out, std::move(step));
        continue;
      }
      open_for_strips(step.body, held);
      // Bulk stores are in no order, and the next iteration may store to the same place.
      const auto overwrites = [](const Step& s) {
        return s.action == Action::bulk_store && s.op == tile::Opcode::store;
      };
      if (std::ranges::any_of(step.body, overwrites)) step.body.push_back(at(*outgoing_, Action::drain));
      out.push_back(std::move(step));
    }
    steps = std::move(out);
  }

  void drop_unused_buffers() {
    std::vector<Buffer> kept;
    std::map<size_t, size_t> numbers;
    for (Place& place : program_.places) {
      if (!place.buffer) continue;
      const auto [number, is_new] = numbers.try_emplace(*place.buffer, kept.size());
      if (is_new) kept.push_back(program_.buffers[*place.buffer]);
      place.buffer = number->second;
    }
    program_.buffers = std::move(kept);
  }

  Program& program_;
  /// Each channel's buffers.
  std::vector<std::vector<size_t>> rings_;
  std::optional<size_t> outgoing_;
};

}  // namespace

void open_channels(Program& program) { Channels(program).run(); }

}  // namespace autosp::codegen::gpu
