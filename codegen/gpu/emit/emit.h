#pragma once

#include "codegen/gpu/compile.h"
#include "codegen/gpu/program.h"

namespace autosp::codegen::gpu {

PtxKernel emit_ptx(const Program& program, const Target& target);

}  // namespace autosp::codegen::gpu
