// Each node is offered to the rules for its kind as it is copied. Its operands have been simplified
// already, so a rule looks only a step or two back, and what it builds is offered in turn. Rules
// keep results the same up to rounding, NaN and infinities included, except that a sparse update
// by a rate that is not finite spoils only the rows it touches.

#include <algorithm>

#include "base/element.h"
#include "compiler/passes.h"
#include "compiler/patterns.h"

namespace steppe {
namespace {

// How many views a rule will look through.
constexpr int kMaxViewDepth = 4;
constexpr size_t kMaxJoinedWindows = 8;
// A smaller outer product takes less time than starting the kernel for products.
constexpr int64_t kLargeSide = 32;

class Simplifier {
 public:
  Simplifier(Graph& graph, SourceId source) : graph_(graph), source_(source) {}

  NodeId emit(Node node, NodeIds operands) {
    NodeId simpler = kNoNode;
    if (is_elementwise(node.op)) simpler = elementwise(node, operands);
    if (is_view(node.op)) simpler = view(node, operands[0]);
    if (is_reduction(node.op) && graph_[operands[0]].shape == node.shape) simpler = operands[0];
    if (node.op == Op::Matmul) simpler = matmul(node, operands);
    if (node.op == Op::UpdateSlice) simpler = update_slice(node, operands);
    if (node.op == Op::StopGradient) simpler = operands[0];
    if (node.op == Op::Result && graph_.op(operands[0]) == Op::Custom) {
      const int64_t index = graph_.list(node.params)[0].hint();
      simpler = graph_.operand(operands[0], graph_.param(operands[0], 1) + index);
    }
    return simpler != kNoNode ? simpler : graph_.add(node, operands);
  }

 private:
  NodeId emit(Op op, DType dtype, ListId shape, NodeIds operands, ListId params = kEmptyList) {
    return emit({op, dtype, shape, params, source_}, std::move(operands));
  }
  NodeId broadcast(NodeId x, ListId shape) {
    return emit(Op::Broadcast, graph_[x].dtype, shape, {x});
  }
  NodeId inner(NodeId x) const { return graph_.operand(x, 0); }

  bool is_splat(NodeId x) const {
    return graph_.op(x) == Op::Broadcast && graph_[inner(x)].is_scalar();
  }
  bool is_filled_with(NodeId x, double value) const {
    return graph_.literal(is_splat(x) ? inner(x) : x) == value;
  }

  NodeId elementwise(const Node& node, NodeIds& operands) {
    for (NodeId& operand : operands) {
      if (is_splat(operand)) operand = inner(operand);
    }
    if (const NodeId small = before_broadcast(node, operands); small != kNoNode) {
      return broadcast(small, node.shape);
    }
    if (const NodeId moved = before_transpose(node, operands); moved != kNoNode) return moved;
    const NodeId x = operands.front();
    const NodeId y = operands.back();
    switch (node.op) {
      case Op::Cast:
        return cast(node, x);
      case Op::Negative:
        return graph_.op(x) == Op::Negative ? inner(x) : kNoNode;
      case Op::Multiply:
        if (is_filled_with(x, 1)) return y;
        return is_filled_with(y, 1) ? x : kNoNode;
      case Op::Divide:
        return is_filled_with(y, 1) ? x : kNoNode;
      case Op::Select:
        return is_filled_with(x, 1) ? broadcast(operands[1], node.shape) : kNoNode;
      case Op::Add:
      case Op::Subtract:
        return sparse_update(node, x, y);
      default:
        return kNoNode;
    }
  }

  /// The operation on smaller arrays, if every operand is a scalar or a broadcast from one shape.
  NodeId before_broadcast(Node node, NodeIds operands) {
    if (node.is_scalar()) return kNoNode;
    node.shape = kEmptyList;
    for (NodeId& operand : operands) {
      if (graph_[operand].is_scalar()) continue;
      if (graph_.op(operand) != Op::Broadcast) return kNoNode;
      operand = inner(operand);
      if (!node.is_scalar() && node.shape != graph_[operand].shape) return kNoNode;
      node.shape = graph_[operand].shape;
    }
    return emit(node, std::move(operands));
  }

