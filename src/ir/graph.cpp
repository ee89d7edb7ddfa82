#include "ir/graph.h"

#include <algorithm>

#include "base/element.h"
#include "base/fail.h"

namespace steppe {

Graph::Graph(std::shared_ptr<SizeTable> sizes) : sizes_(std::move(sizes)), lists_(1) {}

NodeId Graph::add(Node node, std::span<const NodeId> operands) {
  const NodeId fresh = size();
  if (fresh >= kMaxNodes) {
    fail<TraceError>("jit", "a trace may hold {} operations; compile the body of the loop instead",
                     kMaxNodes);
  }
  if (!is_effect(node.op)) {
    uint64_t hash = mix_hash(static_cast<uint64_t>(node.op) << 8 | static_cast<int>(node.dtype),
                             uint64_t{node.shape} << 32 | node.params);
    for (const NodeId operand : operands) hash = mix_hash(hash, operand);
    const NodeId found = node_set_.find_or_insert(hash, fresh, [&](NodeId id) {
      const Node& other = nodes_[id];
      return other.op == node.op && other.dtype == node.dtype && other.shape == node.shape &&
             other.params == node.params && std::ranges::equal(this->operands(id), operands);
    });
    if (found != fresh) return found;
  }
  node.first_operand = static_cast<uint32_t>(operands_.size());
  node.operand_count = static_cast<uint32_t>(operands.size());
  operands_.insert(operands_.end(), operands.begin(), operands.end());
  nodes_.push_back(node);
  has_effects_ = has_effects_ || has_effect(fresh);
  return fresh;
}

NodeId Graph::add(const Operation& operation, std::span<const NodeId> operands, SourceId source) {
  return add(
      {operation.op, operation.dtype, intern(operation.shape), intern(operation.params), source},
      operands);
}

NodeId Graph::add_input(DType dtype, const Shape& shape, SourceId source) {
  return inputs.emplace_back(add({Op::Input, dtype, shape, {inputs.size()}}, {}, source));
}

NodeId Graph::add_control(Control control, std::span<const NodeId> operands, SourceId source) {
  const Operation operation{control.op, bool_, {}, {controls.size(), control.length}};
  const Control& added = controls.emplace_back(std::move(control));
  const NodeId id = add(operation, operands, source);
  const Graph& body = *added.bodies[0];
  for (uint32_t i = 0; i < added.results; ++i) {
    Shape shape = body.shape(body.outputs[i]);
    if (added.is_stacked(i)) shape.insert(shape.begin(), added.length);
    add({Op::Result, body[body.outputs[i]].dtype, shape, {i}}, {&id, 1}, source);
  }
  return id;
}

bool Graph::has_effect(NodeId id) const {
  if (!is_control(op(id))) return is_effect(op(id));
  return std::ranges::any_of(control(id).bodies,
                             [](const auto& body) { return body->has_effects(); });
}

ListId Graph::intern(const Shape& list) {
  if (list.empty()) return kEmptyList;
  uint64_t hash = list.size();
  for (const Size size : list) {
    if (size.is_symbolic()) SizeTable::require_current(size);
    hash = mix_hash(mix_hash(hash, size.hint()), SizeTable::key(size));
  }
  const auto fresh = static_cast<ListId>(lists_.size());
  const ListId found = list_set_.find_or_insert(hash, fresh, [&](ListId id) {
    return std::ranges::equal(lists_[id], list, &Size::identical);
  });
  if (found == fresh) lists_.push_back(list);
  return found;
}

std::optional<double> Graph::literal(NodeId id) const {
  if (op(id) != Op::Constant || params(id)[0].is_symbolic()) return std::nullopt;
  const auto bits = param<int64_t>(id, 0);
  return load_element<double>(&bits, nodes_[id].dtype);
}

std::vector<bool> Graph::live_nodes() const {
  std::vector<bool> live(size());
  for (const NodeId output : outputs) live[output] = true;
  for (NodeId id = size(); id-- > 0;) {
    if (has_effect(id)) live[id] = true;
    if (!live[id]) continue;
    if (is_control(op(id))) std::fill_n(live.begin() + id + 1, control(id).results, true);
    for (const NodeId operand : operands(id)) live[operand] = true;
  }
  return live;
}

Graph Graph::empty_copy() const {
  Graph copy(sizes_);
  copy.texts = texts;
  copy.controls = controls;
  copy.nodes_.reserve(nodes_.size());
  copy.operands_.reserve(operands_.size());
  return copy;
}

}  // namespace steppe
