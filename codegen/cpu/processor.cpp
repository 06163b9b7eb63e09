#include "codegen/cpu/processor.h"

#include <set>

#include <fmt/format.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/TargetParser/Host.h>

namespace autosp::codegen {
namespace {

Processor detect() {
  const std::string triple = llvm::sys::getProcessTriple();
  std::set<std::string> features;
  for (const auto& feature : llvm::sys::getHostCPUFeatures()) {
    features.insert((feature.getValue() ? "+" : "-") + feature.getKey().str());
  }
  const Simd simd = triple.starts_with("aarch64")   ? kNeon
                    : features.contains("+avx512f") ? kAvx512
                    : features.contains("+avx")     ? kAvx2
                                                    : kSse;
  return {triple, llvm::sys::getHostCPUName().str(), fmt::format("{}", fmt::join(features, ",")), simd};
}

}  // namespace

const Processor& host_processor() {
  static const Processor host = detect();
  return host;
}

}  // namespace autosp::codegen
