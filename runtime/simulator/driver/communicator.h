// Matches the ranks' calls with each other and puts them on streams.
//
// A device runs its groups of calls one after another, in the order of issue, whatever their streams and
// communicators. That is the worst that a GPU may do, so ranks that disagree on the order always deadlock here.
#pragma once

#include "runtime/simulator/driver/collective.h"

namespace autosp::sim {

/// What the ranks of a communicator share.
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

  int number;
  std::vector<Device*> devices;  ///< By rank; null until it has joined.
  std::map<Channel, std::deque<Open>> open;
  std::vector<std::weak_ptr<Exchange>> unfinished;
  std::map<int, std::string> left;  ///< The ranks that have gone, and how.
};

struct Communicator {
  Device* device;
  std::shared_ptr<Clique> clique;
  int rank;
  Marker last_use;

  int ranks() const { return static_cast<int>(clique->devices.size()); }
};

struct Call {
  std::shared_ptr<Communicator> communicator;
  std::shared_ptr<Stream> stream;
  Collective collective;
};

/// Issues the calls of one group, which proceed together.
void issue(System& system, const std::vector<Call>& calls);

/// Whatever still needs this rank can then never run.
void leave(System& system, const Communicator& communicator, std::string_view how);

}  // namespace autosp::sim
