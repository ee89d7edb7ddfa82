#include "steppe/nn/convolution.h"

#include "nn/initial_values.h"
#include "nn/numerics.h"
#include "nn/spatial.h"
#include "ops/convolution.h"
#include "ops/primitives.h"
#include "steppe/ops/manipulation.h"

namespace steppe::nn {
namespace {

/// The most that a stride, a dilation or a padding may be, so that products of them fit 64 bits.
constexpr int64_t kMaxStep = int64_t{1} << 30;

Shape checked_pair(std::string_view name, int axes, std::string_view what, const PerAxis& given,
                   int least) {
  const Shape& sizes = given.sizes;
  if (sizes.size() != 1 && std::ssize(sizes) != axes) {
    fail(name, "{} must be one size, or one for each of the {} spatial axes: {}", what, axes,
         sizes);
  }
  for (const Size size : sizes) {
    if (size < least || size > kMaxStep) {
      fail(name, "{} must be from {} to {}: {}", what, least, kMaxStep, sizes);
    }
  }
  return {axes == 1 ? Size(least) : sizes.front(), sizes.back()};
}

/// The options that both directions have, checked.
struct Steps {
  template <class Options>
  Steps(std::string_view name, int axes, const Options& options)
      : stride(checked_pair(name, axes, "stride", options.stride, 1)),
        dilation(checked_pair(name, axes, "dilation", options.dilation, 1)),
        padding(checked_pair(name, axes, "padding", options.padding, 0)) {
    if (options.groups < 1) fail(name, "groups must be at least 1: {}", options.groups);
    if constexpr (std::is_same_v<Options, ConvOptions>) {
      if (options.same_padding && stride != Shape{1, 1}) {
        fail(name, "'same' padding needs a stride of 1: {}; give the padding as a number",
             options.stride.sizes);
      }
    } else {
      extra = checked_pair(name, axes, "output_padding", options.output_padding, 0);
      for (int axis = 0; axis < 2; ++axis) {
        if (extra[axis] < max(stride[axis], dilation[axis])) continue;
        fail(name,
             "output_padding must be less than the stride or the dilation: {}, with {} and {}",
             options.output_padding.sizes, options.stride.sizes, options.dilation.sizes);
      }
    }
  }

