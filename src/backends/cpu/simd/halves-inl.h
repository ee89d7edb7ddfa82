// Formulas that convert between float32 and the bits of a half type.
#if defined(STEPPE_HALVES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPPE_HALVES_INL_H
#undef STEPPE_HALVES_INL_H
#else
#define STEPPE_HALVES_INL_H
#endif

#include "backends/cpu/simd/lanes-inl.h"
#include "base/element.h"

HWY_BEFORE_NAMESPACE();
namespace steppe::cpu::HWY_NAMESPACE {

template <DType kHalf>
struct Widen {
  static constexpr bool kIsTrivial = true;
  template <class D>
  static HWY_INLINE Vec<D> apply(D d, Vec<Rebind<uint16_t, D>> bits) {
    if constexpr (kHalf == bfloat16) {
      return BitCast(d, hn::ShiftLeft<16>(PromoteTo(Rebind<uint32_t, D>(), bits)));
    } else if constexpr (kPortable) {
      return each_lane(d, bits, float16_to_float);
    } else {
      return PromoteTo(d, BitCast(Rebind<hwy::float16_t, D>(), bits));
    }
  }
};

template <DType kHalf>
struct Narrow {
  template <class D>
  static HWY_INLINE Vec<Rebind<uint16_t, D>> apply(D /*d*/, Vec<D> x) {
    const Rebind<uint16_t, D> d16;
    if constexpr (kHalf == bfloat16) {
      // Rounds to nearest even. A NaN is made quiet instead, lest it round or truncate to infinity.
      const Rebind<uint32_t, D> du;
      const auto bits = BitCast(du, x);
      const auto odd = And(hn::ShiftRight<16>(bits), Set(du, 1));
      const auto rounded = Add(bits, Add(odd, Set(du, 0x7FFF)));
      const auto quiet = Or(bits, Set(du, 0x400000));
      return wrap_to(d16, hn::ShiftRight<16>(IfThenElse(RebindMask(du, IsNaN(x)), quiet, rounded)));
    } else if constexpr (kPortable) {
      return each_lane(d16, x, float_to_float16);
    } else {
      return BitCast(d16, DemoteTo(Rebind<hwy::float16_t, D>(), x));
    }
  }
};

/// A float32 formula on a half type, in registers throughout.
template <class Formula, DType kHalf>
struct Widened {
  template <class D, class... V>
  static HWY_INLINE auto apply(D d, V... bits) {
    const auto result = Formula::apply(d, Widen<kHalf>::apply(d, bits)...);
    if constexpr (kIsFloat<hn::DFromV<decltype(result)>>) {
      return Narrow<kHalf>::apply(d, result);
    } else {
      return result;
    }
  }
};

}  // namespace steppe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
