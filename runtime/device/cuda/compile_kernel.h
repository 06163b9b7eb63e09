#pragma once

#include "runtime/device/cuda/compiled_kernel.h"
#include "runtime/device/device.h"

namespace autosp::runtime::cuda {

/// Takes the PTX from the kernel cache, if it is there.
CompiledKernel compile_kernel(const tile::Kernel& kernel, const Target& target, const Substitute& substitute = {});

}  // namespace autosp::runtime::cuda
