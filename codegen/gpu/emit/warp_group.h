// Hopper's dots, which four warps run together, and the turns that two such groups take.
#pragma once

#include "codegen/gpu/emit/thread.h"

namespace autosp::codegen::gpu {

void emit_wgmma(Thread& thread, const Step& step);
void emit_wait_dots(Thread& thread, const Step& step);
/// For take_turn and pass_turn.
void emit_turn(Thread& thread, const Step& step);

}  // namespace autosp::codegen::gpu
