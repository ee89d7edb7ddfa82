// Makes the whole body of a loop one region, so that a thread can take a tile of the batch through
// every step of the loop without meeting the others. Each step of the body is either cut, or else
// is small and does not depend on the batch, in which case every tile runs it for itself.

#include <algorithm>

#include "compiler/cuts.h"
#include "compiler/passes.h"

namespace steppe {
namespace {

/// The first size of a carry; for preference a symbolic one, which is likely to be the batch.
std::optional<Size> batch_extent(const Graph& graph, const Control& control) {
  std::optional<Size> extent;
  for (uint32_t i = 0; i < control.carries; ++i) {
    const Shape& shape = graph.shape(graph.inputs[i]);
    if (shape.empty() || (!shape[0].is_symbolic() && (extent || shape[0].hint() < 2))) continue;
    if (!extent || !extent->is_symbolic()) extent = shape[0];
  }
  return extent;
}

class LoopTiler {
 public:
  LoopTiler(Plan& plan, const Control& control, Size extent)
      : plan_(plan),
        graph_(plan.graph),
        control_(control),
        extent_(extent),
        base_(view_bases(graph_)),
        role_(graph_.size(), TileRole::Whole),
        is_sum_(graph_.size()) {}

  bool run() {
    for (uint32_t i = 0; i < control_.carries; ++i) {
      const Shape& shape = graph_.shape(graph_.inputs[i]);
      if (!shape.empty() && shape[0].identical(extent_)) role_[graph_.inputs[i]] = TileRole::Sliced;
    }
    for (uint32_t i = control_.first_sum(); i < control_.results; ++i)
      is_sum_[graph_.outputs[i]] = true;
    if (!std::ranges::all_of(plan_.steps, [&](const Step& step) { return place(step); }))
      return false;
    for (uint32_t i = 0; i < control_.carries; ++i) {
      if (role_[graph_.inputs[i]] != role_[graph_.outputs[i]]) return false;
    }

    for (const auto& [step, cut] : cuts_) apply_cut(plan_, *step, cut);
    plan_.loop_tile = {plan_.graph.intern({extent_}), {}};
    for (const NodeId output : graph_.outputs)
      plan_.loop_tile->output_roles.push_back(role_[output]);
    return true;
  }

 private:
  TileRole role_of(const Operand& input) const {
    return input.is_position ? TileRole::Whole : role_[base_[input.node]];
  }

  bool place(const Step& step) {
    const Op op = graph_.op(step.root);
    // Attention needs finer tiles than those of the batch.
    if (is_effect(op) || is_control(op) || makes_large_matrices(graph_, step.root)) return false;
    const bool connected = std::ranges::any_of(plan_.inputs(step), [&](const Operand& input) {
      return role_of(input) != TileRole::Whole;
    });
    for (const Cut& cut : cuts_of(step)) {
      if (!(connected ? divides_into(graph_, cut.extent, extent_) : cut.extent.identical(extent_)))
        continue;
      if (!suits(step, cut)) continue;
      for (const Operand& output : plan_.outputs(step)) role_[output.node] = TileRole::Sliced;
      if (cut.accumulates()) role_[step.root] = TileRole::Accumulated;
      cuts_.emplace_back(&step, cut);
      return true;
    }
    // Batched products count on every product being cut.
    return !connected && op != Op::Matmul;
  }

  /// Every value here is private to its tile, so unlike in a region one may be updated in place.
  SmallVector<Cut, 2> cuts_of(const Step& step) const {
    if (graph_.op(step.root) != Op::UpdateSlice) return possible_cuts(plan_, step);
    const int rank = graph_.rank(step.root);
    const NodeId base = graph_.operand(step.root, 0);
    const bool all_rows =
        rank > 1 && graph_.param<int64_t>(step.root, rank) == 1 &&
        graph_.shape(graph_.operand(step.root, 1))[0].identical(graph_.shape(base)[0]);
    if (!all_rows || (base_[base] == base && role_[base] != TileRole::Sliced)) return {};
    return {{{0, 0, 0}, graph_.shape(base)[0]}};
  }

  bool suits(const Step& step, const Cut& cut) const {
    const auto inputs = plan_.inputs(step);
    for (size_t i = 0; i < inputs.size(); ++i) {
      const TileRole role = role_of(inputs[i]);
      if (role == TileRole::Accumulated) return false;
      if (role == TileRole::Sliced && tiled_axis(graph_, inputs[i].node, extent_) != cut.axes[i])
        return false;
    }
    // A tile has only its part of what is summed over the batch, until the loop ends.
    return cut.accumulates() == is_sum_[step.root];
  }

  Plan& plan_;
  const Graph& graph_;
  const Control& control_;
  Size extent_;
  std::vector<NodeId> base_;
  std::vector<TileRole> role_;
  std::vector<bool> is_sum_;
  std::vector<std::pair<const Step*, Cut>> cuts_;
};

}  // namespace

bool tile_loop(Plan& plan, const Control& control) {
  const std::optional<Size> extent = batch_extent(plan.graph, control);
  return extent && LoopTiler(plan, control, *extent).run();
}

}  // namespace steppe
