// Element i of a draw is a function of Threefry(key, i) alone. That makes each distribution an
// elementwise chain, which fuses with its consumers and needs no memory of its own.
#include "steppe/random/random.h"

#include <cmath>
#include <limits>
#include <numbers>

#include "base/fail.h"
#include "base/machine.h"
#include "ops/apply.h"
#include "ops/arguments.h"
#include "ops/fuse.h"
#include "ops/promotion.h"
#include "random/stream.h"
#include "runtime/array_data.h"
#include "steppe/ops/creation.h"
#include "steppe/ops/elementwise.h"
#include "steppe/ops/indexing.h"
#include "steppe/ops/manipulation.h"
#include "steppe/ops/reduction.h"
#include "steppe/ops/sorting.h"

namespace steppe::random {
namespace {

// Beyond 6 deviations lies 1e-9 of the mass, which float64's erf resolves into only 1e7 values.
constexpr double kFarthestTruncation = 6;

/// 64 random bits for each element of `like`.
Array bits(const Array& key, const Array& like) {
  return threefry(key, apply({Op::Iota, int64, like.shape()}, {}));
}

int significand_digits(DType dtype) {
  if (is_half(dtype)) return dtype == float16 ? 11 : 8;
  return dtype == float32 ? 24 : 53;
}

/// The low `digits` bits, as a float. int32 converts much faster than int64.
Array low_bits(const Array& bits, int digits, DType dtype) {
  const Array source = digits < 32 ? astype(bits, int32) : bits;
  return astype(source & ((int64_t{1} << digits) - 1), working_float(dtype));
}

/// Uniform on [0, 1), on a grid that `dtype` holds exactly so that nothing rounds up to 1.
Array unit(const Array& bits, DType dtype) {
  const int digits = significand_digits(dtype);
  return low_bits(bits, digits, dtype) * std::ldexp(1.0, -digits);
}

/// Uniform on (0, 1), for logarithms.
Array open_unit(const Array& bits, DType dtype) {
  const int digits = significand_digits(working_float(dtype)) - 1;
  return (low_bits(bits, digits, dtype) + 0.5) * std::ldexp(1.0, -digits);
}

/// Box and Muller's method. In float32, the two halves of one hash give the radius and the angle.
Array standard_normal(const Array& key, const Array& like) {
  const DType dtype = working_float(like.dtype());
  const Array first = bits(key, like);
  const Array second = dtype == float64 ? bits(~key, like) : first >> 32;
  // 31 bits, more than float32 holds near 1, let the tail reach 6.6 deviations.
  const Array tail = dtype == float64 ? open_unit(first, dtype)
                                      : (low_bits(first, 31, dtype) + 0.5) * std::ldexp(1.0, -31);
  return sqrt(-2.0 * log(tail)) * cos(2 * std::numbers::pi * unit(second, dtype));
}

Array standard_gumbel(const Array& key, const Array& like) {
  return -log(-log(open_unit(bits(key, like), like.dtype())));
}

/// An array that holds no memory, and carries a draw's shape and type into its plan.
Array pattern(std::string_view name, const Shape& shape, DType dtype) {
  for (const Size size : shape) {
    if (size.hint() < 0) fail(name, "sizes cannot be negative: {}", to_string(shape));
  }
  // Found now, since an eager draw that failed later would already have advanced the stream.
  if (!is_tracing() && product(shape).hint() > machine().memory_bytes / size_of(dtype)) {
    fail<MemoryError>(name, "a {} array of shape {} is more than this machine's memory", dtype,
                      to_string(shape));
  }
  if (is_tracing() || std::ranges::any_of(shape, &Size::is_symbolic)) return zeros(shape, dtype);
  check_extent(name, shape);
  // A tenth of a small draw would go on making a zero to broadcast.
  static int64_t zero = 0;
  static const auto* const buffer =
      new std::shared_ptr(std::make_shared<Buffer>(&zero, Buffer::Ownership::Shared, nullptr));
  Layout layout{hints(shape), Dims(shape.size(), 0)};
  return make_array(*buffer, dtype, std::move(layout));
}

/// Checks a floating draw, and only then advances the stream. Returns the arguments of its plan:
/// the key, the pattern, then the parameters in the working type.
Arrays prepare(std::string_view name, const Arrays& parameters, const std::optional<Shape>& shape,
               DType dtype) {
  check_floating(name, dtype);
  Shape full = shape.value_or(Shape{});
  Arrays arguments(2);
  for (const Array& parameter : parameters) {
    full = broadcast_shapes(full, parameter.shape());
    if (shape && full != *shape) {
      fail(name, "a parameter of shape {} does not broadcast to {}", to_string(parameter.shape()),
           to_string(*shape));
    }
    arguments.push_back(astype(parameter, working_float(dtype)));
  }
  arguments[1] = pattern(name, full, dtype);
  arguments[0] = next_key();
  return arguments;
}

void check_scale(std::string_view name, const Array& scale) {
  const std::optional<double> value = literal_value(scale);
  if (value && !(*value >= 0)) fail(name, "the scale must be at least 0: {}", *value);
}

std::pair<int64_t, int64_t> integer_limits(DType dtype) {
  const auto limits = []<class T>(T /*type*/) {
    return std::pair<int64_t, int64_t>(std::numeric_limits<T>::min(),
                                       std::numeric_limits<T>::max());
  };
  if (dtype == uint8) return limits(uint8_t{});
  if (dtype == uint32) return limits(uint32_t{});
  return dtype == int32 ? limits(int32_t{}) : limits(int64_t{});
}

}  // namespace

Array uniform(const Shape& shape, DType dtype) {
  return fuse(prepare("uniform", {}, shape, dtype), [](const Arrays& in) {
    return astype(unit(bits(in[0], in[1]), in[1].dtype()), in[1].dtype());
  });
}

Array uniform(const Array& low, const Array& high, const std::optional<Shape>& shape, DType dtype) {
  if (literal_value(low) == 0 && literal_value(high) == 1) {
    return uniform(shape.value_or(Shape{}), dtype);
  }
  return fuse(prepare("uniform", {low, high}, shape, dtype), [](const Arrays& in) {
    return astype(in[2] + (in[3] - in[2]) * unit(bits(in[0], in[1]), in[1].dtype()), in[1].dtype());
  });
}

Array normal(const Shape& shape, DType dtype) {
  return fuse(prepare("normal", {}, shape, dtype), [](const Arrays& in) {
    return astype(standard_normal(in[0], in[1]), in[1].dtype());
  });
}

Array normal(const Array& loc, const Array& scale, const std::optional<Shape>& shape, DType dtype) {
  check_scale("normal", scale);
  if (literal_value(loc) == 0 && literal_value(scale) == 1) {
    return normal(shape.value_or(Shape{}), dtype);
  }
  return fuse(prepare("normal", {loc, scale}, shape, dtype), [](const Arrays& in) {
    return astype(in[2] + in[3] * standard_normal(in[0], in[1]), in[1].dtype());
  });
}

Array truncated_normal(double lower, double upper, const Shape& shape, DType dtype) {
  constexpr std::string_view kName = "truncated_normal";
  if (!(lower < upper)) fail(kName, "lower must be below upper: {} and {}", lower, upper);
  if (lower > kFarthestTruncation || upper < -kFarthestTruncation) {
    fail(kName, "the interval must reach within {} deviations of the mean: {} to {}",
         kFarthestTruncation, lower, upper);
  }
  Arrays arguments = prepare(kName, {}, shape, dtype);
  // Past 8 deviations erf rounds to 1, whose inverse is infinite.
  for (const double bound : {std::max(lower, -8.0), std::min(upper, 8.0)}) {
    arguments.push_back(scalar(bound, float64));
    arguments.push_back(scalar(std::erf(bound / std::numbers::sqrt2), float64));
  }
  return fuse(arguments, [](const Arrays& in) {
    const Array y = in[3] + (in[5] - in[3]) * open_unit(bits(in[0], in[1]), float64);
    return astype(clip(std::numbers::sqrt2 * erfinv(y), in[2], in[4]), in[1].dtype());
  });
}

Array exponential(const Array& scale, const std::optional<Shape>& shape, DType dtype) {
  check_scale("exponential", scale);
  return fuse(prepare("exponential", {scale}, shape, dtype), [](const Arrays& in) {
    return astype(-in[2] * log(open_unit(bits(in[0], in[1]), in[1].dtype())), in[1].dtype());
  });
}

Array gumbel(const Array& loc, const Array& scale, const std::optional<Shape>& shape, DType dtype) {
  check_scale("gumbel", scale);
  return fuse(prepare("gumbel", {loc, scale}, shape, dtype), [](const Arrays& in) {
    return astype(in[2] + in[3] * standard_gumbel(in[0], in[1]), in[1].dtype());
  });
}

Array bernoulli(const Array& p, const std::optional<Shape>& shape) {
  const std::optional<double> value = literal_value(p);
  if (value && !(*value >= 0 && *value <= 1)) {
    fail("bernoulli", "a probability must be from 0 to 1: {}", *value);
  }
  const DType dtype = p.is_weak() ? float32 : working_float(p.dtype());
  return fuse(prepare("bernoulli", {p}, shape, dtype),
              [](const Arrays& in) { return unit(bits(in[0], in[1]), in[1].dtype()) < in[2]; });
}

Array randint(Size low, Size high, const Shape& shape, DType dtype) {
  if (!is_integer(dtype)) fail<TypeError>("randint", "the type must be an integer: {}", dtype);
  const Array like = pattern("randint", shape, dtype);
  // One comparison, whose answer is the same for every valid call, an empty one included.
  if (max(high - low, 0) < min(like.size(), 1)) {
    fail("randint", "low must be below high: {} and {}", low.hint(), high.hint());
  }
  const auto [least, greatest] = integer_limits(dtype);
  if (dtype != int64 && (low < least || high - 1 > greatest)) {
    fail("randint", "{} cannot hold {} to {}", dtype, low.hint(), high.hint() - 1);
  }
  const Array count = astype(high - low, int64);
  return fuse({next_key(), like, astype(low, int64), count}, [](const Arrays& in) {
    const Array positive = bits(in[0], in[1]) & std::numeric_limits<int64_t>::max();
    return astype(in[2] + positive % in[3], in[1].dtype());
  });
}

Array permutation(Size count) {
  const Array like = pattern("permutation", {count}, int64);
  return argsort(bits(next_key(), like));
}

Array permutation(const Array& x, int axis) { return take(x, permutation(x.shape(axis)), axis); }

Array categorical(const Array& logits, int axis, const std::optional<Shape>& shape) {
  const Size classes = logits.shape(axis);
  if (classes < 1) fail("categorical", "there must be a class: {}", to_string(logits.shape()));
  std::optional<Shape> scores = shape;
  if (scores) scores->push_back(classes);
  const Arrays arguments =
      prepare("categorical", {moveaxis(logits, axis, -1)}, scores, working_float(logits.dtype()));
  return fuse(arguments, [](const Arrays& in) {
    // Centred, since logits of 1e8 would swallow the noise.
    return argmax(in[2] - max(in[2], -1, true) + standard_gumbel(in[0], in[1]), -1);
  });
}

}  // namespace steppe::random
