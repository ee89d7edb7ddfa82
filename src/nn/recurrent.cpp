#include "steppe/nn/recurrent.h"

#include "control/live_rows.h"
#include "nn/initial_values.h"
#include "ops/primitives.h"
#include "ops/promotion.h"
#include "steppe/nn/functional.h"
#include "steppe/ops/creation.h"
#include "steppe/ops/indexing.h"
#include "steppe/ops/linalg.h"
#include "steppe/ops/manipulation.h"
#include "steppe/ops/sorting.h"
#include "steppe/transforms/grad.h"

namespace steppe::nn {
namespace {

constexpr int64_t gate_count(Cell cell) {
  if (cell == Cell::LSTM) return 4;
  return cell == Cell::GRU ? 3 : 1;
}

constexpr std::string_view layer_name(Cell cell) {
  if (cell == Cell::LSTM) return "LSTM";
  return cell == Cell::GRU ? "GRU" : "RNN";
}

std::string cell_name(Cell cell) { return fmt::format("{}Cell", layer_name(cell)); }

constexpr Cell plain_cell(Nonlinearity nonlinearity) {
  return nonlinearity == Nonlinearity::Relu ? Cell::Relu : Cell::Tanh;
}

Array affine(const Array& x, const Array& weight, const Array& bias) {
  Array product = matmul(x, transpose(weight));
  return bias.defined() ? product + bias : product;
}

/// The state after one step. A state is `h`, and then an LSTM's `c`.
Arrays advance(Cell cell, const Array& x, const Arrays& state, const CellWeights& weights) {
  const Array& h = state[0];
  const Array from_input = affine(x, weights.weight_ih, weights.bias_ih);
  const Array from_state = affine(h, weights.weight_hh, weights.bias_hh);
  if (cell == Cell::LSTM) {
    const Arrays gates = split(from_input + from_state, 4, -1);
    const Array c = sigmoid(gates[1]) * state[1] + sigmoid(gates[0]) * tanh(gates[2]);
    return {sigmoid(gates[3]) * tanh(c), c};
  }
  if (cell == Cell::GRU) {
    const Arrays a = split(from_input, 3, -1);
    const Arrays b = split(from_state, 3, -1);
    const Array candidate = tanh(a[2] + sigmoid(a[0] + b[0]) * b[2]);
    return {candidate + sigmoid(a[1] + b[1]) * (h - candidate)};
  }
  const Array total = from_input + from_state;
  return {cell == Cell::Relu ? relu(total) : tanh(total)};
}

/// One direction of one layer. `live`, if defined, marks the steps within each sequence.
Scanned sweep(Cell cell, const Array& input, const Array& live, const Arrays& start,
              const CellWeights& weights, bool reverse) {
  const auto step = [&](const Arrays& state, const Arrays& x) -> Scanned {
    const Arrays next = advance(cell, x[0], state, weights);
    return {next, {next[0]}};
  };
  return live.defined() ? scan_live_rows(step, start, {input}, live, reverse)
                        : scan(step, start, {input}, {.reverse = reverse});
}

/// The sizes and type that a cell's weights set, and the checks of the other arguments.
struct Signature {
  Signature(std::string operation, Cell kind, const CellWeights& first)
      : name(std::move(operation)), cell(kind), dtype(first.weight_ih.dtype()) {
    if (!is_floating(dtype)) fail<TypeError>(name, "the weights must be floating: {}", dtype);
    if (first.weight_ih.ndim() != 2 || first.weight_hh.ndim() != 2) {
      fail(name, "weight_ih and weight_hh must be matrices: {} and {}", first.weight_ih.shape(),
           first.weight_hh.shape());
    }
    input_size = first.weight_ih.shape(1);
    hidden_size = first.weight_hh.shape(1);
  }

  Array working(const Array& x) const { return astype(astype(x, dtype), working_type(dtype)); }

  void check_input(const Array& input, int unbatched_rank, std::string_view axes) const {
    const int batch_axes = input.ndim() - unbatched_rank;
    if (batch_axes < 0 || batch_axes > 1 || input.shape(-1) != input_size) {
      fail(name, "the input must have shape ({}, {}), with or without the batch axis: {}", axes,
           input_size.hint(), input.shape());
    }
  }

  void check_weights(const CellWeights& weights, Size inputs) const {
    const auto check = [&](std::string_view part, const Array& x, const Shape& shape) {
      if (x.shape() != shape) fail(name, "{} must have shape {}: {}", part, shape, x.shape());
      if (x.dtype() != dtype) {
        fail<TypeError>(name, "{} must be {} like the first weight: {}", part, dtype, x.dtype());
      }
    };
    const Size rows = gate_count(cell) * hidden_size;
    check("weight_ih", weights.weight_ih, {rows, inputs});
    check("weight_hh", weights.weight_hh, {rows, hidden_size});
    if (weights.bias_ih.defined()) check("bias_ih", weights.bias_ih, {rows});
    if (weights.bias_hh.defined()) check("bias_hh", weights.bias_hh, {rows});
  }

