#include "tests/support/kernel_reach.h"

#include <algorithm>

namespace autosp::testing {
namespace {

using tile::Instruction;
using tile::Opcode;

/// Holds any product of two 64-bit numbers.
__extension__ using Wide = __int128;

/// Both ends are included.
struct Interval {
  Wide low = 0;
  Wide high = 0;
};

Interval hull(std::initializer_list<Wide> points) { return {std::min(points), std::max(points)}; }
Interval operator+(Interval a, Interval b) { return {a.low + b.low, a.high + b.high}; }
Interval operator*(Interval a, Interval b) {
  return hull({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
}

Interval all_of(DType dtype) {
  if (dtype == DType::boolean) return {0, 1};
  return dtype == DType::i32 ? Interval{INT32_MIN, INT32_MAX} : Interval{INT64_MIN, INT64_MAX};
}

void include(Span& span, Interval elements) {
  const auto narrow = [](Wide x) { return static_cast<int64_t>(std::clamp<Wide>(x, INT64_MIN, INT64_MAX)); };
  const Span more{narrow(elements.low), narrow(elements.high + 1)};
  span = span.empty() ? more : Span{std::min(span.begin, more.begin), std::max(span.end, more.end)};
}

class Analysis {
 public:
  explicit Analysis(const tile::Kernel& kernel) : kernel_(kernel), reach_(kernel.parameters.size()) {
    for (const tile::Type& type : kernel.types) values_.push_back(all_of(type.dtype));
  }

  std::vector<Reach> run() && {
    visit(kernel_.body);
    return std::move(reach_);
  }

 private:
  void visit(const tile::Block& block) {
    for (const Instruction& in : block.instructions) {
      if (in.op == Opcode::loop) {
        visit_loop(in);
      } else if (is_access(in.op)) {
        visit_access(in);
      } else if (has_effect(in.op)) {
        continue;
      } else if (const DType dtype = kernel_.types[in.result()].dtype; !is_float(dtype)) {
        // A result that may wrap around stays unknown.
        const Interval result = evaluate(in);
        if (result.low >= all_of(dtype).low && result.high <= all_of(dtype).high) values_[in.result()] = result;
      }
    }
  }

  /// What a loop carries stays unknown.
  void visit_loop(const Instruction& loop) {
    const Interval from = values_[loop.operands[tile::kFrom]];
    Wide last = values_[loop.operands[tile::kTo]].high - 1;
    if (last < from.low) return;
    if (from.low == from.high) last -= (last - from.low) % loop.step;
    values_[loop.body.arguments[0]] = {from.low, last};
    loops_.push_back(&loop);
    visit(loop.body);
    loops_.pop_back();
  }

  /// A long sum is set aside in its result, and taken back in a branch of a later iteration.
  bool reads_back(const Instruction& load) const {
    if (load.op != Opcode::load || loops_.size() < 2 || values_[loops_.back()->operands[tile::kTo]].high > 1)
      return false;
    bool is_stored = false;
    tile::walk(loops_.rbegin()[1]->body,
               [&](const Instruction& in) { is_stored |= in.op == Opcode::store && in.access == load.access; });
    return is_stored;
  }

  void visit_access(const Instruction& in) {
    const tile::Access& access = in.access;
    const tile::Extent extent = kernel_.types[in.op == Opcode::load ? in.result() : in.operands[tile::kStored]].extent;
    const auto coordinates = [&](tile::Value origin, int64_t count, bool checked, int64_t bound) {
      const bool lists_them = !kernel_.types[origin].extent.is_scalar();
      const Interval all = values_[origin] + Interval{0, lists_them ? 0 : std::max<int64_t>(count, 1) - 1};
      return checked ? Interval{std::max<Wide>(all.low, 0), std::min<Wide>(all.high, bound - 1)} : all;
    };
    const Interval rows = coordinates(in.operands[tile::kRow], extent.rows, access.check_rows, access.rows);
    const Interval cols = coordinates(in.operands[tile::kCol], extent.cols, access.check_cols, access.cols);
    if (rows.low > rows.high || cols.low > cols.high) return;
    const Interval elements =
        values_[in.operands[tile::kOffset]] + rows * hull({access.row_stride}) + cols * hull({access.col_stride});
    Reach& reach = reach_.at(access.parameter);
    if (in.op != Opcode::store && !reads_back(in)) include(reach.read, elements);
    if (in.op != Opcode::load) include(reach.written, elements);
  }

  Interval evaluate(const Instruction& in) const {
    const tile::Type& type = kernel_.types[in.result()];
    const Interval unknown = all_of(type.dtype);
    const auto operand = [&](size_t i) { return i < in.operands.size() ? values_[in.operands[i]] : unknown; };
    const Interval a = operand(0), b = operand(1), c = operand(2);
    switch (in.op) {
      case Opcode::constant: return hull({in.integer});
      case Opcode::program_id: return {0, kernel_.grid.at(in.axis) - 1};
      case Opcode::iota: return {0, (in.axis == 0 ? type.extent.rows : type.extent.cols) - 1};
      case Opcode::cast: return is_float(kernel_.types[in.operands[0]].dtype) ? unknown : a;
      case Opcode::broadcast:
      case Opcode::to_scalar:
      case Opcode::transpose:
      case Opcode::reduce_max: return a;
      case Opcode::neg: return {-a.high, -a.low};
      case Opcode::abs: return {0, std::max(-a.low, a.high)};
      case Opcode::add: return a + b;
      case Opcode::sub: return a + Interval{-b.high, -b.low};
      case Opcode::mul: return a * b;
      case Opcode::div:
        return b.low < 1 ? unknown : hull({a.low / b.low, a.low / b.high, a.high / b.low, a.high / b.high});
      case Opcode::rem:
        if (b.low < 1) return unknown;
        return {std::clamp<Wide>(a.low, 1 - b.high, 0), std::clamp<Wide>(a.high, 0, b.high - 1)};
      case Opcode::min: return {std::min(a.low, b.low), std::min(a.high, b.high)};
      case Opcode::max: return {std::max(a.low, b.low), std::max(a.high, b.high)};
      case Opcode::bit_and:
        if (a.low < 0 && b.low < 0) return unknown;
        return {0, std::min(a.low < 0 ? b.high : a.high, b.low < 0 ? a.high : b.high)};
      case Opcode::select: return hull({b.low, b.high, c.low, c.high});
      default: return unknown;
    }
  }

  const tile::Kernel& kernel_;
  std::vector<Interval> values_;
  std::vector<Reach> reach_;
  std::vector<const Instruction*> loops_;
};

}  // namespace

std::vector<Reach> reach_of(const tile::Kernel& kernel) { return Analysis(kernel).run(); }

}  // namespace autosp::testing
