// Matches the ranks' calls with each other and puts them on streams.
//
// A device runs its groups of calls one after another, in the order of issue, whatever their streams and
// communicators. That is the worst that a GPU may do, so ranks that disagree on the order always deadlock here.
//
// Ranks in other processes send their calls and inputs here. So each process matches all the calls that it has a part
// in, and computes the results of its own ranks, by the same code as if it held them all.
#pragma once

#include "runtime/simulator/driver/collective.h"
#include "runtime/simulator/driver/nccl_memory.h"
#include "runtime/simulator/driver/rendezvous.h"

namespace autosp::sim {

/// What the ranks of a communicator share, within one process.
struct Clique {
  /// An exchange that some of its parts have yet to join.
  struct Open {
    std::shared_ptr<Exchange> exchange;
    std::shared_ptr<std::vector<Collective>> parts;
    std::string signature;
    int first_rank;
  };

  /// The sender and the receiver, or (-1, -1) for the collectives of all ranks.
  using Channel = std::pair<int, int>;

  /// A rank's place in an exchange. Empty if its call did not match.
  struct Joined {
    std::shared_ptr<Exchange> exchange;
    std::shared_ptr<Collective> part;
  };

  uint64_t id;
  int number;
  bool complete = false;         ///< All ranks have joined.
  std::vector<Device*> devices;  ///< By rank; null until it has joined, and for a rank of another process.
  std::map<Channel, std::deque<Open>> open;
  std::vector<std::weak_ptr<Exchange>> unfinished;
  std::map<int, std::string> left;   ///< The ranks that have gone, and how.
  std::map<int, NcclMemory> memory;  ///< By rank.
  std::set<std::pair<int, std::thread::id>>
      callers;  ///< The threads that are inside a call or a group, and on which rank.

  std::optional<Rendezvous> rendezvous;  ///< While ranks are missing.
  std::shared_ptr<Link> link;            ///< Null if all ranks are in this process.
  std::map<int, int> peer_of;            ///< For each rank of another process, the number of that process on the link.
  std::map<int, std::deque<Joined>> awaiting_input;  ///< The calls of each such rank, oldest first.

  int ranks() const { return static_cast<int>(devices.size()); }

  std::vector<int> own_ranks() const {
    std::vector<int> own;
    for (int rank = 0; rank < ranks(); ++rank) {
      if (devices[rank]) own.push_back(rank);
    }
    return own;
  }
};

struct Job;

struct Communicator {
  Device* device;
  std::shared_ptr<Clique> clique;
  int rank;
  bool blocking;
  Marker last_use;
  bool finalized = false;
  std::optional<Marker> severed_at;  ///< Where its stream meets a link that is down.

  // Only for one that does not block.
  std::shared_ptr<Job> job;    ///< Its last group, until a poll has told how that ended.
  bool polled = false;         ///< Since that group.
  std::optional<Error> error;  ///< After one, it can only be aborted.

  int ranks() const { return clique->ranks(); }
};

struct Call {
  std::shared_ptr<Communicator> communicator;
  std::shared_ptr<Stream> stream;
  Collective collective;
};

/// Issues the calls of one group, which proceed together.
void issue(System& system, const std::vector<Call>& calls);

/// Takes a message from a rank of another process.
void receive(System& system, Clique& clique, Bytes message);

/// Whatever still needs this rank can then never run. Other processes are not told.
void leave(System& system, const Communicator& communicator, std::string_view how);

}  // namespace autosp::sim
