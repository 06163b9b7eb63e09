// The device memory that NCCL takes for one rank of a communicator of several. Most of it is taken at first use, long
// after a program may have read how much is free. Nothing touches it, so it costs the host no pages.
#pragma once

#include <set>

#include "runtime/simulator/driver/collective.h"

namespace autosp::sim {

/// What does not fit is refused with ncclUnhandledCudaError.
class NcclMemory {
 public:
  void start(System& system, const Device& device);

  /// Takes what the call needs, unless an earlier one has.
  void connect(System& system, const Device& device, int rank, const Collective& call);

  void free(System& system);

 private:
  void take(System& system, const Device& device, uint64_t bytes);

  std::vector<uint64_t> addresses_;
  bool has_rings_ = false;
  std::set<int> sends_to_, receives_from_;
};

}  // namespace autosp::sim
