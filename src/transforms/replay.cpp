#include "transforms/replay.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ops/level.h"
#include "steppe/ops/debug.h"
#include "steppe/ops/elementwise.h"
#include "transforms/assertions.h"
#include "transforms/closure.h"

namespace steppe {
namespace {

/// `control` for use in the current trace, whose sizes may not be those that it was traced with.
Control resized(Control control, const std::function<Size(Size)>& size) {
  if (&control.bodies[0]->sizes() == SizeTable::current()) return control;
  const auto resize = [&](Size& item) { item = item.is_symbolic() ? size(item) : item; };
  resize(control.length);
  for (auto& body : control.bodies) {
    std::vector<ArraySpec> specs = specs_of(*body, body->inputs);
    for (ArraySpec& spec : specs) std::ranges::for_each(spec.shape, resize);
    body =
        close([&](const Arrays& inputs) { return call(*body, inputs, Effects::Keep, size); }, specs)
            .graph;
  }
  return control;
}

}  // namespace

std::vector<NodeId> ancestors(const Graph& graph, std::span<const NodeId> roots,
                              const std::function<bool(NodeId)>& known) {
  std::unordered_set<NodeId> seen;
  std::vector<NodeId> found;
  const auto visit = [&](NodeId id) {
    if (!(known && known(id)) && seen.insert(id).second) found.push_back(id);
  };
  std::ranges::for_each(roots, visit);
  for (size_t next = 0; next < found.size();) {
    std::ranges::for_each(graph.operands(found[next++]), visit);
  }
  std::ranges::sort(found);
  return found;
}

std::vector<bool> dependents(const Graph& graph, std::span<const NodeId> sources) {
  std::vector<bool> found(graph.size());
  for (const NodeId source : sources) found[source] = true;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (std::ranges::any_of(graph.operands(id), [&](NodeId x) { return found[x]; }))
      found[id] = true;
  }
  return found;
}

std::vector<NodeId> with_effects(const Graph& graph, std::vector<NodeId> roots, NodeId begin,
                                 NodeId end) {
  for (NodeId id = begin; id < end; ++id) {
    if (graph.has_effect(id)) roots.push_back(id);
  }
  return roots;
}

Operation operation_of(const Graph& graph, NodeId id, const std::function<Size(Size)>& size) {
  Operation operation{graph.op(id), graph[id].dtype, graph.shape(id), graph.params(id)};
  for (Shape* list : {&operation.shape, &operation.params}) {
    for (Size& item : *list) item = item.is_symbolic() ? size(item) : item;
  }
  return operation;
}

Arrays replay_compound(const Graph& graph, NodeId id, const Arrays& operands,
                       const std::function<Size(Size)>& size) {
  if (is_control(graph.op(id))) return apply_control(resized(graph.control(id), size), operands);
  if (graph.op(id) == Op::Custom) {
    return apply_custom(*graph.custom_rules[graph.param(id, 0)],
                        {operands.begin(), operands.begin() + graph.param(id, 1)});
  }
  const std::string& text = graph.texts[graph.param(id, 0)];
  graph.op(id) == Op::Check ? require_all(operands[0], text) : debug::print(text, operands);
  return {};
}

Arrays replay(const Graph& graph, std::span<const NodeId> roots,
              const std::function<Array(size_t)>& input, const std::function<Size(Size)>& size,
              const Given& given) {
  // A value is dropped at its last use, which frees it or lets that use work in place.
  struct Slot {
    Array value;
    size_t uses = 0;
  };
  std::unordered_map<NodeId, Slot> slots;
  std::unordered_map<NodeId, Arrays> results;
  const auto take = [&](NodeId id) {
    if (const auto found = given.find(id); found != given.end()) return found->second;
    Slot& slot = slots[id];
    return --slot.uses == 0 ? std::move(slot.value) : slot.value;
  };
  const auto needed = ancestors(graph, roots, [&](NodeId id) { return given.contains(id); });
  for (const NodeId root : roots) ++slots[root].uses;
  for (const NodeId id : needed) {
    for (const NodeId operand : graph.operands(id)) ++slots[operand].uses;
  }

  for (const NodeId id : needed) {
    const Op op = graph.op(id);
    const SourceOverride source(graph[id].source);
    Operands operands;
    for (const NodeId operand : graph.operands(id)) operands.push_back(take(operand));
    if (op == Op::Input) {
      slots[id].value = input(graph.param(id, 0));
    } else if (op == Op::StopGradient) {
      slots[id].value = stop_gradient(operands[0]);
    } else if (op == Op::Print || op == Op::Check || op == Op::Custom || is_control(op)) {
      results[id] = replay_compound(graph, id, {operands.begin(), operands.end()}, size);
    } else if (op == Op::Result) {
      slots[id].value = std::move(results[graph.operand(id, 0)].at(graph.param(id, 0)));
    } else {
      slots[id].value = apply(operation_of(graph, id, size), std::move(operands));
    }
  }
  Arrays values;
  for (const NodeId root : roots) values.push_back(take(root));
  return values;
}

Arrays call(const Graph& graph, std::span<const Array> inputs, Effects effects,
            const std::function<Size(Size)>& size, const Given& given) {
  std::vector<NodeId> roots = graph.outputs;
  if (effects == Effects::Keep && graph.has_effects())
    roots = with_effects(graph, std::move(roots), 0, graph.size());
  Arrays outputs = replay(
      graph, roots, [&](size_t index) { return inputs[index]; }, size, given);
  outputs.resize(graph.outputs.size());
  return outputs;
}

}  // namespace steppe
