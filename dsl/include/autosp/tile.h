// The tile language. A kernel is a C++ function that runs once, while it is traced; what it does to Tiles is recorded,
// and later runs on every point of a grid. C++ `if` and `for` specialize the kernel; `when` and `range` run inside it.
//
//   void row_sums(const View& x, const View& out) {  // x: [rows, cols], out: [rows, 1]
//     Tile row = program_id(0) * 16;
//     Var total = full({16, 1}, 0.0);
//     for (Tile col : range(0, x.dim(1), 64)) total = total + row_sum(x.load({row, col}, {16, 64}));
//     out.store({row, 0}, total);
//   }
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include <autosp/types.h>

namespace autosp::tile {

/// The size of a tile; {} is a scalar. On a GPU both extents are powers of two.
struct Extent {
  int64_t rows = 0;
  int64_t cols = 0;

  bool is_scalar() const { return rows == 0; }
  bool operator==(const Extent&) const = default;
};

/// Names a value of one trace.
struct Handle {
  int32_t value = -1;
  int32_t trace = 0;
};

class Arg;

/// A scalar or a two-dimensional block of values. It cannot be assigned to: what changes in a loop is a Var.
class Tile {
 public:
  explicit Tile(Handle handle) : handle_(handle) {}
  Tile(const Tile&) = default;
  Tile& operator=(const Tile&) = delete;  // declare it as a Var

  Handle handle() const { return handle_; }
  DType dtype() const;
  Extent extent() const;

 private:
  Handle handle_;
};

/// A variable. The loops and branches that assign to it carry it, and inside them it keeps its extent and type.
class Var {
 public:
  Var(const Tile& initial);
  Var(const Var& initial) : Var(Tile(initial)) {}
  ~Var();

  Var& operator=(const Tile& value);
  Var& operator=(const Var& value) { return *this = Tile(value); }  // NOLINT(bugprone-unhandled-self-assignment)
  Var& operator+=(const Arg& value);
  Var& operator-=(const Arg& value);
  Var& operator*=(const Arg& value);
  Var& operator/=(const Arg& value);

  operator Tile() const { return Tile(handle_); }
  DType dtype() const { return Tile(handle_).dtype(); }
  Extent extent() const { return Tile(handle_).extent(); }

 private:
  friend class Tracer;
  Handle handle_;
};

/// Any operand: a tile, a variable or a literal, with the line that used it. A literal takes the other operand's type.
class Arg {
 public:
  Arg(const Tile& tile, Where where = Where::current()) : value(tile.handle()), where(where) {}
  Arg(const Var& var, Where where = Where::current()) : Arg(Tile(var), where) {}
  template <std::integral T>
  Arg(T literal, Where where = Where::current()) : value(static_cast<int64_t>(literal)), where(where) {}
  Arg(double literal, Where where = Where::current()) : value(literal), where(where) {}

  std::variant<Handle, int64_t, double> value;
  Where where;
};

/// Where an access starts. `row` may be an [m, 1] tile that names each row, which makes it a gather or a scatter.
struct Origin {
  Arg row;
  Arg col;
};

/// A strided window on a buffer in device memory. Shapes and strides are fixed when the kernel is traced. Accesses need
/// a view of two dimensions, each under 2^31, and are checked against them: outside, loads give `fill` and stores do
/// nothing. A program sees its own earlier stores, and none of another program's.
class View {
 public:
  /// All of a row-major buffer. `buffer` is the caller's name for it, which the traced kernel's parameters repeat.
  View(int buffer, DType dtype, Shape shape);

