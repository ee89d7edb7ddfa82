// Finds runs of steps that are independent along one axis. Everything that a region writes is cut
// along its first axis, so a tile of it is contiguous; a later step may join if each view of those
// values that it reads still shows that cut, on an axis that the step treats independently or sums
// over. Steps that do not fit are moved ahead of the region, or behind it if they need its results.
//
// A product of stacks of large matrices starts a region of its own, which takes only steps that
// keep to the rows of those matrices, and so can be cut more finely. That is what tiles attention.
//
// Loops join a region only if it has two, of which one reads what the other stacks, as a derivative
// does. A tile then goes through both, and only its own part of those stacks ever exists.

#include <algorithm>
#include <deque>
#include <map>

#include "compiler/cuts.h"
#include "compiler/passes.h"
#include "runtime/tiles.h"

namespace steppe {
namespace {

// Bounds the work for each step, which keeps the pass linear.
constexpr size_t kMaxStepsPassedOver = 24;

double hinted_bytes(const Graph& graph, NodeId id) {
  auto bytes = static_cast<double>(size_of(graph[id].dtype));
  for (const Size size : graph.shape(id)) bytes *= static_cast<double>(size.hint());
  return bytes;
}

bool may_be_large(const Graph& graph, NodeId id) {
  return std::ranges::any_of(graph.shape(id), &Size::is_symbolic) ||
         hinted_bytes(graph, id) > static_cast<double>(max_resident_bytes());
}

class RegionFinder {
 public:
  explicit RegionFinder(Plan& plan)
      : plan_(plan),
        graph_(plan.graph),
        base_(view_bases(graph_)),
        producer_(producers(plan)),
        place_(plan.steps.size()) {}

  void run() {
    find_paired_loops();
    for (uint32_t step = 0; step < plan_.first_commit; ++step) waiting_.push_back(step);
    ordered_.reserve(plan_.steps.size());
    while (!waiting_.empty()) {
      gather_members();
      close_region();
    }
    ordered_.insert(ordered_.end(), plan_.steps.begin() + plan_.first_commit, plan_.steps.end());
    plan_.steps = std::move(ordered_);
  }

 private:
  /// Relative to the region being formed.
  enum class Place : uint8_t { Before, Inside, Behind };
  using Member = std::pair<uint32_t, Cut>;

  Place place_of(const Operand& input) const {
    const uint32_t step = input.is_position ? kNone : producer_[input.node];
    return step == kNone ? Place::Before : place_[step];
  }

  void find_paired_loops() {
    for (uint32_t id = 0; id < plan_.first_commit; ++id) {
      const std::optional<Cut> cut = loop_cut(plan_, plan_.steps[id]);
      if (!cut) continue;
      for (const Operand& input : plan_.inputs(plan_.steps[id])) {
        if (!is_stacked(graph_, input.node)) continue;
        const uint32_t writer = producer_[input.node];
        if (!paired_.contains(writer)) {
          if (auto written = loop_cut(plan_, plan_.steps[writer])) paired_[writer] = *written;
        }
        if (paired_.contains(writer)) paired_[id] = *cut;
      }
    }
  }

  SmallVector<Cut, 2> cuts_of(uint32_t id) const {
    const auto loop = paired_.find(id);
    if (loop == paired_.end()) return possible_cuts(plan_, plan_.steps[id]);
    return {loop->second};
  }

  /// Whether it is nothing beside the region's products, having one element a row. Left outside,
  /// a count of targets does not hold back the gradient that it divides.
  bool is_aside(const Step& step) const {
    return (resident_bytes_ > 0 || loops_ > 0) && step.program != kNone &&
           graph_.list(step.domain).size() == 1;
  }

  bool arrays_wait() const {
    return std::ranges::any_of(
        behind_, [&](uint32_t id) { return !graph_[plan_.steps[id].root].is_scalar(); });
  }

