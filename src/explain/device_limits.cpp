// Measures what a GPU can do at best.

#include <algorithm>

#include "base/process_wide.h"
#include "explain/device.h"
#include "runtime/accelerator.h"
#include "runtime/layout.h"
#include "steppe/base/error.h"

namespace steppe::profiling {
namespace {

// Work doubles in size until it takes this long, which hides its launch, or is the largest.
constexpr double kLongTrial = 2e-3;
constexpr int64_t kLargestSide = 8192;

/// The seconds that a primitive takes at best on square matrices of zeros.
double time_on_squares(const Accelerator& gpu, Op op, DType dtype, int64_t side) {
  const Layout layout = Layout::row_major({side, side});
  const int64_t bytes = byte_count(layout.shape, dtype);
  const std::shared_ptr<void> memory = gpu.allocate(2 * bytes);
  auto* first = static_cast<std::byte*>(memory.get());
  const View operands[] = {layout.over(first, dtype), layout.over(first, dtype)};
  const auto stopwatch = gpu.stopwatch();
  gpu.zero(first, bytes);
  for (int trial = 0; trial < 4; ++trial) {
    gpu.run(op, {}, Views(operands).first(op == Op::Matmul ? 2 : 1),
            layout.over(first + bytes, dtype));
    stopwatch->mark();
  }
  const std::vector<double> laps = stopwatch->laps();
  return *std::min_element(laps.begin() + 1, laps.end());
}

/// For a product, operations a second; for a copy, bytes read and written.
double rate_of(const Accelerator& gpu, Op op, DType dtype) {
  double rate = 0;
  for (int64_t side = 32; side <= kLargestSide; side *= 2) {
    double seconds = 0;
    try {
      seconds = time_on_squares(gpu, op, dtype, side);
    } catch (const MemoryError&) {
      break;
    }
    // The largest counts and not the best, since small copies stay in cache.
    const int64_t amount = 2 * side * side * (op == Op::Matmul ? side : size_of(dtype));
    if (seconds > 0) rate = static_cast<double>(amount) / seconds;
    if (seconds >= kLongTrial) break;
  }
  return rate;
}

}  // namespace

std::optional<MachineLimits::Gpu> gpu_limits(bool measure) {
  using Known = std::optional<MachineLimits::Gpu>;
  struct Measured {
    Known limits;
  };
  if (Known known = ProcessWide<Measured>()->limits; known && !measure) return known;
  try {
    const Accelerator* gpu = started_accelerator();
    if (gpu == nullptr) return std::nullopt;
    const auto turn = gpu->take_turn();
    const MachineLimits::Gpu limits{gpu->name(),
                                    gpu->memory_bytes(),
                                    rate_of(*gpu, Op::Matmul, float32),
                                    rate_of(*gpu, Op::Matmul, float64),
                                    rate_of(*gpu, Op::Matmul, bfloat16),
                                    rate_of(*gpu, Op::Copy, float32)};
    if (std::min({limits.peak_flops, limits.peak_float64_flops, limits.peak_half_flops,
                  limits.memory_bandwidth}) <= 0) {
      return std::nullopt;
    }
    return ProcessWide<Measured>()->limits = limits;
  } catch (const DeviceError&) {
    return std::nullopt;
  }
}

double least_seconds_on(const MachineLimits::Gpu& gpu, const WorkKey& key, const Work& work) {
  const double plain = key.wide ? gpu.peak_float64_flops : gpu.peak_flops;
  return std::max(work.flops / (key.unit == Unit::TensorCores ? gpu.peak_half_flops : plain),
                  (work.cache_bytes + work.memory_bytes) / gpu.memory_bandwidth);
}

}  // namespace steppe::profiling