  /// The same result with the transpose last, if every operand is a scalar or transposed alike.
  /// The operation then walks memory in order.
  NodeId before_transpose(const Node& node, NodeIds operands) {
    std::optional<Node> view;
    for (NodeId& operand : operands) {
      if (graph_[operand].is_scalar()) continue;
      if (graph_.op(operand) != Op::Transpose) return kNoNode;
      if (view && view->params != graph_[operand].params) return kNoNode;
      view = graph_[operand];
      operand = inner(operand);
    }
    if (!view) return kNoNode;
    const auto* full =
        std::ranges::find_if(operands, [&](NodeId x) { return !graph_[x].is_scalar(); });
    const NodeId result = emit(node.op, node.dtype, graph_[*full].shape, operands);
    return emit(Op::Transpose, node.dtype, node.shape, {result}, view->params);
  }

  NodeId cast(const Node& node, NodeId x) {
    const DType from = graph_[x].dtype;
    if (from == node.dtype) return x;
    if (graph_.literal(x)) {
      const auto bits = graph_.param<int64_t>(x, 0);
      int64_t converted = 0;
      convert_element(&bits, from, &converted, node.dtype);
      return graph_.add({Op::Constant, node.dtype, {}, {converted}}, {}, source_);
    }
    const bool undoes_widening = graph_.op(x) == Op::Cast && graph_[inner(x)].dtype == node.dtype &&
                                 is_floating(node.dtype) && is_floating(from) &&
                                 size_of(from) > size_of(node.dtype);
    return undoes_widening ? inner(x) : kNoNode;
  }

  /// `table - rate * gradient`, where the gradient is zero but for a few rows, touches only those.
  NodeId sparse_update(const Node& node, NodeId table, NodeId change) {
    if (graph_.op(table) != Op::Input || graph_[table].shape != node.shape) return kNoNode;
    NodeId rate = kNoNode;
    if (graph_.op(change) == Op::Multiply) {
      const int side = graph_[inner(change)].is_scalar() ? 0 : 1;
      rate = graph_.operand(change, side);
      change = graph_.operand(change, 1 - side);
      if (!graph_[rate].is_scalar()) return kNoNode;
    }
    const bool sparse = graph_.op(change) == Op::Scatter && is_filled_with(inner(change), 0) &&
                        graph_.param<Combine>(change, 2) == Combine::Add &&
                        graph_.operands(change).size() == 3;
    if (!sparse || !is_floating(node.dtype) || is_half(node.dtype)) return kNoNode;

    auto [rows, ids] = with_repeats_grouped(change);
    const ListId shape = graph_[rows].shape;
    if (rate != kNoNode) rows = emit(Op::Multiply, node.dtype, shape, {rows, rate});
    if (node.op == Op::Subtract) rows = emit(Op::Negative, node.dtype, shape, {rows});
    return emit(Op::Scatter, node.dtype, node.shape, {table, rows, ids}, graph_[change].params);
  }

  /// A scatter's updates and ids, sorted by id so that each row's are summed before they are added.
  /// One at a time, each could be too small to change the table.
  std::pair<NodeId, NodeId> with_repeats_grouped(NodeId scatter) {
    const NodeId rows = graph_.operand(scatter, 1);
    const NodeId ids = graph_.operand(scatter, 2);
    const Size count = graph_.sizes().canonical(product(graph_.shape(ids)));
    const ListId flat = graph_.intern({count});
    const int axis = graph_.param(scatter, 0);
    Shape shape = graph_.shape(scatter);
    shape[axis] = count;
    const auto reshape = [&](NodeId x, ListId to) {
      return emit(Op::Reshape, graph_[x].dtype, to, {x});
    };
    const NodeId order = emit(Op::ArgSort, int64, flat, {reshape(ids, flat)}, graph_.intern({0}));
    const auto sorted = [&](NodeId x, ListId to, int along) {
      const ListId params = graph_.intern({along, static_cast<int>(Negatives::Refuse)});
      return emit(Op::Gather, graph_[x].dtype, to, {reshape(x, to), order}, params);
    };
    return {sorted(rows, graph_.intern(shape), axis), sorted(ids, flat, 0)};
  }

