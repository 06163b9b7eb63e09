#include "codegen/gpu/compile.h"

#include "codegen/gpu/emit/emit.h"
#include "codegen/gpu/passes/passes.h"
#include "codegen/tile/simplify.h"
#include "dsl/support/check.h"

namespace autosp::codegen {
namespace gpu {
namespace {

/// How much shared memory the passes may spend on speed.
struct Allowance {
  Form form;
  bool alternates;
  int bulk_bytes;
};

Program run_passes(const tile::Kernel& kernel, const Target& target, const Allowance& allowance,
                   const ProgramObserver& observer) {
  const Target own = target.limited_to(allowance.form);
  Program program;
  const auto run = [&](std::string_view name, const auto& pass, auto... arguments) {
    pass(program, arguments...);
    verify(program, name);
    if (observer) observer(name, to_string(program));
  };
  run("lower", [&](Program& empty) { empty = lower(kernel, own); });
  run("defer_reductions", defer_reductions);
  if (own.form() >= Form::pipelined) run("pipeline_loops", pipeline_loops);
  run("cut_strips", cut_strips, allowance.bulk_bytes);
  if (own.form() >= Form::tma) run("open_channels", open_channels);
  if (own.form() == Form::tma) run("fill_ahead", fill_ahead);
  if (own.form() > Form::tma) run("assign_roles", assign_roles);
  if (own.is_hopper()) run("overlap_dots", overlap_dots);
  if (own.form() >= Form::tma && allowance.alternates) run("alternate_buffers", alternate_buffers);
  run("allocate_shared", allocate_shared);
  if (own.is_hopper()) run("insert_fences", insert_fences);
  run("insert_barriers", insert_barriers);
  return program;
}

}  // namespace

// Channels hold their memory for longer than the threads' own copies do. If it does not suffice, less is asked for.
Program plan_program(const tile::Kernel& kernel, const Target& target, const ProgramObserver& observer) {
  constexpr std::array<Allowance, 5> kAllowances{{{kLatestForm, true, 64},
                                                  {kLatestForm, false, 64},
                                                  {kLatestForm, false, 32},
                                                  {Form::specialized, false, 32},
                                                  {Form::wgmma, false, 32}}};
  check_limits(kernel);
  const tile::Kernel simple = simplify(kernel);
  for (const Allowance* allowance = kAllowances.data();; ++allowance) {
    Program program = run_passes(simple, target, *allowance, {});
    if (program.shared_bytes > target.shared_bytes() && !program.channels.empty()) continue;
    check_shared(program, target);
    return observer ? run_passes(simple, target, *allowance, observer) : program;
  }
}

}  // namespace gpu

PtxKernel compile_ptx(const tile::Kernel& kernel, const Target& target, const ProgramObserver& observer) {
  if (target.arch < 80) input_error("AutoSP needs a GPU of sm_80 or later, but this is sm_{}", target.arch);
  return gpu::emit_ptx(gpu::plan_program(kernel, target, observer), target);
}

}  // namespace autosp::codegen
