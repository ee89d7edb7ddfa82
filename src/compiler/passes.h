#pragma once

#include "compiler/compile.h"

// The passes, in the order that `compile` runs them.
namespace steppe {

/// Follows each floating operation with a CheckFinite.
Graph insert_finite_checks(const Graph& graph);

/// A product with nothing to sum becomes a multiplication, which fuses with what follows it. A
/// large one is kept if it is returned, or if a loop might yet add up those of many steps as one
/// product.
enum class OuterProducts : uint8_t { Fuse, Keep };

/// Drops dead code, puts sizes in canonical form, merges what is then the same, and applies
/// algebraic identities. May leave new dead nodes.
Graph simplify(const Graph& graph, OuterProducts outer_products = OuterProducts::Fuse);

/// Drops the results and operands of loops that nothing needs, moves what is the same on every step
/// out of their bodies, and turns carries that only add up products into sums.
Graph optimize_loops(const Graph& graph);

/// For an accelerator: does the products of a Scan that no carry needs for all steps at once,
/// before or after the loop.
Graph batch_loop_products(const Graph& graph);

/// For an accelerator: moves casts and slices so that what has to be stored is small.
Graph shorten_traffic(const Graph& graph);

/// For an accelerator: lets products round their results to half types, and add biases.
Graph fold_into_products(const Graph& graph);

/// For an accelerator: takes out the scalar operations on values that the host has, if there are
/// any. See `Plan::prologue`.
std::optional<Graph> split_prologue(Graph& graph, const std::vector<bool>& on_host);

/// Copies each slice that is still needed after its array has been updated, so that the update can
/// work in place.
void copy_outliving_slices(Graph& graph);

/// Copies the operand of each reshape that cannot be shown to be a view, and fills
/// `contiguous_inputs`.
void make_reshapes_views(Plan& plan, const std::vector<bool>& contiguous_hints);

/// Fills `steps`, `operands` and `programs`.
void fuse(Plan& plan);

/// For an accelerator, in place of `fuse`. In a body, where launches are what costs, it also joins
/// neighbours that share nothing but a shape.
void fuse_kernels(Plan& plan, bool is_body);

/// Moves the steps that can update variables without failing to the end, from `first_commit`.
void defer_commits(Plan& plan, const std::vector<Update>& updates);

/// Fills `regions`, reordering steps to make them long, and gives their operands roles.
void find_regions(Plan& plan);

/// Adds regions that are cut along the second axis, of steps that those of rows have left out.
void find_column_regions(Plan& plan);

/// For the body of a Scan, in place of `find_regions`: if all of it is independent along the first
/// axis of its carries, gives every operand a role, fills `loop_tile`, and returns true.
bool tile_loop(Plan& plan, const Control& control);

/// Fills `weights`, and marks the steps that use them.
void find_weights(Plan& plan, const std::vector<bool>& unwritten_variables);

/// Fills `storages`, `storage_of`, `results` and `deaths`.
void place_buffers(Plan& plan, const std::vector<Update>& updates);

/// Throws Error unless each step reads only what is in memory by then.
void verify(const Plan& plan);

/// A program's place in `plan.programs`. Layers and unrolled loops repeat a few many times.
uint32_t intern_program(Plan& plan, IndexSet& known, BlockProgram program);

constexpr bool is_fusible(Op op) { return is_elementwise(op) || op == Op::Iota; }
constexpr bool needs_step(Op op) {
  return op != Op::Input && op != Op::Constant && op != Op::Result && !is_view(op);
}

/// Whether the result is the first operand with some elements changed.
constexpr bool updates_base(Op op) { return op == Op::Scatter || op == Op::UpdateSlice; }

/// Whether it may run ahead of a loop. What can fail must not, since the loop may take no step.
constexpr bool can_hoist(Op op) { return op < Op::Scan && op != Op::Gather && op != Op::Scatter; }
/// Whether it costs nothing where it is used, and so gains nothing by being hoisted.
constexpr bool is_free(Op op) { return op == Op::Constant || op == Op::Iota || is_view(op); }

/// For each node, how many times live nodes and the outputs use it.
std::vector<uint32_t> use_counts(const Graph& graph, const std::vector<bool>& live);

/// For each node, the node whose memory it views, which may be itself.
std::vector<NodeId> view_bases(const Graph& graph);

/// For each node, the step that writes the memory it is or views; `kNone` if no step does.
std::vector<uint32_t> producers(const Plan& plan);

/// Adds to `to` a node like `id` of `from`, but with these operands.
inline NodeId copy_node(Graph& to, const Graph& from, NodeId id, const NodeIds& operands) {
  return to.add({from.op(id), from[id].dtype, from.shape(id), from.params(id)}, operands,
                from[id].source);
}

/// Copies `graph`'s live nodes and all its inputs into a new graph. `emit(to, node, operands, id)`
/// adds the node that was `id`, or what replaces it; its lists and operands are already those of
/// the new graph.
template <class Emit>
Graph rebuild(const Graph& graph, const std::vector<bool>& live, const Emit& emit) {
  Graph to = graph.empty_copy();
  std::vector<NodeId> nodes(graph.size(), kNoNode);
  std::vector<ListId> lists(graph.list_count(), kNone);
  const auto canonical = [&](ListId id) {
    if (lists[id] != kNone) return lists[id];
    Shape list = graph.list(id);
    for (Size& size : list) size = graph.sizes().canonical(size);
    return lists[id] = to.intern(list);
  };
  for (NodeId id = 0; id < graph.size(); ++id) {
    Node node = graph[id];
    if (!live[id] && node.op != Op::Input) continue;
    node.shape = canonical(node.shape);
    node.params = canonical(node.params);
    NodeIds operands;
    for (const NodeId operand : graph.operands(id)) operands.push_back(nodes[operand]);
    nodes[id] = emit(to, node, operands, id);
  }
  for (const NodeId input : graph.inputs) to.inputs.push_back(nodes[input]);
  for (const NodeId output : graph.outputs) to.outputs.push_back(nodes[output]);
  return to;
}

template <class Emit>
Graph rebuild(const Graph& graph, const Emit& emit) {
  return rebuild(graph, graph.live_nodes(), emit);
}

}  // namespace steppe
