// `steppe.nn.functional`, `steppe.nn.init`, and what Python's modules share with those of C++.

#include "base/fail.h"
#include "define.h"
#include "device.h"
#include "foreign.h"
#include "literals.h"
#include "nn/initial_values.h"
#include "steppe/nn/functional.h"
#include "steppe/nn/init.h"
#include "steppe/nn/losses.h"
#include "steppe/nn/module.h"

namespace steppe::python {
namespace {

std::optional<int64_t> optional_integer(const Call& c, size_t i) {
  return c.given(i) ? std::optional(c.size(i).pin()) : std::nullopt;
}

/// The position of a string argument among `choices`, which are in the order of `Enum`.
template <class Enum>
Enum choice(const Call& c, size_t i, std::initializer_list<std::string_view> choices) {
  const auto found = std::ranges::find(choices, c.text(i));
  if (found != choices.end()) return static_cast<Enum>(found - choices.begin());
  std::string names;
  for (const std::string_view name : choices) {
    names += fmt::format("{}'{}'", names.empty() ? "" : ", ", name);
  }
  fail(c.name, "'{}' must be one of {}: '{}'", c.parameters[i], names, c.text(i));
}

nn::Reduction reduction(const Call& c, size_t i) {
  return choice<nn::Reduction>(c, i, {"none", "mean", "sum", "batchmean"});
}

nn::ClassLossOptions class_options(const Call& c) {
  return {c.optional_array(2), c.size(3).pin(), reduction(c, 4),
          c.parameters.size() > 5 ? c.number(5) : 0};
}

void define_layers(nb::module_& module) {
  define_functions(
      module,
      {{"linear(input: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None) -> Array",
        "`input @ weight.T + bias`, in the weight's type.",
        [](const Call& c) { return nn::linear(c.array(0), c.array(1), c.optional_array(2)); }},
       {"embedding(input: ArrayLike, weight: ArrayLike, padding_idx: int | None = None) -> Array",
        "The rows of `weight` at the ids in `input`. Row `padding_idx` gets no gradient.",
        [](const Call& c) {
          return nn::embedding(c.array(0), c.array(1), optional_integer(c, 2));
        }},
       {"layer_norm(input: ArrayLike, normalized_shape: ShapeLike, weight: ArrayLike | None = "
        "None, bias: ArrayLike | None = None, eps: float = 1e-05) -> Array",
        "Standardises over the last axes, then scales and shifts.",
        [](const Call& c) {
          return nn::layer_norm(c.array(0), c.shape(1), c.optional_array(2), c.optional_array(3),
                                c.number(4));
        }},
       {"rms_norm(input: ArrayLike, normalized_shape: ShapeLike, weight: ArrayLike | None = None, "
        "eps: float | None = None) -> Array",
        "Divides by the root of the mean square over the last axes, then scales.",
        [](const Call& c) {
          return nn::rms_norm(c.array(0), c.shape(1), c.optional_array(2), c.optional_number(3));
        }},
       {"dropout(input: ArrayLike, p: float = 0.5, training: bool = True) -> Array",
        "While training, zeroes each element with probability `p` and divides the rest by `1 - p`.",
        [](const Call& c) { return nn::dropout(c.array(0), c.number(1), c.flag(2)); }}});
}

void define_activations(nb::module_& module) {
  define_functions(
      module,
      {{"leaky_relu(input: ArrayLike, negative_slope: float = 0.01) -> Array",
        "`input` where it is positive, and `negative_slope * input` elsewhere.",
        [](const Call& c) { return nn::leaky_relu(c.array(0), c.number(1)); }},
       {"elu(input: ArrayLike, alpha: float = 1.0) -> Array",
        "`input` where it is positive, and `alpha * expm1(input)` elsewhere.",
        [](const Call& c) { return nn::elu(c.array(0), c.number(1)); }},
       {"gelu(input: ArrayLike, approximate: str = 'none') -> Array",
        "`input` times the normal distribution function, or with 'tanh' an approximation of it.",
        [](const Call& c) {
          return nn::gelu(c.array(0), choice<nn::GeluForm>(c, 1, {"none", "tanh"}));
        }},
       {"silu(input: ArrayLike) -> Array", "`input * sigmoid(input)`.", nn::silu},
       {"mish(input: ArrayLike) -> Array", "`input * tanh(softplus(input))`.", nn::mish},
       {"softplus(input: ArrayLike, beta: float = 1.0, threshold: float = 20.0) -> Array",
        "`log(1 + exp(beta * input)) / beta`, or `input` where `beta * input > threshold`.",
        [](const Call& c) { return nn::softplus(c.array(0), c.number(1), c.number(2)); }},
       {"logsigmoid(input: ArrayLike) -> Array", "`log(sigmoid(input))` without overflow.",
        nn::logsigmoid},
       {"softmax(input: ArrayLike, dim: int = -1) -> Array",
        "`exp(input)` scaled to sum to 1 along `dim`.",
        [](const Call& c) { return nn::softmax(c.array(0), c.axis(1)); }},
       {"log_softmax(input: ArrayLike, dim: int = -1) -> Array",
        "`log(softmax(input))` without overflow.",
        [](const Call& c) { return nn::log_softmax(c.array(0), c.axis(1)); }}});
}

void define_losses(nb::module_& module) {
  define_functions(
      module,
      {{"mse_loss(input: ArrayLike, target: ArrayLike, *, reduction: str = 'mean') -> Array",
        "The squared error.",
        [](const Call& c) { return nn::mse_loss(c.array(0), c.array(1), reduction(c, 2)); }},
       {"l1_loss(input: ArrayLike, target: ArrayLike, *, reduction: str = 'mean') -> Array",
        "The absolute error.",
        [](const Call& c) { return nn::l1_loss(c.array(0), c.array(1), reduction(c, 2)); }},
       {"smooth_l1_loss(input: ArrayLike, target: ArrayLike, *, reduction: str = 'mean', beta: "
        "float = 1.0) -> Array",
        "The absolute error, rounded off to a parabola below `beta`.",
        [](const Call& c) {
          return nn::smooth_l1_loss(c.array(0), c.array(1), reduction(c, 2), c.number(3));
        }},
       {"huber_loss(input: ArrayLike, target: ArrayLike, reduction: str = 'mean', delta: float = "
        "1.0) -> Array",
        "Half the squared error up to `delta`, and linear beyond.",
        [](const Call& c) {
          return nn::huber_loss(c.array(0), c.array(1), reduction(c, 2), c.number(3));
        }},
       {"cross_entropy(input: ArrayLike, target: ArrayLike, weight: ArrayLike | None = None, *, "
        "ignore_index: int = -100, reduction: str = 'mean', label_smoothing: float = 0.0) -> Array",
        "The loss of logits, with classes along axis 1, against class ids or probabilities.",
        [](const Call& c) { return nn::cross_entropy(c.array(0), c.array(1), class_options(c)); }},
       {"nll_loss(input: ArrayLike, target: ArrayLike, weight: ArrayLike | None = None, *, "
        "ignore_index: int = -100, reduction: str = 'mean') -> Array",
        "The loss of log probabilities, with classes along axis 1, against class ids.",
        [](const Call& c) { return nn::nll_loss(c.array(0), c.array(1), class_options(c)); }},
       {"binary_cross_entropy(input: ArrayLike, target: ArrayLike, weight: ArrayLike | None = "
        "None, *, reduction: str = 'mean') -> Array",
        "The loss of probabilities, whose logarithms are held above -100.",
        [](const Call& c) {
          return nn::binary_cross_entropy(c.array(0), c.array(1), c.optional_array(2),
                                          reduction(c, 3));
        }},
       {"binary_cross_entropy_with_logits(input: ArrayLike, target: ArrayLike, weight: ArrayLike | "
        "None = None, *, reduction: str = 'mean', pos_weight: ArrayLike | None = None) -> Array",
        "`binary_cross_entropy` of `sigmoid(input)`, without overflow.",
        [](const Call& c) {
          return nn::binary_cross_entropy_with_logits(c.array(0), c.array(1), c.optional_array(2),
                                                      reduction(c, 3), c.optional_array(4));
        }},
       {"kl_div(input: ArrayLike, target: ArrayLike, *, reduction: str = 'mean', log_target: bool "
        "= False) -> Array",
        "`target * (log(target) - input)`. The divergence itself is reduction 'batchmean'.",
        [](const Call& c) {
          return nn::kl_div(c.array(0), c.array(1), reduction(c, 2), c.flag(3));
        }}});
}

/// Calls an initialiser with the first argument and those after it, and returns the first.
template <class... Parameters, class... Arguments>
nb::object fill(const Call& c, void (*initialiser)(const Variable&, Parameters...),
                Arguments... arguments) {
  initialiser(to_variable(c[0], c.name), arguments...);
  return nb::borrow(c[0]);
}

template <void (*kInitialiser)(const Variable&, double, nn::init::Fan, std::string_view)>
nb::object kaiming(const Call& c) {
  return fill(c, kInitialiser, c.number(1), choice<nn::init::Fan>(c, 2, {"fan_in", "fan_out"}),
              c.text(3));
}

void define_initialisers(nb::module_& module) {
  namespace init = nn::init;
  define_functions(
      module,
      {{"calculate_gain(nonlinearity: str, param: float | None = None) -> float",
        "The factor that keeps the variance of activations steady through a nonlinearity.",
        [](const Call& c) -> nb::object {
          return nb::float_(init::calculate_gain(c.text(0), c.optional_number(1)));
        }},
       {"constant_(tensor: Variable, val: float) -> Variable", "Fills with `val`.",
        [](const Call& c) { return fill(c, init::constant_, c.number(1)); }},
       {"zeros_(tensor: Variable) -> Variable", "Fills with 0.",
        [](const Call& c) { return fill(c, init::zeros_); }},
       {"ones_(tensor: Variable) -> Variable", "Fills with 1.",
        [](const Call& c) { return fill(c, init::ones_); }},
       {"eye_(tensor: Variable) -> Variable", "Fills with the identity matrix.",
        [](const Call& c) { return fill(c, init::eye_); }},
       {"uniform_(tensor: Variable, a: float = 0.0, b: float = 1.0) -> Variable",
        "Fills with uniform draws between `a` and `b`.",
        [](const Call& c) { return fill(c, init::uniform_, c.number(1), c.number(2)); }},
       {"normal_(tensor: Variable, mean: float = 0.0, std: float = 1.0) -> Variable",
        "Fills with normal draws.",
        [](const Call& c) { return fill(c, init::normal_, c.number(1), c.number(2)); }},
       {"trunc_normal_(tensor: Variable, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: "
        "float = 2.0) -> Variable",
        "Fills with normal draws, given that they are between `a` and `b`.",
        [](const Call& c) {
          return fill(c, init::trunc_normal_, c.number(1), c.number(2), c.number(3), c.number(4));
        }},
       {"xavier_uniform_(tensor: Variable, gain: float = 1.0) -> Variable",
        "Fills with uniform draws of deviation `gain * sqrt(2 / (fan_in + fan_out))`.",
        [](const Call& c) { return fill(c, init::xavier_uniform_, c.number(1)); }},
       {"xavier_normal_(tensor: Variable, gain: float = 1.0) -> Variable",
        "Fills with normal draws of deviation `gain * sqrt(2 / (fan_in + fan_out))`.",
        [](const Call& c) { return fill(c, init::xavier_normal_, c.number(1)); }},
       {"kaiming_uniform_(tensor: Variable, a: float = 0.0, mode: str = 'fan_in', nonlinearity: "
        "str = 'leaky_relu') -> Variable",
        "Fills with uniform draws of deviation `gain / sqrt(fan)`.",
        kaiming<init::kaiming_uniform_>},
       {"kaiming_normal_(tensor: Variable, a: float = 0.0, mode: str = 'fan_in', nonlinearity: str "
        "= 'leaky_relu') -> Variable",
        "Fills with normal draws of deviation `gain / sqrt(fan)`.", kaiming<init::kaiming_normal_>},
       {"orthogonal_(tensor: Variable, gain: float = 1.0) -> Variable",
        "Makes the rows, or the columns if those are fewer, orthogonal and of length `gain`.",
        [](const Call& c) { return fill(c, init::orthogonal_, c.number(1)); }}});
}

nb::object load_variables(const Call& c) {
  constexpr std::string_view kName = "load_state_dict";
  nn::NamedVariables variables;
  for (const auto [name, variable] : nb::cast<nb::dict>(c[0])) {
    variables.emplace_back(to_text(name), to_variable(variable, kName));
  }
  nn::StateDict state;
  for (const auto [name, value] : nb::cast<nb::dict>(c[1])) {
    // What no variable takes is only named, so it need not be an array.
    const nb::object variable = c[0].attr("get")(name);
    state.emplace(to_text(name),
                  variable.is_none()
                      ? Array()
                      : unshared(to_array_beside(value, held_variable(variable).dtype(), kName)));
  }
  const nn::IncompatibleKeys keys = nn::load_state_dict(variables, state, c.flag(2));
  return nb::make_tuple(to_strs(keys.missing), to_strs(keys.unexpected));
}

nb::object convert_variables(const Call& c) {
  const Targets targets = to_targets(c);
  Variables variables;
  for (const nb::handle item : c[0]) variables.push_back(to_variable(item, "to"));
  if (targets.dtype) nn::convert_floating(variables, *targets.dtype);
  if (targets.device) nn::move_variables(variables, *targets.device);
  return nb::none();
}

void define_module_support(nb::module_& module) {
  define_functions(
      module,
      {{"initial_linear(shape: ShapeLike, in_features: int, dtype: DTypeLike) -> Array", "",
        [](const Call& c) {
          Shape shape = c.shape(0);
          for (Size& size : shape) size = size.pin();
          return nn::initial_linear(shape, c.size(1).pin(), to_dtype(c[2], "Linear"));
        }},
       {"initial_embedding(rows: int, columns: int, padding_idx: int | None, dtype: DTypeLike) -> "
        "Array",
        "",
        [](const Call& c) {
          return nn::initial_embedding(c.size(0).pin(), c.size(1).pin(), optional_integer(c, 2),
                                       to_dtype(c[3], "Embedding"));
        }},
       {"load_variables(variables: dict[str, Variable], state: dict[str, typing.Any], strict: "
        "bool) -> tuple[list[str], list[str]]",
        "", load_variables},
       {"convert_variables(variables: list[Variable], *targets: DTypeLike, device: str | None = "
        "None, dtype: DTypeLike | None = None) -> None",
        "", convert_variables}});
}

}  // namespace

void bind_nn(nb::module_& module) {
  define_layers(module);
  define_activations(module);
  define_losses(module);
  define_initialisers(module);
  define_module_support(module);
}

}  // namespace steppe::python
