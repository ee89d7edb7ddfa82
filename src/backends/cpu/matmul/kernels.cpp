#include "backends/cpu/matmul/kernels.h"

#include <utility>

#include "backends/cpu/highway.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/matmul/kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/matmul/convert-inl.h"
#include "backends/cpu/matmul/narrow-inl.h"
#include "backends/cpu/matmul/panel-inl.h"
#include "backends/cpu/matmul/thin-inl.h"

HWY_BEFORE_NAMESPACE();
namespace steppe::cpu::HWY_NAMESPACE {
namespace products {

template <class T, class Source>
constexpr MatmulKernels::Reading kReading = {&convert<T, Source>, &dot<T, Source>,
                                             &axpy<T, Source>};

template <class T, int... kNarrower, int... kShorter>
constexpr MatmulKernels make_kernels(std::integer_sequence<int, kNarrower...> /*widths*/,
                                     std::integer_sequence<int, kShorter...> /*lengths*/) {
  constexpr int64_t kVector = kLanes<hn::ScalableTag<T>>;
  return {
      .lanes = kVector,
      .best_width = kBestVectors * kVector,
      .max_width = sizeof...(kNarrower),
      .best_height = tile_rows(kBestVectors),
      .panel = {nullptr, panel_kernel<T, kNarrower + 1>()...},
      .narrow = {{{}, {&transform_rows<T, kShorter + 1>, &sum_outer_products<T, kShorter + 1>}...}},
      .readings = {kReading<T, hwy::float16_t>, kReading<T, hwy::bfloat16_t>, kReading<T, float>,
                   kReading<T, double>}};
}

template <class T>
constexpr MatmulKernels kKernels =
    make_kernels<T>(std::make_integer_sequence<int, kMaxVectors * kLanes<hn::ScalableTag<T>>>(),
                    std::make_integer_sequence<int, kLanes<hn::ScalableTag<T>>>());

}  // namespace products

const MatmulKernels* find_matmul_kernels(DType dtype) {
  return dtype == float32 ? &products::kKernels<float> : &products::kKernels<double>;
}

}  // namespace steppe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace steppe::cpu {

HWY_EXPORT(find_matmul_kernels);

const MatmulKernels& matmul_kernels(DType dtype) {
  return *HWY_DYNAMIC_DISPATCH(find_matmul_kernels)(dtype);
}

}  // namespace steppe::cpu
#endif
