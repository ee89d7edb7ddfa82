#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/accelerator.h"

namespace steppe::cuda {

/// Starts the driver on first use. Throws DeviceError if there is no usable GPU.
const Accelerator& backend();

/// Whether `backend` has succeeded.
bool is_started();

/// This process's place among its host's ranks, which take the GPUs in turn. It counts only before
/// `backend` has been called, and if no launcher has said.
void set_local_rank(int rank);
/// Which of the visible GPUs the process uses.
int ordinal();

/// Folders in which to look for NVIDIA's libraries when the system's loader does not find them.
void set_library_folders(std::vector<std::string> folders);

/// The CUstream on which all work is queued. It is ordered with the legacy default stream.
intptr_t stream();
/// Makes later work on another library's CUstream wait for all that has been queued so far.
void order_before(intptr_t other_stream);
/// Waits for every stream of the GPU, other libraries' too.
void synchronize_all_streams();

struct Statistics {
  std::string device_name;
  /// Kernels that NVRTC compiled and that came from the disk, and the time both took.
  int64_t kernels_compiled = 0;
  int64_t kernels_from_disk = 0;
  double kernel_ms = 0;
  int64_t graphs_captured = 0;
  int64_t graphs_replayed = 0;
  /// Held by arrays and working memory.
  int64_t live_bytes = 0;
  int64_t peak_bytes = 0;
};
Statistics statistics();

}  // namespace steppe::cuda
