// libcuda.so.1: each function checks what cuda.h says that it requires.

#include <chrono>
#include <cstring>
#include <memory>
#include <unordered_map>
#include <unordered_set>

#include "device.h"
#include "kernel.h"
#include "memory.h"

namespace standin {

STEPPE_CUDA_DRIVER(STANDIN_DECLARE)

namespace {

/// The live objects of one kind of handle.
template <class T>
class Handles {
 public:
  explicit Handles(const char* kind) : kind_(kind) {}

  Handle add(T* object) { return *live_.insert(object).first; }
  T& at(Handle handle) const {
    require(live_.contains(handle), kInvalidHandle, "%p is no live %s", handle, kind_);
    return *static_cast<T*>(handle);
  }
  void destroy(Handle handle) {
    delete &at(handle);
    live_.erase(handle);
  }

 private:
  const char* kind_;
  std::unordered_set<Handle> live_;
};

using Clock = std::chrono::steady_clock;

struct Event {
  bool is_timed;
  /// Of its last recording, which the stream fills in when it gets there.
  Point point = {};
  std::shared_ptr<Clock::time_point> time = {};
};
struct Pool {};

struct Objects {
  Handles<Event> events{"event"};
  Handles<Pool> pools{"pool"};
  Handles<Kernel> kernels{"module or function"};
  Handles<Graph> graphs{"graph"};
  Handles<std::shared_ptr<const Graph>> executables{"executable graph"};
  /// The device allocations for which no free has been queued.
  std::unordered_map<Address, size_t> allocations;
  size_t allocated_bytes = 0;
};
Objects& objects = *new Objects;

int device_count() { return static_cast<int>(setting("STEPPE_STANDIN_DEVICES", 1)); }
size_t total_bytes() { return setting("STEPPE_STANDIN_MEMORY", 2LL << 30); }

template <class Body>
Status on_device(const char* function, int device, const Body& body) {
  const std::lock_guard lock(device_mutex());
  return reporting(function, [&] {
    require_initialized();
    require(device >= 0 && device < device_count(), kInvalidDevice, "there is no device %d",
            device);
    body();
  });
}

Address address_of(const void* memory) { return reinterpret_cast<Address>(memory); }
void* memory_at(Address address) { return reinterpret_cast<void*>(address); }

bool is_pinned(const void* host) {
  require(!device_memory().spans(address_of(host)), kInvalidValue, "the host side is on the GPU");
  return pinned_memory().spans(address_of(host));
}

void enqueue_copy(Handle stream, Address to, Address from, size_t bytes) {
  require(to + bytes <= from || from + bytes <= to, kInvalidValue, "the two sides overlap");
  enqueue(stream, [=] {
    if (bytes == 0) return;
    require_global("a copy's read", from, bytes);
    require_global("a copy's write", to, bytes);
    std::memcpy(memory_at(to), memory_at(from), bytes);
  });
}

int attribute_value(int attribute) {
  switch (attribute) {
    case api::kMultiprocessorCount:
      return 4;  // So few that small arrays reach the paths written for large ones.
    case api::kComputeCapabilityMajor:
      return 9;
    case api::kComputeCapabilityMinor:
      return 0;
    case api::kMaxSharedMemoryPerBlockOptIn:
      return kMaxSharedBytes;
    case api::kMemoryPoolsSupported:
      return 1;
    default:
      throw Failure(kInvalidValue, "attribute %d is not modelled", attribute);
  }
}

}  // namespace

Status cuInit(unsigned flags) {
  const std::lock_guard lock(device_mutex());
  return reporting(__func__, [&] {
    require(flags == 0, kInvalidValue, "the flags must be 0");
    initialize();
  });
}

Status cuDriverGetVersion(int* version) {
  *version = static_cast<int>(setting("STEPPE_STANDIN_DRIVER_VERSION", 13000));
  return 0;
}

Status cuGetErrorString(Status status, const char** text) {
  static constexpr std::pair<Status, const char*> kTexts[] = {
      {0, "no error"},
      {kInvalidValue, "invalid argument"},
      {api::kOutOfMemory, "out of memory"},
      {api::kNotInitialized, "initialization error"},
      {api::kNoDevice, "no CUDA-capable device is detected"},
      {kInvalidImage, "device kernel image is invalid"},
      {kInvalidContext, "invalid device context"},
      {kIllegalAddress, "an illegal memory access was encountered"},
      {kMisalignedAddress, "misaligned address"},
      {kLaunchFailed, "unspecified launch failure"},
      {kCaptureUnsupported, "operation not permitted when stream is capturing"}};
  *text = "an error that the stand-in has described on stderr";
  for (const auto& [known, description] : kTexts) {
    if (known == status) *text = description;
  }
  return 0;
}

Status cuDeviceGet(int* device, int ordinal) {
  return on_device(__func__, ordinal, [&] { *device = ordinal; });
}

Status cuDeviceGetCount(int* count) {
  return on_device(__func__, 0, [&] { *count = device_count(); });
}

Status cuDeviceGetUuid_v2(Uuid* uuid, int device) {
  return on_device(__func__, device, [&] { *uuid = {{'G', static_cast<char>(device)}}; });
}

Status cuDeviceGetName(char* name, int length, int device) {
  return on_device(__func__, device, [&] { std::snprintf(name, length, "Stand-in"); });
}

Status cuDeviceGetAttribute(int* value, int attribute, int device) {
  return on_device(__func__, device, [&] { *value = attribute_value(attribute); });
}

Status cuDevicePrimaryCtxRetain(Handle* context, int device) {
  return on_device(__func__, device, [&] {
    require(used_ordinal() < 0 || used_ordinal() == device, kNotSupported,
            "a second device is not modelled");
    used_ordinal() = device;
    *context = primary_context();
  });
}

Status cuCtxSetCurrent(Handle context) {
  return on_device(__func__, 0, [&] {
    require(!context || context == primary_context(), kInvalidContext, "%p is no context", context);
    current_context() = context;
  });
}

Status cuCtxGetCurrent(Handle* context) {
  return on_device(__func__, 0, [&] { *context = current_context(); });
}

Status cuCtxSynchronize() {
  return in_context(__func__, [&] {
    forbid_in_any_capture("waiting for the context");
    finish_all();
  });
}

Status cuStreamCreate(Handle* stream, unsigned flags) {
  return in_context(__func__, [&] {
    require(flags <= api::kStreamNonBlocking, kInvalidValue, "unknown flags %u", flags);
    *stream = create_stream(flags == 0);
  });
}

Status cuStreamSynchronize(Handle stream) {
  return in_context(__func__, [&] {
    forbid_in_stream_capture(stream, "waiting for the stream");
    forbid_in_thread_capture("waiting for a stream");
    finish(stream);
  });
}

Status cuEventCreate(Handle* event, unsigned flags) {
  return in_context(__func__, [&] {
    require(flags < 8, kInvalidValue, "unknown flags %u", flags);
    *event = objects.events.add(new Event{(flags & api::kEventDisableTiming) == 0});
  });
}

Status cuEventRecord(Handle event, Handle stream) {
  return in_context(__func__, [&] {
    Event& target = objects.events.at(event);
    forbid_in_stream_capture(stream, "an event, which would draw other streams into the graph,");
    target.time = std::make_shared<Clock::time_point>();
    enqueue(stream, [time = target.time] { *time = Clock::now(); });
    target.point = end_of(stream);
  });
}

Status cuEventElapsedTime(float* milliseconds, Handle start, Handle end) {
  return in_context(__func__, [&] {
    const auto time_of = [](Handle handle) {
      const Event& event = objects.events.at(handle);
      require(event.is_timed && event.time, kInvalidHandle, "an event is not timed or recorded");
      require(has_passed(event.point), kNotReady, "an event has not happened yet");
      return *event.time;
    };
    *milliseconds = std::chrono::duration<float, std::milli>(time_of(end) - time_of(start)).count();
  });
}

Status cuEventDestroy_v2(Handle event) {
  return on_device(__func__, 0, [&] { objects.events.destroy(event); });
}

Status cuStreamWaitEvent(Handle stream, Handle event, unsigned flags) {
  return in_context(__func__, [&] {
    const Point point = objects.events.at(event).point;
    require(flags == 0, kInvalidValue, "unknown flags %u", flags);
    forbid_in_stream_capture(stream, "waiting for work outside the graph");
    if (point.queue != nullptr) enqueue_wait(stream, point);
  });
}

Status cuMemGetInfo_v2(size_t* free, size_t* total) {
  return in_context(__func__, [&] {
    *total = total_bytes();
    *free = *total - std::min(*total, objects.allocated_bytes);
  });
}

Status cuMemHostAlloc(void** memory, size_t bytes, unsigned flags) {
  return in_context(__func__, [&] {
    require(flags < 8, kInvalidValue, "unknown flags %u", flags);
    forbid_in_thread_capture("allocating pinned memory");
    const Address address = pinned_memory().reserve(bytes);
    if (address == 0) throw Failure(api::kOutOfMemory);
    pinned_memory().open(address);
    *memory = memory_at(address);
  });
}

Status cuMemPoolCreate(Handle* pool, const PoolProperties* properties) {
  return in_context(__func__, [&] {
    require(properties->allocation_type == 1 && properties->location_type == 1 &&
                properties->location_id == used_ordinal(),
            kInvalidValue, "a pool must be of pinned memory on the context's device");
    forbid_in_thread_capture("creating a pool");
    *pool = objects.pools.add(new Pool);
  });
}

Status cuMemPoolSetAttribute(Handle pool, int attribute, void* value) {
  return in_context(__func__, [&] {
    objects.pools.at(pool);
    require(attribute == api::kPoolReleaseThreshold && value, kInvalidValue,
            "attribute %d is not modelled", attribute);
  });
}

Status cuMemPoolTrimTo(Handle pool, size_t /*kept_bytes*/) {
  return in_context(__func__, [&] {
    objects.pools.at(pool);
    forbid_in_thread_capture("trimming a pool");
  });
}

Status cuMemAllocFromPoolAsync(Address* memory, size_t bytes, Handle pool, Handle stream) {
  return in_context(__func__, [&] {
    objects.pools.at(pool);
    forbid_in_stream_capture(stream, "allocating, which would give the memory to the graph,");
    *memory = 0;
    if (bytes == 0) return;
    const size_t total = total_bytes();
    if (bytes > total || objects.allocated_bytes > total - bytes) throw Failure(api::kOutOfMemory);
    const Address address = device_memory().reserve(bytes);
    if (address == 0) throw Failure(api::kOutOfMemory);
    objects.allocations[address] = bytes;
    objects.allocated_bytes += bytes;
    enqueue(stream, [=] { device_memory().open(address); });
    *memory = address;
  });
}

Status cuMemFreeAsync(Address memory, Handle stream) {
  return in_context(__func__, [&] {
    forbid_in_stream_capture(stream, "freeing memory that is not the graph's");
    if (memory == 0) return;
    const auto allocation = objects.allocations.extract(memory);
    require(!allocation.empty(), kInvalidValue, "0x%llx is no live allocation", memory);
    objects.allocated_bytes -= allocation.mapped();
    enqueue(stream, [=] { device_memory().release(memory); });
  });
}

Status cuMemcpyHtoDAsync_v2(Address to, const void* from, size_t bytes, Handle stream) {
  return in_context(__func__, [&] {
    if (is_pinned(from)) return enqueue_copy(stream, to, address_of(from), bytes);
    forbid_in_stream_capture(stream, "a copy from pageable memory");
    if (bytes == 0) return;
    const auto* source = static_cast<const char*>(from);
    enqueue(stream, [to, staged = std::vector(source, source + bytes)] {
      require_global("a copy's write", to, staged.size());
      std::memcpy(memory_at(to), staged.data(), staged.size());
    });
  });
}

Status cuMemcpyDtoHAsync_v2(void* to, Address from, size_t bytes, Handle stream) {
  return in_context(__func__, [&] {
    if (is_pinned(to)) return enqueue_copy(stream, address_of(to), from, bytes);
    forbid_in_stream_capture(stream, "a copy to pageable memory");
    if (bytes == 0) return;
    enqueue(stream, [=] {
      require_global("a copy's read", from, bytes);
      std::memcpy(to, memory_at(from), bytes);
    });
    finish(stream);
  });
}

Status cuMemcpyDtoDAsync_v2(Address to, Address from, size_t bytes, Handle stream) {
  return in_context(__func__, [&] { enqueue_copy(stream, to, from, bytes); });
}

Status cuMemsetD8Async(Address to, unsigned char value, size_t bytes, Handle stream) {
  return in_context(__func__, [&] {
    enqueue(stream, [=] {
      if (bytes == 0) return;
      require_global("a fill", to, bytes);
      std::memset(memory_at(to), value, bytes);
    });
  });
}

// A module has one kernel, so the two share a handle.
Status cuModuleLoadData(Handle* module, const void* image) {
  return in_context(__func__, [&] { *module = objects.kernels.add(load_kernel(image)); });
}

Status cuModuleGetFunction(Handle* function, Handle module, const char* name) {
  return in_context(__func__, [&] {
    const char* known = objects.kernels.at(module).name;
    require(std::strcmp(known, name) == 0, kNotFound, "the module has %s, not %s", known, name);
    *function = module;
  });
}

Status cuFuncSetAttribute(Handle function, int attribute, int value) {
  return in_context(__func__, [&] {
    Kernel& kernel = objects.kernels.at(function);
    require(attribute == api::kFunctionMaxDynamicSharedBytes, kInvalidValue,
            "attribute %d is not modelled", attribute);
    require(value >= 0 && value + kernel.static_shared_bytes() <= kMaxSharedBytes, kInvalidValue,
            "%d dynamic and %zu static bytes of shared memory are too many", value,
            kernel.static_shared_bytes());
    kernel.max_dynamic_shared_bytes = value;
  });
}

Status cuLaunchKernel(Handle function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                      unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                      Handle stream, void** arguments, void** extra) {
  return in_context(__func__, [&] {
    const Kernel& kernel = objects.kernels.at(function);
    require(grid_x - 1 < 0x7fffffff && grid_y - 1 < 0xffff && grid_z - 1 < 0xffff, kInvalidValue,
            "%s has a grid of (%u, %u, %u)", kernel.name, grid_x, grid_y, grid_z);
    require(block_x - 1 < std::min<uint64_t>(kMaxThreads, kernel.max_threads), kInvalidValue,
            "%s has %u threads a block, and a bound of %lu", kernel.name, block_x,
            kernel.max_threads);
    require(shared_bytes <= kernel.max_dynamic_shared_bytes, kInvalidValue,
            "%s asks for %u bytes of dynamic shared memory, and may have %zu", kernel.name,
            shared_bytes, kernel.max_dynamic_shared_bytes);
    require(block_y == 1 && block_z == 1 && arguments && !extra, kNotSupported,
            "only one-dimensional blocks with a list of arguments are modelled");
    const auto* first = static_cast<const std::byte*>(arguments[0]);
    Launch launch{&kernel,
                  grid_x,
                  grid_y,
                  grid_z,
                  block_x,
                  shared_bytes,
                  std::vector(first, first + kernel.argument_bytes)};
    enqueue(stream, [launch = std::move(launch)] { run_launch(launch); });
  });
}

Status cuStreamBeginCapture_v2(Handle stream, int mode) {
  return in_context(__func__, [&] {
    require(mode >= 0 && mode <= 2, kInvalidValue, "unknown mode %d", mode);
    begin_capture(stream, mode == 2);
  });
}

Status cuStreamEndCapture(Handle stream, Handle* graph) {
  *graph = nullptr;
  return in_context(__func__, [&] { *graph = objects.graphs.add(new Graph(end_capture(stream))); });
}

Status cuGraphInstantiateWithFlags(Handle* executable, Handle graph, unsigned long long flags) {
  return in_context(__func__, [&] {
    require(flags == 0, kNotSupported, "flags are not modelled");
    auto copy = std::make_shared<const Graph>(objects.graphs.at(graph));
    *executable = objects.executables.add(new std::shared_ptr(std::move(copy)));
  });
}

Status cuGraphLaunch(Handle executable, Handle stream) {
  return in_context(__func__, [&] {
    forbid_in_stream_capture(stream, "launching a graph");
    enqueue(stream, [graph = objects.executables.at(executable)] {
      for (const Work& work : *graph) work();
    });
  });
}

Status cuGraphDestroy(Handle graph) {
  return on_device(__func__, 0, [&] { objects.graphs.destroy(graph); });
}

Status cuGraphExecDestroy(Handle executable) {
  return on_device(__func__, 0, [&] { objects.executables.destroy(executable); });
}

}  // namespace standin
