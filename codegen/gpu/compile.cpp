#include "codegen/gpu/compile.h"

#include "codegen/gpu/emit/emit.h"
#include "codegen/gpu/passes/passes.h"
#include "codegen/tile/simplify.h"
#include "dsl/support/check.h"

namespace autosp::codegen {

gpu::Program gpu::plan_program(const tile::Kernel& kernel, const Target& target) {
  check_limits(kernel);
  Program program = lower(simplify(kernel), target);
  if (target.form() >= Form::tma) specialize_warps(program, target.form() == Form::specialized);
  if (target.form() >= Form::pipelined) pipeline_loops(program);
  overlap_dots(program);
  cut_strips(program);
  allocate_shared(program, target);
  insert_fences(program);
  insert_barriers(program);
  return program;
}

PtxKernel compile_ptx(const tile::Kernel& kernel, const Target& target) {
  if (target.arch < 80) input_error("AutoSP needs a GPU of sm_80 or later, but this is sm_{}", target.arch);
  return gpu::emit_ptx(gpu::plan_program(kernel, target), target);
}

}  // namespace autosp::codegen