  void gather_members() {
    size_t passed_over = 0;
    while (!waiting_.empty() && members_.size() < kMaxRegionSteps &&
           passed_over < kMaxStepsPassedOver) {
      const uint32_t id = waiting_.front();
      const Step& step = plan_.steps[id];
      Place latest = Place::Before;
      for (const Operand& input : plan_.inputs(step)) latest = std::max(latest, place_of(input));
      if (graph_.has_effect(step.root) && !members_.empty()) return;
      // Large values made ahead of their turn would all be in memory at once.
      if (latest == Place::Before && arrays_wait() && may_be_large(graph_, step.root))
        latest = Place::Behind;

      const bool may_join = latest == Place::Inside || (latest == Place::Before && !is_aside(step));
      const auto cuts = may_join ? cuts_of(id) : SmallVector<Cut, 2>();
      if (!stack_ && !cuts.empty() && makes_large_matrices(graph_, step.root)) {
        if (!members_.empty()) return;
        stack_ = independent_rows(plan_, step);
      }
      const auto joins = [&](const Cut& cut) {
        return stack_ ? try_join_stacks(id, cut) : try_join(id, cut);
      };
      if (!std::ranges::any_of(cuts, joins)) {
        // One step is no region yet, and should not stand in the way of another.
        const bool blocked = stack_ && latest == Place::Before;
        const bool is_alone = members_.size() == 1 && loops_ == 0;
        if (is_alone && !cuts.empty() && !cuts[0].extent.identical(1) && !blocked) return;
        // An optimizer has scalar steps for every parameter, and none is looked at twice.
        const bool is_free = latest == Place::Before && graph_[step.root].is_scalar();
        if (!members_.empty() && !is_free) ++passed_over;
        if (latest == Place::Before) {
          ordered_.push_back(step);
        } else {
          place_[id] = Place::Behind;
          behind_.push_back(id);
        }
      }
      waiting_.pop_front();
    }
  }

  bool try_join_stacks(uint32_t id, const Cut& cut) {
    const Step& step = plan_.steps[id];
    const std::optional<Stack> stack = independent_rows(plan_, step);
    if (!stack || !stack->identical(*stack_)) return false;
    const auto inputs = plan_.inputs(step);
    if (step.program == kNone && place_of(inputs[1]) == Place::Inside) return false;
    bool connected = members_.empty();
    for (const Operand& input : inputs) {
      if (place_of(input) != Place::Inside) continue;
      if (!keeps_rows(graph_, input.node, *stack_)) return false;
      connected = true;
    }
    // Anything else may turn out to be the right operand of a later product.
    if (!connected && graph_[step.root].shape != graph_[plan_.steps[members_[0].first].root].shape)
      return false;
    place_[id] = Place::Inside;
    members_.emplace_back(id, cut);
    return true;
  }

  /// Whether a product's right operand may be as small beside its other matrices as attention's is.
  bool is_worth_rereading(const Step& step) const {
    const NodeId weight = graph_.operand(step.root, 1);
    const double larger = std::max(hinted_bytes(graph_, graph_.operand(step.root, 0)),
                                   hinted_bytes(graph_, step.root));
    return std::ranges::any_of(graph_.shape(weight), &Size::is_symbolic) &&
           larger >= kWorthRereading * hinted_bytes(graph_, weight);
  }

