// Warp specialization. The end of each channel at which TMA works goes to a role of its own. A role is the program cut
// down to the steps at its ends of the channels, with the loops around them and the scalars that they need:
//
//   load                            compute                                        store
//   for i: acquire(c0); fill(c0)    for i: await(c0); ...; release(c0)             for i: await(c1); bulk_store
//                                          acquire(c1); write_shared; send(c1)            release(c1)
#include "codegen/gpu/passes/passes.h"
#include "codegen/gpu/passes/rewrite.h"

namespace autosp::codegen::gpu {
namespace {

// The limits of setmaxnreg.
constexpr int kFewestRegisters = 24;
constexpr int kMostRegisters = 256;

size_t role_named(Program& program, const std::string& name) {
  const size_t role = std::ranges::find(program.roles, name, &Role::name) - program.roles.begin();
  if (role == program.roles.size()) program.roles.push_back({name, 1});
  return role;
}

size_t role_of(const Program& program, const Step& step) {
  if (is_at_sender(step.action)) return program.channels[step.channel].sender;
  return is_at_receiver(step.action) ? program.channels[step.channel].receiver : 0;
}

void keep_first_role(const Program& program, std::vector<Step>& steps) {
  std::erase_if(steps, [&](const Step& step) { return role_of(program, step) != 0; });
  for (Step& step : steps) keep_first_role(program, step.body);
}

// A multiprocessor's 64 Ki registers go to one program, or to two of one computing group each if their sums are few.
// ptxas also wants each instruction's operands to fit in the count at launch, which those of 256 columns do not in 128.
void share_registers(Program& program) {
  const bool alone = program.warps() > kGroupWarps || has_step(program.steps(), [](const Step& step) {
                       return sums_in(step.body) > 128 || (is_wgmma(step) && step.mma.shape.n >= 256);
                     });
  program.registers = alone ? 168 : 128;
  for (Role& role : program.roles) role.registers = kFewestRegisters;
  const int groups = program.warps() / kGroupWarps;
  program.roles[0].registers =
      std::min(kMostRegisters, program.registers + (program.registers - kFewestRegisters) / groups);
}

}  // namespace

void assign_roles(Program& program) {
  if (program.channels.empty()) return;
  for (Channel& channel : program.channels) {
    (channel.by_tma ? channel.sender : channel.receiver) = role_named(program, channel.by_tma ? "load" : "store");
  }
  for (size_t role = 1; role < program.roles.size(); ++role) {
    program.roles[role].steps =
        slice(program, program.steps(), [&](const Step& step) { return role_of(program, step) == role; });
  }
  keep_first_role(program, program.steps());
  share_registers(program);
}

}  // namespace autosp::codegen::gpu
