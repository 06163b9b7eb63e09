// The simulator must not run what a real driver would refuse to compile. ptxas is the judge.

#include <sstream>

#include "tests/simulator/gpu.h"
#include "tests/support/catch.h"
#include "tests/support/ptxas.h"

namespace autosp::testing {
namespace {

using Lines = std::vector<std::string>;

/// Every choice of one word from each `<a|b|c>`; an empty word drops its dot too.
Lines expand(const std::string& pattern) {
  const size_t open = pattern.find('<'), close = pattern.find('>');
  if (open == std::string::npos) return {pattern};
  Lines lines;
  std::istringstream words(pattern.substr(open + 1, close - open - 1));
  for (std::string word; std::getline(words, word, '|');) {
    const Lines rest = expand(pattern.substr(0, word.empty() ? open - 1 : open) + word + pattern.substr(close + 1));
    lines.insert(lines.end(), rest.begin(), rest.end());
  }
  return lines;
}

/// Replaces the operand T by a register of the last type in the instruction's name, and U of the one before.
std::string with_registers(const std::string& line) {
  const size_t end = line.find(' '), last = line.rfind('.', end), before = line.rfind('.', last - 1);
  const auto register_for = [](const std::string& type) {
    return type == "pred" ? "%p0" : type.ends_with("64") ? "%d0" : type.ends_with('2') ? "%r0" : "%h0";
  };
  std::string result = line.substr(0, end);
  for (const char c : line.substr(end)) {
    if (c == 'T')
      result += register_for(line.substr(last + 1, end - last - 1));
    else if (c == 'U')
      result += register_for(line.substr(before + 1, last - before - 1));
    else
      result += c;
  }
  return result + ";\n";
}

Lines candidates() {
  const std::string floats = "f16|f16x2|bf16|bf16x2|f32|f64", numbers = "<u8|s16|u32|s32|s64|f16|bf16|f32|f64>";
  const std::string any = "<pred|b16|b32|b64|u16|u32|u64|s16|s32|s64|" + floats + ">";
  const std::string space = "<|global|shared|local|const>";
  const std::string patterns[] = {
      "<add|sub|mul>.<|rn|rz|lo|hi|cc>.<|ftz>.<|sat|relu>." + any + " T, T, T",
      "<fma|mad>.<|rn|rz|lo|hi>.<|ftz|cc>.<|sat|relu>." + any + " T, T, T, T",
      "<min|max|and|rem|copysign|addc>.<|ftz>.<|NaN>." + any + " T, T, T",
      "<min|max>.relu." + any + " T, T, T",
      "<neg|abs|not|cnot|brev|mov>.<|ftz>." + any + " T, T",
      "div.<|rn|rp|approx|full>.<|ftz>." + any + " T, T, T",
      "<rcp|sqrt|rsqrt|sin|lg2|ex2|tanh>.<|rn|approx>.<|ftz>.<" + floats + "> T, T",
      "<shl|shr>." + any + " T, T, %r0",
      "<popc|clz|bfind>." + any + " %r0, T",
      "selp." + any + " T, T, T, %p0",
      "setp.<eq|lt|lo|ltu|nan>.<|ftz>." + any + " %p0, T, T",
      "set.lt." + any + "." + any + " U, T, T",
      "cvt.<|rn|rm|rzi>.<|ftz>.<|sat|relu|satfinite>." + numbers + "." + numbers + " U, T",
      "cvt.<|rn|rz|rm>.<|ftz>.<|sat|relu|satfinite>.<f16x2|bf16x2>.f32 U, T, T",
      "cvt.<|rn|rz|rna>.<|relu|satfinite>.tf32.f32 U, T",
      "ld.<|volatile|relaxed|acquire.sys>." + space + ".<|nc>.<|cg|L1::evict_last|L2::128B>.b32 T, [%d0]",
      "st.<|volatile|release.cta>." + space + ".<|cg|L1::evict_last>.b32 [%d0], T",
      "atom.global.<add|min|and|inc|exch>.<|noftz>." + any + " T, [%d0], T",
      "red.<global|shared>.<add|max>.<|noftz>.v2." + any + " [%d0], {T, T}",
      "cp.reduce.async.bulk.global.shared::cta.bulk_group.<add|min|inc|xor>.<|noftz>." + any + " [%d0], [tile], 16",
      "barrier.cluster.<arrive|wait>.<|release|relaxed|acquire>.<|aligned> ",
      "mapa.<|shared|shared::cluster>.<u32|u64|b32> T, T, %r0",
      "getctarank.<|shared|shared::cluster>.<u32|u64> %r0, T",
      "mbarrier.arrive.<|expect_tx|noComplete>.<|release.cluster>.<shared|shared::cluster>.b64 <_|T>, [%r0], 1",
      "mbarrier.<init|expect_tx>.<shared|shared::cluster>.b64 [%r0], 1",
      "mbarrier.try_wait.parity.<|acquire.cluster>.<shared|shared::cluster>.b64 %p0, [%r0], 1",
      "ld.<|volatile|acquire.cluster>.shared::cluster.b32 T, [%r0]",
  };
  Lines lines;
  for (const std::string& pattern : patterns) {
    for (const std::string& line : expand(pattern)) lines.push_back(with_registers(line));
  }
  return lines;
}

TEST_CASE("of thousands of combinations of modifiers and types, ptxas takes all that the simulator does") {
  const Machine machine({{"ARCH", "sm_90"}}, 1);
  const Lines lines = candidates();
  for (const auto& [target, version] : {std::pair{"sm_80", "7.0"}, {"sm_80", "8.0"}, {"sm_90", "8.1"}}) {
    std::string accepted;
    int count = 0;
    for (const std::string& line : lines) {
      CUmodule module = nullptr;
      if (cuModuleLoadData(&module, module_around(line, target, version).c_str()) != CUDA_SUCCESS) continue;
      accepted += line;
      ++count;
    }
    CAPTURE(target, version);
    CHECK(count > 500);
    CHECK_NOTHROW(assemble(module_around(accepted, target, version), 90));
  }
}

}  // namespace
}  // namespace autosp::testing
