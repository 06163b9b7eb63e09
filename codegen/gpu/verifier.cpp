// Follows each role's steps once, as a thread would, and keeps what it has defined, what it holds of each channel, and
// which dots it has in flight.
#include <deque>
#include <utility>

#include "codegen/gpu/program.h"
#include "dsl/support/check.h"

namespace autosp::codegen::gpu {
namespace {

class Verifier {
 public:
  Verifier(const Program& program, size_t role, std::string_view pass)
      : program_(program), role_(role), pass_(pass), defined_(program.places.size()), ends_(program.channels.size()) {}

  void run() {
    follow(program_.roles[role_].steps);
    const Step end;
    require(running_.empty(), end, "ends the role with a dot in flight");
    require(ends_ == std::vector<Ends>(ends_.size()), end, "ends the role with a slot that it has not handed over");
  }

 private:
  /// What this role holds of a channel.
  struct Ends {
    bool acquired = false;
    bool awaited = false;
    /// A loop that releases each slot an iteration late leaves its last one.
    bool left_over = false;

    bool operator==(const Ends&) const = default;
  };

  void require(bool holds, const Step& step, std::string_view fault) const {
    if (holds) return;
    internal_error("after {}, in role {} of {}: {}{} {}", pass_, program_.roles[role_].name, program_.name,
                   name_of(step.action), step.results.empty() ? "" : fmt::format(" of %{}", step.result()), fault);
  }

  const Place& place(Id id) const { return program_.places[id]; }

  /// Whether each thread finds in `id` the elements that `layout` gives it.
  bool lies_as(Id id, const Layout& layout) const {
    const Layout& own = place(id).layout;
    return !place(id).buffer && (!own.span().any() || same_threads(own, restricted(layout, own.span())));
  }

  void check_operands(const Step& step) const {
    for (size_t i = 0; i < step.operands.size(); ++i) {
      const Id id = step.operands[i];
      require(place(id).buffer || defined_[id], step, fmt::format("uses %{}, which is not defined there", id));
      const bool accumulates = is_wgmma(step) && i == 2;
      require(accumulates || std::ranges::count(running_, id) == 0, step, "uses a dot's result before the wait for it");
      if (const auto channel = program_.channel_of(id)) {
        require(ends_[*channel].awaited, step, "reads a slot that it has not awaited");
      }
    }
    for (const Id id : step.results) {
      const auto channel = program_.channel_of(id);
      require(!channel || ends_[*channel].acquired, step, "writes a slot that it has not acquired");
    }
  }

  void check_layouts(const Step& step) const {
    const auto all_lie_as = [&](const Layout& layout) {
      return std::ranges::all_of(step.operands, [&](Id id) { return lies_as(id, layout); });
    };
    switch (step.action) {
      case Action::compute:
      case Action::reduce:
      case Action::load:
      case Action::store:
      case Action::copy:
      case Action::write_shared: return require(all_lie_as(step.layout), step, "has an operand in other threads");
      case Action::transpose:
        return require(transposed(place(step.operands[0]).layout) == place(step.result()).layout, step,
                       "has an operand in another layout");
      case Action::read_shared: return require(place(step.operands[0]).buffer.has_value(), step, "reads registers");
      case Action::wgmma:
        require(place(step.operands[1]).buffer && place(step.operands[0]).buffer.has_value() == step.mma.left_in_shared,
                step, "has an operand in the wrong memory");
        [[fallthrough]];
      case Action::mma: return require(lies_as(step.operands[2], step.layout), step, "has its sums in other threads");
      default: return;
    }
  }

  void follow_channel(const Step& step) {
    const Channel& channel = program_.channels.at(step.channel);
    require((is_at_sender(step.action) ? channel.sender : channel.receiver) == role_, step, "is at another role's end");
    Ends& ends = ends_[step.channel];
    switch (step.action) {
      case Action::acquire: return require(!std::exchange(ends.acquired, true), step, "skips a slot");
      case Action::fill:
        for (const Step& load : step.body) check_operands(load);
        [[fallthrough]];
      case Action::send:
        require(channel.by_tma == (step.action == Action::fill), step, "does not suit the channel");
        return require(std::exchange(ends.acquired, false), step, "hands over a slot that it has not acquired");
      case Action::await: return require(!std::exchange(ends.awaited, true), step, "skips a release");
      case Action::release:
        if (step.operands.empty()) {
          const auto reads = [&](const Step* dot) { return program_.reads(*dot, step.channel); };
          require(std::ranges::none_of(dots_, reads), step, "gives back a slot that a dot still reads");
        }
        require(std::exchange(ends.awaited ? ends.awaited : ends.left_over, false), step, "has no slot to give back");
        ends.left_over |= !step.operands.empty();
        return;
      default: return;
    }
  }

  void follow_region(const Step& step) {
    const size_t first = step.action == Action::loop ? tile::kFirstCarried : 1;
    const size_t count = step.results.size();
    require(step.operands.size() == first + count && step.yields.size() == count &&
                step.arguments.size() == (step.action == Action::loop ? 1 + count : 0),
            step, "does not carry as many values as it has results");
    require(running_.empty(), step, "starts with a dot in flight");
    const std::vector<bool> outside = defined_;
    std::vector<Ends> held = ends_;
    for (const Id id : step.arguments) defined_[id] = true;
    follow(step.body);
    for (size_t i = 0; i < count; ++i) {
      require(defined_[step.yields[i]], step, "yields what is not defined there");
      for (const Id id : {step.operands[first + i], step.yields[i]}) {
        require(place(id).dtype == place(step.results[i]).dtype && lies_as(id, place(step.results[i]).layout), step,
                "carries a value in another type or in other threads");
      }
      std::ranges::replace(running_, step.yields[i], step.results[i]);
    }
    for (size_t i = 0; i < held.size() && step.action == Action::loop; ++i) held[i].left_over = ends_[i].left_over;
    require(held == ends_, step, "does not hand over as many slots as it takes");
    defined_ = outside;
  }

  void follow(const std::vector<Step>& steps) {
    for (const Step& step : steps) {
      // A wait names its dots' operands only to keep their memory.
      if (step.action != Action::wait_dots) check_operands(step);
      check_layouts(step);
      if (step.action >= Action::acquire) follow_channel(step);
      if (step.action == Action::loop || step.action == Action::branch) follow_region(step);
      if (is_wgmma(step)) {
        running_.push_back(step.result());
        dots_.push_back(&step);
      }
      for (; step.action == Action::wait_dots && std::ssize(running_) > step.integer; running_.pop_front()) {
        dots_.pop_front();
      }
      for (const Id id : step.results) defined_[id] = true;
    }
  }

  const Program& program_;
  size_t role_;
  std::string_view pass_;
  std::vector<bool> defined_;
  std::vector<Ends> ends_;
  /// The dots in flight, and the names that their results have by now.
  std::deque<const Step*> dots_;
  std::deque<Id> running_;
};

}  // namespace

void verify(const Program& program, std::string_view pass) {
  for (size_t role = 0; role < program.roles.size(); ++role) Verifier(program, role, pass).run();
}

}  // namespace autosp::codegen::gpu
