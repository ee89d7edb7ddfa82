#include "prob/runs.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "base/host.h"
#include "ops/primitives.h"
#include "steppe/ops/manipulation.h"

namespace steppe::prob {
namespace {

constexpr size_t kMinSteps = 3;
// Several sites that pass from step to step become one state, whose transitions are a dense matrix.
// Past this many values, summing them out one at a time is cheaper.
constexpr int64_t kMaxJointStates = 256;
// Bounds the work on a loop whose steps reach far back into each other.
constexpr size_t kMaxColumns = 4096;

/// The terms of one step of a loop.
struct Step {
  size_t begin;
  size_t end;
  /// Whether the step before it in the list is the one before it in its loop.
  bool follows;
  std::vector<Hidden> sites = {};
};

std::vector<Step> steps_of(const std::vector<Addend>& terms) {
  std::vector<Step> steps;
  for (size_t i = 0; i < terms.size(); ++i) {
    const MarkovStep step = terms[i].step;
    if (step.loop == 0) continue;
    const bool follows = i > 0 && terms[i - 1].step.loop == step.loop;
    if (!follows || terms[i - 1].step != step) steps.push_back({i, i, follows});
    steps.back().end = i + 1;
    if (terms[i].site != nullptr) steps.back().sites.push_back(terms[i].site);
  }
  return steps;
}

/// For each enumerated site, one past the last term that depends on it. That is past all of them if
/// a `scan` does.
std::unordered_map<Hidden, size_t> last_uses(const Recording& recording) {
  const Graph& graph = *recording.closure.graph;
  std::vector<size_t> last(graph.size());
  const auto note = [&](const Addend& term, size_t end) {
    last[term.log_density] = end;
    if (term.weights != kNoNode) last[term.weights] = end;
  };
  for (size_t i = 0; i < recording.terms.size(); ++i) note(recording.terms[i], i + 1);
  for (const Rolled& scan : recording.scans) {
    for (const Addend& term : scan.terms) note(term, SIZE_MAX);
  }
  for (NodeId id = graph.size(); id-- > 0;) {
    for (const NodeId operand : graph.operands(id))
      last[operand] = std::max(last[operand], last[id]);
  }
  std::unordered_map<Hidden, size_t> uses;
  for (const auto& [node, axis] : recording.placeholders) uses[axis] = last[node];
  return uses;
}

/// What a step does with enumerated values, in a form that is equal for steps that are alike. What
/// it computes from other things alone is known only by its type and shape.
class Signature {
 public:
  Signature(const Recording& recording, const Step& step, const Step* before)
      : looks_back(before != nullptr ? before->sites.size() : 0) {
    const Graph& graph = *recording.closure.graph;
    const size_t begin = (before != nullptr ? before : &step)->begin;
    const NodeId oldest = begin > 0 ? recording.terms[begin - 1].end : 0;
    for (const Addend& term :
         std::span(recording.terms).subspan(step.begin, step.end - step.begin)) {
      add(term.unit, term.plates, term.site != nullptr, term.check != kNoNode);
      add(number(term.log_density), term.weights != kNoNode ? number(term.weights) : -1);
    }
    // `number` adds to the list as it is walked.
    for (size_t next = 0; next < nodes_.size();) {
      const NodeId id = nodes_[next++];
      const Node node = graph[id];
      add(node.dtype, node.shape);
      if (!recording.is_discrete[id]) {
        add(-1);
      } else if (node.op == Op::Input) {
        add_site(recording.placeholders.at(id), step, before);
      } else if (id < oldest) {
        add(-2, id);
      } else {
        add(node.op, node.params, node.operand_count);
        for (const NodeId operand : graph.operands(id)) add(number(operand));
      }
    }
  }

  std::vector<int64_t> code;
  /// For each site of the step before, whether this one depends on it.
  std::vector<bool> looks_back;

 private:
  template <class... Items>
  void add(Items... items) {
    (code.push_back(static_cast<int64_t>(items)), ...);
  }

  int64_t number(NodeId id) {
    const auto [at, fresh] = numbers_.try_emplace(id, nodes_.size());
    if (fresh) nodes_.push_back(id);
    return at->second;
  }

  void add_site(Hidden site, const Step& step, const Step* before) {
    for (const Step* from : {&step, before}) {
      if (from == nullptr) continue;
      const auto found = std::ranges::find(from->sites, site);
      if (found == from->sites.end()) continue;
      const auto position = static_cast<size_t>(found - from->sites.begin());
      if (from == before) looks_back[position] = true;
      return add(from == before ? -3 : -4, position, site->count.hint(), site->plates, site->unit);
    }
    add(-5, site->order);
  }

