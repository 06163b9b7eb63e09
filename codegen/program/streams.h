#pragma once

#include "codegen/program/program.h"

namespace autosp::codegen {

/// Gives each transfer an event, and makes the compute stream wait for it: before any step that conflicts with it, and
/// in any case once the cost model expects it to be done, because until then its memory cannot be reused. Without
/// `overlap` the wait comes at once. Playing the streams through like this also gives the program its estimated times.
void join_streams(Program& program, bool overlap);

}  // namespace autosp::codegen
