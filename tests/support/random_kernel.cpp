#include "tests/support/random_kernel.h"

#include <algorithm>
#include <deque>
#include <functional>
#include <random>

namespace autosp::testing {

using namespace tile;

namespace {

/// Every tile that the generator remembers is within this bound, so sums of their products are exact in f32.
constexpr int kBound = 7;
/// Long tiles are thin, and reach past the buffers' edges, so that a kernel stays quick to simulate.
constexpr int64_t kMostElements = 8192;
constexpr int64_t kLongestSide = 128;

using Function = Tile (*)(const Arg&);

/// Each random choice is a statement of its own, since compilers evaluate arguments in different orders.
class Generator {
 public:
  Generator(uint32_t seed, const std::vector<int64_t>& sizes) : random_(seed) {
    sizes_ = {pick_from(sizes), pick_from(sizes), pick_from(sizes), 1};
    // Half of the kernels have aligned rows, which wide accesses and asynchronous copies need.
    side_ = std::min(std::ranges::max(sizes_), kLongestSide);
    if (below(2) == 0) side_ += below(8);
    for (const DType type : {DType::f32, DType::f32, DType::bf16, DType::i32, DType::i64, DType::f32, DType::i32}) {
      const View view = made_.routine.buffer(type, {2, side_, side_});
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
  /// The two buffers after these take only atomic sums, which outgrow the bound.
  static constexpr int kReadable = 5;

  int below(size_t n) { return static_cast<int>(random_() % n); }
  int64_t pick_from(const std::vector<int64_t>& choices) { return choices[below(choices.size())]; }
  Function any_of(const std::vector<Function>& choices) { return choices[below(choices.size())]; }

  int64_t size_beside(int64_t other) {
    const int64_t size = pick_from(sizes_);
    return size == 1 || size * other <= kMostElements ? size : size_beside(other);
  }

  Extent any_extent() {
    const int64_t rows = pick_from(sizes_);
    return {rows, size_beside(rows)};
  }

  void report(const Tile& tile) {
    made_.routine.buffer(DType::f32, {tile.extent().rows, tile.extent().cols}).store({0, 0}, tile);
  }

  static Tile bounded(const Tile& x) { return x.dtype() == DType::boolean ? x : minimum(maximum(x, -kBound), kBound); }
  static Tile whole(const Tile& x) { return cast(bounded(x + 0), DType::i32); }
  /// Unlike `bounded`, it still depends on a large number's every digit.
  static Tile folded(const Tile& x) { return cast(x, DType::i64) % kBound; }

  View any_view(int first = 0, int count = kReadable) {
    const View buffer = made_.routine.buffers[first + below(count)];
    View view = below(4) == 0 ? buffer[indices_.back() & 1] : buffer[0];
    switch (below(8)) {
      case 0: return view.permute({1, 0});
      case 1: return view.slice(below(2), side_ / 4, side_ - side_ / 4);
      default: return view;
    }
  }

  Tile any_index() {
    if (below(2) == 0) return full({}, 0);
    const Tile index = indices_[below(indices_.size())];
    return below(4) == 0 ? index << 3 : index + (below(12) - 4);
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
    switch (below(12)) {
      case 0: return tile_of({extent.rows, 1});
      case 1: return tile_of({1, extent.cols});
      case 2: return any_view().at(1, 0);
      case 3: return iota(extent, below(2)) % kBound;
      case 4: return scalar(tile_of({1, 1}));
      default: return tile_of(extent);
    }
  }

  Tile scanned(const Tile& x, const Tile& y) {
    const ScanOptions options{.reverse = below(2) == 0};
    const bool along_rows = below(2) == 0;
    if (below(2) == 0) return folded(along_rows ? row_cumsum(x, options) : column_cumsum(x, options));
    // A linear recurrence, whose order matters. It wraps around.
    const auto chain = [](auto& a, auto& b) { return std::vector{a[0] * b[0], a[1] * b[0] + b[1]}; };
    const std::vector tiles{whole(x) | 1, full(x.extent(), whole(y))};
    return folded((along_rows ? row_scan(tiles, chain, options) : column_scan(tiles, chain, options))[1]);
  }

  Tile with_bits(const Tile& x, const Tile& y) {
    switch (below(5)) {
      case 0: return folded(whole(x) << whole(y) * 5);
      case 1: return folded(~(cast(whole(x), DType::i64) << 40) >> (whole(y) + 30));
      case 2: return folded(bitcast(x + 0.0, DType::i32) >> 20);
      case 3: return folded(maximum(abs(whole(x)) * 0x30000000, 0));
      default: return folded(random_bits(whole(y), whole(x) + iota(x.extent(), 1)));
    }
  }

  /// A new tile like `x`, from `x`.
  Tile update(const Tile& x) {
    const Extent extent = x.extent();
    const Tile y = operand_for(extent);
    switch (below(16)) {
      case 0: return bounded(cast(x, DType::f32) * y);
      case 1: return bounded(cast(x, DType::i32) - y);
      case 2: return where(x + 0 < y, operand_for(extent), x + 0);
      case 3: return (x + 0 <= y) ^ (y + 0 == 2);
      case 4: return cast(x, DType::i64) % (abs(cast(y, DType::i32)) + 1);
      case 5: return cast(maximum(x + 0, y), DType::bf16);
      case 6: return bounded(x + row_sum(x) - column_max(x));
      case 7: return folded(x + any_of({row_min, row_argmax, row_argmin, column_min, column_argmax, column_argmin})(x));
      case 8:
      case 9: return scanned(x, y);
      case 10: return with_bits(x, y);
      case 11: {
        // At 1 to 8 none of these comes within 1e-3 of where the result would change.
        const Function function = any_of({sqrt, rsqrt, exp2, log2, log, sigmoid, tanh, erf, sin, cos, ceil});
        return folded(floor(fma(function(abs(whole(x)) + 1), 4, 0.37)));
      }
      default: {
        const int64_t depth = size_beside(std::max(extent.rows, extent.cols));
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
    const Tile value = below(8) == 0 ? scalar(column_min(row_max(x))) : x;
    below(3) == 0 ? view.store({row, col}, value, mask_for(x.extent())) : view.store({row, col}, value);
    if (below(3) != 0) return;
    const View sums = any_view(kReadable, 2);
    const Tile rows = cast(tile_of({x.extent().rows, 1}), DType::i32);
    below(3) == 0 ? sums.atomic_add({rows, col}, x, mask_for(x.extent())) : sums.atomic_add({rows, col}, x);
  }

  Tile mask_for(Extent extent) { return operand_for(extent) + 0 > 0; }

  /// Neither is ever heard from, but both pass through the compiler.
  void emit_messages(const Tile& x) {
    check(abs(x) <= kBound, "a tile is within its bound");
    if (below(2) == 0) when(any(x > kBound), [&] { print("x", row_max(x)); });
  }

  /// What `body` remembers is forgotten after it.
  template <class Body>
  void in_scope(const Body& body) {
    const size_t tiles = tiles_.size();
    const size_t indices = indices_.size();
    body();
    while (tiles_.size() > tiles) tiles_.pop_back();
    while (indices_.size() > indices) indices_.pop_back();
  }

  void emit_branch(const Tile& x, int depth) {
    Var result = x;
    const Tile condition = below(2) == 0 ? any_view().at(0, 0) + 0 > 0 : (below(2) == 0 ? any : all)(x > 2);
    const std::function<void()> arm = [&] {
      in_scope([&] {
        emit_steps(2, depth + 1);
        result = cast(bounded(update(result)), x.dtype());
      });
    };
    when(condition, arm, below(2) == 0 ? arm : nullptr);
    tiles_.push_back(result);
  }

  void emit_loop(const Tile& x, int depth) {
    Var first = cast(x, DType::f32);
    Var second = cast(tile_of(x.extent()), DType::f32);
    Var count = full({}, 0);
    const int from = below(2);
    const Tile to = below(4) == 0 ? whole(tile_of({1, 1})) & 3 : indices_.front() + below(5);
    const int step = 1 + below(4) / 3;
    for (const Tile index : range(from, to, step)) {
      in_scope([&] {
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
          const int64_t inner = std::min(size_beside(std::max(x.extent().rows, x.extent().cols)), kLongestSide);
          const Tile a = cast(tile_of({x.extent().rows, inner}) + 0 < 2, DType::f32);
          first = dot(a, cast(tile_of({inner, x.extent().cols}) + 0 == 1, DType::f32), first);
        } else {
          first = cast(update(first), DType::f32);
        }
        second = below(3) == 0 ? old : cast(update(second), DType::f32);
        count += 2;
      });
    }
    tiles_.push_back(bounded(second));
    tiles_.push_back(bounded(first));
  }

  void emit_steps(int steps, int depth) {
    for (int i = 0; i < steps; ++i) {
      const Tile x = bounded(tile_of(tiles_.empty() || below(4) == 0 ? any_extent() : tiles_.back().extent()) + 0);
      switch (below(depth < 2 ? 25 : 21)) {
        case 0:
        case 1: tiles_.push_back(transpose(x)); break;
        case 2: tiles_.push_back(row_max(x)); break;
        case 3: tiles_.push_back(bounded(column_sum(x))); break;
        case 4:
        case 5:
        case 6:
        case 7: emit_write(x); break;
        case 8: indices_.push_back(scalar(whole(column_min(row_argmax(x))))); break;
        case 9: emit_messages(x); break;
        case 21:
        case 22: emit_loop(x, depth); break;
        case 23:
        case 24: emit_branch(x, depth); break;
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
