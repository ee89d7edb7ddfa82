// Attention, and what `steppe/nn/_attention.py` shares with the module of C++.

#include "define.h"
#include "nn/heads.h"

namespace steppe::python {
namespace {

constexpr std::string_view kLayer = "MultiheadAttention";

Array attention(const Call& c) {
  return nn::scaled_dot_product_attention(
      c.array(0), c.array(1), c.array(2),
      {c.optional_array(3), c.number(4), c.flag(5), c.optional_number(6), c.flag(7)});
}

nb::object initial_projections(const Call& c) {
  const nn::MultiheadOptions options{.dropout = c.number(2),
                                     .bias = c.flag(3),
                                     .add_bias_kv = c.flag(4),
                                     .kdim = c.size(5).pin(),
                                     .vdim = c.size(6).pin(),
                                     .dtype = to_dtype(c[7], kLayer)};
  return to_dict(nn::initial_projections(c.size(0).pin(), c.size(1).pin(), options));
}

nb::object attend_in_heads(const Call& c) {
  nn::Projections projections;
  for (const auto [name, value] : nb::cast<nb::dict>(c[1])) {
    if (!value.is_none()) projections.emplace_back(to_text(name), to_array(value, kLayer));
  }
  const nn::MultiheadOptions options{.dropout = nb::cast<double>(c[3][0]),
                                     .add_zero_attn = nb::cast<bool>(c[3][1]),
                                     .batch_first = nb::cast<bool>(c[3][2])};
  const nn::Attended result =
      nn::attend_in_heads(to_arrays(c[0], kLayer), projections, c.size(2).pin(), options,
                          {c.optional_array(4), c.optional_array(5), c.flag(6)}, c.flag(7));
  return to_tuple({result.output, result.weights});
}

}  // namespace

void bind_attention(nb::module_& module) {
  define_functions(
      module,
      {{"scaled_dot_product_attention(query: ArrayLike, key: ArrayLike, value: ArrayLike, "
        "attn_mask: ArrayLike | None = None, dropout_p: float = 0.0, is_causal: bool = False, "
        "scale: float | None = None, enable_gqa: bool = False) -> Array",
        "`softmax(query @ key.mT * scale) @ value`, for shapes `(..., heads, length, depth)`.\n\n"
        "A bool mask is true where a query may see a key; a floating one is added to the scores.\n"
        "A query that may see no key gives zeros.",
        attention},
       {"initial_projections(embed_dim: int, num_heads: int, dropout: float, bias: bool, "
        "add_bias_kv: bool, kdim: int, vdim: int, dtype: DTypeLike) -> dict[str, Array]",
        "", initial_projections},
       {"attend_in_heads(inputs: object, projections: object, num_heads: int, options: "
        "tuple[float, bool, bool], key_padding_mask: ArrayLike | None, attn_mask: ArrayLike | "
        "None, is_causal: bool, need_weights: bool) -> tuple[Array, Array | None]",
        "The options are dropout, add_zero_attn and batch_first.", attend_in_heads}});
}

}  // namespace steppe::python
