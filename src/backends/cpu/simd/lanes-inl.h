// What all kernels share: partial vectors, and the loop that maps a formula over arrays.
// Highway includes this once for each instruction set, hence the toggling guard.
#if defined(STEPPE_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPPE_LANES_INL_H
#undef STEPPE_LANES_INL_H
#else
#define STEPPE_LANES_INL_H
#endif

#include "backends/cpu/highway.h"

#include <hwy/highway.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>

HWY_BEFORE_NAMESPACE();
namespace steppe::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using hn::Mask;
using hn::Rebind;
using hn::ScalableTag;
using hn::TFromD;
using hn::Vec;

/// The fallback for a machine with no usable SIMD. It has no fused multiply-add, and Highway's
/// rounding, narrowing and division by zero there are not IEEE's, so those go lane by lane.
inline constexpr bool kPortable = HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128;

template <class D>
inline constexpr size_t kLanes = hn::MaxLanes(D());

template <class D>
inline constexpr bool kIsFloat = std::is_floating_point_v<TFromD<D>>;

/// Whether a masked load or store leaves the other lanes' memory alone. AVX2 masks no small lanes,
/// and AddressSanitizer should see each lane's access.
template <class D>
inline constexpr bool kHasMasks =
    !HWY_IS_ASAN && (HWY_TARGET == HWY_AVX3 || (HWY_TARGET == HWY_AVX2 && sizeof(TFromD<D>) >= 4));

/// Asks for the cache line `bytes` from `place`, which need not exist.
HWY_INLINE void prefetch(const void* place, int64_t bytes) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): pointer arithmetic may not leave the array.
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(place) + bytes));
}

/// Reads fewer elements than a vector holds; the other lanes are zero.
template <class D>
HWY_INLINE Vec<D> load_first(D d, const TFromD<D>* from, size_t count) {
  if constexpr (kHasMasks<D>) {
    return MaskedLoad(FirstN(d, count), d, from);
  } else {
    TFromD<D> lanes[kLanes<D>] = {};
    for (size_t i = 0; i < count; ++i) lanes[i] = from[i];
    return LoadU(d, lanes);
  }
}

/// Stores half a vector, then a quarter and so on, as the bits of `count` say.
template <class D>
HWY_INLINE void store_halves([[maybe_unused]] Vec<D> v, [[maybe_unused]] TFromD<D>* to,
                             [[maybe_unused]] size_t count) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (kLanes < D >> 1) {
    using Half = hn::Half<D>;
    auto rest = LowerHalf(Half(), v);
    if ((count & kLanes<Half>) != 0) {
      StoreU(rest, Half(), to);
      rest = UpperHalf(Half(), v);
      to += kLanes<Half>;
    }
    store_halves<Half>(rest, to, count);
  }
#endif
}

template <class D>
HWY_NOINLINE void store_unmasked(const TFromD<D>* lanes, TFromD<D>* to, size_t count) {
  store_halves<D>(LoadU(D(), lanes), to, count);
}

template <class D>
HWY_INLINE void store_first(Vec<D> v, D d, TFromD<D>* to, size_t count) {
  if (count == 1) {
    *to = GetLane(v);
  } else if constexpr (kHasMasks<D> && HWY_TARGET == HWY_AVX3) {
    // Not on AVX2, whose masked store takes AMD processors some 40 steps.
    BlendedStore(v, FirstN(d, count), d, to);
  } else {
    HWY_ALIGN TFromD<D> lanes[kLanes<D>];
    Store(v, d, lanes);
    store_unmasked<D>(lanes, to, count);
  }
}

#if HWY_TARGET != HWY_SCALAR
/// Fills each 16 bytes of a vector from a place `stride` further on.
template <class D>
HWY_INLINE Vec<D> load_pieces(D d, const TFromD<D>* from, int64_t stride) {
  constexpr auto kPieces = static_cast<int64_t>(kLanes<D> * sizeof(TFromD<D>) / 16);
  if constexpr (kPieces == 1) {
    return LoadU(d, from);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_pieces(half, from + kPieces / 2 * stride, stride),
                       load_pieces(half, from, stride));
  }
}

