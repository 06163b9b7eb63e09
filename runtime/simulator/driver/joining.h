// From a unique id to a communicator whose ranks have all come, from this process or from others.
#pragma once

#include "runtime/simulator/driver/communicator.h"

namespace autosp::sim {

ncclUniqueId new_unique_id();

using Communicators = std::vector<std::shared_ptr<Communicator>>;
using Deadline = std::chrono::steady_clock::time_point;

/// Takes `rank` for the current device, without waiting for the others.
std::shared_ptr<Communicator> take_rank(System& system, const ncclUniqueId& id, int ranks, int rank, bool blocking);

/// Looks once for the missing ranks, and returns whether all have come. It takes a group's communicators together,
/// since another process may have joined them in another order.
bool find_ranks(System& system, const Communicators& communicators, Deadline deadline);

/// Tells the ranks that wait for these communicators to stop.
void give_up_joining(System& system, const Communicators& communicators, const std::string& cause);

}  // namespace autosp::sim
