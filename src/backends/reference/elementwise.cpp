// Every element is widened to a long double or an int64, which hold all the types exactly,
// computed there, and narrowed to its type.
#include "backends/reference/elementwise.h"

#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>
#include <vector>

#include "base/element.h"
#include "base/fail.h"
#include "base/threefry.h"
#include "ir/float_functions.h"

namespace steppe::reference {
namespace {

using Real = long double;

/// The element at a row-major position of `shape`. Axes of size 1, and scalars, are broadcast.
std::byte* element_at(const View& view, DimSpan shape, int64_t position) {
  int64_t offset = 0;
  for (int axis = view.rank() - 1; axis >= 0; --axis) {
    if (view.shape[axis] != 1) offset += position % shape[axis] * view.strides[axis];
    position /= shape[axis];
  }
  return view.bytes() + offset * size_of(view.dtype);
}

void store(Real value, std::byte* to, DType type) {
  auto narrowed = static_cast<double>(value);
  // Long double ignores the mode that flushes denormals, but this comparison does not.
  if (narrowed == 0) narrowed = std::signbit(value) ? -0.0 : 0.0;
  convert_element(&narrowed, float64, to, type);
}

void store(int64_t value, std::byte* to, DType type) { convert_element(&value, int64, to, type); }

template <class T>
T load(const std::byte* from, DType type) {
  return load_element<std::conditional_t<std::is_same_v<T, Real>, double, T>>(from, type);
}

double floor_remainder(double a, double b) {
  const double rest = std::fmod(a, b);
  if (rest == 0) return std::copysign(0.0, b);
  return (rest < 0) != (b < 0) ? rest + b : rest;
}

Real floor_divide(Real a, Real b) {
  if (b == 0) return a / b;
  const Real rest = std::fmod(a, b);
  const Real whole = std::round((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);
  return whole == 0 ? std::copysign(Real{0}, a / b) : whole;
}

/// Newton's method, which from 0 rises to the root without passing it.
Real erfinv(Real y) {
  const Real size = std::fabs(y);
  if (!(size < 1)) return y * (size == 1 ? INFINITY : NAN);
  Real x = 0;
  for (int step = 0; step < 64; ++step) {
    const Real missing = size < 0.5 ? size - std::erf(x) : std::erfc(x) - (1 - size);
    x += missing * std::exp(x * x) / (2 * std::numbers::inv_sqrtpi_v<Real>);
  }
  return std::copysign(x, y);
}

Real lgamma(Real x) {
  int sign = 0;  // std::lgamma would put this in a global.
  return lgammal_r(x, &sign);
}

Real digamma(Real x) {
  constexpr Real kPi = std::numbers::pi_v<Real>;
  if (x < 0) {
    const Real rest = x - std::round(x);
    return rest == 0 ? NAN : digamma(1 - x) - kPi / std::tan(kPi * rest);
  }
  Real sum = 0;
  for (; x < 64; x += 1) sum -= 1 / x;
  const Real z = 1 / (x * x);
  return sum + std::log(x) - 1 / (2 * x) -
         z * (1.0L / 12 - z * (1.0L / 120 - z * (1.0L / 252 - z * (1.0L / 240 - z / 132))));
}

Real formula(Op op, Real a, Real b, DType type) {
  // Arithmetic is correctly rounded, which rounding a long double once more would spoil.
  const auto x = static_cast<double>(a);
  const auto y = static_cast<double>(b);
  // clang-format off
  switch (op) {
    case Op::Negative: return -a;
    case Op::Abs: return std::fabs(a);
    case Op::Sign: return a > 0 ? 1 : (a < 0 ? -1 : a);
    case Op::Relu: return a < 0 ? 0 : a;
    case Op::Floor: return std::floor(a);
    case Op::Ceil: return std::ceil(a);
    case Op::Round: return std::rint(a);
    case Op::Sqrt: return std::sqrt(x);
#define STEPPE_CASE(op, name, doc, value, ...) \
    case Op::op: return [](Real x) { using namespace std; return value; }(a);
    STEPPE_FLOAT_FUNCTIONS(STEPPE_CASE)
#undef STEPPE_CASE
    case Op::Add: return x + y;
    case Op::Subtract: return x - y;
    case Op::Multiply: return x * y;
    case Op::Divide: return x / y;
    case Op::FloorDivide: return floor_divide(a, b);
    case Op::Remainder: return floor_remainder(x, y);
    case Op::Power: return std::pow(x, y);
    case Op::Maximum: return std::isnan(a) || a > b ? a : b;
    case Op::Minimum: return std::isnan(a) || a < b ? a : b;
    case Op::Equal: return a == b ? 1 : 0;
    case Op::NotEqual: return a != b ? 1 : 0;
    case Op::Less: return a < b ? 1 : 0;
    case Op::LessEqual: return a <= b ? 1 : 0;
    default: fail<TypeError>(elementwise_info(op).name, "does not take {}", type);
  }
  // clang-format on
}

int64_t wrap(uint64_t value) { return static_cast<int64_t>(value); }

int64_t floor_remainder(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return 0;
  const int64_t rest = a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

int64_t floor_divide(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return wrap(0 - static_cast<uint64_t>(a));
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

int64_t power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  uint64_t result = 1;
  for (int bit = 63; bit >= 0; --bit) {
    result *= result;
    if ((exponent >> bit & 1) != 0) result *= static_cast<uint64_t>(base);
  }
  return wrap(result);
}

int64_t formula(Op op, int64_t a, int64_t b, DType type) {
  const auto ua = static_cast<uint64_t>(a);
  const auto ub = static_cast<uint64_t>(b);
  const bool shift_fits = b >= 0 && b < 8 * size_of(type);
  // clang-format off
  switch (op) {
    case Op::Negative: return wrap(0 - ua);
    case Op::Abs: return a < 0 ? wrap(0 - ua) : a;
    case Op::Sign: return a > 0 ? 1 : (a < 0 ? -1 : 0);
    case Op::Relu: return a < 0 ? 0 : a;
    case Op::Not: return type == bool_ ? 1 - a : ~a;
    case Op::Add: return wrap(ua + ub);
    case Op::Subtract: return wrap(ua - ub);
    case Op::Multiply: return wrap(ua * ub);
    case Op::FloorDivide: return floor_divide(a, b);
    case Op::Remainder: return floor_remainder(a, b);
    case Op::Power: return power(a, b);
    case Op::Maximum: return a > b ? a : b;
    case Op::Minimum: return a < b ? a : b;
    case Op::Equal: return a == b ? 1 : 0;
    case Op::NotEqual: return a != b ? 1 : 0;
    case Op::Less: return a < b ? 1 : 0;
    case Op::LessEqual: return a <= b ? 1 : 0;
    case Op::And: return a & b;
    case Op::Or: return a | b;
    case Op::Xor: return a ^ b;
    case Op::ShiftLeft: return shift_fits ? wrap(ua << b) : 0;
    case Op::ShiftRight: return shift_fits ? a >> b : (a < 0 ? -1 : 0);
    case Op::Threefry: return wrap(threefry_hash(ua, ub));
    default: fail<TypeError>(elementwise_info(op).name, "does not take {}", type);
  }
  // clang-format on
}

template <class T>
void compute(Op op, const std::byte* a, const std::byte* b, DType type, std::byte* to,
             DType to_type) {
  store(formula(op, load<T>(a, type), load<T>(b, type), type), to, to_type);
}

/// Narrowed to the type, the extremes of a Real saturate.
template <class T>
T identity(Op reduction, DType type) {
  if (reduction == Op::Sum) return 0;
  if (reduction == Op::Prod) return 1;
  if (type == bool_) return reduction == Op::Min ? 1 : 0;
  constexpr Real kInfinity = std::numeric_limits<Real>::infinity();
  alignas(double) std::array<std::byte, sizeof(double)> extreme;
  store(reduction == Op::Min ? kInfinity : -kInfinity, extreme.data(), type);
  return load<T>(extreme.data(), type);
}

template <class T>
void reduce(Op op, const View& input, const View& output) {
  std::vector<T> totals(output.size(), identity<T>(op, input.dtype));
  for (int64_t position = 0; position < input.size(); ++position) {
    int64_t index = 0;
    int64_t step = 1;
    int64_t rest = position;
    for (int axis = input.rank() - 1; axis >= 0; --axis) {
      if (output.shape[axis] != 1) index += rest % input.shape[axis] * step;
      rest /= input.shape[axis];
      step *= output.shape[axis];
    }
    const T value = load<T>(element_at(input, input.shape, position), input.dtype);
    totals[index] = formula(combiner_of(op), totals[index], value, input.dtype);
  }
  for (int64_t index = 0; index < output.size(); ++index) {
    store(totals[index], element_at(output, output.shape, index), output.dtype);
  }
}

}  // namespace

void run_elementwise(Op op, Views inputs, const View& output) {
  const int64_t count = output.size();
  for (int64_t position = 0; position < count; ++position) {
    const auto at = [&](const View& view) { return element_at(view, output.shape, position); };
    std::byte* const to = at(output);
    if (op == Op::Iota) {
      store(position, to, output.dtype);
    } else if (op == Op::Copy) {
      std::memmove(to, at(inputs[0]), size_of(output.dtype));
    } else if (op == Op::Cast) {
      convert_element(at(inputs[0]), inputs[0].dtype, to, output.dtype);
    } else if (op == Op::Select) {
      const bool condition = load_element<bool>(at(inputs[0]), bool_);
      std::memmove(to, at(inputs[condition ? 1 : 2]), size_of(output.dtype));
    } else if (is_floating(inputs[0].dtype)) {
      compute<Real>(op, at(inputs[0]), at(inputs.back()), inputs[0].dtype, to, output.dtype);
    } else {
      compute<int64_t>(op, at(inputs[0]), at(inputs.back()), inputs[0].dtype, to, output.dtype);
    }
  }
}

void run_reduction(Op op, const View& input, const View& output) {
  if (is_floating(input.dtype)) {
    reduce<Real>(op, input, output);
  } else {
    reduce<int64_t>(op, input, output);
  }
}

}  // namespace steppe::reference
