// Which kernels and launches the settings make go wrong.
#pragma once

#include "runtime/simulator/driver/system.h"

namespace autosp::sim {

/// The planted defects whose text is in a module's PTX.
std::vector<Defect> defects_in(std::string_view ptx, const Settings& settings);

/// Refuses the module if one of its defects keeps one of its kernels from loading.
void check_loads(const ptx::Module& source, const std::vector<Defect>& defects);

/// The first of a module's defects that names the kernel.
std::optional<Defect::Kind> defect_of(std::string_view kernel, const std::vector<Defect>& defects);

/// What runs in place of this launch, if anything.
std::function<void()> mishap_at(Mishap now, const Function& function, const Settings& settings);

}  // namespace autosp::sim
