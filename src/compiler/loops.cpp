// A backward sweep finds what is needed of each loop, since one loop's dead operand may be
// another's dead result. A forward sweep then builds each loop again from that part of its body.

#include <algorithm>
#include <map>
#include <unordered_map>

#include "compiler/passes.h"
#include "compiler/patterns.h"

namespace steppe {
namespace {

/// A loop's body, simplified, and the part of it that is needed.
struct Needed {
  Graph body;
  std::vector<bool> results;
  std::vector<bool> nodes = {};

  Needed(const Control& control, std::vector<bool> wanted)
      : body(simplify(*control.bodies[0], OuterProducts::Keep)),
        results(std::move(wanted)),
        nodes(body.size()) {
    std::vector<NodeId> pending;
    const auto need_result = [&](uint32_t i) {
      results[i] = true;
      pending.push_back(body.outputs[i]);
      if (i < control.carries) pending.push_back(body.inputs[i]);
    };
    for (uint32_t i = 0; i < control.results; ++i) {
      if (results[i] || (control.op == Op::While && i == 0)) need_result(i);
    }
    for (NodeId id = 0; id < body.size(); ++id) {
      if (body.has_effect(id)) pending.push_back(id);
    }
    while (!pending.empty()) {
      const NodeId id = pending.back();
      pending.pop_back();
      if (nodes[id]) continue;
      nodes[id] = true;
      pending.insert(pending.end(), body.operands(id).begin(), body.operands(id).end());
      if (is_control(body.op(id)))
        std::fill_n(nodes.begin() + id + 1, body.control(id).results, true);
      if (body.op(id) == Op::Input && body.param<uint32_t>(id, 0) < control.carries) {
        need_result(body.param<uint32_t>(id, 0));
      }
    }
  }
};

class LoopRewriter {
 public:
  LoopRewriter(Graph& outer, const Control& control, const Needed& needed, const NodeIds& operands,
               SourceId source)
      : outer_(outer),
        control_(control),
        needed_(needed),
        body_(needed.body),
        operands_(operands),
        source_(source),
        outside_(body_.size(), kNoNode),
        inside_(body_.size(), kNoNode) {}

  /// What replaces each needed result.
  std::vector<NodeId> run() {
    hoist_invariants();
    find_sums();
    Control next = control_;
    std::vector<uint32_t> kept;
    const auto add_input = [&](uint32_t i) { feed(body_.inputs[i], operands_[i]); };
    for (uint32_t i = 0; i < control_.results; ++i) {
      const bool carry = i < control_.carries;
      if (!needed_.results[i] || terms_.contains(i) || (carry && is_invariant(body_.inputs[i])))
        continue;
      kept.push_back(i);
      if (carry) add_input(i);
    }
    next.carries = static_cast<uint32_t>(fed_.size());
    for (uint32_t i = control_.carries; i < control_.first_constant(); ++i) {
      if (needed_.nodes[body_.inputs[i]]) add_input(i);
    }
    next.xs = static_cast<uint32_t>(fed_.size()) - next.carries;
    next.gated = control_.gated && needed_.nodes[body_.inputs[control_.carries]];

    std::vector<NodeId> outputs;
    for (const uint32_t i : kept) outputs.push_back(body_.outputs[i]);
    outputs.insert(outputs.end(), sums_.begin(), sums_.end());
    copy_body(outputs);
    next.results = static_cast<uint32_t>(outputs.size());
    next.sums = static_cast<uint32_t>(sums_.size());
    next.bodies = {std::make_shared<Graph>(std::move(inner_))};
    const NodeId first_result = outer_.add_control(next, fed_, source_) + 1;

    std::vector<NodeId> results(operands_.begin(), operands_.begin() + control_.carries);
    results.resize(control_.results, kNoNode);
    for (uint32_t at = 0; at < kept.size(); ++at) results[kept[at]] = first_result + at;
    for (const auto& [carry, terms] : terms_) {
      for (const NodeId term : terms) {
        const NodeId total = total_of(term, first_result + next.first_sum());
        results[carry] = outer_.add({Op::Add, outer_[total].dtype, outer_.shape(total)},
                                    {{results[carry], total}}, source_);
      }
    }
    return results;
  }

 private:
  bool is_invariant(NodeId id) const { return outside_[id] != kNoNode; }

  void hoist_invariants() {
    for (NodeId id = 0; id < body_.size(); ++id) {
      const Op op = body_.op(id);
      if (!needed_.nodes[id]) continue;
      if (op == Op::Input) {
        const auto i = body_.param<uint32_t>(id, 0);
        const bool unchanged =
            i < control_.carries && body_.outputs[i] == id && (control_.op == Op::Scan || i > 0);
        if (unchanged || i >= control_.first_constant()) outside_[id] = operands_[i];
        continue;
      }
      if (!can_hoist(op)) continue;
      NodeIds operands;
      for (const NodeId operand : body_.operands(id)) operands.push_back(outside_[operand]);
      if (std::ranges::find(operands, kNoNode) == operands.end())
        outside_[id] = copy_node(outer_, body_, id, operands);
    }
  }

  /// A term without the transposes and reshapes around it.
  NodeId core_of(NodeId term) const {
    while (body_.op(term) == Op::Transpose || body_.op(term) == Op::Reshape)
      term = body_.operand(term, 0);
    return term;
  }

  /// Whether it looks like a sum over the batch, as the gradient of a weight or a bias is. Any term
  /// would be right, but one that has the batch's rows must stay a carry for the loop to be tiled.
  bool sums_batch(NodeId core) const {
    if (is_invariant(core)) return false;
    if (body_.op(core) == Op::Sum) return body_.param(core, 0) == 0;
    if (body_.op(core) != Op::Matmul) return false;
    const NodeId left = body_.operand(core, 0);
    return body_.op(left) == Op::Transpose ||
           (body_.rank(core) == 2 && !is_invariant(left) && !is_invariant(body_.operand(core, 1)));
  }

