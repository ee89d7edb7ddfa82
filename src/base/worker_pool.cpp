// The caller deals each thread a share of the tasks, announces the round, and works. A thread takes
// tasks from the front of its own share and then from the back of the others.
//
// The round ends when its tasks are done, whoever did them, so a thread that is asleep or
// descheduled delays nobody. It may then turn up during a later round. That is safe because a share
// is one atomic word that says all a thread needs in order to claim a task, and because a thread
// reads the round's other fields only while a task that it claimed keeps the round open.

#include "base/worker_pool.h"

#include <pthread.h>
#include <sched.h>
#include <sys/prctl.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <optional>
#include <utility>

#include "base/denormals.h"
#include "base/host.h"

namespace steppe {
namespace {

// Waking a sleeper takes about 50 us, and the gaps between a plan's steps or between calls from
// Python reach 100 us. Three such gaps cover uneven last tasks too.
constexpr std::chrono::microseconds kSpinTime(300);
// Long against the few system calls that it takes to move a worker.
constexpr std::chrono::microseconds kPartingPeriod(1000);
// A few microseconds of pauses, long against the system call that follows them.
constexpr int kPausesPerYield = 128;

constexpr int kThreadBits = 11;
constexpr int kTaskBits = (64 - kThreadBits) / 2;
constexpr uint64_t kThreadMask = (uint64_t{1} << kThreadBits) - 1;
constexpr int64_t kTaskMask = (int64_t{1} << kTaskBits) - 1;
static_assert(WorkerPool::kMaxThreads <= kThreadMask);

int threads_in(uint64_t word) { return static_cast<int>(word & kThreadMask); }

/// Tasks from `begin` to `end`, for any worker below `threads`.
struct Share {
  int64_t begin;
  int64_t end;
  int threads;

  static Share unpack(uint64_t word) {
    const auto tasks = static_cast<int64_t>(word >> kThreadBits);
    return {tasks >> kTaskBits, tasks & kTaskMask, threads_in(word)};
  }
  uint64_t pack() const {
    return static_cast<uint64_t>(begin << kTaskBits | end) << kThreadBits | threads;
  }
};

std::optional<int64_t> claim(std::atomic<uint64_t>& word, int worker, bool from_front) {
  uint64_t seen = word.load(std::memory_order_relaxed);
  while (true) {
    Share share = Share::unpack(seen);
    if (share.begin == share.end || worker >= share.threads) return std::nullopt;
    const int64_t task = from_front ? share.begin++ : --share.end;
    if (word.compare_exchange_weak(seen, share.pack(), std::memory_order_acquire)) return task;
  }
}

void pause_processor() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

template <class Condition>
bool spin_until(const Condition& ready) {
  std::optional<std::chrono::steady_clock::time_point> deadline;
  while (true) {
    for (int i = 0; i < kPausesPerYield; ++i) {
      if (ready()) return true;
      pause_processor();
    }
    const auto now = std::chrono::steady_clock::now();
    if (!deadline) deadline = now + kSpinTime;
    if (now > *deadline) return false;
    // The thread that we wait for may be queued on this very core.
    std::this_thread::yield();
  }
}

thread_local bool running_task = false;
thread_local const std::atomic<bool>* round_cancelled = nullptr;

/// Never leaves the pool, which keeps only a round's first exception.
struct Cancelled : std::exception {};

/// What every task runs under, on whichever thread.
class TaskScope {
 public:
  TaskScope() : outer_(std::exchange(running_task, true)) {}
  ~TaskScope() { running_task = outer_; }
  TaskScope(const TaskScope&) = delete;
  TaskScope& operator=(const TaskScope&) = delete;

 private:
  FlushDenormals flush_;
  bool outer_;
};

/// Leaves signals such as Ctrl-C to the program's own threads, but not those of a crash.
void block_signals() {
  sigset_t blocked;
  sigfillset(&blocked);
  for (const int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGPROF}) {
    sigdelset(&blocked, signal);
  }
  pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
}

/// Leaves the thread's affinity as it was, and does nothing if the thread is elsewhere.
void move_off_this_core(std::thread& thread) {
  // A filter of system calls may kill a process that sets an affinity.
  if (prctl(PR_GET_SECCOMP) != 0) return;
  const int core = sched_getcpu();
  cpu_set_t allowed;
  if (core < 0 || pthread_getaffinity_np(thread.native_handle(), sizeof allowed, &allowed) != 0)
    return;
  cpu_set_t others = allowed;
  CPU_CLR(core, &others);
  if (pthread_setaffinity_np(thread.native_handle(), sizeof others, &others) == 0)
    pthread_setaffinity_np(thread.native_handle(), sizeof allowed, &allowed);
}

}  // namespace

template <class Condition>
void WorkerPool::Waiter::wait(const Condition& ready) {
  if (spin_until(ready)) return;
  std::unique_lock lock(mutex_);
  // Each side writes its flag before it reads the other's, so one of them sees both.
  for (asleep_ = true; !ready(); asleep_ = true) woken_.wait(lock);
  asleep_ = false;
}

