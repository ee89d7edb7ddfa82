// Groups elementwise nodes into block programs, in one backward sweep. Each step runs where its
// last node, the root, stands in the graph. An elementwise node joins the step that needs it first,
// if that is a program that reads it directly. Nodes only ever move later, and never past a use, so
// there can be no cycle. Nothing is computed twice: a node that later steps need too is stored.

#include <algorithm>

#include "compiler/passes.h"
#include "ir/collective.h"

namespace steppe {
namespace {

using Value = BlockProgram::Value;

// A program's inputs all stay in memory until it runs. Without a limit, the sum of a weight's
// gradients over an unrolled loop would hold dozens of products at once.
constexpr int kMaxProductsHeld = 3;

/// The roots of the steps that use a node.
struct Uses {
  /// The first that could compute it in registers.
  NodeId first_direct = kNoNode;
  /// The first that needs it in memory.
  NodeId first_stored = kNoNode;
  NodeId last = 0;
};

struct Group {
  /// From the root backward.
  NodeIds members;
  /// What it reads from outside, and the Iotas that it counts out.
  NodeIds inputs;
  bool is_program;

  NodeId root() const { return members.front(); }
};

class Fuser {
 public:
  explicit Fuser(Plan& plan)
      : plan_(plan),
        graph_(plan.graph),
        base_(view_bases(graph_)),
        uses_(graph_.size()),
        updated_by_(graph_.size(), kNoNode),
        group_of_(graph_.size(), kNone) {}

  void run() {
    const std::vector<bool> live = graph_.live_nodes();
    for (const NodeId output : graph_.outputs) uses_[output] = {kNoNode, kNoNode, kNoNode};
    for (NodeId id = graph_.size(); id-- > 0;) {
      if (live[id]) visit(id);
    }
    value_of_.resize(graph_.size());
    plan_.steps.reserve(groups_.size());
    std::for_each(groups_.rbegin(), groups_.rend(), [&](const Group& group) { emit(group); });
  }

 private:
  void visit(NodeId id) {
    const Op op = graph_.op(id);
    const Uses uses = uses_[id];
    if (is_view(op)) {
      Uses& viewed = uses_[graph_.operand(id, 0)];
      viewed.first_stored = std::min({viewed.first_stored, uses.first_direct, uses.first_stored});
      viewed.last = kNoNode;
    }
    if (!needs_step(op) || (op == Op::Iota && uses.last == 0)) return;
    if (op == Op::Matmul) next_product_ = id;
    if (updates_base(op)) updated_by_[graph_.operand(id, 0)] = id;

    const bool joins = is_fusible(op) && uses.first_direct < uses.first_stored &&
                       can_join(groups_[group_of_[uses.first_direct]], id);
    group_of_[id] = joins ? group_of_[uses.first_direct] : static_cast<uint32_t>(groups_.size());
    if (!joins) {
      const bool is_program = plan_.backend->wants_fusion() && (is_fusible(op) || is_reduction(op));
      groups_.push_back({{}, {}, is_program});
    }
    add_member(groups_[group_of_[id]], id);
  }

  bool can_join(const Group& group, NodeId id) const {
    const auto operands = graph_.operands(id);
    if (group.members.size() >= BlockProgram::kMaxInstructions ||
        group.inputs.size() + operands.size() > BlockProgram::kMaxInputs) {
      return false;
    }
    // Reading an array after it has been updated would keep the update from working in place.
    const auto updated_first = [&](NodeId x) { return updated_by_[base_[x]] < group.root(); };
    if (std::ranges::any_of(operands, updated_first)) return false;
    // The gradient of a mean needs only its divisor, and should not have to wait for its sum.
    const auto is_other_total = [&](NodeId x) {
      return x != id && is_reduction(graph_.op(base_[x]));
    };
    if (graph_[id].is_scalar() && uses_[id].last > group.root() &&
        std::ranges::any_of(group.inputs, is_other_total)) {
      return false;
    }
    const auto is_product = [&](NodeId x) { return graph_.op(base_[x]) == Op::Matmul; };
    const auto added = std::ranges::count_if(operands, is_product);
    // A gradient of a half type should not wait for the optimizer at twice its size.
    if (added > 0 && is_half(graph_[id].dtype) && next_product_ < group.root()) return false;
    return added == 0 ||
           added + std::ranges::count_if(group.inputs, is_product) <= kMaxProductsHeld;
  }

  /// Every program makes its own positions, which costs less than reading them.
  bool counts_out(const Group& group, NodeId id) const {
    return group.is_program && graph_.op(id) == Op::Iota;
  }

