// The layer around attention: its projections, its masks, and the keys that it appends.

#include <algorithm>
#include <cmath>

#include "nn/heads.h"
#include "nn/numerics.h"
#include "ops/arguments.h"
#include "ops/primitives.h"
#include "steppe/nn/init.h"
#include "steppe/ops/creation.h"
#include "steppe/ops/device.h"
#include "steppe/ops/manipulation.h"

namespace steppe::nn {
namespace {

constexpr std::string_view kLayer = "MultiheadAttention";

Array find(const Projections& projections, std::string_view name) {
  const auto found = std::ranges::find(projections, name, &Projections::value_type::first);
  return found == projections.end() ? Array() : found->second;
}

/// The query, key and value, each projected, as (batch, length, features).
Arrays project(const Arrays& inputs, const Projections& projections, bool batch_first) {
  const Array packed = find(projections, "in_proj_weight");
  const Arrays weights = packed.defined() ? split(packed, 3)
                                          : Arrays{find(projections, "q_proj_weight"),
                                                   find(projections, "k_proj_weight"),
                                                   find(projections, "v_proj_weight")};
  const Array bias = find(projections, "in_proj_bias");
  const Arrays biases = bias.defined() ? split(bias, 3) : Arrays(3);
  const int rank = inputs[0].ndim();
  const auto refuse = [&] {
    fail(kLayer,
         "the query, key and value must have shape {} with {}, {} and {} features, one batch, and "
         "a value for each key: {}, {} and {}",
         batch_first ? "([batch,] length, features)" : "(length, [batch,] features)",
         weights[0].shape(1), weights[1].shape(1), weights[2].shape(1), inputs[0].shape(),
         inputs[1].shape(), inputs[2].shape());
  };
  Arrays parts;
  for (size_t i = 0; i < 3; ++i) {
    const Array& x = inputs[i];
    if (rank < 2 || rank > 3 || x.ndim() != rank || x.shape(-1) != weights[i].shape(1)) refuse();
    const Array y = linear(x, weights[i], biases[i]);
    parts.push_back(rank == 2 ? expand_dims(y, 0) : (batch_first ? y : swapaxes(y, 0, 1)));
  }
  if (parts[1].shape() != parts[2].shape() || parts[0].shape(0) != parts[1].shape(0)) refuse();
  return parts;
}

/// A layer's masks as one of `scaled_dot_product_attention`, for `scores` of shape (batch, heads,
/// queries, keys).
Array merged(const Masks& masks, const Shape& scores, bool batched, DType dtype) {
  Arrays all;
  if (const Array& mask = masks.key_padding_mask; mask.defined()) {
    const Shape expected = batched ? Shape{scores[0], scores[3]} : Shape{scores[3]};
    if (mask.shape() != expected) {
      fail(kLayer, "key_padding_mask must have shape {}: {}", expected, mask.shape());
    }
    all.push_back(reshape(mask, {scores[0], 1, 1, scores[3]}));
  }
  if (const Array& mask = masks.attn_mask; mask.defined()) {
    const Shape plain{scores[2], scores[3]};
    const Shape each = joined({scores[0] * scores[1]}, plain);
    if (mask.shape() != (mask.ndim() == 2 ? plain : each)) {
      fail(kLayer, "attn_mask must have shape {} or {}: {}", plain, each, mask.shape());
    }
    all.push_back(mask.ndim() == 2 ? mask : reshape(mask, scores));
  }
  if (all.empty()) return {};
  for (const Array& mask : all) check_mask_type(kLayer, mask);
  if (all.size() == 1) return all[0].dtype() == bool_ ? ~all[0] : all[0];
  if (all[0].dtype() == bool_ && all[1].dtype() == bool_) return ~(all[0] | all[1]);
  const auto added = [&](const Array& mask) {
    return mask.dtype() == bool_ ? where(mask, -INFINITY, scalar(0, dtype)) : astype(mask, dtype);
  };
  return added(all[0]) + added(all[1]);
}

/// Appends a key and a value, each of one row, that every query sees.
void append_key(Arrays& parts, AttentionOptions& options, const Array& key, const Array& value) {
  const Size queries = parts[kQuery].shape(1);
  const Size keys = parts[kKey].shape(1);
  Array& mask = options.attn_mask;
  if (std::exchange(options.is_causal, false)) {
    const Array causal = causal_mask(queries, keys);
    if (!mask.defined()) mask = true;
    mask = mask.dtype() == bool_ ? mask & causal : where(causal, mask, -INFINITY);
  }
  if (mask.defined()) {
    const Shape column = joined(leading_sizes(mask, 1), {1});
    mask = concatenate({mask, full(column, mask.dtype() == bool_ ? 1 : 0, mask.dtype())}, -1);
  }
  const Shape row{parts[kKey].shape(0), 1, parts[kKey].shape(2)};
  parts[kKey] = concatenate({parts[kKey], full(row, key, parts[kKey].dtype())}, 1);
  parts[kValue] = concatenate({parts[kValue], full(row, value, parts[kValue].dtype())}, 1);
}

}  // namespace

Projections initial_projections(int64_t embed_dim, int64_t num_heads,
                                const MultiheadOptions& options) {
  const int64_t kdim = options.kdim.value_or(embed_dim);
  const int64_t vdim = options.vdim.value_or(embed_dim);
  if (std::min({embed_dim, num_heads, kdim, vdim}) < 1 || embed_dim % num_heads != 0) {
    fail(kLayer,
         "sizes must be positive, and num_heads must divide embed_dim: embed_dim {}, "
         "num_heads {}, kdim {} and vdim {}",
         embed_dim, num_heads, kdim, vdim);
  }
  if (!(options.dropout >= 0 && options.dropout <= 1)) {
    fail(kLayer, "dropout must be from 0 to 1: {}", options.dropout);
  }
  check_floating(kLayer, options.dtype);
  const Eagerly eagerly;
  Projections all;
  const auto add = [&](const char* name, const Shape& shape, auto initialise) {
    const Variable variable(zeros(shape, options.dtype));
    initialise(variable, 1);
    all.emplace_back(name, variable.value());
  };
  const Size packed = Size(embed_dim) * 3;
  if (kdim == embed_dim && vdim == embed_dim) {
    add("in_proj_weight", {packed, embed_dim}, init::xavier_uniform_);
  } else {
    add("q_proj_weight", {embed_dim, embed_dim}, init::xavier_uniform_);
    add("k_proj_weight", {embed_dim, kdim}, init::xavier_uniform_);
    add("v_proj_weight", {embed_dim, vdim}, init::xavier_uniform_);
  }
  if (options.bias) all.emplace_back("in_proj_bias", zeros({packed}, options.dtype));
  if (options.add_bias_kv) {
    add("bias_k", {1, 1, embed_dim}, init::xavier_normal_);
    add("bias_v", {1, 1, embed_dim}, init::xavier_normal_);
  }
  return all;
}

Attended attend_in_heads(const Arrays& query_key_value, const Projections& projections,
                         int64_t num_heads, const MultiheadOptions& options, const Masks& masks,
                         bool need_weights) {
  Arrays parts = project(query_key_value, projections, options.batch_first);
  const DeviceScope scope(parts[kQuery].device());
  const bool batched = query_key_value[kQuery].ndim() == 3;
  const Shape scores{parts[kQuery].shape(0), num_heads, parts[kQuery].shape(1),
                     parts[kKey].shape(1)};
  AttentionOptions attention{merged(masks, scores, batched, working_type(parts[kQuery].dtype())),
                             options.dropout, masks.is_causal};
  if (const Array key = find(projections, "bias_k"); key.defined()) {
    append_key(parts, attention, key, find(projections, "bias_v"));
  }
  if (options.add_zero_attn) append_key(parts, attention, 0, 0);

  for (Array& part : parts) part = split_heads(part, num_heads);
  const Attended heads = attend(parts[kQuery], parts[kKey], parts[kValue], attention, need_weights);
  const Array output = merge_heads(heads.output);
  if (batched) return {options.batch_first ? output : swapaxes(output, 0, 1), heads.weights};
  return {squeeze(output, 0), need_weights ? squeeze(heads.weights, 0) : Array()};
}

MultiheadAttention::MultiheadAttention(int64_t embed_dim, int64_t num_heads,
                                       const MultiheadOptions& options)
    : num_heads_(num_heads),
      options_(options),
      projections_([&] {
        NamedVariables all;
        for (const auto& [name, value] : initial_projections(embed_dim, num_heads, options)) {
          all.emplace_back(name, add_parameter(name, value));
        }
        return all;
      }()),
      out_proj_(add_module("out_proj", Linear(embed_dim, embed_dim, options.bias, options.dtype))) {
  const Eagerly eagerly;
  if (out_proj_.bias) init::zeros_(*out_proj_.bias);
}

Attended MultiheadAttention::operator()(const Array& query, const Array& key, const Array& value,
                                        const Masks& masks, bool need_weights) const {
  MultiheadOptions options = options_;
  if (!is_training()) options.dropout = 0;
  const Attended heads =
      attend_in_heads({query, key, value}, {projections_.begin(), projections_.end()}, num_heads_,
                      options, masks, need_weights);
  return {out_proj_(heads.output), heads.weights};
}

}  // namespace steppe::nn
