// Hopper's dots, which four warps run together, and the turns that two such groups take.
#pragma once

#include "codegen/gpu/emit/thread.h"

namespace autosp::codegen::gpu {

void emit_wgmma(Thread& thread, const Step& step);
/// Waits until at most `left_running` dots are in flight. `finished` are the results of the others.
void emit_wait_dots(Thread& thread, int64_t left_running, const std::vector<Id>& finished);
/// For take_turn and pass_turn.
void emit_turn(Thread& thread, const Step& step);

}  // namespace autosp::codegen::gpu
