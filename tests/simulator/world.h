// A communicator whose ranks one thread drives, each on a GPU of its own.
#pragma once

#include <functional>
#include <thread>

#include "tests/simulator/gpu.h"

namespace autosp::testing {

inline ncclResult_t state_of(ncclComm_t communicator) {
  ncclResult_t state = ncclInternalError;
  accepted(ncclCommGetAsyncError(communicator, &state));
  return state;
}

/// Polls until it is no longer in progress.
inline ncclResult_t settled(ncclComm_t communicator) {
  for (;; std::this_thread::yield()) {
    if (const ncclResult_t state = state_of(communicator); state != ncclInProgress) return state;
  }
}

inline ncclUniqueId new_id() {
  ncclUniqueId id;
  accepted(ncclGetUniqueId(&id));
  return id;
}

inline ncclResult_t init_rank(ncclComm_t& communicator, int ranks, const ncclUniqueId& id, int rank, bool blocking) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = blocking;
  return ncclCommInitRankConfig(&communicator, ranks, id, rank, &config);
}

struct World {
  struct Rank {
    ncclComm_t communicator = nullptr;
    CUstream stream = nullptr;
    float* data = nullptr;  ///< 16 times the rank's number plus one.

    ncclResult_t sum() const { return ncclAllReduce(data, data, 1, ncclFloat, ncclSum, communicator, stream); }
  };

  World(int size, bool blocking, const std::map<std::string, std::string>& settings = {})
      : machine(settings, size), ranks(size) {
    const ncclUniqueId id = new_id();
    together([&](int index) {
      machine.use(index);
      Rank& rank = ranks[index];
      ok(cuStreamCreateWithPriority(&rank.stream, CU_STREAM_NON_BLOCKING, -index));
      rank.data = reinterpret_cast<float*>(upload(std::vector<float>(16, index + 1.0F)));
      accepted(init_rank(rank.communicator, size, id, index, blocking));
    });
    machine.use(0);
  }

  /// One group with each rank's calls, which is on the streams when this returns.
  void together(const std::function<void(int)>& calls) const {
    accepted(ncclGroupStart());
    for (int index = 0; index < std::ssize(ranks); ++index) calls(index);
    if (const ncclResult_t result = ncclGroupEnd(); result != ncclInProgress) accepted(result);
    for (const Rank& rank : ranks) accepted(settled(rank.communicator));
  }

  void sum() const {
    together([&](int index) { accepted(ranks[index].sum()); });
  }

  void all_to_all() const {
    together([&](int index) {
      const Rank& rank = ranks[index];
      for (int peer = 0; peer < std::ssize(ranks); ++peer) {
        accepted(ncclSend(rank.data, 1, ncclFloat, peer, rank.communicator, rank.stream));
        accepted(ncclRecv(rank.data + 1 + peer, 1, ncclFloat, peer, rank.communicator, rank.stream));
      }
    });
  }

  Machine machine;
  std::vector<Rank> ranks;
};

}  // namespace autosp::testing
