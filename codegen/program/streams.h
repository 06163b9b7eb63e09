#pragma once

#include "codegen/program/program.h"

namespace autosp::codegen {

/// Gives each exchange an event, and makes the compute stream wait for it: before the first launch that touches its
/// buffers, and in any case after `overlap` launches, because until then their memory cannot be reused.
void join_streams(Program& program, int overlap);

}  // namespace autosp::codegen
