#pragma once

#include <map>
#include <string>
#include <unordered_map>

#include "codegen/program/program.h"
#include "dsl/kernels/routine.h"

namespace autosp::codegen {

/// Traces each distinct node once, however many layers and candidate plans hold it.
class KernelLibrary {
 public:
  struct Entry {
    kernels::Routine routine;
    /// Equal for kernels that are equal.
    std::vector<int> identities;
  };

  explicit KernelLibrary(const Target& target) : target_(target) {}

  const Entry& routine_for(const Call& call);

 private:
  Target target_;
  std::unordered_map<std::string, Entry> by_signature_;
  std::unordered_map<std::string, int> identities_;
};

/// Turns a fused graph into launches and exchanges over buffers that have no offsets yet.
Program lower(const Graph& graph, const Mesh& mesh, const std::map<std::string, Placement>& placements,
              KernelLibrary& library);

}  // namespace autosp::codegen
