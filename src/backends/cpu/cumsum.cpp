#include "backends/cpu/cumsum.h"

#include <algorithm>
#include <array>
#include <type_traits>

#include "backends/cpu/axes.h"
#include "backends/cpu/ranges.h"
#include "backends/cpu/simd/kernels.h"
#include "backends/cpu/simd/running_sums.h"
#include "base/host.h"
#include "base/thread_pool.h"

namespace steppe::cpu {
namespace {

/// About 20 µs of additions, which is several times the cost of handing a task to another thread.
constexpr int64_t kSummedPerTask = 1 << 15;
/// About 50 ms of them. Only the caller hears an interrupt, so longer tasks stay with it.
constexpr int64_t kMostSummedPerTask = 1 << 26;
/// Sums that advance together: 4 KiB of them stay in L1.
constexpr int64_t kColumns = 512;
/// From this many, the widest vectors repay two calls for a row of float32s.
constexpr int64_t kLongRow = 32;
/// Steps along the axis between polls: at most about 2 ms.
constexpr int64_t kSumsPerPoll = 1 << 12;

/// A lone sum waits for each addition, so this many lines along the last axis advance together.
constexpr int kChains = 4;
/// The most that any kernel takes together.
constexpr int64_t kGroup = 8;

/// Lines that lie side by side, with strides in elements.
struct Lines {
  int64_t length;
  int64_t count;
  int64_t from_step;
  int64_t from_stride;
  int64_t to_step;
};

/// Carries `sums` on through lines whose elements are adjacent.
void add_rows(const float* from, float* to, double* sums, Lines lines) {
  const Kernel add = reducer(Op::Sum, float32).accumulate;
  const Kernel narrow = cast_kernel(float64, float32);
  for (int64_t i = 0; i < lines.length; ++i) {
    add(sums, sums, from + i * lines.from_step, nullptr, lines.count, 0);
    narrow(to + i * lines.to_step, sums, nullptr, nullptr, lines.count, 0);
  }
}

template <class T, class Sum>
void sum_lines(const T* from, T* to, Lines lines) {
  alignas(64) std::array<Sum, kColumns> sums;
  std::fill_n(sums.begin(), lines.count, Sum{0});
  for (int64_t first = 0; first < lines.length; first += kSumsPerPoll) {
    if (first > 0) poll_interrupt();
    const int64_t end = std::min(first + kSumsPerPoll, lines.length);
    if (lines.count == 1) {
      Sum sum = sums[0];  // In a register.
      for (int64_t i = first; i < end; ++i) {
        to[i * lines.to_step] = static_cast<T>(sum += from[i * lines.from_step]);
      }
      sums[0] = sum;
      continue;
    }
    if constexpr (!std::is_same_v<T, Sum>) {
      if (lines.from_stride == 1 && lines.count >= kLongRow) {
        add_rows(from + first * lines.from_step, to + first * lines.to_step, sums.data(),
                 {end - first, lines.count, lines.from_step, 1, lines.to_step});
        continue;
      }
    }
    for (int64_t i = first; i < end; ++i) {
      // A constant stride lets the compiler use vectors.
      const auto add_row = [&](auto stride) {
        const T* __restrict terms = from + i * lines.from_step;
        T* __restrict results = to + i * lines.to_step;
        for (int64_t j = 0; j < lines.count; ++j)
          results[j] = static_cast<T>(sums[j] += terms[j * stride]);
      };
      lines.from_stride == 1 ? add_row(std::integral_constant<int64_t, 1>())
                             : add_row(lines.from_stride);
    }
  }
}

/// For `kChains` lines whose results follow one another, and that are too short to need a poll.
template <class T, class Sum>
void sum_chains(const T* from, T* to, int64_t length, int64_t step, int64_t gap) {
  std::array<Sum, kChains> sums = {};
  for (int64_t i = 0; i < length; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < kChains; ++j)
      to[j * length + i] = static_cast<T>(sums[j] += from[j * gap + i * step]);
  }
}

template <class T, class Sum = T>
void cumsum_as(int axis, const View& input, const View& output) {
  const Axes outer(input, 0, axis);
  const Axes inner(input, axis + 1, input.rank());
  const int64_t length = input.shape[axis];
  const Pieces columns(inner.count(), kColumns);
  const int64_t elements = length * columns.size();
  const bool in_groups = inner.count() == 1 && length <= kMostSummedPerTask / kGroup / kGroup &&
                         outer.count() >= kGroup * available_threads();
  const Pieces outers(outer.count(),
                      round_up(ceil_div(kSummedPerTask, elements), in_groups ? kGroup : 1));
  const bool shared = output.size() > kSummedPerTask && elements <= kMostSummedPerTask;
  const int workers = shared ? available_threads() : 1;

  parallel_for(outers.count() * columns.count(), workers, [&](int64_t task, int /*worker*/) {
    const Range my_outers = outers[task / columns.count()];
    const Range my_columns = columns[task % columns.count()];
    int64_t o = my_outers.begin;
    const bool chains = inner.count() == 1 && outer.is_one_run();
    if constexpr (!std::is_same_v<T, Sum>) {
      if (chains && input.strides[axis] == 1) {
        o += sum_along_lines(input.data<T>() + outer.offset(o), output.data<T>() + o * length,
                             my_outers.size(), length, outer.stride());
      }
    }
    for (; chains && o + kChains <= my_outers.end; o += kChains) {
      sum_chains<T, Sum>(input.data<T>() + outer.offset(o), output.data<T>() + o * length, length,
                         input.strides[axis], outer.stride());
    }
    for (; o < my_outers.end; ++o) {
      for (int64_t j = my_columns.begin; j < my_columns.end;) {
        const auto [offset, count] = inner.run(j, my_columns.end);
        sum_lines<T, Sum>(input.data<T>() + outer.offset(o) + offset,
                          output.data<T>() + o * length * inner.count() + j,
                          {length, count, input.strides[axis], inner.stride(), inner.count()});
        j += count;
      }
    }
  });
}

}  // namespace

void cumsum(int axis, const View& input, const View& output) {
  if (output.size() == 0) return;
  if (input.dtype == float32) return cumsum_as<float, double>(axis, input, output);
  if (input.dtype == float64) return cumsum_as<double>(axis, input, output);
  // Signed integers add as unsigned ones, which wrap.
  if (input.dtype == int64) return cumsum_as<uint64_t>(axis, input, output);
  if (input.dtype == uint8) return cumsum_as<uint8_t>(axis, input, output);
  cumsum_as<uint32_t>(axis, input, output);
}

}  // namespace steppe::cpu
