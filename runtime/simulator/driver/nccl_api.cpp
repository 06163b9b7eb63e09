// Entry points: NCCL.

#include <type_traits>

#include "runtime/simulator/driver/group.h"

using namespace autosp::sim;

namespace {

using Kind = Collective::Kind;

// The release that came with CUDA 12.0. Calls added after it, such as ncclAlltoAll, are not exported.
constexpr int kVersion = NCCL_VERSION(2, 16, 2);

// What NCCL_CONFIG_INITIALIZER puts in a configuration.
constexpr unsigned kConfigMagic = 0xcafebeef;

thread_local Group group;

/// `body` may return a status.
template <class Body>
ncclResult_t nccl_call(Body body) {
  try {
    System& system = System::instance();
    Lock lock(system.mutex);
    if constexpr (std::is_void_v<decltype(body(system, lock))>) {
      body(system, lock);
      return ncclSuccess;
    } else {
      return body(system, lock);
    }
  } catch (...) {
    const Error& error = remember_exception();
    group.spoil(error);
    return error.nccl;
  }
}

std::shared_ptr<Communicator> communicator_of(System& system, ncclComm_t handle) {
  if (system.freed_communicators.contains(handle)) {
    misuse("a communicator is used after ncclCommDestroy or ncclCommAbort has freed it");
  }
  return system.communicators.at(handle);
}

std::shared_ptr<Communicator> ready_communicator(System& system, ncclComm_t handle) {
  std::shared_ptr<Communicator> communicator = communicator_of(system, handle);
  check_ready(*communicator);
  return communicator;
}

/// Runs `add`, which gives this thread's group some work on the communicator.
template <class Add>
ncclResult_t add_to_group(ncclComm_t handle, Add add) {
  return nccl_call([&](System& system, Lock& lock) {
    const std::shared_ptr<Communicator> communicator = communicator_of(system, handle);
    try {
      check_ready(*communicator);
      add(system, communicator);
    } catch (const Error& error) {
      if (!communicator->blocking && !communicator->error) communicator->error = error;
      throw;
    }
    return group.submit(system, lock);
  });
}

ncclResult_t request(Collective collective, ncclComm_t handle, CUstream stream) {
  return add_to_group(handle, [&](System& system, const std::shared_ptr<Communicator>& communicator) {
    Device& device = *communicator->device;
    device.check();
    if (!communicator->clique->complete) {
      refuse(ncclInvalidUsage, "the communicator is not ready: some ranks have not joined it");
    }
    if (communicator->finalized) refuse(ncclInvalidUsage, "the communicator is used after ncclCommFinalize");
    collective.bind(system, device, communicator->rank, communicator->ranks());
    group.call({communicator, system.stream(stream, device), collective});
  });
}

bool is_blocking(const ncclConfig_t* config) {
  if (!config) return true;
  if (config->magic != kConfigMagic)
    refuse(ncclInvalidArgument, "the configuration is not from NCCL_CONFIG_INITIALIZER");
  // Later releases also take the initializer's "undefined".
  if (config->blocking != 0 && config->blocking != 1) {
    refuse(ncclInvalidArgument, "the configuration's `blocking` is {}, but must be 0 or 1", config->blocking);
  }
  return config->blocking == 1;
}

void free_communicator(System& system, ncclComm_t handle, std::string_view how) {
  retire(system, *system.communicators.at(handle), how);
  system.communicators.erase(handle);
  system.freed_communicators.insert(handle);
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  return nccl_call([&](System&, Lock&) { required(version) = kVersion; });
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  return nccl_call([&](System&, Lock&) { required(id) = new_unique_id(); });
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* handle, int ranks, ncclUniqueId id, int rank, ncclConfig_t* config) {
  return nccl_call([&](System& system, Lock& lock) {
    required(handle) = nullptr;
    *handle = system.communicators.add(group.join(system, id, ranks, rank, is_blocking(config)));
    return group.submit(system, lock);
  });
}

ncclResult_t ncclCommInitRank(ncclComm_t* handle, int ranks, ncclUniqueId id, int rank) {
  return ncclCommInitRankConfig(handle, ranks, id, rank, nullptr);
}

ncclResult_t ncclCommFinalize(ncclComm_t handle) {
  if (!handle) return ncclSuccess;
  return add_to_group(handle, [](System&, const std::shared_ptr<Communicator>& communicator) {
    if (communicator->finalized) refuse(ncclInvalidArgument, "ncclCommFinalize is called twice");
    group.finalize(communicator);
  });
}

// It blocks on either kind of communicator.
ncclResult_t ncclCommDestroy(ncclComm_t handle) {
  return nccl_call([&](System& system, Lock& lock) {
    if (!handle) return;
    const std::shared_ptr<Communicator> communicator = ready_communicator(system, handle);
    const Inside inside({communicator});
    system.wait(*communicator->device, {communicator->last_use}, lock);
    free_communicator(system, handle, "ncclCommDestroy");
  });
}

ncclResult_t ncclCommAbort(ncclComm_t handle) {
  return nccl_call([&](System& system, Lock& lock) {
    if (!handle) return;
    check_can_abort(*communicator_of(system, handle));
    if (system.settings.abort_hangs) {
      lock.unlock();
      hang();
    }
    free_communicator(system, handle, "ncclCommAbort");
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t* result) {
  return nccl_call([&](System& system, Lock&) {
    ncclResult_t& state = required(result);
    const std::shared_ptr<Communicator> communicator = communicator_of(system, handle);
    try {
      state = poll(system, *communicator);
    } catch (const Error&) {
      state = remember_exception().nccl;
    }
  });
}

ncclResult_t ncclCommCount(ncclComm_t handle, int* count) {
  return nccl_call([&](System& system, Lock&) { required(count) = ready_communicator(system, handle)->ranks(); });
}

ncclResult_t ncclCommUserRank(ncclComm_t handle, int* rank) {
  return nccl_call([&](System& system, Lock&) { required(rank) = ready_communicator(system, handle)->rank; });
}

ncclResult_t ncclGroupStart() {
  return nccl_call([](System&, Lock&) { group.start(); });
}

ncclResult_t ncclGroupEnd() {
  return nccl_call([](System& system, Lock& lock) { return group.end(system, lock); });
}

ncclResult_t ncclSend(const void* input, size_t count, ncclDataType_t type, int peer, ncclComm_t handle,
                      cudaStream_t stream) {
  return request({Kind::send, input, nullptr, count, type, ncclSum, peer}, handle, stream);
}

ncclResult_t ncclRecv(void* output, size_t count, ncclDataType_t type, int peer, ncclComm_t handle,
                      cudaStream_t stream) {
  return request({Kind::receive, nullptr, output, count, type, ncclSum, peer}, handle, stream);
}

ncclResult_t ncclAllReduce(const void* input, void* output, size_t count, ncclDataType_t type, ncclRedOp_t reduction,
                           ncclComm_t handle, cudaStream_t stream) {
  return request({Kind::all_reduce, input, output, count, type, reduction}, handle, stream);
}

ncclResult_t ncclAllGather(const void* input, void* output, size_t count, ncclDataType_t type, ncclComm_t handle,
                           cudaStream_t stream) {
  return request({Kind::all_gather, input, output, count, type}, handle, stream);
}

ncclResult_t ncclReduceScatter(const void* input, void* output, size_t count, ncclDataType_t type,
                               ncclRedOp_t reduction, ncclComm_t handle, cudaStream_t stream) {
  return request({Kind::reduce_scatter, input, output, count, type, reduction}, handle, stream);
}

ncclResult_t ncclBroadcast(const void* input, void* output, size_t count, ncclDataType_t type, int root,
                           ncclComm_t handle, cudaStream_t stream) {
  return request({Kind::broadcast, input, output, count, type, ncclSum, root}, handle, stream);
}

ncclResult_t ncclReduce(const void* input, void* output, size_t count, ncclDataType_t type, ncclRedOp_t reduction,
                        int root, ncclComm_t handle, cudaStream_t stream) {
  return request({Kind::reduce, input, output, count, type, reduction, root}, handle, stream);
}