  Shape stride;
  Shape dilation;
  Shape padding;
  Shape extra;
};

/// The weight as (groups, its first axis in a group, its second, height, width).
Array grouped_filters(const Images& images, const Array& weight, int64_t groups) {
  if (!is_floating(weight.dtype())) {
    fail<TypeError>(images.name, "the weight must be floating: {}; use astype", weight.dtype());
  }
  if (weight.ndim() != images.axes + 2) {
    fail(images.name, "the weight must have two axes of channels and {} of the kernel: {}",
         images.axes, weight.shape());
  }
  if (weight.shape(0) % groups != 0) {
    fail(images.name, "the weight's first size must be a multiple of the {} groups: {}", groups,
         weight.shape());
  }
  const Shape kernel = images.pair("the kernel's size", PerAxis(sizes_from(weight.shape(), 2)), 1);
  return primitive::reshape(weight,
                            joined({groups, weight.shape(0) / groups, weight.shape(1)}, kernel));
}

/// The input in the weight's type, with `channels` in each group.
Array grouped_input(const Images& images, const Array& weight, int64_t groups, Size channels) {
  const Shape& shape = images.array.shape();
  if (shape[1] != channels * groups) {
    fail(images.name, "the input must have {} channels: input {}, weight {} and groups {}",
         channels * groups, images.given, weight.shape(), groups);
  }
  return primitive::reshape(astype(images.array, weight.dtype()),
                            {shape[0], groups, channels, shape[2], shape[3]});
}

void check_bias(const Images& images, const Array& bias, Size channels) {
  if (bias.defined() && bias.shape() != Shape{channels}) {
    fail(images.name, "the bias must have one value for each of the {} output channels: {}",
         channels, bias.shape());
  }
}

/// Merges the groups of `sums`, adds the bias and rounds once.
Array finish(const Images& images, const Array& sums, const Array& bias, DType dtype) {
  const Shape& shape = sums.shape();
  const Size channels = shape[1] * shape[2];
  Array result = primitive::reshape(sums, {shape[0], channels, shape[3], shape[4]});
  if (bias.defined()) {
    result += primitive::reshape(widen(astype(bias, dtype)), {channels, 1, 1});
  }
  return images.restore(astype(result, dtype));
}

Array extended(const Images& images, const Array& x, const PadWidths& widths, PaddingMode mode) {
  const bool reflects = mode == PaddingMode::Reflect;
  for (int axis = 3; axis < 5 && mode != PaddingMode::Replicate; ++axis) {
    const Size width = widths[axis].second;
    if (width + (reflects ? 1 : 0) <= x.shape(axis)) continue;
    fail(images.name, "{} the input's size: {} for input {}",
         reflects ? "reflected padding must be less than" : "circular padding cannot exceed", width,
         images.given);
  }
  if (reflects) return pad(x, widths, PadMode::Reflect);
  return pad(x, widths, mode == PaddingMode::Replicate ? PadMode::Edge : PadMode::Wrap);
}

Array convolve(const Images& images, const Array& weight, const Array& bias,
               const ConvOptions& options) {
  const Steps steps(images.name, images.axes, options);
  const Array filters = grouped_filters(images, weight, options.groups);
  Array x = grouped_input(images, weight, options.groups, filters.shape(2));
  check_bias(images, bias, weight.shape(0));

  const bool has_zeros = options.padding_mode == PaddingMode::Zeros;
  primitive::Sweeps sweeps;
  PadWidths widths(3);
  Shape plane;
  for (int axis = 0; axis < 2; ++axis) {
    const Size reach = (filters.shape(3 + axis) - 1) * steps.dilation[axis];
    const Size before = options.same_padding ? reach / 2 : steps.padding[axis];
    const Size after = options.same_padding ? reach - before : before;
    const Size padded = before + x.shape(3 + axis) + after;
    if (padded <= reach) {
      fail(images.name, "the kernel spans {}, but the padded input only {}: input {} and weight {}",
           reach + 1, padded, images.given, weight.shape());
    }
    widths.emplace_back(before, after);
    sweeps[axis] = {steps.stride[axis], steps.dilation[axis], 1, has_zeros ? before : 0};
    plane.push_back((padded - reach - 1) / steps.stride[axis] + 1);
  }
  if (!has_zeros) x = extended(images, x, widths, options.padding_mode);
  return finish(images, primitive::convolve(x, filters, sweeps, plane, working_type(x.dtype())),
                bias, x.dtype());
}

Array convolve(const Images& images, const Array& weight, const Array& bias,
               const ConvTransposeOptions& options) {
  const Steps steps(images.name, images.axes, options);
  const Array filters = grouped_filters(images, weight, options.groups);
  const Array y = grouped_input(images, weight, options.groups, filters.shape(1));
  check_bias(images, bias, weight.shape(1) * options.groups);

  primitive::Sweeps sweeps;
  Shape plane;
  for (int axis = 0; axis < 2; ++axis) {
    sweeps[axis] = {steps.stride[axis], steps.dilation[axis], 1, steps.padding[axis]};
    const Size reach = (filters.shape(3 + axis) - 1) * steps.dilation[axis];
    plane.push_back((y.shape(3 + axis) - 1) * steps.stride[axis] + reach + 1 + steps.extra[axis] -
                    2 * steps.padding[axis]);
    if (plane.back() < 1) {
      fail(images.name, "the padding leaves no result: {} for input {} and weight {}",
           options.padding.sizes, images.given, weight.shape());
    }
  }
  return finish(images,
                primitive::convolve_transposed(y, filters, sweeps, plane, working_type(y.dtype())),
                bias, y.dtype());
}

template <class Options>
InitialConv draw(int axes, int64_t in_channels, int64_t out_channels, const PerAxis& kernel_size,
                 const Options& options, bool with_bias, DType dtype) {
  constexpr bool kTransposed = std::is_same_v<Options, ConvTransposeOptions>;
  const std::string name = fmt::format("Conv{}{}d", kTransposed ? "Transpose" : "", axes);
  [[maybe_unused]] const Steps checked(name, axes, options);
  check_floating(name, dtype);
  for (const int64_t channels : {in_channels, out_channels}) {
    if (channels >= 0 && channels % options.groups == 0) continue;
    fail(name, "in_channels and out_channels must be multiples of the {} groups: {} and {}",
         options.groups, in_channels, out_channels);
  }
  Shape shape = {kTransposed ? in_channels : out_channels,
                 (kTransposed ? out_channels : in_channels) / options.groups};
  const Shape kernel = checked_pair(name, axes, "kernel_size", kernel_size, 1);
  for (int axis = 2 - axes; axis < 2; ++axis) shape.push_back(kernel[axis].pin());
  check_extent(name, shape);
  const int64_t fan_in = product(sizes_from(shape, 1)).hint();
  return {initial_linear(shape, fan_in, dtype),
          with_bias ? initial_linear({out_channels}, fan_in, dtype) : Array()};
}

}  // namespace

Images::Images(std::string_view name, int axes, const Array& input)
    : name(name), axes(axes), given(input.shape()) {
  if (input.ndim() != axes + 1 && input.ndim() != axes + 2) {
    fail(name, "the input must have shape (batch, channels, {}), or lack the batch: {}",
         axes == 1 ? "length" : "height, width", given);
  }
  Shape shape = given;
  if (axes == 1) shape.insert(shape.end() - 1, 1);
  if (shape.size() == 3) shape.insert(shape.begin(), 1);
  array = primitive::reshape(input, shape);
}

Shape Images::pair(std::string_view what, const PerAxis& sizes, int least) const {
  return checked_pair(name, axes, what, sizes, least);
}

Array Images::restore(const Array& result) const {
  Shape shape = result.shape();
  if (axes == 1) shape.erase(shape.begin() + 2);
  return primitive::reshape(result, sizes_from(shape, shape.size() - given.size()));
}

Array conv1d(const Array& input, const Array& weight, const Array& bias,
             const ConvOptions& options) {
  return convolve({"conv1d", 1, input}, weight, bias, options);
}

Array conv2d(const Array& input, const Array& weight, const Array& bias,
             const ConvOptions& options) {
  return convolve({"conv2d", 2, input}, weight, bias, options);
}

Array conv_transpose1d(const Array& input, const Array& weight, const Array& bias,
                       const ConvTransposeOptions& options) {
  return convolve({"conv_transpose1d", 1, input}, weight, bias, options);
}

Array conv_transpose2d(const Array& input, const Array& weight, const Array& bias,
                       const ConvTransposeOptions& options) {
  return convolve({"conv_transpose2d", 2, input}, weight, bias, options);
}

InitialConv initial_conv(int axes, int64_t in_channels, int64_t out_channels,
                         const PerAxis& kernel_size, const ConvOptions& options, bool with_bias,
                         DType dtype) {
  return draw(axes, in_channels, out_channels, kernel_size, options, with_bias, dtype);
}

InitialConv initial_conv(int axes, int64_t in_channels, int64_t out_channels,
                         const PerAxis& kernel_size, const ConvTransposeOptions& options,
                         bool with_bias, DType dtype) {
  return draw(axes, in_channels, out_channels, kernel_size, options, with_bias, dtype);
}

template <int kAxes, class Options>
Conv<kAxes, Options>::Conv(int64_t in_channels, int64_t out_channels, const PerAxis& kernel_size,
                           const Options& options, bool with_bias, DType dtype)
    : Conv(draw(kAxes, in_channels, out_channels, kernel_size, options, with_bias, dtype),
           options) {}

template <int kAxes, class Options>
Conv<kAxes, Options>::Conv(const InitialConv& initial, const Options& options)
    : weight(add_parameter("weight", initial.weight)), options_(options) {
  if (initial.bias.defined()) bias = add_parameter("bias", initial.bias);
}

template <int kAxes, class Options>
Array Conv<kAxes, Options>::operator()(const Array& input) const {
  const Array shift = value_if_any(bias);
  if constexpr (std::is_same_v<Options, ConvOptions>) {
    return (kAxes == 1 ? conv1d : conv2d)(input, weight, shift, options_);
  } else {
    return (kAxes == 1 ? conv_transpose1d : conv_transpose2d)(input, weight, shift, options_);
  }
}

template class Conv<1, ConvOptions>;
template class Conv<2, ConvOptions>;
template class Conv<1, ConvTransposeOptions>;
template class Conv<2, ConvTransposeOptions>;

}  // namespace steppe::nn
