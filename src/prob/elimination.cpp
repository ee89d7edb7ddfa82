// Sites in the most plates go first, as in tensor variable elimination (Obermeyer et al., 2019):
// what is left of them is added up along the plates that its remaining sites are not in, and moves
// outward. Among sites in the same plates, the one that makes the smallest table goes first.

#include "prob/elimination.h"

#include <algorithm>
#include <bit>
#include <map>
#include <queue>
#include <unordered_set>

#include "base/host.h"
#include "ops/apply.h"
#include "runtime/array_data.h"
#include "steppe/ops/elementwise.h"
#include "steppe/ops/reduction.h"
#include "steppe/random/random.h"

namespace steppe::prob {
namespace {

PlateSet plates_of(const HiddenAxes& axes) {
  PlateSet plates = 0;
  for (const Hidden axis : axes) plates |= axis->plates;
  return plates;
}

double entries_of(const Shape& shape) {
  double entries = 1;
  for (const Size size : shape) entries *= static_cast<double>(size.hint());
  return entries;
}

[[noreturn]] void fail_intractable(const HiddenAxes& axes) {
  fail("enumerate",
       "the sites {} meet in one density, but their plates do not nest in a way that lets them be "
       "summed out one at a time; give some of them to a guide",
       names_of(axes));
}

/// The sum of the tables, the small ones first.
Table sum_of(std::vector<Table> tables) {
  HiddenAxes axes;
  double others = 1;
  for (const Table& table : tables) {
    axes = merged(axes, table.axes());
    others = std::max(others, entries_of(table.extent()));
    require_room(axes, others);
  }
  std::ranges::stable_sort(tables, {}, &Table::hidden);
  Table total = tables[0];
  for (size_t i = 1; i < tables.size(); ++i) total = total + tables[i];
  return total;
}

/// The sites outside a chain that it depends on.
HiddenAxes inputs_of(const Chain& chain) {
  HiddenAxes axes;
  for (const Table& table : chain.tables) axes = merged(axes, table.axes());
  for (const Link& link : chain.links) {
    for (const Hidden own : {chain.steps, link.previous, link.current}) {
      if (contains(axes, own)) axes.erase(std::ranges::find(axes, own));
    }
  }
  for (const Link& link : chain.links) {
    if (link.entry != nullptr) axes = merged(axes, {link.entry});
  }
  return axes;
}

}  // namespace

/// Eliminates the sites and chains that have one set of plates.
class Elimination::Level {
 public:
  Level(Elimination& owner, PlateSet plates, const Predicate& is_wanted, std::vector<Chain> chains)
      : owner_(owner), plates_(plates), is_wanted_(is_wanted), chains_(std::move(chains)) {
    for (size_t i = 0; i < chains_.size(); ++i) {
      for (const Link& link : chains_[i].links) sites_[link.exit].chain = i;
      for (const Hidden axis : inputs_of(chains_[i])) ++sites_[axis].waiting;
    }
  }

  std::vector<Factor> run(std::vector<Factor> factors) {
    for (Factor& factor : factors) add(std::move(factor));
    for (const auto& [axis, site] : sites_) enqueue(axis);
    while (!queue_.empty()) {
      const Hidden axis = std::get<Hidden>(queue_.top());
      queue_.pop();
      const Pending& site = sites_[axis];
      if (site.done || site.waiting > 0) continue;
      site.chain ? eliminate_chain(chains_[*site.chain]) : eliminate_site(axis);
      poll_interrupt();
    }
    std::vector<Factor> left;
    for (std::optional<Factor>& factor : factors_) {
      if (factor) left.push_back(std::move(*factor));
    }
    return left;
  }

 private:
  struct Pending {
    /// Some may have been used up.
    std::vector<size_t> factors;
    /// The chain that it is an exit of.
    std::optional<size_t> chain;
    /// How many chains have yet to give a factor that depends on it.
    int waiting = 0;
    bool done = false;
  };

  void add(Factor factor) {
    for (const Hidden axis : factor.table.axes()) sites_[axis].factors.push_back(factors_.size());
    factors_.emplace_back(std::move(factor));
  }

  void enqueue(Hidden axis) {
    if (axis->is_steps() || axis->plates != plates_ || !is_wanted_(axis)) return;
    // A site that a whole loop depends on goes last, and looking again each time would be
    // quadratic.
    constexpr size_t kMaxFactors = 256;
    const std::vector<size_t>& factors = sites_.at(axis).factors;
    HiddenAxes axes;
    for (size_t i = 0; i < factors.size() && factors.size() <= kMaxFactors; ++i) {
      if (factors_[factors[i]]) axes = merged(axes, factors_[factors[i]]->table.axes());
    }
    const double cost = factors.size() <= kMaxFactors ? entries_of(counts_of(axes)) : INFINITY;
    queue_.emplace(-cost, axis->order, axis);
  }

