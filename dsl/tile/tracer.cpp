#include "dsl/tile/tracer.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "dsl/support/check.h"
#include "dsl/support/place.h"
#include "dsl/tile/trace.h"

namespace autosp::tile {
namespace {

thread_local Tracer* current_tracer = nullptr;
std::atomic<int32_t> next_serial = 1;

constexpr Type kIndex{DType::i32, {}};

}  // namespace

Tracer::Tracer(Kernel kernel)
    : kernel_(std::move(kernel)), serial_(next_serial++), outer_(std::exchange(current_tracer, this)) {}

Tracer::~Tracer() { current_tracer = outer_; }

Tracer& Tracer::current(const Where& where) {
  if (!current_tracer) input_error("{}: tiles exist only inside a kernel that is being traced", place_of(where));
  return *current_tracer;
}

Kernel Tracer::finish() {
  if (!loops_.empty()) report_abandoned_loop();
  verify(kernel_, "tracing");
  return std::move(kernel_);
}

void Tracer::report_abandoned_loop() const {
  input_error("{}: this loop was left by break or return. Its body is traced once: change its bounds, or use where()",
              place_of(loops_.back().loop.where));
}

Value Tracer::resolve(Handle handle, const Where& where) const {
  if (handle.trace != serial_) input_error("{}: this tile belongs to another kernel", place_of(where));
  if (!in_scope_[handle.value]) {
    input_error("{}: this tile was made in a loop that has ended. Carry it out in a Var declared before the loop",
                place_of(where));
  }
  return handle.value;
}

Type Tracer::type_of(const Arg& arg) const {
  if (const auto* handle = std::get_if<Handle>(&arg.value)) return type_of(resolve(*handle, arg.where));
  if (const auto* whole = std::get_if<int64_t>(&arg.value)) {
    return {std::in_range<int32_t>(*whole) ? DType::i32 : DType::i64, {}};
  }
  return {DType::f32, {}};
}

Value Tracer::constant(const Arg& literal, DType type) {
  Instruction constant{.op = Opcode::constant, .where = literal.where};
  if (const auto* whole = std::get_if<int64_t>(&literal.value); whole && !is_float(type)) {
    constant.integer = type == DType::boolean ? *whole != 0
                       : type == DType::i32   ? static_cast<int32_t>(*whole)
                                              : *whole;
    return emit(constant, Type{type, {}});
  }
  const auto* real = std::get_if<double>(&literal.value);
  constant.real = real ? static_cast<float>(*real) : static_cast<float>(std::get<int64_t>(literal.value));
  return emit(constant, Type{DType::f32, {}});
}

Value Tracer::convert(const Arg& arg, Type type) {
  const auto* handle = std::get_if<Handle>(&arg.value);
  Value value = handle ? resolve(*handle, arg.where) : constant(arg, type.dtype);
  const auto step = [&](Opcode op, Type to) {
    if (type_of(value) != to) value = emit({.op = op, .operands = {value}, .where = arg.where}, to);
  };
  if (const Extent from = type_of(value).extent; from != type.extent) {
    const DType wide = type.dtype == DType::bf16 ? DType::f32 : type.dtype;
    step(Opcode::cast, {wide, from});
    step(Opcode::broadcast, {wide, type.extent});
  }
  step(Opcode::cast, type);
  return value;
}

Value Tracer::define(Type type) {
  in_scope_.push_back(true);
  return kernel_.add_value(type);
}

void Tracer::append(Instruction instruction) {
  if (const auto error = type_error(kernel_, instruction)) input_error("{}: {}", place_of(instruction.where), *error);
  (loops_.empty() ? kernel_.body : loops_.back().loop.body).instructions.push_back(std::move(instruction));
}

Value Tracer::emit(Instruction instruction, std::optional<Type> result) {
  const Value value = result ? define(*result) : -1;
  if (result) instruction.results = {value};
  append(std::move(instruction));
  return value;
}

int Tracer::parameter_for(const View& view, bool written, const Where& where) {
  auto& parameters = kernel_.parameters;
  auto found = std::ranges::find(parameters, view.buffer_, &Parameter::buffer);
  if (found == parameters.end()) found = parameters.insert(found, {view.buffer_, view.dtype_, view.buffer_elements_});
  if (found->dtype != view.dtype_ || found->elements != view.buffer_elements_) {
    input_error("{}: two views give buffer {} different types or sizes", place_of(where), view.buffer_);
  }
  found->written |= written;
  return static_cast<int>(found - parameters.begin());
}

Value Tracer::access(Opcode op, const View& view, const Origin& at, Extent extent, const Arg& stored_or_fill) {
  const Where& where = at.row.where;
  const Shape& shape = view.shape_;
  if (shape.size() != 2 || !std::in_range<int32_t>(std::max(shape[0], shape[1]))) {
    input_error("{}: {} needs a view of two dimensions, each under 2^31, but this one is [{}]. Index or reshape it",
                place_of(where), name_of(op), fmt::join(shape, ", "));
  }
  Instruction access{.op = op, .where = where};
  access.access = {parameter_for(view, writes_memory(op), where), shape[0], shape[1], view.strides_[0],
                   shape[1] == 1 ? 1 : view.strides_[1]};
  const Arg offset = view.traced_offset_ ? Arg(Arg(Tile(*view.traced_offset_), where) + view.offset_) : view.offset_;
  access.operands = {convert(offset, {DType::i64, {}}), convert(at.row, type_of(at.row)),
                     convert(at.col, type_of(at.col))};
  if (op == Opcode::load) {
    access.real = std::get<double>(stored_or_fill.value);
    return emit(access, Type{view.dtype_, extent});
  }
  access.operands.push_back(convert(stored_or_fill, {view.dtype_, extent}));
  return emit(access, std::nullopt);
}

// Every live variable is carried; `simplify` drops the ones that the body leaves alone.
Handle Tracer::open_loop(const Arg& from, const Arg& to, int64_t step, LoopOptions options) {
  Instruction loop{.op = Opcode::loop, .step = step, .stages = options.stages, .where = from.where};
  loop.operands = {convert(from, type_of(from)), convert(to, type_of(to))};
  loop.body.arguments = {define(kIndex)};
  for (Var* var : variables_) {
    loop.operands.push_back(resolve(var->handle_, loop.where));
    var->handle_.value = define(type_of(loop.operands.back()));
    loop.body.arguments.push_back(var->handle_.value);
  }
  const Handle index{loop.body.arguments[0], serial_};
  loops_.push_back({std::move(loop), variables_});
  return index;
}

void Tracer::close_loop(Handle index) {
  if (loops_.back().loop.body.arguments[0] != index.value) report_abandoned_loop();
  auto [loop, carried] = std::move(loops_.back());
  loops_.pop_back();
  for (size_t i = 0; i < carried.size(); ++i) {
    const Value argument = loop.body.arguments[i + 1];
    const Value last = carried[i] ? resolve(carried[i]->handle_, loop.where) : argument;
    if (type_of(last) != type_of(argument)) {
      input_error("{}: a Var enters this loop as {} and leaves its body as {}. Give it its full extent and type first",
                  place_of(loop.where), to_string(type_of(argument)), to_string(type_of(last)));
    }
    loop.body.yields.push_back(last);
  }
  std::fill(in_scope_.begin() + index.value, in_scope_.end(), false);
  for (size_t i = 0; i < carried.size(); ++i) {
    loop.results.push_back(define(type_of(loop.body.yields[i])));
    if (carried[i]) carried[i]->handle_.value = loop.results.back();
  }
  append(std::move(loop));
}

void Tracer::forget(Var& var) {
  for (Tracer* tracer = current_tracer; tracer; tracer = tracer->outer_) {
    std::erase(tracer->variables_, &var);
    for (OpenLoop& open : tracer->loops_) std::ranges::replace(open.carried, &var, nullptr);
  }
}

Kernel trace(std::string name, LaunchShape shape, const std::function<void()>& body, Where where) {
  for (size_t axis = 0; axis < shape.grid.size(); ++axis) {
    if (shape.grid[axis] < 1 || shape.grid[axis] > kMaxGrid[axis]) {
      input_error("{}: kernel {} has {} programs along grid axis {}, which takes 1 to {}", place_of(where), name,
                  shape.grid[axis], axis, kMaxGrid[axis]);
    }
  }
  Tracer tracer({.name = std::move(name), .grid = shape.grid, .warps = shape.warps});
  body();
  return tracer.finish();
}

DType Tile::dtype() const { return Tracer::current().type_of(Arg(*this)).dtype; }
Extent Tile::extent() const { return Tracer::current().type_of(Arg(*this)).extent; }

Var::Var(const Tile& initial) : handle_(initial.handle()) { Tracer::current().declare(*this); }
Var::~Var() { Tracer::forget(*this); }

Var& Var::operator=(const Tile& value) {
  handle_ = value.handle();
  return *this;
}

range::range(const Arg& from, const Arg& to, int64_t step, LoopOptions options)
    : from_(from), to_(to), step_(step), options_(options) {}

range::iterator range::begin() const {
  return {Tracer::current(from_.where).open_loop(from_, to_, step_, options_), true};
}

void range::iterator::operator++() {
  Tracer::current().close_loop(index);
  open = false;
}

}  // namespace autosp::tile
