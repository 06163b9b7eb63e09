#include "tests/support/random_kernel.h"

#include <algorithm>
#include <deque>
#include <random>

namespace autosp::testing {

using namespace tile;

namespace {

/// Every tile that the generator remembers is within this bound, so sums of their products are exact in f32.
constexpr int kBound = 7;

/// Each random choice is a statement of its own, since compilers evaluate arguments in different orders.
class Generator {
 public:
  Generator(uint32_t seed, const std::vector<int64_t>& sizes) : random_(seed) {
    sizes_ = {pick_from(sizes), pick_from(sizes), pick_from(sizes), 1};
    side_ = std::ranges::max(sizes_) + below(8);
    for (const DType type : {DType::f32, DType::f32, DType::bf16, DType::i32, DType::i64}) {
      const View view = made_.routine.buffer(type, {side_, side_});
      made_.inputs.push_back(random_integers(view, random_(), -kBound, kBound));
    }
  }

  RandomKernel generate() {
    made_.routine.launch("random", {}, [&] {
      indices_.push_back(program_id(0));
      emit_steps(12, 0);
      for (size_t i = tiles_.size() - std::min<size_t>(tiles_.size(), 3); i < tiles_.size(); ++i) report(tiles_[i]);
    });
    return std::move(made_);
  }

 private:
  int below(size_t n) { return static_cast<int>(random_() % n); }
  int64_t pick_from(const std::vector<int64_t>& choices) { return choices[below(choices.size())]; }
  Extent any_extent() { return {pick_from(sizes_), pick_from(sizes_)}; }

  void report(const Tile& tile) {
    made_.routine.buffer(DType::f32, {tile.extent().rows, tile.extent().cols}).store({0, 0}, tile);
  }

  static Tile bounded(const Tile& x) { return x.dtype() == DType::boolean ? x : minimum(maximum(x, -kBound), kBound); }

  View any_view() {
    const View view = made_.routine.buffers[below(made_.inputs.size())];
    return below(6) == 0 ? view.permute({1, 0}) : view;
  }

  Tile any_index() {
    if (below(2) == 0) return full({}, 0);
    const Tile index = indices_[below(indices_.size())];
    return index + (below(12) - 4);
  }

  Tile load(Extent extent) {
    const View view = any_view();
    const Tile row = below(6) == 0 ? cast(tile_of({extent.rows, 1}), DType::i32) : any_index();
    const Tile col = any_index();
    return view.load({row, col}, extent, below(3));
  }

  /// Usually one of the latest tiles of that extent, if there are any.
  Tile tile_of(Extent extent) {
    for (auto tile = tiles_.rbegin(); tile != tiles_.rend(); ++tile) {
      if (tile->extent() == extent && below(3) != 0) return *tile;
    }
    return below(4) == 0 ? transpose(load({extent.cols, extent.rows})) : load(extent);
  }

  Tile operand_for(Extent extent) {
    switch (below(10)) {
      case 0: return tile_of({extent.rows, 1});
      case 1: return tile_of({1, extent.cols});
      case 2: return any_view().at(1, 0);
      case 3: return iota(extent, below(2)) % kBound;
      default: return tile_of(extent);
    }
  }

  /// A new tile like `x`, from `x`.
  Tile update(const Tile& x) {
    const Extent extent = x.extent();
    const Tile y = operand_for(extent);
    switch (below(9)) {
      case 0: return bounded(cast(x, DType::f32) * y);
      case 1: return bounded(cast(x, DType::i32) - y);
      case 2: return where(x + 0 < y, operand_for(extent), x + 0);
      case 3: return (x + 0 <= y) ^ (y + 0 == 2);
      case 4: return cast(x, DType::i64) % (abs(cast(y, DType::i32)) + 1);
      case 5: return cast(maximum(x + 0, y), DType::bf16);
      case 6: return bounded(x + row_sum(x) - column_max(x));
      default: {
        const int64_t depth = pick_from(sizes_);
        const DType type = below(3) == 0 ? DType::bf16 : DType::f32;
        const Tile a = cast(tile_of({extent.rows, depth}), type);
        const Tile b = cast(tile_of({depth, extent.cols}), type);
        return bounded(dot(a, b, cast(x, DType::f32)));
      }
    }
  }

  void emit_write(const Tile& x) {
    const View view = any_view();
    const Tile row = any_index();
    const Tile col = any_index();
    view.store({row, col}, x);
    if (below(3) != 0) return;
    const View sums = made_.routine.buffer(DType::f32, {side_, side_});
    sums.store({0, 0}, full({std::ranges::max(sizes_), std::ranges::max(sizes_)}, 0.0));
    sums.atomic_add({cast(tile_of({x.extent().rows, 1}), DType::i32), col}, x);
  }

  void emit_loop(const Tile& x, int depth) {
    Var first = cast(x, DType::f32);
    Var second = cast(tile_of(x.extent()), DType::f32);
    Var count = full({}, 0);
    const size_t outer = tiles_.size();
    const int from = below(2);
    for (const Tile index : range(from, indices_.front() + below(5))) {
      indices_.push_back(below(2) == 0 ? index : Tile(count));
      tiles_.push_back(first);
      tiles_.push_back(second);
      emit_steps(3, depth + 1);
      const Tile old = first;
      const int choice = below(4);
      if (choice == 0) {
        first = second;
      } else if (choice == 1) {
        // Unbounded, so that the dot itself is what the loop carries; the sum stays small over so few iterations.
        const int64_t inner = pick_from(sizes_);
        const Tile a = cast(tile_of({x.extent().rows, inner}) + 0 < 2, DType::f32);
        first = dot(a, cast(tile_of({inner, x.extent().cols}) + 0 == 1, DType::f32), first);
      } else {
        first = cast(update(first), DType::f32);
      }
      second = below(3) == 0 ? old : cast(update(second), DType::f32);
      count = count + 2;
      while (tiles_.size() > outer) tiles_.pop_back();
      indices_.pop_back();
    }
    tiles_.push_back(bounded(second));
    tiles_.push_back(bounded(first));
  }

  void emit_steps(int steps, int depth) {
    for (int i = 0; i < steps; ++i) {
      const Tile x = bounded(tile_of(tiles_.empty() || below(4) == 0 ? any_extent() : tiles_.back().extent()) + 0);
      switch (below(depth < 2 ? 10 : 9)) {
        case 0: tiles_.push_back(transpose(x)); break;
        case 1: tiles_.push_back(below(2) == 0 ? row_max(x) : bounded(column_sum(x))); break;
        case 2:
        case 3: emit_write(x); break;
        case 9: emit_loop(x, depth); break;
        default: tiles_.push_back(update(x));
      }
    }
  }

  std::mt19937 random_;
  std::vector<int64_t> sizes_;
  int64_t side_ = 0;
  RandomKernel made_;
  std::deque<Tile> tiles_;
  std::deque<Tile> indices_;
};

}  // namespace

RandomKernel random_kernel(uint32_t seed, const std::vector<int64_t>& sizes) {
  return Generator(seed, sizes).generate();
}

}  // namespace autosp::testing