  /// Whether the window with these parameters is the whole of a shape that it equals.
  bool is_whole_window(const Node& node) const {
    const Params& params = graph_.list(node.params);
    const size_t rank = graph_.list(node.shape).size();
    return std::all_of(params.begin() + rank, params.begin() + 2 * rank,
                       [](Size step) { return step.hint() == 1; });
  }

  /// `checkpoint` keeps two computations of one value apart with a reshape that has a parameter.
  static bool is_fence(const Node& node) {
    return node.op == Op::Reshape && node.params != kEmptyList;
  }

  NodeId view(const Node& node, NodeId x) {
    const Node operand = graph_[x];
    if (node.op == Op::Transpose) return transpose(node, x);
    if (is_fence(node)) return operand.op == Op::Constant ? x : kNoNode;
    if (operand.shape == node.shape && (node.op != Op::Slice || is_whole_window(node))) return x;
    if (is_splat(x)) return broadcast(inner(x), node.shape);
    if (repeats_elements(node, x) && is_large_pattern(graph_, x)) return spread(node, x);
    if (node.op == operand.op && node.op != Op::Slice && !is_fence(operand))
      return emit(node, {inner(x)});
    // A window of converted data costs the window, however large the data.
    if (node.op == Op::Slice && operand.op == Op::Cast && graph_.op(inner(x)) == Op::Input) {
      const NodeId data = inner(x);
      const NodeId window = emit(Op::Slice, graph_[data].dtype, node.shape, {data}, node.params);
      return emit(Op::Cast, node.dtype, node.shape, {window});
    }
    return kNoNode;
  }

  /// Whether a view only adds or stretches axes of size 1.
  bool repeats_elements(const Node& view, NodeId x) const {
    if (view.op != Op::Reshape) return view.op == Op::Broadcast;
    return graph_.list(view.shape).size() > graph_.shape(x).size() &&
           std::ranges::equal(real_sizes(graph_.list(view.shape)), real_sizes(graph_.shape(x)),
                              &Size::identical);
  }

  static Shape real_sizes(const Shape& shape) {
    Shape sizes;
    std::ranges::copy_if(shape, std::back_inserter(sizes), [](Size s) { return !s.identical(1); });
    return sizes;
  }

  /// The view of a pattern, as the pattern's operations on views of its broadcasts.
  NodeId spread(const Node& view, NodeId x) {
    const Node node = graph_[x];
    if (node.is_scalar()) return x;
    if (node.op != Op::Broadcast) {
      NodeIds operands(graph_.operands(x).begin(), graph_.operands(x).end());
      for (NodeId& operand : operands) operand = spread(view, operand);
      return emit({node.op, node.dtype, view.shape, node.params, node.source}, operands);
    }
    const NodeId source = inner(x);
    if (view.op == Op::Broadcast) return broadcast(source, view.shape);
    // The source keeps its sizes, at the places that their axes have after the reshape.
    const Shape& from = graph_.shape(x);
    const int missing = graph_.rank(x) - graph_.rank(source);
    Shape shape = graph_.list(view.shape);
    int axis = 0;
    for (Size& size : shape) {
      if (size.identical(1)) continue;
      while (from[axis].identical(1)) ++axis;
      size = axis < missing ? 1 : graph_.shape(source)[axis - missing];
      ++axis;
    }
    return broadcast(emit(Op::Reshape, node.dtype, graph_.intern(shape), {source}), view.shape);
  }

  NodeId transpose(Node node, NodeId x) {
    Params axes = graph_.list(node.params);
    if (std::ranges::is_sorted(axes)) return x;
    if (is_splat(x)) return broadcast(inner(x), node.shape);
    if (graph_.op(x) != Op::Transpose) return kNoNode;
    for (Size& axis : axes) axis = graph_.params(x)[axis.hint()];
    node.params = graph_.intern(axes);
    return emit(node, {inner(x)});
  }

  NodeId update_slice(const Node& node, const NodeIds& operands) {
    if (!is_whole_window(node)) return kNoNode;
    if (graph_[operands[1]].shape != node.shape) return joined_windows(node, operands);
    const auto combine = static_cast<Combine>(graph_.list(node.params).back().hint());
    if (combine == Combine::Set) return operands[1];
    return emit(node.dtype == bool_ ? Op::Or : Op::Add, node.dtype, node.shape, operands);
  }

