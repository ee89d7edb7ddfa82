// Cholesky factors and triangular solves, with their rules.

#include "ops/primitives.h"
#include "ops/promotion.h"
#include "steppe/ops/creation.h"
#include "steppe/ops/elementwise.h"
#include "steppe/ops/linalg.h"

namespace steppe {
namespace {

using primitive::transposed;

Array solve(const Array& matrix, const Array& right, bool lower) {
  return apply({Op::SolveTriangular, right.dtype(), right.shape(), {lower ? 1 : 0}},
               operands(matrix, right));
}

/// One matrix against a batch: the batch becomes more columns, and so runs as large products.
Array solve_as_columns(const Array& matrix, const Array& right, bool lower) {
  const int rows = right.ndim() - 2;
  const Array moved = primitive::move_axis(right, rows, 0);
  const Shape flat{moved.shape(0), product(sizes_from(moved.shape(), 1))};
  const Array solved = solve(matrix, primitive::reshape(moved, flat), lower);
  return primitive::move_axis(primitive::reshape(solved, moved.shape()), 0, rows);
}

/// The lower triangle, with half of the diagonal.
Array lower_half(const Array& x) {
  const Shape square = sizes_from(x.shape(), x.ndim() - 2);
  const Array rows = primitive::positions_along(square, 0);
  const Array columns = primitive::positions_along(square, 1);
  return where(rows > columns, x, where(rows == columns, x * 0.5, 0));
}

// Murray, "Differentiation of the Cholesky decomposition", in terms of the upper factor.
Cotangent cholesky_derivative(const Backward& backward, int /*operand*/) {
  const Array& upper = backward.result;
  const Array inner = lower_half(matmul(upper, transposed(triu(backward.cotangent))));
  const Array whole = solve(upper, transposed(solve(upper, inner, false)), false);
  return lower_half(whole + transposed(whole));
}

Cotangent solve_derivative(const Backward& backward, int operand) {
  const bool lower = backward.operation.param<bool>(0);
  const Array to_right = solve(transposed(backward.operands[0].value), backward.cotangent, !lower);
  if (operand == 1) return to_right;
  const Array whole = matmul(-to_right, transposed(backward.result));
  return lower ? tril(whole) : triu(whole);
}

Array solve_batch(const Batching& batching) {
  const bool lower = batching.operation.param<bool>(0);
  const Array right = primitive::with_batch_axis(batching, 1);
  if (batching.operands[0].ndim() == 2) return solve_as_columns(batching.operands[0], right, lower);
  return solve(primitive::with_batch_axis(batching, 0), right, lower);
}

void check_square(std::string_view name, const Array& a) {
  if (a.ndim() < 2 || a.shape(-1) != a.shape(-2)) {
    fail(name, "the last two axes must make a square matrix: {}", a.shape());
  }
}

}  // namespace

const Rules primitive::kCholeskyRules = {Saves::Result, cholesky_derivative,
                                         batch_by_shifting_axes};
const Rules primitive::kSolveTriangularRules = {Saves::Both, solve_derivative, solve_batch};

Array cholesky(const Array& a, bool upper) {
  check_square("cholesky", a);
  const Array matrix = primitive::cast(upper ? transposed(a) : a, working_float(a.dtype()));
  const Array factor = apply({Op::Cholesky, matrix.dtype(), matrix.shape()}, operands(matrix));
  return primitive::cast(upper ? factor : transposed(factor), floating_type(a.dtype()));
}

Array solve_triangular(const Array& a, const Array& b, bool lower) {
  constexpr std::string_view kName = "solve_triangular";
  check_square(kName, a);
  if (b.ndim() == 0 || b.shape(b.ndim() == 1 ? 0 : -2) != a.shape(-1)) {
    fail(kName, "b must have a row for each of the matrix's: {} and {}", a.shape(), b.shape());
  }
  const DType dtype = floating_type(promote_types(a.dtype(), b.dtype()));
  const Array matrix = primitive::cast(a, working_type(dtype));
  Array x = primitive::cast(b, working_type(dtype));
  if (b.ndim() == 1) x = primitive::reshape(x, {b.shape(0), 1});
  if (a.ndim() == 2) {
    x = solve_as_columns(matrix, x, lower);
  } else {
    const Shape batch = broadcast_shapes(kName, leading_sizes(a, 2), leading_sizes(x, 2));
    const auto stretched = [&](const Array& y) {
      return checked_broadcast(kName, y, joined(batch, {y.shape(-2), y.shape(-1)}));
    };
    x = solve(stretched(matrix), stretched(x), lower);
  }
  if (b.ndim() == 1) x = primitive::reshape(x, leading_sizes(x, 1));
  return primitive::cast(x, dtype);
}

Array cho_solve(const Array& factor, const Array& b, bool lower) {
  check_square("cho_solve", factor);
  if (b.ndim() == 1 && factor.ndim() > 2) {
    const Array x = cho_solve(factor, primitive::reshape(b, {b.shape(0), 1}), lower);
    return primitive::reshape(x, leading_sizes(x, 1));
  }
  const Array low = lower ? factor : transposed(factor);
  return solve_triangular(transposed(low), solve_triangular(low, b, true), false);
}

}  // namespace steppe
