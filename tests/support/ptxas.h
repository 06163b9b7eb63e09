// NVIDIA's assembler as a judge of PTX. Link autosp_test_ptxas, which exists if CMake found AUTOSP_PTXAS.
#pragma once

#include <string>

namespace autosp::testing {

struct Assembled {
  int registers = 0;
  /// Stores and loads together.
  int spill_bytes = 0;
  /// All that ptxas printed.
  std::string log;
};

/// For PTX with one kernel, and `arch` as in sm_80. Throws, with the log, if ptxas rejects it or warns.
Assembled assemble(const std::string& ptx, int arch);

}  // namespace autosp::testing