void WorkerPool::Waiter::wake() {
  if (!asleep_ || !asleep_.exchange(false)) return;
  // Once the mutex is free, the sleeper has either seen the condition or begun to wait.
  mutex_.lock();
  mutex_.unlock();
  woken_.notify_one();
}

WorkerPool::WorkerPool(int capacity)
    : capacity_(std::clamp(capacity, 1, kMaxThreads)), seats_(new Seat[capacity_]) {
  threads_.reserve(capacity_ - 1);
}

WorkerPool::~WorkerPool() {
  stopping_ = true;
  for (int worker = 1; worker < capacity_; ++worker) seats_[worker].waiter.wake();
  for (std::thread& thread : threads_) thread.join();
}

bool WorkerPool::inside_task() { return running_task; }

void WorkerPool::throw_if_cancelled() {
  if (round_cancelled != nullptr && round_cancelled->load(std::memory_order_relaxed)) {
    throw Cancelled();
  }
}

void WorkerPool::run(int64_t count, int workers, detail::TaskFunction function,
                     const void* closure) {
  const auto threads = static_cast<int>(std::min<int64_t>({count, workers, capacity_}));
  const bool alone =
      threads <= 1 || running_task || busy_.exchange(true, std::memory_order_acquire);
  const TaskScope scope;
  if (alone) {
    for (int64_t task = 0; task < count; ++task) {
      if (task > 0) poll_interrupt();
      function(closure, task, 0);
    }
    return;
  }

  start_threads(threads - 1);
  function_ = function;
  closure_ = closure;
  cancelled_.store(false, std::memory_order_relaxed);
  for (first_task_ = 0; first_task_ < count && !error_; first_task_ += kTaskMask) {
    run_round(std::min(count - first_task_, kTaskMask), threads);
  }
  const std::exception_ptr error = std::exchange(error_, nullptr);
  busy_.store(false, std::memory_order_release);
  if (error) std::rethrow_exception(error);
}

void WorkerPool::start_threads(int count) {
  try {
    for (auto worker = static_cast<int>(threads_.size()) + 1; worker <= count; ++worker) {
      threads_.emplace_back([this, worker] { serve(worker); });
    }
  } catch (const std::exception&) {
    // The system has no more threads to give. Those that exist take the others' shares.
  }
}

void WorkerPool::run_round(int64_t count, int threads) {
  unfinished_.store(count, std::memory_order_relaxed);
  for (int worker = 0; worker < threads; ++worker) {
    const Share share{count * worker / threads, count * (worker + 1) / threads, threads};
    seats_[worker].share.store(share.pack(), std::memory_order_release);
  }
  announcement_ = (announcement_.load(std::memory_order_relaxed) | kThreadMask) + 1 + threads;
  wake_children(0, threads);
  const int64_t finished = work(0, threads);
  seats_[0].waiter.wait([&] { return unfinished_ == 0; });
  if (finished == 0 || finished == count) part_from_first_worker();
}

// If every core is busy as a worker wakes, Linux queues it on its waker's, and may leave it there
// for many milliseconds after another has gone idle. The sign is that one side ran all of a round.
void WorkerPool::part_from_first_worker() {
  const auto now = std::chrono::steady_clock::now();
  if (threads_.empty() || now < next_parting_) return;
  next_parting_ = now + kPartingPeriod;
  move_off_this_core(threads_.front());
}

void WorkerPool::serve(int worker) {
  block_signals();
  const TaskScope scope;
  const Uninterruptible uninterruptible;
  round_cancelled = &cancelled_;
  uint64_t served = 0;
  while (true) {
    uint64_t latest = 0;
    seats_[worker].waiter.wait([&] {
      latest = announcement_;
      return (latest != served && worker < threads_in(latest)) || stopping_;
    });
    if (stopping_) return;
    served = latest;
    wake_children(worker, threads_in(latest));
    work(worker, threads_in(latest));
  }
}

// Waking costs the waker a system call, so threads wake each other in a binary tree.
void WorkerPool::wake_children(int worker, int threads) {
  for (int child = 2 * worker + 1; child < std::min(2 * worker + 3, threads); ++child) {
    seats_[child].waiter.wake();
  }
}

int64_t WorkerPool::work(int worker, int threads) {
  int64_t finished = 0;
  for (int step = 0; step < threads; ++step) {
    std::atomic<uint64_t>& share = seats_[(worker + step) % threads].share;
    while (const std::optional<int64_t> task = claim(share, worker, step == 0)) {
      run_task(first_task_ + *task, worker);
      ++finished;
    }
  }
  if (finished > 0 && unfinished_.fetch_sub(finished) == finished) seats_[0].waiter.wake();
  return finished;
}

void WorkerPool::run_task(int64_t task, int worker) {
  if (cancelled_.load(std::memory_order_relaxed)) return;
  try {
    function_(closure_, task, worker);
    if (worker == 0) poll_interrupt();
  } catch (...) {
    if (!cancelled_.exchange(true)) error_ = std::current_exception();
  }
}

}  // namespace steppe
