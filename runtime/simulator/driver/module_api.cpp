// Entry points: modules, functions and launches.

#include <fstream>
#include <span>

#include "runtime/simulator/driver/mishaps.h"
#include "runtime/simulator/driver/system.h"
#include "runtime/simulator/machine/cluster.h"

using namespace autosp::sim;

namespace {

Module load_text(System& system, const char* text, const std::vector<Defect>& defects, const Device& device,
                 Lock& lock) {
  const Architecture architecture = system.settings.architecture;
  const int ordinal = device.ordinal;
  lock.unlock();  // Ranks load their modules at the same time.
  try {
    const ptx::Module source = ptx::parse(text);
    const auto [sm, exact] = source.target;
    if (exact ? sm != architecture.sm : sm > architecture.sm) {
      refuse(CUDA_ERROR_NO_BINARY_FOR_GPU, "PTX for sm_{}{} does not run on {}", sm, exact ? "a" : "",
             architecture.name);
    }
    check_loads(source, defects);
    Module module = load(source, system.memory, ordinal);
    lock.lock();
    return module;
  } catch (const ptx::Error& error) {
    throw Error(CUDA_ERROR_INVALID_PTX, error.what());
  }
}

/// A log option's buffer is at `buffer`, and its size, which becomes the length of the log, at `size`.
void write_log(std::span<const CUjit_option> options, void** values, CUjit_option buffer, CUjit_option size,
               std::string_view text) {
  const size_t buffer_at = std::ranges::find(options, buffer) - options.begin();
  const size_t size_at = std::ranges::find(options, size) - options.begin();
  if (buffer_at == options.size() || size_at == options.size()) return;
  const auto room = static_cast<uint32_t>(reinterpret_cast<uintptr_t>(values[size_at]));
  auto* log = static_cast<char*>(values[buffer_at]);
  if (!log || room == 0) return;
  const size_t length = text.copy(log, room - 1);
  log[length] = '\0';
  values[size_at] = reinterpret_cast<void*>(length);
}

CUresult code_of(FaultKind kind) {
  switch (kind) {
    case FaultKind::out_of_bounds: return CUDA_ERROR_ILLEGAL_ADDRESS;
    case FaultKind::misaligned: return CUDA_ERROR_MISALIGNED_ADDRESS;
    case FaultKind::illegal_instruction: return CUDA_ERROR_ILLEGAL_INSTRUCTION;
    case FaultKind::deadlock: return CUDA_ERROR_LAUNCH_TIMEOUT;
    case FaultKind::assertion: return CUDA_ERROR_ASSERT;
    default: return CUDA_ERROR_LAUNCH_FAILED;
  }
}

/// Only an assembler knows. Without `.maxnreg`, this is what the PTX declares, as far as the largest block allows.
int registers_of(const Kernel& kernel, const Settings& settings) {
  const uint32_t room = kRegisters / std::max<uint32_t>(kernel.max_threads, kLanes) / 8 * 8;
  const uint32_t guess = std::clamp(kernel.narrow_rows + 2 * kernel.wide_rows, 16U, room);
  return std::min<uint32_t>(kernel.max_registers > 0 ? kernel.max_registers : guess, settings.most_registers);
}

void check_shape(const Launch& launch, const Function& function) {
  const Kernel& kernel = *launch.kernel;
  const auto check_extents = [&](const char* what, const Dim3& size, const Dim3& largest) {
    for (int axis = 0; axis < 3; ++axis) {
      if (size[axis] >= 1 && size[axis] <= largest[axis]) continue;
      refuse(CUDA_ERROR_INVALID_VALUE, "kernel {}: {} {} is {}, but must be from 1 to {}", kernel.name, what,
             "xyz"[axis], size[axis], largest[axis]);
    }
  };
  check_extents("grid", launch.grid, kLargestGrid);
  check_extents("block", launch.block, kLargestBlock);
  if (volume(launch.block) > kernel.max_threads || kernel.required_block.value_or(launch.block) != launch.block) {
    refuse(CUDA_ERROR_INVALID_VALUE, "kernel {}: a block of {} x {} x {} threads breaks its bound of {} {}",
           kernel.name, launch.block[0], launch.block[1], launch.block[2],
           kernel.required_block ? "exactly" : "at most", kernel.max_threads);
  }
  // Any other kernel may need fewer registers than it is said to have.
  if (kernel.trades_registers && volume(launch.block) * function.registers > kRegisters) {
    refuse(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "kernel {}: {} threads of {} registers are over the {} of a block",
           kernel.name, volume(launch.block), function.registers, kRegisters);
  }
  if (launch.dynamic_shared_bytes > static_cast<uint32_t>(function.max_dynamic_shared_bytes)) {
    refuse(CUDA_ERROR_INVALID_VALUE,
           "kernel {}: {} bytes of dynamic shared memory are over its limit of {}, which cuFuncSetAttribute raises",
           kernel.name, launch.dynamic_shared_bytes, function.max_dynamic_shared_bytes);
  }
}

/// `asked` is the size that the launch gives, if it does.
Dim3 cluster_of(const Kernel& kernel, const Dim3& grid, const std::optional<Dim3>& asked, int sm) {
  const Dim3 size = asked.value_or(kernel.required_cluster.value_or(Dim3{1, 1, 1}));
  const auto need = [&](bool holds, const std::string& rule) {
    if (holds) return;
    refuse(CUDA_ERROR_INVALID_CLUSTER_SIZE, "kernel {}: a cluster of {} x {} x {} blocks must {}", kernel.name, size[0],
           size[1], size[2], rule);
  };
  if (!asked && !kernel.required_cluster && !kernel.explicit_cluster) return size;
  need(asked || kernel.required_cluster, "be asked for, since the kernel is .explicitcluster");
  need(sm >= 90 || size == Dim3{1, 1, 1}, "run on sm_90 or later");
  need(size == kernel.required_cluster.value_or(size), "be that of .reqnctapercluster");
  for (int axis = 0; axis < 3; ++axis) {
    need(size[axis] > 0 && grid[axis] % size[axis] == 0, "divide the grid " + coordinates(grid));
  }
  need(std::max<uint64_t>(volume(size), std::ranges::max(size)) <= kernel.max_cluster_blocks,
       fmt::format("have at most {}", kernel.max_cluster_blocks));
  return size;
}

/// The one attribute that the simulator acts on.
std::optional<Dim3> cluster_attribute(const CUlaunchConfig& config) {
  std::optional<Dim3> size;
  if (config.numAttrs > 0) required(config.attrs);
  for (const CUlaunchAttribute& attribute : std::span(config.attrs, config.numAttrs)) {
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) {
      size = {attribute.value.clusterDim.x, attribute.value.clusterDim.y, attribute.value.clusterDim.z};
    } else if (attribute.id != CU_LAUNCH_ATTRIBUTE_IGNORE &&
               attribute.id != CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE) {
      refuse(CUDA_ERROR_NOT_SUPPORTED, "the simulator has no launch attribute {}", static_cast<int>(attribute.id));
    }
  }
  return size;
}

