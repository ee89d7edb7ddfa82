#include "steppe/ops/elementwise.h"

#include "define.h"
#include "ir/float_functions.h"
#include "literals.h"

namespace steppe::python {
namespace {

void define_unary(nb::module_& module) {
#define STEPPE_ROW(op, name, doc, ...) {#name "(x: ArrayLike, /) -> Array", doc, Unary{name}},
  define_functions(module, {STEPPE_FLOAT_FUNCTIONS(STEPPE_ROW)});
#undef STEPPE_ROW
  define_functions(
      module,
      {
          {"stop_gradient(x: ArrayLike, /) -> Array",
           "The same value, which differentiation treats as a constant.", Unary{stop_gradient}},
          {"negative(x: ArrayLike, /) -> Array", "`-x`.", Unary{negative}},
          {"abs(x: ArrayLike, /) -> Array", "The magnitude. Its gradient at 0 is 0.", Unary{abs}},
          {"sign(x: ArrayLike, /) -> Array", "-1, 0 or 1.", Unary{sign}},
          {"relu(x: ArrayLike, /) -> Array", "`maximum(x, 0)`, with gradient 0 at 0.", Unary{relu}},
          {"floor(x: ArrayLike, /) -> Array", "Rounds down.", Unary{floor}},
          {"ceil(x: ArrayLike, /) -> Array", "Rounds up.", Unary{ceil}},
          {"round(x: ArrayLike, /) -> Array", "Rounds to the nearest integer, and halves to even.",
           Unary{round}},
          {"square(x: ArrayLike, /) -> Array", "`x * x`.", Unary{square}},
          {"sqrt(x: ArrayLike, /) -> Array", "The square root.", Unary{sqrt}},
          {"rsqrt(x: ArrayLike, /) -> Array", "`1 / sqrt(x)`.", Unary{rsqrt}},
          {"reciprocal(x: ArrayLike, /) -> Array", "`1 / x`, always floating.", Unary{reciprocal}},
          {"log2(x: ArrayLike, /) -> Array", "The logarithm to base 2.", Unary{log2}},
          {"log10(x: ArrayLike, /) -> Array", "The logarithm to base 10.", Unary{log10}},
          {"tan(x: ArrayLike, /) -> Array", "The tangent of an angle in radians.", Unary{tan}},
          {"isnan(x: ArrayLike, /) -> Array", "Where `x` is NaN.", Unary{isnan}},
          {"isinf(x: ArrayLike, /) -> Array", "Where `x` is infinite.", Unary{isinf}},
          {"isfinite(x: ArrayLike, /) -> Array", "Where `x` is neither NaN nor infinite.",
           Unary{isfinite}},
          {"logical_not(x: ArrayLike, /) -> Array", "Where `x` is zero.", Unary{logical_not}},
          {"invert(x: ArrayLike, /) -> Array", "`~x`, of integers or bools.", Unary{invert}},
      });
}

void define_binary(nb::module_& module) {
  define_functions(
      module,
      {
          {"add(a: ArrayLike, b: ArrayLike, /) -> Array", "`a + b`; for bools, or.", Binary{add}},
          {"subtract(a: ArrayLike, b: ArrayLike, /) -> Array", "`a - b`.", Binary{subtract}},
          {"multiply(a: ArrayLike, b: ArrayLike, /) -> Array", "`a * b`; for bools, and.",
           Binary{multiply}},
          {"divide(a: ArrayLike, b: ArrayLike, /) -> Array", "`a / b`, always floating.",
           Binary{divide}},
          {"floor_divide(a: ArrayLike, b: ArrayLike, /) -> Array",
           "`a / b` rounded down. An integer divided by 0 gives 0.", Binary{floor_divide}},
          {"remainder(a: ArrayLike, b: ArrayLike, /) -> Array",
           "What `floor_divide` leaves, with the sign of `b`.", Binary{remainder}},
          {"power(a: ArrayLike, b: ArrayLike, /) -> Array", "`a` to the power `b`.", Binary{power}},
          {"maximum(a: ArrayLike, b: ArrayLike, /) -> Array",
           "The larger of the two; NaN if either is.", Binary{maximum}},
          {"minimum(a: ArrayLike, b: ArrayLike, /) -> Array",
           "The smaller of the two; NaN if either is.", Binary{minimum}},
          {"logaddexp(a: ArrayLike, b: ArrayLike, /) -> Array",
           "`log(exp(a) + exp(b))` without overflow.", Binary{logaddexp}},
          {"equal(a: ArrayLike, b: ArrayLike, /) -> Array", "`a == b`, as bools.", Binary{equal}},
          {"not_equal(a: ArrayLike, b: ArrayLike, /) -> Array", "`a != b`, as bools.",
           Binary{not_equal}},
          {"less(a: ArrayLike, b: ArrayLike, /) -> Array", "`a < b`, as bools.", Binary{less}},
          {"less_equal(a: ArrayLike, b: ArrayLike, /) -> Array", "`a <= b`, as bools.",
           Binary{less_equal}},
          {"greater(a: ArrayLike, b: ArrayLike, /) -> Array", "`a > b`, as bools.",
           Binary{greater}},
          {"greater_equal(a: ArrayLike, b: ArrayLike, /) -> Array", "`a >= b`, as bools.",
           Binary{greater_equal}},
          {"logical_and(a: ArrayLike, b: ArrayLike, /) -> Array", "Where both are nonzero.",
           Binary{logical_and}},
          {"logical_or(a: ArrayLike, b: ArrayLike, /) -> Array", "Where either is nonzero.",
           Binary{logical_or}},
          {"logical_xor(a: ArrayLike, b: ArrayLike, /) -> Array", "Where exactly one is nonzero.",
           Binary{logical_xor}},
          {"bitwise_and(a: ArrayLike, b: ArrayLike, /) -> Array", "`a & b`, of integers or bools.",
           Binary{bitwise_and}},
          {"bitwise_or(a: ArrayLike, b: ArrayLike, /) -> Array", "`a | b`, of integers or bools.",
           Binary{bitwise_or}},
          {"bitwise_xor(a: ArrayLike, b: ArrayLike, /) -> Array", "`a ^ b`, of integers or bools.",
           Binary{bitwise_xor}},
          {"left_shift(a: ArrayLike, b: ArrayLike, /) -> Array", "`a << b`, of integers.",
           Binary{left_shift}},
          {"right_shift(a: ArrayLike, b: ArrayLike, /) -> Array",
           "`a >> b`, of integers; it keeps the sign.", Binary{right_shift}},
      });
}

}  // namespace

void bind_elementwise(nb::module_& module) {
  define_unary(module);
  define_binary(module);
  define_functions(
      module,
      {{"astype(x: ArrayLike, dtype: DTypeLike) -> Array",
        "The values converted to `dtype`. Floats go to integers by dropping the fraction, and "
        "saturate.",
        [](const Call& c) { return to_typed_array(c[0], to_dtype(c[1], c.name), c.name); }},
       {"promote_types(type1: DTypeLike, type2: DTypeLike, /) -> DType",
        "The type in which two types meet. An integer never widens a float.",
        [](const Call& c) {
          return to_python(promote_types(to_dtype(c[0], c.name), to_dtype(c[1], c.name)));
        }},
       {"where(condition: ArrayLike, x: ArrayLike, y: ArrayLike) -> Array",
        "`x` where `condition` is nonzero and `y` elsewhere.",
        [](const Call& c) { return where(c.array(0), c.array(1), c.array(2)); }},
       {"clip(a: ArrayLike, min: ArrayLike | None = None, max: ArrayLike | None = None) -> Array",
        "The values held between two bounds. At a bound, the value has the gradient.",
        [](const Call& c) { return clip(c.array(0), c.optional_array(1), c.optional_array(2)); }},
       {"isclose(a: ArrayLike, b: ArrayLike, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: "
        "bool = False) -> Array",
        "Where `abs(a - b) <= atol + rtol * abs(b)`, or both are the same infinity.",
        [](const Call& c) {
          return isclose(c.array(0), c.array(1), c.number(2), c.number(3), c.flag(4));
        }},
       {"nan_to_num(x: ArrayLike, *, nan: float = 0.0, posinf: float | None = None, neginf: float "
        "| None = None) -> Array",
        "Replaces NaN and the infinities, those by default with the type's extreme finite values.",
        [](const Call& c) {
          return nan_to_num(c.array(0), c.number(1), c.optional_number(2), c.optional_number(3));
        }}});
  define_array_methods({"astype", "clip", "round", "abs", "square", "sqrt", "exp", "log"});
}

}  // namespace steppe::python
