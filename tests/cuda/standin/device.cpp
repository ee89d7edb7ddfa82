#include "device.h"

#include <pthread.h>

#include <algorithm>
#include <deque>
#include <optional>
#include <utility>

#include "memory.h"

namespace standin {

struct Queue {
  std::deque<Work> pending;
  /// These count works from the first that was ever queued.
  size_t done = 0;
  size_t awaited = 0;

  size_t end() const { return done + pending.size(); }
  void run_until(size_t works) {
    while (done < works) {
      const Work work = std::move(pending.front());
      pending.pop_front();
      ++done;
      work();
    }
  }
};

namespace {

// Bounds the memory that queued copies and frees hold.
constexpr size_t kQueueLength = 256;

struct Capture {
  pthread_t thread;
  bool relaxed;
  bool spoiled = false;
  Graph graph = {};
};

struct Stream {
  /// Whether it is ordered with the legacy default stream.
  bool blocking = true;
  std::optional<Capture> capture = {};
  Queue own_queue = {};
};

struct Device {
  std::mutex mutex;
  bool initialized = false;
  bool forked = false;
  Status fault = 0;
  /// The first two are the legacy and the per-thread default stream.
  std::deque<Stream> streams{2};
  Queue queue;
  int ordinal = -1;
};

Device& device() {
  static auto* const instance = new Device;
  return *instance;
}

[[noreturn]] void spoil(Capture& capture, Status status, const char* what) {
  capture.spoiled = true;
  throw Failure(status, "%s is not allowed during stream capture", what);
}

Stream& find_stream(Handle handle) {
  auto& streams = device().streams;
  const auto number = reinterpret_cast<Address>(handle);
  if (number == 2) return streams[1];
  for (Stream& stream : streams) {
    if (&stream == handle) return stream;
    if (number <= 1 && stream.blocking && stream.capture) {
      spoil(*stream.capture, kCaptureImplicit, "using the legacy stream");
    }
  }
  require(number <= 1, kInvalidHandle, "%p is no stream", handle);
  return streams[0];
}

Queue& queue_of(Stream& stream) { return stream.blocking ? device().queue : stream.own_queue; }

void run(Queue& queue) {
  const DeviceAccess access;
  try {
    queue.run_until(queue.end());
  } catch (const Failure& failure) {
    device().fault = failure.status;
    throw;
  }
}

}  // namespace

std::mutex& device_mutex() { return device().mutex; }

void initialize() {
  if (device().forked) throw Failure(api::kNotInitialized);
  if (setting("STEPPE_STANDIN_DEVICES", 1) == 0) throw Failure(api::kNoDevice);
  if (device().initialized) return;
  device_memory();
  pthread_atfork(nullptr, nullptr, [] { device().forked = true; });
  device().initialized = true;
}

void require_initialized() {
  if (device().forked) throw Failure(api::kNotInitialized);
  require(device().initialized, api::kNotInitialized, "cuInit has not succeeded");
}

int& used_ordinal() { return device().ordinal; }

Handle primary_context() { return &device(); }

Handle& current_context() {
  // GCC 12's leak sanitizer crashes on the kind of variable that a loaded library has by default.
  [[gnu::tls_model("initial-exec")]] thread_local Handle context = nullptr;
  return context;
}

void require_context() {
  require_initialized();
  require(current_context(), kInvalidContext, "this thread has no current context");
  if (device().fault != 0) throw Failure(device().fault);
}

Handle create_stream(bool blocking) { return &device().streams.emplace_back(Stream{blocking}); }

void enqueue(Handle stream, Work work) {
  if (auto& capture = find_stream(stream).capture) {
    require(!capture->spoiled, kCaptureInvalidated, "an earlier call spoiled the capture");
    capture->graph.push_back(std::move(work));
    return;
  }
  Queue& queue = queue_of(find_stream(stream));
  queue.pending.push_back(std::move(work));
  static const bool at_once = setting("STEPPE_STANDIN_BLOCKING", 0) != 0;
  if (at_once || queue.pending.size() >= kQueueLength) run(queue);
}

void finish(Handle stream) { run(queue_of(find_stream(stream))); }

void finish_all() {
  for (Stream& stream : device().streams) run(queue_of(stream));
}

Point end_of(Handle stream) {
  Queue& queue = queue_of(find_stream(stream));
  return {&queue, queue.end()};
}

bool has_passed(Point point) { return point.queue->done >= point.works; }

void enqueue_wait(Handle stream, Point point) {
  point.queue->awaited = std::max(point.queue->awaited, point.works);
  enqueue(stream, [point] { point.queue->run_until(point.works); });
}

bool has_unawaited_work() {
  return std::ranges::any_of(device().streams, [](const Stream& stream) {
    return stream.own_queue.awaited < stream.own_queue.end();
  });
}

void begin_capture(Handle handle, bool relaxed) {
  Stream& stream = find_stream(handle);
  require(&stream != &device().streams[0], kCaptureUnsupported, "the legacy stream cannot capture");
  require(!stream.capture, kIllegalState, "the stream is already capturing");
  stream.capture = Capture{pthread_self(), relaxed};
}

Graph end_capture(Handle handle) {
  Stream& stream = find_stream(handle);
  require(stream.capture.has_value(), kIllegalState, "the stream is not capturing");
  require(stream.capture->relaxed || stream.capture->thread == pthread_self(), kCaptureWrongThread,
          "another thread began the capture");
  Capture capture = *std::exchange(stream.capture, std::nullopt);
  require(!capture.spoiled, kCaptureInvalidated, "an earlier call spoiled the capture");
  return std::move(capture.graph);
}

void forbid_in_stream_capture(Handle stream, const char* what) {
  if (auto& capture = find_stream(stream).capture) spoil(*capture, kCaptureUnsupported, what);
}

void forbid_in_thread_capture(const char* what) {
  for (Stream& stream : device().streams) {
    if (stream.capture && !stream.capture->relaxed && stream.capture->thread == pthread_self()) {
      spoil(*stream.capture, kCaptureUnsupported, what);
    }
  }
}

void forbid_in_any_capture(const char* what) {
  for (Stream& stream : device().streams) {
    if (stream.capture) spoil(*stream.capture, kCaptureUnsupported, what);
  }
}

}  // namespace standin
