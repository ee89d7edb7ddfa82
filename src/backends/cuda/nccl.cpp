// NCCL has a stream of its own, so that gradients are summed while the backward pass goes on.

#include "backends/cuda/nccl.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "backends/cuda/gpu.h"
#include "base/fail.h"
#include "base/host.h"

namespace steppe::cuda {
namespace {

using distributed::Intent;
using distributed::Interconnect;
using distributed::Reduction;

void check_nccl(api::Status status, std::string_view doing) {
  if (status == 0) return;
  fail<DeviceError>("distributed",
                    "NCCL failed to {}: {} (error {}); NCCL_DEBUG=WARN says more, and "
                    "STEPPE_NCCL=0 goes through the host instead",
                    doing, nccl().ncclGetErrorString(status), status);
}

int nccl_type(DType dtype) {
  if (is_floating(dtype)) return dtype == float32 ? api::kNcclFloat32 : api::kNcclFloat64;
  if (dtype == uint8) return api::kNcclUint8;
  if (dtype == uint32) return api::kNcclUint32;
  return dtype == int32 ? api::kNcclInt32 : api::kNcclInt64;
}

int nccl_reduction(Reduction reduction) {
  if (reduction == Reduction::Sum) return api::kNcclSum;
  return reduction == Reduction::Max ? api::kNcclMax : api::kNcclMin;
}

/// The process has one job at a time.
struct Clique {
  api::Handle stream = nullptr;
  api::Handle communicator = nullptr;
  int rank = 0;
  pid_t process = 0;
} clique;

/// The other ranks need this one's part of all that it has started. Errors are past helping.
void close_clique() {
  if (clique.communicator == nullptr || clique.process != getpid()) return;
  try {
    Gpu::get();
  } catch (const Error&) {
    return;
  }
  const api::Handle communicator = std::exchange(clique.communicator, nullptr);
  if (driver().cuStreamSynchronize(clique.stream) == 0) nccl().ncclCommDestroy(communicator);
}

class NcclExchange final : public Interconnect::Exchange {
 public:
  NcclExchange(const Intent& intent, int64_t bytes)
      : intent_(intent), memory_(Gpu::get().allocate(bytes)) {}

  // The memory is freed in the order of the GPU's stream.
  ~NcclExchange() override {
    if (event_) driver().cuStreamWaitEvent(home_, event_.get(), 0);
  }

  std::byte* data() const override { return static_cast<std::byte*>(memory_.get()); }

  void start() override {
    if (intent_.count == 0) return;
    home_ = Gpu::get().stream;
    api::Status earlier = 0;
    check_nccl(nccl().ncclCommGetAsyncError(clique.communicator, &earlier), "report");
    check_nccl(earlier, "finish an earlier collective");
    event_ = make_event(api::kEventDisableTiming);
    check(driver().cuEventRecord(event_.get(), home_), "ordering streams");
    check(driver().cuStreamWaitEvent(clique.stream, event_.get(), 0), "ordering streams");
    check_nccl(enqueue(), "start a collective");
    check(driver().cuEventRecord(event_.get(), clique.stream), "ordering streams");
  }

  void finish() override {
    if (event_) check(driver().cuStreamWaitEvent(home_, event_.get(), 0), "ordering streams");
    event_.reset();
  }

 private:
  api::Status enqueue() const {
    const size_t bytes = intent_.count * size_of(intent_.dtype);
    if (intent_.kind == Collective::Broadcast) {
      return nccl().ncclBroadcast(data(), data(), bytes, api::kNcclUint8, intent_.argument,
                                  clique.communicator, clique.stream);
    }
    if (intent_.kind == Collective::AllGather) {
      return nccl().ncclAllGather(data() + clique.rank * bytes, data(), bytes, api::kNcclUint8,
                                  clique.communicator, clique.stream);
    }
    return nccl().ncclAllReduce(data(), data(), intent_.count, nccl_type(intent_.dtype),
                                nccl_reduction(static_cast<Reduction>(intent_.argument)),
                                clique.communicator, clique.stream);
  }

  Intent intent_;
  std::shared_ptr<void> memory_;
  api::Handle home_ = nullptr;
  /// Set while the GPU's stream has yet to wait for the collective.
  std::shared_ptr<void> event_;
};

class NcclInterconnect final : public Interconnect {
 public:
  // What may fail on one rank comes here, since in `join` the others would wait for it for ever.
  NcclInterconnect() {
    // NCCL takes the device of the current context, and memory from outside the pool.
    Gpu::get().give_back_unused();
    if (clique.stream == nullptr)
      check(driver().cuStreamCreate(&clique.stream, api::kStreamNonBlocking), "starting NCCL");
  }

  ~NcclInterconnect() override { close_clique(); }

  Identity identity() const override {
    Identity own;
    std::ranges::copy(Gpu::get().uuid.bytes, own.device.begin());
    check_nccl(nccl().ncclGetVersion(&own.version), "report its version");
    return own;
  }

  Invitation invite() const override {
    api::UniqueId id;
    check_nccl(nccl().ncclGetUniqueId(&id), "start");
    return std::bit_cast<Invitation>(id);
  }

  void join(const Invitation& invitation, int rank, int size) override {
    const HostUnlocked waiting;
    api::Handle communicator = nullptr;
    const auto id = std::bit_cast<api::UniqueId>(invitation);
    check_nccl(nccl().ncclCommInitRank(&communicator, size, id, rank), "join the ranks");
    clique = {clique.stream, communicator, rank, getpid()};
    // Registered after CUDA's own handlers, so that it runs before them.
    std::atexit(close_clique);
  }

  std::unique_ptr<Exchange> prepare(const Intent& intent, int64_t bytes) override {
    return std::make_unique<NcclExchange>(intent, bytes);
  }
};

}  // namespace

std::unique_ptr<Interconnect> open_nccl() {
  const char* setting = std::getenv("STEPPE_NCCL");
  if (setting != nullptr && std::string_view(setting) == "0")
    fail<DeviceError>("cuda", "STEPPE_NCCL is 0; unset it");
  nccl();
  return std::make_unique<NcclInterconnect>();
}

}  // namespace steppe::cuda
