// Each line takes a lane. Four steps at a time are turned across the lanes, summed and turned back.
#include "backends/cpu/simd/running_sums.h"

#include "backends/cpu/highway.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/running_sums.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace steppe::cpu::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3

int64_t sum_in_lanes(const float* from, float* to, int64_t lines, int64_t length, int64_t gap) {
  using Wide = ScalableTag<double>;
  using D = Rebind<float, Wide>;
  constexpr auto kGroup = static_cast<int64_t>(kLanes<D>);
  const D d;
  int64_t line = 0;
  for (; line + kGroup <= lines; line += kGroup, from += kGroup * gap, to += kGroup * length) {
    auto sums = Zero(Wide());
    int64_t i = 0;
    for (; i + 4 <= length; i += 4) {
      Vec<D> steps[4];
#pragma GCC unroll 4
      for (int64_t j = 0; j < 4; ++j) steps[j] = load_pieces(d, from + j * gap + i, 4 * gap);
      transpose_pieces(d, steps);
#pragma GCC unroll 4
      for (auto& step : steps) {
        sums = Add(sums, PromoteTo(Wide(), step));
        step = DemoteTo(d, sums);
      }
      transpose_pieces(d, steps);
#pragma GCC unroll 4
      for (int64_t j = 0; j < 4; ++j) store_pieces(steps[j], d, to + j * length + i, 4 * length);
    }
    double rest[kGroup];
    StoreU(sums, Wide(), rest);
    for (; i < length; ++i) {
      for (int64_t j = 0; j < kGroup; ++j)
        to[j * length + i] = static_cast<float>(rest[j] += from[j * gap + i]);
    }
  }
  return line;
}

#else

int64_t sum_in_lanes(const float*, float*, int64_t, int64_t, int64_t) { return 0; }

#endif

}  // namespace
}  // namespace steppe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace steppe::cpu {

HWY_EXPORT(sum_in_lanes);

int64_t sum_along_lines(const float* from, float* to, int64_t lines, int64_t length, int64_t gap) {
  return HWY_DYNAMIC_DISPATCH(sum_in_lanes)(from, to, lines, length, gap);
}

}  // namespace steppe::cpu
#endif
