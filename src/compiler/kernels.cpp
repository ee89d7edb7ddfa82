// Groups nodes into an accelerator's kernels. As in `fuse.cpp`, one backward sweep lets each node
// join the step that needs it first. A generated kernel can do more than a block program, and
// memory costs more beside arithmetic, so there are three differences:
//
//  - Reductions of the last axis join too, and so softmax or a normalisation is one kernel.
//  - A value that is a few operations away from an array no larger than itself joins every kernel
//    that needs it, and is never stored.
//  - A kernel writes equal parts straight into their concatenation.

#include <algorithm>
#include <functional>

#include "compiler/passes.h"
#include "ir/collective.h"

namespace steppe {
namespace {

using Value = BlockProgram::Value;
using Extent = BlockProgram::Extent;

// Past these a kernel runs out of registers, and takes long to compile.
constexpr size_t kMaxMembers = 96;
constexpr size_t kMaxInputs = 24;
constexpr size_t kMaxJoined = 8;
constexpr uint8_t kMaxRecomputed = 8;
// One block takes a whole row. That suits rows that are short, or enough to fill the device.
constexpr int64_t kShortRow = 1 << 14;
constexpr int64_t kManyRows = 64;

bool is_row_of(const Shape& row, const Shape& whole) {
  return !row.empty() && row.size() == whole.size() && row.back().identical(1) &&
         !whole.back().identical(1) &&
         std::equal(row.begin(), row.end() - 1, whole.begin(), std::mem_fn(&Size::identical));
}

/// What a forward sweep can tell of each node.
struct Traits {
  /// It reduces rows, or is computed from such results and has their shape.
  bool of_rows = false;
  /// If it is cheap to compute again: from which array, and in how many operations.
  NodeId origin = kNoNode;
  uint8_t cost = 0;
};

bool reduces_rows(const Graph& graph, NodeId id) {
  if (!is_reduction(graph.op(id)) || graph.params(id).size() != 1) return false;
  const Shape& shape = graph.shape(graph.operand(id, 0));
  if (!is_row_of(graph.shape(id), shape)) return false;
  // A lone row of unknown length may be all of a large array next time.
  if (shape.size() == 1 && shape[0].is_symbolic()) return false;
  return shape.back().hint() <= kShortRow || product(graph.shape(id)).hint() >= kManyRows;
}

std::vector<Traits> find_traits(const Graph& graph) {
  std::vector<Traits> all(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Op op = graph.op(id);
    Traits& traits = all[id];
    traits.of_rows = reduces_rows(graph, id);
    if (!is_elementwise(op) || graph[id].is_scalar()) continue;
    NodeId origin = kNoNode;
    int cost = op == Op::Threefry || op == Op::Power || op == Op::Copy ? kMaxRecomputed + 1 : 1;
    for (const NodeId operand : graph.operands(id)) {
      traits.of_rows |= all[operand].of_rows;
      if (graph[operand].is_scalar() || graph.op(operand) == Op::Broadcast) continue;
      const NodeId source = all[operand].cost > 0 ? all[operand].origin : operand;
      cost += all[operand].cost;
      if (source == kNoNode) continue;
      if (origin != kNoNode && origin != source) cost += kMaxRecomputed;
      origin = source;
    }
    const bool no_larger =
        origin == kNoNode || size_of(graph[origin].dtype) <= size_of(graph[id].dtype);
    if (cost <= kMaxRecomputed && no_larger && !traits.of_rows) {
      traits.origin = origin;
      traits.cost = static_cast<uint8_t>(cost);
    }
  }
  return all;
}

struct KernelUses {
  /// The groups that could compute it themselves.
  SmallVector<uint32_t, 2> direct;
  /// The root of the first step that needs it in memory.
  NodeId first_stored = kNoNode;
  bool needs_memory = false;

