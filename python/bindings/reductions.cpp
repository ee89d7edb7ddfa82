// Reductions and sorting.

#include "define.h"
#include "literals.h"
#include "steppe/ops/elementwise.h"
#include "steppe/ops/reduction.h"
#include "steppe/ops/sorting.h"

namespace steppe::python {
namespace {

using Reduction = Array (*)(const Array&, const Axes&, bool);

template <Reduction kFunction>
Array reduce(const Call& c) {
  return kFunction(c.array(0), c.axes(1), c.flag(2));
}

// NumPy's `dtype`, the third parameter, is the type of both the terms and the result.
Array terms(const Call& c) {
  return c.given(2) ? to_typed_array(c[0], c.dtype(2), c.name) : c.array(0);
}

Array in_dtype(const Call& c, const Array& result) {
  return c.given(2) ? astype(result, to_dtype(c[2], c.name)) : result;
}

template <Reduction kFunction>
Array accumulate(const Call& c) {
  return in_dtype(c, kFunction(terms(c), c.axes(1), c.flag(3)));
}

template <Array (*kFunction)(const Array&, const Axes&, bool, Size)>
Array spread(const Call& c) {
  return in_dtype(c, kFunction(terms(c), c.axes(1), c.flag(4), c.size(3)));
}

template <Array (*kFunction)(const Array&, int, bool)>
Array order(const Call& c) {
  return kFunction(c.array(0), c.axis(1), c.flag(2));
}

nb::object distinct(const Call& c) {
  const Unique found = unique(c.array(0));
  Arrays parts = {found.values};
  if (c.flag(1)) parts.push_back(found.indices);
  if (c.flag(2)) parts.push_back(found.inverse);
  if (c.flag(3)) parts.push_back(found.counts);
  return parts.size() == 1 ? to_python(found.values) : to_tuple(parts);
}

void define_reductions(nb::module_& module) {
  define_functions(
      module,
      {{"sum(a: ArrayLike, axis: AxesLike | None = None, dtype: DTypeLike | None = None, *, "
        "keepdims: bool = False) -> Array",
        "The sum; by default int64 for bools and integers.", accumulate<sum>},
       {"prod(a: ArrayLike, axis: AxesLike | None = None, dtype: DTypeLike | None = None, *, "
        "keepdims: bool = False) -> Array",
        "The product; by default int64 for bools and integers.", accumulate<prod>},
       {"mean(a: ArrayLike, axis: AxesLike | None = None, dtype: DTypeLike | None = None, *, "
        "keepdims: bool = False) -> Array",
        "The average; by default float32 for bools and integers.", accumulate<mean>},
       {"var(a: ArrayLike, axis: AxesLike | None = None, dtype: DTypeLike | None = None, *, ddof: "
        "int = 0, keepdims: bool = False) -> Array",
        "The variance: the sum of squared deviations over `count - ddof`.", spread<var>},
       {"std(a: ArrayLike, axis: AxesLike | None = None, dtype: DTypeLike | None = None, *, ddof: "
        "int = 0, keepdims: bool = False) -> Array",
        "The square root of `var`.", spread<stddev>},
       {"max(a: ArrayLike, axis: AxesLike | None = None, *, keepdims: bool = False) -> Array",
        "The largest element, or NaN if there is one. Ties share the gradient evenly.",
        reduce<max>},
       {"min(a: ArrayLike, axis: AxesLike | None = None, *, keepdims: bool = False) -> Array",
        "The smallest element, or NaN if there is one. Ties share the gradient evenly.",
        reduce<min>},
       {"any(a: ArrayLike, axis: AxesLike | None = None, *, keepdims: bool = False) -> Array",
        "Whether any element is nonzero.", reduce<any>},
       {"all(a: ArrayLike, axis: AxesLike | None = None, *, keepdims: bool = False) -> Array",
        "Whether every element is nonzero.", reduce<all>},
       {"logsumexp(a: ArrayLike, axis: AxesLike | None = None, *, keepdims: bool = False) -> Array",
        "`log(sum(exp(a)))` without overflow.", reduce<logsumexp>},
       {"argmax(a: ArrayLike, axis: AxesLike | None = None, *, keepdims: bool = False) -> Array",
        "The position of the first largest element or NaN.", reduce<argmax>},
       {"argmin(a: ArrayLike, axis: AxesLike | None = None, *, keepdims: bool = False) -> Array",
        "The position of the first smallest element or NaN.", reduce<argmin>},
       {"cumsum(a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None) -> Array",
        "Running sums along `axis`; by default, of the flattened array.",
        [](const Call& c) { return in_dtype(c, cumsum(terms(c), c.optional_axis(1))); }},
       {"allclose(a: ArrayLike, b: ArrayLike, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: "
        "bool = False) -> Array",
        "Whether `isclose` holds everywhere, as a bool scalar.",
        [](const Call& c) {
          return allclose(c.array(0), c.array(1), c.number(2), c.number(3), c.flag(4));
        }},
       {"array_equal(a: ArrayLike, b: ArrayLike, equal_nan: bool = False) -> Array",
        "Whether shapes and elements are equal, as a bool scalar.",
        [](const Call& c) { return array_equal(c.array(0), c.array(1), c.flag(2)); }}});
  define_array_methods({"sum", "prod", "mean", "var", "std", "max", "min", "any", "all",
                        "logsumexp", "argmax", "argmin", "cumsum"});
}

void define_sorting(nb::module_& module) {
  define_functions(
      module,
      {{"sort(a: ArrayLike, axis: int = -1, *, descending: bool = False) -> Array",
        "The elements in order along `axis`. It is stable, and NaN counts as the largest value.",
        order<sort>},
       {"argsort(a: ArrayLike, axis: int = -1, *, descending: bool = False) -> Array",
        "The positions that stably put `axis` in order.", order<argsort>},
       {"top_k(a: ArrayLike, k: int, axis: int = -1) -> tuple[Array, Array]",
        "The `k` largest elements along `axis`, largest first, and their positions.",
        [](const Call& c) {
          const TopK top = top_k(c.array(0), c.size(1), c.axis(2));
          return to_tuple({top.values, top.indices});
        }},
       {"unique(a: ArrayLike, return_index: bool = False, return_inverse: bool = False, "
        "return_counts: bool = False) -> typing.Any",
        "The distinct elements in ascending order, alone or in a tuple with what else is asked "
        "for.\nNot under `jit` or `vmap`.",
        distinct}});
  define_array_methods({"argsort"});
}

}  // namespace

void bind_reductions(nb::module_& module) {
  define_reductions(module);
  define_sorting(module);
}

}  // namespace steppe::python
