// Entry points: NCCL, for ranks that are threads of this process.

#include <algorithm>
#include <cstring>

#include "runtime/simulator/driver/communicator.h"

using namespace autosp::sim;

namespace {

using Kind = Collective::Kind;

// The release that came with CUDA 12.0. Calls added after it, such as ncclAlltoAll, are not exported.
constexpr int kVersion = NCCL_VERSION(2, 16, 2);

/// What a thread has asked for since its outermost ncclGroupStart.
struct Group {
  int depth = 0;
  std::vector<Call> calls;
  std::vector<std::shared_ptr<Communicator>> joining;
  std::optional<Error> error;
};

thread_local Group group;

/// By unique id, until all ranks have joined.
std::map<uint64_t, std::shared_ptr<Clique>>& forming() {
  static auto& cliques = *new std::map<uint64_t, std::shared_ptr<Clique>>;
  return cliques;
}

template <class Body>
ncclResult_t nccl_call(Body body) {
  try {
    System& system = System::instance();
    Lock lock(system.mutex);
    body(system, lock);
    return ncclSuccess;
  } catch (...) {
    const Error& error = remember_exception();
    if (group.depth > 0 && !group.error) group.error = error;
    return error.nccl;
  }
}

void await_ranks(System& system, const Communicator& communicator, Lock& lock) {
  const Clique& clique = *communicator.clique;
  const auto missing = [&] { return std::ranges::find(clique.devices, nullptr); };
  const auto settled = [&] { return missing() == clique.devices.end() || !clique.left.empty(); };
  if (!system.changed.wait_for(lock, system.settings.timeout, settled)) {
    refuse(ncclRemoteError, "deadlock: rank {} has not called ncclCommInitRank after {} s (AUTOSP_SIM_TIMEOUT)",
           missing() - clique.devices.begin(), system.settings.timeout.count());
  }
  if (missing() != clique.devices.end()) refuse(ncclRemoteError, "{}", clique.left.begin()->second);
}

/// Outside a group, each call is a group of its own.
void end_group(System& system, Lock& lock) {
  if (group.depth > 0) return;
  const Group ended = std::exchange(group, {});
  if (ended.error) throw Error(*ended.error);
  for (const auto& communicator : ended.joining) await_ranks(system, *communicator, lock);
  issue(system, ended.calls);
}

ncclResult_t request(Collective collective, ncclComm_t handle, CUstream stream) {
  return nccl_call([&](System& system, Lock& lock) {
    const std::shared_ptr<Communicator> communicator = system.communicators.at(handle);
    Device& device = *communicator->device;
    device.check();
    if (std::ranges::count(communicator->clique->devices, nullptr) > 0) {
      refuse(ncclInvalidUsage, "the communicator is not ready: some ranks have not joined it");
    }
    collective.bind(system, device, communicator->rank, communicator->ranks());
    group.calls.push_back({communicator, system.stream(stream, device), collective});
    end_group(system, lock);
  });
}

void take_rank(System& system, Clique& clique, Device& device, int ranks, int rank) {
  if (rank < 0 || rank >= ranks || ranks > kMostDevices)
    refuse(ncclInvalidArgument, "there is no rank {} among {}", rank, ranks);
  if (clique.devices.empty()) clique.devices.resize(ranks);
  if (std::ssize(clique.devices) != ranks) {
    refuse(ncclInvalidUsage, "mismatch: rank {} says there are {} ranks, another said {}", rank, ranks,
           clique.devices.size());
  }
  if (clique.devices[rank]) refuse(ncclInvalidUsage, "rank {} has joined twice", rank);
  if (std::ranges::count(clique.devices, &device) > 0)
    refuse(ncclInvalidUsage, "two ranks are on device {}", device.ordinal);
  system.check_no_peer_waits(device, "creating a communicator");
  clique.devices[rank] = &device;
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  return nccl_call([&](System&, Lock&) { required(version) = kVersion; });
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  return nccl_call([&](System&, Lock&) {
    static uint64_t count = 0;
    required(id) = {};
    std::memcpy(id->internal, &++count, sizeof count);
    forming()[count] = std::make_shared<Clique>(Clique{static_cast<int>(count)});
  });
}

ncclResult_t ncclCommInitRank(ncclComm_t* handle, int ranks, ncclUniqueId id, int rank) {
  return nccl_call([&](System& system, Lock& lock) {
    uint64_t number = 0;
    std::memcpy(&number, id.internal, sizeof number);
    if (!forming().contains(number)) refuse(ncclInvalidArgument, "the id is not from ncclGetUniqueId, or is used up");
    const std::shared_ptr<Clique> clique = forming()[number];
    system.changed.notify_all();
    try {
      required(handle);
      take_rank(system, *clique, system.current(), ranks, rank);
    } catch (const Error& error) {
      clique->left[rank] = fmt::format("rank {} failed to join: {}", rank, error.what());
      throw;
    }
    if (std::ranges::count(clique->devices, nullptr) == 0) forming().erase(number);
    group.joining.push_back(std::make_shared<Communicator>(Communicator{clique->devices[rank], clique, rank}));
    *handle = system.communicators.add(group.joining.back());
    end_group(system, lock);
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t handle) {
  return nccl_call([&](System& system, Lock& lock) {
    if (!handle) return;
    const std::shared_ptr<Communicator> communicator = system.communicators.at(handle);
    system.wait(*communicator->device, {communicator->last_use}, lock);
    system.communicators.erase(handle);
    leave(system, *communicator, "ncclCommDestroy");
  });
}

ncclResult_t ncclCommAbort(ncclComm_t handle) {
  return nccl_call([&](System& system, Lock&) {
    if (!handle) return;
    leave(system, *system.communicators.at(handle), "ncclCommAbort");
    system.communicators.erase(handle);
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t* result) {
  return nccl_call([&](System& system, Lock&) {
    ncclResult_t& state = required(result) = ncclSuccess;
    const Device& device = *system.communicators.at(handle)->device;
    try {
      device.check();
    } catch (const Error&) {
      state = remember_exception().nccl;
    }
  });
}

ncclResult_t ncclCommCount(ncclComm_t handle, int* count) {
  return nccl_call([&](System& system, Lock&) { required(count) = system.communicators.at(handle)->ranks(); });
}

ncclResult_t ncclCommUserRank(ncclComm_t handle, int* rank) {
  return nccl_call([&](System& system, Lock&) { required(rank) = system.communicators.at(handle)->rank; });
}

ncclResult_t ncclGroupStart() {
  ++group.depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  return nccl_call([](System& system, Lock& lock) {
    if (group.depth == 0) refuse(ncclInvalidUsage, "ncclGroupEnd without ncclGroupStart");
    --group.depth;
    end_group(system, lock);
  });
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
