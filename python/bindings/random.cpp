#include "steppe/random/random.h"

#include "base/fail.h"
#include "define.h"
#include "literals.h"
#include "steppe/random/hash.h"

namespace steppe::python {
namespace {

std::optional<Shape> optional_shape(const Call& c, size_t i) {
  return c.given(i) ? std::optional(c.shape(i)) : std::nullopt;
}

DType floating_type(const Call& c, size_t i) { return c.dtype(i).value_or(float32); }

/// A distribution's parameter. By the habit of `jax.random` or `torch.randn`, a tuple is a shape.
Array parameter(const Call& c, size_t i, DType dtype) {
  if (PyTuple_Check(c[i].ptr())) {
    fail<TypeError>(c.name, "'{}' cannot be a tuple; for a shape, write size={}", c.parameters[i],
                    to_text(nb::repr(c[i])));
  }
  return to_array_beside(c[i], dtype, c.name);
}

bool is_float(nb::handle object, double value) {
  return PyFloat_CheckExact(object.ptr()) && PyFloat_AS_DOUBLE(object.ptr()) == value;
}

/// `kStandard`, if there is one, draws the same for parameters 0 and 1 without making them arrays.
template <Array (*kDraw)(const Array&, const Array&, const std::optional<Shape>&, DType),
          Array (*kStandard)(const Shape&, DType) = nullptr>
Array draw_with_two_parameters(const Call& c) {
  const DType dtype = floating_type(c, 3);
  if constexpr (kStandard != nullptr) {
    if (is_float(c[0], 0) && is_float(c[1], 1))
      return kStandard(optional_shape(c, 2).value_or(Shape{}), dtype);
  }
  const Array first = parameter(c, 0, dtype);
  return kDraw(first, parameter(c, 1, dtype), optional_shape(c, 2), dtype);
}

uint64_t to_seed(nb::handle number, std::string_view operation) {
  if (PyIndex_Check(number.ptr()) == 0) {
    fail<TypeError>(operation, "a seed must be an int, not {}", to_text(nb::repr(number)));
  }
  const uint64_t value = PyLong_AsUnsignedLongLong(checked(PyNumber_Index(number.ptr())).ptr());
  if (PyErr_Occurred() != nullptr) {
    PyErr_Clear();
    fail(operation, "a seed must be from 0 to 2**64 - 1: {}", to_text(nb::repr(number)));
  }
  return value;
}

nb::object set_state(const Call& c) {
  if (!is_sequence(c[0]) || nb::len(c[0]) != 2) c.reject(0, "a pair from get_state");
  random::set_state({to_seed(c[0][0], c.name), to_size(c[0][1], c.name).pin()});
  return nb::none();
}

Array randint(const Call& c) {
  const Size low = c.given(1) ? c.size(0) : 0;
  const Size high = c.size(c.given(1) ? 1 : 0);
  return random::randint(low, high, optional_shape(c, 2).value_or(Shape{}),
                         c.dtype(3).value_or(int64));
}

Array permutation(const Call& c) {
  const bool is_count = PyLong_Check(c[0].ptr()) || is_size(c[0]) || is_numpy_scalar(c[0]);
  return is_count ? random::permutation(c.size(0)) : random::permutation(c.array(0), c.axis(1));
}

void define_stream(nb::module_& module) {
  define_functions(
      module,
      {{"seed(seed: int) -> None",
        "Restarts the stream. Until the first call, the seed comes from the operating system.",
        [](const Call& c) -> nb::object {
          random::seed(to_seed(c[0], c.name));
          return nb::none();
        }},
       {"get_state() -> tuple[int, int]", "The seed, and the number of draws since it was set.",
        [](const Call& /*c*/) -> nb::object {
          const random::State state = random::get_state();
          return nb::make_tuple(state.seed, state.counter);
        }},
       {"set_state(state: tuple[int, int]) -> None", "Goes back to a state from `get_state`.",
        set_state},
       {"threefry(key: ArrayLike, counter: ArrayLike) -> Array",
        "The hash behind every draw, of int64 arrays, with each first word in the high half.",
        [](const Call& c) { return random::threefry(c.array(0), c.array(1)); }}});
}

void define_draws(nb::module_& module) {
  define_functions(
      module,
      {{"uniform(low: ArrayLike = 0.0, high: ArrayLike = 1.0, size: ShapeLike | None = None, "
        "dtype: DTypeLike | None = None, *, device: str | None = None) -> Array",
        "Uniform between `low` and `high`.",
        draw_with_two_parameters<random::uniform, random::uniform>},
       {"normal(loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: ShapeLike | None = None, "
        "dtype: DTypeLike | None = None, *, device: str | None = None) -> Array",
        "Normal with mean `loc` and standard deviation `scale`.",
        draw_with_two_parameters<random::normal, random::normal>},
       {"gumbel(loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: ShapeLike | None = None, "
        "dtype: DTypeLike | None = None, *, device: str | None = None) -> Array",
        "Gumbel with mode `loc`.", draw_with_two_parameters<random::gumbel>},
       {"exponential(scale: ArrayLike = 1.0, size: ShapeLike | None = None, dtype: DTypeLike | "
        "None = None, *, device: str | None = None) -> Array",
        "Exponential with mean `scale`.",
        [](const Call& c) {
          const DType dtype = floating_type(c, 2);
          return random::exponential(parameter(c, 0, dtype), optional_shape(c, 1), dtype);
        }},
       {"truncated_normal(lower: float, upper: float, size: ShapeLike | None = None, dtype: "
        "DTypeLike | None = None, *, device: str | None = None) -> Array",
        "Standard normal, given that it is between `lower` and `upper`.",
        [](const Call& c) {
          return random::truncated_normal(c.number(0), c.number(1),
                                          optional_shape(c, 2).value_or(Shape{}),
                                          floating_type(c, 3));
        }},
       {"bernoulli(p: ArrayLike = 0.5, size: ShapeLike | None = None, *, device: str | None = "
        "None) -> Array",
        "True with probability `p`.",
        [](const Call& c) {
          return random::bernoulli(parameter(c, 0, float32), optional_shape(c, 1));
        }},
       {"randint(low: int, high: int | None = None, size: ShapeLike | None = None, dtype: "
        "DTypeLike | None = None, *, device: str | None = None) -> Array",
        "Integers from `low` up to, but not including, `high`; with one bound, from 0.", randint},
       {"permutation(x: ArrayLike, axis: int = 0, *, device: str | None = None) -> Array",
        "An array in random order along `axis`; for an int, the integers below it.", permutation},
       {"categorical(logits: ArrayLike, axis: int = -1, size: ShapeLike | None = None, *, device: "
        "str | None = None) -> Array",
        "Positions along `axis`, with probabilities `softmax(logits)`.", [](const Call& c) {
          return random::categorical(c.array(0), c.axis(1), optional_shape(c, 2));
        }}});
}

}  // namespace

void bind_random(nb::module_& module) {
  define_stream(module);
  define_draws(module);
}

}  // namespace steppe::python
