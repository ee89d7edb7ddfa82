#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "steppe/nn/attention.h"

// The parts of attention that its layers and models share, in C++ and in Python alike.
namespace steppe::nn {

/// Places in a list of attention's operands, which may end after the value.
enum Operand : uint8_t { kQuery, kKey, kValue, kMask, kScale };

void check_mask_type(std::string_view name, const Array& mask);
/// True where the key comes no later than the query.
Array causal_mask(Size queries, Size keys);

/// From (batch, length, heads * depth) to (batch, heads, length, depth), and back.
Array split_heads(const Array& x, int64_t heads);
Array merge_heads(const Array& x);

/// `scaled_dot_product_attention`, and its weights too if they are needed. Then not for groups.
Attended attend(const Array& query, const Array& key, const Array& value,
                const AttentionOptions& options, bool need_weights);

/// The parameters of a `MultiheadAttention` but for `out_proj`, by name.
using Projections = std::vector<std::pair<std::string, Array>>;
Projections initial_projections(int64_t embed_dim, int64_t num_heads,
                                const MultiheadOptions& options);

/// A `MultiheadAttention` up to its `out_proj`. Of the options, it reads `dropout`,
/// `add_zero_attn` and `batch_first`.
Attended attend_in_heads(const Arrays& query_key_value, const Projections& projections,
                         int64_t num_heads, const MultiheadOptions& options, const Masks& masks,
                         bool need_weights);

}  // namespace steppe::nn
