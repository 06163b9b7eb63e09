// A matmul's epilogue has no room to load whole tiles beside the sums, and the assembler cannot move a load below a
// store. So a run of pointwise steps and accesses is repeated for each strip of the registers. An element depends only
// on points whose bits are among its own, and those lie in its own strip or an earlier one. What goes through TMA is
// cut too, so that it needs only a strip's worth of shared memory.
#include <bit>
#include <iterator>
#include <span>

#include "codegen/gpu/passes/passes.h"

namespace autosp::codegen::gpu {
namespace {

/// A strip has 32 of a thread's elements, to keep several 16-byte loads in flight; or 16, when whole tiles of 128 or
/// more leave less room.
size_t bits_in_strip(size_t bits_in_tile) { return bits_in_tile >= 7 ? 4 : 5; }

bool is_bulk(const Step& step) { return step.route != Route::threads; }

/// Whether `step` can be interleaved with the steps of `run`.
bool can_join(const Program& program, std::span<const Step> run, const Step& step) {
  if (!is_global(step)) return step.action == Action::compute;
  return std::ranges::all_of(run, [&](const Step& earlier) {
    if (is_bulk(earlier) && is_bulk(step) && earlier.layout != step.layout) return false;
    return !is_global(earlier) || earlier.access.parameter != step.access.parameter || commute(earlier, step) ||
           program.same_owners(earlier, step);
  });
}

/// The highest register bits of the bulk accesses, whose strips must be boxes, or else of the largest store; but not
/// those within some access's vector.
Bases strip_bits(const Program& program, std::span<const Step> run, int bulk_bytes) {
  Bases bits;
  Bases in_vectors;
  int64_t widest_in_bulk = 0;
  for (const Step& step : run) {
    in_vectors = in_vectors + step.vector();
    if (is_bulk(step)) {
      widest_in_bulk = std::max(widest_in_bulk, bytes_of(program.parameters[step.access.parameter].dtype));
      bits = step.layout.reg;
    } else if (!widest_in_bulk && step.action == Action::store && step.layout.reg.size() > bits.size()) {
      bits = step.layout.reg;
    }
  }
  const size_t kept =
      widest_in_bulk ? std::countr_zero<uint64_t>(bulk_bytes / widest_in_bulk) : bits_in_strip(bits.size());
  if (bits.size() <= kept || (!widest_in_bulk && std::ranges::count_if(run, is_global) < 2)) return {};
  bits.erase(bits.begin(), bits.begin() + kept);
  std::erase_if(bits, [&](Point bit) { return contains(in_vectors, bit); });
  return bits;
}

/// Takes the rounds of a conversion, each a write and a read, off the end of `steps`, if every strip needs just one.
std::vector<Step> take_rounds(std::vector<Step>& steps, Point strips) {
  const auto is_round = [&](const Step& read) {
    return read.action == Action::read_shared && read.results == steps.back().results && read.part.mask.any() &&
           !(read.part.mask & ~strips).any();
  };
  auto first = steps.end();
  while (first != steps.begin() && is_round(first[-1])) first -= 2;
  std::vector<Step> rounds(first, steps.end());
  steps.erase(first, steps.end());
  return rounds;
}

// Each round comes just before its first strip. Otherwise the assembler starts on the strips during the later rounds,
// and has to keep their results until it may store them.
void append_strips(std::span<const Step> run, const Bases& bits, std::vector<Step>& out) {
  std::vector<Step> rounds = take_rounds(out, span_of(bits));
  for (uint32_t strip = 0; strip < 1U << bits.size(); ++strip) {
    const Part part{span_of(bits), point_of(bits, strip)};
    const auto is_due = [&](const Step& step) { return step.part.holds(part.value); };
    std::ranges::copy_if(rounds, std::back_inserter(out), is_due);
    std::erase_if(rounds, is_due);
    for (const Step& step : run) {
      if (!(part.value & ~span_of(step.layout.reg)).any()) out.emplace_back(step).part = part;
    }
  }
}

void cut(const Program& program, std::vector<Step>& steps, int bulk_bytes) {
  std::vector<Step> out;
  for (auto first = steps.begin(); first != steps.end();) {
    auto last = first;
    while (last != steps.end() && can_join(program, {first, last}, *last)) ++last;
    if (last == first) {
      cut(program, first->body, bulk_bytes);
      out.push_back(std::move(*last++));
    } else {
      append_strips({first, last}, strip_bits(program, {first, last}, bulk_bytes), out);
    }
    first = last;
  }
  steps = std::move(out);
}

}  // namespace

void cut_strips(Program& program, int bulk_bytes) { cut(program, program.steps(), bulk_bytes); }

}  // namespace autosp::codegen::gpu
