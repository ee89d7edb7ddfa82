// What the kernels share: the register budget, and loads that convert.

#if defined(STEPPE_MATMUL_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPPE_MATMUL_VECTORS_INL_H
#undef STEPPE_MATMUL_VECTORS_INL_H
#else
#define STEPPE_MATMUL_VECTORS_INL_H
#endif

#include <hwy/highway.h>

#include <bit>
#include <cstdint>
#include <type_traits>

#include "base/element.h"

// Arrays of vectors stay in registers only if the loops over them are unrolled.
#define STEPPE_UNROLLED _Pragma("GCC unroll 16")

HWY_BEFORE_NAMESPACE();
namespace steppe::cpu::HWY_NAMESPACE::products {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr int kRegisters =
    HWY_TARGET == HWY_AVX3 || (HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON) ? 32 : 16;

template <class D>
inline constexpr int kLanes = static_cast<int>(hn::MaxLanes(D()));

/// Asks for the cache line `bytes` from `place`, which need not exist, to be brought to L2. Asking
/// for L1 ties up its few miss buffers, which pays only where there is little arithmetic.
template <bool kNearest = false>
HWY_INLINE void prefetch(const void* place, int64_t bytes = 0) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): pointer arithmetic may not leave the array.
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(place) + bytes), 0,
                     kNearest ? 3 : 2);
}

/// GCC would otherwise load a vector again for each of a few uses, and each would wait for its
/// line.
template <class V>
HWY_INLINE V held(V vector) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  asm("" : "+v"(vector.raw));
#endif
  return vector;
}

#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128

// Highway's own emulated conversions lose infinities.
template <class D, class Source>
HWY_INLINE hn::Vec<D> load(D d, const Source* from) {
  using T = hn::TFromD<D>;
  T lanes[kLanes<D>];
  for (int i = 0; i < kLanes<D>; ++i) {
    if constexpr (std::is_same_v<Source, hwy::float16_t>) {
      lanes[i] = float16_to_float(std::bit_cast<uint16_t>(from[i]));
    } else if constexpr (std::is_same_v<Source, hwy::bfloat16_t>) {
      lanes[i] = bfloat16_to_float(std::bit_cast<uint16_t>(from[i]));
    } else {
      lanes[i] = static_cast<T>(from[i]);
    }
  }
  return hn::LoadU(d, lanes);
}

#else

/// Loads a vector's worth of any floating type.
template <class D, class Source>
HWY_INLINE hn::Vec<D> load(D d, const Source* from) {
  using T = hn::TFromD<D>;
  if constexpr (std::is_same_v<Source, T>) {
    return hn::LoadU(d, from);
  } else if constexpr (std::is_same_v<T, double>) {
    return hn::PromoteTo(d, load(hn::Rebind<float, D>(), from));
  } else if constexpr (std::is_same_v<Source, hwy::float16_t>) {
    return hn::PromoteTo(d, hn::LoadU(hn::Rebind<Source, D>(), from));
  } else if constexpr (std::is_same_v<Source, hwy::bfloat16_t>) {
    const auto bits = hn::LoadU(hn::Rebind<uint16_t, D>(), reinterpret_cast<const uint16_t*>(from));
    return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<D>(), bits)));
  } else if constexpr (kLanes<D> == 1) {
    return hn::Set(d, static_cast<float>(*from));
  } else {
    const hn::Half<D> half;
    const hn::Rebind<double, hn::Half<D> > wide;
    return hn::Combine(d, hn::DemoteTo(half, hn::LoadU(wide, from + kLanes<D> / 2)),
                       hn::DemoteTo(half, hn::LoadU(wide, from)));
  }
}

#endif

}  // namespace steppe::cpu::HWY_NAMESPACE::products
HWY_AFTER_NAMESPACE();

#endif
