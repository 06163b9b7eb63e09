#include "runtime/execute/ranks.h"

#include <fmt/format.h>

#include <autosp/error.h>

namespace autosp::runtime {

Ranks::Ranks(std::unique_ptr<Platform> platform, int count) : platform_(std::move(platform)), busy_(count) {
  try {
    for (int rank = 0; rank < count; ++rank) threads_.emplace_back([this, rank] { serve(rank); });
    await_idle();
  } catch (...) {
    platform_->abort();
    stop();
    throw;
  }
}

Ranks::~Ranks() { stop(); }

void Ranks::stop() {
  {
    const std::scoped_lock lock(mutex_);
    task_ = nullptr;
    ++round_;
  }
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void Ranks::run(const Task& task) {
  {
    const std::scoped_lock lock(mutex_);
    if (failure_) std::rethrow_exception(failure_);
    task_ = &task;
    busy_ = static_cast<int>(threads_.size());
    ++round_;
  }
  changed_.notify_all();
  await_idle();
}

void Ranks::await_idle() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return busy_ == 0; });
  if (failure_) std::rethrow_exception(failure_);
}

void Ranks::attempt(int rank, const std::function<void()>& action) {
  std::exception_ptr failure;
  try {
    action();
  } catch (const InputError&) {
    failure = std::current_exception();
  } catch (const std::exception& error) {
    failure = std::make_exception_ptr(std::runtime_error(fmt::format("rank {}: {}", rank, error.what())));
  }
  if (failure) {
    // Recorded before the abort, which makes the other ranks fail too.
    if (const std::scoped_lock lock(mutex_); !failure_) failure_ = failure;
    platform_->abort();
  }
  const std::scoped_lock lock(mutex_);
  if (--busy_ == 0) changed_.notify_all();
}

void Ranks::serve(int rank) {
  std::unique_ptr<Device> device;
  attempt(rank, [&] { device = platform_->open(rank); });
  for (int64_t served = 0;; ++served) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return round_ > served; });
    const Task* task = task_;
    lock.unlock();
    if (!task) return;
    attempt(rank, [&] { (*task)(rank, *device); });
  }
}

}  // namespace autosp::runtime
