#include "runtime/simulator/loader/decoder.h"

#include <algorithm>

#include <fmt/core.h>

#include "runtime/simulator/instructions/lanewise.h"
#include "runtime/simulator/loader/kernel_builder.h"

namespace autosp::sim {
namespace {

using Kind = ptx::Operand::Kind;

Definition definition_of(std::string_view opcode) {
  static const auto kTable = [] {
    std::unordered_map<std::string_view, Definition> table;
    for (const Definitions& family :
         {arithmetic_instructions(), bit_instructions(), comparison_instructions(), conversion_instructions(),
          memory_instructions(), atomic_instructions(), control_instructions(), lane_instructions(),
          matrix_instructions(), copy_instructions(), mbarrier_instructions(), warpgroup_instructions(),
          system_call_instructions(), cluster_instructions()}) {
      table.insert(family.begin(), family.end());
    }
    return table;
  }();
  const auto found = kTable.find(opcode);
  return found == kTable.end() ? nullptr : found->second;
}

/// The manual's "Operand Type Information": untyped bits go with anything, and integers with either sign.
bool compatible(Type declared, Type used, Fit fit) {
  if (declared == Type::pred || used == Type::pred) return declared == used;
  const bool same_size = bits_of(declared) == bits_of(used);
  if (!same_size && (fit == Fit::exact || used == Type::bf16 || bits_of(declared) < bits_of(used))) return false;
  return is_untyped(declared) || is_untyped(used) || declared == used || (is_integer(declared) && is_integer(used));
}

}  // namespace

Decoder::Decoder(KernelBuilder& builder, const ptx::Instruction& source)
    : builder_(builder), source_(source), modifiers_(source.modifiers.begin(), source.modifiers.end()) {
  if (source.guard) result_.guard = predicate(*source.guard);
}

Instruction Decoder::decode() && {
  const Definition definition = definition_of(source_.opcode);
  if (!definition) refuse("unknown instruction");
  if (opcode() == "barrier" && has("cluster")) builder_.kernel().meets_cluster = true;
  result_.action = definition(*this);
  for (const auto& [negation, value] : negations_) {
    result_.action = sequence(lanewise<bool, bool>(negation, {value}, std::logical_not()), std::move(result_.action));
  }
  if (!modifiers_.empty()) refuse(fmt::format("unknown or misplaced modifier .{}", modifiers_.front()));
  if (operands_used_ < operand_count()) refuse("too many operands");
  // An assembler turns a move of accumulators into no instruction at all, and products may chain.
  if (opcode() == "mov" || opcode() == "wgmma") result_.narrow_rows.clear();
  if (opcode() == "wgmma") builder_.kernel().has_products = true;
  if (opcode() == "setmaxnreg") builder_.kernel().trades_registers = true;
  return std::move(result_);
}

Instruction Decoder::skip_to(uint32_t label) && {
  result_.guard->negated = !result_.guard->negated;
  result_.action = jump_to(*this, label);
  return std::move(result_);
}

void Decoder::refuse(std::string_view cause) const {
  throw ptx::Error(source_.line, fmt::format("`{}`: {}", source_.text, cause));
}

void Decoder::require(int sm, int version) const {
  if (builder_.source().target.sm < sm) refuse(fmt::format("needs .target sm_{} or later", sm));
  if (builder_.source().version < version)
    refuse(fmt::format("needs .version {}.{} or later", version / 10, version % 10));
}

void Decoder::require_sm_90a() const {
  if (builder_.source().target.sm != 90 || !builder_.source().target.exact) refuse("needs .target sm_90a");
}

const Kernel& Decoder::kernel() const { return builder_.kernel(); }

bool Decoder::has(std::string_view modifier) const {
  return std::ranges::find(modifiers_, modifier) != modifiers_.end();
}

bool Decoder::take(std::string_view modifier) {
  const auto found = std::ranges::find(modifiers_, modifier);
  if (found == modifiers_.end()) return false;
  modifiers_.erase(found);
  return true;
}

void Decoder::expect(std::initializer_list<std::string_view> modifiers) {
  for (const std::string_view modifier : modifiers) choose({modifier});
}

std::string_view Decoder::take_any(std::initializer_list<std::string_view> options) {
  for (const std::string_view modifier : modifiers_) {
    const auto* option = std::ranges::find(options, modifier);
    if (option != options.end() && take(modifier)) return *option;
  }
  return "";
}

std::string_view Decoder::choose(std::initializer_list<std::string_view> options) {
  const std::string_view chosen = take_any(options);
  if (!chosen.empty()) return chosen;
  std::string names;
  for (const std::string_view option : options) names += fmt::format("{}.{}", names.empty() ? "" : " or ", option);
  refuse("expected " + names);
}

std::string_view Decoder::take_suffix(std::string_view prefix) {
  const auto found = std::ranges::find_if(modifiers_, [&](std::string_view name) { return name.starts_with(prefix); });
  if (found == modifiers_.end()) return "";
  const std::string_view suffix = found->substr(prefix.size());
  modifiers_.erase(found);
  return suffix;
}

Type Decoder::type(std::initializer_list<Type> allowed) {
  const auto found =
      std::ranges::find_if(modifiers_, [](std::string_view name) { return type_named(name).has_value(); });
  if (found == modifiers_.end()) refuse("a type is missing, or is one that the simulator does not know");
  const Type type = *type_named(*found);
  if (std::ranges::find(allowed, type) == allowed.end()) refuse(fmt::format("it does not take the type .{}", *found));
  modifiers_.erase(found);
  return type;
}

Space Decoder::space(std::initializer_list<Space> allowed) {
  Space space = Space::generic;
  if (take("global")) {
    space = Space::global;
  } else if (take("shared")) {
    space = Space::shared;
  } else if (take("shared::cta")) {
    require(0, 78);
    space = Space::shared;
  } else if (take("shared::cluster")) {
    require(90, 78);
    space = Space::cluster;
  } else if (take("local")) {
    space = Space::local;
  } else if (take("const")) {
    space = Space::constant;
  } else if (!take_any({"param", "param::entry", "param::func"}).empty()) {
    space = Space::param;
  }
  if (std::ranges::find(allowed, space) == allowed.end()) refuse("it cannot use this state space");
  return space;
}

const ptx::Operand& Decoder::operand(size_t index) {
  if (index >= operand_count()) refuse("too few operands");
  operands_used_ = std::max(operands_used_, index + 1);
  return source_.operands[index];
}

bool Decoder::is_predicate(size_t index) {
  const std::optional<Symbol> symbol = builder_.find(operand(index).name);
  return symbol && symbol->type == Type::pred;
}

Register Decoder::named_register(const ptx::Operand& operand, Type type, Fit fit, bool written) {
  if (operand.kind != Kind::name) refuse("an operand has the wrong form");
  const std::optional<Symbol> symbol = builder_.find(operand.name);
  if (!symbol) refuse(operand.name + " is not declared");
  const bool reads_special = !written && (opcode() == "mov" || opcode() == "cvt");
  if (symbol->space != Space::reg || operand.value != 0 || (symbol->special && !reads_special)) {
    refuse(operand.name + " cannot be used here");
  }
  if (!compatible(symbol->type, type, symbol->special ? Fit::at_least : fit)) {
    refuse(fmt::format("{} is .{}, where .{} is needed", operand.name, name_of(symbol->type), name_of(type)));
  }
  if (!symbol->reg.wide) result_.narrow_rows.push_back(symbol->reg.row);
  return symbol->reg;
}

Register Decoder::source(const ptx::Operand& operand, Type type, Fit fit) {
  const bool wide = bits_of(type) == 64;
  if (operand.kind != Kind::name) {
    const bool raw = opcode() == "mma" && type != Type::f32;
    const std::optional<uint64_t> bits = literal_bits(operand, raw ? Type::b32 : type);
    if (!bits) refuse(fmt::format("an operand is not a value of type .{}", name_of(type)));
    return builder_.preset(wide, Special::zero, *bits);
  }
  if (operand.negated) {
    if (type != Type::pred) refuse(operand.name + " cannot be negated");
    return negations_.emplace_back(builder_.fresh(false), predicate(operand).value).first;
  }
  if (opcode() == "mov" || opcode() == "cvta" || opcode() == "mapa") {
    const std::optional<Symbol> symbol = builder_.find(operand.name);
    if (symbol && symbol->space != Space::reg)
      return builder_.preset(wide, symbol->base, symbol->address + operand.value);
  }
  return named_register(operand, type, fit, false);
}

Register Decoder::target(const ptx::Operand& operand, Type type, Fit fit) {
  if (operand.name == "_") return builder_.fresh(bits_of(type) == 64);
  if (operand.negated) refuse(operand.name + " cannot be negated here");
  return named_register(operand, type, fit, true);
}

std::vector<const ptx::Operand*> Decoder::elements(size_t index, size_t count) {
  const ptx::Operand& whole = operand(index);
  if (whole.kind != Kind::vector && count == 1) return {&whole};
  if (whole.kind != Kind::vector || whole.items.size() != count) {
    refuse(fmt::format("operand {} must be a vector of {}", index + 1, count));
  }
  std::vector<const ptx::Operand*> items;
  items.reserve(count);
  for (const ptx::Operand& item : whole.items) items.push_back(&item);
  return items;
}

std::vector<Register> Decoder::sources(size_t index, size_t count, Type type, Fit fit) {
  std::vector<Register> registers;
  for (const ptx::Operand* item : elements(index, count)) registers.push_back(source(*item, type, fit));
  return registers;
}

std::vector<Register> Decoder::targets(size_t index, size_t count, Type type, Fit fit) {
  std::vector<Register> registers;
  for (const ptx::Operand* item : elements(index, count)) registers.push_back(target(*item, type, fit));
  return registers;
}

std::pair<Register, std::optional<Register>> Decoder::target_pair(size_t index, Type type) {
  const ptx::Operand& whole = operand(index);
  if (whole.kind != Kind::pair) return {target(whole, type), std::nullopt};
  return {target(whole.items[0], type), target(whole.items[1], Type::pred)};
}

Predicate Decoder::predicate(const ptx::Operand& operand) {
  if (operand.kind != Kind::name) return {source(operand, Type::pred)};
  return {named_register(operand, Type::pred, Fit::exact, false), operand.negated};
}

int64_t Decoder::literal(size_t index, int64_t low, int64_t high) {
  const auto value = static_cast<int64_t>(operand(index).value);
  if (!is(index, Kind::integer) || value < low || value > high) {
    refuse(fmt::format("operand {} must be a literal from {} to {}", index + 1, low, high));
  }
  return value;
}

Address Decoder::address(size_t index, Space space, uint32_t size, size_t items) {
  const ptx::Operand& whole = operand(index);
  if (whole.kind != Kind::address || whole.items.size() != items)
    refuse(fmt::format("operand {} must be an address", index + 1));
  if (is_shared(space) || space == Space::generic) {
    builder_.kernel().shared_granule = std::min(builder_.kernel().shared_granule, size);
  }
  const ptx::Operand& base = whole.items[0];
  if (base.kind == Kind::integer) return {space, builder_.preset(true, Special::zero, 0), base.value};
  const std::optional<Symbol> symbol = builder_.find(base.name);
  if (!symbol) refuse(base.name + " is not declared");
  if (symbol->space == Space::reg) {
    const bool needs_wide = space == Space::global || space == Space::generic;
    if (is_float(symbol->type) || bits_of(symbol->type) < (needs_wide ? 64 : 32)) {
      refuse(base.name + " cannot hold this address");
    }
    // In a called function the parameters are its own, which are kept in local memory.
    return {space == Space::param && return_label() ? Space::local : space, symbol->reg, base.value};
  }
  const bool within = (space == Space::param && symbol->space == Space::local) ||
                      (space == Space::cluster && symbol->space == Space::shared);
  if (space != Space::generic && space != symbol->space && !within) {
    refuse(base.name + " is in another state space");
  }
  return {symbol->space, builder_.preset(true, symbol->base, symbol->address), base.value, true};
}

std::vector<uint32_t> Decoder::labels(size_t index) {
  std::vector<uint32_t> labels = builder_.find_labels(operand(index).name);
  if (labels.empty()) refuse("there is no such label");
  return labels;
}

std::optional<uint32_t> Decoder::return_label() const { return builder_.return_label(); }

const ptx::Function& Decoder::external() {
  const std::string name = ptx::call_of(source_).callee;
  const std::vector<ptx::Function>& externals = builder_.source().externals;
  const auto found = std::ranges::find(externals, name, &ptx::Function::name);
  if (found == externals.end()) refuse(name + " is not a function of this module");
  return *found;
}

std::vector<Argument> Decoder::arguments(const ptx::Function& callee) {
  const ptx::Call call = ptx::call_of(source_);
  operands_used_ = 3;
  std::vector<Argument> passed;
  const auto pass = [&](const std::vector<ptx::Variable>& formals, const std::vector<ptx::Operand>& actuals,
                        bool written) {
    if (formals.size() != actuals.size()) refuse("the function takes other arguments or gives other results");
    for (size_t i = 0; i < formals.size(); ++i) {
      const std::optional<Symbol> symbol = builder_.find(actuals[i].name);
      const auto size = static_cast<uint32_t>(formals[i].bytes());
      if (symbol && symbol->space == Space::local) {
        if (symbol->bytes != size) refuse(fmt::format("{} must have {} bytes", actuals[i].name, size));
        passed.push_back({.address = symbol->address, .size = size});
      } else {
        passed.push_back(
            {written ? target(actuals[i], formals[i].type) : source(actuals[i], formals[i].type), 0, size});
      }
    }
  };
  pass(callee.results, call.results, true);
  pass(callee.parameters, call.arguments, false);
  return passed;
}

Register Decoder::carry_flag() { return builder_.carry_flag(); }

void Decoder::meets_members(size_t index, Meeting meeting) {
  result_.members = source(index, Type::b32);
  result_.meeting = meeting;
}

}  // namespace autosp::sim
