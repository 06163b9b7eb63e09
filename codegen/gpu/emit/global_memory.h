// Global accesses are inline assembly, because LLVM has no predicated load or store for NVPTX: it would branch.
#pragma once

#include "codegen/gpu/emit/thread.h"

namespace autosp::codegen::gpu {

void emit_load(Thread& thread, const Step& step);
void emit_store(Thread& thread, const Step& step);
void emit_copy(Thread& thread, const Step& step);

}  // namespace autosp::codegen::gpu
