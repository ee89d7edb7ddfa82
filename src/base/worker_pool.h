#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "base/thread_pool.h"

namespace steppe {

/// The threads behind `parallel_for`. They start on first use.
class WorkerPool {
 public:
  static constexpr int kMaxThreads = 1024;

  /// `capacity` counts the caller.
  explicit WorkerPool(int capacity);
  ~WorkerPool();
  WorkerPool(const WorkerPool&) = delete;
  WorkerPool& operator=(const WorkerPool&) = delete;

  /// Runs the tasks as `parallel_for` describes, on at most `workers` threads.
  void run(int64_t count, int workers, detail::TaskFunction function, const void* closure);

  /// Whether this thread is running a task of any pool.
  static bool inside_task();
  /// On a worker, abandons the running task if another of its round has thrown.
  static void throw_if_cancelled();

 private:
  // Two cache lines, because x86 prefetches them in pairs and some Arm lines are this long.
  static constexpr size_t kApart = 128;

  /// Where one thread waits for a condition that others make true before they call `wake`.
  class Waiter {
   public:
    template <class Condition>
    void wait(const Condition& ready);
    void wake();

   private:
    std::atomic<bool> asleep_ = false;
    std::mutex mutex_;
    std::condition_variable woken_;
  };

  struct Seat {
    alignas(kApart) std::atomic<uint64_t> share = 0;
    alignas(kApart) Waiter waiter;
  };

  void start_threads(int count);
  void serve(int worker);
  void run_round(int64_t count, int threads);
  void wake_children(int worker, int threads);
  /// Returns how many tasks it ran.
  int64_t work(int worker, int threads);
  void part_from_first_worker();
  void run_task(int64_t task, int worker);

  const int capacity_;
  const std::unique_ptr<Seat[]> seats_;
  std::vector<std::thread> threads_;
  std::atomic<bool> busy_ = false;
  std::exception_ptr error_;
  std::chrono::steady_clock::time_point next_parting_;

  /// Counts rounds in its high bits; the low ones hold the number of threads in the last.
  alignas(kApart) std::atomic<uint64_t> announcement_ = 0;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> cancelled_ = false;
  detail::TaskFunction function_ = nullptr;
  const void* closure_ = nullptr;
  int64_t first_task_ = 0;

  alignas(kApart) std::atomic<int64_t> unfinished_ = 0;
};

}  // namespace steppe
