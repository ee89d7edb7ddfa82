// libnccl.so.2, between processes that share a folder. A rank's part leaves as soon as its stream
// reaches the call, and the others' parts arrive only when something waits for that stream.

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <string>

#include "device.h"
#include "memory.h"

namespace standin {

STEPPE_CUDA_NCCL(STANDIN_DECLARE)

namespace {

// Values of ncclResult_t.
constexpr Status kNcclCudaError = 1;
constexpr Status kNcclSystemError = 2;
constexpr Status kNcclInvalidArgument = 4;
constexpr Status kNcclInvalidUsage = 5;

// Of a millisecond each. The real library would wait for ever.
constexpr int kMaxPolls = 60'000;

using Parts = std::vector<std::string>;

struct Communicator {
  std::filesystem::path folder;
  int rank;
  int size;
  int calls = 0;

  std::filesystem::path file(int call, int from, int to) const {
    return folder / (std::to_string(call) + '.' + std::to_string(from) + '.' + std::to_string(to));
  }

  void post(int call, const std::string& part) const {
    const std::filesystem::path draft = file(call, rank, -1);
    for (int to = 0; to < size; ++to) {
      std::ofstream(draft) << part;
      std::filesystem::rename(draft, file(call, rank, to));
    }
  }

  Parts collect(int call) const {
    Parts parts;
    for (int from = 0; from < size; ++from) {
      const std::filesystem::path path = file(call, from, rank);
      for (int polls = 0; !std::filesystem::exists(path); ++polls, usleep(1000))
        require(polls < kMaxPolls, kLaunchFailed, "rank %d never made call %d", from, call);
      std::string& part = parts.emplace_back(std::filesystem::file_size(path), '\0');
      std::ifstream(path).read(part.data(), std::ssize(part));
      std::filesystem::remove(path);
    }
    return parts;
  }
};

template <class Visitor>
void with_type(int type, const Visitor& visit) {
  if (type == api::kNcclUint8) return visit(uint8_t{});
  if (type == api::kNcclInt32) return visit(int32_t{});
  if (type == api::kNcclUint32) return visit(uint32_t{});
  if (type == api::kNcclInt64) return visit(int64_t{});
  if (type == api::kNcclFloat32) return visit(float{});
  require(type == api::kNcclFloat64, kNcclInvalidArgument, "type %d is not modelled", type);
  visit(double{});
}

template <class T>
void reduce(int reduction, const Parts& parts, T* totals, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    for (const std::string& part : parts) {
      T x;
      std::memcpy(&x, part.data() + i * sizeof(T), sizeof(T));
      totals[i] = &part == parts.data()        ? x
                  : reduction == api::kNcclSum ? static_cast<T>(totals[i] + x)
                  : reduction == api::kNcclMax ? std::max(totals[i], x)
                                               : std::min(totals[i], x);
    }
  }
}

struct Call {
  const char* name;
  const void* from;
  void* to;
  size_t count;
  int type;
  /// The reduction or the root.
  int argument = 0;
  bool gathers = false;
};

/// `combine` writes the result from all ranks' bytes.
Status collective(const Call& call, Handle handle, Handle stream,
                  const std::function<void(const Parts&, size_t bytes)>& combine) {
  const Status status = in_context(call.name, [&] {
    auto& communicator = *static_cast<Communicator*>(handle);
    forbid_in_stream_capture(stream, "a collective, which other ranks might not be capturing,");
    size_t bytes = 0;
    with_type(call.type, [&](auto zero) { bytes = call.count * sizeof zero; });
    const size_t whole = call.gathers ? bytes * communicator.size : bytes;
    const auto from = reinterpret_cast<Address>(call.from);
    const auto to = reinterpret_cast<Address>(call.to);
    require(from == to + (call.gathers ? bytes * communicator.rank : 0) || from + bytes <= to ||
                to + whole <= from,
            kNcclInvalidArgument, "the buffers overlap, and not in place");
    const int number = communicator.calls++;
    const std::string form = call.name + std::to_string(call.type) + std::to_string(call.argument);
    enqueue(stream, [=] {
      require_global("NCCL's read", from, bytes);
      communicator.post(number, std::string(static_cast<const char*>(call.from), bytes) + form);
    });
    finish(stream);
    enqueue(stream, [=] {
      const Parts parts = communicator.collect(number);
      for (const std::string& part : parts) {
        require(part.size() == bytes + form.size() && part.ends_with(form), kLaunchFailed,
                "the ranks' calls differ, which hangs NCCL");
      }
      require_global("NCCL's write", to, whole);
      combine(parts, bytes);
    });
  });
  return status > kNcclInvalidUsage ? kNcclCudaError : status;
}

}  // namespace

extern "C" const char* ncclGetErrorString(Status status) {
  return status == kNcclSystemError ? "unhandled system error" : "see the stand-in's message";
}

Status ncclGetVersion(int* version) {
  *version = 22809;
  return 0;
}

Status ncclGetUniqueId(UniqueId* id) {
  if (setting("STEPPE_STANDIN_NCCL_FAILS", 0) == 2) return kNcclSystemError;
  const std::filesystem::path pattern = std::filesystem::temp_directory_path() / "nccl-XXXXXX";
  std::snprintf(id->bytes, sizeof id->bytes, "%s", pattern.c_str());
  return mkdtemp(id->bytes) != nullptr ? 0 : kNcclSystemError;
}

Status ncclCommInitRank(Handle* communicator, int size, UniqueId id, int rank) {
  return in_context(__func__, [&] {
    require(rank >= 0 && rank < size, kNcclInvalidArgument, "there is no rank %d", rank);
    forbid_in_thread_capture("joining ranks");
    const Communicator joined{id.bytes, rank, size, 1};
    joined.post(0, std::to_string(used_ordinal()));
    const Parts devices = joined.collect(0);
    require(std::ranges::count(devices, devices[rank]) == 1, kNcclInvalidUsage,
            "two ranks have one GPU");
    if (setting("STEPPE_STANDIN_NCCL_FAILS", 0) != 0) {
      rmdir(id.bytes);
      throw Failure(kNcclSystemError);
    }
    *communicator = new Communicator(joined);
  });
}

Status ncclCommGetAsyncError(Handle /*communicator*/, Status* status) {
  *status = 0;
  return 0;
}

Status ncclCommDestroy(Handle communicator) {
  // It is empty for the last rank to have taken its parts.
  rmdir(static_cast<Communicator*>(communicator)->folder.c_str());
  delete static_cast<Communicator*>(communicator);
  return 0;
}

Status ncclAllReduce(const void* from, void* to, size_t count, int type, int reduction,
                     Handle communicator, Handle stream) {
  return collective(
      {__func__, from, to, count, type, reduction}, communicator, stream,
      [=](const Parts& parts, size_t /*bytes*/) {
        with_type(type, [&]<class T>(T) { reduce(reduction, parts, static_cast<T*>(to), count); });
      });
}

Status ncclBroadcast(const void* from, void* to, size_t count, int type, int root,
                     Handle communicator, Handle stream) {
  return collective(
      {__func__, from, to, count, type, root}, communicator, stream,
      [=](const Parts& parts, size_t bytes) { std::memcpy(to, parts.at(root).data(), bytes); });
}

Status ncclAllGather(const void* from, void* to, size_t count, int type, Handle communicator,
                     Handle stream) {
  return collective({__func__, from, to, count, type, 0, true}, communicator, stream,
                    [=](const Parts& parts, size_t bytes) {
                      auto* next = static_cast<char*>(to);
                      for (const std::string& part : parts)
                        next = std::copy_n(part.data(), bytes, next);
                    });
}

}  // namespace standin