/// For a kernel that will not run. A parameter is a pointer if it is declared as one, or looks like a device address.
void check_pointers(const Launch& launch, const GlobalMemory& memory) {
  for (size_t i = 0; i < launch.kernel->parameters.size(); ++i) {
    const Parameter& parameter = launch.kernel->parameters[i];
    uint64_t address = 0;
    if (parameter.size != sizeof address) continue;
    std::memcpy(&address, &launch.parameters[parameter.offset], sizeof address);
    if (!parameter.global_pointer && !is_device_address(address)) continue;
    const std::shared_ptr<Allocation> allocation = memory.find(address);
    if (allocation && (allocation->owner() == launch.device || allocation->owner() == kHost)) continue;
    refuse(CUDA_ERROR_INVALID_VALUE, "kernel {}: parameter {} points out of bounds: {}", launch.kernel->name, i,
           memory.describe(address, 1, launch.device));
  }
}

std::vector<std::byte> gather_parameters(const Kernel& kernel, void** pointers, void** extra) {
  std::vector<std::byte> bytes(kernel.parameter_bytes);
  if (pointers && extra) refuse(CUDA_ERROR_INVALID_VALUE, "kernel {}: the parameters are given twice", kernel.name);
  if (bytes.empty()) return bytes;
  if (!extra) {
    for (size_t i = 0; i < kernel.parameters.size(); ++i) {
      if (!pointers || !pointers[i])
        refuse(CUDA_ERROR_INVALID_VALUE, "kernel {}: parameter {} is missing", kernel.name, i);
      std::memcpy(bytes.data() + kernel.parameters[i].offset, pointers[i], kernel.parameters[i].size);
    }
    return bytes;
  }
  const void* packed = nullptr;
  size_t size = 0;
  for (; extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) packed = extra[1];
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE) size = required(static_cast<size_t*>(extra[1]));
  }
  if (!packed || size != bytes.size()) {
    refuse(CUDA_ERROR_INVALID_VALUE, "kernel {} takes {} bytes of parameters, not {}", kernel.name, bytes.size(), size);
  }
  std::memcpy(bytes.data(), packed, size);
  return bytes;
}

