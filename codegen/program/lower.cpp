#include "codegen/program/lower.h"

#include <algorithm>

#include "dsl/ops/ops.h"
#include "dsl/support/check.h"

namespace autosp::codegen {
namespace {

using Kind = Buffer::Kind;

class Lowering {
 public:
  Lowering(const Graph& graph, const std::map<std::string, Placement>& placements, KernelLibrary& library,
           Program& program)
      : graph_(graph), placements_(placements), library_(library), program_(program), buffer_of_(graph.types.size()) {
    for (const auto& [name, value] : graph.results) result_names_.emplace(value, name);
  }

  void run() {
    for (const Node& node : graph_.nodes) {
      for (const ValueId input : node.inputs) note_read(buffer_of_[input], node);
      for (const ValueId output : node.outputs) buffer_of_[output] = home_of(output, node);
      if (node.op->collective) exchange({graph_, node});
      if (node.op->routine) launch({graph_, node});
    }
    for (const auto& [name, value] : graph_.results) {
      if (!program_.bindings.contains(name)) program_.buffers[bind(name, value, buffer_of_[value])].kind = Kind::result;
    }
  }

 private:
  struct History {
    Phase written_in = Phase::forward;
    bool overwritten = false;
  };

  BufferId add_buffer(Kind kind, int64_t bytes, Phase phase) {
    program_.buffers.push_back({kind, bytes});
    histories_.push_back({phase});
    return static_cast<BufferId>(program_.buffers.size() - 1);
  }

  BufferId bind(const std::string& name, ValueId value, BufferId buffer) {
    program_.bindings[name] = {buffer, graph_.types[value], placements_.at(name)};
    return buffer;
  }

  void note_read(BufferId id, const Node& reader) {
    ensure(!histories_[id].overwritten, "{} reads state after its update", reader.op->name);
    Kind& kind = program_.buffers[id].kind;
    const bool crosses = histories_[id].written_in == Phase::forward && reader.context.phase != Phase::forward;
    if (kind == Kind::temporary && crosses) kind = Kind::saved;
  }

  BufferId home_of(ValueId value, const Node& node) {
    if (node.op->is_view) return buffer_of_[node.inputs[0]];
    const int64_t bytes = graph_.types[value].bytes();
    const Phase phase = node.context.phase;
    if (node.op->is_source()) {
      const BufferId buffer = add_buffer(node.op == &kState ? Kind::state : Kind::input, bytes, phase);
      if (node.op != &kConstant) return bind(node.get<std::string>("name"), value, buffer);
      program_.constants[buffer] = node.get<std::vector<float>>("data");
      return buffer;
    }
    // State is updated in place.
    if (const auto name = result_names_.find(value); name != result_names_.end()) {
      if (const auto state = program_.bindings.find(name->second); state != program_.bindings.end()) {
        histories_[state->second.buffer].overwritten = true;
        return state->second.buffer;
      }
    }
    const bool from_state_alone = phase != Phase::update && std::ranges::all_of(node.inputs, [&](ValueId input) {
                                    const Kind kind = program_.buffers[buffer_of_[input]].kind;
                                    return kind == Kind::state || kind == Kind::weight;
                                  });
    return add_buffer(from_state_alone ? Kind::weight : Kind::temporary, bytes, phase);
  }

  void exchange(const Call& call) {
    auto& partitions = program_.partitions;
    const auto groups = program_.mesh.groups(call.node.get<std::vector<int64_t>>("axes"));
    auto partition = std::ranges::find(partitions, groups);
    if (partition == partitions.end()) partition = partitions.insert(partition, groups);

    const Collective kind = *call.node.op->collective;
    const int64_t smaller = std::min(call.input(0).count(), call.output().count());
    program_.steps.emplace_back(Exchange{kind, static_cast<int>(partition - partitions.begin()), call.output().dtype,
                                         kind == Collective::all_to_all ? smaller / std::ssize(groups[0]) : smaller,
                                         buffer_of_[call.node.inputs[0]], buffer_of_[call.node.outputs[0]]});
  }

  int kernel_index(const tile::Kernel& kernel, int identity) {
    const auto [entry, is_new] = kernel_indices_.try_emplace(identity, program_.kernels.size());
    if (is_new) {
      program_.kernels.push_back(kernel);
      if (const int count = ++name_counts_[kernel.name]; count > 1)
        program_.kernels.back().name += fmt::format("_{}", count);
    }
    return entry->second;
  }

  void launch(const Call& call) {
    const auto& [routine, identities] = library_.routine_for(call);
    std::vector<BufferId> buffers;
    for (const auto* values : {&call.node.inputs, &call.node.outputs}) {
      for (const ValueId value : *values) buffers.push_back(buffer_of_[value]);
    }
    while (buffers.size() < routine.buffers.size()) {
      const tile::View& scratch = routine.buffers[buffers.size()];
      buffers.push_back(
          add_buffer(Kind::temporary, TensorType{scratch.dtype(), scratch.shape()}.bytes(), Phase::update));
    }
    for (size_t i = 0; i < routine.kernels.size(); ++i) {
      Launch launch{kernel_index(routine.kernels[i], identities[i])};
      for (const tile::Parameter& p : routine.kernels[i].parameters) launch.arguments.push_back(buffers[p.buffer]);
      program_.steps.emplace_back(std::move(launch));
    }
  }

  const Graph& graph_;
  const std::map<std::string, Placement>& placements_;
  KernelLibrary& library_;
  Program& program_;
  std::vector<BufferId> buffer_of_;
  std::vector<History> histories_;
  std::map<ValueId, std::string> result_names_;
  std::map<int, int> kernel_indices_;
  std::map<std::string, int> name_counts_;
};

}  // namespace

const KernelLibrary::Entry& KernelLibrary::routine_for(const Call& call) {
  std::string signature = signature_of(call);
  if (const auto found = by_signature_.find(signature); found != by_signature_.end()) return found->second;

  Entry entry{{.target = target_}};
  for (const auto* values : {&call.node.inputs, &call.node.outputs}) {
    for (const ValueId value : *values)
      entry.routine.buffer(call.graph.types[value].dtype, call.graph.types[value].shape);
  }
  call.node.op->routine(entry.routine, call);
  for (const tile::Kernel& kernel : entry.routine.kernels) {
    entry.identities.push_back(identities_.try_emplace(tile::to_string(kernel), identities_.size()).first->second);
  }
  return by_signature_.emplace(std::move(signature), std::move(entry)).first->second;
}

Program lower(const Graph& graph, const Mesh& mesh, const std::map<std::string, Placement>& placements,
              KernelLibrary& library) {
  Program program{mesh};
  Lowering(graph, placements, library, program).run();
  return program;
}

}  // namespace autosp::codegen
