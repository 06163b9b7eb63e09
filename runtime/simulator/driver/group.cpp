#include "runtime/simulator/driver/group.h"

#include <algorithm>
#include <utility>

namespace autosp::sim {
namespace {

constexpr std::chrono::milliseconds kJoinInterval{2};

void enter(const Communicator& communicator) {
  communicator.clique->callers.emplace(communicator.rank, std::this_thread::get_id());
}

/// Drops the job's references, since its communicators refer to it too.
void close(Job& job) { job = {.error = job.error, .ended = true}; }

void fail(System& system, Job& job, const Error& error) {
  give_up_joining(system, job.joining, error.what());
  job.error = error;
  close(job);
}

/// Does what can be done without waiting.
void advance(System& system, Job& job) {
  try {
    if (job.error) throw Error(*job.error);
    if (!find_ranks(system, job.joining, job.deadline)) return;
    issue(system, std::exchange(job.calls, {}));
    for (const auto& communicator : job.finalizing) {
      communicator->device->check();
      system.want(communicator->last_use);
      if (!communicator->last_use.reached()) return;
    }
    close(job);
  } catch (const Error& error) {
    fail(system, job, error);
  }
}

/// For a communicator whose rank was refused, but whose caller is yet to be told.
std::shared_ptr<Communicator> stillborn_communicator(Device& device) {
  const auto clique = std::make_shared<Clique>(Clique{.devices = {&device}});
  return std::make_shared<Communicator>(Communicator{&device, clique, 0, /*blocking=*/false});
}

}  // namespace

void Group::start() {
  // NCCL 2.16 has one job for each thread.
  if (const std::shared_ptr<Job> previous = previous_.lock(); previous && !previous->ended) {
    refuse(ncclInvalidUsage, "ncclGroupStart while this thread's last group is still in progress");
  }
  ++depth_;
}

ncclResult_t Group::end(System& system, Lock& lock) {
  if (depth_ == 0) refuse(ncclInvalidUsage, "ncclGroupEnd without ncclGroupStart");
  --depth_;
  return submit(system, lock);
}

std::shared_ptr<Communicator> Group::join(System& system, const ncclUniqueId& id, int ranks, int rank, bool blocking) {
  check_kind(blocking);
  Device& device = system.current();
  std::shared_ptr<Communicator> communicator;
  try {
    communicator = take_rank(system, id, ranks, rank, blocking);
  } catch (const Error& error) {
    // NCCL checks the arguments at once, and finds the rest on another thread.
    if (blocking || error.nccl == ncclInvalidArgument) throw;
    if (!job_.error) job_.error = error;
    communicator = stillborn_communicator(device);
  }
  add_member(communicator);
  job_.joining.push_back(communicator);
  return communicator;
}

void Group::call(const Call& call) {
  add_member(call.communicator);
  job_.calls.push_back(call);
}

void Group::finalize(const std::shared_ptr<Communicator>& communicator) {
  add_member(communicator);
  job_.finalizing.push_back(communicator);
  communicator->finalized = true;
}

ncclResult_t Group::submit(System& system, Lock& lock) {
  if (depth_ > 0) return ncclSuccess;
  const auto job = std::make_shared<Job>(std::exchange(job_, {}));
  const Communicators members = job->members;
  const Inside inside(members);
  const bool blocking = members.empty() || members[0]->blocking;
  if (const std::optional<Error> refusal = std::exchange(refusal_, {})) {
    fail(system, *job, *refusal);
    for (const auto& member : members) {
      if (!blocking) member->error = refusal;
    }
    throw Error(*refusal);
  }
  job->deadline = std::chrono::steady_clock::now() + system.settings.timeout;
  if (!blocking) {
    for (const auto& member : members) {
      member->job = job;
      member->polled = false;
    }
    previous_ = job;
    return ncclInProgress;
  }
  for (advance(system, *job); !job->ended; advance(system, *job)) system.changed.wait_for(lock, kJoinInterval);
  if (job->error) throw Error(*job->error);
  return ncclSuccess;
}

void Group::spoil(const Error& error) {
  if (depth_ > 0 && !refusal_) refusal_ = error;
}

void Group::check_kind(bool blocking) const {
  if (job_.members.empty() || job_.members[0]->blocking == blocking) return;
  refuse(ncclInvalidArgument, "a group has both blocking and non-blocking communicators");
}

void Group::add_member(const std::shared_ptr<Communicator>& communicator) {
  check_kind(communicator->blocking);
  if (std::ranges::count(job_.members, communicator) == 0) job_.members.push_back(communicator);
  enter(*communicator);  // The group refers to it until `submit`.
}

Inside::Inside(Communicators communicators) : communicators_(std::move(communicators)) {
  for (const auto& communicator : communicators_) enter(*communicator);
}

Inside::~Inside() {
  for (const auto& communicator : communicators_) {
    communicator->clique->callers.erase({communicator->rank, std::this_thread::get_id()});
  }
}

ncclResult_t poll(System& system, Communicator& communicator) {
  if (const std::shared_ptr<Job> job = communicator.job; job && !communicator.error) {
    if (!std::exchange(communicator.polled, true)) return ncclInProgress;
    if (!job->ended) advance(system, *job);
    if (!job->ended) return ncclInProgress;
    communicator.error = job->error;
    communicator.job = nullptr;
  }
  if (communicator.error) throw Error(*communicator.error);
  const Device& device = *communicator.device;
  if (communicator.severed_at) {
    system.want(*communicator.severed_at);  // So that a loop of polls ends.
    if (communicator.severed_at->reached()) {
      refuse(ncclRemoteError, "the link of device {} is down (AUTOSP_SIM_LINK_DOWN)", device.ordinal);
    }
  }
  if (device.failure && !device.failure->from_kernel) device.check();
  return ncclSuccess;
}

void check_ready(const Communicator& communicator) {
  if (communicator.error) throw Error(*communicator.error);
  if (!communicator.job) return;
  refuse(ncclInvalidArgument, "the communicator is still in progress: poll ncclCommGetAsyncError until ncclSuccess");
}

void check_can_abort(const Communicator& communicator) {
  for (const auto& [rank, thread] : communicator.clique->callers) {
    if (thread == std::this_thread::get_id() || (rank != communicator.rank && !communicator.blocking)) continue;
    misuse(
        fmt::format("ncclCommAbort of rank {} of a {} communicator, while another thread is inside a call or a "
                    "group on rank {}",
                    communicator.rank, communicator.blocking ? "blocking" : "non-blocking", rank));
  }
}

void retire(System& system, Communicator& communicator, std::string_view how) {
  if (const std::shared_ptr<Job> job = std::exchange(communicator.job, nullptr); job && !job->ended) {
    fail(system, *job, {ncclRemoteError, fmt::format("rank {} has called {}", communicator.rank, how)});
  }
  leave(system, communicator, how);
}

}  // namespace autosp::sim
