// Products, diagonals and triangular solves.

#include "steppe/ops/linalg.h"
#include "define.h"

namespace steppe::python {
namespace {

void define_products(nb::module_& module) {
  define_functions(
      module,
      {{"matmul(a: ArrayLike, b: ArrayLike, /) -> Array",
        "The matrix product. Leading axes broadcast; a vector is a row on the left, a column on "
        "the right.",
        Binary{matmul}},
       {"dot(a: ArrayLike, b: ArrayLike) -> Array",
        "Contracts the last axis of `a` with the second-to-last, or only, axis of `b`.",
        Binary{dot}},
       {"outer(a: ArrayLike, b: ArrayLike) -> Array",
        "The matrix of products of each element of `a` with each of `b`.", Binary{outer}},
       {"einsum(subscripts: str, /, *operands: ArrayLike) -> Array",
        "A sum of products, such as `'bij,bjk->bik'`. It contracts from left to right.",
        [](const Call& c) {
          Arrays operands;
          for (PyObject* operand : c.rest) operands.push_back(to_array(operand, c.name));
          return einsum(c.text(0), operands);
        }},
       {"diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array",
        "The elements `[i, i + offset]` of two axes, which give way to one last axis.",
        [](const Call& c) { return diagonal(c.array(0), c.size(1), c.axis(2), c.axis(3)); }},
       {"diag(v: ArrayLike, k: int = 0) -> Array",
        "Diagonal `k` of a matrix, or the matrix that has a vector as diagonal `k`.",
        [](const Call& c) { return diag(c.array(0), c.size(1)); }},
       {"trace(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array",
        "The sum along a diagonal.",
        [](const Call& c) { return trace(c.array(0), c.size(1), c.axis(2), c.axis(3)); }}});
  define_array_methods({"dot", "diagonal", "trace"});
}

Array solve_with_factor(const Call& c) {
  if (!PyTuple_Check(c[0].ptr()) || nb::len(c[0]) != 2) c.reject(0, "a pair (factor, lower)");
  const bool lower = nb::cast<bool>(nb::bool_(nb::object(c[0][1])));
  return cho_solve(to_array(c[0][0], c.name), c.array(1), lower);
}

void define_solves(nb::module_& module) {
  define_functions(
      module,
      {{"cholesky(a: ArrayLike, /, *, upper: bool = False) -> Array",
        "The lower triangular `L` for which `L @ L.T` is `a`, of which only the lower triangle is "
        "read; with `upper`, the same for the upper one. NaN if `a` is not positive definite.",
        [](const Call& c) { return cholesky(c.array(0), c.flag(1)); }},
       {"solve_triangular(a: ArrayLike, b: ArrayLike, *, lower: bool = False) -> Array",
        "The `x` for which `a @ x` is `b`, reading only one triangle of `a`. Leading axes "
        "broadcast, and `b` is a vector only if it has one axis.",
        [](const Call& c) { return solve_triangular(c.array(0), c.array(1), c.flag(2)); }},
       {"cho_solve(c_and_lower: tuple[ArrayLike, bool], b: ArrayLike) -> Array",
        "The `x` for which `a @ x` is `b`, given the Cholesky factor of `a` and whether it is the "
        "lower one.",
        solve_with_factor}});
}

}  // namespace

void bind_linalg(nb::module_& module) {
  define_products(module);
  define_solves(module);
}

}  // namespace steppe::python
