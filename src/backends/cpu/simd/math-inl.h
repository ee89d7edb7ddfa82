// The elementary functions, for vectors of float or double, to a few units in the last place.
//
// Each reduces its argument to a short interval, evaluates a polynomial there, and at the end
// selects the special cases, so lanes that hold those may compute nonsense on the way. The
// polynomials are weighted minimax fits whose own error is at most a quarter of a unit. Denormal
// arguments and results count as zero.
#if defined(STEPPE_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPPE_MATH_INL_H
#undef STEPPE_MATH_INL_H
#else
#define STEPPE_MATH_INL_H
#endif

#include <cmath>
#include <numbers>

#include "backends/cpu/simd/lanes-inl.h"
#include "backends/cpu/simd/math_constants.h"

HWY_BEFORE_NAMESPACE();
namespace steppe::cpu::HWY_NAMESPACE::math {

template <class D>
using Constants = MathConstants<TFromD<D>>;
template <class D>
using Limits = std::numeric_limits<TFromD<D>>;
template <class D>
inline constexpr int kFractionBits = Limits<D>::digits - 1;

/// A value held as an unevaluated sum, for twice the precision.
template <class D>
struct Extended {
  Vec<D> high;
  Vec<D> low;
};

/// Exact if `a` is zero or at least as large as `b`.
template <class D>
HWY_INLINE Extended<D> exact_sum(D /*d*/, Vec<D> a, Vec<D> b) {
  const auto sum = Add(a, b);
  return {sum, Add(Sub(a, sum), b)};
}

/// Exact where multiply-add is fused.
template <class D>
HWY_INLINE Extended<D> exact_product(D /*d*/, Vec<D> a, Vec<D> b) {
  const auto product = Mul(a, b);
  return {product, MulSub(a, b, product)};
}

/// The coefficients ascend.
template <size_t kFirst = 0, class D, size_t kCount>
HWY_INLINE Vec<D> polynomial(D d, Vec<D> x, const TFromD<D> (&coefficients)[kCount]) {
  if constexpr (kFirst + 1 == kCount) {
    return Set(d, coefficients[kFirst]);
  } else {
    return MulAdd(polynomial<kFirst + 1>(d, x, coefficients), x, Set(d, coefficients[kFirst]));
  }
}

// Unlike Min and Max, these keep NaN on every instruction set.
template <class D>
HWY_INLINE Vec<D> at_most(D d, Vec<D> x, TFromD<D> limit) {
  return if_smaller(Set(d, limit), x);
}
template <class D>
HWY_INLINE Vec<D> at_least(D d, Vec<D> x, TFromD<D> limit) {
  return if_larger(Set(d, limit), x);
}

/// Returns `x` itself where it is so small that a function with slope 1 at 0 rounds to it.
template <class D>
HWY_INLINE Vec<D> identity_near_zero(D d, Vec<D> x, Vec<D> result) {
  return IfThenElse(Lt(Abs(x), Set(d, Limits<D>::epsilon() / 4)), x, result);
}

/// A small integer, both as a float and in the low end of `bits`.
template <class D>
struct Whole {
  Vec<D> value;
  Vec<hn::RebindToUnsigned<D>> bits;
};

/// The integer nearest to `x * scale`. Adding 1.5 / epsilon pushes the fraction out.
template <class D>
HWY_INLINE Whole<D> nearest(D d, Vec<D> x, TFromD<D> scale) {
  const auto shift = Set(d, TFromD<D>{1.5} / Limits<D>::epsilon());
  const auto shifted = MulAdd(x, Set(d, scale), shift);
  return {Sub(shifted, shift), BitCast(hn::RebindToUnsigned<D>(), shifted)};
}

/// x * 2^n, if that is a normal number.
template <class D>
HWY_INLINE Vec<D> scale(D d, Vec<D> x, Whole<D> n) {
  const hn::RebindToUnsigned<D> du;
  return BitCast(d, Add(BitCast(du, x), hn::ShiftLeft<kFractionBits<D>>(n.bits)));
}

/// e^x as 2^n * (1 + excess).
template <class D>
struct Exponential {
  Whole<D> n;
  Vec<D> excess;
};

template <class D>
HWY_INLINE Exponential<D> exponential(D d, Vec<D> x) {
  using C = Constants<D>;
  const Whole<D> n = nearest(d, x, std::numbers::log2e_v<TFromD<D>>);
  const auto r = NegMulAdd(n.value, Set(d, C::kLn2[1]), NegMulAdd(n.value, Set(d, C::kLn2[0]), x));
  return {n, MulAdd(Mul(r, r), polynomial(d, r, C::kExp), r)};
}

template <class D>
HWY_INLINE Vec<D> exp_in_range(D d, Vec<D> x) {
  const Exponential<D> e = exponential(d, x);
  return scale(d, Add(e.excess, Set(d, 1)), e.n);
}

/// Infinity, or NaN for NaN, where e^x overflows.
template <class D>
HWY_INLINE Vec<D> unless_overflow(D d, Vec<D> x, Vec<D> result) {
  const auto in_range = Le(x, Set(d, Constants<D>::kLogOfLargest));
  return IfThenElse(in_range, result, Add(x, Set(d, Limits<D>::infinity())));
}

template <class D>
HWY_INLINE Vec<D> exp(D d, Vec<D> x) {
#if HWY_TARGET == HWY_AVX3
  // This instruction overflows and underflows by itself. Highway has no name for it.
  if constexpr (std::is_same_v<Vec<D>, hn::Vec512<float>>) {
    const Exponential<D> e = exponential(d, at_most(d, at_least(d, x, -128), 128));
    return Vec<D>{_mm512_scalef_ps(Add(e.excess, Set(d, 1)).raw, e.n.value.raw)};
  }
#endif
  const auto underflows = Lt(x, Set(d, Constants<D>::kLogOfSmallest));
  return IfThenZeroElse(underflows, unless_overflow(d, x, exp_in_range(d, x)));
}

/// e^-40 is lost next to 1, even in double.
inline constexpr int kNegligibleExponent = 40;

template <class D>
HWY_INLINE Vec<D> expm1(D d, Vec<D> x) {
  const Exponential<D> e = exponential(d, at_least(d, x, -kNegligibleExponent));
  // 2^n itself can overflow when the result does not, so compute half the result.
  const auto half = Set(d, 0.5);
  const auto power = scale(d, half, e.n);
  const auto result = MulAdd(power, e.excess, Sub(power, half));
  return identity_near_zero(d, x, unless_overflow(d, x, Add(result, result)));
}

/// t / (t + 2) with t = expm1(2|x|), in which nothing cancels.
template <class D>
HWY_INLINE Vec<D> tanh(D d, Vec<D> x) {
  const auto one = Set(d, 1);
  const auto size = Abs(x);
  const Exponential<D> e = exponential(d, at_most(d, Add(size, size), kNegligibleExponent));
  const auto power = scale(d, one, e.n);
  const auto t = MulAdd(power, e.excess, Sub(power, one));
  return CopySignToAbs(Div(t, Add(t, Set(d, 2))), x);
}

template <class D>
HWY_INLINE Vec<D> sigmoid(D d, Vec<D> x) {
  const auto one = Set(d, 1);
  return Div(one, Add(one, exp(d, Neg(x))));
}

template <class D>
HWY_INLINE Vec<D> erf(D d, Vec<D> x) {
  if constexpr (kPortable) return each_lane(d, x, [](auto lane) { return std::erf(lane); });
  using C = Constants<D>;
  const auto one = Set(d, 1);
  const auto size = Abs(x);
  const auto near = MulAdd(size, polynomial(d, Mul(size, size), C::kErf), size);
  const auto beyond_one = Sub(Min(size, Set(d, C::kErfIsOne)), one);
  const auto far = Sub(one, exp_in_range(d, polynomial(d, beyond_one, C::kLogErfc)));
  return CopySign(IfThenElse(Ge(size, one), far, near), x);
}

/// A positive normal number as 2^k * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
template <class D>
struct Binade {
  Vec<D> k;
  Vec<D> f;
};

template <class D>
HWY_INLINE Binade<D> binade(D d, Vec<D> x) {
  using T = TFromD<D>;
  using Bits = hwy::MakeUnsigned<T>;
  const hn::RebindToUnsigned<D> du;
  const auto one = Set(d, 1);
  const auto lowest = BitCast(du, Set(d, std::numbers::sqrt2_v<T> / 2));
  const auto bits = Add(BitCast(du, x), Sub(BitCast(du, one), lowest));
  const auto fraction = And(bits, Set(du, (Bits{1} << kFractionBits<D>)-1));
  // The last bit of 1 / epsilon is worth 1, so this converts the biased exponent to a float.
  constexpr T kUnit = 1 / Limits<D>::epsilon();
  const auto biased = Or(BitCast(d, hn::ShiftRight<kFractionBits<D>>(bits)), Set(d, kUnit));
  return {Sub(biased, Set(d, kUnit + Limits<D>::max_exponent - 1)),
          Sub(BitCast(d, Add(fraction, lowest)), one)};
}

/// `result` where `x` is positive, normal and finite, and log(x) elsewhere.
template <class D>
HWY_INLINE Vec<D> with_log_limits(D d, Vec<D> x, Vec<D> result) {
  const auto infinity = Set(d, Limits<D>::infinity());
  const auto low = IfThenElse(Lt(x, Zero(d)), Set(d, Limits<D>::quiet_NaN()), Neg(infinity));
  return IfThenElse(Lt(x, Set(d, Limits<D>::min())), low, IfThenElse(Lt(x, infinity), result, x));
}

/// log(x) + correction, from log(1 + f) = 2 atanh(s) with s = f / (2 + f). Writing 2s as
/// f - f^2/2 + s f^2/2 leaves the rounding of s in the small terms only.
template <class D>
HWY_INLINE Vec<D> corrected_log(D d, Vec<D> x, Vec<D> correction) {
  using C = Constants<D>;
  const auto [k, f] = binade(d, x);
  const auto s = Div(f, Add(f, Set(d, 2)));
  const auto z = Mul(s, s);
  const auto half_square = Mul(Mul(f, Set(d, 0.5)), f);
  const auto series = MulAdd(z, polynomial(d, z, C::kLog), half_square);
  const auto small = MulAdd(s, series, MulAdd(k, Set(d, C::kLn2[1]), correction));
  return with_log_limits(d, x, MulAdd(k, Set(d, C::kLn2[0]), Add(Sub(small, half_square), f)));
}

template <class D>
HWY_INLINE Vec<D> log(D d, Vec<D> x) {
  return corrected_log(d, x, Zero(d));
}

template <class D>
HWY_INLINE Vec<D> log1p(D d, Vec<D> x) {
  const auto one = Set(d, 1);
  const auto sum = Add(one, x);
  const auto lost = Sub(x, Sub(sum, one));
  return identity_near_zero(d, x, corrected_log(d, sum, Div(lost, sum)));
}

/// log(x) with a dozen more bits, which pow needs as it multiplies the error by up to 709. Of
/// 2s + 2s^3/3 + ..., the first two terms are extended; the rest are under 2^-12 of the sum.
template <class D>
HWY_INLINE Extended<D> extended_log(D d, Vec<D> x) {
  using C = Constants<D>;
  const auto two = Set(d, 2);
  const auto [k, f] = binade(d, x);
  const Extended<D> divisor = exact_sum(d, two, f);
  const auto inverse = Div(Set(d, 1), divisor.high);
  const auto s = Mul(f, inverse);
  const auto s_low = Mul(NegMulAdd(s, divisor.low, NegMulAdd(s, divisor.high, f)), inverse);

  const Extended<D> square = exact_product(d, s, s);
  const auto z = square.high;
  const Extended<D> cube = exact_product(d, z, s);
  const auto two_thirds = Set(d, C::kTwoThirds[0]);
  const Extended<D> second = exact_product(d, cube.high, two_thirds);

  const auto rest = MulAdd(z, polynomial(d, z, C::kExtendedLog), Set(d, C::kTwoThirds[1]));
  const auto slope = MulAdd(MulAdd(z, z, z), two, two);
  auto low = MulAdd(MulAdd(square.low, s, cube.low), two_thirds, second.low);
  low = MulAdd(k, Set(d, C::kLn2[1]), MulAdd(cube.high, rest, MulAdd(s_low, slope, low)));

  const Extended<D> head = exact_sum(d, Mul(k, Set(d, C::kLn2[0])), Add(s, s));
  const Extended<D> sum = exact_sum(d, head.high, second.high);
  return exact_sum(d, sum.high, Add(low, Add(head.low, sum.low)));
}

/// e^x, so nearly rounded to nearest that exact powers such as 3^2 come out exact.
template <class D>
HWY_INLINE Vec<D> extended_exp(D d, Extended<D> x) {
  using C = Constants<D>;
  const auto one = Set(d, 1);
  // Just outside the range, where the last two products overflow or underflow by themselves.
  const auto high = at_least(d, at_most(d, x.high, C::kLogOfLargest + 1), C::kLogOfSmallest - 40);
  const auto low = IfThenElseZero(Eq(high, x.high), x.low);
  const Whole<D> n = nearest(d, high, std::numbers::log2e_v<TFromD<D>>);
  const auto r_high = NegMulAdd(n.value, Set(d, C::kLn2[0]), high);
  const auto r_low = NegMulAdd(n.value, Set(d, C::kLn2[1]), low);
  const auto r = Add(r_high, r_low);
  const Extended<D> head = exact_sum(d, one, r_high);
  const auto tail = MulAdd(Mul(r, r), polynomial(d, r, C::kExp), Add(head.low, r_low));

  const Whole<D> half = nearest(d, n.value, 0.5);
  const Whole<D> other_half = nearest(d, Sub(n.value, half.value), 1);
  return Mul(Mul(Add(head.high, tail), scale(d, one, half)), scale(d, one, other_half));
}

template <class D>
HWY_INLINE Vec<D> pow(D d, Vec<D> x, Vec<D> y) {
  using T = TFromD<D>;
  if constexpr (kPortable) {
    return each_lane(d, x, y, [](T base, T exponent) { return std::pow(base, exponent); });
  } else {
    const auto zero = Zero(d);
    const auto one = Set(d, 1);
    const auto size = Abs(x);
    const Extended<D> logarithm = extended_log(d, size);
    Extended<D> exponent = exact_product(d, y, with_log_limits(d, size, logarithm.high));
    exponent.low = MulAdd(y, logarithm.low, exponent.low);
    const auto is_one = Or(Eq(y, zero), Eq(size, one));
    const auto magnitude = IfThenElse(is_one, one, extended_exp(d, exponent));

    const auto half_y = Mul(y, Set(d, 0.5));
    const auto is_whole = Eq(Floor(y), y);
    const auto is_odd = AndNot(Eq(Floor(half_y), half_y), is_whole);
    const auto is_negative = And(Lt(x, zero), Gt(x, Set(d, -Limits<D>::infinity())));
    return IfThenElse(AndNot(is_whole, is_negative), Set(d, Limits<D>::quiet_NaN()),
                      IfThenElse(is_odd, CopySign(magnitude, x), magnitude));
  }
}

/// sin(x + kQuarterTurns * pi / 2), with 0 for the sine and 1 for the cosine.
template <int kQuarterTurns, class D>
HWY_INLINE Vec<D> shifted_sin(D d, Vec<D> x) {
  using T = TFromD<D>;
  using C = Constants<D>;
  const auto by_libm = [](T angle) {
    return kQuarterTurns == 0 ? std::sin(angle) : std::cos(angle);
  };
  if constexpr (kPortable) {
    return each_lane(d, x, by_libm);
  } else {
    const hn::RebindToUnsigned<D> du;
    const Whole<D> n = nearest(d, x, 2 * std::numbers::inv_pi_v<T>);
    auto r = NegMulAdd(n.value, Set(d, C::kHalfPi[0]), x);
    r = NegMulAdd(n.value, Set(d, C::kHalfPi[1]), r);
    r = NegMulAdd(n.value, Set(d, C::kHalfPi[2]), r);
    const auto z = Mul(r, r);
    const auto sine = MulAdd(Mul(r, z), polynomial(d, z, C::kSin), r);
    const auto cosine = MulAdd(z, polynomial(d, z, C::kCos), Set(d, 1));

    // The quadrant's low bit swaps the two, and its high bit negates.
    const auto quadrant = Add(n.bits, Set(du, kQuarterTurns));
    const auto sign = And(BitCast(d, hn::ShiftLeft<8 * sizeof(T) - 2>(quadrant)), SignBit(d));
    auto result = Xor(IfThenElse(RebindMask(d, TestBit(quadrant, Set(du, 1))), cosine, sine), sign);
    if constexpr (kQuarterTurns == 0) result = identity_near_zero(d, x, result);

    const auto is_huge = Gt(Abs(x), Set(d, C::kLargestAngle));
    if (HWY_LIKELY(AllFalse(d, is_huge))) return result;
    return IfThenElse(is_huge, each_lane(d, x, by_libm), result);
  }
}

}  // namespace steppe::cpu::HWY_NAMESPACE::math
HWY_AFTER_NAMESPACE();

#endif
