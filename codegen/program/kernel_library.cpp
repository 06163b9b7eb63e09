#include "codegen/program/kernel_library.h"

#include <map>

#include "dsl/graph/op.h"

namespace autosp::codegen {

const KernelLibrary::Entry& KernelLibrary::routine_for(const Call& call) {
  std::string signature = signature_of(call);
  if (const auto found = by_signature_.find(signature); found != by_signature_.end()) return found->second;

  kernels::Routine routine{.target = target_};
  for (const auto* values : {&call.node.inputs, &call.node.outputs}) {
    for (const ValueId value : *values) routine.buffer(call.graph.types[value].dtype, call.graph.types[value].shape);
  }
  const size_t operands = routine.buffers.size();
  call.node.op->routine(routine, call);

  Entry entry;
  for (size_t i = operands; i < routine.buffers.size(); ++i) {
    entry.scratch_bytes.push_back(TensorType{routine.buffers[i].dtype(), routine.buffers[i].shape()}.bytes());
  }
  for (tile::Kernel& kernel : routine.kernels) {
    const auto [known, is_new] = by_text_.try_emplace(tile::to_string(kernel), kernels_.size());
    Launch& launch = entry.launches.emplace_back(Launch{known->second});
    for (const tile::Parameter& parameter : kernel.parameters)
      launch.arguments.push_back({parameter.buffer, parameter.written});
    if (is_new) kernels_.push_back(std::move(kernel));
  }
  return by_signature_.emplace(std::move(signature), std::move(entry)).first->second;
}

void KernelLibrary::link(Program& program) const {
  std::map<int, int> indices;
  std::map<std::string, int> name_counts;
  for (Step& step : program.steps) {
    auto* compute = std::get_if<Compute>(&step.work);
    if (!compute) continue;
    for (Launch& launch : compute->launches) {
      const auto [index, is_new] = indices.try_emplace(launch.kernel, program.kernels.size());
      if (is_new) {
        std::string& name = program.kernels.emplace_back(kernels_[launch.kernel]).name;
        if (const int count = ++name_counts[name]; count > 1) name += "_" + std::to_string(count);
      }
      launch.kernel = index->second;
    }
  }
}

}  // namespace autosp::codegen
