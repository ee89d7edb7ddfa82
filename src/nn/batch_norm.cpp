#include "steppe/nn/batch_norm.h"

#include "nn/numerics.h"
#include "nn/spatial.h"
#include "ops/primitives.h"
#include "steppe/ops/creation.h"
#include "steppe/ops/device.h"
#include "steppe/transforms/grad.h"

namespace steppe::nn {
namespace {

/// Checks all but the batch's size, and gives the input in the layer's type.
Array checked_input(const Array& input, const Array& mean, const Array& variance,
                    const Array& weight, const Array& bias, double eps) {
  if (input.ndim() < 2) {
    fail("batch_norm", "the input must have shape (batch, channels, ...): {}", input.shape());
  }
  for (const Array& each : {mean, variance, weight, bias}) {
    if (!each.defined()) continue;
    if (each.shape() != Shape{input.shape(1)}) {
      fail("batch_norm",
           "the statistics, weight and bias must have one value for each channel, along axis 1: {} "
           "for input {}",
           each.shape(), input.shape());
    }
    if (!is_floating(each.dtype())) {
      fail<TypeError>("batch_norm", "the statistics, weight and bias must be floating: {}",
                      each.dtype());
    }
  }
  if (mean.defined() != variance.defined()) {
    fail("batch_norm", "running_mean and running_var must be given together");
  }
  if (!(eps >= 0)) fail("batch_norm", "eps must be at least 0: {}", eps);
  return astype(input, weight.defined() ? weight.dtype() : floating_type(input.dtype()));
}

/// A value for each channel, shaped and typed to meet `widen(x)`.
Array by_channel(const Array& values, const Array& x) {
  return primitive::reshape(astype(values, working_type(x.dtype())),
                            joined(values.shape(), Shape(x.ndim() - 2, 1)));
}

Array sum_by_channel(const Array& x) {
  AxisList axes = {0};
  for (int axis = 2; axis < x.ndim(); ++axis) axes.push_back(axis);
  return sum(x, axes);
}

Size values_per_channel(const Array& x) { return x.shape(0) * product(sizes_from(x.shape(), 2)); }

/// The mean of what has these sums over the values of each channel of `x`: 0 if it has none.
Array averaged(const Array& sums, const Array& x) {
  return sums / Array(max(values_per_channel(x), 1));
}

/// `(x - mean) / sqrt(variance + eps) * weight + bias`. The weight and bias may be undefined.
Array standardize(const Array& x, const Array& mean, const Array& variance, double eps,
                  const Array& weight, const Array& bias) {
  return fuse({x, mean, variance, eps, weight, bias}, [](const Arrays& in) {
    const auto channel = [&](size_t i) { return by_channel(in[i], in[0]); };
    Array scale = rsqrt(channel(2) + in[3]);
    if (in[4].defined()) scale *= channel(4);
    const Array y = (widen(in[0]) - channel(1)) * scale;
    return narrow(in[5].defined() ? y + channel(5) : y, in[0]);
  });
}

/// From the input, weight and bias: the result, and the batch's mean and variance.
Arrays standardize_batch(const Arrays& in, double eps) {
  const Array mean =
      fuse({in[0]}, [](const Arrays& x) { return averaged(sum_by_channel(widen(x[0])), x[0]); });
  const Array variance = fuse({in[0], mean}, [](const Arrays& x) {
    return averaged(sum_by_channel(square(widen(x[0]) - by_channel(x[1], x[0]))), x[0]);
  });
  return {standardize(in[0], mean, variance, eps, in[1], in[2]), mean, variance};
}

/// The cotangents of its inputs, from that of the result alone. Written out like this they take
/// three passes over the batch, where eager differentiation of the steps takes ten.
Arrays standardize_batch_back(const Arrays& in, const Array& mean, const Array& variance,
                              double eps, const Array& g) {
  const Array& x = in[0];
  const Array shift = fuse({g}, [](const Arrays& v) { return sum_by_channel(widen(v[0])); });
  const Array tilt = fuse({g, x, mean}, [](const Arrays& v) {
    return sum_by_channel(widen(v[0]) * (widen(v[1]) - by_channel(v[2], v[1])));
  });
  const Array scale = rsqrt(variance + eps);
  const Array of_input = fuse({g, x, mean, scale, in[1], shift, tilt}, [](const Arrays& v) {
    const auto channel = [&](size_t i) { return by_channel(v[i], v[1]); };
    const Array slope = averaged(channel(6), v[1]) * square(channel(3));
    const Array rest =
        widen(v[0]) - averaged(channel(5), v[1]) - (widen(v[1]) - channel(2)) * slope;
    return narrow(rest * (channel(3) * channel(4)), v[1]);
  });
  return {of_input, astype(tilt * scale, in[1].dtype()), astype(shift, in[2].dtype())};
}

void move_toward(const Variable& running, const Array& target, const Array& share) {
  running.assign(fuse({running, stop_gradient(target), share}, [](const Arrays& in) {
    const Array old = widen(in[0]);
    const Array part = astype(in[2], old.dtype());
    return narrow((1 - part) * old + part * astype(in[1], old.dtype()), in[0]);
  }));
}

std::string layer_name(int axes) { return fmt::format("BatchNorm{}d", axes); }

}  // namespace

Array normalize_channels(const Array& input, const Array& mean, const Array& variance,
                         const Array& weight, const Array& bias, double eps) {
  const Array x = checked_input(input, mean, variance, weight, bias, eps);
  if (!mean.defined()) {
    fail("batch_norm", "outside training it needs running_mean and running_var");
  }
  return standardize(x, mean, variance, eps, weight, bias);
}

Array batch_norm(const Array& input, const std::optional<Variable>& running_mean,
                 const std::optional<Variable>& running_var, const Array& weight, const Array& bias,
                 bool training, const Array& momentum, double eps) {
  if (!training) {
    return normalize_channels(input, value_if_any(running_mean), value_if_any(running_var), weight,
                              bias, eps);
  }
  const Array x = checked_input(input, value_if_any(running_mean), value_if_any(running_var),
                                weight, bias, eps);
  if (momentum.ndim() != 0) fail("batch_norm", "momentum must be a scalar: {}", momentum.shape());
  const Size count = values_per_channel(x);
  if (count == 1) {
    fail("batch_norm",
         "training needs more than one value for each channel: {}; use a larger batch, or eval()",
         x.shape());
  }

  const auto forward = [eps](const Arrays& in) { return standardize_batch(in, eps); };
  const auto with_backward = [eps](const Arrays& in) -> std::pair<Arrays, Function> {
    Arrays out = standardize_batch(in, eps);
    Function backward = [in, mean = out[1], variance = out[2], eps](const Arrays& cotangents) {
      return standardize_batch_back(in, mean, variance, eps, cotangents[0]);
    };
    return {std::move(out), std::move(backward)};
  };
  const DeviceScope scope(x.device());
  const Arrays out = custom_vjp(
      forward, with_backward)({x, weight.defined() ? weight : ones({x.shape(1)}, x.dtype()),
                               bias.defined() ? bias : zeros({x.shape(1)}, x.dtype())});
  if (running_mean && running_var) {
    const Array share = momentum * Array(min(count, 1));  // An empty batch changes nothing.
    move_toward(*running_mean, out[1], share);
    move_toward(*running_var, out[2] * Array(count) / Array(max(count - 1, 1)), share);
  }
  return out[0];
}

void check_batch_norm(int axes, int64_t num_features, const BatchNormOptions& options) {
  const std::string name = layer_name(axes);
  if (num_features < 0) fail(name, "num_features cannot be negative: {}", num_features);
  if (!(options.eps >= 0)) fail(name, "eps must be at least 0: {}", options.eps);
  if (options.momentum && !(*options.momentum >= 0 && *options.momentum <= 1)) {
    fail(name, "momentum must be from 0 to 1: {}", *options.momentum);
  }
  check_floating(name, options.dtype);
}

Array run_batch_norm(int axes, const Array& input, const BatchNormState& state, bool training,
                     const BatchNormOptions& options) {
  if (input.ndim() != axes + 2 && (axes != 1 || input.ndim() != 2)) {
    fail(layer_name(axes), "the input must have shape {}: {}",
         axes == 1 ? "(batch, channels) or (batch, channels, length)"
                   : "(batch, channels, height, width)",
         input.shape());
  }
  const auto& [running_mean, running_var, num_batches_tracked, weight, bias] = state;
  if (!training && running_mean) {
    return batch_norm(input, running_mean, running_var, weight, bias, false, 0, options.eps);
  }
  if (!options.track_running_stats || !num_batches_tracked) {
    return batch_norm(input, {}, {}, weight, bias, true, 0, options.eps);
  }
  const Array batches = num_batches_tracked->value() + 1;
  const Array momentum = options.momentum ? Array(*options.momentum) : 1 / astype(batches, float64);
  Array result =
      batch_norm(input, running_mean, running_var, weight, bias, true, momentum, options.eps);
  num_batches_tracked->assign(batches);
  return result;
}

template <int kAxes>
BatchNorm<kAxes>::BatchNorm(int64_t num_features, const BatchNormOptions& options)
    : options_(options) {
  check_batch_norm(kAxes, num_features, options);
  if (options.affine) {
    weight = add_parameter("weight", ones({num_features}, options.dtype));
    bias = add_parameter("bias", zeros({num_features}, options.dtype));
  }
  if (options.track_running_stats) {
    running_mean = add_buffer("running_mean", zeros({num_features}, options.dtype));
    running_var = add_buffer("running_var", ones({num_features}, options.dtype));
    num_batches_tracked = add_buffer("num_batches_tracked", zeros({}, int64));
  }
}

template <int kAxes>
Array BatchNorm<kAxes>::operator()(const Array& input) const {
  return run_batch_norm(
      kAxes, input,
      {running_mean, running_var, num_batches_tracked, value_if_any(weight), value_if_any(bias)},
      is_training(), options_);
}

template class BatchNorm<1>;
template class BatchNorm<2>;

}  // namespace steppe::nn
