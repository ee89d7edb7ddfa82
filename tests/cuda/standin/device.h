#pragma once

#include <functional>
#include <mutex>
#include <vector>

#include "status.h"

// Contexts, streams and capture. Work runs as late as CUDA allows, when the host waits for it, so a
// missing wait gives a wrong answer. Blocking streams share one queue; each of the others has its
// own.
namespace standin {

/// Throws a Failure if it faults, after which every call fails, as on a GPU.
using Work = std::function<void()>;
using Graph = std::vector<Work>;

std::mutex& device_mutex();

void initialize();
void require_initialized();
/// The device whose context has been retained. A process may use only one.
int& used_ordinal();
Handle primary_context();
Handle& current_context();
/// Throws unless this thread has a current context in which nothing has faulted.
void require_context();

/// Runs the body of an exported function that needs a context.
template <class Body>
Status in_context(const char* function, const Body& body) {
  const std::lock_guard lock(device_mutex());
  return reporting(function, [&] {
    require_context();
    body();
  });
}

Handle create_stream(bool blocking);
/// Queues the work, or adds it to the graph that the stream is capturing.
void enqueue(Handle stream, Work work);
/// Runs the stream's work, and of other streams' only what that waits for.
void finish(Handle stream);
void finish_all();

/// A place in a stream's work.
struct Point {
  struct Queue* queue = nullptr;
  size_t works = 0;
};
Point end_of(Handle stream);
bool has_passed(Point point);
void enqueue_wait(Handle stream, Point point);
/// Whether a non-blocking stream has work that no stream has been told to wait for.
bool has_unawaited_work();

void begin_capture(Handle stream, bool relaxed);
Graph end_capture(Handle stream);
/// Each of these throws, and spoils the capture, if there is one on the stream, by this thread, or
/// anywhere.
void forbid_in_stream_capture(Handle stream, const char* what);
void forbid_in_thread_capture(const char* what);
void forbid_in_any_capture(const char* what);

}  // namespace standin
