#include "backends/cuda/kernel.h"

#include <cuda_device_text.h>

#include <chrono>
#include <unordered_map>
#include <vector>

#include "backends/cuda/images.h"
#include "base/allocator.h"
#include "base/events.h"
#include "base/fail.h"
#include "base/host.h"
#include "base/process_wide.h"
#include "base/thread_pool.h"

namespace steppe::cuda {
namespace {

constexpr int64_t kMaxBlocks = (int64_t{1} << 31) - 1;

struct Registry {
  std::unordered_map<std::string, Kernel> kernels;
  std::vector<const Kernel*> unbuilt;
};

}  // namespace

Grid Grid::covering(int64_t count) {
  // Smaller blocks spread a little work over more multiprocessors.
  int threads = 256;
  while (threads > 32 && count < int64_t{threads} * Gpu::get().multiprocessors) threads /= 2;
  return {ceil_div(count, threads), threads};
}

const Kernel& Kernel::of(std::string_view name, std::string_view source) {
  const std::string entry = fmt::format("steppe_{}", name);
  const std::string own = fmt::format("#define NAME {}\n{}", entry, source);
  const ProcessWide<Registry> registry;
  const auto [at, fresh] = registry->kernels.try_emplace(own, entry, own);
  if (fresh) registry->unbuilt.push_back(&at->second);
  return at->second;
}

void Kernel::build_all() {
  const auto kernels = std::exchange(ProcessWide<Registry>()->unbuilt, {});
  if (kernels.empty()) return;
  const events::Span span(events::Activity::Compiling);
  const HostUnlocked unlocked;
  const auto start = std::chrono::steady_clock::now();
  parallel_for(std::ssize(kernels), [&](int64_t i) { kernels[i]->build(); });
  Gpu::get().counters.kernel_microseconds +=
      (std::chrono::steady_clock::now() - start) / std::chrono::microseconds(1);
}

// Threads that race to build one kernel each load a copy, which harms nothing.
void Kernel::build() const {
  if (function_ != nullptr) return;
  const std::string image = image_of(text::common + source_, Gpu::get());
  api::Handle module = nullptr;
  api::Handle function = nullptr;
  check(driver().cuModuleLoadData(&module, image.data()), "loading a kernel");
  check(driver().cuModuleGetFunction(&function, module, name_.c_str()), "loading a kernel");
  api::Handle none = nullptr;
  function_.compare_exchange_strong(none, function);
}

void Kernel::launch(const Grid& grid, Arguments& arguments) const {
  if (grid.blocks == 0) return;
  if (grid.blocks > kMaxBlocks)
    fail("cuda", "an operation is too large for one launch: {} blocks", grid.blocks);
  if (function_ == nullptr) {
    // The caller may hold scratch memory, which a signal handler could take.
    const Uninterruptible whole;
    build_all();
    build();
  }
  Gpu& gpu = Gpu::get();
  if (grid.shared_bytes > allowed_shared_bytes_) {
    check(driver().cuFuncSetAttribute(function_, api::kFunctionMaxDynamicSharedBytes,
                                      static_cast<int>(grid.shared_bytes)),
          name_);
    allowed_shared_bytes_ = grid.shared_bytes;
  }
  void* parameter = arguments.data();
  check(driver().cuLaunchKernel(function_, grid.blocks, grid.splits, 1, grid.threads, 1, 1,
                                grid.shared_bytes, gpu.queue, &parameter, nullptr),
        name_);
  ++gpu.launches;
}

std::string_view stored_type(DType dtype) {
  constexpr std::string_view kNames[] = {"b8",  "u8",   "u32",   "i32",   "i64",
                                         "f16", "bf16", "float", "double"};
  static_assert(std::size(kNames) == kDTypeCount);
  return kNames[static_cast<int>(dtype)];
}

std::string_view wide_type(DType dtype) {
  if (dtype == bool_) return "bool";
  return stored_type(is_half(dtype) ? float32 : dtype);
}

}  // namespace steppe::cuda
