#include "prob/terms.h"

#include <limits>

#include "ops/arguments.h"
#include "ops/fuse.h"
#include "ops/primitives.h"
#include "ops/promotion.h"
#include "steppe/ops/indexing.h"
#include "steppe/ops/manipulation.h"
#include "steppe/ops/reduction.h"

namespace steppe::prob {
namespace {

/// For a number or an array.
template <class T>
auto is_outside(const T& x, Range range) {
  using std::floor;
  if (range == Range::Positive) return x <= 0;
  if (range == Range::Nonnegative) return x < 0;
  using Answer = decltype(x < 0);
  return Answer((x < 0) | (x > (range == Range::Probability ? T(1) : floor(x))));
}

/// The first element that is out of range.
std::optional<double> offender(const Term& term, Range range) {
  if (const auto number = term.number()) return is_outside(*number, range) ? number : std::nullopt;
  const Array outside = is_outside(term.array(), range);
  if (!any(outside).item<bool>()) return {};
  return take(term.array(), argmax(outside)).item<double>();
}

std::string_view describe(Range range) {
  if (range == Range::Positive) return "positive";
  if (range == Range::Nonnegative) return "at least 0";
  return range == Range::Probability ? "from 0 to 1" : "a whole number, at least 0";
}

/// `exponent * logarithm(x)`, where that has a pole at 0 or 1 and is 0 at the other. Even a
/// cotangent of 0 must not meet the pole, so the product is taken away from it.
Term scaled_log(const Term& x, const Term& exponent, double pole, Term (*logarithm)(const Term&)) {
  if (exponent.number() == 0) return 0.0;
  if (x.number() && x.number() != pole) return exponent * logarithm(x);
  Term limit = where_above(exponent, 0, -INFINITY, where_above(-exponent, 0, INFINITY, 0.0));
  if (x.number()) return limit;
  const Array at_pole = x.array() == pole;
  const Term product = exponent * logarithm(where(at_pole, 1 - pole, x.array()));
  return where(at_pole, limit.array(), product.array());
}

}  // namespace

Term Term::of(const Array& x) {
  const std::optional<double> literal = literal_value(x);
  return literal ? Term(*literal) : Term(x);
}

Array Term::array(DType dtype) const {
  return array_.defined() ? astype(array_, dtype) : scalar(number_, dtype);
}

const Shape& Term::shape() const {
  static const Shape kScalar;
  return array_.defined() ? array_.shape() : kScalar;
}

std::optional<DType> Term::widen(std::optional<DType> dtype) const {
  if (!array_.defined() || array_.is_weak() || !is_floating(array_.dtype())) return dtype;
  return dtype ? promote_types(*dtype, array_.dtype()) : array_.dtype();
}

double Term::log_gamma(double x) {
  int sign = 0;  // std::lgamma would put this in a global.
  return lgamma_r(x, &sign);
}

Term Term::map(double (*of_number)(double), Array (*of_array)(const Array&)) const {
  return array_.defined() ? Term(of_array(array_)) : Term(of_number(number_));
}

Term Term::plus(const Term& other) const {
  if (number() && other.number()) return number_ + other.number_;
  if (number() == 0) return other;
  return other.number() == 0 ? *this : array() + other.array();
}

Term Term::minus(const Term& other) const {
  if (other.number()) return plus(-other);
  return number() == 0 ? -other : array() - other.array();
}

Term Term::times(const Term& other) const {
  if (number() && other.number()) return number_ * other.number_;
  if (number() == 1) return other;
  return other.number() == 1 ? *this : array() * other.array();
}

Term Term::over(const Term& other) const {
  if (number() && other.number()) return number_ / other.number_;
  return other.number() == 1 ? *this : array() / other.array();
}

Term where_above(const Term& x, double bound, const Term& a, const Term& b) {
  if (const auto number = x.number()) return *number > bound ? a : b;
  const DType dtype = x.array().dtype();
  return where(x.array() > bound, a.array(dtype), b.array(dtype));
}

Term log_of_chance(const Term& p) { return log_of_power(p, 1); }
Term log_of_complement(const Term& p) { return log_of_complement_power(p, 1); }

Term log_sigmoid(const Term& x) {
  // With `minimum` and `abs`, the slope at 0 would be wrong.
  const Term minus = -x;
  return where_above(x, 0, 0.0, x) - log1p(exp(where_above(x, 0, minus, x)));
}

Term log_of_power(const Term& x, const Term& exponent) {
  return scaled_log(x, exponent, 0, [](const Term& y) { return log(y); });
}

Term log_of_complement_power(const Term& x, const Term& exponent) {
  return scaled_log(x, exponent, 1, [](const Term& y) { return log1p(-y); });
}

double smallest_positive(DType dtype) {
  if (dtype == float16) return 0x1p-14;
  return dtype == float64 ? std::numeric_limits<double>::min() : std::numeric_limits<float>::min();
}

double largest_fraction(DType dtype) {
  if (is_half(dtype)) return 1 - (dtype == float16 ? 0x1p-11 : 0x1p-8);
  return 1 - (dtype == float32 ? 0x1p-24 : 0x1p-53);
}

Parameter::Parameter(std::string_view distribution, std::string_view name, const Array& value,
                     Range range)
    : term_(Term::of(value)), range_(range) {
  if (range == Range::Any || (!term_.number() && !is_at_hand(value))) return;
  if (const auto bad = offender(term_, range)) {
    fail(distribution, "{} must be {}, not {:g}", name, describe(range), *bad);
  }
  range_ = Range::Any;
}

Term Parameter::checked(DType dtype) const {
  if (range_ == Range::Any) return term_.in(dtype);
  const Array x = term_.array(dtype);
  return where(is_outside(x, range_), NAN, x);
}

bool is_at_hand(const Array& x) { return run_at_once({x}); }

Array with_trailing_axes(const Array& x, int count) {
  if (count == 0 || x.ndim() == 0) return x;
  return primitive::reshape(x, joined(x.shape(), Shape(count, 1)));
}

Array sum_trailing(const Array& x, int count) { return count == 0 ? x : sum(x, last_axes(count)); }
Array all_trailing(const Array& x, int count) { return count == 0 ? x : all(x, last_axes(count)); }

Shape drop_trailing(const Shape& shape, int count) {
  return sizes_between(shape, 0, shape.size() - count);
}

Shape trailing(const Shape& shape, int count) { return sizes_from(shape, shape.size() - count); }

}  // namespace steppe::prob