  std::vector<NodeId> nodes_;
  std::unordered_map<NodeId, int64_t> numbers_;
};

/// A node for each step.
using Column = std::vector<NodeId>;

/// Evaluates columns of nodes that play the same part on each step.
class Columns {
 public:
  Columns(const Recording& recording, Tabulator& tabulator, const Run& run)
      : recording_(recording), graph_(*recording.closure.graph), tabulator_(tabulator), run_(run) {}

  Table at(const Column& root) {
    // Depth first, with a stack of its own.
    std::vector<Column> pending{root};
    while (!pending.empty()) {
      const Column column = pending.back();
      poll_interrupt();
      if (!tables_.contains(column)) {
        std::optional<Table> table = directly(column);
        if (!table) table = from_operands(column, pending);
        if (!table) continue;
        tables_.emplace(column, std::move(*table));
      }
      pending.pop_back();
    }
    return tables_.at(root);
  }

 private:
  bool all_share(const Column& column, const auto& property) const {
    return std::ranges::all_of(column,
                               [&](NodeId id) { return property(id) == property(column[0]); });
  }

  /// The table, unless it is to come from those of the operands.
  std::optional<Table> directly(const Column& column) {
    const NodeId first = column[0];
    if (all_share(column, std::identity())) return tabulator_.at(first);
    const Op op = graph_.op(first);
    if (recording_.is_discrete[first])
      return op == Op::Input ? std::optional(link_table(column)) : std::nullopt;
    const auto kind = [&](NodeId id) { return std::pair(graph_.op(id), graph_[id].operand_count); };
    if (!all_share(column, kind)) return stacked(column);
    if (op == Op::Constant) return constants(column);
    if (op == Op::Slice) {
      if (std::optional<Table> table = windows(column)) return table;
    }
    bool is_alike = op != Op::Input && (op < Op::Scan || op == Op::StopGradient) &&
                    all_share(column, [&](NodeId id) { return graph_[id].params; });
    for (size_t i = 0; is_alike && i < graph_[first].operand_count; ++i) {
      is_alike = all_share(column, [&](NodeId id) {
        const Node operand = graph_[graph_.operand(id, i)];
        return std::pair(operand.dtype, operand.shape);
      });
    }
    if (is_alike && ++expanded_ <= kMaxColumns && !is_recurrent(column)) return std::nullopt;
    return stacked(column);
  }

  /// Adds to `pending` the operands that have no table yet, if there are any.
  std::optional<Table> from_operands(const Column& column, std::vector<Column>& pending) {
    std::vector<Table> operands;
    for (size_t i = 0; i < graph_[column[0]].operand_count; ++i) {
      Column operand;
      for (const NodeId id : column) operand.push_back(graph_.operand(id, i));
      if (const auto found = tables_.find(operand); found != tables_.end()) {
        operands.push_back(found->second);
      } else {
        pending.push_back(std::move(operand));
      }
    }
    if (operands.size() < graph_[column[0]].operand_count) return std::nullopt;
    return tabulator_.apply(column[0], operands);
  }

  Table link_table(const Column& column) const {
    const Hidden site = recording_.placeholders.at(column[1]);
    const auto link = std::ranges::find_if(
        run_.links(), [&](const Link& x) { return x.sites[0] == site || x.sites[1] == site; });
    return Table::of(link->sites[0] == site ? link->previous : link->current);
  }

  /// Whether the last is computed from one of those just before it, as a network's state is.
  bool is_recurrent(const Column& column) const {
    const auto earlier = std::span(column).last(kMinSteps).first(kMinSteps - 1);
    const NodeId oldest = std::ranges::min(earlier);
    const std::vector<NodeId> found =
        ancestors(graph_, graph_.operands(column.back()), [&](NodeId id) { return id < oldest; });
    return std::ranges::any_of(earlier,
                               [&](NodeId id) { return std::ranges::binary_search(found, id); });
  }

  Table with_steps(const Array& values, NodeId like) const {
    return {values, {run_.steps()}, graph_.shape(like)};
  }

  Table stacked(const Column& column) {
    Arrays values;
    for (const NodeId id : column) values.push_back(tabulator_.array_at(id));
    return with_steps(stack(values), column[0]);
  }

  Table constants(const Column& column) {
    const DType dtype = graph_[column[0]].dtype;
    const auto width = static_cast<size_t>(size_of(dtype));
    std::vector<std::byte> bytes(column.size() * width);
    for (size_t i = 0; i < column.size(); ++i) {
      const Size value = graph_.params(column[i])[0];
      if (value.is_symbolic()) return stacked(column);
      const int64_t bits = value.hint();
      std::memcpy(&bytes[i * width], &bits, width);
    }
    return with_steps(Array::copy_of(bytes.data(), column.size(), dtype, {column.size()}),
                      column[0]);
  }