void run_and_count(const Launch& launch, const GlobalMemory& memory, const std::string& file) {
  Counters counters(*launch.kernel);
  run(launch, memory, &counters);
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (!(std::ofstream(file, std::ios::app) << counters.to_json(launch) << '\n' << std::flush)) {
    refuse(CUDA_ERROR_OPERATING_SYSTEM, "the counters cannot be written to {}", file);
  }
}

}  // namespace

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return driver_call([&](System& system, Lock& lock) {
    CUmodule& result = required(module);
    Device& device = system.current();
    system.check_no_peer_waits(device, "loading a module");
    const char* text = &required(static_cast<const char*>(image));
    const std::vector<Defect> defects = defects_in(text, system.settings);
    Module loaded = load_text(system, text, defects, device, lock);
    result = system.modules.add(std::make_shared<LoadedModule>(LoadedModule{&device, std::move(loaded), defects}));
  });
}

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned count, CUjit_option* options, void** values) {
  if (count > 0 && (!options || !values)) return CUDA_ERROR_INVALID_VALUE;
  const CUresult result = cuModuleLoadData(module, image);
  write_log({options, count}, values, CU_JIT_INFO_LOG_BUFFER, CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES, "");
  write_log({options, count}, values, CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
            result == CUDA_SUCCESS ? "" : last_error_text());
  return result;
}

