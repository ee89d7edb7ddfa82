// One step of a loop is too little work for an accelerator, so each product there costs a launch
// and little else. The steps of a recurrent layer need only the product with its state: that with
// the input can be made before the loop, and the gradients of the input and the weights after it,
// each for all steps at once.

#include <algorithm>

#include "compiler/passes.h"

namespace steppe {
namespace {

class LoopBatcher {
 public:
  LoopBatcher(Graph& outer, const Control& control, const NodeIds& operands)
      : outer_(outer),
        control_(control),
        body_(*control.bodies[0]),
        operands_(operands),
        uses_(use_counts(body_, body_.live_nodes())) {}

  /// What replaces each result.
  std::vector<NodeId> run(SourceId source) {
    for (NodeId id = 0; id < body_.size(); ++id) {
      if (uses_[id] > 0 && is_times_weight(id) && is_sequence(body_.operand(id, 0)))
        early_.push_back(id);
    }
    std::vector<NodeId> sums;
    for (uint32_t i = 0; i < control_.results; ++i) {
      const NodeId output = body_.outputs[i];
      if (!is_late(i)) (i < control_.first_sum() ? outputs_ : sums).push_back(output);
    }
    for (uint32_t i = 0; i < control_.results; ++i) {
      if (!is_late(i)) continue;
      for (const NodeId value : varying_operands(i)) {
        if (!is_sequence(value) && find_y(value) == outputs_.end()) outputs_.push_back(value);
      }
    }
    const auto first_sum = static_cast<uint32_t>(outputs_.size());
    outputs_.insert(outputs_.end(), sums.begin(), sums.end());
    first_result_ = add_loop(static_cast<uint32_t>(sums.size()), source) + 1;

    std::vector<NodeId> results;
    uint32_t next = 0;
    for (uint32_t i = 0; i < control_.results; ++i) {
      if (i == control_.first_sum()) next = first_sum;
      results.push_back(is_late(i) ? after_loop(i) : first_result_ + next++);
    }
    return results;
  }

 private:
  uint32_t input_index(NodeId id) const {
    return body_.op(id) == Op::Input ? body_.param<uint32_t>(id, 0) : kNone;
  }
  bool is_sequence(NodeId id) const {
    return input_index(id) >= control_.carries && input_index(id) < control_.first_constant();
  }
  bool is_weight(NodeId id) const {
    while (is_view(body_.op(id))) id = body_.operand(id, 0);
    return input_index(id) != kNone && input_index(id) >= control_.first_constant();
  }
  bool is_product(NodeId id) const { return body_.op(id) == Op::Matmul && body_.rank(id) == 2; }
  bool is_times_weight(NodeId id) const {
    return is_product(id) && is_weight(body_.operand(id, 1));
  }

  /// Whether a result is better made after the loop.
  bool is_late(uint32_t result) const {
    const NodeId id = body_.outputs[result];
    if (result < control_.carries || uses_[id] > 1) return false;
    if (control_.is_stacked(result)) return is_times_weight(id);
    return body_.op(id) == Op::Sum ||
           (is_product(id) && body_.op(body_.operand(id, 0)) == Op::Transpose);
  }

  NodeIds varying_operands(uint32_t result) const {
    const NodeId id = body_.outputs[result];
    if (control_.is_stacked(result) || body_.op(id) == Op::Sum) return {body_.operand(id, 0)};
    return {body_.operand(body_.operand(id, 0), 0), body_.operand(id, 1)};
  }

  std::vector<NodeId>::const_iterator find_y(NodeId value) const {
    return std::find(outputs_.begin() + control_.carries, outputs_.end(), value);
  }

  NodeId add_like(NodeId id, Op op, const Shape& shape, const NodeIds& operands,
                  const Params& params = {}) {
    const DType dtype = is_view(op) ? outer_[operands[0]].dtype : body_[id].dtype;
    return outer_.add({op, dtype, shape, params}, operands, body_[id].source);
  }

  Shape stacked_shape(NodeId id) const {
    Shape shape = body_.shape(id);
    shape.insert(shape.begin(), control_.length);
    return shape;
  }