template <class D>
HWY_INLINE void store_pieces(Vec<D> v, D d, TFromD<D>* to, int64_t stride) {
  constexpr auto kPieces = static_cast<int64_t>(kLanes<D> * sizeof(TFromD<D>) / 16);
  if constexpr (kPieces == 1) {
    StoreU(v, d, to);
  } else {
    const hn::Half<D> half;
    store_pieces(LowerHalf(half, v), half, to, stride);
    store_pieces(UpperHalf(half, v), half, to + kPieces / 2 * stride, stride);
  }
}

/// Transposes squares whose side is 16 bytes, one in each piece of the vectors, since shuffles
/// within a piece are the cheap ones. Interleaving the two halves of the rows, log2(side) times,
/// does it.
template <class D, int64_t kSide>
HWY_INLINE void transpose_pieces(D d, Vec<D> (&rows)[kSide]) {
#pragma GCC unroll 4
  for (int64_t round = 1; round < kSide; round *= 2) {
    Vec<D> mixed[kSide];
#pragma GCC unroll 8
    for (int64_t i = 0; i < kSide / 2; ++i) {
      mixed[2 * i] = InterleaveLower(d, rows[i], rows[i + kSide / 2]);
      mixed[2 * i + 1] = InterleaveUpper(d, rows[i], rows[i + kSide / 2]);
    }
#pragma GCC unroll 16
    for (int64_t i = 0; i < kSide; ++i) rows[i] = mixed[i];
  }
}
#endif

// `a > b ? a : b` and `a < b ? a : b`, which is what x86's instructions do with NaN.
template <class V>
HWY_INLINE V if_larger(V a, V b) {
  if constexpr (HWY_ARCH_X86 && !kPortable) return Max(a, b);
  return IfThenElse(Gt(a, b), a, b);
}
template <class V>
HWY_INLINE V if_smaller(V a, V b) {
  if constexpr (HWY_ARCH_X86 && !kPortable) return Min(a, b);
  return IfThenElse(Lt(a, b), a, b);
}

/// Applies a scalar function to each lane, for what has no SIMD form.
template <class D, class V, class Function>
HWY_INLINE Vec<D> each_lane(D d, V x, Function function) {
  hn::TFromV<V> in[kLanes<D>];
  TFromD<D> out[kLanes<D>];
  StoreU(x, hn::DFromV<V>(), in);
  for (size_t i = 0; i < kLanes<D>; ++i) out[i] = function(in[i]);
  return LoadU(d, out);
}

template <class D, class Function>
HWY_INLINE Vec<D> each_lane(D d, Vec<D> a, Vec<D> b, Function function) {
  TFromD<D> left[kLanes<D>];
  TFromD<D> right[kLanes<D>];
  StoreU(a, d, left);
  StoreU(b, d, right);
  for (size_t i = 0; i < kLanes<D>; ++i) left[i] = function(left[i], right[i]);
  return LoadU(d, left);
}

/// Converts between integer types with the same number of lanes, wrapping as C++ does.
template <class D, class V>
HWY_INLINE Vec<D> wrap_to(D d, V v) {
  using From = hn::TFromV<V>;
  using To = TFromD<D>;
  const hn::RebindToUnsigned<D> du;
  if constexpr (sizeof(To) == sizeof(From)) {
    return BitCast(d, v);
  } else if constexpr (sizeof(To) < sizeof(From)) {
    return BitCast(d, TruncateTo(du, BitCast(hn::RebindToUnsigned<hn::DFromV<V>>(), v)));
  } else if constexpr (std::is_signed_v<From>) {
    return BitCast(d, PromoteTo(hn::RebindToSigned<D>(), v));
  } else if constexpr (sizeof(To) == 8 && sizeof(From) < 4) {
    return BitCast(d, PromoteTo(du, PromoteTo(Rebind<uint32_t, D>(), v)));
  } else {
    return BitCast(d, PromoteTo(du, v));
  }
}

/// A bool is a byte that holds 0 or 1.
template <class D>
HWY_INLINE Vec<Rebind<uint8_t, D>> bools_from_mask(D d, Mask<D> mask) {
  const hn::RebindToUnsigned<D> du;
  return wrap_to(Rebind<uint8_t, D>(), And(BitCast(du, VecFromMask(d, mask)), Set(du, 1)));
}

template <class D>
HWY_INLINE Mask<D> mask_from_bools(D d, Vec<Rebind<uint8_t, D>> bools) {
  const hn::RebindToUnsigned<D> du;
  return RebindMask(d, Ne(wrap_to(du, bools), Zero(du)));
}

