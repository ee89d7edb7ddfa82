// The elementwise primitives: their builders, then their derivatives and batching rule.
// Functions composed from them are in formulas.cpp.

#include "steppe/ops/elementwise.h"

#include <array>
#include <cmath>
#include <numbers>

#include "base/element.h"
#include "ir/float_functions.h"
#include "ops/fuse.h"
#include "ops/primitives.h"
#include "ops/promotion.h"
#include "runtime/array_data.h"

namespace steppe {
namespace {

const Shape& shape_of(const Array& x) { return ArrayData::of(x).shape; }

/// Brings the operands to one shape, which it returns. Scalars stay as they are.
Shape align(std::string_view name, Operands& operands) {
  Shape shape;
  bool stretches = false;
  for (const Array& x : operands) {
    const Shape& own = shape_of(x);
    if (shape.empty()) {
      shape = own;
    } else if (!own.empty() && !provably_equal(shape, own)) {
      shape = broadcast_shapes(name, shape, own);
      stretches = true;
    }
  }
  if (!stretches) return shape;
  for (Array& x : operands) {
    if (!shape_of(x).empty()) x = checked_broadcast(name, x, shape);
  }
  return shape;
}

/// Whether `x` is a plain number that the half type `dtype` might not hold exactly.
bool may_round(const Array& x, DType dtype) {
  if (!x.is_weak()) return false;
  const std::optional<double> literal = literal_value(x);
  if (!literal) return true;
  uint16_t bits = 0;
  convert_element(&*literal, float64, &bits, dtype);
  return load_element<double>(&bits, dtype) != *literal;
}

Array through_float32(Op op, DType half, const Array& a, const Array& b);

/// Applies `op` in the type `type`, which it must take.
template <class... Args>
Array build(std::string_view name, Op op, Promotion type, const Args&... arrays) {
  if constexpr (sizeof...(arrays) == 2) {
    // Rounded first, 0.999 would be 1 in bfloat16, and 1e5 infinite in float16.
    if (is_half(type.dtype) && (may_round(arrays, type.dtype) || ...)) {
      return through_float32(op, type.dtype, arrays...);
    }
  }
  const Types types = elementwise_info(op).types;
  if (!includes(types, type.dtype)) {
    if (types == Types::Number) {
      fail<TypeError>(name, "it does not take bools; use ^ or ~, or convert them with astype");
    }
    fail<TypeError>(name, "it takes integers, not {}; convert them with astype", type.dtype);
  }
  Operands all = operands(converted(name, arrays, type.dtype)...);
  const Operation operation{op, type.dtype, align(name, all)};
  Array result = apply(operation, std::move(all));
  return type.weak ? with_weakness(std::move(result), true) : result;
}

Array through_float32(Op op, DType half, const Array& a, const Array& b) {
  const auto steps = [](const Arrays& in, Op step, DType dtype) {
    return primitive::cast(build(name_of(step), step, {float32, false}, in[0], in[1]), dtype);
  };
  return fuse_if_large({a, b}, steps, op, half);
}

Array unary(Op op, const Array& x) {
  const Promotion type = Promotion::of(x);
  const ElementwiseInfo& info = elementwise_info(op);
  return build(info.name, op, info.types == Types::Float ? type.floating() : type, x);
}

Array binary(Op op, const Array& a, const Array& b) {
  return build(elementwise_info(op).name, op, Promotion::of(a).with(b), a, b);
}

/// For operations that make sense of bools only as the numbers 0 and 1.
Promotion counting_type(const Array& a, const Array& b) {
  const Promotion type = Promotion::of(a).with(b);
  return type.dtype == bool_ ? Promotion{int32, false} : type;
}

Array counting(Op op, const Array& a, const Array& b) {
  return build(elementwise_info(op).name, op, counting_type(a, b), a, b);
}

/// A comparison gives no number, so it can afford a type that holds a weak operand exactly.
DType comparison_type(const Array& a, const Array& b) {
  const DType met = Promotion::of(a).with(b).dtype;
  if (a.is_weak() == b.is_weak()) return met;
  const Array& number = a.is_weak() ? a : b;
  const DType array = (a.is_weak() ? b : a).dtype();
  return !is_integer(array) || literal_fits(number, array) ? met : number.dtype();
}

enum class Order : uint8_t { AsGiven, Swapped };

Array compare(std::string_view name, Op op, const Array& a, const Array& b,
              Order order = Order::AsGiven) {
  const DType dtype = comparison_type(a, b);
  Operands all = operands(converted(name, a, dtype), converted(name, b, dtype));
  const Operation operation{op, bool_, align(name, all)};
  if (order == Order::Swapped) std::swap(all[0], all[1]);
  return apply(operation, std::move(all));
}

Array logical(std::string_view name, Op op, const Array& a, const Array& b) {
  return build(name, op, {bool_, false}, a, b);
}

/// A power of floats by cheaper primitives, if there is a way that gives `pow`'s special values.
Array power_by_shortcut(const Array& x, double exponent) {
  if (exponent == 1) return x;
  if (exponent == 2) return x * x;
  if (exponent == -1) return 1 / x;
  // Unlike sqrt, pow takes -0 to +0 and -inf to +inf.
  if (exponent == 0.5) {
    return fuse(
        {x}, [](const Arrays& in) { return sqrt(where(in[0] == -INFINITY, INFINITY, in[0] + 0)); });
  }
  if (is_half(x.dtype())) return {};  // A second rounding would cost too much of the precision.
  if (exponent == 3) return x * x * x;
  if (exponent == 4) return square(x * x);
  return {};
}

}  // namespace

Array primitive::cast(const Array& x, DType dtype) {
  const ArrayData& data = ArrayData::of(x);
  return data.dtype == dtype ? x : apply({Op::Cast, dtype, data.shape}, operands(x));
}

Array astype(const Array& x, DType dtype) {
  if (x.is_weak() && is_floating(dtype)) return plain(converted("astype", x, dtype));
  return plain(primitive::cast(x, dtype));
}

Array negative(const Array& x) { return unary(Op::Negative, x); }
Array abs(const Array& x) { return x.dtype() == bool_ ? x : unary(Op::Abs, x); }
Array sign(const Array& x) { return unary(Op::Sign, x); }
Array relu(const Array& x) { return x.dtype() == bool_ ? x : unary(Op::Relu, x); }
Array floor(const Array& x) { return is_floating(x.dtype()) ? unary(Op::Floor, x) : x; }
Array ceil(const Array& x) { return is_floating(x.dtype()) ? unary(Op::Ceil, x) : x; }
Array round(const Array& x) { return is_floating(x.dtype()) ? unary(Op::Round, x) : x; }
Array sqrt(const Array& x) { return unary(Op::Sqrt, x); }
Array invert(const Array& x) { return unary(Op::Not, x); }

#define STEPPE_BUILDER(op, name, ...) \
  Array name(const Array& x) { return unary(Op::op, x); }
STEPPE_FLOAT_FUNCTIONS(STEPPE_BUILDER)
#undef STEPPE_BUILDER

Array add(const Array& a, const Array& b) {
  const Promotion type = Promotion::of(a).with(b);
  return build("add", type.dtype == bool_ ? Op::Or : Op::Add, type, a, b);
}

Array multiply(const Array& a, const Array& b) {
  const Promotion type = Promotion::of(a).with(b);
  return build("multiply", type.dtype == bool_ ? Op::And : Op::Multiply, type, a, b);
}

Array divide(const Array& a, const Array& b) {
  return build("divide", Op::Divide, Promotion::of(a).with(b).floating(), a, b);
}

Array power(const Array& a, const Array& b) {
  Promotion type = counting_type(a, b);
  const std::optional<Size> count = is_floating(type.dtype) ? std::nullopt : integer_value(b);
  if (count && *count < 0) {
    if (!type.weak) {
      fail("power", "integers cannot be raised to the negative power {}; write it as a float",
           count->hint());
    }
    type = type.floating();
  }
  const std::optional<double> exponent = literal_value(b);
  if (exponent && is_floating(type.dtype) && !type.weak) {
    Array result = power_by_shortcut(primitive::cast(a, type.dtype), *exponent);
    if (result.defined()) return result;
  }
  return build("power", Op::Power, type, a, b);
}

Array subtract(const Array& a, const Array& b) { return binary(Op::Subtract, a, b); }
Array floor_divide(const Array& a, const Array& b) { return counting(Op::FloorDivide, a, b); }
Array remainder(const Array& a, const Array& b) { return counting(Op::Remainder, a, b); }
Array maximum(const Array& a, const Array& b) { return binary(Op::Maximum, a, b); }
Array minimum(const Array& a, const Array& b) { return binary(Op::Minimum, a, b); }
Array bitwise_and(const Array& a, const Array& b) { return binary(Op::And, a, b); }
Array bitwise_or(const Array& a, const Array& b) { return binary(Op::Or, a, b); }
Array bitwise_xor(const Array& a, const Array& b) { return binary(Op::Xor, a, b); }
Array left_shift(const Array& a, const Array& b) { return counting(Op::ShiftLeft, a, b); }
Array right_shift(const Array& a, const Array& b) { return counting(Op::ShiftRight, a, b); }

Array equal(const Array& a, const Array& b) { return compare("equal", Op::Equal, a, b); }
Array not_equal(const Array& a, const Array& b) { return compare("not_equal", Op::NotEqual, a, b); }
Array less(const Array& a, const Array& b) { return compare("less", Op::Less, a, b); }
Array less_equal(const Array& a, const Array& b) {
  return compare("less_equal", Op::LessEqual, a, b);
}
Array greater(const Array& a, const Array& b) {
  return compare("greater", Op::Less, a, b, Order::Swapped);
}
Array greater_equal(const Array& a, const Array& b) {
  return compare("greater_equal", Op::LessEqual, a, b, Order::Swapped);
}

Array logical_and(const Array& a, const Array& b) { return logical("logical_and", Op::And, a, b); }
Array logical_or(const Array& a, const Array& b) { return logical("logical_or", Op::Or, a, b); }
Array logical_xor(const Array& a, const Array& b) { return logical("logical_xor", Op::Xor, a, b); }
Array logical_not(const Array& x) { return invert(primitive::cast(x, bool_)); }

Array where(const Array& condition, const Array& a, const Array& b) {
  const DType dtype = Promotion::of(a).with(b).strong().dtype;
  Operands all = operands(primitive::cast(condition, bool_), converted("where", a, dtype),
                          converted("where", b, dtype));
  const Operation operation{Op::Select, dtype, align("where", all)};
  return apply(operation, std::move(all));
}

namespace {

/// The terms of a derivative: `y = op(a, b)`, and `g` is the cotangent of `y`.
struct Terms {
  const Backward& backward;
  const Array g = plain(backward.cotangent);