  /// The rows of a value on every step, one under another.
  NodeId all_rows(NodeId id) {
    const NodeId stacked = is_sequence(id)
                               ? operands_[input_index(id)]
                               : first_result_ + static_cast<NodeId>(find_y(id) - outputs_.begin());
    Shape shape = body_.shape(id);
    shape[0] = outer_.sizes().canonical(shape[0] * control_.length);
    return add_like(id, Op::Reshape, shape, {stacked});
  }

  NodeId weight(NodeId id) {
    if (body_.op(id) == Op::Input) return operands_[input_index(id)];
    return add_like(id, body_.op(id), body_.shape(id), {weight(body_.operand(id, 0))},
                    body_.params(id));
  }

  NodeId times_weight(NodeId id) {
    const NodeId rows = all_rows(body_.operand(id, 0));
    const NodeId product = add_like(id, Op::Matmul, {outer_.shape(rows)[0], body_.shape(id)[1]},
                                    {rows, weight(body_.operand(id, 1))});
    return add_like(id, Op::Reshape, stacked_shape(id), {product});
  }

  NodeId after_loop(uint32_t result) {
    const NodeId id = body_.outputs[result];
    if (control_.is_stacked(result)) return times_weight(id);
    const NodeIds values = varying_operands(result);
    const NodeId rows = all_rows(values[0]);
    if (body_.op(id) == Op::Sum)
      return add_like(id, Op::Sum, body_.shape(id), {rows}, body_.params(id));
    const Shape flipped = {outer_.shape(rows)[1], outer_.shape(rows)[0]};
    const NodeId columns = add_like(id, Op::Transpose, flipped, {rows}, {1, 0});
    return add_like(id, Op::Matmul, body_.shape(id), {columns, all_rows(values[1])});
  }

  NodeId add_loop(uint32_t sums, SourceId source) {
    Graph inner = body_.empty_copy();
    std::vector<NodeId> copies(body_.size(), kNoNode);
    NodeIds fed;
    const auto feed = [&](NodeId id, NodeId operand) {
      copies[id] = inner.add_input(body_[id].dtype, body_.shape(id), body_[id].source);
      fed.push_back(operand);
    };
    for (uint32_t i = 0; i < control_.first_constant(); ++i) feed(body_.inputs[i], operands_[i]);
    for (const NodeId id : early_) feed(id, times_weight(id));
    for (size_t i = control_.first_constant(); i < operands_.size(); ++i)
      feed(body_.inputs[i], operands_[i]);
    for (NodeId id = 0; id < body_.size(); ++id) {
      if (copies[id] != kNoNode) continue;
      NodeIds operands;
      for (const NodeId operand : body_.operands(id)) operands.push_back(copies[operand]);
      copies[id] = copy_node(inner, body_, id, operands);
    }
    for (const NodeId output : outputs_) inner.outputs.push_back(copies[output]);

    Control next = control_;
    next.xs += static_cast<uint32_t>(early_.size());
    next.results = static_cast<uint32_t>(outputs_.size());
    next.sums = sums;
    next.bodies = {std::make_shared<Graph>(std::move(inner))};
    return outer_.add_control(next, fed, source);
  }

  Graph& outer_;
  const Control& control_;
  const Graph& body_;
  const NodeIds& operands_;
  std::vector<uint32_t> uses_;

  /// The products made before the loop.
  std::vector<NodeId> early_;
  /// Of the new body, as nodes of the old.
  std::vector<NodeId> outputs_;
  NodeId first_result_ = kNoNode;
};

}  // namespace

Graph batch_loop_products(const Graph& graph) {
  std::vector<NodeId> results;  // Of the latest loop, which its Result nodes follow.
  return rebuild(graph, [&](Graph& to, const Node& node, const NodeIds& operands, NodeId id) {
    if (node.op == Op::Scan) {
      results = LoopBatcher(to, graph.control(id), operands).run(node.source);
      return kNoNode;
    }
    const bool of_scan = node.op == Op::Result && graph.op(graph.operand(id, 0)) == Op::Scan;
    return of_scan ? results[graph.param(id, 0)] : to.add(node, operands);
  });
}

}  // namespace steppe
