#include "compiler/cuts.h"

#include <algorithm>
#include <ranges>

namespace steppe {
namespace {

// Bounds the work for each operand, which keeps the passes linear.
constexpr int kMaxViewsFollowed = 8;

bool is_real(Size size) { return !size.identical(1); }

/// A reshape keeps a cut that is on the first axis of any size, if the new one divides alike.
std::optional<int> reshaped_axis(const Graph& graph, const Shape& from, int axis, const Shape& to,
                                 Size extent) {
  const auto* first = std::ranges::find_if(to, is_real);
  const bool kept = std::ranges::find_if(from, is_real) == &from[axis] && first != to.end() &&
                    divides_into(graph, *first, extent);
  return kept ? std::optional(static_cast<int>(first - to.begin())) : std::nullopt;
}

std::optional<int> follow_views(const Graph& graph, NodeId id, Size extent, int depth) {
  if (!is_view(graph.op(id))) return is_stacked(graph, id) ? 1 : 0;
  const NodeId operand = graph.operand(id, 0);
  const auto axis = depth > 0 ? follow_views(graph, operand, extent, depth - 1) : std::nullopt;
  if (!axis) return std::nullopt;
  const Shape& from = graph.shape(operand);
  const Shape& to = graph.shape(id);
  const int rank = graph.rank(id);
  switch (graph.op(id)) {
    case Op::Transpose:
      return static_cast<int>(std::ranges::find(graph.params(id), *axis) -
                              graph.params(id).begin());
    case Op::Broadcast:
      return *axis + rank - graph.rank(operand);
    case Op::Slice: {
      const bool whole =
          to[*axis].identical(from[*axis]) && graph.param<int64_t>(id, rank + *axis) == 1;
      return whole ? axis : std::nullopt;
    }
    default:
      return reshaped_axis(graph, from, *axis, to, extent);
  }
}

/// The same axis after a reshape that only adds or drops axes of size 1.
std::optional<int> squeezed_axis(const Shape& from, int axis, const Shape& to) {
  auto before = from | std::views::filter(is_real);
  auto after = to | std::views::filter(is_real);
  if (!std::ranges::equal(before, after, &Size::identical)) return std::nullopt;
  const auto position = std::count_if(from.begin(), from.begin() + axis, is_real);
  return static_cast<int>(std::next(after.begin(), position).base() - to.begin());
}

std::optional<int> follow_broadcasts(const Graph& graph, NodeId id, int base_axis, int depth) {
  if (!is_view(graph.op(id))) return base_axis;
  const NodeId operand = graph.operand(id, 0);
  const auto axis =
      depth > 0 ? follow_broadcasts(graph, operand, base_axis, depth - 1) : std::nullopt;
  if (!axis) return std::nullopt;
  if (graph.op(id) == Op::Broadcast) return *axis + graph.rank(id) - graph.rank(operand);
  if (graph.op(id) != Op::Reshape) return std::nullopt;
  return squeezed_axis(graph.shape(operand), *axis, graph.shape(id));
}

std::optional<Stack> stack_of(const Graph& graph, const Shape& shape) {
  if (shape.size() < 3) return std::nullopt;
  const Size* rows = shape.end() - 2;
  return Stack{graph.sizes().canonical(product(Shape(shape.begin(), rows))), *rows};
}

/// For each input of a tiled body, whether a tile reads only its own share of the first axis.
std::vector<bool> sliced_inputs(const Plan& body, Size extent) {
  const Graph& graph = body.graph;
  std::vector<bool> sliced;
  for (const NodeId input : graph.inputs)
    sliced.push_back(graph.rank(input) > 0 && divides_into(graph, graph.shape(input)[0], extent));
  for (const Step& step : body.steps) {
    for (const Operand& operand : body.inputs(step)) {
      if (operand.is_position) continue;
      const Storage& storage = body.storages[body.storage_of[operand.node]];
      if (storage.kind != Storage::Kind::Input) continue;
      if (operand.role != TileRole::Sliced ||
          tiled_axis(graph, operand.node, extent) != operand.tile_axis) {
        sliced[storage.index] = false;
      }
    }
  }
  return sliced;
}

}  // namespace

std::optional<Cut> loop_cut(const Plan& plan, const Step& step) {
  if (plan.graph.op(step.root) != Op::Scan) return std::nullopt;
  const Control& control = plan.graph.control(step.root);
  const Plan& body = plan.bodies[plan.graph.param(step.root, 0)][0];
  if (!body.loop_tile) return std::nullopt;
  Cut cut{{}, body.graph.list(body.loop_tile->extent)[0]};
  const std::vector<bool> sliced = sliced_inputs(body, cut.extent);
  for (uint32_t i = 0; i < step.input_count; ++i) {
    const bool sequence = i >= control.carries && i < control.first_constant();
    cut.axes.push_back(!sliced[i] ? Cut::kWhole : sequence ? 1 : 0);
  }
  for (uint32_t i = 0; i < control.results; ++i) {
    const TileRole role = body.loop_tile->output_roles[i];
    if (role == TileRole::Whole) return std::nullopt;
    cut.axes.push_back(role == TileRole::Accumulated ? Cut::kAccumulated
                       : control.is_stacked(i)       ? 1
                                                     : 0);
  }
  return cut;
}

SmallVector<Cut, 2> possible_cuts(const Plan& plan, const Step& step) {
  const Graph& graph = plan.graph;
  const NodeId root = step.root;
  const auto operands = plan.all_operands(step);
  SmallVector<Cut, 2> cuts;
  if (graph[root].is_scalar()) return cuts;
  const auto cut_all = [&](Size extent) -> Cut& {
    cuts.push_back({{}, extent});
    for (const Operand& operand : operands) {
      cuts.back().axes.push_back(graph[operand.node].is_scalar() ? Cut::kWhole : 0);
    }
    return cuts.back();
  };
  const Size rows = graph.shape(root)[0];
  const Op op = graph.op(root);
  if (step.program != kNone) {
    Cut& cut = cut_all(graph.list(step.domain)[0]);
    if (is_reduction(op) && graph.param(root, 0) == 0) cut.axes.back() = Cut::kAccumulated;
  } else if (op == Op::Matmul && graph.rank(root) == 2) {
    cuts.push_back({{0, Cut::kWhole, 0}, rows});
    cuts.push_back({{1, 0, Cut::kAccumulated}, graph.shape(operands[1].node)[0]});
  } else if (op == Op::Gather && graph.param(root, 0) > 0) {
    Cut& cut = cut_all(rows);
    std::fill(cut.axes.begin() + 1, cut.axes.end() - 1, Cut::kWhole);
  } else if (op == Op::Gather) {
    if (!graph[operands[1].node].is_scalar()) cut_all(rows).axes.front() = Cut::kWhole;
  } else if (op == Op::Matmul || (op == Op::ArgSort && graph.rank(root) > 1) ||
             ((op == Op::Concatenate || op == Op::Cumsum) && graph.param(root, 0) > 0)) {
    cut_all(rows);
  }
  return cuts;
}

bool divides_into(const Graph& graph, Size size, Size extent) {
  return size.identical(extent) || graph.sizes().is_multiple(size, extent);
}

std::optional<int> tiled_axis(const Graph& graph, NodeId id, Size extent) {
  return follow_views(graph, id, extent, kMaxViewsFollowed);
}

std::optional<int> axis_in_view(const Graph& graph, NodeId id, int base_axis) {
  return follow_broadcasts(graph, id, base_axis, kMaxViewsFollowed);
}

bool makes_large_matrices(const Graph& graph, NodeId id) {
  // Smaller matrices are better tiled many at a time, along with the steps around them.
  constexpr int64_t kLeastSide = 32;
  const auto is_long = [](Size side) { return side.is_symbolic() || side.hint() >= kLeastSide; };
  return graph.op(id) == Op::Matmul && graph.rank(id) >= 3 &&
         std::all_of(graph.shape(id).end() - 2, graph.shape(id).end(), is_long);
}

std::optional<Stack> independent_rows(const Plan& plan, const Step& step) {
  const Graph& graph = plan.graph;
  const NodeId root = step.root;
  if (step.program == kNone && graph.op(root) != Op::Matmul) return std::nullopt;
  if (is_reduction(graph.op(root)) && graph.param(root, 0) != graph.rank(root) - 1)
    return std::nullopt;
  return stack_of(graph, graph.shape(root));
}

bool keeps_rows(const Graph& graph, NodeId id, const Stack& stack) {
  for (int depth = 0; depth < kMaxViewsFollowed; ++depth, id = graph.operand(id, 0)) {
    const std::optional<Stack> seen = stack_of(graph, graph.shape(id));
    if (!seen || !seen->identical(stack) || graph.op(id) == Op::Transpose) return false;
    if (!is_view(graph.op(id))) return true;
    for (int axis = 0; graph.op(id) == Op::Slice && axis < graph.rank(id) - 1; ++axis) {
      if (graph.param<int64_t>(id, graph.rank(id) + axis) != 1) return false;
    }
  }
  return false;
}

void apply_cut(Plan& plan, const Step& step, const Cut& cut) {
  for (size_t i = 0; i < cut.axes.size(); ++i) {
    Operand& operand = plan.operands[step.first_operand + i];
    if (cut.axes[i] == Cut::kAccumulated) operand.role = TileRole::Accumulated;
    if (cut.axes[i] < 0) continue;
    operand.role = TileRole::Sliced;
    operand.tile_axis = static_cast<uint8_t>(cut.axes[i]);
  }
}

}  // namespace steppe
