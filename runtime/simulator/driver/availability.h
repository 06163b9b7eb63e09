// Whether this process may have a context on a device. Both functions need the scheduler's mutex.
#pragma once

#include "runtime/simulator/driver/settings.h"

namespace autosp::sim {

/// Refuses a device that is unavailable, or that another process holds in the exclusive compute mode.
void claim_device(const Settings& settings, int ordinal);
void unclaim_device(int ordinal);

}  // namespace autosp::sim
