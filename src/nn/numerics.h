#pragma once

#include "ops/apply.h"
#include "ops/fuse.h"
#include "ops/promotion.h"
#include "steppe/ops/elementwise.h"
#include "steppe/ops/reduction.h"
#include "steppe/ops/variable.h"

// Pieces that layers, activations and losses share.
namespace steppe::nn {

inline Array value_if_any(const std::optional<Variable>& variable) {
  return variable ? variable->value() : Array();
}

/// `x` in its working type.
inline Array widen(const Array& x) { return astype(x, working_float(x.dtype())); }

/// `result`, which was computed from `widen(input)`, in the type that the caller expects.
inline Array narrow(const Array& result, const Array& input) {
  return is_half(input.dtype()) ? astype(result, input.dtype()) : result;
}

/// The largest value along a valid `axis`, to subtract so that `exp` cannot overflow. A softmax is
/// the same for any shift, so this needs no gradient. Unlike `max`, it allows an empty axis.
inline Array peak(const Array& x, int axis) {
  if (axis < 0) axis += x.ndim();
  Shape shape = x.shape();
  shape[axis] = 1;
  return apply({Op::Max, x.dtype(), shape, {axis}}, operands(stop_gradient(x)));
}

/// The logarithm of a softmax's denominator, for an array whose `peak` has been subtracted.
inline Array log_total(const Array& x, int axis) { return log(sum(exp(x), axis, true)); }

/// `log(1 + exp(x))` without overflow. Written with `abs`, its derivatives at 0 would be wrong.
inline Array log1p_exp(const Array& x) { return relu(x) + log1p(exp(where(x > 0, -x, x))); }

}  // namespace steppe::nn