  /// The state's parts, each of `shape`, in the working type.
  Arrays open(const RecurrentState& state, const Shape& shape, const Array& input) const {
    const auto part = [&](std::string_view label, const Array& x) {
      if (!x.defined()) return zeros(shape, working_type(dtype));
      if (x.shape() != shape) {
        fail(name, "the state {} must have shape {} for an input of shape {}: {}", label, shape,
             input.shape(), x.shape());
      }
      return working(x);
    };
    if (cell == Cell::LSTM) return {part("h", state.h), part("c", state.c)};
    if (state.c.defined()) fail(name, "only an LSTM has the state c");
    return {part("h", state.h)};
  }

  RecurrentState close(const Arrays& state) const {
    return {astype(state[0], dtype), state.size() > 1 ? astype(state[1], dtype) : Array()};
  }

  std::string name;
  Cell cell;
  DType dtype;
  Size input_size;
  Size hidden_size;
};

Array checked_lengths(std::string_view name, const Array& lengths, Size steps, const Shape& batch) {
  // An empty list has no type to tell, and arrives as floats.
  if (!is_integer(lengths.dtype()) && !provably_equal(lengths.size(), 0)) {
    fail<TypeError>(name, "lengths must be integers: {}", lengths.dtype());
  }
  if (lengths.shape() != batch) {
    fail(name, "lengths must have shape {}, one for each sequence: {}", batch, lengths.shape());
  }
  // Looking each up among the possible ones checks it, in a compiled function too.
  return primitive::gather(arange(steps + 1),
                           {{plain(astype(lengths, int64))}, 0, Negatives::RefuseLength});
}

/// Permutes the second axis. The gradient gathers too, where `take`'s would add into zeros.
Array permuted(const Array& x, const Array& order) {
  const Function run = [](const Arrays& in) { return Arrays{take(in[0], in[1], 1)}; };
  const auto forward = [run](const Arrays& in) {
    const Function backward = [run, order = in[1]](const Arrays& cotangents) {
      return Arrays{run({cotangents[0], argsort(order)})[0], Array()};
    };
    return std::pair(run(in), backward);
  };
  return custom_vjp(run, forward)({x, order})[0];
}

/// Sequences of uneven length. They are taken longest first, so that at each step those that have
/// ended come last and are skipped.
class Uneven {
 public:
  Uneven() = default;
  Uneven(const Array& lengths, Size steps) {
    if (lengths.ndim() == 1) order_ = argsort(lengths, 0, /*descending=*/true);
    const Array positions = primitive::positions_along(joined({steps}, lengths.shape()), 0);
    live_ = positions < (order_.defined() ? take(lengths, order_, 0) : lengths);
  }

  /// Whether each step is within its sequence, in shape (steps, ...batch).
  const Array& live() const { return live_; }
  /// The batch is the second axis of `x`.
  Array sorted(const Array& x) const { return order_.defined() ? permuted(x, order_) : x; }
  Array unsorted(const Array& x) const {
    return order_.defined() ? permuted(x, argsort(order_)) : x;
  }

