// A thread's group of NCCL calls, from its first call until its work is done.
//
// On blocking communicators the end of the group does the work. On others it leaves a job, which only polls move on,
// and as late as NCCL might:
//
//   ncclGroupEnd            ncclInProgress
//   ncclCommGetAsyncError   ncclInProgress; nothing is on the stream yet
//   ncclCommGetAsyncError   ncclSuccess; this poll has put the calls there
#pragma once

#include "runtime/simulator/driver/joining.h"

namespace autosp::sim {

/// The work of one group.
struct Job {
  Communicators members;  ///< All that the next three lists use.
  Communicators joining, finalizing;
  std::vector<Call> calls;
  Deadline deadline;  ///< For the ranks to join.
  std::optional<Error> error;
  bool ended = false;
};

/// All of its functions but `spoil` need the scheduler's mutex.
class Group {
 public:
  void start();
  ncclResult_t end(System& system, Lock& lock);

  std::shared_ptr<Communicator> join(System& system, const ncclUniqueId& id, int ranks, int rank, bool blocking);
  void call(const Call& call);
  void finalize(const std::shared_ptr<Communicator>& communicator);

  /// Follows each of those three: outside a group, a call is a group of its own.
  ncclResult_t submit(System& system, Lock& lock);

  /// A call that fails inside a group fails all of it.
  void spoil(const Error& error);

 private:
  void check_kind(bool blocking) const;
  void add_member(const std::shared_ptr<Communicator>& communicator);

  int depth_ = 0;
  Job job_;
  std::optional<Error> refusal_;
  std::weak_ptr<Job> previous_;
};

/// Until its end, this thread is inside a call on the communicators.
class Inside {
 public:
  explicit Inside(Communicators communicators);
  Inside(const Inside&) = delete;
  Inside& operator=(const Inside&) = delete;
  ~Inside();

 private:
  Communicators communicators_;
};

/// ncclSuccess or ncclInProgress; throws the communicator's asynchronous error.
ncclResult_t poll(System& system, Communicator& communicator);

/// Refuses a communicator that is in progress, or has failed.
void check_ready(const Communicator& communicator);

/// Ends the process if another thread's call makes ncclCommAbort unsafe.
void check_can_abort(const Communicator& communicator);

/// Fails the communicator's job, for its other members too, and leaves.
void retire(System& system, Communicator& communicator, std::string_view how);

}  // namespace autosp::sim
