#include "runtime/simulator/loader/kernel_builder.h"

#include <algorithm>
#include <charconv>

#include "runtime/simulator/loader/decoder.h"

namespace autosp::sim {
namespace {

// Limits of a CUDA 12.0 driver, from the programming guide's table of compute capabilities.
constexpr uint64_t kParameterLimit = 4096;
constexpr uint64_t kStaticSharedLimit = uint64_t{48} << 10;
constexpr uint64_t kLocalLimit = uint64_t{512} << 10;

// In the order of Special, from tid_x.
// clang-format off
constexpr std::string_view kSpecialNames[] = {
  "%tid.x", "%tid.y", "%tid.z", "%ntid.x", "%ntid.y", "%ntid.z", "%ctaid.x", "%ctaid.y", "%ctaid.z",
  "%nctaid.x", "%nctaid.y", "%nctaid.z", "%laneid", "%warpid",
  "%lanemask_eq", "%lanemask_lt", "%lanemask_le", "%lanemask_gt", "%lanemask_ge", "%dynamic_smem_size",
  "%cluster_ctaid.x", "%cluster_ctaid.y", "%cluster_ctaid.z",
  "%cluster_nctaid.x", "%cluster_nctaid.y", "%cluster_nctaid.z", "%clusterid.x", "%clusterid.y", "%clusterid.z",
  "%nclusterid.x", "%nclusterid.y", "%nclusterid.z", "%cluster_ctarank", "%cluster_nctarank"
};
// clang-format on

std::optional<Dim3> block_directive(const ptx::Function& entry, std::string_view name) {
  const auto found = entry.tuning.find(name);
  if (found == entry.tuning.end()) return std::nullopt;
  if (found->second.size() > 3) throw ptx::Error(entry.line, std::string(name) + " takes at most three sizes");
  Dim3 size = {1, 1, 1};
  std::ranges::copy(found->second, size.begin());
  return size;
}

bool has_clusters(const ptx::Module& source) { return source.target.sm >= 90; }

void read_cluster_directives(const ptx::Module& source, const ptx::Function& entry, Kernel& kernel) {
  kernel.required_cluster = block_directive(entry, ".reqnctapercluster");
  kernel.explicit_cluster = entry.tuning.contains(".explicitcluster");
  const std::optional<Dim3> largest = block_directive(entry, ".maxclusterrank");
  if (!has_clusters(source) && (kernel.required_cluster || kernel.explicit_cluster || largest)) {
    throw ptx::Error(entry.line, "clusters need .target sm_90 or later");
  }
  if (!largest) return;
  if (kernel.required_cluster)
    throw ptx::Error(entry.line, ".reqnctapercluster and .maxclusterrank exclude each other");
  kernel.max_cluster_blocks = std::min(kernel.max_cluster_blocks, (*largest)[0]);
}

}  // namespace

Kernel KernelBuilder::build(const ptx::Function& entry) && {
  kernel_.name = entry.name;
  kernel_.required_block = block_directive(entry, ".reqntid");
  const std::optional<Dim3> largest = block_directive(entry, ".maxntid");
  if (largest && kernel_.required_block) throw ptx::Error(entry.line, ".reqntid and .maxntid exclude each other");
  if (const auto bound = largest ? largest : kernel_.required_block) {
    kernel_.max_threads = std::min<uint64_t>(kernel_.max_threads, volume(*bound));
  }
  if (const auto limit = entry.tuning.find(".maxnreg"); limit != entry.tuning.end()) {
    kernel_.max_registers = limit->second[0];
  }
  read_cluster_directives(source_, entry, kernel_);
  kernel_.constant_base = module_.storage ? module_.storage->address() : 0;
  kernel_.constant_bytes = module_.constant_bytes;

  frames_.push_back({&entry, 0, {Scope{}}});
  for (const ptx::Variable& parameter : entry.parameters) {
    const uint64_t offset = place(parameter, kernel_.parameter_bytes, kParameterLimit);
    kernel_.parameters.push_back(
        {static_cast<uint32_t>(offset), static_cast<uint32_t>(parameter.bytes()), parameter.global_pointer});
    bind(parameter, {.space = Space::param, .address = offset});
  }
  emit(entry.body);
  emit(ptx::Instruction{.line = entry.line, .text = "ret", .opcode = "ret"});
  kernel_.static_shared_bytes += -kernel_.static_shared_bytes % dynamic_alignment_;
  return std::move(kernel_);
}

Register KernelBuilder::fresh(bool wide) { return {wide ? kernel_.wide_rows++ : kernel_.narrow_rows++, wide}; }

Register KernelBuilder::preset(bool wide, Special special, uint64_t value) {
  const auto [entry, added] = presets_.try_emplace({wide, special, value});
  if (added) {
    entry->second = fresh(wide);
    kernel_.presets.push_back({entry->second, special, value});
  }
  return entry->second;
}

uint32_t KernelBuilder::new_label() {
  kernel_.labels.push_back(0);
  return kernel_.labels.size() - 1;
}

void KernelBuilder::bind(const ptx::Variable& variable, const Symbol& symbol) {
  if (!scope().symbols.try_emplace(variable.name, symbol).second) {
    throw ptx::Error(variable.line, variable.name + " is declared twice");
  }
}

Symbol KernelBuilder::place_shared(const ptx::Variable& variable) {
  const auto [entry, added] = shared_.try_emplace(&variable, Symbol{.space = Space::shared});
  if (added && variable.external) {
    entry->second.base = Special::dynamic_smem_base;
    dynamic_alignment_ = std::max(dynamic_alignment_, variable.alignment);
  } else if (added) {
    entry->second.base = Special::static_smem_base;
    entry->second.address = place(variable, kernel_.static_shared_bytes, kStaticSharedLimit);
  }
  return entry->second;
}

void KernelBuilder::declare(const ptx::Variable& variable) {
  if (!variable.initializer.empty() || variable.space == Space::global || variable.space == Space::constant) {
    throw ptx::Error(variable.line, variable.name + ": the simulator takes such variables only at module scope");
  }
  if (variable.space == Space::shared) return bind(variable, place_shared(variable));
  if (variable.space != Space::reg) {
    // The `.param` variables that carry a call's arguments are private to the thread, like local ones.
    const uint64_t address = place(variable, kernel_.local_bytes, kLocalLimit);
    return bind(variable, {.space = Space::local, .address = address, .bytes = variable.bytes()});
  }
  if (variable.elements != 1) throw ptx::Error(variable.line, "the simulator has no vector registers");
  if (variable.range > 0)
    scope().ranges[variable.name] = &variable;
  else
    bind(variable, {.type = variable.type, .reg = fresh(bits_of(variable.type) == 64)});
}

std::optional<Symbol> KernelBuilder::find_in(Scope& scope, const std::string& name) {
  if (const auto found = scope.symbols.find(name); found != scope.symbols.end()) return found->second;
  // A register of a range gets its row at its first use, which keeps the file small and in the order of the code.
  for (size_t digits = name.find_last_not_of("0123456789") + 1; digits < name.size(); ++digits) {
    const auto range = scope.ranges.find(name.substr(0, digits));
    uint64_t number = UINT64_MAX;
    std::from_chars(name.data() + digits, name.data() + name.size(), number);
    if (range == scope.ranges.end() || number >= range->second->range) continue;
    const Type type = range->second->type;
    return scope.symbols[name] = {.type = type, .reg = fresh(bits_of(type) == 64)};
  }
  return std::nullopt;
}

std::optional<Symbol> KernelBuilder::find_in_module(const std::string& name) {
  if (const auto found = module_.variables.find(name); found != module_.variables.end()) {
    return Symbol{.space = found->second.space, .address = module_.address_of(found->second)};
  }
  const auto variable = std::ranges::find(source_.variables, name, &ptx::Variable::name);
  if (variable != source_.variables.end()) return place_shared(*variable);
  const auto* special = std::ranges::find(kSpecialNames, name);
  if (special == std::end(kSpecialNames)) return std::nullopt;
  const auto which = static_cast<Special>(special - kSpecialNames + 1);
  if (which >= Special::cluster_ctaid_x && !has_clusters(source_)) return std::nullopt;
  return Symbol{.type = Type::u32, .reg = preset(false, which, 0), .special = true};
}

std::optional<Symbol> KernelBuilder::find(const std::string& name) {
  for (Scope& scope : frames_.back().scopes) {
    if (const auto symbol = find_in(scope, name)) return symbol;
  }
  return find_in_module(name);
}

std::vector<uint32_t> KernelBuilder::find_labels(const std::string& name) const {
  const auto lookup = [&](const std::string& wanted) -> const std::pair<uint32_t, const ptx::Label*>* {
    for (const Scope& scope : frames_.back().scopes) {
      if (const auto found = scope.labels.find(wanted); found != scope.labels.end()) return &found->second;
    }
    return nullptr;
  };
  const auto* label = lookup(name);
  if (!label) return {};
  if (label->second->targets.empty()) return {label->first};
  std::vector<uint32_t> labels;
  for (const std::string& target : label->second->targets) {
    const auto* found = lookup(target);
    if (!found) return {};
    labels.push_back(found->first);
  }
  return labels;
}

std::optional<uint32_t> KernelBuilder::return_label() const {
  if (frames_.size() == 1) return std::nullopt;
  return frames_.back().return_label;
}

void KernelBuilder::emit(const ptx::Scope& statements) {
  frames_.back().scopes.emplace_front();
  for (const auto& [content] : statements) {
    const auto* label = std::get_if<ptx::Label>(&content);
    if (label && !scope().labels.try_emplace(label->name, new_label(), label).second) {
      throw ptx::Error(label->line, "the label " + label->name + " is defined twice");
    }
  }
  for (const auto& [content] : statements) {
    if (const auto* instruction = std::get_if<ptx::Instruction>(&content)) {
      emit(*instruction);
    } else if (const auto* variable = std::get_if<ptx::Variable>(&content)) {
      declare(*variable);
    } else if (const auto* label = std::get_if<ptx::Label>(&content)) {
      kernel_.labels[scope().labels.at(label->name).first] = kernel_.code.size();
    } else {
      emit(std::get<ptx::Scope>(content));
    }
  }
  frames_.back().scopes.pop_front();
}

Listing KernelBuilder::listing_of(const ptx::Instruction& instruction) const {
  const std::string &own = instruction.origin, &caller = frames_.back().origin;
  return {instruction.line, instruction.opcode, instruction.text,
          own + (own.empty() || caller.empty() ? "" : ", called at ") + caller};
}

void KernelBuilder::emit(const ptx::Instruction& instruction) {
  if (instruction.opcode == "call") {
    const auto callee = std::ranges::find(source_.functions, ptx::call_of(instruction).callee, &ptx::Function::name);
    if (callee != source_.functions.end() && !callee->entry) return inline_call(instruction, *callee);
  }
  kernel_.code.push_back(Decoder(*this, instruction).decode());
  kernel_.listings.push_back(listing_of(instruction));
}

void KernelBuilder::inline_call(const ptx::Instruction& call, const ptx::Function& callee) {
  const auto refuse = [&](const std::string& cause) { return ptx::Error(call.line, "`" + call.text + "`: " + cause); };
  if (!call.modifiers.empty() && call.modifiers != std::vector<std::string>{"uni"}) throw refuse("unknown modifier");
  if (std::ranges::find(frames_, &callee, &Frame::function) != frames_.end()) {
    throw refuse("the simulator does not run recursive calls");
  }

  Frame frame{&callee, new_label(), {Scope{}}, listing_of(call).origin};
  const auto pass = [&](const std::vector<ptx::Variable>& formals, const std::vector<ptx::Operand>& actuals) {
    if (formals.size() != actuals.size()) throw refuse("the function takes other arguments or gives other results");
    for (size_t i = 0; i < formals.size(); ++i) {
      const std::optional<Symbol> actual = find(actuals[i].name);
      if (!actual || actual->space != Space::local) throw refuse("the simulator passes only .param variables");
      frame.scopes.front().symbols[formals[i].name] = *actual;
    }
  };
  const ptx::Call parts = ptx::call_of(call);
  pass(callee.results, parts.results);
  pass(callee.parameters, parts.arguments);

  const uint32_t end = frame.return_label;
  if (call.guard) {
    Instruction skip = Decoder(*this, {.line = call.line, .text = call.text, .guard = call.guard}).skip_to(end);
    kernel_.code.push_back(std::move(skip));
    kernel_.listings.push_back(listing_of(call));
  }
  frames_.push_back(std::move(frame));
  emit(callee.body);
  frames_.pop_back();
  kernel_.labels[end] = kernel_.code.size();
}

}  // namespace autosp::sim
