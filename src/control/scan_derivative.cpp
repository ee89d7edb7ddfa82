// A step and its derivative are traced together, as one graph. That is then cut in two: a forward
// scan, which stacks what the derivative cannot cheaply make again, and a backward scan over those.

#include <algorithm>

#include "control/bodies.h"
#include "ops/promotion.h"
#include "shape/format.h"
#include "steppe/ops/creation.h"
#include "transforms/replay.h"
#include "transforms/tape.h"
#include "transforms/trace.h"

namespace steppe {
namespace {

/// A step followed by its derivative.
///
/// Arguments: the body's inputs; a cotangent for each of its outputs; a running total for each
/// constant. Results: the body's outputs; then, for each active input, its cotangent or, for a
/// constant, its new total.
struct Joint {
  Closure closure;
  /// The first node of the derivative.
  NodeId split = 0;
  std::vector<bool> active_inputs;
  std::vector<bool> active_outputs;
};

/// Nothing, after marking it, if a carry turns out to depend on an active input.
std::optional<Arrays> step_and_derivative(const Control& control, const Arrays& arguments,
                                          Joint& joint) {
  const Graph& body = *control.bodies[0];
  const size_t inputs = body.inputs.size();
  std::vector<size_t> active;
  Arrays primals;
  for (size_t i = 0; i < inputs; ++i) {
    if (!joint.active_inputs[i]) continue;
    active.push_back(i);
    primals.push_back(arguments[i]);
  }
  const auto step = [&](const Arrays& watched) {
    Arrays all = arguments;
    for (size_t i = 0; i < active.size(); ++i) all[active[i]] = watched[i];
    return call(body, all);
  };
  const Tape::Recording recording = Tape::record(step, primals, {}, "scan");

  bool grown = false;
  for (size_t i = 0; i < control.results; ++i) {
    joint.active_outputs[i] = recording.entries[i] != Tape::kConstant;
    if (i >= control.carries) continue;
    grown |= joint.active_outputs[i] && !joint.active_inputs[i];
    joint.active_outputs[i] = joint.active_inputs[i] =
        joint.active_outputs[i] || joint.active_inputs[i];
  }
  if (grown) return std::nullopt;

  joint.split = static_cast<const Trace*>(level_stack().trace)->node_count();
  std::vector<Cotangent> pulled = recording.tape->backward(
      recording.entries, part(arguments, inputs), Tape::Afterwards::Discard);
  const Arrays totals = part(arguments, inputs + control.results);
  Arrays results = recording.outputs;
  for (size_t i = 0; i < active.size(); ++i) {
    results.push_back(active[i] < control.first_constant()
                          ? std::move(pulled[i]).dense(primals[i].shape(), primals[i].dtype())
                          : pulled[i].added_to(totals[active[i] - control.first_constant()]));
  }
  return results;
}

Joint trace_joint(const Control& control, std::vector<bool> active) {
  const Graph& body = *control.bodies[0];
  const std::vector<ArraySpec> inputs = specs_of(body, body.inputs);
  std::vector<ArraySpec> totals = part(inputs, control.first_constant());
  for (ArraySpec& total : totals) total.dtype = working_type(total.dtype);
  const auto specs = chain(inputs, specs_of(body, body.outputs), totals);
  Joint joint{{}, 0, std::move(active), std::vector<bool>(control.results)};
  for (bool settled = false; !settled;) {
    joint.closure = close(
        [&](const Arrays& arguments) {
          std::optional<Arrays> results = step_and_derivative(control, arguments, joint);
          settled = results.has_value();
          return std::move(results).value_or(Arrays());
        },
        specs);
  }
  if (!joint.closure.writes.empty()) {
    fail<TraceError>("scan", "a custom derivative inside a loop cannot write a Variable");
  }
  return joint;
}

/// The nodes of the step that the forward scan has to stack. What is the same on every step, or a
/// slice of a sequence, or a few elementwise operations away from those and from what is stacked
/// anyway, costs less to make again than to write to memory and read back.
std::vector<NodeId> choose_saved(const Control& control, const Joint& joint,
                                 std::span<const NodeId> roots) {
  const Graph& graph = *joint.closure.graph;
  const auto in_step = [&](NodeId id) { return id < joint.split; };
  std::vector<bool> needed(joint.split);
  const auto need = [&](NodeId id) {
    while (in_step(id) && is_view(graph.op(id))) id = graph.operand(id, 0);
    if (in_step(id)) needed[id] = true;
  };
  std::ranges::for_each(roots, need);
  for (const NodeId id : ancestors(graph, roots, in_step))
    std::ranges::for_each(graph.operands(id), need);

  std::vector<bool> invariant(joint.split);
  std::vector<bool> at_hand(joint.split);
  std::vector<NodeId> saved;
  for (NodeId id = 0; id < joint.split; ++id) {
    const Op op = graph.op(id);
    const auto all_operands = [&](const std::vector<bool>& are) {
      return std::ranges::all_of(graph.operands(id), [&](NodeId operand) { return are[operand]; });
    };
    if (op == Op::Input) {
      invariant[id] = graph.param<uint32_t>(id, 0) >= control.first_constant();
      at_hand[id] = graph.param<uint32_t>(id, 0) >= control.carries;
    } else {
      invariant[id] = !is_control(op) && !is_effect(op) && all_operands(invariant);
      const bool cheap = is_elementwise(op) || is_view(op) || op == Op::StopGradient;
      at_hand[id] = invariant[id] || (cheap && all_operands(at_hand));
    }
    if (!needed[id] || at_hand[id]) continue;
    saved.push_back(id);
    at_hand[id] = true;
  }
  return saved;
}

/// The backward scan. Its carries are the cotangents of the active carries, then the totals of the
/// active constants. Its sequences are the forward scan's, what that saved, and the cotangents of
/// its ys; the compiler drops those that go unread.
struct BackwardScan {
  Control control;
  Joint joint;
  Arrays inputs;
  std::vector<NodeId> roots;
  std::vector<NodeId> saved;
  Arrays stacked;

