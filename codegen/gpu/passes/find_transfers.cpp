#include "codegen/gpu/passes/find_transfers.h"

#include "codegen/gpu/layout/box.h"
#include "codegen/gpu/passes/assign_layouts.h"

namespace autosp::codegen::gpu {

using namespace tile;

namespace {

/// What is known of a value, from most to least. All but the last are scalars that any warp can work out.
enum class Kind : uint8_t {
  common,   // the same in both programs of a pair
  paired,   // a common even number, plus 0 in the first program and 1 in the second
  own,      //
  unknown,  // a tile, or what follows from one or from memory that the kernel changes
};

class Finder {
 public:
  Finder(const Kernel& kernel, const std::vector<Facts>& facts,
         const std::map<const Instruction*, Footprint>& footprints)
      : kernel_(kernel), facts_(facts), footprints_(footprints), kinds_(kernel.types.size()) {}

  std::map<const Instruction*, Transfer> run() && {
    visit(kernel_.body, kernel_.grid[0] % kClusterPrograms == 0 ? Kind::common : Kind::own);
    return std::move(transfers_);
  }

 private:
  bool is_common_and_even(Value value) const {
    return kinds_[value] == Kind::common && facts_[value].is_multiple_of(2);
  }

  static Kind join(Kind a, Kind b) {
    const Kind least = std::max(a, b);
    return least == Kind::paired ? Kind::own : least;
  }

  /// Another role reads at another time. Two parameters of one type and size may be one buffer, updated in place.
  bool may_change(const Parameter& read) const {
    return std::ranges::any_of(kernel_.parameters, [&](const Parameter& other) {
      return other.written && other.dtype == read.dtype && other.elements == read.elements;
    });
  }

  Kind kind_of(const Instruction& in) const {
    if (!kernel_.types[in.result()].extent.is_scalar()) return Kind::unknown;
    if (in.op == Opcode::load && may_change(kernel_.parameters[in.access.parameter])) return Kind::unknown;
    if (in.op == Opcode::program_id) return in.axis == 0 ? Kind::paired : Kind::common;
    if (in.operands.size() == 2) {
      const Value a = in.operands[0];
      const Value b = in.operands[1];
      if (kinds_[a] == Kind::paired && is_common_and_even(b)) {
        if (in.op == Opcode::add || in.op == Opcode::sub) return Kind::paired;
        const bool positive = facts_[a].min >= 0 && facts_[b].min > 0;
        if (positive && in.op == Opcode::div) return Kind::common;
        if (positive && in.op == Opcode::rem) return Kind::paired;
      }
      if (in.op == Opcode::add && is_common_and_even(a) && kinds_[b] == Kind::paired) return Kind::paired;
    }
    Kind kind = Kind::common;
    for (const Value operand : in.operands) kind = join(kind, kinds_[operand]);
    return kind;
  }

  void visit_loop(const Instruction& loop, Kind reached) {
    const Value from = loop.operands[kFrom];
    const Value to = loop.operands[kTo];
    const bool side_by_side = kinds_[from] == Kind::paired && is_common_and_even(to) && loop.step % 2 == 0;
    const Kind trips = side_by_side ? Kind::common : join(kinds_[from], kinds_[to]);
    kinds_[loop.body.arguments[0]] = side_by_side ? Kind::paired : trips;
    for (size_t i = 0; i < loop.results.size(); ++i) {
      kinds_[loop.results[i]] = join(trips, kinds_[loop.operands[kFirstCarried + i]]);
    }
    for (bool changed = true; changed;) {
      changed = false;
      for (size_t i = 0; i < loop.results.size(); ++i) kinds_[loop.body.arguments[1 + i]] = kinds_[loop.results[i]];
      visit(loop.body, join(reached, trips));
      for (size_t i = 0; i < loop.results.size(); ++i) {
        Kind& kind = kinds_[loop.results[i]];
        const Kind joined = join(kind, kinds_[loop.body.yields[i]]);
        changed |= joined != kind;
        kind = joined;
      }
    }
  }

  /// The limits of cuTensorMapEncodeTiled.
  bool has_tensor_map(const Instruction& in) const {
    const Footprint& footprint = footprints_.at(&in);
    const Access& access = in.access;
    const int64_t bytes = bytes_of(footprint.type.dtype);
    const int64_t lines = Point::last(footprint.type.extent).along(1 - footprint.axis) + 1;
    const int64_t stride = (footprint.axis == 1 ? access.row_stride : access.col_stride) * bytes;
    const bool is_one_line = (footprint.axis == 1 ? access.rows : access.cols) == 1;
    return footprint.is_aligned && (lines == 1 || lines >= kSwizzleLines) &&
           (is_one_line || (stride > 0 && stride % kVectorBytes == 0 && stride < int64_t{1} << 40)) &&
           kernel_.parameters[access.parameter].elements * bytes / kVectorBytes < INT32_MAX;
  }

  /// A bulk store happens at some later time, so nothing else in the kernel may depend on when. Unlike a load, it may
  /// not start at a negative coordinate.
  bool can_store(const Instruction& write) const {
    bool alone = true;
    walk(kernel_.body, [&](const Instruction& in) {
      if (&in == &write || !is_access(in.op) || in.access.parameter != write.access.parameter) return;
      alone &= in.op == Opcode::atomic_add && write.op == Opcode::atomic_add;
    });
    return alone && !is_masked(write) && facts_[write.operands[kRow]].min >= 0 && facts_[write.operands[kCol]].min >= 0;
  }

  void visit_access(const Instruction& in, Kind reached) {
    const Footprint& footprint = footprints_.at(&in);
    Kind origin = reached;
    for (const int position : {kOffset, kRow, kCol}) origin = join(origin, kinds_[in.operands[position]]);
    transfers_.erase(&in);
    if (origin == Kind::unknown || !has_tensor_map(in)) return;
    if (in.op == Opcode::load ? !can_copy(kernel_, in, footprint) : !can_store(in)) return;
    const Extent extent = footprint.type.extent;
    const bool halves = extent.rows * extent.cols * bytes_of(footprint.type.dtype) >= 2 * kSharedAlignment;
    transfers_[&in] = {reached == Kind::common, origin == Kind::common && halves};
  }

  /// `reached` is the kind of how often the block runs.
  void visit(const Block& block, Kind reached) {
    for (const Instruction& in : block.instructions) {
      if (is_access(in.op)) visit_access(in, reached);
      if (in.op == Opcode::loop) {
        visit_loop(in, reached);
      } else if (!in.results.empty()) {
        kinds_[in.result()] = kind_of(in);
      }
    }
  }

  const Kernel& kernel_;
  const std::vector<Facts>& facts_;
  const std::map<const Instruction*, Footprint>& footprints_;
  std::vector<Kind> kinds_;  // by Value
  std::map<const Instruction*, Transfer> transfers_;
};

}  // namespace

std::map<const Instruction*, Transfer> find_transfers(const Kernel& kernel, const std::vector<Facts>& facts,
                                                      const std::map<const Instruction*, Footprint>& footprints) {
  // More warps would leave too few registers for each. Both messages call the driver's functions, and ptxas then
  // ignores setmaxnreg.
  if (kernel.warps > 2 * kGroupWarps || holds(kernel.body, Opcode::print) || holds(kernel.body, Opcode::check))
    return {};
  return Finder(kernel, facts, footprints).run();
}

// A map takes 128 bytes, and the first is aligned to 64.
size_t most_tensor_maps(const Kernel& kernel) { return (4096 - 64 - kernel.parameters.size() * sizeof(void*)) / 128; }

}  // namespace autosp::codegen::gpu
