// An optimizer's step counts and rates, and the keys of random draws, make hundreds of scalar
// operations in one training step. Each would be a kernel launch; on the host it is nanoseconds.

#include <algorithm>

#include "compiler/passes.h"

namespace steppe {

std::optional<Graph> split_prologue(Graph& graph, const std::vector<bool>& on_host) {
  const std::vector<bool> live = graph.live_nodes();
  std::vector<bool> hosted(graph.size());
  std::vector<bool> handed_over(graph.size());
  const auto is_host_scalar = [&](NodeId input) {
    return graph[input].is_scalar() && on_host[graph.param(input, 0)];
  };
  const auto hand_over = [&](NodeId id) {
    handed_over[id] = hosted[id] && is_elementwise(graph.op(id));
  };
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Op op = graph.op(id);
    if (!live[id]) continue;
    if (graph[id].is_scalar()) {
      hosted[id] = op == Op::Constant || (op == Op::Input && is_host_scalar(id)) ||
                   (is_elementwise(op) &&
                    std::ranges::all_of(graph.operands(id), [&](NodeId x) { return hosted[x]; }));
    }
    if (!hosted[id]) std::ranges::for_each(graph.operands(id), hand_over);
  }
  std::ranges::for_each(graph.outputs, hand_over);

  Graph prologue = graph.empty_copy();
  Graph rest = graph.empty_copy();
  std::vector<NodeId> in_prologue(graph.size(), kNoNode);
  std::vector<NodeId> in_rest(graph.size(), kNoNode);
  const auto copy = [&](Graph& to, std::vector<NodeId>& copies, NodeId id) {
    NodeIds operands;
    for (const NodeId operand : graph.operands(id)) operands.push_back(copies[operand]);
    copies[id] = copy_node(to, graph, id, operands);
  };
  for (const NodeId id : graph.inputs) {
    if (is_host_scalar(id))
      in_prologue[id] = prologue.add_input(graph[id].dtype, {}, graph[id].source);
    in_rest[id] = rest.add_input(graph[id].dtype, graph.shape(id), graph[id].source);
  }
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!live[id] || graph.op(id) == Op::Input) continue;
    if (hosted[id]) copy(prologue, in_prologue, id);
    if (handed_over[id]) {
      prologue.outputs.push_back(in_prologue[id]);
      in_rest[id] = rest.add_input(graph[id].dtype, {}, graph[id].source);
    } else if (!hosted[id] || graph.op(id) == Op::Constant) {
      copy(rest, in_rest, id);
    }
  }
  if (prologue.outputs.empty()) return std::nullopt;
  for (const NodeId output : graph.outputs) rest.outputs.push_back(in_rest[output]);
  graph = std::move(rest);
  prologue.controls.clear();
  return prologue;
}

}  // namespace steppe
