#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "backends/cuda/libraries.h"
#include "base/source.h"

namespace steppe::cuda {

/// Throws MemoryError or DeviceError unless a call into the driver succeeded.
void check(api::Status status, std::string_view doing);

inline api::Address address_of(const void* memory) { return reinterpret_cast<uintptr_t>(memory); }

std::shared_ptr<void> make_event(unsigned flags);

/// The first bad index since the last check, as `device/gather.cuh` writes it.
struct Fault {
  int64_t index;
  /// Negative if there is no fault.
  int64_t size = -1;
  int64_t axis;
  int64_t negatives;
  int64_t source;
};

/// Device memory that is kept from one use to the next, and only grows.
struct Reserve {
  std::shared_ptr<void> memory;
  int64_t bytes = 0;
};

/// The process's GPU: its context, its one stream of work, and its memory.
class Gpu {
 public:
  /// How many blocks of results a reduction may split among several blocks.
  static constexpr int64_t kArrivalCounters = 4096;

  /// Makes the context current on this thread. Throws DeviceError if there is no usable GPU.
  static Gpu& get();

  std::shared_ptr<void> allocate(int64_t bytes);
  void synchronize() const;
  /// Waits for the stream, and returns the pool's free memory to the driver.
  void give_back_unused();

  /// Among those that `CUDA_VISIBLE_DEVICES` leaves.
  int ordinal = 0;
  api::Uuid uuid = {};
  std::string name;
  /// As in 90 for compute capability 9.0.
  int architecture = 0;
  int multiprocessors = 0;
  int max_shared_bytes = 0;
  api::Handle stream = nullptr;

  struct Counters {
    std::atomic<int64_t> kernels_compiled, kernels_from_disk, kernel_microseconds;
    std::atomic<int64_t> graphs_captured, graphs_replayed;
    std::atomic<int64_t> live_bytes, peak_bytes;
  } counters = {};

  /// Held for a turn, and guards all that follows. A signal handler may take a turn within one.
  std::recursive_mutex mutex;
  int turns = 0;
  bool is_running_plan = false;

  /// Working memory for a plan, for a graph and for a primitive: each is valid until it is asked
  /// for again.
  std::byte* arena(int64_t bytes) { return grow(arena_, bytes); }
  std::byte* slots(int64_t bytes) { return grow(slots_, bytes); }
  std::byte* scratch(int64_t bytes) { return grow(scratch_, bytes); }
  /// Changes whenever one of those moves.
  uint64_t epoch = 0;

  /// Where launches go: `stream`, or `capture_stream` while a graph is recorded.
  api::Handle queue = nullptr;
  api::Handle capture_stream = nullptr;
  int64_t launches = 0;

  uint32_t* arrivals = nullptr;
  uint32_t* fault_flag = nullptr;
  /// In the host's memory, which kernels can write.
  Fault* fault = nullptr;
  SourceId blamed = 0;
  bool has_unchecked_indices = false;

 private:
  Gpu();
  std::byte* grow(Reserve& reserve, int64_t bytes);
  void release(void* memory, int64_t bytes) noexcept;

  api::Handle context_ = nullptr;
  api::Handle pool_ = nullptr;
  Reserve arena_;
  Reserve slots_;
  Reserve scratch_;
  std::shared_ptr<void> flags_;
};

}  // namespace steppe::cuda