  Array a() const { return plain(backward.operands[0].value); }
  Array b() const { return plain(backward.operands[1].value); }
  Array x() const { return a(); }
  Array y() const { return plain(backward.result); }
};

/// `g` to the operand that `wins`, and half of it to each in a tie.
Array share_of_extreme(const Terms& t, const Array& wins) {
  return where(wins, t.g, where(t.a() == t.b(), t.g * 0.5, 0));
}

Array power_derivative(const Terms& t, int operand) {
  const Array base = t.a();
  const Array exponent = t.b();
  // At base 0 the formulas would multiply 0 by an infinity where the slope is 0.
  if (operand == 1) return t.g * t.y() * log(where(base == 0, 1, base));
  return t.g * exponent * power(where((base == 0) & (exponent == 0), 1, base), exponent - 1);
}

/// The slope of digamma. It is rare, and as a composition it has derivatives of every order.
Array trigamma(const Array& argument) {
  constexpr int kSteps = 10;
  // Bernoulli's numbers, from the 16th down: from 10 on, the next term is lost in float64.
  constexpr double kSeries[] = {-3617.0 / 510, 7.0 / 6,  -691.0 / 2730, 5.0 / 66,
                                -1.0 / 30,     1.0 / 42, -1.0 / 30,     1.0 / 6};
  const Array x = primitive::cast(argument, working_type(argument.dtype()));
  const Array reflects = x < 0;
  const Array positive = where(reflects, 1 - x, x);
  const Array inverse = 1 / (positive + kSteps);
  Array sum = 0.0;
  for (const double coefficient : kSeries) sum = (sum + coefficient) * square(inverse);
  sum = inverse * (1 + 0.5 * inverse + sum);
  for (int step = kSteps; step-- > 0;) sum += square(1 / (positive + step));
  const Array angle = std::numbers::pi * where(reflects, x - round(x), 0.5);
  const Array reflected = square(std::numbers::pi / sin(angle)) - sum;
  return primitive::cast(where(reflects, reflected, sum), argument.dtype());
}

/// The contribution to an operand, in the result's shape.
Array formula(const Terms& t, int operand) {
  using std::numbers::inv_sqrtpi;
  const Array& g = t.g;
  const bool first = operand == 0;
  switch (t.backward.operation.op) {
    case Op::Cast:
      return primitive::cast(g, t.backward.operands[0].dtype);
    case Op::Negative:
      return -g;
    case Op::Abs:
      return g * sign(t.a());
    case Op::Relu:
      return where(t.y() > 0, g, 0);
    case Op::Sqrt:
      return g * 0.5 / t.y();
#define STEPPE_CASE(op, name, doc, value, length, reads, derivative) \
  case Op::op: {                                                     \
    const Array reads = t.reads();                                   \
    return derivative;                                               \
  }
      STEPPE_FLOAT_FUNCTIONS(STEPPE_CASE)
#undef STEPPE_CASE
    case Op::Subtract:
      return first ? g : -g;
    case Op::Multiply:
      return g * (first ? t.b() : t.a());
    case Op::Divide:
      return first ? g / t.b() : -(g / t.b()) * t.y();
    case Op::Remainder:
      return first ? g : -g * floor_divide(t.a(), t.b());
    case Op::Power:
      return power_derivative(t, operand);
    case Op::Maximum:
      return share_of_extreme(t, first ? t.a() > t.b() : t.a() < t.b());
    case Op::Minimum:
      return share_of_extreme(t, first ? t.a() < t.b() : t.a() > t.b());
    case Op::Select:
      return operand == 1 ? where(t.a(), g, 0) : where(t.a(), 0, g);
    default:  // Copy and Add.
      return g;
  }
}

Cotangent derivative(const Backward& backward, int operand) {
  return primitive::sum_to(formula({backward}, operand), backward.operands[operand].shape);
}

Array batch(const Batching& batching) {
  Operation operation = batching.operation;
  operation.shape.insert(operation.shape.begin(), batching.size);
  Operands all;
  for (size_t i = 0; i < batching.operands.size(); ++i) {
    Array x = batching.operands[i];
    if (batching.batched[i] && x.ndim() == 1) {
      Shape column(operation.shape.size(), 1);
      column[0] = batching.size;
      x = primitive::reshape(x, column);
    }
    all.push_back(x.ndim() == 0 ? x : primitive::broadcast(x, operation.shape));
  }
  return apply(operation, std::move(all));
}

constexpr auto kRules = [] {
  std::array<Rules, kElementwiseOpCount> table;
  table.fill({.batch = batch});
  const auto differentiable = [&](Saves saves, std::initializer_list<Op> ops) {
    for (const Op op : ops) table[static_cast<size_t>(op)] = {saves, derivative, batch};
  };
  using enum Op;
  differentiable(Saves::Nothing, {Copy, Cast, Negative, Add, Subtract, Select});
  differentiable(Saves::Result, {Relu, Sqrt});
  differentiable(Saves::Operands, {Abs, Multiply, Remainder, Maximum, Minimum});
  differentiable(Saves::Both, {Divide, Power});
  constexpr Saves x = Saves::Operands;
  constexpr Saves y = Saves::Result;
#define STEPPE_RULE(op, name, doc, value, length, reads, ...) differentiable(reads, {op});
  STEPPE_FLOAT_FUNCTIONS(STEPPE_RULE)
#undef STEPPE_RULE
  return table;
}();

}  // namespace

const Rules& primitive::elementwise_rules(Op op) { return kRules[static_cast<size_t>(op)]; }

}  // namespace steppe