/// A kernel's operand. A uniform one is spread over a few vectors in memory, to which every index
/// is masked, so that a single loop serves all mixtures of arrays and scalars.
template <class D, size_t kVectors>
class Source {
 public:
  using T = TFromD<D>;
  struct Splat {
    alignas(sizeof(T) * kLanes<D>) T lanes[kVectors * kLanes<D>];
  };

  HWY_INLINE Source(const void* data, bool uniform, Splat& splat)
      : data_(static_cast<const T*>(data)), index_mask_(uniform ? 0 : ~size_t{0}) {
    if (uniform) {
      const auto value = Set(D(), *data_);
#pragma GCC unroll 4
      for (size_t v = 0; v < kVectors; ++v) Store(value, D(), splat.lanes + v * kLanes<D>);
      data_ = splat.lanes;
    }
  }

  /// The vector that lies `vectors` after element `index`.
  HWY_INLINE Vec<D> load(size_t index, size_t vectors = 0) const {
    return LoadU(D(), data_ + (index & index_mask_) + vectors * kLanes<D>);
  }
  HWY_INLINE Vec<D> load_some(size_t index, size_t count) const {
    // A scalar was likely just stored, and only a plain load can take it before it is in the cache.
    if (count == 1) return Set(D(), data_[index & index_mask_]);
    return load_first(D(), data_ + (index & index_mask_), count);
  }

 private:
  const T* data_;
  size_t index_mask_;
};

/// Stores `Formula::apply(d, ...)` of the sources, which have as many lanes as `d`.
template <class Formula, size_t kVectors, class D, class... Sources>
HWY_INLINE void map_sources(D d, void* out, size_t count, Sources... sources) {
  using Result = decltype(Formula::apply(d, sources.load(0)...));
  const hn::DFromV<Result> d_out;
  auto* const results = static_cast<hn::TFromV<Result>*>(out);
  size_t i = 0;
  if constexpr (kVectors > 1) {
    for (; i + kVectors * kLanes<D> <= count; i += kVectors * kLanes<D>) {
#pragma GCC unroll 4
      for (size_t v = 0; v < kVectors; ++v) {
        StoreU(Formula::apply(d, sources.load(i, v)...), d_out, results + i + v * kLanes<D>);
      }
    }
  }
  for (; i + kLanes<D> <= count; i += kLanes<D>) {
    StoreU(Formula::apply(d, sources.load(i)...), d_out, results + i);
  }
  if (const size_t rest = count % kLanes<D>; rest != 0) {
    store_first(Formula::apply(d, sources.load_some(i, rest)...), d_out, results + i, rest);
  }
}

/// A formula of one or two instructions would be outweighed by its loop, so that takes 128 bytes
/// at a turn where the formula says `kIsTrivial`.
template <class Formula, class D>
constexpr size_t vectors_per_turn() {
  if constexpr (!kPortable && requires { requires Formula::kIsTrivial; }) {
    return std::min<size_t>(4, 128 / sizeof(Vec<D>));
  }
  return 1;
}

/// The `Kernel` for a formula that computes in `T` from operands of the types `A`, `B` and `C`.
template <class Formula, class T, class A, class B = void, class C = void>
void map(void* out, const void* a, const void* b, const void* c, size_t count, unsigned uniform) {
  using D = ScalableTag<T>;
  constexpr size_t kVectors = sizeof(T) >= 4 ? vectors_per_turn<Formula, D>() : 1;
  if (count == 1) uniform = 0;  // There is nothing to spread it over.
  typename Source<Rebind<A, D>, kVectors>::Splat a_splat;
  const Source<Rebind<A, D>, kVectors> first(a, (uniform & 1) != 0, a_splat);
  if constexpr (std::is_void_v<B>) {
    map_sources<Formula, kVectors>(D(), out, count, first);
  } else {
    typename Source<Rebind<B, D>, kVectors>::Splat b_splat;
    const Source<Rebind<B, D>, kVectors> second(b, (uniform & 2) != 0, b_splat);
    if constexpr (std::is_void_v<C>) {
      map_sources<Formula, kVectors>(D(), out, count, first, second);
    } else {
      typename Source<Rebind<C, D>, kVectors>::Splat c_splat;
      const Source<Rebind<C, D>, kVectors> third(c, (uniform & 4) != 0, c_splat);
      map_sources<Formula, kVectors>(D(), out, count, first, second, third);
    }
  }
}

}  // namespace steppe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
