// Convolution, pooling and batch normalisation, and what their Python modules share with C++'s.

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "define.h"
#include "nn/spatial.h"
#include "steppe/nn/pooling.h"

namespace steppe::python {
namespace {

nn::PerAxis per_axis(nb::handle sizes, std::string_view name) {
  return nn::PerAxis(to_shape(sizes, name));
}

/// From stride, padding, dilation and groups, and perhaps the padding's mode.
nn::ConvOptions conv_options(std::span<PyObject* const> given, std::string_view name) {
  nn::ConvOptions options{.stride = per_axis(given[0], name),
                          .dilation = per_axis(given[2], name),
                          .groups = to_size(given[3], name).pin()};
  if (!PyUnicode_Check(given[1])) {
    options.padding = per_axis(given[1], name);
  } else if (to_text(given[1]) == "same") {
    options.same_padding = true;
  } else if (to_text(given[1]) != "valid") {
    fail(name, "padding must be sizes, 'same' or 'valid': '{}'", to_text(given[1]));
  }
  if (given.size() == 4) return options;
  constexpr std::array<std::string_view, 4> kModes = {"zeros", "reflect", "replicate", "circular"};
  const nb::str mode(nb::handle{given[4]});
  const auto* found = std::ranges::find(kModes, to_text(mode));
  if (found == kModes.end()) {
    fail(name, "padding_mode must be 'zeros', 'reflect', 'replicate' or 'circular': '{}'",
         to_text(mode));
  }
  options.padding_mode = static_cast<nn::PaddingMode>(found - kModes.begin());
  return options;
}

/// From stride, padding, output_padding, groups and dilation.
nn::ConvTransposeOptions transpose_options(std::span<PyObject* const> given,
                                           std::string_view name) {
  return {per_axis(given[0], name), per_axis(given[1], name), per_axis(given[2], name),
          to_size(given[3], name).pin(), per_axis(given[4], name)};
}

/// The arguments from the one at `first` on.
std::span<PyObject* const> from(const Call& c, size_t first) {
  return std::span(c.arguments).subspan(first, c.parameters.size() - first);
}

template <auto kConvolve>
Array conv(const Call& c) {
  return kConvolve(c.array(0), c.array(1), c.optional_array(2), conv_options(from(c, 3), c.name));
}

template <auto kConvolve>
Array conv_transpose(const Call& c) {
  return kConvolve(c.array(0), c.array(1), c.optional_array(2),
                   transpose_options(from(c, 3), c.name));
}

nb::object initial_conv(const Call& c) {
  const std::string_view name = c.text(0);
  const auto draw = [&](const auto& options) {
    const auto [weight, bias] = nn::initial_conv(
        name.ends_with("1d") ? 1 : 2, to_size(c[1], name).pin(), to_size(c[2], name).pin(),
        per_axis(c[3], name), options, c.flag(4), to_dtype(c[5], name));
    return to_tuple({weight, bias});
  };
  if (c.rest.size() != 5) fail<TypeError>(c.name, "it takes five options");
  return name.starts_with("ConvTranspose") ? draw(transpose_options(c.rest, name))
                                           : draw(conv_options(c.rest, name));
}

nn::PerAxis pool_stride(const Call& c) {
  return c.given(2) ? per_axis(c[2], c.name) : nn::PerAxis();
}

template <auto kPool, auto kPoolWithIndices>
nb::object max_pool(const Call& c) {
  const nn::PerAxis kernel_size = per_axis(c[1], c.name);
  const nn::MaxPoolOptions options{pool_stride(c), per_axis(c[3], c.name), per_axis(c[4], c.name),
                                   c.flag(5)};
  if (!c.flag(6)) return to_python(kPool(c.array(0), kernel_size, options));
  const auto [values, indices] = kPoolWithIndices(c.array(0), kernel_size, options);
  return to_tuple({values, indices});
}

template <auto kPool>
Array avg_pool(const Call& c) {
  nn::AvgPoolOptions options{pool_stride(c), per_axis(c[3], c.name), c.flag(4), c.flag(5)};
  if (c.parameters.size() > 6 && c.given(6)) options.divisor_override = c.size(6);
  return kPool(c.array(0), per_axis(c[1], c.name), options);
}

/// A size of None is the input's.
template <auto kPool>
Array adaptive_pool(const Call& c) {
  const Array input = c.array(0);
  if (!PyTuple_Check(c.arguments[1]) && !PyList_Check(c.arguments[1])) {
    return kPool(input, per_axis(c[1], c.name));
  }
  Shape sizes;
  const nb::tuple items(c[1]);
  int axis = input.ndim() - static_cast<int>(items.size());
  for (const nb::handle item : items) {
    sizes.push_back(item.is_none() && axis >= 0 ? input.shape(axis) : to_size(item, c.name));
    ++axis;
  }
  return kPool(input, nn::PerAxis(sizes));
}

std::optional<Variable> optional_variable(nb::handle object, std::string_view name) {
  return object.is_none() ? std::nullopt : std::optional(to_variable(object, name));
}

Array batch_norm(const Call& c) {
  if (!c.flag(5)) {
    return nn::normalize_channels(c.array(0), c.optional_array(1), c.optional_array(2),
                                  c.optional_array(3), c.optional_array(4), c.number(7));
  }
  for (const size_t i : {1, 2}) {
    if (c.given(i) && !is_variable(c[i])) c.reject(i, "a Variable or None while training");
  }
  return nn::batch_norm(c.array(0), optional_variable(c[1], c.name),
                        optional_variable(c[2], c.name), c.optional_array(3), c.optional_array(4),
                        true, c.array(6), c.number(7));
}

Array run_batch_norm(const Call& c) {
  constexpr std::string_view kName = "batch_norm";
  const auto variable = [&](size_t i) { return optional_variable(c[2][i], kName); };
  const auto array = [&](size_t i) {
    return c[2][i].is_none() ? Array() : to_array(c[2][i], kName);
  };
  return nn::run_batch_norm(
      c.axis(0), to_array(c[1], kName), {variable(0), variable(1), variable(2), array(3), array(4)},
      c.flag(3),
      {.eps = c.number(4), .momentum = c.optional_number(5), .track_running_stats = c.flag(6)});
}

void define_convolutions(nb::module_& module) {
  define_functions(
      module,
      {{"conv1d(input: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None, stride: "
        "ShapeLike = 1, padding: ShapeLike | str = 0, dilation: ShapeLike = 1, groups: int = 1, *, "
        "padding_mode: str = 'zeros') -> Array",
        "Convolves (batch, channels, length) with (out_channels, channels / groups, kernel).",
        conv<nn::conv1d>},
       {"conv2d(input: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None, stride: "
        "ShapeLike = 1, padding: ShapeLike | str = 0, dilation: ShapeLike = 1, groups: int = 1, *, "
        "padding_mode: str = 'zeros') -> Array",
        "Convolves (batch, channels, height, width) with (out_channels, channels / groups, kernel "
        "height, kernel width).",
        conv<nn::conv2d>},
       {"conv_transpose1d(input: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None, "
        "stride: ShapeLike = 1, padding: ShapeLike = 0, output_padding: ShapeLike = 0, groups: int "
        "= 1, dilation: ShapeLike = 1) -> Array",
        "The gradient of `conv1d` with respect to its input, as a layer.",
        conv_transpose<nn::conv_transpose1d>},
       {"conv_transpose2d(input: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None, "
        "stride: ShapeLike = 1, padding: ShapeLike = 0, output_padding: ShapeLike = 0, groups: int "
        "= 1, dilation: ShapeLike = 1) -> Array",
        "The gradient of `conv2d` with respect to its input, as a layer.",
        conv_transpose<nn::conv_transpose2d>},
       {"initial_conv(layer: str, in_channels: int, out_channels: int, kernel_size: ShapeLike, "
        "bias: "
        "bool, dtype: DTypeLike, *options: object) -> tuple[Array, Array | None]",
        "", initial_conv}});
}

void define_pooling(nb::module_& module) {
  define_functions(
      module,
      {{"max_pool1d(input: ArrayLike, kernel_size: ShapeLike, stride: ShapeLike | None = None, "
        "padding: ShapeLike = 0, dilation: ShapeLike = 1, ceil_mode: bool = False, return_indices: "
        "bool = False) -> typing.Any",
        "The largest in each window of the last axis; with `return_indices`, also its position.",
        max_pool<nn::max_pool1d, nn::max_pool1d_with_indices>},
       {"max_pool2d(input: ArrayLike, kernel_size: ShapeLike, stride: ShapeLike | None = None, "
        "padding: ShapeLike = 0, dilation: ShapeLike = 1, ceil_mode: bool = False, return_indices: "
        "bool = False) -> typing.Any",
        "The largest in each window of the last two axes; with `return_indices`, also its "
        "position.",
        max_pool<nn::max_pool2d, nn::max_pool2d_with_indices>},
       {"avg_pool1d(input: ArrayLike, kernel_size: ShapeLike, stride: ShapeLike | None = None, "
        "padding: ShapeLike = 0, ceil_mode: bool = False, count_include_pad: bool = True) -> Array",
        "The mean of each window of the last axis.", avg_pool<nn::avg_pool1d>},
       {"avg_pool2d(input: ArrayLike, kernel_size: ShapeLike, stride: ShapeLike | None = None, "
        "padding: ShapeLike = 0, ceil_mode: bool = False, count_include_pad: bool = True, "
        "divisor_override: int | None = None) -> Array",
        "The mean of each window of the last two axes.", avg_pool<nn::avg_pool2d>},
       {"adaptive_avg_pool1d(input: ArrayLike, output_size: ShapeLike) -> Array",
        "The means of `output_size` nearly equal bins of the last axis.",
        adaptive_pool<nn::adaptive_avg_pool1d>},
       {"adaptive_avg_pool2d(input: ArrayLike, output_size: ShapeLike | "
        "collections.abc.Sequence[int | None]) -> Array",
        "The means of nearly equal bins of the last two axes. A size of None is the input's.",
        adaptive_pool<nn::adaptive_avg_pool2d>}});
}

void define_batch_norm(nb::module_& module) {
  define_functions(
      module,
      {{"batch_norm(input: ArrayLike, running_mean: ArrayLike | None, running_var: ArrayLike | "
        "None, "
        "weight: ArrayLike | None = None, bias: ArrayLike | None = None, training: bool = False, "
        "momentum: float = 0.1, eps: float = 1e-05) -> Array",
        "Standardises each channel along axis 1, then scales and shifts. Training uses the batch's "
        "own statistics and updates the running ones, which must then be variables.",
        batch_norm},
       {"check_batch_norm(axes: int, num_features: int, eps: float, momentum: float | None, dtype: "
        "DTypeLike) -> None",
        "",
        [](const Call& c) -> nb::object {
          nn::check_batch_norm(c.axis(0), c.size(1).pin(),
                               {.eps = c.number(2),
                                .momentum = c.optional_number(3),
                                .dtype = to_dtype(c[4], "BatchNorm")});
          return nb::none();
        }},
       {"run_batch_norm(axes: int, input: ArrayLike, state: tuple[Variable | None, ...], training: "
        "bool, eps: float, momentum: float | None, track_running_stats: bool) -> Array",
        "", run_batch_norm}});
}

}  // namespace

void bind_spatial(nb::module_& module) {
  define_convolutions(module);
  define_pooling(module);
  define_batch_norm(module);
}

}  // namespace steppe::python