  /// Looks only at the latest, to stay linear. Listing a group twice costs it a register at worst.
  bool is_read_by(uint32_t group) const {
    const auto latest = std::span(direct).last(std::min<size_t>(direct.size(), 32));
    return std::ranges::find(latest, group) != latest.end();
  }
  void add_direct(uint32_t group) {
    if (!is_read_by(group)) direct.push_back(group);
  }
  void add_stored(NodeId root) {
    first_stored = std::min(first_stored, root);
    needs_memory = true;
  }
};

struct KernelGroup {
  enum class Kind : uint8_t {
    Primitive,
    /// Elementwise, and may reduce rows.
    Open,
    /// Ends in a reduction of any axes, or in a concatenation.
    Closed,
  };
  struct Member {
    NodeId node;
    bool stored;
  };

  Kind kind;
  ListId domain;
  /// From the root backward.
  SmallVector<Member, 4> members = {};
  size_t input_count = 0;
  bool has_rows = false;

  NodeId root() const { return members.front().node; }
};

class KernelFuser {
 public:
  KernelFuser(Plan& plan, bool joins_neighbours)
      : plan_(plan),
        graph_(plan.graph),
        joins_neighbours_(joins_neighbours),
        base_(view_bases(graph_)),
        traits_(find_traits(graph_)),
        uses_(graph_.size()),
        updated_by_(graph_.size(), kNoNode),
        values_(graph_.size()) {}

  void run() {
    const std::vector<bool> live = graph_.live_nodes();
    for (const NodeId output : graph_.outputs) uses_[output].add_stored(kNoNode);
    for (NodeId id = graph_.size(); id-- > 0;) {
      if (!live[id]) continue;
      if (is_view(graph_.op(id))) pass_uses_on(id);
      if (needs_step(graph_.op(id))) place(id);
    }
    plan_.steps.reserve(groups_.size());
    for (size_t group = groups_.size(); group-- > 0;) emit(static_cast<uint32_t>(group));
  }

 private:
  /// Whether it repeats along its rows a value that a kernel could have in a register.
  bool spreads_rows(NodeId id) const {
    if (graph_.op(id) != Op::Broadcast) return false;
    const NodeId row = graph_.operand(id, 0);
    return traits_[row].of_rows && is_row_of(graph_.shape(row), graph_.shape(id));
  }

  void pass_uses_on(NodeId view) {
    const KernelUses& uses = uses_[view];
    KernelUses& viewed = uses_[graph_.operand(view, 0)];
    if (uses.needs_memory) viewed.add_stored(uses.first_stored);
    for (const uint32_t group : uses.direct) {
      if (spreads_rows(view)) {
        viewed.add_direct(group);
      } else {
        viewed.add_stored(groups_[group].root());
      }
    }
  }

  void place(NodeId id) {
    const KernelUses& uses = uses_[id];
    if (updates_base(graph_.op(id))) updated_by_[graph_.operand(id, 0)] = id;
    const auto admits = [&](uint32_t group) { return can_join(groups_[group], id); };
    const bool cheap = traits_[id].cost > 0 || graph_.op(id) == Op::Iota;
    if (cheap && !uses.needs_memory && std::ranges::all_of(uses.direct, admits)) {
      for (const uint32_t group : uses.direct) join(group, id, false);
      return;
    }
    // Groups are made from the last step backward.
    const uint32_t first = uses.direct.empty() ? kNone : std::ranges::max(uses.direct);
    const auto precedes_stored_uses = [&](uint32_t group) {
      return groups_[group].root() < uses.first_stored;
    };
    if (first != kNone && precedes_stored_uses(first) && admits(first)) {
      return join(first, id, uses.needs_memory || uses.direct.size() > 1);
    }
    if (joins_neighbours_) {
      // Steps that nothing here needs are passed over, as far as the first use.
      const auto count = static_cast<uint32_t>(groups_.size());
      for (uint32_t back = 1; back <= std::min(count, kMaxNeighbours); ++back) {
        const uint32_t group = count - back;
        if (group == first || !precedes_stored_uses(group)) break;
        if (groups_[group].domain == graph_[id].shape && is_fusible(graph_.op(id)) &&
            admits(group)) {
          return join(group, id, true);
        }
      }
    }
    groups_.push_back(group_for(id));
    join(static_cast<uint32_t>(groups_.size() - 1), id, true);
  }