  int buffer() const { return buffer_; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  /// A negative axis counts from the end.
  int64_t dim(int axis, Where where = Where::current()) const;

  /// Fixes the first dimension. An index that is not a literal is not checked.
  View operator[](const Arg& index) const;
  /// The same row-major elements under another shape, in which one extent may be -1.
  View reshape(Shape shape, Where where = Where::current()) const;
  /// Dimension i of the result is dimension order[i] of this view.
  View permute(const std::vector<int>& order, Where where = Where::current()) const;
  /// `count` entries of one dimension, from `start`.
  View slice(int axis, int64_t start, int64_t count, Where where = Where::current()) const;

  Tile load(const Origin& at, Extent extent, double fill = 0) const;
  /// Loads one element as a scalar.
  Tile at(const Arg& row, const Arg& col) const { return load({row, col}, {}); }
  /// Converts `value` to the view's type.
  void store(const Origin& at, const Arg& value) const;
  /// For f32 and i32. Rows may repeat, within a program and between programs.
  void atomic_add(const Origin& at, const Arg& value) const;
  /// The same, where a boolean `mask` is true. The other elements are not touched, so another program may own them.
  /// The value and the mask broadcast to one extent.
  void store(const Origin& at, const Arg& value, const Arg& mask) const;
  void atomic_add(const Origin& at, const Arg& value, const Arg& mask) const;

 private:
  friend class Tracer;
  int buffer_;
  DType dtype_;
  int64_t buffer_elements_;
  Shape shape_;
  Shape strides_;
  int64_t offset_ = 0;
  std::optional<Handle> traced_offset_;
};

/// This program's position along one of the grid's three axes: an i32 scalar.
Tile program_id(int axis, Where where = Where::current());
/// The grid's size along that axis.
int64_t program_count(int axis, Where where = Where::current());
/// `value` repeated: a scalar, a row or a column. Integer literals give i32, others f32.
Tile full(Extent extent, const Arg& value);
/// Each element's index along `axis`, as i32.
Tile iota(Extent extent, int axis, Where where = Where::current());
/// Floats round to nearest, and truncate when they become integers.
Tile cast(const Arg& x, DType to);
/// The same bits, from f32 to i32 or back.
Tile bitcast(const Arg& x, DType to);
/// The element of a [1, 1] tile. Origins, indices, bounds and conditions take such a tile as it is.
Tile scalar(const Arg& x);

// Pointwise operations broadcast scalars, rows and columns. They compute in f32 if any operand is a float, otherwise in
// the wider integer type. Integers wrap around, and their division truncates.
Tile operator-(const Arg& x);
Tile operator!(const Arg& x);
Tile operator~(const Arg& x);
Tile operator+(const Arg& a, const Arg& b);
Tile operator-(const Arg& a, const Arg& b);
Tile operator*(const Arg& a, const Arg& b);
Tile operator/(const Arg& a, const Arg& b);
Tile operator%(const Arg& a, const Arg& b);
Tile operator&(const Arg& a, const Arg& b);
Tile operator|(const Arg& a, const Arg& b);
Tile operator^(const Arg& a, const Arg& b);
/// The count is taken modulo the type's width, and >> keeps the sign.
Tile operator<<(const Arg& a, const Arg& count);
Tile operator>>(const Arg& a, const Arg& count);
Tile operator<(const Arg& a, const Arg& b);
Tile operator<=(const Arg& a, const Arg& b);
Tile operator>(const Arg& a, const Arg& b);
Tile operator>=(const Arg& a, const Arg& b);
Tile operator==(const Arg& a, const Arg& b);
Tile operator!=(const Arg& a, const Arg& b);
Tile minimum(const Arg& a, const Arg& b);
Tile maximum(const Arg& a, const Arg& b);
Tile where(const Arg& condition, const Arg& then, const Arg& otherwise);
/// a * b + c, rounded once.
Tile fma(const Arg& a, const Arg& b, const Arg& c);
Tile abs(const Arg& x);
Tile floor(const Arg& x);
Tile ceil(const Arg& x);
Tile sqrt(const Arg& x);
Tile rsqrt(const Arg& x);
Tile exp2(const Arg& x);
Tile log2(const Arg& x);
Tile exp(const Arg& x);
Tile log(const Arg& x);
Tile sigmoid(const Arg& x);
Tile tanh(const Arg& x);
Tile erf(const Arg& x);
/// Within 1e-6 of the true value for |x| up to 2^24, so that rotary angles hold at millions of tokens.
Tile sin(const Arg& x);
Tile cos(const Arg& x);
/// A hash of an i32: a fixed permutation under which each bit of `x` flips about half of the result's.
Tile scramble(const Arg& x);

// Random numbers depend on a seed and an offset, both integers, and on nothing else: not on the device or the tiling.
/// Any i32.
Tile random_bits(const Arg& seed, const Arg& offset);
/// A multiple of 2^-24 in [0, 1).
Tile random_uniform(const Arg& seed, const Arg& offset);
/// With mean 0 and variance 1. Devices agree to rounding.
Tile random_normal(const Arg& seed, const Arg& offset);

Tile transpose(const Arg& x);
/// [m, k] times [k, n], both bf16 or both f32, added to an f32 accumulator. A GPU rounds f32 operands to tf32.
Tile dot(const Arg& a, const Arg& b, const Arg& accumulator = 0.0);

// [m, n] to [m, 1]. Of equal extremes, argmax and argmin give the first one's index.
Tile row_sum(const Arg& x);
Tile row_max(const Arg& x);
Tile row_min(const Arg& x);
Tile row_argmax(const Arg& x);
Tile row_argmin(const Arg& x);
// [m, n] to [1, n].
Tile column_sum(const Arg& x);
Tile column_max(const Arg& x);
Tile column_min(const Arg& x);
Tile column_argmax(const Arg& x);
Tile column_argmin(const Arg& x);
// [m, n] to a boolean scalar.
Tile any(const Arg& x);
Tile all(const Arg& x);

struct ScanOptions {
  /// Starts from the last element.
  bool reverse = false;
};

/// Joins two neighbouring runs of a scan, of which it met `earlier` first. It is pointwise and associative.
using Combine = std::function<std::vector<Tile>(const std::vector<Tile>& earlier, const std::vector<Tile>& later)>;

// Each element becomes the total of its row or column up to and including itself.
Tile row_cumsum(const Arg& x, ScanOptions options = {});
Tile column_cumsum(const Arg& x, ScanOptions options = {});
/// Scans several tiles of one extent together. For h[t] = a[t] * h[t - 1] + b[t]:
///
///   Tile h = row_scan({a, b}, [](auto& x, auto& y) { return std::vector{x[0] * y[0], x[1] * y[0] + y[1]}; })[1];
std::vector<Tile> row_scan(const std::vector<Tile>& tiles, const Combine& combine, ScanOptions options = {},
                           Where where = Where::current());
std::vector<Tile> column_scan(const std::vector<Tile>& tiles, const Combine& combine, ScanOptions options = {},
                              Where where = Where::current());

/// A branch in the kernel, on a boolean scalar. Both functions are traced once, and hand out their results in Vars.
void when(const Arg& condition, const std::function<void()>& then, const std::function<void()>& otherwise = {});

/// Writes a line for each element to standard output, with the program and the position.
void print(std::string_view label, const Arg& x);
/// Unless every element of `condition` is true, the program stops here and the launch fails.
void check(const Arg& condition, std::string_view message);

struct LoopOptions {
  /// On a GPU, how many iterations' worth of the loop's loads are in flight or in use at once, in shared memory.
  int stages = 1;
};

/// `for (Tile i : range(from, to, step))` is a loop in the kernel, over i32 scalars with from <= i < to. Its C++ body
/// runs once, and may not be left by `break` or `return`.
class range {
 public:
  range(const Arg& from, const Arg& to, int64_t step = 1, LoopOptions options = {});

  struct iterator {
    Handle index;
    bool open;

    Tile operator*() const { return Tile(index); }
    void operator++();
    bool operator!=(const iterator&) const { return open; }
  };
  iterator begin() const;
  iterator end() const { return {}; }

 private:
  Arg from_;
  Arg to_;
  int64_t step_;
  LoopOptions options_;
};

}  // namespace autosp::tile
