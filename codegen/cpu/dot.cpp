#include "codegen/cpu/dot.h"

#include <numeric>

#include "codegen/cpu/sweeps.h"
#include "dsl/support/numbers.h"

namespace autosp::codegen {

using llvm::Value;

namespace {

class DotEmitter {
 public:
  DotEmitter(const Program& program, const tile::Instruction& dot)
      : p_(program),
        b_(program.builder),
        left_(dot.operands[0]),
        right_(dot.operands[1]),
        initial_(dot.operands[2]),
        result_(dot.result()),
        extent_(program.extent_of(result_)),
        depth_(program.extent_of(left_).cols),
        lanes_(extent_.cols == 1 ? 1 : program.simd.lanes) {}

  void emit() {
    // Each block of registers reads its own initial values, which is too many places for a whole expression.
    if (!p_.storage.buffers[initial_] && p_.storage.definitions[initial_]->op != tile::Opcode::broadcast) {
      emit_copy(p_, initial_, result_);
      initial_ = result_;
    }
    const int64_t vectors = ceil_div(extent_.cols, lanes_);
    const int rest = static_cast<int>(vectors % p_.simd.dot_vectors);
    const int64_t whole = (vectors - rest) * lanes_;
    if (whole > 0) {
      emit_loop(b_, p_.index(0), p_.index(whole), p_.simd.dot_cols(),
                [&](Value* col) { emit_panel(col, p_.simd.dot_vectors); });
    }
    if (rest > 0) emit_panel(p_.index(whole), rest);
  }

 private:
  Site site(Value* row, int64_t down, Value* col, int64_t vector) const {
    return {{b_.CreateNSWAdd(row, p_.index(down)), b_.CreateNSWAdd(col, p_.index(vector * lanes_))}, 1, lanes_};
  }

  void emit_panel(Value* col, int vectors) const {
    Matrix panel = p_.matrix_at(p_.storage.buffers[right_].value_or(p_.storage.panel), DType::f32);
    if (p_.storage.buffers[right_]) {
      panel.start = b_.CreateInBoundsGEP(b_.getFloatTy(), panel.start, col);
    } else {
      emit_copy(p_, right_, panel, col, vectors * lanes_);
    }
    // Blocks of two heights that differ by one, since a short block would wait on the latency of its few sums.
    const int64_t blocks = ceil_div(extent_.rows, p_.simd.dot_rows);
    const int height = static_cast<int>(extent_.rows / blocks);
    const int64_t taller = extent_.rows % blocks * (height + 1);
    const auto emit_blocks = [&](int64_t from, int64_t to, int rows) {
      if (from == to) return;
      emit_loop(b_, p_.index(from), p_.index(to), rows,
                [&](Value* row) { emit_block(panel, row, rows, col, vectors); });
    };
    emit_blocks(0, taller, height + 1);
    emit_blocks(taller, extent_.rows, height);
  }

  void emit_block(const Matrix& panel, Value* row, int rows, Value* col, int vectors) const {
    LlvmValues sums;
    for (int i = 0; i < rows * vectors; ++i)
      sums.push_back(p_.evaluate(initial_, site(row, i / vectors, col, i % vectors)));

    const int64_t unroll = std::gcd(depth_, 2);
    sums = emit_loop(b_, p_.index(0), p_.index(depth_), unroll, sums, [&](Value* k, LlvmValues next) {
      for (int64_t step = 0; step < unroll; ++step) {
        LlvmValues right;
        for (int j = 0; j < vectors; ++j) right.push_back(p_.read(panel, site(k, step, p_.index(0), j)));
        for (int i = 0; i < rows; ++i) {
          const Site element{{b_.CreateNSWAdd(row, p_.index(i)), b_.CreateNSWAdd(k, p_.index(step))}};
          Value* left = b_.CreateVectorSplat(lanes_, p_.evaluate(left_, element));
          for (int j = 0; j < vectors; ++j) {
            Value*& sum = next[i * vectors + j];
            sum = b_.CreateIntrinsic(llvm::Intrinsic::fmuladd, {left->getType()}, {left, right[j], sum});
          }
        }
      }
      return next;
    });

    const Matrix result = p_.matrix_of(result_);
    for (int i = 0; i < rows * vectors; ++i) p_.write(result, site(row, i / vectors, col, i % vectors), sums[i]);
  }

  const Program& p_;
  Builder& b_;
  tile::Value left_;
  tile::Value right_;
  tile::Value initial_;
  tile::Value result_;
  tile::Extent extent_;
  int64_t depth_;
  int lanes_;
};

}  // namespace

void emit_dot(const Program& program, const tile::Instruction& dot) { DotEmitter(program, dot).emit(); }

}  // namespace autosp::codegen