  bool try_join(uint32_t id, const Cut& cut) {
    const Step& step = plan_.steps[id];
    const auto operands = plan_.all_operands(step);
    if (members_.empty()) {
      if (cut.extent.identical(1) || cut.extent.identical(0)) return false;
      extent_ = cut.extent;
    }
    const bool is_loop = is_control(graph_.op(step.root));
    bool connected = false;
    double resident = resident_bytes_;
    for (size_t i = 0; i < operands.size(); ++i) {
      const int axis = cut.axes[i];
      const bool weight =
          axis == Cut::kWhole && graph_.op(step.root) == Op::Matmul && !is_worth_rereading(step);
      // A loop judges for itself whether its weights and sums allow tiles.
      if (!is_loop && (axis == Cut::kAccumulated || (weight && !multiplies_by(operands[i].node)))) {
        resident += hinted_bytes(graph_, operands[i].node);
      }
      if (i >= step.input_count || place_of(operands[i]) != Place::Inside) continue;
      const NodeId node = operands[i].node;
      // A body is bound to the strides of a whole stack, of which a tile changes the first.
      const bool views_stack = is_loop && base_[node] != node && is_stacked(graph_, base_[node]);
      if (views_stack || !is_tiled_along(node, axis)) return false;
      connected = true;
    }
    if (resident > static_cast<double>(max_resident_bytes())) return false;
    if (connected && !is_loop ? !divides_into(graph_, cut.extent, extent_)
                              : !cut.extent.identical(extent_)) {
      return false;
    }
    resident_bytes_ = resident;
    loops_ += is_loop ? 1 : 0;
    place_[id] = Place::Inside;
    members_.emplace_back(id, cut);
    return true;
  }

  bool multiplies_by(NodeId weight) const {
    return std::ranges::any_of(members_, [&](const Member& member) {
      const NodeId root = plan_.steps[member.first].root;
      return graph_.op(root) == Op::Matmul && graph_.operand(root, 1) == weight;
    });
  }

  /// Whether each tile of a value from inside the region holds its own share of `axis`.
  bool is_tiled_along(NodeId id, int axis) const {
    const auto& [step, cut] = *std::ranges::find(members_, producer_[id], &Member::first);
    const auto operands = plan_.all_operands(plan_.steps[step]);
    const auto output = std::ranges::find(operands, base_[id], &Operand::node) - operands.begin();
    return cut.axes[output] != Cut::kAccumulated && tiled_axis(graph_, id, extent_) == axis;
  }

  void emit(std::span<const Member> members) {
    const auto begin = static_cast<uint32_t>(ordered_.size());
    for (const auto& [id, cut] : members) {
      place_[id] = Place::Before;
      ordered_.push_back(plan_.steps[id]);
      if (members.size() > 1) apply_cut(plan_, plan_.steps[id], cut);
    }
    if (members.size() > 1) {
      const Shape extent = stack_ ? Shape{stack_->matrices, stack_->rows} : Shape{extent_};
      plan_.regions.push_back(
          {begin, static_cast<uint32_t>(ordered_.size()), plan_.graph.intern(extent)});
    }
  }

  void close_region() {
    if (loops_ == 1) {
      // By itself a loop tiles as well, and leaves the steps around it tiles of their own.
      const auto loop = std::ranges::find_if(
          members_, [&](const Member& member) { return paired_.contains(member.first); });
      emit({members_.begin(), loop});
      emit({loop, loop + 1});
      emit({loop + 1, members_.end()});
    } else {
      emit(members_);
    }
    for (const uint32_t id : behind_) place_[id] = Place::Before;
    waiting_.insert(waiting_.begin(), behind_.begin(), behind_.end());
    members_.clear();
    behind_.clear();
    stack_.reset();
    resident_bytes_ = 0;
    loops_ = 0;
  }

  Plan& plan_;
  const Graph& graph_;
  std::vector<NodeId> base_;
  std::vector<uint32_t> producer_;
  std::vector<Place> place_;
  std::deque<uint32_t> waiting_;
  std::vector<Step> ordered_;
  /// By step, the loops that may join a region.
  std::map<uint32_t, Cut> paired_;

  // The region being formed.
  std::vector<Member> members_;
  std::vector<uint32_t> behind_;
  Size extent_;
  std::optional<Stack> stack_;
  double resident_bytes_ = 0;
  int loops_ = 0;
};

}  // namespace

void find_regions(Plan& plan) { RegionFinder(plan).run(); }

}  // namespace steppe
