// Matrix products and their rules.

#include "ops/primitives.h"
#include "ops/promotion.h"
#include "steppe/ops/elementwise.h"
#include "steppe/ops/linalg.h"
#include "steppe/ops/manipulation.h"

namespace steppe {
namespace {

using primitive::transposed;

/// Multiplies every row of `a`, whatever its rank, by one matrix. As a single product this runs
/// faster, and so does the matrix's gradient, which needs no sum over the leading axes.
Array rows_times_matrix(const Array& a, const Array& matrix, DType dtype) {
  const Array rows = primitive::reshape(a, {product(leading_sizes(a, 1)), a.shape(-1)});
  return primitive::matmul(rows, matrix, dtype);
}

Cotangent matmul_derivative(const Backward& backward, int operand) {
  const Array& other = backward.operands[1 - operand].value;
  const SavedOperand& target = backward.operands[operand];
  // A product of halves was rounded to a half, so its cotangent is one, which tensor cores need.
  const bool narrows = is_half(target.dtype) && other.dtype() == target.dtype &&
                       backward.cotangent.device() != Device::Cpu;
  const Array g = narrows ? primitive::cast(backward.cotangent, target.dtype) : backward.cotangent;
  const auto times = [&](const Array& left, const Array& right) {
    return primitive::cast(primitive::matmul(left, right, backward.cotangent.dtype()),
                           target.dtype);
  };
  if (!target.transposed) {
    return operand == 0 ? times(g, transposed(other)) : times(transposed(other), g);
  }
  // The operand's own Transpose then undoes this one, and leaves a row-major gradient.
  return transposed(operand == 0 ? times(other, transposed(g)) : times(transposed(g), other));
}

Array matmul_batch(const Batching& batching) {
  const Array& a = batching.operands[0];
  const Array& b = batching.operands[1];
  const DType dtype = batching.operation.dtype;
  const Shape shape = joined({batching.size}, batching.operation.shape);
  if (b.ndim() == 2) return primitive::reshape(rows_times_matrix(a, b, dtype), shape);
  if (a.ndim() == 2 && provably_equal(b.shape(-1), 1)) {
    // One matrix times a column for each example: the columns are the rows of a single product.
    const Array rows = primitive::reshape(b, leading_sizes(b, 1));
    return primitive::reshape(primitive::matmul(rows, transposed(a), dtype), shape);
  }
  return primitive::matmul(primitive::with_batch_axis(batching, 0),
                           primitive::with_batch_axis(batching, 1), dtype);
}

void check_inner_sizes(std::string_view name, const Array& a, const Array& b) {
  if (a.shape(-1) != b.shape(b.ndim() == 1 ? 0 : -2)) {
    fail(name, "inner sizes differ: {} and {}", a.shape(), b.shape());
  }
}

}  // namespace

Array primitive::matmul(const Array& a, const Array& b, DType dtype) {
  const Operation operation{Op::Matmul, dtype, joined(leading_sizes(a, 1), {b.shape(-1)})};
  check_extent("matmul", operation.shape);
  const auto operand = [&](const Array& x) { return is_floating(x.dtype()) ? x : cast(x, dtype); };
  return apply(operation, operands(operand(a), operand(b)));
}

const Rules primitive::kMatmulRules = {Saves::Operands, matmul_derivative, matmul_batch};

Array matmul(const Array& a, const Array& b) {
  if (a.ndim() == 0 || b.ndim() == 0) {
    fail("matmul", "each operand needs an axis: {} and {}; to scale, use *", a.shape(), b.shape());
  }
  check_inner_sizes("matmul", a, b);
  const DType dtype = promote_types(a.dtype(), b.dtype());
  const DType working = summing_type(dtype);

  if (b.ndim() <= 2) {
    const Array matrix = b.ndim() == 1 ? primitive::reshape(b, {b.shape(0), 1}) : b;
    const Shape shape = joined(leading_sizes(a, 1), sizes_from(b.shape(), 1));
    // The cast comes last, where it fuses with what follows.
    return primitive::cast(primitive::reshape(rows_times_matrix(a, matrix, working), shape), dtype);
  }
  const Array left = a.ndim() == 1 ? primitive::reshape(a, {1, a.shape(0)}) : a;
  Shape shape = leading_sizes(left, 2);
  try {
    shape = broadcast_shapes("matmul", shape, leading_sizes(b, 2));
  } catch (const ValueError&) {
    fail("matmul", "leading sizes do not broadcast: {} and {}", a.shape(), b.shape());
  }
  const auto stretched = [&](const Array& x) {
    return checked_broadcast("matmul", x, joined(shape, {x.shape(-2), x.shape(-1)}));
  };
  const Array result =
      primitive::cast(primitive::matmul(stretched(left), stretched(b), working), dtype);
  return a.ndim() == 1 ? primitive::reshape(result, joined(shape, {b.shape(-1)})) : result;
}

Array dot(const Array& a, const Array& b) {
  if (a.ndim() == 0 || b.ndim() == 0) return strong(a * b);
  check_inner_sizes("dot", a, b);
  if (b.ndim() <= 2) return matmul(a, b);
  const Array columns = primitive::move_axis(b, b.ndim() - 2, 0);
  const Shape shape = joined(leading_sizes(a, 1), sizes_from(columns.shape(), 1));
  check_extent("dot", shape);
  return primitive::reshape(matmul(a, flatten(columns, 1)), shape);
}

Array outer(const Array& a, const Array& b) {
  return primitive::reshape(strong(a), {a.size(), 1}) * ravel(b);
}

}  // namespace steppe