  /// Uses up the factors that depend on `axis`.
  void take(Hidden axis, uint32_t unit, std::vector<Table>& tables) {
    sites_[axis].done = true;
    for (const size_t i : sites_[axis].factors) {
      if (factors_[i]) tables.push_back(owner_.in_unit(*std::exchange(factors_[i], {}), unit));
    }
  }

  void give(Table table, Hidden source) {
    const HiddenAxes axes = table.axes();
    add({std::move(table), plates_, source->unit, source->name});
    for (const Hidden axis : axes) enqueue(axis);
  }

  void eliminate_site(Hidden axis) {
    std::vector<Table> tables;
    take(axis, axis->unit, tables);
    const Table joint = sum_of(std::move(tables));
    owner_.records_.push_back({axis, joint});
    const auto reduction = [&](const Array& x, int position) {
      return owner_.semiring_ == Semiring::Sum ? logsumexp(x, position) : max(x, position);
    };
    give(without(joint, axis, reduction), axis);
  }

  void eliminate_chain(const Chain& chain) {
    const auto waits = [&](const Link& link) { return sites_[link.exit].waiting > 0; };
    if (std::ranges::any_of(chain.links, waits)) return;
    const Hidden exit = chain.links[0].exit;
    std::vector<Table> tables{Table(scalar(0, chain.tables[0].dtype()))};
    for (const Link& link : chain.links) take(link.exit, exit->unit, tables);
    const Table ending = sum_of(std::move(tables));
    owner_.records_.push_back({nullptr, ending, chain});
    for (const Hidden axis : inputs_of(chain)) --sites_[axis].waiting;
    give(chain.eliminate(ending, owner_.semiring_), exit);
  }

