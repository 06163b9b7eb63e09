// The tile IR's meaning, an element at a time. Every number is a double, rounded to its type after each instruction.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdio>
#include <optional>
#include <stdexcept>

#include "dsl/support/check.h"
#include "dsl/support/place.h"
#include "tests/support/routines.h"

namespace autosp::testing {

using namespace tile;

namespace {

/// A scalar is one row of one column.
struct Table {
  int64_t rows = 1;
  int64_t cols = 1;
  Numbers elements;

  /// Repeats along the extents that are 1.
  double at(int64_t i, int64_t j) const { return elements[(rows == 1 ? 0 : i) * cols + (cols == 1 ? 0 : j)]; }
};

int32_t scrambled(uint32_t x) {
  for (const auto& [shift, factor] : kScrambleSteps) x = (x ^ x >> shift) * factor;
  return static_cast<int32_t>(x);
}

/// The operations that wrap around. An i64 that a double cannot hold is rounded.
std::optional<double> apply_to_integers(Opcode op, DType type, double left, double right) {
  const auto a = static_cast<uint64_t>(static_cast<int64_t>(left));
  const auto b = static_cast<uint64_t>(static_cast<int64_t>(right));
  const uint64_t count = b % (8 * bytes_of(type));
  const auto wrapped = [&](uint64_t x) {
    return type == DType::i32 ? static_cast<int32_t>(x) : static_cast<int64_t>(x);
  };
  switch (op) {
    case Opcode::cast: return wrapped(a);
    case Opcode::neg: return wrapped(-a);
    case Opcode::abs: return wrapped(left < 0 ? -a : a);
    case Opcode::add: return wrapped(a + b);
    case Opcode::sub: return wrapped(a - b);
    case Opcode::mul: return wrapped(a * b);
    case Opcode::shl: return wrapped(a << count);
    case Opcode::shr: return static_cast<int64_t>(a) >> count;
    default: return std::nullopt;
  }
}

double apply(Opcode op, double a, double b, double c) {
  const auto bits = [](double x) { return static_cast<int64_t>(x); };
  switch (op) {
    case Opcode::cast:
    case Opcode::to_scalar:
    case Opcode::broadcast: return a;
    case Opcode::neg: return -a;
    case Opcode::abs: return std::abs(a);
    case Opcode::floor: return std::floor(a);
    case Opcode::sqrt: return std::sqrt(a);
    case Opcode::rsqrt: return 1 / std::sqrt(a);
    case Opcode::exp2: return std::exp2(a);
    case Opcode::log2: return std::log2(a);
    case Opcode::scramble: return scrambled(static_cast<uint32_t>(bits(a)));
    case Opcode::add: return a + b;
    case Opcode::sub: return a - b;
    case Opcode::mul: return a * b;
    case Opcode::div: return a / b;
    case Opcode::rem: return std::fmod(a, b);
    case Opcode::min: return std::min(a, b);
    case Opcode::max: return std::max(a, b);
    case Opcode::bit_and: return bits(a) & bits(b);
    case Opcode::bit_or: return bits(a) | bits(b);
    case Opcode::bit_xor: return bits(a) ^ bits(b);
    case Opcode::lt: return a < b;
    case Opcode::le: return a <= b;
    case Opcode::eq: return a == b;
    case Opcode::ne: return a != b;
    case Opcode::fma: return std::fma(a, b, c);
    case Opcode::select: return a != 0 ? b : c;
    default: internal_error("{} is not pointwise", name_of(op));
  }
}

class Interpreter {
 public:
  Interpreter(const Kernel& kernel, Buffers& buffers, Grid program)
      : kernel_(kernel), buffers_(buffers), program_(program), values_(kernel.types.size()) {}

  void run(const Block& block) {
    for (const Instruction& in : block.instructions) {
      if (in.op == Opcode::loop) {
        run_loop(in);
      } else if (writes_memory(in.op)) {
        write(in);
      } else if (in.op == Opcode::print) {
        print(in);
      } else if (in.op == Opcode::check) {
        if (operand(in, 0).at(0, 0) == 0) throw std::runtime_error(place_of(in.where) + ": " + in.text);
      } else {
        const auto [dtype, extent] = kernel_.types[in.result()];
        Table result{std::max<int64_t>(extent.rows, 1), std::max<int64_t>(extent.cols, 1)};
        for (int64_t i = 0; i < result.rows; ++i) {
          for (int64_t j = 0; j < result.cols; ++j) result.elements.push_back(round_to(dtype, element(in, i, j)));
        }
        values_[in.result()] = std::move(result);
      }
    }
  }

 private:
  const Table& operand(const Instruction& in, size_t position) const { return values_[in.operands[position]]; }

  /// Null if it is out of bounds.
  double* locate(const Instruction& in, int64_t i, int64_t j) const {
    const Access& access = in.access;
    const bool names_rows = !kernel_.types[in.operands[kRow]].extent.is_scalar();
    const int64_t row = static_cast<int64_t>(operand(in, kRow).at(i, 0)) + (names_rows ? 0 : i);
    const int64_t col = static_cast<int64_t>(operand(in, kCol).at(0, 0)) + j;
    const bool row_inside = row >= 0 && row < access.rows;
    const bool col_inside = col >= 0 && col < access.cols;
    ensure((row_inside || access.check_rows) && (col_inside || access.check_cols), "an unchecked access left its view");
    if (!row_inside || !col_inside) return nullptr;
    const auto offset = static_cast<int64_t>(operand(in, kOffset).at(0, 0));
    return &buffers_[kernel_.parameters[access.parameter].buffer].at(offset + row * access.row_stride +
                                                                     col * access.col_stride);
  }

