#include "steppe/nn/layers.h"

#include <cmath>

#include "base/fail.h"
#include "nn/initial_values.h"
#include "nn/numerics.h"
#include "ops/apply.h"
#include "ops/arguments.h"
#include "ops/promotion.h"
#include "steppe/ops/creation.h"
#include "steppe/ops/indexing.h"
#include "steppe/random/random.h"

namespace steppe::nn {
namespace {

void check_weight(std::string_view layer, const Shape& shape, DType dtype) {
  check_floating(layer, dtype);
  for (const Size size : shape) {
    if (size < 0) fail(layer, "sizes cannot be negative: {}", to_string(shape));
  }
}

}  // namespace

Array initial_linear(const Shape& shape, int64_t in_features, DType dtype) {
  check_weight("Linear", shape, dtype);
  const Eagerly eagerly;
  const double bound = in_features > 0 ? 1 / std::sqrt(static_cast<double>(in_features)) : 0;
  return astype(random::uniform(-bound, bound, shape, working_float(dtype)), dtype);
}

Array initial_embedding(int64_t num_embeddings, int64_t embedding_dim,
                        std::optional<int64_t> padding_idx, DType dtype) {
  const Shape shape{num_embeddings, embedding_dim};
  check_weight("Embedding", shape, dtype);
  if (padding_idx && (*padding_idx < -num_embeddings || *padding_idx >= num_embeddings)) {
    fail<IndexError>("Embedding", "padding_idx {} is out of range for {} rows", *padding_idx,
                     num_embeddings);
  }
  const Eagerly eagerly;
  Array table = random::normal(shape, dtype);
  return padding_idx ? at(std::move(table), {*padding_idx}).set(0) : table;
}

Linear::Linear(int64_t in_features, int64_t out_features, bool with_bias, DType dtype)
    : weight(add_parameter("weight",
                           initial_linear({out_features, in_features}, in_features, dtype))) {
  if (with_bias) bias = add_parameter("bias", initial_linear({out_features}, in_features, dtype));
}

Array Linear::operator()(const Array& input) const {
  return linear(input, weight, value_if_any(bias));
}

Embedding::Embedding(int64_t num_embeddings, int64_t embedding_dim,
                     std::optional<int64_t> padding_idx, DType dtype)
    : weight(add_parameter("weight",
                           initial_embedding(num_embeddings, embedding_dim, padding_idx, dtype))),
      padding_idx_(padding_idx) {}

Array Embedding::operator()(const Array& ids) const { return embedding(ids, weight, padding_idx_); }

LayerNorm::LayerNorm(Shape normalized_shape, double eps, bool elementwise_affine, bool with_bias,
                     DType dtype)
    : normalized_shape_(std::move(normalized_shape)), eps_(eps) {
  for (Size& size : normalized_shape_) size = size.pin();
  check_weight("LayerNorm", normalized_shape_, dtype);
  if (!elementwise_affine) return;
  weight = add_parameter("weight", ones(normalized_shape_, dtype));
  if (with_bias) bias = add_parameter("bias", zeros(normalized_shape_, dtype));
}

Array LayerNorm::operator()(const Array& input) const {
  return layer_norm(input, normalized_shape_, value_if_any(weight), value_if_any(bias), eps_);
}

RMSNorm::RMSNorm(Shape normalized_shape, std::optional<double> eps, bool elementwise_affine,
                 DType dtype)
    : normalized_shape_(std::move(normalized_shape)), eps_(eps) {
  for (Size& size : normalized_shape_) size = size.pin();
  check_weight("RMSNorm", normalized_shape_, dtype);
  if (elementwise_affine) weight = add_parameter("weight", ones(normalized_shape_, dtype));
}

Array RMSNorm::operator()(const Array& input) const {
  return rms_norm(input, normalized_shape_, value_if_any(weight), eps_);
}

Dropout::Dropout(double p) : p_(p) {
  if (!(p >= 0 && p <= 1)) fail("Dropout", "the probability must be from 0 to 1: {}", p);
}

Array Dropout::operator()(const Array& input) const { return dropout(input, p_, is_training()); }

Array Sequential::operator()(Array input) const {
  for (const auto& layer : layers_) input = layer(input);
  return input;
}

}  // namespace steppe::nn
