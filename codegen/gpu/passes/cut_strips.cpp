// A matmul's epilogue has no room to load whole tiles beside the sums, and the assembler cannot move a load below a
// store. So a run of pointwise steps and accesses is repeated for each strip of the registers. An element depends only
// on points whose bits are among its own, and those lie in its own strip or an earlier one.
#include <span>

#include "codegen/gpu/passes/passes.h"

namespace autosp::codegen::gpu {
namespace {

/// A strip has 32 of a thread's elements, to keep several 16-byte loads in flight; or 16, when whole tiles of 128 or
/// more leave less room.
size_t bits_in_strip(size_t bits_in_tile) { return bits_in_tile >= 7 ? 4 : 5; }

/// Whether `step` can be interleaved with the steps of `run`.
bool can_join(const Program& program, std::span<const Step> run, const Step& step) {
  if (!is_global(step)) return step.action == Action::compute;
  return std::ranges::all_of(run, [&](const Step& earlier) {
    return !is_global(earlier) || earlier.access.parameter != step.access.parameter || commute(earlier, step) ||
           program.same_owners(earlier, step);
  });
}

/// The highest register bits of the largest store, except those within some access's vector.
Bases strip_bits(std::span<const Step> run) {
  Bases bits;
  Bases in_vectors;
  for (const Step& step : run) {
    in_vectors = in_vectors + step.vector();
    if (step.action == Action::store && step.layout.reg.size() > bits.size()) bits = step.layout.reg;
  }
  const size_t kept = bits_in_strip(bits.size());
  if (bits.size() <= kept || std::ranges::count_if(run, is_global) < 2) return {};
  bits.erase(bits.begin(), bits.begin() + kept);
  std::erase_if(bits, [&](Point bit) { return contains(in_vectors, bit); });
  return bits;
}

void append_strips(std::span<const Step> run, std::vector<Step>& out) {
  const Bases bits = strip_bits(run);
  for (uint32_t strip = 0; strip < 1U << bits.size(); ++strip) {
    const Part part{span_of(bits), point_of(bits, strip)};
    for (const Step& step : run) {
      if (!(part.value & ~span_of(step.layout.reg)).any()) out.emplace_back(step).part = part;
    }
  }
}

void cut(const Program& program, std::vector<Step>& steps) {
  std::vector<Step> out;
  for (auto first = steps.begin(); first != steps.end();) {
    auto last = first;
    while (last != steps.end() && can_join(program, {first, last}, *last)) ++last;
    if (last == first) {
      cut(program, first->body);
      out.push_back(std::move(*last++));
    } else {
      append_strips({first, last}, out);
    }
    first = last;
  }
  steps = std::move(out);
}

}  // namespace

void cut_strips(Program& program) { cut(program, program.steps); }

}  // namespace autosp::codegen::gpu
