#include "runtime/simulator/driver/mishaps.h"

namespace autosp::sim {
namespace {

bool contains(std::string_view whole, std::string_view part) { return whole.find(part) != whole.npos; }

/// setmaxnreg.inc waits for registers from the block's pool, which the kernel expects to hold `.maxnreg` a thread.
bool starves(const Function& function) {
  const Kernel& kernel = *function.kernel;
  return kernel.trades_registers && static_cast<uint32_t>(function.registers) < kernel.max_registers;
}

}  // namespace

std::vector<Defect> defects_in(std::string_view ptx, const Settings& settings) {
  std::vector<Defect> defects = settings.defects;
  std::erase_if(defects, [&](const Defect& defect) { return !contains(ptx, defect.text); });
  return defects;
}

void check_loads(const ptx::Module& source, const std::vector<Defect>& defects) {
  for (const Defect& defect : defects) {
    for (const ptx::Function& function : source.functions) {
      if (defect.kind != Defect::Kind::load || !function.entry || !contains(function.name, defect.name)) continue;
      refuse(CUDA_ERROR_INVALID_PTX, "kernel {} cannot be assembled (AUTOSP_SIM_DEFECT)", function.name);
    }
  }
}

std::optional<Defect::Kind> defect_of(std::string_view kernel, const std::vector<Defect>& defects) {
  for (const Defect& defect : defects) {
    if (contains(kernel, defect.name)) return defect.kind;
  }
  return std::nullopt;
}

std::function<void()> mishap_at(Mishap now, const Function& function, const Settings& settings) {
  if (now == settings.stall || function.defect == Defect::Kind::hang || starves(function)) return hang;
  if (function.defect == Defect::Kind::fault) {
    return [name = function.kernel->name] {
      kernel_fault(CUDA_ERROR_ILLEGAL_ADDRESS,
                   fmt::format("an illegal address in kernel {} (AUTOSP_SIM_DEFECT)", name));
    };
  }
  if (now != settings.failure) return nullptr;
  return [now] {
    kernel_fault(CUDA_ERROR_ECC_UNCORRECTABLE,
                 fmt::format("an uncorrectable memory error at launch {} on device {} (AUTOSP_SIM_FAIL)", now.count,
                             now.device));
  };
}

}  // namespace autosp::sim
