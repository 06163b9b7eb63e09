#pragma once

#include <map>
#include <string>

#include "codegen/program/kernel_library.h"

namespace autosp::codegen {

/// Turns a fused graph into steps. Their buffers have no offsets yet, their transfers no waits, and their kernels are
/// still the library's.
Program lower(const Graph& graph, const Mesh& mesh, const std::map<std::string, Placement>& placements,
              KernelLibrary& library);

}  // namespace autosp::codegen
