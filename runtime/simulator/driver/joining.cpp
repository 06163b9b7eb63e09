#include "runtime/simulator/driver/joining.h"

#include <algorithm>
#include <cstring>

#include "runtime/simulator/driver/trace.h"

namespace autosp::sim {
namespace {

/// What an ncclUniqueId holds.
struct Id {
  uint64_t magic;
  uint64_t unique;
  uint64_t number;  ///< Names the communicator in reports.
};

constexpr uint64_t kMagic = 0x6175746f73700001;  // Changes with the format of the messages between processes.

/// By unique id. Null once all ranks have joined.
std::map<uint64_t, std::shared_ptr<Clique>>& forming() {
  static auto& cliques = *new std::map<uint64_t, std::shared_ptr<Clique>>;
  return cliques;
}

void seat(System& system, Clique& clique, Device& device, int ranks, int rank) {
  if (rank < 0 || rank >= ranks || ranks > kMostDevices)
    refuse(ncclInvalidArgument, "there is no rank {} among {}", rank, ranks);
  if (clique.devices.empty()) clique.devices.resize(ranks);
  if (clique.ranks() != ranks) {
    refuse(ncclInvalidUsage, "mismatch: rank {} says there are {} ranks, another said {}", rank, ranks, clique.ranks());
  }
  if (clique.devices[rank]) refuse(ncclInvalidUsage, "rank {} has joined twice", rank);
  if (std::ranges::count(clique.devices, &device) > 0)
    refuse(ncclInvalidUsage, "two ranks are on device {}", device.ordinal);
  system.check_no_peer_waits(device, "creating a communicator");
  if (ranks > 1) clique.memory[rank].start(system, device);
  clique.devices[rank] = &device;
}

void end_rendezvous(Clique& clique, const std::string& failure = "") {
  if (clique.rendezvous) clique.rendezvous->leave(failure);
  clique.rendezvous.reset();
}

void complete(Clique& clique) {
  clique.complete = true;
  end_rendezvous(clique);
  forming()[clique.id] = nullptr;
}

/// Looks once for the ranks that this process lacks, which may yet be threads of its own.
void look_for_ranks(System& system, const std::shared_ptr<Clique>& clique) {
  if (!clique->left.empty()) refuse(ncclRemoteError, "{}", clique->left.begin()->second);
  if (!clique->rendezvous) clique->rendezvous.emplace(clique->id, clique->ranks());
  if (!clique->rendezvous->attend(clique->own_ranks())) return;
  clique->link = clique->rendezvous->link;
  clique->peer_of = clique->rendezvous->peer_of;
  clique->link->start(system, [&system, weak = std::weak_ptr(clique)](Bytes message) {
    if (const std::shared_ptr<Clique> alive = weak.lock()) receive(system, *alive, std::move(message));
  });
  complete(*clique);
  system.changed.notify_all();
}

}  // namespace

ncclUniqueId new_unique_id() {
  static uint64_t count = 0;
  const Id id{kMagic, unique_number(), ++count};
  ncclUniqueId result{};
  std::memcpy(result.internal, &id, sizeof id);
  return result;
}

std::shared_ptr<Communicator> take_rank(System& system, const ncclUniqueId& unique_id, int ranks, int rank,
                                        bool blocking) {
  Id id{};
  std::memcpy(&id, unique_id.internal, sizeof id);
  if (id.magic == kMagic && !forming().contains(id.unique)) {
    forming()[id.unique] = std::make_shared<Clique>(Clique{id.unique, static_cast<int>(id.number)});
  }
  const std::shared_ptr<Clique> clique = id.magic == kMagic ? forming()[id.unique] : nullptr;
  if (!clique) refuse(ncclInvalidArgument, "the id is not from ncclGetUniqueId, or is used up");
  system.changed.notify_all();
  try {
    seat(system, *clique, system.current(), ranks, rank);
  } catch (const Error& error) {
    clique->left[rank] = fmt::format("rank {} failed to join: {}", rank, error.what());
    throw;
  }
  if (std::ranges::count(clique->devices, nullptr) == 0) complete(*clique);
  trace_communicator(system.settings, clique->devices[rank]->ordinal, ranks, blocking);
  return std::make_shared<Communicator>(Communicator{clique->devices[rank], clique, rank, blocking});
}

bool find_ranks(System& system, const Communicators& communicators, Deadline deadline) {
  const Clique* incomplete = nullptr;
  for (const auto& communicator : communicators) {
    if (!communicator->clique->complete) look_for_ranks(system, communicator->clique);
    if (!communicator->clique->complete) incomplete = communicator->clique.get();
  }
  if (!incomplete || std::chrono::steady_clock::now() < deadline) return !incomplete;
  const int rank = incomplete->rendezvous->missing();
  refuse(ncclRemoteError, "deadlock: {} after {} s (AUTOSP_SIM_TIMEOUT)",
         rank < 0 ? "another process is still in ncclCommInitRank"
                  : fmt::format("rank {} has not called ncclCommInitRank", rank),
         system.settings.timeout.count());
}

void give_up_joining(System& system, const Communicators& communicators, const std::string& cause) {
  for (const auto& communicator : communicators) {
    Clique& clique = *communicator->clique;
    if (clique.complete) continue;
    clique.left.emplace(communicator->rank, cause);
    clique.memory[communicator->rank].free(system);
    end_rendezvous(clique, cause);
  }
}

}  // namespace autosp::sim