  std::vector<size_t> active_between(size_t begin, size_t end) const {
    std::vector<size_t> positions;
    for (size_t i = begin; i < end; ++i) {
      if (joint.active_inputs[i]) positions.push_back(i);
    }
    return positions;
  }

  Arrays operator()(const Arrays& cotangents) const {
    const std::vector<size_t> carries = active_between(0, control.carries);
    const std::vector<size_t> xs = active_between(control.carries, control.first_constant());
    const std::vector<size_t> constants = active_between(control.first_constant(), inputs.size());
    const Graph& graph = *joint.closure.graph;

    // Each argument of the backward step stands for one node of the joint graph.
    Arrays carry;
    std::vector<NodeId> nodes;
    for (const size_t i : carries) {
      carry.push_back(cotangents[i]);
      nodes.push_back(graph.inputs[inputs.size() + i]);
    }
    for (const size_t i : constants) {
      carry.push_back(zeros(inputs[i].shape(), working_type(inputs[i].dtype())));
      nodes.push_back(graph.inputs[inputs.size() + control.results + i - control.first_constant()]);
    }
    const Arrays sequences = chain(part(inputs, control.carries, control.first_constant()), stacked,
                                   part(cotangents, control.carries));
    nodes =
        chain(nodes, part(graph.inputs, control.carries, control.first_constant()), saved,
              part(graph.inputs, inputs.size() + control.carries, inputs.size() + control.results));

    const auto step = [&](const Arrays& arguments) {
      Given given;
      for (size_t i = 0; i < nodes.size(); ++i) given[nodes[i]] = arguments[i];
      const auto input = [&](size_t index) { return constant(index); };
      const Arrays pulled = replay(graph, roots, input, std::identity(), given);
      const size_t sliced = carries.size() + xs.size();
      return chain(part(pulled, 0, carries.size()), part(pulled, sliced, sliced + constants.size()),
                   part(pulled, carries.size(), sliced));
    };
    const Arrays results =
        pure_scan(step, carry, sequences, control.length, !control.reverse, control.gated);
    const std::vector<size_t> positions = chain(carries, constants, xs);
    Arrays pulled(inputs.size());
    for (size_t i = 0; i < positions.size(); ++i) {
      pulled[positions[i]] = astype(results[i], inputs[positions[i]].dtype());
    }
    return pulled;
  }

  /// An input of the joint graph that is the same on every step.
  Array constant(size_t index) const {
    if (index < inputs.size()) return inputs[index];
    const Arrays& bound = joint.closure.bound;
    return bound[index - (joint.closure.graph->inputs.size() - bound.size())];
  }
};

}  // namespace

Differentiated differentiate_scan(const Control& control, const Arrays& inputs,
                                  std::vector<bool> active) {
  BackwardScan backward{control, trace_joint(control, std::move(active)), {}, {}, {}, {}};
  const Joint& joint = backward.joint;
  const Graph& graph = *joint.closure.graph;
  for (const Array& input : inputs) backward.inputs.push_back(is_tracing() ? input : owned(input));
  backward.roots =
      with_effects(graph, part(graph.outputs, control.results), joint.split, graph.size());
  backward.saved = choose_saved(control, joint, backward.roots);

  const std::vector<NodeId> outputs =
      chain(part(graph.outputs, 0, control.results), backward.saved);
  const auto step = [&](const Arrays& arguments) {
    const auto input = [&](size_t index) {
      return index < arguments.size() ? arguments[index] : backward.constant(index);
    };
    return part(replay(graph, with_effects(graph, outputs, 0, joint.split), input), 0,
                outputs.size());
  };
  const Arrays results = pure_scan(step, part(inputs, 0, control.carries),
                                   part(inputs, control.carries, control.first_constant()),
                                   control.length, control.reverse, control.gated);
  backward.stacked = part(results, control.results);
  std::vector<bool> active_outputs = joint.active_outputs;
  return {part(results, 0, control.results), std::move(active_outputs), std::move(backward)};
}

}  // namespace steppe
