#include "runtime/device/cpu/thread_pool.h"

#include <algorithm>

namespace autosp::runtime {

ThreadPool::ThreadPool(int threads) {
  for (int thread = 1; thread < threads; ++thread) {
    workers_.emplace_back([this, thread](const std::stop_token& stop) { serve(stop, thread); });
  }
}

void ThreadPool::run(int64_t count, const Task& task) {
  std::unique_lock lock(mutex_);
  task_ = &task;
  count_ = count;
  next_ = 0;
  lock.unlock();
  if (count > 1) posted_.notify_all();
  take_tasks(0);
  lock.lock();
  finished_.wait(lock, [&] { return busy_workers_ == 0; });
}

void ThreadPool::serve(const std::stop_token& stop, int thread) {
  std::unique_lock lock(mutex_);
  while (posted_.wait(lock, stop, [&] { return next_ < count_; })) {
    ++busy_workers_;
    lock.unlock();
    take_tasks(thread);
    lock.lock();
    if (--busy_workers_ == 0) finished_.notify_one();
  }
}

void ThreadPool::take_tasks(int thread) {
  // Runs of tasks keep neighbouring memory on one core, and are short enough that all threads finish together.
  constexpr int64_t kRunsForEachThread = 128;
  const int64_t run = std::max<int64_t>(1, count_ / (kRunsForEachThread * (std::ssize(workers_) + 1)));
  for (int64_t first = next_.fetch_add(run); first < count_; first = next_.fetch_add(run)) {
    for (int64_t index = first; index < std::min(first + run, count_); ++index) (*task_)(index, thread);
  }
}

}  // namespace autosp::runtime
