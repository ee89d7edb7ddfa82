// What `steppe/nn/_recurrent.py` shares with the recurrent modules of C++.

#include "steppe/nn/recurrent.h"

#include "base/fail.h"
#include "define.h"
#include "literals.h"
#include "nn/initial_values.h"

namespace steppe::python {
namespace {

/// The first argument, which is one of PyTorch's names for the modes.
nn::Cell cell_of(const Call& c) {
  const std::string_view mode = c.text(0);
  if (mode == "LSTM") return nn::Cell::LSTM;
  if (mode == "GRU") return nn::Cell::GRU;
  if (mode == "RNN_TANH") return nn::Cell::Tanh;
  if (mode == "RNN_RELU") return nn::Cell::Relu;
  c.reject(0, "'LSTM', 'GRU', 'RNN_TANH' or 'RNN_RELU'");
}

/// The layer that errors name.
std::string_view layer_of(const Call& c) { return c.text(0).substr(0, c.text(0).find('_')); }

/// `count` arrays, of which those that are None or past the end of `items` are undefined.
Arrays padded(nb::handle items, size_t count, std::string_view operation) {
  Arrays arrays = optional_arrays(items, operation);
  arrays.resize(count);
  return arrays;
}

nn::CellWeights to_weights(nb::handle items, std::string_view layer) {
  const Arrays parts = padded(items, 4, layer);
  if (!parts[0].defined() || !parts[1].defined()) {
    fail<TypeError>(layer, "weight_ih and weight_hh cannot be None");
  }
  return {parts[0], parts[1], parts[2], parts[3]};
}

nn::RecurrentState to_state(nb::handle items, std::string_view layer) {
  const Arrays parts = padded(items, 2, layer);
  return {parts[0], parts[1]};
}

nb::object step_cell(const Call& c) {
  const std::string_view layer = layer_of(c);
  const nn::RecurrentState state = nn::recurrent_step(
      cell_of(c), to_array(c[1], layer), to_weights(c[2], layer), to_state(c[3], layer));
  return to_tuple({state.h, state.c});
}

nb::object run_layers(const Call& c) {
  const std::string_view layer = layer_of(c);
  std::vector<nn::CellWeights> weights;
  for (const nb::handle cell : c[2]) weights.push_back(to_weights(cell, layer));
  const nn::RecurrentResult result =
      nn::recurrent(cell_of(c), to_array(c[1], layer), weights, to_state(c[3], layer),
                    c.given(4) ? to_array(c[4], layer) : Array(),
                    {nb::cast<bool>(c[5][0]), nb::cast<bool>(c[5][1]), nb::cast<double>(c[5][2])});
  return to_tuple({result.output, result.state.h, result.state.c});
}

nb::object initial_cell(const Call& c) {
  return to_dict(nn::initial_cell(cell_of(c), c.size(1).pin(), c.size(2).pin(), c.flag(3),
                                  to_dtype(c[4], layer_of(c))));
}

nb::object initial_layers(const Call& c) {
  const nn::RecurrentOptions options{.num_layers = c.size(3).pin(),
                                     .bias = nb::cast<bool>(c[4][0]),
                                     .dropout = nb::cast<double>(c[4][2]),
                                     .bidirectional = nb::cast<bool>(c[4][1]),
                                     .dtype = to_dtype(c[5], layer_of(c))};
  nb::list cells;
  for (const nn::InitialCell& values :
       nn::initial_recurrent(cell_of(c), c.size(1).pin(), c.size(2).pin(), options)) {
    cells.append(to_dict(values));
  }
  return cells;
}

}  // namespace

void bind_recurrent(nb::module_& module) {
  define_functions(
      module,
      {{"recurrent_step(mode: str, input: ArrayLike, weights: object, state: object) -> "
        "tuple[Array, Array]",
        "`h`, and `c` or None.", step_cell},
       {"recurrent(mode: str, input: ArrayLike, weights: object, state: object, lengths: ArrayLike "
        "| None, options: tuple[bool, bool, float]) -> tuple[Array, Array, Array]",
        "The output, `h`, and `c` or None. The options are batch_first, bidirectional and dropout.",
        run_layers},
       {"initial_cell(mode: str, input_size: int, hidden_size: int, bias: bool, dtype: DTypeLike) "
        "-> dict[str, Array]",
        "", initial_cell},
       {"initial_recurrent(mode: str, input_size: int, hidden_size: int, num_layers: int, options: "
        "tuple[bool, bool, float], dtype: DTypeLike) -> list[dict[str, Array]]",
        "The options are bias, bidirectional and dropout.", initial_layers}});
}

}  // namespace steppe::python
