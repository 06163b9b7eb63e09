// The producer warp, its copies by TMA, and the mbarriers through which it and the consumers hand slots to each other.
#pragma once

#include "codegen/gpu/emit/thread.h"

namespace autosp::codegen::gpu {

/// The registers that each thread is launched with, before the producer's group gives most of its own away.
int registers_at_launch(const Program& program);

void initialize_mbarriers(Thread& thread);

/// Parts the producer from the consumers.
void emit_roles(Thread& thread, llvm::function_ref<void()> producer, llvm::function_ref<void()> consumers);

void emit_meet(Thread& thread);
void emit_await(Thread& thread, const Step& step);
void emit_release(Thread& thread, const Step& step);
void emit_fill(Thread& thread, const Step& step);

}  // namespace autosp::codegen::gpu