CUresult cuModuleUnload(CUmodule handle) {
  return driver_call([&](System& system, Lock& lock) {
    Device& device = system.current();
    const std::shared_ptr<LoadedModule> loaded = system.modules.at(handle, device);
    system.wait_for_all(device, lock);
    for (const auto& [name, function] : loaded->functions) system.functions.erase(function);
    if (loaded->module.storage) system.memory.free(loaded->module.storage->address());
    system.modules.erase(handle);
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule handle, const char* name) {
  return driver_call([&](System& system) {
    Device& device = system.current();
    const std::shared_ptr<LoadedModule> loaded = system.modules.at(handle, device);
    const auto kernel = loaded->module.kernels.find(&required(name));
    if (kernel == loaded->module.kernels.end()) refuse(CUDA_ERROR_NOT_FOUND, "the module has no kernel {}", name);
    if (!loaded->functions.contains(name)) {
      system.check_no_peer_waits(device, "loading a function");  // Drivers load lazily, at this call.
      const int room = std::max(kDefaultSharedBytes - static_cast<int>(kernel->second->static_shared_bytes), 0);
      loaded->functions[name] = system.functions.add(std::make_shared<Function>(
          Function{&device, kernel->second, room, registers_of(*kernel->second, system.settings),
                   defect_of(name, loaded->defects)}));
    }
    required(function) = loaded->functions[name];
  });
}

CUresult cuModuleGetGlobal(CUdeviceptr* address, size_t* size, CUmodule handle, const char* name) {
  return driver_call([&](System& system) {
    const Module& module = system.modules.at(handle, system.current())->module;
    const auto variable = module.variables.find(&required(name));
    if (variable == module.variables.end()) refuse(CUDA_ERROR_NOT_FOUND, "the module has no variable {}", name);
    if (address) *address = module.storage->address() + variable->second.offset;
    if (size) *size = variable->second.size;
  });
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute, int value) {
  return driver_call([&](System& system) {
    Function& function = *system.functions.at(handle, system.current());
    if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT && value >= -1 && value <= 100) return;
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) {
      refuse(CUDA_ERROR_INVALID_VALUE, "function attribute {} cannot be set to {}", static_cast<int>(attribute), value);
    }
    const Architecture& architecture = system.settings.architecture;
    const uint32_t fixed = function.kernel->static_shared_bytes;
    if (value < 0 || int64_t{value} + fixed > architecture.shared_kib * 1024) {
      refuse(CUDA_ERROR_INVALID_VALUE,
             "kernel {}: {} dynamic and {} static bytes of shared memory are over the {} KiB of {}",
             function.kernel->name, value, fixed, architecture.shared_kib, architecture.name);
    }
    function.max_dynamic_shared_bytes = value;
  });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction handle) {
  return driver_call([&](System& system) {
    int& result = required(value);
    const Function& function = *system.functions.at(handle, system.current());
    switch (attribute) {
      case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: result = function.kernel->max_threads; break;
      case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: result = function.kernel->static_shared_bytes; break;
      case CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES: result = function.kernel->constant_bytes; break;
      case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: result = function.kernel->local_bytes; break;
      case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: result = function.max_dynamic_shared_bytes; break;
      case CU_FUNC_ATTRIBUTE_BINARY_VERSION: result = system.settings.architecture.sm; break;
      case CU_FUNC_ATTRIBUTE_NUM_REGS: result = function.registers; break;
      default:
        refuse(CUDA_ERROR_NOT_SUPPORTED, "the simulator has no function attribute {}", static_cast<int>(attribute));
    }
  });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* given, CUfunction handle, void** parameters, void** extra) {
  return driver_call([&](System& system) {
    Device& device = system.current();
    const CUlaunchConfig& config = required(given);
    const Function& function = *system.functions.at(handle, device);
    CUstream stream = config.hStream;
    Launch launch{.kernel = function.kernel,
                  .grid = {config.gridDimX, config.gridDimY, config.gridDimZ},
                  .block = {config.blockDimX, config.blockDimY, config.blockDimZ},
                  .dynamic_shared_bytes = config.sharedMemBytes,
                  .parameters = gather_parameters(*function.kernel, parameters, extra),
                  .device = device.ordinal,
                  .sm = system.settings.architecture.sm,
                  .reversed = system.settings.seed % 2 == 1,
                  .fences = system.settings.fences,
                  .global_races = system.settings.global_races,
                  .wrong = function.defect == Defect::Kind::wrong};
    check_shape(launch, function);
    launch.cluster = cluster_of(*launch.kernel, launch.grid, cluster_attribute(config), launch.sm);
    if (std::function<void()> mishap = mishap_at({device.ordinal, ++device.launches}, function, system.settings)) {
      system.enqueue(system.stream(stream, device), {.work = std::move(mishap)});
      return;
    }
    if (system.settings.dry_run) {
      check_pointers(launch, system.memory);
      system.enqueue(system.stream(stream, device), {});
      return;
    }
    auto work = [launch = std::move(launch), &memory = system.memory, file = system.settings.counters_file] {
      try {
        file.empty() ? run(launch, memory, nullptr) : run_and_count(launch, memory, file);
      } catch (const Fault& fault) {
        kernel_fault(code_of(fault.kind), fault.what());
      }
    };
    system.enqueue(system.stream(stream, device), {.work = std::move(work)});
  });
}

CUresult cuLaunchKernel(CUfunction handle, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void** parameters,
                        void** extra) {
  const CUlaunchConfig config{grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream};
  return cuLaunchKernelEx(&config, handle, parameters, extra);
}
