// A program as text. Values keep their ids from pass to pass, and layouts are numbered as they appear:
//
//   L1 = reg (0,1) (8,0) lane (0,2) (0,4) (1,0) (2,0) (4,0) warp (16,0) (32,0)
//   %12: f32 L1 = wgmma %5@b0, %9@b1, %3
#include <bit>

#include <fmt/format.h>

#include "codegen/gpu/program.h"

namespace autosp::codegen::gpu {
namespace {

constexpr std::array kActionNames{
    "compute",     "transpose", "reduce",  "pick", "mma",  "load",   "store", "print",      "check", "write_shared",
    "read_shared", "copy",      "commit",  "wait", "loop", "branch", "wgmma", "wait_dots",  "fence", "take_turn",
    "pass_turn",   "bulk_load", "acquire", "send", "fill", "close",  "await", "bulk_store", "drain", "release"};
static_assert(kActionNames.size() == static_cast<size_t>(Action::release) + 1);

std::string text_of(Point point) { return fmt::format("({},{})", point.row, point.col); }

std::string text_of(const Bases& bases) {
  std::string text;
  for (const Point basis : bases) text += " " + text_of(basis);
  return text;
}

class Printer {
 public:
  explicit Printer(const Program& program) : program_(program) {}

  std::string print() {
    for (const Role& role : program_.roles) {
      text_ += fmt::format("  role {} warps({}){} {{\n", role.name, role.warps,
                           role.registers ? fmt::format(" registers({})", role.registers) : "");
      print(role.steps, "    ");
      text_ += "  }\n";
    }
    return fmt::format("program {}{}{} {{\n{}{}}}\n", program_.name,
                       program_.has_cluster() ? fmt::format(" cluster({})", kClusterPrograms) : "",
                       program_.shared_bytes ? fmt::format(" shared({})", program_.shared_bytes) : "", declarations(),
                       text_);
  }

 private:
  std::string declarations() const {
    std::string text;
    for (size_t i = 0; i < layouts_.size(); ++i) {
      const Layout& layout = layouts_[i];
      text += fmt::format("  L{} = reg{} lane{} warp{}\n", i, text_of(layout.reg), text_of(layout.lane),
                          text_of(layout.warp));
    }
    for (size_t i = 0; i < program_.channels.size(); ++i) {
      const Channel& channel = program_.channels[i];
      text += fmt::format("  c{} = channel from {} to {}, {} slots{}\n", i, program_.roles[channel.sender].name,
                          program_.roles[channel.receiver].name, channel.slots, channel.multicast ? ", multicast" : "");
    }
    for (size_t i = 0; i < program_.buffers.size(); ++i) {
      const Buffer& buffer = program_.buffers[i];
      text += fmt::format("  b{} = buffer of {} x {} bytes", i, buffer.slots, buffer.slot_bytes);
      if (program_.shared_bytes) text += fmt::format(" at {}", buffer.offset);
      if (buffer.channel) text += fmt::format(", in c{}", *buffer.channel);
      if (buffer.slot) text += fmt::format(", slot %{}", *buffer.slot);
      text += "\n";
    }
    for (size_t i = 0; i < program_.tensor_maps.size(); ++i) {
      const TensorMap& map = program_.tensor_maps[i];
      text += fmt::format("  m{} = tensor map of p{}, box {} x {}, swizzle {}\n", i, map.parameter, map.box[1],
                          map.box[0], map.swizzle_bytes);
    }
    return text;
  }

  std::string type_of(const Place& place) {
    std::string text(name_of(place.dtype));
    if (place.buffer) {
      const Point last = span_of(place.shared.element);
      return text +
             fmt::format("[{},{}]", 1 << std::popcount<uint32_t>(last.row), 1 << std::popcount<uint32_t>(last.col));
    }
    if (!place.layout.span().any()) return text;
    const size_t number = std::ranges::find(layouts_, place.layout) - layouts_.begin();
    if (number == layouts_.size()) layouts_.push_back(place.layout);
    return text + fmt::format(" L{}", number);
  }

  std::string list(const std::vector<Id>& ids, bool typed = false) {
    std::string text;
    for (const Id id : ids) {
      const Place& place = program_.places[id];
      text += fmt::format("{}%{}", text.empty() ? "" : ", ", id);
      if (place.buffer) text += fmt::format("@b{}", *place.buffer);
      if (typed) text += ": " + type_of(place);
    }
    return text;
  }

  std::string attributes(const Step& step) const {
    using enum Action;
    switch (step.action) {
      case compute:
        if (step.op == tile::Opcode::constant) {
          return is_float(program_.places[step.result()].dtype) ? fmt::format(" {}", step.real)
                                                                : fmt::format(" {}", step.integer);
        }
        return step.operands.empty() ? fmt::format(" axis {}", step.axis) : "";
      case reduce: return fmt::format(" axis {}", step.axis);
      case pick: return fmt::format(" axis {} element {} of {}", step.axis, step.integer, step.width);
      case load:
      case store:
      case copy:
      case bulk_load:
      case bulk_store:
        return fmt::format(" p{}{}{}", step.access.parameter, step.op == tile::Opcode::atomic_add ? " adding" : "",
                           route_of(step));
      case Action::print:
      case check: return fmt::format(" {:?}", step.text);
      case wait:
      case wait_dots: return fmt::format(" leaving {}", step.integer);
      case loop: return fmt::format(" step {} stages {}", step.integer, step.stages);
      default: return step.only_group ? fmt::format(" group {}", *step.only_group) : "";
    }
  }

  std::string route_of(const Step& step) const {
    if (step.route == Route::threads) return fmt::format(" width {}", step.width);
    const bool has_map = !is_global(step) && !program_.tensor_maps.empty();
    return (has_map ? fmt::format(" by m{}", step.integer) : " by TMA") +
           (step.route == Route::multicast ? " multicast" : "");
  }

  void print(const std::vector<Step>& steps, const std::string& indent) {
    for (const Step& step : steps) {
      if (step.after_barrier) text_ += indent + "barrier\n";
      text_ += indent + (step.results.empty() ? "" : list(step.results, true) + " = ");
      const bool by_opcode = step.action == Action::compute || step.action == Action::reduce;
      text_ += by_opcode ? name_of(step.op) : name_of(step.action);
      if (step.action >= Action::acquire) text_ += fmt::format(" c{}", step.channel);
      if (!step.operands.empty()) text_ += " " + list(step.operands);
      text_ += attributes(step);
      if (step.part.mask.any())
        text_ += fmt::format(" part {} of {}", text_of(step.part.value), text_of(step.part.mask));
      if (!step.arguments.empty()) text_ += " as " + list(step.arguments);
      if (!step.body.empty() || !step.yields.empty()) {
        text_ += " {\n";
        print(step.body, indent + "  ");
        if (!step.yields.empty()) text_ += indent + "  yield " + list(step.yields) + "\n";
        text_ += indent + "}";
      }
      text_ += "\n";
    }
  }

  const Program& program_;
  std::vector<Layout> layouts_;
  std::string text_;
};

}  // namespace

std::string_view name_of(Action action) { return kActionNames[static_cast<size_t>(action)]; }

std::string to_string(const Program& program) { return Printer(program).print(); }

}  // namespace autosp::codegen::gpu