 private:
  Array order_;
  Array live_;
};

CellWeights values_of(const Variables& variables) {
  if (variables.size() == 2) return {variables[0], variables[1]};
  return {variables[0], variables[1], variables[2], variables[3]};
}

void check_dropout(std::string_view name, double p) {
  if (!(p >= 0 && p <= 1)) fail(name, "dropout must be from 0 to 1: {}", p);
}

InitialCell draw_cell(std::string_view name, Cell cell, int64_t input_size, int64_t hidden_size,
                      bool with_bias, DType dtype) {
  check_floating(name, dtype);
  if (input_size < 1 || hidden_size < 1) {
    fail(name, "input_size and hidden_size must be at least 1: {} and {}", input_size, hidden_size);
  }
  const Size rows = gate_count(cell) * Size(hidden_size);
  const auto draw = [&](const Shape& shape) { return initial_linear(shape, hidden_size, dtype); };
  InitialCell values{{"weight_ih", draw({rows, input_size})},
                     {"weight_hh", draw({rows, hidden_size})}};
  if (with_bias) {
    values.emplace_back("bias_ih", draw({rows}));
    values.emplace_back("bias_hh", draw({rows}));
  }
  return values;
}

}  // namespace

RecurrentState recurrent_step(Cell cell, const Array& input, const CellWeights& weights,
                              const RecurrentState& state) {
  const Signature signature(cell_name(cell), cell, weights);
  signature.check_weights(weights, signature.input_size);
  signature.check_input(input, 1, "batch");
  Shape shape = input.shape();
  shape.back() = signature.hidden_size;
  return signature.close(
      advance(cell, signature.working(input), signature.open(state, shape, input), weights));
}

RecurrentResult recurrent(Cell cell, const Array& input, std::span<const CellWeights> weights,
                          const RecurrentState& state, const Array& lengths,
                          const SequenceOptions& options) {
  const std::string_view name = layer_name(cell);
  const size_t directions = options.bidirectional ? 2 : 1;
  if (weights.empty() || weights.size() % directions != 0) {
    fail(name, "each layer needs weights for {} directions: {} in all", directions, weights.size());
  }
  check_dropout(name, options.dropout);
  const Signature signature(std::string(name), cell, weights[0]);
  signature.check_input(input, 2, options.batch_first ? "batch, steps" : "steps, batch");

  const bool swapped = options.batch_first && input.ndim() == 3;
  Array x = signature.working(swapped ? swapaxes(input, 0, 1) : input);
  const Shape batch = sizes_between(x.shape(), 1, x.ndim() - 1);
  const Shape state_shape = joined(joined({weights.size()}, batch), {signature.hidden_size});
  Arrays initial = signature.open(state, state_shape, input);
  Uneven uneven;
  if (lengths.defined()) {
    uneven = Uneven(checked_lengths(name, lengths, x.shape(0), batch), x.shape(0));
    // Padding may be NaN, which a cotangent of zero would not keep out of the weights' gradient.
    x = where(expand_dims(uneven.live(), -1), uneven.sorted(x), 0);
    for (Array& part : initial) part = uneven.sorted(part);
  }

  std::vector<Arrays> finals(initial.size());
  for (size_t first = 0; first < weights.size(); first += directions) {
    if (first > 0) x = dropout(x, options.dropout);
    Arrays outputs;
    for (size_t at = first; at < first + directions; ++at) {
      signature.check_weights(weights[at], x.shape(-1));
      Arrays start;
      for (const Array& part : initial) start.push_back(index(part, {at}));
      const Scanned swept =
          sweep(cell, x, uneven.live(), start, weights[at], /*reverse=*/at > first);
      outputs.push_back(swept.ys[0]);
      for (size_t i = 0; i < finals.size(); ++i) finals[i].push_back(swept.carry[i]);
    }
    x = options.bidirectional ? concatenate(outputs, -1) : outputs[0];
  }

  Arrays stacked;
  for (const Arrays& parts : finals) stacked.push_back(uneven.unsorted(stack(parts)));
  x = astype(uneven.unsorted(x), signature.dtype);
  return {swapped ? swapaxes(x, 0, 1) : x, signature.close(stacked)};
}

InitialCell initial_cell(Cell cell, int64_t input_size, int64_t hidden_size, bool with_bias,
                         DType dtype) {
  return draw_cell(cell_name(cell), cell, input_size, hidden_size, with_bias, dtype);
}

std::vector<InitialCell> initial_recurrent(Cell cell, int64_t input_size, int64_t hidden_size,
                                           const RecurrentOptions& options) {
  const std::string_view name = layer_name(cell);
  if (options.num_layers < 1) fail(name, "num_layers must be at least 1: {}", options.num_layers);
  check_dropout(name, options.dropout);
  const int directions = options.bidirectional ? 2 : 1;
  std::vector<InitialCell> cells;
  for (int64_t layer = 0; layer < options.num_layers; ++layer) {
    const int64_t inputs = layer == 0 ? input_size : directions * hidden_size;
    for (int direction = 0; direction < directions; ++direction) {
      cells.push_back(draw_cell(name, cell, inputs, hidden_size, options.bias, options.dtype));
      for (auto& named : cells.back()) {
        named.first += fmt::format("_l{}{}", layer, direction == 1 ? "_reverse" : "");
      }
    }
  }
  return cells;
}

RecurrentCell::RecurrentCell(Cell cell, int64_t input_size, int64_t hidden_size, bool with_bias,
                             DType dtype)
    : cell_(cell) {
  for (const auto& [name, value] : initial_cell(cell, input_size, hidden_size, with_bias, dtype)) {
    weights_.push_back(add_parameter(name, value));
  }
}

RecurrentState RecurrentCell::operator()(const Array& input, const RecurrentState& state) const {
  return recurrent_step(cell_, input, values_of(weights_), state);
}

RNNCell::RNNCell(int64_t input_size, int64_t hidden_size, bool with_bias, Nonlinearity nonlinearity,
                 DType dtype)
    : RecurrentCell(plain_cell(nonlinearity), input_size, hidden_size, with_bias, dtype) {}

Recurrent::Recurrent(Cell cell, int64_t input_size, int64_t hidden_size,
                     const RecurrentOptions& options)
    : cell_(cell), options_(options) {
  for (const InitialCell& values : initial_recurrent(cell, input_size, hidden_size, options)) {
    Variables& variables = weights_.emplace_back();
    for (const auto& [name, value] : values) variables.push_back(add_parameter(name, value));
  }
}

RecurrentResult Recurrent::operator()(const Array& input, const RecurrentState& state,
                                      const Array& lengths) const {
  std::vector<CellWeights> weights;
  for (const Variables& variables : weights_) weights.push_back(values_of(variables));
  const bool drops = options_.dropout > 0 && is_training();
  return recurrent(cell_, input, weights, state, lengths,
                   {options_.batch_first, options_.bidirectional, drops ? options_.dropout : 0});
}

RNN::RNN(int64_t input_size, int64_t hidden_size, const RecurrentOptions& options,
         Nonlinearity nonlinearity)
    : Recurrent(plain_cell(nonlinearity), input_size, hidden_size, options) {}

}  // namespace steppe::nn
