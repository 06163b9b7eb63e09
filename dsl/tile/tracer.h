// The state behind the tile language: the kernel being traced on this thread, its open loops and its live variables.
#pragma once

#include <vector>

#include "dsl/tile/ir.h"

namespace autosp::tile {

class Tracer {
 public:
  explicit Tracer(Kernel kernel);
  ~Tracer();
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;

  static Tracer& current(const Where& where = Where::current());
  Kernel finish();

  const Type& type_of(Value value) const { return kernel_.types[value]; }
  Tile tile(Value value) const { return Tile({value, serial_}); }
  /// The value behind a handle, which must be in scope.
  Value resolve(Handle handle, const Where& where) const;
  /// A literal counts as an i32, i64 or f32 scalar.
  Type type_of(const Arg& arg) const;
  /// `arg` cast and broadcast to `type`.
  Value convert(const Arg& arg, Type type);

  /// Appends an instruction. If it is ill-typed, that is the user's mistake.
  Value emit(Instruction instruction, std::optional<Type> result);
  Value access(Opcode op, const View& view, const Origin& at, Extent extent, const Arg& stored_or_fill);

  Handle open_loop(const Arg& from, const Arg& to, int64_t step, LoopOptions options);
  void close_loop(Handle index);

  void declare(Var& var) { variables_.push_back(&var); }
  /// Does nothing if the variable outlived its trace.
  static void forget(Var& var);

 private:
  struct OpenLoop {
    Instruction loop;
    std::vector<Var*> carried;  // null once destroyed
  };

  Value define(Type type);
  Value constant(const Arg& literal, DType type);
  int parameter_for(const View& view, bool written, const Where& where);
  void append(Instruction instruction);
  [[noreturn]] void report_abandoned_loop() const;

  Kernel kernel_;
  int32_t serial_;
  Tracer* outer_;
  std::vector<OpenLoop> loops_;
  std::vector<Var*> variables_;
  std::vector<bool> in_scope_;
};

}  // namespace autosp::tile
