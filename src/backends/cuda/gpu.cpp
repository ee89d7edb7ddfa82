#include "backends/cuda/gpu.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <new>

#include "backends/cuda/backend.h"
#include "base/allocator.h"
#include "base/fail.h"
#include "base/host.h"

namespace steppe::cuda {
namespace {

// The first with instructions for bfloat16.
constexpr int kOldestArchitecture = 80;
constexpr int64_t kReserveGranule = int64_t{1} << 20;

std::atomic<int> counted_local_rank = 0;

/// Negative if the variable holds none.
int number_in(const char* variable) {
  int number = -1;
  if (const char* text = std::getenv(variable)) std::from_chars(text, text + strlen(text), number);
  return number;
}

/// A launcher's word comes first: it is known before the job is joined, and counts all processes.
int local_rank() {
  for (const char* name : {"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID"}) {
    if (const int rank = number_in(name); rank >= 0) return rank;
  }
  // Slurm gives a batch script one too, which says nothing of the processes that it starts.
  const int rank = number_in("SLURM_STEP_NUM_TASKS") > 1 ? number_in("SLURM_LOCALID") : -1;
  return rank >= 0 ? rank : counted_local_rank.load();
}

}  // namespace

void set_local_rank(int rank) { counted_local_rank = rank; }

void check(api::Status status, std::string_view doing) {
  if (status == 0) return;
  const char* text = nullptr;
  driver().cuGetErrorString(status, &text);
  const std::string reason =
      fmt::format("{} (error {})", text != nullptr ? text : "unknown", status);
  if (status == api::kOutOfMemory) fail<MemoryError>("cuda", "{} failed: {}", doing, reason);
  if (status == api::kNoDevice) {
    fail<DeviceError>(
        "cuda", "there is no GPU: {}; check CUDA_VISIBLE_DEVICES, or use the device cpu", reason);
  }
  fail<DeviceError>("cuda", "{} failed: {}{}", doing, reason,
                    status == api::kNotInitialized
                        ? "; a GPU cannot be used after fork, so spawn processes instead"
                        : "");
}

std::shared_ptr<void> make_event(unsigned flags) {
  api::Handle event = nullptr;
  check(driver().cuEventCreate(&event, flags), "making an event");
  // One that is still awaited is destroyed when it has happened.
  return {event, driver().cuEventDestroy_v2};
}

Gpu& Gpu::get() {
  // Never destroyed, since the driver may shut down first.
  static Gpu* const gpu = new Gpu;
  api::Handle current = nullptr;
  driver().cuCtxGetCurrent(&current);
  if (current != gpu->context_)
    check(driver().cuCtxSetCurrent(gpu->context_), "entering the context");
  return *gpu;
}

Gpu::Gpu() {
  const api::Driver& cu = driver();
  const auto start = [](api::Status status) { check(status, "starting the driver"); };
  int device = 0;
  start(cu.cuInit(0));
  int count = 0;
  start(cu.cuDeviceGetCount(&count));
  start(count > 0 ? 0 : api::kNoDevice);
  ordinal = local_rank() % count;
  start(cu.cuDeviceGet(&device, ordinal));
  start(cu.cuDeviceGetUuid_v2(&uuid, device));
  const auto attribute = [&](int which) {
    int value = 0;
    start(cu.cuDeviceGetAttribute(&value, which, device));
    return value;
  };
  std::array<char, 256> text = {};
  start(cu.cuDeviceGetName(text.data(), text.size(), device));
  name = text.data();
  architecture =
      10 * attribute(api::kComputeCapabilityMajor) + attribute(api::kComputeCapabilityMinor);
  multiprocessors = attribute(api::kMultiprocessorCount);
  max_shared_bytes = attribute(api::kMaxSharedMemoryPerBlockOptIn);
  if (architecture < kOldestArchitecture || attribute(api::kMemoryPoolsSupported) == 0) {
    fail<DeviceError>(
        "cuda", "a GPU must have compute capability 8.0 or later, and memory pools: {} has {}.{}",
        name, architecture / 10, architecture % 10);
  }

  // The primary context is the one that other libraries use, so arrays can be shared with them.
  start(cu.cuDevicePrimaryCtxRetain(&context_, device));
  start(cu.cuCtxSetCurrent(context_));
  start(cu.cuStreamCreate(&stream, 0));
  start(cu.cuStreamCreate(&capture_stream, api::kStreamNonBlocking));
  queue = stream;
  const api::PoolProperties properties{.location_id = device};
  uint64_t keep_everything = ~uint64_t{0};
  start(cu.cuMemPoolCreate(&pool_, &properties));
  start(cu.cuMemPoolSetAttribute(pool_, api::kPoolReleaseThreshold, &keep_everything));

  void* shared_with_kernels = nullptr;
  start(cu.cuMemHostAlloc(&shared_with_kernels, sizeof(Fault), api::kHostAllocDeviceMap));
  fault = new (shared_with_kernels) Fault{};
  constexpr int64_t kFlagBytes = (kArrivalCounters + 1) * sizeof(uint32_t);
  flags_ = allocate(kFlagBytes);
  arrivals = static_cast<uint32_t*>(flags_.get());
  fault_flag = arrivals + kArrivalCounters;
  start(cu.cuMemsetD8Async(address_of(arrivals), 0, kFlagBytes, stream));
}

std::shared_ptr<void> Gpu::allocate(int64_t bytes) {
  if (bytes == 0) return nullptr;
  api::Address address = 0;
  const auto attempt = [&] {
    return driver().cuMemAllocFromPoolAsync(&address, bytes, pool_, stream);
  };
  api::Status status = attempt();
  if (status == api::kOutOfMemory) {
    give_back_unused();
    status = attempt();
  }
  if (status == api::kOutOfMemory) {
    give_back_unused();
    size_t free = 0;
    size_t total = 0;
    driver().cuMemGetInfo_v2(&free, &total);
    fail<MemoryError>(
        "allocate",
        "the GPU is out of memory: {:.2f} GiB more was needed, with {:.2f} GiB in use "
        "here and {:.2f} of {:.2f} GiB free; use smaller batches or a half type",
        gibibytes(bytes), gibibytes(counters.live_bytes), gibibytes(static_cast<int64_t>(free)),
        gibibytes(static_cast<int64_t>(total)));
  }
  check(status, "allocating");
  counters.peak_bytes = std::max(counters.peak_bytes.load(), counters.live_bytes += bytes);
  return {reinterpret_cast<void*>(address),
          [this, bytes](void* memory) { release(memory, bytes); }};
}

// Errors are ignored: they come when the driver has shut down, or in a forked child.
void Gpu::release(void* memory, int64_t bytes) noexcept {
  counters.live_bytes -= bytes;
  // Any code may drop an array, so the thread keeps the context that it had.
  api::Handle current = nullptr;
  driver().cuCtxGetCurrent(&current);
  if (current != context_) driver().cuCtxSetCurrent(context_);
  driver().cuMemFreeAsync(address_of(memory), stream);
  if (current != context_) driver().cuCtxSetCurrent(current);
}

void Gpu::give_back_unused() {
  if (const std::unique_lock lock(mutex, std::try_to_lock); lock && !is_running_plan) {
    arena_ = slots_ = scratch_ = {};
    ++epoch;
  }
  check(driver().cuStreamSynchronize(stream), "queued work");
  driver().cuMemPoolTrimTo(pool_, 0);
}

void Gpu::synchronize() const {
  const HostUnlocked waiting;
  check(driver().cuStreamSynchronize(stream), "queued work");
}

std::byte* Gpu::grow(Reserve& reserve, int64_t bytes) {
  if (bytes > reserve.bytes) {
    ++epoch;
    reserve = {};
    const int64_t rounded = round_up(bytes, kReserveGranule);
    reserve = {allocate(rounded), rounded};
  }
  return static_cast<std::byte*>(reserve.memory.get());
}

}  // namespace steppe::cuda