  KernelGroup group_for(NodeId root) const {
    const Op op = graph_.op(root);
    if (is_fusible(op)) return {KernelGroup::Kind::Open, graph_[root].shape};
    const auto operands = graph_.operands(root);
    if (operands.empty()) return {KernelGroup::Kind::Primitive, kEmptyList};
    const ListId part = graph_[operands[0]].shape;
    if (traits_[root].of_rows) return {KernelGroup::Kind::Open, part};
    const bool joins =
        op == Op::Concatenate && operands.size() <= kMaxJoined &&
        std::ranges::all_of(operands, [&](NodeId x) { return graph_[x].shape == part; });
    return {joins || is_reduction(op) ? KernelGroup::Kind::Closed : KernelGroup::Kind::Primitive,
            part};
  }

  bool can_join(const KernelGroup& group, NodeId id) const {
    const auto operands = graph_.operands(id);
    if (group.kind == KernelGroup::Kind::Primitive || group.members.size() >= kMaxMembers ||
        group.input_count + operands.size() > kMaxInputs) {
      return false;
    }
    // Reading an array after it has been updated would keep the update from working in place.
    const auto updated_first = [&](NodeId x) { return updated_by_[base_[x]] < group.root(); };
    if (std::ranges::any_of(operands, updated_first)) return false;
    const bool open = group.kind == KernelGroup::Kind::Open;
    if (is_fusible(graph_.op(id))) {
      return graph_[id].shape == group.domain || (open && (group.has_rows || traits_[id].of_rows));
    }
    // A group that has only worked on the rows' results so far widens to the rows themselves.
    return open && traits_[id].of_rows &&
           (graph_[operands[0]].shape == group.domain || graph_[id].shape == group.domain);
  }

  void join(uint32_t index, NodeId id, bool stored) {
    KernelGroup& group = groups_[index];
    group.members.push_back({id, stored});
    if (uses_[id].is_read_by(index) && graph_.op(id) != Op::Iota) --group.input_count;
    if (group.kind == KernelGroup::Kind::Open && is_reduction(graph_.op(id))) {
      group.domain = graph_[graph_.operand(id, 0)].shape;
      group.has_rows = true;
    }
    for (const NodeId operand : graph_.operands(id)) {
      if (!uses_[operand].is_read_by(index)) ++group.input_count;
      // A scalar is computed once, not for every element.
      if (group.kind != KernelGroup::Kind::Primitive &&
          graph_[operand].is_scalar() == (group.domain == kEmptyList)) {
        uses_[operand].add_direct(index);
      } else {
        uses_[operand].add_stored(group.root());
      }
    }
  }

  void emit(uint32_t index) {
    const KernelGroup& group = groups_[index];
    const NodeId root = group.root();
    Step step{root};
    step.first_operand = static_cast<uint32_t>(plan_.operands.size());
    const auto added = [&] {
      return static_cast<uint32_t>(plan_.operands.size()) - step.first_operand;
    };
    if (group.kind == KernelGroup::Kind::Primitive) {
      for (const NodeId input : graph_.operands(root)) plan_.operands.push_back({input});
      step.input_count = added();
      const uint32_t results = is_control(graph_.op(root)) ? graph_.control(root).results : 0;
      for (uint32_t i = 0; i < results; ++i) plan_.operands.push_back({root + 1 + i});
      if (has_value(graph_.op(root))) plan_.operands.push_back({root});
    } else {
      BlockProgram program;
      add_inputs(index, program);
      step.input_count = added();
      add_instructions(group, program);
      step.program = intern_program(plan_, program_set_, std::move(program));
      step.domain = group.domain;
    }
    step.output_count = added() - step.input_count;
    plan_.steps.push_back(step);
  }