  Elimination& owner_;
  PlateSet plates_;
  const Predicate& is_wanted_;
  std::vector<Chain> chains_;
  std::vector<std::optional<Factor>> factors_;
  std::unordered_map<Hidden, Pending> sites_;
  /// The cheapest first, and of those the latest.
  std::priority_queue<std::tuple<double, uint32_t, Hidden>> queue_;
};

Table Elimination::in_unit(const Factor& factor, uint32_t unit) const {
  if (factor.unit == unit) return factor.table;
  const Array ratio = units_[factor.unit] / units_[unit];
  return factor.table * cast(Table(with_weakness(ratio, false)), factor.table.dtype());
}

/// Adds a factor up along the plates that none of its sites is in.
Factor Elimination::narrowed(const Factor& factor) const {
  const Table& table = factor.table;
  const PlateSet stay = table.has_sites() ? plates_of(table.axes()) : factor.plates & kept_;
  AxisList axes;
  for (int axis = 0; axis < table.rank(); ++axis) axes.push_back(axis);
  for (PlateSet rest = stay; rest != 0; rest &= rest - 1) {
    const int axis = table.rank() + recording_.plates[std::countr_zero(rest)].dim;
    axes.erase(std::ranges::find(axes, axis));
  }
  return {reduce(Op::Sum, table, axes), stay, factor.unit, factor.name};
}

/// Gives what is left once the wanted sites and the chains are gone.
std::vector<Factor> Elimination::eliminate(const std::vector<Factor>& factors,
                                           const Predicate& is_wanted, std::vector<Chain> chains) {
  struct Work {
    std::vector<Factor> factors;
    std::vector<Chain> chains;
  };
  std::map<std::pair<int, PlateSet>, Work> levels;
  const auto level = [&](PlateSet plates) -> Work& {
    return levels[{-std::popcount(plates), plates}];
  };
  std::vector<Factor> left;
  const auto place = [&](const Factor& wide) {
    Factor factor = narrowed(wide);
    const auto is_open = [&](Hidden axis) { return !axis->is_steps() && is_wanted(axis); };
    const bool open = std::ranges::any_of(factor.table.axes(), is_open);
    (open ? level(factor.plates).factors : left).push_back(std::move(factor));
  };
  for (const Factor& factor : factors) place(factor);
  for (Chain& chain : chains) level(chain.links[0].exit->plates).chains.push_back(std::move(chain));

  while (!levels.empty()) {
    auto node = levels.extract(levels.begin());
    const PlateSet plates = node.key().second;
    Work& work = node.mapped();
    Level sites(*this, plates, is_wanted, std::move(work.chains));
    for (const Factor& factor : sites.run(std::move(work.factors))) {
      place(factor);
      if (levels.contains(node.key())) fail_intractable(factor.table.axes());
    }
  }
  return left;
}

/// Sums out the sites that matter within one step only, and gives those that are joined to each
/// other a chain. What depends on none of those is added to `factors`.
std::vector<Chain> Elimination::chains_of(const Series& series, const Predicate& is_used_later,
                                          std::vector<Factor>& factors) {
  std::vector<Chain> chains;
  HiddenAxes local;
  for (const Link& link : series.links) {
    const auto looks_back = [&](const Factor& f) {
      return contains(f.table.axes(), link.previous);
    };
    if (is_used_later(link.exit) || std::ranges::any_of(series.factors, looks_back)) {
      chains.push_back({series.steps, {link}});
    } else {
      local.push_back(link.current);
    }
  }
  const auto is_local = [&](Hidden axis) { return contains(local, axis); };
  const size_t earlier = records_.size();
  std::vector<Factor> left = eliminate(series.factors, is_local, {});
  for (Record& record : std::span(records_).subspan(earlier)) record.steps = series.steps;
  for (Factor& factor : left) {
    const HiddenAxes axes = factor.table.axes();
    const auto is_apart = [&](const Chain& chain) {
      return std::ranges::none_of(chain.links, [&](const Link& link) {
        return contains(axes, link.previous) || contains(axes, link.current);
      });
    };
    const auto first = std::stable_partition(chains.begin(), chains.end(), is_apart);
    if (first == chains.end()) {
      const auto total = [](const Array& x, int position) { return sum(x, position); };
      factor.table = without(along(factor.table, series.steps), series.steps, total);
      factors.push_back(std::move(factor));
      continue;
    }
    for (; &chains.back() != &*first; chains.pop_back()) {
      const Chain& other = chains.back();
      first->links.insert(first->links.end(), other.links.begin(), other.links.end());
      first->tables.insert(first->tables.end(), other.tables.begin(), other.tables.end());
    }
    for (const Link& link : first->links) {
      if (link.current->plates != factor.plates) fail_intractable(axes);
      if (link.current->unit == first->links[0].current->unit) continue;
      fail("enumerate", "the sites {} are joined in a chain, and so need the same scale",
           names_of(axes));
    }
    first->tables.push_back(in_unit(factor, first->links[0].current->unit));
  }
  return chains;
}

std::vector<Factor> Elimination::run(std::vector<Factor> factors, const std::vector<Series>& series,
                                     PlateSet kept) {
  kept_ = kept;
  std::unordered_set<Hidden> used;
  const auto note = [&](const std::vector<Factor>& some) {
    for (const Factor& factor : some)
      used.insert(factor.table.axes().begin(), factor.table.axes().end());
  };
  note(factors);
  for (const Series& one : series) {
    note(one.factors);
    for (const Link& link : one.links) used.insert(link.entry);
  }
  std::vector<Chain> chains;
  for (const Series& one : series) {
    const auto is_used = [&](Hidden axis) { return used.contains(axis); };
    for (Chain& chain : chains_of(one, is_used, factors)) chains.push_back(std::move(chain));
  }
  const auto all = [](Hidden /*axis*/) { return true; };
  std::vector<Factor> left = eliminate(factors, all, std::move(chains));
  for (Factor& factor : left) factor = {in_unit(factor, 0), factor.plates, 0, factor.name};
  return left;
}

Choices Elimination::decode(Decoding decoding) const {
  Choices choices;
  for (size_t i = records_.size(); i-- > 0;) {
    const Record& record = records_[i];
    if (record.chain) {
      record.chain->decode(record.table, decoding, choices);
      continue;
    }
    // Each step and each element of a plate gets a draw of its own.
    Table given = at_choices(record.table, choices);
    if (record.steps != nullptr) given = along(given, record.steps);
    given = Table(given.stretched(given.shape()), given.axes(), given.shape());
    choices[record.site] = without(given, record.site, [&](const Array& x, int position) {
      return decoding == Decoding::Draw ? random::categorical(x, position) : argmax(x, position);
    });
  }
  return choices;
}

Table at_choices(Table x, const Choices& choices) {
  for (const Hidden axis : HiddenAxes(x.axes())) {
    if (const auto found = choices.find(axis); found != choices.end())
      x = substitute(x, axis, found->second);
  }
  return x;
}

}  // namespace steppe::prob
