// Attention is an ordinary composition. It is the compiler that takes tiles of query rows through
// it, so that the scores never exist whole.

#include "steppe/nn/attention.h"

#include <cmath>

#include "nn/heads.h"
#include "nn/numerics.h"
#include "ops/primitives.h"
#include "steppe/ops/creation.h"
#include "steppe/ops/device.h"
#include "steppe/ops/manipulation.h"

namespace steppe::nn {
namespace {

constexpr std::string_view kFunction = "scaled_dot_product_attention";

void check_operands(const Array& query, const Array& key, const Array& value, int rank) {
  if (!is_floating(query.dtype()) || key.dtype() != query.dtype() ||
      value.dtype() != query.dtype()) {
    fail<TypeError>(kFunction,
                    "the query, key and value must have one floating type: {}, {} and {}",
                    query.dtype(), key.dtype(), value.dtype());
  }
  if (query.ndim() < rank || key.ndim() < rank || value.ndim() < rank ||
      query.shape(-1) != key.shape(-1) || key.shape(-2) != value.shape(-2)) {
    fail(kFunction,
         "the shapes must be (..., {0}queries, depth), (..., {0}keys, depth) and (..., {0}keys, "
         "any): {1}, {2} and {3}",
         rank > 2 ? "heads, " : "", query.shape(), key.shape(), value.shape());
  }
}

/// The leading sizes of the scores.
Shape batch_of(const Array& query, const Array& key, const Array& value) {
  try {
    return broadcast_shapes(broadcast_shapes(leading_sizes(query, 2), leading_sizes(key, 2)),
                            leading_sizes(value, 2));
  } catch (const ValueError&) {
    fail(kFunction, "leading sizes do not broadcast: {}, {} and {}; to share heads, set enable_gqa",
         query.shape(), key.shape(), value.shape());
  }
}

Array fitted_mask(const Array& mask, const Shape& scores) {
  try {
    return checked_broadcast(kFunction, mask, scores);
  } catch (const ValueError&) {
    fail(kFunction, "the mask must broadcast to the scores: {} and {}", mask.shape(), scores);
  }
}

/// A softmax along the last axis that gives zeros, not NaN, for a row of minus infinities.
Array masked_softmax(const Array& scores) {
  const Array highest = peak(scores, -1);
  const Array weights = exp(scores - where(highest == -INFINITY, 0, highest));
  const Array total = sum(weights, -1, true);
  return weights * (1 / where(total == 0, 1, total));
}

Array scale_of(const Array& query, std::optional<double> scale) {
  const DType dtype = working_type(query.dtype());
  if (scale) return scalar(*scale, dtype);
  const Size depth = max(query.shape(-1), 1);
  if (depth.is_symbolic()) return rsqrt(astype(Array(depth), dtype));
  return scalar(1 / std::sqrt(static_cast<double>(depth.hint())), dtype);
}

Attended compose(const Arrays& in, bool is_causal, double dropout_p) {
  const DeviceScope scope(in[kQuery].device());
  const Shape batch = batch_of(in[kQuery], in[kKey], in[kValue]);
  const auto stretched = [&](const Array& x) {
    return checked_broadcast(kFunction, x, joined(batch, sizes_from(x.shape(), x.ndim() - 2)));
  };
  // Unlike `matmul`, the primitive leaves a product of halves unrounded.
  Array scores = primitive::matmul(stretched(in[kQuery]), stretched(swapaxes(in[kKey], -1, -2)),
                                   in[kScale].dtype());
  scores *= in[kScale];
  if (is_causal) scores = where(causal_mask(scores.shape(-2), scores.shape(-1)), scores, -INFINITY);
  if (in[kMask].defined()) {
    const Array mask = fitted_mask(in[kMask], scores.shape());
    scores = mask.dtype() == bool_ ? where(mask, scores, -INFINITY)
                                   : scores + astype(mask, scores.dtype());
  }
  const Array shares = in[kMask].defined() ? masked_softmax(scores) : softmax(scores);
  const Array weights = astype(dropout(shares, dropout_p), in[kValue].dtype());
  const Array output = primitive::matmul(weights, stretched(in[kValue]), scores.dtype());
  return {astype(output, weights.dtype()), weights};
}

/// Gives each head of the key a group of the query's, along a new axis that it broadcasts over.
Array attend_in_groups(const Array& query, Array key, Array value, AttentionOptions options) {
  check_operands(query, key, value, 3);
  const int64_t heads = query.shape(-3).pin();
  for (const Array& x : {key, value}) {
    if (x.shape(-3).pin() == 0 || heads % x.shape(-3).pin() != 0) {
      fail(kFunction, "the heads of the key and value must divide the query's {}: {} and {}", heads,
           key.shape(), value.shape());
    }
  }
  if (key.shape(-3) != value.shape(-3)) {
    key = repeat(key, heads / key.shape(-3), -3);
    value = repeat(value, heads / value.shape(-3), -3);
  }
  const int64_t groups = key.shape(-3).pin();
  const auto grouped = [&](const Array& x) {
    return reshape(x,
                   joined(leading_sizes(x, 3), {groups, heads / groups, x.shape(-2), x.shape(-1)}));
  };
  if (Array& mask = options.attn_mask; mask.defined() && mask.ndim() >= 3) {
    mask = grouped(
        fitted_mask(mask, joined(leading_sizes(mask, 3), {heads, query.shape(-2), key.shape(-2)})));
  }
  const Array output =
      attend(grouped(query), expand_dims(key, -3), expand_dims(value, -3), options, false).output;
  return flatten(output, -4, -3);
}

}  // namespace

void check_mask_type(std::string_view name, const Array& mask) {
  if (mask.defined() && is_integer(mask.dtype())) {
    fail<TypeError>(name, "a mask must be bool, or floating to be added to the scores: {}",
                    mask.dtype());
  }
}

Array causal_mask(Size queries, Size keys) {
  return arange(keys, int32) <= expand_dims(arange(queries, int32), -1);
}

Array split_heads(const Array& x, int64_t heads) {
  return swapaxes(reshape(x, {x.shape(0), x.shape(1), heads, x.shape(2) / heads}), 1, 2);
}

Array merge_heads(const Array& x) { return flatten(swapaxes(x, 1, 2), 2); }

Attended attend(const Array& query, const Array& key, const Array& value,
                const AttentionOptions& options, bool need_weights) {
  check_operands(query, key, value, 2);
  check_mask_type(kFunction, options.attn_mask);
  if (!(options.dropout_p >= 0 && options.dropout_p <= 1)) {
    fail(kFunction, "dropout_p must be from 0 to 1: {}", options.dropout_p);
  }
  const Arrays arguments{query, key, value, options.attn_mask, scale_of(query, options.scale)};
  // A fused function has one result, and may not draw.
  if (need_weights || options.dropout_p > 0) {
    const Attended result = compose(arguments, options.is_causal, options.dropout_p);
    return {result.output, need_weights ? result.weights : Array()};
  }
  const auto steps = [](const Arrays& in, bool causal) { return compose(in, causal, 0).output; };
  return {fuse(arguments, steps, options.is_causal), {}};
}

Array scaled_dot_product_attention(const Array& query, const Array& key, const Array& value,
                                   const AttentionOptions& options) {
  return options.enable_gqa ? attend_in_groups(query, key, value, options)
                            : attend(query, key, value, options, false).output;
}

}  // namespace steppe::nn
