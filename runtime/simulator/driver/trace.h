// The events of AUTOSP_SIM_TRACE, by which a test sees how a program used the driver. Each is a line of JSON:
//
//   {"pid": 4242, "event": "collective", "device": 3, "priority": -5}
#pragma once

#include "runtime/simulator/driver/settings.h"

namespace autosp::sim {

void trace_context(const Settings& settings, int ordinal);
void trace_communicator(const Settings& settings, int ordinal, int ranks, bool blocking);
void trace_collective(const Settings& settings, int ordinal, int priority);

/// Call it on the thread that pins, whose memory policy it reads.
void trace_pin(const Settings& settings, int ordinal, uint64_t bytes);

}  // namespace autosp::sim