  /// Slices of one array that move along one of its axes by equal strides are one slice.
  std::optional<Table> windows(const Column& column) {
    if (!all_share(column, [&](NodeId id) { return graph_.operand(id, 0); })) return std::nullopt;
    const Params& first = graph_.params(column[0]);
    const auto axis = static_cast<size_t>(
        std::ranges::mismatch(first, graph_.params(column[1]), &Size::identical).in1 -
        first.begin());
    const Shape& shape = graph_.shape(column[0]);
    if (axis >= shape.size() || !is_one(shape[axis])) return std::nullopt;
    const int64_t stride = graph_.params(column[1])[axis].hint() - first[axis].hint();
    Params expected = first;
    for (const NodeId id : column) {
      if (stride == 0 || !provably_equal(graph_.params(id), expected)) return std::nullopt;
      expected[axis] = expected[axis] + stride;
    }
    primitive::Window window(first, shape);
    window.steps[axis] = stride;
    window.shape[axis] = column.size();
    const Array values =
        primitive::slice(tabulator_.array_at(graph_.operand(column[0], 0)), window);
    return with_steps(primitive::reshape(primitive::move_axis(values, static_cast<int>(axis), 0),
                                         joined({column.size()}, shape)),
                      column[0]);
  }

  const Recording& recording_;
  const Graph& graph_;
  Tabulator& tabulator_;
  const Run& run_;
  std::map<Column, Table> tables_;
  size_t expanded_ = 0;
};

/// Whether the sites that pass from step to step are few enough to take together.
bool fits_one_state(const Step& step, const std::vector<bool>& looks_back) {
  double states = 1;
  for (size_t i = 0; i < looks_back.size(); ++i)
    states *= looks_back[i] ? static_cast<double>(step.sites[i]->count.hint()) : 1;
  return states <= kMaxJointStates || std::ranges::count(looks_back, true) == 1;
}

bool have_equal_counts(const Step& a, const Step& b) {
  return std::ranges::equal(a.sites, b.sites,
                            [](Hidden x, Hidden y) { return x->count == y->count; });
}

}  // namespace

std::vector<Run> Run::find(Recording& recording) {
  const std::vector<Step> steps = steps_of(recording.terms);
  if (steps.size() < kMinSteps) return {};
  const std::unordered_map<Hidden, size_t> uses = last_uses(recording);
  const auto signature = [&](size_t i) {
    return Signature(recording, steps[i], steps[i].follows ? &steps[i - 1] : nullptr);
  };
  // Whether step `i` may come after the one before it in a run, whose sites then have no other use.
  const auto hides_previous = [&](size_t i) {
    const auto ends_here = [&](Hidden site) { return uses.at(site) <= steps[i].end; };
    return steps[i].follows && std::ranges::all_of(steps[i - 1].sites, ends_here);
  };

  std::vector<Run> runs;
  for (size_t begin = 0, end = 0; begin < steps.size(); begin = end) {
    const Signature first = signature(begin);
    for (end = begin + 1; end < steps.size(); ++end) {
      if (!hides_previous(end) || signature(end).code != first.code) break;
      if (!have_equal_counts(steps[begin], steps[end])) break;
    }
    if (end - begin < kMinSteps ||
        !fits_one_state(steps[begin - steps[begin].follows], first.looks_back))
      continue;
    Run& run = runs.emplace_back();
    run.first_term_ = steps[begin].begin;
    run.terms_per_step_ = steps[begin].end - steps[begin].begin;
    run.count_ = end - begin;
    run.steps_ = recording.add_steps(run.count_);
    for (size_t i = 0; i < steps[begin].sites.size(); ++i) {
      const Hidden site = steps[begin].sites[i];
      const bool has_entry = i < first.looks_back.size() && first.looks_back[i];
      Link link{has_entry ? steps[begin - 1].sites[i] : nullptr, recording.add_dimension(*site),
                recording.add_dimension(*site), steps[end - 1].sites[i]};
      for (size_t step = begin; step < end; ++step) link.sites.push_back(steps[step].sites[i]);
      run.links_.push_back(std::move(link));
    }
  }
  return runs;
}

std::vector<std::optional<Table>> Run::tabulate(const Recording& recording, Tabulator& tabulator,
                                                NodeId Addend::*field) const {
  Columns columns(recording, tabulator, *this);
  std::vector<std::optional<Table>> tables(terms_per_step_);
  for (size_t i = 0; i < terms_per_step_; ++i) {
    Column column;
    for (size_t at = first_term_ + i; at < end_term(); at += terms_per_step_)
      column.push_back(recording.terms[at].*field);
    if (column[0] != kNoNode) tables[i] = columns.at(column);
  }
  return tables;
}

}  // namespace steppe::prob
