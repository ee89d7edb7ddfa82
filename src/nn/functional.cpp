#include "steppe/nn/functional.h"

#include <cfloat>
#include <numbers>

#include "base/fail.h"
#include "nn/numerics.h"
#include "ops/apply.h"
#include "ops/arguments.h"
#include "random/stream.h"
#include "steppe/ops/device.h"
#include "steppe/ops/indexing.h"
#include "steppe/ops/linalg.h"
#include "steppe/ops/manipulation.h"
#include "steppe/random/random.h"

namespace steppe::nn {
namespace {

/// A layer's input in the type of its weight.
Array like_weight(const Array& input, const Array& weight) {
  return weight.defined() && is_floating(weight.dtype()) ? astype(input, weight.dtype()) : input;
}

/// A number that a fused function of `input` takes as an argument.
Array number_for(const Array& input, double value) {
  return scalar(value, working_float(input.dtype()));
}

Array softmax_along(const Array& input, int axis) {
  const Array x = widen(input);
  const Array weights = exp(x - peak(x, axis));
  return narrow(weights * (1 / sum(weights, axis, true)), input);
}

Array log_softmax_along(const Array& input, int axis) {
  Array x = widen(input);
  x -= peak(x, axis);
  return narrow(x - log_total(x, axis), input);
}

/// `input` with mean 0 and variance 1 over `axes`, in its working type.
Array standardize(const Array& input, const Axes& axes, const Array& eps) {
  const Array x = widen(input);
  const Array centred = x - mean(x, axes, true);
  return centred * rsqrt(mean(square(centred), axes, true) + eps);
}

/// The number of axes to normalise over.
int checked_norm(std::string_view name, const Array& input, const Shape& normalized_shape,
                 std::initializer_list<Array> affines, double eps) {
  const int count = static_cast<int>(normalized_shape.size());
  if (count == 0) fail(name, "normalized_shape must have an axis: ()");
  if (count > input.ndim() ||
      Shape(input.shape().end() - count, input.shape().end()) != normalized_shape) {
    fail(name, "the input's shape must end with {}: {}", to_string(normalized_shape),
         to_string(input.shape()));
  }
  for (const Array& affine : affines) {
    if (affine.defined() && affine.shape() != normalized_shape) {
      fail(name, "the weight and bias must have shape {}: {}", to_string(normalized_shape),
           to_string(affine.shape()));
    }
  }
  if (!(eps >= 0)) fail(name, "eps must be at least 0: {}", eps);
  return count;
}

}  // namespace

Array linear(const Array& input, const Array& weight, const Array& bias) {
  if (weight.ndim() != 2) {
    fail("linear", "the weight must have shape (out_features, in_features): {}",
         to_string(weight.shape()));
  }
  if (input.ndim() == 0 || input.shape(-1) != weight.shape(1)) {
    fail("linear", "the input's last axis must have {} features: input {} and weight {}",
         weight.shape(1).hint(), to_string(input.shape()), to_string(weight.shape()));
  }
  if (bias.defined() && bias.shape() != Shape{weight.shape(0)}) {
    fail("linear", "the bias must have one value for each output: bias {} and weight {}",
         to_string(bias.shape()), to_string(weight.shape()));
  }
  Array product = matmul(like_weight(input, weight), transpose(weight));
  return bias.defined() ? product + like_weight(bias, weight) : product;
}

Array embedding(const Array& ids, const Array& weight, std::optional<int64_t> padding_idx) {
  if (!is_integer(ids.dtype()))
    fail<TypeError>("embedding", "ids must be integers: {}", ids.dtype());
  if (weight.ndim() != 2) {
    fail("embedding", "the weight must have shape (num_embeddings, embedding_dim): {}",
         to_string(weight.shape()));
  }
  const auto look_up = [&] { return take_ids(weight, ids); };
  if (!padding_idx) return with_ids_checked_by("embedding", look_up);
  const Size count = weight.shape(0);
  const Size padding = *padding_idx < 0 ? count + *padding_idx : *padding_idx;
  if (padding < 0 || padding >= count) {
    fail<IndexError>("embedding", "padding_idx {} is out of range for {} rows", *padding_idx,
                     count.hint());
  }
  const Array rows = with_ids_checked_by("embedding", look_up);
  return where(expand_dims(astype(ids, int64) == Array(padding), -1), stop_gradient(rows), rows);
}

Array layer_norm(const Array& input, const Shape& normalized_shape, const Array& weight,
                 const Array& bias, double eps) {
  const int count = checked_norm("layer_norm", input, normalized_shape, {weight, bias}, eps);
  const auto steps = [](const Arrays& in, int trailing) {
    const Array x = like_weight(in[0], in[1]);
    Array y = standardize(x, last_axes(trailing), in[3]);
    if (in[1].defined()) y *= like_weight(in[1], x);
    if (in[2].defined()) y += like_weight(in[2], x);
    return narrow(y, x);
  };
  return fuse({input, weight, bias, eps}, steps, count);
}

Array rms_norm(const Array& input, const Shape& normalized_shape, const Array& weight,
               std::optional<double> eps) {
  const bool is_double = (weight.defined() ? weight : input).dtype() == float64;
  const double epsilon = eps.value_or(is_double ? DBL_EPSILON : FLT_EPSILON);
  const int count = checked_norm("rms_norm", input, normalized_shape, {weight}, epsilon);
  const auto steps = [](const Arrays& in, int trailing) {
    const Array given = like_weight(in[0], in[1]);
    const Array x = widen(given);
    Array y = x * rsqrt(mean(square(x), last_axes(trailing), true) + in[2]);
    if (in[1].defined()) y *= like_weight(in[1], given);
    return narrow(y, given);
  };
  return fuse({input, weight, epsilon}, steps, count);
}

Array dropout(const Array& input, double p, bool training) {
  if (!(p >= 0 && p <= 1)) fail("dropout", "the probability must be from 0 to 1: {}", p);
  if (!training || p == 0) return input;
  const DeviceScope scope(input.device());
  const random::DrawsByRank by_rank;
  const Array kept = random::bernoulli(1 - p, input.shape());
  return fuse({input, kept, number_for(input, p < 1 ? 1 / (1 - p) : 0)}, [](const Arrays& in) {
    return narrow(where(in[1], widen(in[0]) * in[2], 0), in[0]);
  });
}

Array leaky_relu(const Array& input, double negative_slope) {
  return fuse({input, number_for(input, negative_slope)}, [](const Arrays& in) {
    const Array x = widen(in[0]);
    return narrow(where(x > 0, x, x * in[1]), in[0]);
  });
}

Array elu(const Array& input, double alpha) {
  return fuse({input, number_for(input, alpha)}, [](const Arrays& in) {
    const Array x = widen(in[0]);
    return narrow(relu(x) + in[1] * expm1(where(x > 0, 0, x)), in[0]);
  });
}

Array gelu(const Array& input, GeluForm form) {
  if (form == GeluForm::Exact) {
    return fuse({input}, [](const Arrays& in) {
      const Array x = widen(in[0]);
      return narrow(x * (0.5 + 0.5 * erf(x * (1 / std::numbers::sqrt2))), in[0]);
    });
  }
  return fuse({input}, [](const Arrays& in) {
    // (1 + tanh(u)) / 2 is sigmoid(2u). That is 0 or 1 well before 30, and the cube could overflow.
    constexpr double kSlope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    const Array x = widen(in[0]);
    const Array held = clip(x, -30, 30);
    return narrow(x * sigmoid(held * (kSlope + kSlope * 0.044715 * square(held))), in[0]);
  });
}

Array silu(const Array& input) {
  return fuse({input}, [](const Arrays& in) {
    const Array x = widen(in[0]);
    return narrow(x * sigmoid(x), in[0]);
  });
}

Array mish(const Array& input) {
  return fuse({input}, [](const Arrays& in) {
    const Array x = widen(in[0]);
    return narrow(x * tanh(log1p_exp(x)), in[0]);
  });
}

Array softplus(const Array& input, double beta, double threshold) {
  if (beta == 0) fail("softplus", "beta cannot be 0");
  const Arrays arguments{input, number_for(input, beta), number_for(input, threshold)};
  return fuse(arguments, [](const Arrays& in) {
    const Array x = widen(in[0]);
    const Array scaled = x * in[1];
    return narrow(where(scaled > in[2], x, log1p_exp(scaled) / in[1]), in[0]);
  });
}

Array logsigmoid(const Array& input) {
  return fuse({input}, [](const Arrays& in) { return narrow(-log1p_exp(-widen(in[0])), in[0]); });
}

Array softmax(const Array& input, int axis) {
  const auto steps = [](const Arrays& in, int along) { return softmax_along(in[0], along); };
  return fuse({input}, steps, checked_axis("softmax", axis, input.ndim()));
}

Array log_softmax(const Array& input, int axis) {
  const auto steps = [](const Arrays& in, int along) { return log_softmax_along(in[0], along); };
  return fuse({input}, steps, checked_axis("log_softmax", axis, input.ndim()));
}

}  // namespace steppe::nn
