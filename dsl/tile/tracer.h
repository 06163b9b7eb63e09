// The state behind the tile language: the kernel being traced on this thread, its open loops and its live variables.
#pragma once

#include <optional>
#include <string>
#include <string_view>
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

  const Grid& grid() const { return kernel_.grid; }
  /// "file:line" for a message, which inside a Composite is its caller's.
  std::string place(const Where& where) const;

  const Type& type_of(Value value) const { return kernel_.types[value]; }
  Tile tile(Value value) const { return Tile({value, serial_}); }
  /// The value behind a handle, which must be in scope.
  Value resolve(Handle handle, const Where& where) const;
  /// A literal counts as an i32, i64 or f32 scalar.
  Type type_of(const Arg& arg) const;
  /// `arg` cast and broadcast to `type`.
  Value convert(const Arg& arg, Type type);
  /// A scalar if `arg` has one element, and otherwise `arg` as it is.
  Value unwrap(const Arg& arg);

  /// Appends an instruction. If it is ill-typed, that is the user's mistake.
  Value emit(Instruction instruction, std::optional<Type> result);
  Value access(Opcode op, const View& view, const Origin& at, Extent extent, const Arg& stored_or_fill,
               const Arg* mask = nullptr);

  /// `kind` is what messages call it.
  Handle open_loop(const Arg& from, const Arg& to, int64_t step, LoopOptions options, std::string_view kind);
  void close_loop(Handle index);

  void declare(Var& var) { variables_.push_back(&var); }
  /// Does nothing if the variable outlived its trace.
  static void forget(Var& var);

 private:
  friend class Composite;

  struct OpenLoop {
    Instruction loop;
    std::string_view kind;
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
  std::optional<Where> caller_;
};

/// Opens a function of the language that is written in the language. While it lives, instructions and mistakes belong
/// to the line that called the outermost such function.
class Composite {
 public:
  explicit Composite(const Where& caller);
  ~Composite();
  Composite(const Composite&) = delete;
  Composite& operator=(const Composite&) = delete;

  Tracer& tracer;

 private:
  std::optional<Where> outer_;
};

/// What arithmetic on `type` is done in.
inline DType computed_as(DType type) { return type == DType::bf16 ? DType::f32 : type; }
/// `x` as reductions and scans take it: bf16 as f32, and booleans as i32.
Tile as_number(const Arg& x);

}  // namespace autosp::tile
