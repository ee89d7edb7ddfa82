// One rule for each kind of primitive: which axes it may leave unstretched.

#include "prob/tabulate.h"

#include <algorithm>

#include "control/bodies.h"
#include "ops/primitives.h"
#include "ops/promotion.h"
#include "steppe/ops/elementwise.h"

namespace steppe::prob {
namespace {

using Tables = std::span<const Table>;

Table with_extent(const Table& x, const Shape& extent) {
  return {x.stretched(extent), x.axes(), extent};
}

std::vector<Table> stretch_all(Tables operands) {
  std::vector<Table> whole;
  for (const Table& x : operands) whole.push_back(with_extent(x, x.shape()));
  return whole;
}

/// Applies an operation that gives `extent` to operands that have their extents.
Table mapped(Operation operation, const Shape& extent, Tables operands) {
  const Shape shape = std::exchange(operation.shape, extent);
  const auto function = [&](const Arrays& x) {
    return Arrays{apply(operation, Operands(x.begin(), x.end()))};
  };
  const Table result = map_hidden(function, operands)[0];
  return {result.values(), result.axes(), shape};
}

/// On the first `count` axes, the extents that the operands need in order to meet.
Shape common_extent(Tables operands, size_t count) {
  Shape extent(count, 1);
  for (const Table& x : operands) {
    for (size_t i = 0; i < count; ++i) extent[i] = is_one(extent[i]) ? x.extent()[i] : extent[i];
  }
  return extent;
}

/// Axes that pass through unchanged, at the front and at the back, need no stretching.
Table reshape_table(const Table& x, const Shape& shape) {
  const auto long_axes = [](const Shape& sizes) {
    AxisList axes;
    for (int i = 0; i < std::ssize(sizes); ++i) {
      if (!is_one(sizes[i])) axes.push_back(i);
    }
    return axes;
  };
  AxisList from = long_axes(x.shape());
  AxisList to = long_axes(shape);
  Shape before = x.shape();
  Shape after = shape;
  const auto pass = [&](const int* i, const int* j) {
    if (!provably_equal(x.shape()[*i], shape[*j])) return false;
    before[*i] = after[*j] = x.extent()[*i];
    from.erase(i);
    to.erase(j);
    return true;
  };
  while (!from.empty() && !to.empty() &&
         (pass(from.begin(), to.begin()) || pass(from.end() - 1, to.end() - 1))) {
  }
  return {primitive::reshape(x.stretched(before), joined(counts_of(x.axes()), after)), x.axes(),
          shape};
}

Table transpose_table(const Operation& operation, const Table& x) {
  AxisList order;
  for (int i = 0; i < x.hidden(); ++i) order.push_back(i);
  for (int i = 0; i < x.rank(); ++i) order.push_back(x.hidden() + operation.param(i));
  return {primitive::transpose(x.values(), order), x.axes(), operation.shape};
}

Table slice_table(const Operation& operation, const Table& x) {
  primitive::Window window(operation.params, operation.shape);
  for (int i = 0; i < x.rank(); ++i) {
    if (provably_equal(x.extent()[i], x.shape()[i])) continue;
    window.starts[i] = 0;
    window.steps[i] = window.shape[i] = 1;
  }
  for (int i = x.hidden(); i-- > 0;) window = window.batched(x.axes()[i]->count);
  return {primitive::slice(x.values(), window), x.axes(), operation.shape};
}

Table reduce_table(const Operation& operation, const Table& x) {
  AxisList axes;
  for (size_t i = 0; i < operation.params.size(); ++i) axes.push_back(operation.param(i));
  return reduce(operation.op, x, axes);
}

/// For an operation on matrices, whose leading axes are a batch.
Table matrix_table(const Operation& operation, Tables operands) {
  const size_t leading = operation.shape.size() - 2;
  const Shape batch = common_extent(operands, leading);
  std::vector<Table> ready;
  for (const Table& x : operands) {
    Shape extent = joined(batch, sizes_from(x.shape(), leading));
    // Each row of a product's left side is apart from the others, as is each column on the right.
    const bool is_right = ready.size() == 1;
    const size_t apart = leading + (is_right ? 1 : 0);
    const bool has_apart = is_right || operation.op == Op::Matmul;
    if (has_apart) extent[apart] = x.extent()[apart];
    ready.push_back(with_extent(x, extent));
  }
  const Shape last{ready.front().shape()[leading], ready.back().shape()[leading + 1]};
  return mapped(operation, joined(batch, last), ready);
}

Table concatenate_table(const Operation& operation, Tables operands) {
  const int axis = operation.param(0);
  Shape extent = common_extent(operands, operation.shape.size());
  std::vector<Table> ready;
  for (const Table& x : operands) {
    extent[axis] = x.shape()[axis];
    ready.push_back(with_extent(x, extent));
  }
  extent[axis] = operation.shape[axis];
  return mapped(operation, extent, ready);
}

/// An index into an axis on which the array does not vary makes no difference, and is dropped.
Table gather_table(const Operation& operation, Tables operands) {
  const Table& x = operands[0];
  const auto axis = operation.param<size_t>(0);
  const size_t end = axis + operands.size() - 1;
  const size_t rank = operands[1].rank();
  std::vector<Table> indices;
  Shape indexed;
  for (size_t i = axis; i < end; ++i) {
    if (!provably_equal(x.extent()[i], x.shape()[i])) continue;
    indices.push_back(operands[1 + i - axis]);
    indexed.push_back(x.extent()[i]);
  }
  const auto around = [&](const Shape& middle) {
    return joined(joined(sizes_between(x.extent(), 0, axis), middle), sizes_from(x.extent(), end));
  };
  const Shape extent = common_extent(indices, rank);
  const Shape source = around(indices.empty() ? extent : indexed);
  const Array values = primitive::reshape(x.values(), joined(counts_of(x.axes()), source));
  if (indices.empty()) return {values, x.axes(), operation.shape};
  std::vector<Table> ready{Table(values, x.axes(), source)};
  for (const Table& index : indices) ready.push_back(with_extent(index, extent));
  return mapped(operation, around(extent), ready);
}

/// `x`, with no gradient for the elements that `gate` never chooses.
Table only_where_chosen(const Table& x, const Table& gate) {
  const HiddenAxes axes = merged(x.axes(), gate.axes());
  const Array values = x.aligned(axes, x.rank());
  const Array chosen = gate.aligned(axes, x.rank());
  AxisList spread;
  for (int i = 0; i < values.ndim(); ++i) {
    if (is_one(values.shape(i))) spread.push_back(i);
  }
  const Array kept =
      where(primitive::reduce(Op::Max, chosen, spread), values, stop_gradient(values));
  return {primitive::reshape(kept, x.values().shape()), x.axes(), x.shape()};
}

/// A lookup by sites and by data that has few values, as in `chances[state, previous_bit]`, is a
/// choice by the data between lookups that are much smaller.
std::optional<Table> gather_as_choice(const Operation& operation, Tables operands) {
  constexpr int64_t kMaxChoices = 3;
  const Table& x = operands[0];
  const auto axis = operation.param<size_t>(0);
  if (!is_floating(x.dtype()) || std::ranges::none_of(operands, &Table::has_sites))
    return std::nullopt;
  for (size_t i = 1; i < operands.size(); ++i) {
    const Table& index = operands[i];
    const Size count = x.extent()[axis + i - 1];
    if (index.has_sites() || count.is_symbolic() || count < 2 || count > kMaxChoices) continue;
    std::vector<Table> others(operands.begin(), operands.end());
    const auto fix_index = [&](int64_t value) {
      others[i] = Table(integer_scalar(value, index.dtype())).broadcast(index.shape());
    };
    // It pays if the index alone is what makes the result vary over many steps or elements.
    fix_index(0);
    const Shape rest = common_extent(std::span(others).subspan(1), index.rank());
    const bool others_step = std::ranges::any_of(
        others, [](const Table& y) { return y.hidden() > 0 && y.axes()[0]->is_steps(); });
    bool grows = index.hidden() > 0 && !others_step;
    for (int at = 0; at < index.rank(); ++at)
      grows |= is_one(rest[at]) && !is_one(index.extent()[at]);
    if (!grows) continue;

    // Looking the index up among its values checks it, and counts a negative one from the end.
    const Shape extent = joined(joined(Shape(axis, 1), index.extent()),
                                Shape(operation.shape.size() - axis - index.rank(), 1));
    const Array values =
        primitive::reshape(primitive::gather(primitive::iota({count}),
                                             {{index.values()}, 0, operation.param<Negatives>(1)}),
                           joined(counts_of(index.axes()), extent));
    Table result;
    for (int64_t value = 0; value < count.hint(); ++value) {
      const Table gate(values == value, index.axes(), operation.shape);
      fix_index(value);
      const Table part = only_where_chosen(gather_table(operation, others), gate);
      result = value == 0 ? part : Table::choice(gate, part, result);
    }
    return result;
  }
  return std::nullopt;
}

}  // namespace

Tabulator::Tabulator(const Recording& recording)
    : recording_(recording), graph_(*recording.closure.graph) {
  for (const auto& [node, axis] : recording.placeholders) tables_[node] = Table::of(axis);
}

const Table& Tabulator::at(NodeId root) {
  const auto known = [&](NodeId id) { return tables_.contains(id); };
  if (!known(root)) {
    for (const NodeId id : ancestors(graph_, {&root, 1}, known)) evaluate(id);
  }
  return tables_.at(root);
}

Array Tabulator::array_at(NodeId root) { return at(root).stretched(at(root).shape()); }

Table Tabulator::apply(NodeId id, Tables operands) const {
  const SourceOverride source(graph_[id].source);
  const Operation operation = operation_of(graph_, id, std::identity());
  const Op op = operation.op;
  if (operands.empty()) return Table(steppe::apply(operation, {}));
  if (is_elementwise(op)) {
    return Table::apply(op, operation.dtype, {operands.begin(), operands.end()}, operation.params)
        .broadcast(operation.shape);
  }
  const Table& x = operands[0];
  if (is_reduction(op)) return reduce_table(operation, x);
  switch (op) {
    case Op::Broadcast:
      return x.broadcast(operation.shape);
    case Op::Reshape:
      return reshape_table(x, operation.shape);
    case Op::Transpose:
      return transpose_table(operation, x);
    case Op::Slice:
      return slice_table(operation, x);
    case Op::StopGradient:
      return {stop_gradient(x.values()), x.axes(), x.shape()};
    case Op::Matmul:
    case Op::Cholesky:
    case Op::SolveTriangular:
      return matrix_table(operation, operands);
    case Op::Concatenate:
      return concatenate_table(operation, operands);
    case Op::Gather:
      if (std::optional<Table> choice = gather_as_choice(operation, operands)) return *choice;
      return gather_table(operation, operands);
    default:
      return mapped(operation, operation.shape, stretch_all(operands));
  }
}

void Tabulator::evaluate(NodeId id) {
  const Op op = graph_.op(id);
  if (op == Op::Input) {
    tables_[id] = Table(plain(recording_.closure.bound[graph_.param(id, 0)]));
    return;
  }
  if (op == Op::Result) {
    tables_[id] = results_.at(graph_.operand(id, 0))[graph_.param(id, 0)];
    return;
  }
  std::vector<Table> operands;
  for (const NodeId operand : graph_.operands(id)) operands.push_back(tables_.at(operand));
  if (!is_control(op) && op != Op::Custom && !is_effect(op)) {
    tables_[id] = apply(id, operands);
    return;
  }
  const SourceOverride source(graph_[id].source);
  const auto function = [&](const Arrays& x) { return replay_compound(graph_, id, x); };
  results_[id] = map_hidden(function, stretch_all(operands));
  tables_[id] = {};
}

void Tabulator::perform_effects() {
  for (NodeId id = 0; graph_.has_effects() && id < graph_.size(); ++id) {
    if (graph_.has_effect(id)) at(id);
  }
  const Closure& closure = recording_.closure;
  for (size_t i = 0; i < closure.writes.size(); ++i) {
    const NodeId node = graph_.outputs[closure.results.size() + i];
    if (at(node).has_sites()) {
      fail("enumerate", "a variable cannot be assigned a value that depends on {}",
           names_of(at(node).axes()));
    }
    closure.writes[i].variable.assign(array_at(node));
  }
}

}  // namespace steppe::prob
