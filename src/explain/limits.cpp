#include "explain/limits.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <limits>
#include <map>

#include "backends/cpu/backend.h"
#include "backends/cpu/peak.h"
#include "backends/cpu/targets.h"
#include "base/allocator.h"
#include "base/cache_folder.h"
#include "base/cgroup.h"
#include "base/host.h"
#include "base/machine.h"
#include "base/process_wide.h"
#include "base/thread_pool.h"
#include "explain/device.h"
#include "steppe/explain/report.h"

namespace steppe {
namespace {

struct Rates {
  double flops = 0;
  double cache = 0;
  double memory = 0;
  /// Whether any of the measurements had the cores to itself.
  bool is_trusted = false;

  bool is_plausible() const {
    return std::ranges::all_of(std::array{flops, cache, memory},
                               [](double rate) { return rate > 1e6 && rate < 1e18; });
  }
  Rates best_with(const Rates& other) const {
    return {std::max(flops, other.flops), std::max(cache, other.cache),
            std::max(memory, other.memory), is_trusted || other.is_trusted};
  }
};

/// What follows `name` and a colon on a line of a file in `/proc`.
std::string field_of(const char* path, std::string_view name) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(name)) return line.substr(line.find(':') + 1);
  }
  return {};
}

/// Each thread negates `bytes` of its own in place, `repeats` times over.
double measure_bandwidth(int64_t bytes, int64_t repeats) {
  const int threads = available_threads();
  const Memory memory(threads * bytes);
  std::fill_n(memory.data(), threads * bytes, std::byte{0});
  const int64_t shape[] = {bytes / size_of(float32)};
  const int64_t strides[] = {1};
  double quickest = std::numeric_limits<double>::infinity();
  for (int trial = 0; trial < 8; ++trial) {
    const auto start = std::chrono::steady_clock::now();
    parallel_for(threads, [&](int64_t task) {
      const View view{memory.data() + task * bytes, 0, float32, shape, strides};
      for (int64_t i = 0; i < repeats; ++i) cpu::backend().run(Op::Negative, {}, {&view, 1}, view);
    });
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    quickest = std::min(quickest, taken.count());
  }
  return static_cast<double>(2 * bytes * threads * repeats) / quickest;
}

Rates measure_rates() {
  const HostUnlocked unlocked;
  const int64_t near = machine().l2_bytes / 2;
  const int64_t far = std::min(std::clamp<int64_t>(4 * machine().l3_bytes, 64 << 20, 1 << 30),
                               machine().memory_bytes / 8);
  const double waited = profiling::seconds_without_core();
  return {
      cpu::measure_peak_flops(), measure_bandwidth(near, (64 << 20) / near),
      measure_bandwidth(round_up(far / available_threads(), kAlignment), 1),
      profiling::seconds_without_core() - waited < 0.02 && available_threads() == num_threads()};
}

/// Home folders are shared by unlike machines, so the name says which this is.
std::string rates_file_name(const MachineLimits& limits) {
  const size_t processor = std::hash<std::string>()(field_of("/proc/cpuinfo", "model name"));
  return fmt::format("limits-{:x}-{}-{}-of-{}", processor, limits.instruction_set, limits.threads,
                     limits.cores);
}

Rates load_rates(const std::string& name) {
  Rates rates{.is_trusted = true};
  if (const auto folder = cache_folder())
    std::ifstream(*folder / name) >> rates.flops >> rates.cache >> rates.memory;
  return rates.is_plausible() ? rates : Rates{};
}

/// If the folder cannot be written, the next process measures again.
void store_rates(const std::string& name, const Rates& rates) {
  if (const auto folder = cache_folder())
    save_in_cache(*folder / name,
                  fmt::format("{} {} {}\n", rates.flops, rates.cache, rates.memory));
}

}  // namespace

double profiling::seconds_without_core() {
  double running = 0;
  double waiting = 0;
  std::ifstream("/proc/thread-self/schedstat") >> running >> waiting;
  return waiting / 1e9;
}

int64_t profiling::process_threads() {
  return std::strtol(field_of("/proc/self/status", "Threads").c_str(), nullptr, 10);
}

MachineLimits machine_limits(bool measure) {
  MachineLimits limits{.instruction_set = cpu::instruction_sets().front(),
                       .threads = num_threads(),
                       .cores = machine().cores,
                       .quota = read_cgroup_limits().cores,
                       .memory_bytes = machine().memory_bytes};
  using Known = std::map<std::string, Rates>;
  const std::string name = rates_file_name(limits);
  const Rates remembered = ProcessWide<Known>()->operator[](name);
  Rates rates = remembered.best_with(load_rates(name));
  if (measure || !rates.is_plausible()) {
    rates = rates.best_with(measure_rates());
    // Rates from a busy machine would make every later program look fast.
    if (rates.is_trusted) store_rates(name, rates);
    ProcessWide<Known>()->insert_or_assign(name, rates);
  }
  limits.peak_flops = rates.flops;
  limits.cache_bandwidth = rates.cache;
  limits.memory_bandwidth = rates.memory;
  limits.was_busy = !rates.is_trusted;
  limits.gpu = profiling::gpu_limits(measure);
  return limits;
}

}  // namespace steppe
