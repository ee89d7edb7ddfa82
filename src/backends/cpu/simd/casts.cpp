// The table of conversions between types, with the rules of `convert_element`.
#include <array>
#include <utility>

#include "backends/cpu/highway.h"
#include "backends/cpu/simd/halves.h"
#include "backends/cpu/simd/kernels.h"
#include "backends/cpu/simd/storage.h"
#include "base/element.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/casts.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/halves-inl.h"

HWY_BEFORE_NAMESPACE();
namespace steppe::cpu::HWY_NAMESPACE {
namespace {

template <class D, class V>
HWY_INLINE Vec<D> integer_to_float(D d, V x) {
  using From = hn::TFromV<V>;
  using To = TFromD<D>;
  if constexpr (sizeof(From) > sizeof(To)) {
    // Going by way of double would round twice.
    return each_lane(d, x, [](From lane) { return static_cast<To>(lane); });
  } else if constexpr (sizeof(From) == sizeof(To)) {
    return ConvertTo(d, x);
  } else if constexpr (std::is_same_v<From, uint32_t>) {
    return ConvertTo(d, wrap_to(Rebind<int64_t, D>(), x));
  } else if constexpr (std::is_same_v<To, double>) {
    return PromoteTo(d, wrap_to(Rebind<int32_t, D>(), x));
  } else {
    return ConvertTo(d, wrap_to(Rebind<int32_t, D>(), x));
  }
}

/// For a float type at least as wide as the integer type.
template <class D, class V>
HWY_INLINE Vec<D> float_to_integer(D d, V x) {
  using From = hn::TFromV<V>;
  using Limits = std::numeric_limits<TFromD<D>>;
  const hn::DFromV<V> df;
  const hn::RebindToSigned<decltype(df)> di;
  // The largest integer may round up to a float that does not convert.
  const auto too_large = Ge(x, Set(df, static_cast<From>(Limits::max())));
  const auto safe = Max(IfThenZeroElse(Or(too_large, IsNaN(x)), x), Set(df, Limits::min()));
  const auto largest = Set(di, Limits::max());
  return wrap_to(d, IfThenElse(RebindMask(di, too_large), largest, ConvertTo(di, safe)));
}

template <class To>
struct Convert {
  template <class D, class V>
  static HWY_INLINE Vec<Rebind<To, D>> apply(D /*d*/, V x) {
    using From = hn::TFromV<V>;
    const Rebind<To, D> d_to;
    if constexpr (std::is_integral_v<From> && std::is_integral_v<To>) {
      return wrap_to(d_to, x);
    } else if constexpr (std::is_integral_v<From>) {
      return integer_to_float(d_to, x);
    } else if constexpr (std::is_integral_v<To> && sizeof(From) < sizeof(TFromD<D>)) {
      return float_to_integer(d_to, PromoteTo(Rebind<double, D>(), x));
    } else if constexpr (std::is_integral_v<To>) {
      return float_to_integer(d_to, x);
    } else if constexpr (sizeof(To) > sizeof(From)) {
      return PromoteTo(d_to, x);
    } else if constexpr (kPortable) {
      return each_lane(d_to, x, [](From lane) { return static_cast<To>(lane); });
    } else {
      return DemoteTo(d_to, x);
    }
  }
};

struct IsNonzero {
  template <class D>
  static HWY_INLINE auto apply(D d, Vec<D> x) {
    return bools_from_mask(d, Not(Eq(x, Zero(d))));
  }
};

template <DType kFrom, DType kTo>
constexpr Kernel make_cast();

template <DType kFrom, DType kTo>
void cast_by_float32(void* out, const void* a, const void* /*b*/, const void* /*c*/, size_t count,
                     unsigned uniform) {
  static constexpr ThroughFloat32 kSteps = {
      .widen = make_cast<kFrom, float32>(),
      .compute = make_cast<float32, kTo>(),
      .narrow = nullptr,
      .arity = 1,
      .operand_bytes = size_of(kFrom),
      .result_bytes = size_of(kTo),
  };
  kSteps.run(out, a, nullptr, count, uniform);
}

template <DType kFrom, DType kTo>
constexpr Kernel make_cast() {
  using From = Storage<kFrom>;
  using To = Storage<kTo>;
  if constexpr (kFrom == kTo) {
    using Bits = hwy::MakeUnsigned<From>;
    return map<Convert<Bits>, Bits, Bits>;
  } else if constexpr (is_half(kFrom) && kTo == float32) {
    return map<Widen<kFrom>, float, From>;
  } else if constexpr (kFrom == float32 && is_half(kTo)) {
    return map<Narrow<kTo>, float, float>;
  } else if constexpr (is_half(kFrom) || is_half(kTo)) {
    return cast_by_float32<kFrom, kTo>;
  } else if constexpr (kTo == bool_) {
    return map<IsNonzero, From, From>;
  } else if constexpr (kFrom == float32 && kTo == uint32) {
    return map<Convert<To>, double, From>;  // An int32 cannot hold the result.
  } else {
    return map<Convert<To>, std::conditional_t<(sizeof(To) > sizeof(From)), To, From>, From>;
  }
}

template <size_t... kIndex>
constexpr std::array<Kernel, sizeof...(kIndex)> make_table(std::index_sequence<kIndex...>) {
  return {make_cast<static_cast<DType>(kIndex / kDTypeCount),
                    static_cast<DType>(kIndex % kDTypeCount)>()...};
}

Kernel find_cast(DType from, DType to) {
  static constexpr auto kTable =
      make_table(std::make_index_sequence<size_t{kDTypeCount} * kDTypeCount>());
  return kTable[static_cast<size_t>(from) * kDTypeCount + static_cast<size_t>(to)];
}

}  // namespace
}  // namespace steppe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace steppe::cpu {

HWY_EXPORT(find_cast);

Kernel cast_kernel(DType from, DType to) { return HWY_DYNAMIC_DISPATCH(find_cast)(from, to); }

}  // namespace steppe::cpu
#endif
