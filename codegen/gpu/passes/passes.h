// The passes that make a Program, in the order in which they run.
#pragma once

#include "codegen/gpu/program.h"
#include "dsl/kernels/target.h"

namespace autosp::codegen::gpu {

/// Simplifies the kernel, and runs all of the passes below.
Program plan_program(const tile::Kernel& kernel, const Target& target);

/// Refuses what no GPU can run: extents and warp counts that are not powers of two, and oversized tiles.
void check_limits(const tile::Kernel& kernel);

/// Assigns layouts, and spells out how each value reaches its users. Every copy is waited for at once.
Program lower(const tile::Kernel& kernel, const Target& target);

/// In outermost loops with several stages and a wgmma, gives the copies that TMA can do to a producer warp. Without
/// a producer, the first of the kernel's own warps starts them.
void specialize_warps(Program& program, bool with_producer);

/// In loops with several stages, starts the other copies iterations ahead, into rings.
void pipeline_loops(Program& program);

/// Orders each wgmma among the steps around it, and adds the waits for it.
void overlap_dots(Program& program);

/// Where large tiles are loaded, combined and stored, finishes one strip before the next, so that they fit in
/// registers.
void cut_strips(Program& program);

/// Places the buffers by live range. Throws InputError if they exceed the target's shared memory.
void allocate_shared(Program& program, const Target& target);

/// Adds a proxy fence where threads hand shared memory to wgmma or TMA.
void insert_fences(Program& program);

/// Marks the steps that touch memory which another thread may still be using.
void insert_barriers(Program& program);

}  // namespace autosp::codegen::gpu