  double element(const Instruction& in, int64_t i, int64_t j) const {
    switch (in.op) {
      case Opcode::constant: return is_float(kernel_.types[in.result()].dtype) ? in.real : in.integer;
      case Opcode::program_id: return program_[in.axis];
      case Opcode::iota: return in.axis == 0 ? i : j;
      case Opcode::transpose: return operand(in, 0).at(j, i);
      case Opcode::bitcast: {
        const double x = operand(in, 0).at(i, j);
        if (is_float(kernel_.types[in.result()].dtype)) return std::bit_cast<float>(static_cast<int32_t>(x));
        return std::bit_cast<int32_t>(static_cast<float>(x));
      }
      case Opcode::pick: {
        const Table& x = operand(in, 0);
        const auto source = [&](int64_t k, int64_t size) { return std::min(k - k % in.step + in.integer, size - 1); };
        return in.axis == 0 ? x.at(source(i, x.rows), j) : x.at(i, source(j, x.cols));
      }
      case Opcode::load: {
        const double* found = locate(in, i, j);
        return found ? *found : in.real;
      }
      case Opcode::reduce_sum:
      case Opcode::reduce_max: {
        const Table& x = operand(in, 0);
        double total = x.at(i, j);
        for (int64_t k = 1; k < (in.axis == 0 ? x.rows : x.cols); ++k) {
          const double next = in.axis == 0 ? x.at(k, j) : x.at(i, k);
          total = in.op == Opcode::reduce_sum ? total + next : std::max(total, next);
        }
        return total;
      }
      case Opcode::dot: {
        double total = operand(in, 2).at(i, j);
        for (int64_t k = 0; k < operand(in, 0).cols; ++k) total += operand(in, 0).at(i, k) * operand(in, 1).at(k, j);
        return total;
      }
      default: {
        const auto at = [&](size_t k) { return k < in.operands.size() ? operand(in, k).at(i, j) : 0.0; };
        const DType type = kernel_.types[in.result()].dtype;
        const bool is_integer = type == DType::i32 || type == DType::i64;
        const auto exact = is_integer ? apply_to_integers(in.op, type, at(0), at(1)) : std::nullopt;
        return exact ? *exact : apply(in.op, at(0), at(1), at(2));
      }
    }
  }

  void write(const Instruction& in) const {
    const Table& value = operand(in, kStored);
    const DType dtype = kernel_.types[in.operands[kStored]].dtype;
    for (int64_t i = 0; i < value.rows; ++i) {
      for (int64_t j = 0; j < value.cols; ++j) {
        if (is_masked(in) && operand(in, kMask).at(i, j) == 0) continue;
        double* place = locate(in, i, j);
        if (place) *place = in.op == Opcode::store ? value.at(i, j) : round_to(dtype, *place + value.at(i, j));
      }
    }
  }

  void print(const Instruction& in) const {
    const Table& x = operand(in, 0);
    const auto [dtype, extent] = kernel_.types[in.operands[0]];
    for (int64_t i = 0; i < x.rows; ++i) {
      for (int64_t j = 0; j < x.cols; ++j) {
        fmt::print(stdout, "program ({}): {}{} = {:.{}g}\n", fmt::join(program_, ", "), in.text,
                   extent.is_scalar() ? "" : fmt::format("[{}, {}]", i, j), x.at(i, j), is_float(dtype) ? 9 : 19);
      }
    }
  }

  void run_loop(const Instruction& loop) {
    std::vector<Table> carried;
    for (size_t i = kFirstCarried; i < loop.operands.size(); ++i) carried.push_back(operand(loop, i));
    const auto bound = [&](LoopOperand which) { return static_cast<int64_t>(operand(loop, which).at(0, 0)); };
    for (int64_t index = bound(kFrom); index < bound(kTo); index += loop.step) {
      values_[loop.body.arguments[0]] = {.elements = {static_cast<double>(index)}};
      for (size_t i = 0; i < carried.size(); ++i) values_[loop.body.arguments[1 + i]] = carried[i];
      run(loop.body);
      for (size_t i = 0; i < carried.size(); ++i) carried[i] = values_[loop.body.yields[i]];
    }
    for (size_t i = 0; i < carried.size(); ++i) values_[loop.results[i]] = carried[i];
  }

  const Kernel& kernel_;
  Buffers& buffers_;
  Grid program_;
  std::vector<Table> values_;
};

}  // namespace

Buffers interpret(const kernels::Routine& routine, Buffers buffers) {
  buffers = complete(routine, std::move(buffers));
  for (const Kernel& kernel : routine.kernels) {
    for (int64_t z = 0; z < kernel.grid[2]; ++z) {
      for (int64_t y = 0; y < kernel.grid[1]; ++y) {
        for (int64_t x = 0; x < kernel.grid[0]; ++x) Interpreter(kernel, buffers, {x, y, z}).run(kernel.body);
      }
    }
  }
  return buffers;
}

}  // namespace autosp::testing
