#include "codegen/gpu/emit/roles.h"

#include <fmt/format.h>

#include "dsl/support/numbers.h"

namespace autosp::codegen::gpu {
namespace {

/// Runs `body` in the warps [first, end), and ends their threads. So no role's values are alive in another's code.
void leave_for(Thread& thread, llvm::Value* warp, int64_t first, int64_t end, llvm::function_ref<void()> body) {
  Builder& b = thread.builder;
  llvm::Function* function = b.GetInsertBlock()->getParent();
  auto* inside = llvm::BasicBlock::Create(b.getContext(), "role", function);
  auto* others = llvm::BasicBlock::Create(b.getContext(), "others", function);
  b.CreateCondBr(b.CreateICmpULT(b.CreateSub(warp, b.getInt32(first)), b.getInt32(end - first)), inside, others);
  b.SetInsertPoint(inside);
  body();
  b.CreateRetVoid();
  b.SetInsertPoint(others);
}

}  // namespace

int threads_of(const Program& program) {
  const int warps = program.first_warp(program.roles.size());
  return kLanes * static_cast<int>(program.roles.size() == 1 ? warps : round_up(warps, kGroupWarps));
}

void emit_roles(Thread& thread, llvm::function_ref<void(const std::vector<Step>&)> emit_steps) {
  const Program& program = thread.program;
  if (program.roles.size() == 1) return emit_steps(program.steps());
  llvm::Value* warp = thread.warp();
  for (size_t first = 0, end = 1; first < program.roles.size(); first = end++) {
    // The roles that share a warp group must run the same setmaxnreg.
    while (end < program.roles.size() && program.first_warp(end) % kGroupWarps != 0) ++end;
    leave_for(thread, warp, program.first_warp(first), round_up(program.first_warp(end), kGroupWarps), [&] {
      const int registers = program.roles[first].registers;
      thread.assembly(
          fmt::format("setmaxnreg.{}.sync.aligned.u32 {};", registers < program.registers ? "dec" : "inc", registers),
          {}, {});
      for (size_t role = first; role < end; ++role) {
        leave_for(thread, warp, program.first_warp(role), program.first_warp(role + 1), [&] {
          thread.enter(role);
          emit_steps(program.roles[role].steps);
        });
      }
    });
  }
}

}  // namespace autosp::codegen::gpu