  void add_inputs(uint32_t index, BlockProgram& program) {
    const KernelGroup& group = groups_[index];
    const auto add = [&](NodeId id, bool is_position) {
      values_[id] = {index, static_cast<Value>(program.inputs.size())};
      program.inputs.push_back({graph_[id].dtype, is_position, extent_of(id, group)});
      plan_.operands.push_back({id, is_position});
    };
    for (const auto& [id, stored] : group.members) values_[id] = {index, kMember};
    for (size_t i = group.members.size(); i-- > 0;) {
      const NodeId id = group.members[i].node;
      if (graph_.op(id) == Op::Iota) add(id, true);
      for (const NodeId operand : graph_.operands(id)) {
        if (values_[operand].group == index) continue;
        if (spreads_rows(operand) && is_member(index, graph_.operand(operand, 0))) {
          values_[operand] = {index, kSpread};
        } else {
          add(operand, false);
        }
      }
    }
  }

  Extent extent_of(NodeId id, const KernelGroup& group) const {
    if (graph_[id].shape == group.domain) return Extent::Element;
    return graph_[id].is_scalar() ? Extent::Scalar : Extent::Row;
  }

  bool is_member(uint32_t group, NodeId id) const {
    return values_[id].group == group && values_[id].value == kMember;
  }

  /// Also appends the step's outputs to the plan's operands.
  void add_instructions(const KernelGroup& group, BlockProgram& program) {
    const auto value_of = [&](NodeId x) {
      return values_[values_[x].value == kSpread ? graph_.operand(x, 0) : x].value;
    };
    for (size_t i = group.members.size(); i-- > 0;) {
      const auto [id, stored] = group.members[i];
      const Node node = graph_[id];
      if (stored) plan_.operands.push_back({id});
      if (i == 0 && group.kind == KernelGroup::Kind::Closed) {
        if (is_reduction(node.op)) {
          program.reduction = {node.op, value_of(graph_.operand(id, 0))};
        } else {
          for (const NodeId part : graph_.operands(id)) program.joined.push_back(value_of(part));
          program.joined_axis = graph_.param(id, 0);
        }
        continue;
      }
      BlockProgram::Instruction instruction{node.op, node.dtype, {}};
      if (node.op == Op::Iota) {
        if (!stored) continue;
        instruction = {Op::Copy, node.dtype, {value_of(id)}};
      }
      std::ranges::transform(graph_.operands(id), instruction.operands.begin(), value_of);
      instruction.extent = extent_of(id, group);
      values_[id].value = static_cast<Value>(program.inputs.size() + program.instructions.size());
      program.instructions.push_back(instruction);
      if (stored) program.stores.push_back(values_[id].value);
    }
  }

  static constexpr uint32_t kMaxNeighbours = 8;
  /// In place of a value: one still to be computed, and a broadcast of one.
  static constexpr Value kMember = 0xffff;
  static constexpr Value kSpread = 0xfffe;
  /// A node's value in the latest program that has it.
  struct Numbered {
    uint32_t group = kNone;
    Value value = 0;
  };

  Plan& plan_;
  const Graph& graph_;
  bool joins_neighbours_;
  std::vector<NodeId> base_;
  std::vector<Traits> traits_;
  std::vector<KernelUses> uses_;
  /// The next Scatter or UpdateSlice, after the node being visited, whose base each node is.
  std::vector<NodeId> updated_by_;
  std::vector<KernelGroup> groups_;
  std::vector<Numbered> values_;
  IndexSet program_set_;
};

}  // namespace

void fuse_kernels(Plan& plan, bool is_body) { KernelFuser(plan, is_body).run(); }

}  // namespace steppe