  /// Windows that tile an array of zeros along one axis, as the gradient of a split does, are a
  /// concatenation.
  NodeId joined_windows(const Node& node, const NodeIds& operands) {
    const Shape& whole = graph_.list(node.shape);
    const auto axis = static_cast<size_t>(
        std::ranges::mismatch(whole, graph_.shape(operands[1]), &Size::identical).in1 -
        whole.begin());
    SmallVector<std::pair<int64_t, NodeId>, 8> parts;
    const auto take = [&](const Node& update, NodeId part) {
      Shape shape = graph_.shape(part);
      const Size start = graph_.list(update.params)[axis];
      const bool known = !start.is_symbolic() && !shape[axis].is_symbolic();
      shape[axis] = whole[axis];
      parts.push_back({start.hint(), part});
      return known && is_whole_window(update) && std::ranges::equal(shape, whole, &Size::identical);
    };
    if (whole[axis].is_symbolic() || !take(node, operands[1])) return kNoNode;
    NodeId base = operands[0];
    for (; graph_.op(base) == Op::UpdateSlice && parts.size() < kMaxJoinedWindows;
         base = inner(base)) {
      if (!take(graph_[base], graph_.operand(base, 1))) return kNoNode;
    }
    if (!is_filled_with(base, 0)) return kNoNode;

    std::ranges::sort(parts);
    NodeIds in_order;
    int64_t covered = 0;
    for (const auto& [start, part] : parts) {
      if (start != covered) return kNoNode;
      covered += graph_.shape(part)[axis].hint();
      in_order.push_back(part);
    }
    if (covered != whole[axis].hint()) return kNoNode;
    return emit(Op::Concatenate, node.dtype, node.shape, in_order, graph_.intern({axis}));
  }

  NodeId matmul(const Node& node, NodeIds& operands) {
    // With nothing to sum, a product is elementwise, and fuses with what follows.
    const auto has_type = [&](NodeId x) { return graph_[x].dtype == node.dtype; };
    if (graph_.shape(operands[0]).back().identical(1) && std::ranges::all_of(operands, has_type)) {
      return emit(Op::Multiply, node.dtype, node.shape,
                  {broadcast(operands[0], node.shape), broadcast(operands[1], node.shape)});
    }
    if (!is_floating(node.dtype)) return kNoNode;
    for (NodeId& operand : operands) {
      const NodeId original = uncast(operand, node.dtype, kMaxViewDepth);
      if (original != kNoNode) operand = original;
    }
    return kNoNode;
  }

  /// `x` as it was before a floating cast to `dtype`, which a product can do as it loads.
  NodeId uncast(NodeId x, DType dtype, int depth) {
    Node node = graph_[x];
    if (node.dtype != dtype) return kNoNode;
    if (node.op == Op::Cast) return is_floating(graph_[inner(x)].dtype) ? inner(x) : kNoNode;
    if (!is_view(node.op) || depth == 0) return kNoNode;
    const NodeId original = uncast(inner(x), dtype, depth - 1);
    if (original == kNoNode) return kNoNode;
    node.dtype = graph_[original].dtype;
    return emit(node, {original});
  }

  Graph& graph_;
  SourceId source_;
};

bool is_large_outer_product(const Graph& graph, const Node& node, const NodeIds& operands) {
  const auto is_large = [](Size side) { return side.hint() >= kLargeSide; };
  return node.op == Op::Matmul && graph.shape(operands[0]).back().identical(1) &&
         std::ranges::all_of(graph.list(node.shape), is_large);
}

}  // namespace

Graph simplify(const Graph& graph, OuterProducts outer_products) {
  std::vector<bool> kept(graph.size(), outer_products == OuterProducts::Keep);
  for (const NodeId output : graph.outputs) kept[output] = true;
  return rebuild(graph, [&](Graph& to, const Node& node, NodeIds& operands, NodeId id) {
    if (kept[id] && is_large_outer_product(to, node, operands)) return to.add(node, operands);
    return Simplifier(to, node.source).emit(node, std::move(operands));
  });
}

}  // namespace steppe
