// A reduction over the first axis ends a region of rows, since its result waits for every tile. If
// it keeps the second axis, as a softmax down the columns or a batch norm does, it can instead be
// cut along that, together with the block programs that follow it.

#include <algorithm>
#include <map>

#include "compiler/cuts.h"
#include "compiler/passes.h"

namespace steppe {
namespace {

bool reduces(const Graph& graph, NodeId root, int axis) {
  return is_reduction(graph.op(root)) && std::ranges::count(graph.params(root), axis) > 0;
}

class ColumnRegion {
 public:
  ColumnRegion(Plan& plan, const std::vector<NodeId>& base, const Step& first)
      : plan_(plan), graph_(plan.graph), base_(base), domain_(graph_.list(first.domain)) {}

  bool try_join(const Step& step) {
    const std::optional<int> axis = step.program != kNone ? axis_of(step) : std::nullopt;
    if (!axis || *axis > 1 || reduces(graph_, step.root, *axis)) return false;
    Cut cut{{}, domain_[1]};
    for (const Operand& operand : plan_.all_operands(step))
      cut.axes.push_back(graph_[operand.node].is_scalar() ? Cut::kWhole : *axis);
    for (const Operand& output : plan_.outputs(step)) axes_[output.node] = *axis;
    members_.emplace_back(&step, std::move(cut));
    return true;
  }

  void close(uint32_t begin) {
    if (members_.size() < 2) return;
    for (const auto& [step, cut] : members_) apply_cut(plan_, *step, cut);
    plan_.regions.push_back({begin, begin + static_cast<uint32_t>(members_.size()),
                             plan_.graph.intern({domain_[1]}), /*by_columns=*/true});
  }

 private:
  /// The axis of its domain that runs along the columns.
  std::optional<int> axis_of(const Step& step) const {
    std::optional<int> axis;
    for (const Operand& input : plan_.inputs(step)) {
      const auto written = axes_.find(base_[input.node]);
      if (input.is_position || written == axes_.end()) continue;
      const std::optional<int> seen = axis_in_view(graph_, input.node, written->second);
      if (!seen || seen != axis.value_or(*seen)) return std::nullopt;
      axis = seen;
    }
    if (axis) return axis;
    const Shape& domain = graph_.list(step.domain);
    if (domain.size() == 1 && domain[0].identical(domain_[1])) return 0;
    return std::ranges::equal(domain, domain_, &Size::identical) ? std::optional(1) : std::nullopt;
  }

  Plan& plan_;
  const Graph& graph_;
  const std::vector<NodeId>& base_;
  Shape domain_;
  /// The axis along which each value that the region writes is cut.
  std::map<NodeId, int> axes_;
  std::vector<std::pair<const Step*, Cut>> members_;
};

bool keeps_columns(const Graph& graph, const Step& step) {
  if (step.program == kNone || !reduces(graph, step.root, 0)) return false;
  const Shape& domain = graph.list(step.domain);
  return domain.size() > 1 && !domain[1].identical(1) && !reduces(graph, step.root, 1);
}

}  // namespace

void find_column_regions(Plan& plan) {
  const std::vector<NodeId> base = view_bases(plan.graph);
  std::vector<bool> is_free(plan.first_commit + 1, true);
  is_free.back() = false;
  for (const Region& region : plan.regions)
    std::fill(is_free.begin() + region.begin, is_free.begin() + region.end, false);

  for (uint32_t at = 0; at < plan.first_commit;) {
    const uint32_t begin = at++;
    if (!is_free[begin] || !keeps_columns(plan.graph, plan.steps[begin])) continue;
    ColumnRegion region(plan, base, plan.steps[begin]);
    region.try_join(plan.steps[begin]);
    while (is_free[at] && at - begin < kMaxRegionSteps && region.try_join(plan.steps[at])) ++at;
    region.close(begin);
  }
  std::ranges::sort(plan.regions, {}, &Region::begin);
}

}  // namespace steppe