  void add_member(Group& group, NodeId id) {
    group.members.push_back(id);
    const auto* self = std::ranges::find(group.inputs, id);
    if (self != group.inputs.end()) group.inputs.erase(self);
    if (counts_out(group, id)) group.inputs.push_back(id);
    for (const NodeId operand : graph_.operands(id)) {
      if (!group.is_program || std::ranges::find(group.inputs, operand) == group.inputs.end()) {
        group.inputs.push_back(operand);
      }
      if (counts_out(group, operand)) continue;
      Uses& uses = uses_[operand];
      // A scalar is computed once, not for every element.
      const bool direct = group.is_program && graph_[operand].is_scalar() == graph_[id].is_scalar();
      NodeId& first = direct ? uses.first_direct : uses.first_stored;
      first = std::min(first, group.root());
      uses.last = std::max(uses.last, group.root());
    }
  }

  void emit(const Group& group) {
    const NodeId root = group.root();
    Step step{root};
    step.first_operand = static_cast<uint32_t>(plan_.operands.size());
    step.input_count = static_cast<uint32_t>(group.inputs.size());
    for (const NodeId input : group.inputs) {
      plan_.operands.push_back({input, counts_out(group, input)});
    }
    if (group.is_program) {
      step.program = intern_program(plan_, program_set_, build_program(group));
      step.domain = graph_[is_reduction(graph_.op(root)) ? graph_.operand(root, 0) : root].shape;
    } else if (is_control(graph_.op(root))) {
      for (uint32_t i = 0; i < graph_.control(root).results; ++i)
        plan_.operands.push_back({root + 1 + i});
    } else if (has_value(graph_.op(root))) {
      plan_.operands.push_back({root});
    }
    step.output_count =
        static_cast<uint32_t>(plan_.operands.size()) - step.first_operand - step.input_count;
    plan_.steps.push_back(step);
  }

  /// Also appends the step's outputs to the plan's operands.
  BlockProgram build_program(const Group& group) {
    BlockProgram program;
    for (const NodeId input : group.inputs) {
      value_of_[input] = static_cast<Value>(program.inputs.size());
      program.inputs.push_back({graph_[input].dtype, counts_out(group, input)});
    }
    for (size_t i = group.members.size(); i-- > 0;) {
      const NodeId id = group.members[i];
      const Node node = graph_[id];
      const bool stored = id == group.root() || uses_[id].last > group.root();
      if (stored) plan_.operands.push_back({id});
      if (is_reduction(node.op)) {
        program.reduction = {node.op, value_of_[graph_.operand(id, 0)]};
        continue;
      }
      BlockProgram::Instruction instruction{node.op, node.dtype, {}};
      if (node.op == Op::Iota) instruction = {Op::Copy, node.dtype, {value_of_[id]}};
      std::ranges::transform(graph_.operands(id), instruction.operands.begin(),
                             [&](NodeId operand) { return value_of_[operand]; });
      value_of_[id] = static_cast<Value>(program.inputs.size() + program.instructions.size());
      program.instructions.push_back(instruction);
      if (stored) program.stores.push_back(value_of_[id]);
    }
    return program;
  }

  Plan& plan_;
  const Graph& graph_;
  std::vector<NodeId> base_;
  std::vector<Uses> uses_;
  /// The next Scatter or UpdateSlice, after the node being visited, whose base each node is.
  std::vector<NodeId> updated_by_;
  NodeId next_product_ = kNoNode;
  std::vector<uint32_t> group_of_;
  std::vector<Group> groups_;
  /// Within the program being built.
  std::vector<Value> value_of_;
  IndexSet program_set_;
};

}  // namespace

uint32_t intern_program(Plan& plan, IndexSet& known, BlockProgram program) {
  uint64_t hash = program.inputs.size();
  for (const auto& [op, dtype, operands, extent] : program.instructions) {
    hash = mix_hash(hash, static_cast<uint64_t>(op) << 48 | uint64_t{operands[0]} << 32 |
                              uint64_t{operands[1]} << 16 | static_cast<uint64_t>(dtype));
  }
  for (const Value value : program.stores) hash = mix_hash(hash, value);
  const auto fresh = static_cast<uint32_t>(plan.programs.size());
  const uint32_t found = known.find_or_insert(
      hash, fresh, [&](uint32_t index) { return plan.programs[index] == program; });
  if (found == fresh) plan.programs.push_back(std::move(program));
  return found;
}

void fuse(Plan& plan) { Fuser(plan).run(); }

}  // namespace steppe