  void find_sums() {
    if (control_.op != Op::Scan) return;
    std::vector<uint32_t> uses(body_.size());
    for (NodeId id = 0; id < body_.size(); ++id) {
      for (const NodeId operand : body_.operands(id)) uses[operand] += needed_.nodes[id] ? 1 : 0;
    }
    for (uint32_t i = 0; i < control_.results; ++i)
      uses[body_.outputs[i]] += needed_.results[i] ? 1 : 0;

    for (uint32_t i = 0; i < control_.carries; ++i) {
      if (!needed_.results[i] || uses[body_.inputs[i]] != 1) continue;
      NodeIds terms;
      for (NodeIds pending{body_.outputs[i]}; !pending.empty();) {
        const NodeId id = pending.back();
        pending.pop_back();
        if (body_.op(id) == Op::Add && uses[id] == 1) {
          pending.append(body_.operands(id).begin(), body_.operands(id).end());
        } else {
          terms.push_back(id);
        }
      }
      const auto* self = std::ranges::find(terms, body_.inputs[i]);
      if (self == terms.end()) continue;
      terms.erase(self);
      const auto qualifies = [&](NodeId term) {
        return body_[term].shape == body_[body_.inputs[i]].shape && sums_batch(core_of(term));
      };
      if (terms.empty() || !std::ranges::all_of(terms, qualifies)) continue;
      for (const NodeId term : terms) {
        if (std::ranges::find(sums_, core_of(term)) == sums_.end()) sums_.push_back(core_of(term));
      }
      terms_[i] = std::move(terms);
    }
  }

  NodeId total_of(NodeId term, NodeId first_sum) {
    if (term == core_of(term))
      return first_sum + static_cast<NodeId>(std::ranges::find(sums_, term) - sums_.begin());
    return copy_node(outer_, body_, term, {total_of(body_.operand(term, 0), first_sum)});
  }

  /// Makes a node of the old body an input of the new one.
  void feed(NodeId id, NodeId operand) {
    inside_[id] = inner_.add_input(body_[id].dtype, body_.shape(id), body_[id].source);
    fed_.push_back(operand);
  }

  void copy_body(const std::vector<NodeId>& outputs) {
    const auto is_fed = [&](NodeId id) {
      return is_invariant(id) && !is_free(body_.op(id)) && !is_large_pattern(body_, id);
    };
    std::vector<bool> wanted(body_.size());
    for (const NodeId output : outputs) wanted[output] = true;
    for (NodeId id = body_.size(); id-- > 0;) {
      wanted[id] = wanted[id] || body_.has_effect(id);
      if (!wanted[id] || is_fed(id)) continue;
      if (is_control(body_.op(id)))
        std::fill_n(wanted.begin() + id + 1, body_.control(id).results, true);
      for (const NodeId operand : body_.operands(id)) wanted[operand] = true;
    }
    for (NodeId id = 0; id < body_.size(); ++id) {
      if (!wanted[id] || inside_[id] != kNoNode) continue;
      if (is_fed(id)) {
        feed(id, outside_[id]);
        continue;
      }
      NodeIds operands;
      for (const NodeId operand : body_.operands(id)) operands.push_back(inside_[operand]);
      inside_[id] = copy_node(inner_, body_, id, operands);
    }
    for (const NodeId output : outputs) inner_.outputs.push_back(inside_[output]);
  }

  Graph& outer_;
  const Control& control_;
  const Needed& needed_;
  const Graph& body_;
  const NodeIds& operands_;
  SourceId source_;

  Graph inner_ = body_.empty_copy();
  /// For each node of the old body, its copy outside the loop and in the new body.
  std::vector<NodeId> outside_;
  std::vector<NodeId> inside_;
  /// The operands of the new loop.
  NodeIds fed_;
  /// For each carry that becomes a sum, what is added to it on each step.
  std::map<uint32_t, NodeIds> terms_;
  std::vector<NodeId> sums_;
};

bool is_loop(Op op) { return op == Op::Scan || op == Op::While; }

}  // namespace

Graph optimize_loops(const Graph& graph) {
  std::vector<bool> live(graph.size());
  std::unordered_map<NodeId, Needed> loops;
  for (const NodeId output : graph.outputs) live[output] = true;
  for (NodeId id = graph.size(); id-- > 0;) {
    live[id] = live[id] || graph.has_effect(id);
    if (!live[id]) continue;
    const auto operands = graph.operands(id);
    const auto results = live.begin() + id + 1;
    if (graph.op(id) == Op::Cond) std::fill_n(results, graph.control(id).results, true);
    if (!is_loop(graph.op(id))) {
      for (const NodeId operand : operands) live[operand] = true;
      continue;
    }
    const Control& control = graph.control(id);
    const Needed& needed =
        loops.try_emplace(id, control, std::vector(results, results + control.results))
            .first->second;
    for (size_t i = 0; i < operands.size(); ++i) {
      if (needed.nodes[needed.body.inputs[i]]) live[operands[i]] = true;
    }
  }

  std::vector<NodeId> results;  // Of the latest loop, which its Result nodes follow.
  return rebuild(graph, live, [&](Graph& to, const Node& node, const NodeIds& operands, NodeId id) {
    if (is_loop(node.op)) {
      results = LoopRewriter(to, graph.control(id), loops.at(id), operands, node.source).run();
      return kNoNode;
    }
    const bool of_loop = node.op == Op::Result && is_loop(graph.op(graph.operand(id, 0)));
    return of_loop ? results[graph.param(id, 0)] : to.add(node, operands);
  });
}

}  // namespace steppe
