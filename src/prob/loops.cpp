// Sites inside `scan`. The body is traced once, with its sites' values and densities as further
// results. Only the recurrence itself then stays a loop. All else, the densities included, is
// computed for all steps at once from what the recurrence leaves behind.

#include <algorithm>

#include "control/bodies.h"
#include "control/scan_hook.h"
#include "ops/arguments.h"
#include "ops/primitives.h"
#include "ops/promotion.h"
#include "prob/dispatch.h"
#include "prob/recording.h"
#include "steppe/ops/creation.h"
#include "steppe/ops/elementwise.h"
#include "steppe/ops/indexing.h"
#include "steppe/ops/manipulation.h"
#include "transforms/trace.h"

namespace steppe::prob {

using detail::Loop;
using detail::Peeled;

namespace {

/// The arrays of a site that get an axis of steps.
std::vector<Array*> arrays_of(Site& site) {
  std::vector<Array*> arrays{&site.value, &site.unconstrained, &site.log_jacobian, &site.scale};
  if (std::optional<Scores>& scores = site.state.scores) {
    arrays.insert(arrays.end(), {&scores->log_prob, &scores->unchecked_log_prob,
                                 &scores->in_support, &scores->has_no_nan});
  }
  std::erase_if(arrays, [](const Array* x) { return !x->defined(); });
  return arrays;
}

Array step_of(const Array& sequence, Size step) { return index(sequence, {step}); }

/// The body of a loop, and the values at every step of some of its nodes.
class TracedLoop {
 public:
  TracedLoop(const ScanBody& body, Arrays carry, const Arrays& xs, Size length, bool reverse)
      : carry_(std::move(carry)), length_(length), reverse_(reverse) {
    const Arrays sequences = chain(xs, Arrays{arange(length)});

    closure_ = close_loop(
        "scan", [&](const Arrays& arguments) { return trace_body(body, arguments); }, carry_,
        slice_specs(sequences));
    for (size_t i = 0; i < sequences.size(); ++i)
      sequences_.emplace_back(graph().inputs[carry_.size() + i], sequences[i]);
  }

  Scanned run() {
    if (sites_.empty()) return run_without_sites();
    if (reverse_) {
      for (auto& [node, sequence] : sequences_) sequence = flip(sequence, 0);
    }
    if (has_placeholders() && length_ == 0) {
      for (Site& site : sites_) site.state.placeholder = {};
    }
    last_.resize(carry_.size());
    find_discrete_carries();
    shift_carries();
    run_recurrence();
    return has_placeholders() ? finish_peeled() : finish();
  }

 private:
  const Graph& graph() const { return *closure_.graph; }
  NodeId carry_in(size_t i) const { return graph().inputs[i]; }
  NodeId carry_out(size_t i) const { return graph().outputs[i]; }
  size_t first_bound() const { return graph().inputs.size() - closure_.bound.size(); }
  /// The nodes of the ys, and then those of the sites' arrays.
  std::vector<NodeId> results() const {
    return part(graph().outputs, carry_.size(), closure_.results.size());
  }
  bool has_placeholders() const {
    return std::ranges::any_of(sites_, [](const Site& s) { return s.state.placeholder.defined(); });
  }
  /// What the body does besides giving results.
  std::vector<NodeId> side_effects() const {
    return with_effects(graph(), part(graph().outputs, closure_.results.size()), 0, graph().size());
  }

  Arrays trace_body(const ScanBody& body, const Arrays& arguments) {
    const size_t carries = carry_.size();
    Loop loop(arguments.back(), length_);
    const Scanned step =
        body(part(arguments, 0, carries), part(arguments, carries, arguments.size() - 1));
    if (step.carry.size() != carries)
      fail("scan", "the body must return {} carries, not {}", carries, step.carry.size());
    Arrays results = step.carry;
    for (const Array& y : step.ys) results.push_back(strong(y));
    ys_ = step.ys.size();
    sites_ = std::move(loop.sites);
    for (Site& site : sites_) {
      for (const Array* x : arrays_of(site)) results.push_back(*x);
    }
    sequences_.clear();
    for (const Loop::Request& request : loop.requests)
      sequences_.emplace_back(current_trace().node_of(request.slice), request.all_steps);
    return results;
  }

  Scanned run_without_sites() const {
    const Variables variables = written_by({&closure_});
    const auto step = [&](const Arrays& carry, const Arrays& x) {
      Arrays values = values_of(variables);
      const Arrays results = closure_(chain(carry, x), variables, values);
      assign_all(variables, values);
      return Scanned{part(results, 0, carry.size()), part(results, carry.size())};
    };
    const size_t arguments = first_bound() - carry_.size();
    return unhooked_scan(step, carry_, part(sequence_arrays(), sequences_.size() - arguments),
                         {length_, reverse_});
  }

  Arrays sequence_arrays() const {
    Arrays arrays;
    for (const auto& [node, sequence] : sequences_) arrays.push_back(sequence);
    return arrays;
  }

  /// `slices` has one step of each sequence.
  Given given(std::span<const Array> slices) const {
    Given values;
    for (size_t i = 0; i < sequences_.size(); ++i) values[sequences_[i].first] = slices[i];
    return values;
  }
  Given given_at(Size step) const {
    Arrays slices = sequence_arrays();
    for (Array& x : slices) x = step_of(x, step);
    return given(slices);
  }

  Arrays evaluate(std::span<const NodeId> roots, const Given& values, const Arrays& bound) const {
    const auto input = [&](size_t i) { return bound.at(i - first_bound()); };
    return replay(graph(), roots, input, std::identity(), values);
  }

  Batched evaluate_all_steps(const std::vector<NodeId>& roots) const {
    const auto step = [&](const Arrays& x) { return evaluate(roots, given(x), closure_.bound); };
    return map_examples(step, {sequence_arrays(), std::vector(sequences_.size(), true)}, length_);
  }

  /// The position among the closure's bound arrays of a site's placeholder.
  std::optional<size_t> bound_position(const Site& site) const {
    if (!site.state.placeholder.defined()) return std::nullopt;
    const auto found = std::ranges::find_if(
        closure_.bound, [&](const Array& x) { return is_same_array(x, site.state.placeholder); });
    return found - closure_.bound.begin();
  }

  void find_discrete_carries() {
    std::vector<NodeId> placeholders;
    const Site* example = nullptr;
    for (const Site& site : sites_) {
      if (const std::optional<size_t> position = bound_position(site)) {
        placeholders.push_back(graph().inputs[first_bound() + *position]);
        example = &site;
      }
    }
    const std::vector<bool> discrete = dependents(graph(), placeholders);
    std::vector<NodeId> earlier;
    for (size_t i = 0; i < carry_.size(); ++i) {
      (discrete[carry_out(i)] ? discrete_ : recurrent_).push_back(i);
      if (discrete[carry_out(i)]) earlier.push_back(carry_in(i));
    }
    const std::vector<bool> older = dependents(graph(), earlier);
    const auto outlasts = [&](NodeId id) { return older[id]; };
    const auto escapes = [&](NodeId id) { return older[id] || discrete[id]; };
    if (std::ranges::any_of(part(graph().outputs, 0, carry_.size()), outlasts) ||
        std::ranges::any_of(side_effects(), escapes)) {
      fail("scan",
           "the value of an enumerated site such as '{}' may reach the next step only, and only "
           "through the carry; for longer memory, write a loop with markov",
           example->name);
    }
  }

  /// The nodes that need the recurrence.
  std::vector<bool> recurrent_nodes() const {
    std::vector<NodeId> sources;
    for (const size_t i : recurrent_) sources.push_back(carry_in(i));
    for (const Closure::Use& write : closure_.writes)
      sources.push_back(graph().inputs[write.input]);
    return dependents(graph(), sources);
  }

  /// A carry that is made from the sequences alone, such as the last observation, is one itself.
  void shift_carries() {
    for (;;) {
      const std::vector<bool> recurrent = recurrent_nodes();
      const auto found =
          std::ranges::find_if(recurrent_, [&](size_t i) { return !recurrent[carry_out(i)]; });
      if (found == recurrent_.end()) return;
      const size_t i = *found;
      recurrent_.erase(found);
      const Batched next = evaluate_all_steps({carry_out(i)});
      const Array steps = with_axis(next.arrays[0], next.has_axis[0], length_);
      const Array all =
          concatenate({expand_dims(plain(carry_[i]), 0), astype(steps, carry_[i].dtype())});
      sequences_.emplace_back(carry_in(i), primitive::slice_axis(all, 0, 0, length_));
      last_[i] = step_of(all, length_);
    }
  }

  /// The nodes that the recurrence computes and that the rest of the body needs.
  std::vector<NodeId> frontier(const std::vector<NodeId>& computed) const {
    const std::vector<bool> recurrent = recurrent_nodes();
    std::vector<bool> at_hand(graph().size());
    for (const NodeId id : computed) at_hand[id] = recurrent[id];
    for (NodeId id = 0; id < graph().size(); ++id) {
      if (graph().op(id) == Op::Input) at_hand[id] = recurrent[id];
      if (graph().op(id) == Op::Result) at_hand[id] = at_hand[graph().operand(id, 0)];
    }
    std::vector<NodeId> roots = results();
    for (const size_t i : discrete_) roots.push_back(carry_out(i));
    std::vector<NodeId> found;
    ancestors(graph(), roots, [&](NodeId id) {
      if (at_hand[id] && std::ranges::find(found, id) == found.end()) found.push_back(id);
      return at_hand[id];
    });
    return found;
  }

  void run_recurrence() {
    std::vector<NodeId> roots;
    Arrays carry;
    for (const size_t i : recurrent_) {
      roots.push_back(carry_out(i));
      carry.push_back(plain(carry_[i]));
    }
    roots = chain(roots, side_effects());
    if (roots.empty()) return;
    std::vector<size_t> used;
    const std::vector<NodeId> computed = ancestors(graph(), roots, [&](NodeId id) {
      const auto found = std::ranges::find(sequences_, id, &Sequence::first);
      if (found == sequences_.end()) return false;
      const size_t position = found - sequences_.begin();
      if (std::ranges::find(used, position) == used.end()) used.push_back(position);
      return true;
    });
    const std::vector<NodeId> kept = frontier(computed);
    const auto step = [&](const Arrays& state, const Arrays& x) {
      Given values;
      for (size_t i = 0; i < x.size(); ++i) values[sequences_[used[i]].first] = x[i];
      for (size_t i = 0; i < state.size(); ++i) values[carry_in(recurrent_[i])] = state[i];
      for (const Closure::Use& write : closure_.writes)
        values[graph().inputs[write.input]] = plain(write.variable);
      Arrays all = evaluate(chain(roots, kept), values, closure_.bound);
      for (size_t i = 0; i < state.size(); ++i) all[i] = astype(all[i], state[i].dtype());
      assign_all(written_by({&closure_}), std::span(all).subspan(state.size()));
      return Scanned{part(all, 0, state.size()), part(all, roots.size())};
    };
    Arrays xs;
    for (const size_t i : used) xs.push_back(sequences_[i].second);
    const Scanned scanned = unhooked_scan(step, carry, xs, {length_});
    for (size_t i = 0; i < recurrent_.size(); ++i) last_[recurrent_[i]] = scanned.carry[i];
    for (size_t i = 0; i < kept.size(); ++i) sequences_.emplace_back(kept[i], scanned.ys[i]);
  }

  /// The sites with these `results` in place of the body's. A scale that does not vary stays as it
  /// is; all else gets an axis of `steps`, if that is given.
  std::vector<Site> sites_with(const Batched& results, std::optional<Size> steps) const {
    std::vector<Site> sites = sites_;
    size_t next = ys_;
    for (Site& site : sites) {
      for (Array* x : arrays_of(site)) {
        const bool varies = steps && (x != &site.scale || results.has_axis[next]);
        *x = varies ? with_axis(results.arrays[next], results.has_axis[next], *steps)
                    : results.arrays[next];
        ++next;
        if (!varies || x != &site.scale) continue;
        // The density has yet to get its axis, and the scale's must come before all of those.
        while (x->ndim() <= site.state.scores->log_prob.ndim()) *x = expand_dims(*x, 1);
      }
      site.step_axes += steps ? 1 : 0;
      site.state.loops.erase(site.state.loops.begin());
    }
    return sites;
  }

  /// Reports the sites, which are in the order of the run, and gives the loop's results.
  Scanned conclude(const Batched& results, const std::vector<Peeled>& peeled = {}) {
    Batched ordered = results;
    for (size_t i = 0; reverse_ && i < ordered.arrays.size(); ++i) {
      if (ordered.has_axis[i]) ordered.arrays[i] = flip(ordered.arrays[i], 0);
    }
    std::vector<Site> sites = sites_with(ordered, length_);
    for (size_t i = 0; i < sites.size(); ++i) {
      if (!peeled.empty()) sites[i].state.peeled = std::make_shared<Peeled>(peeled[i]);
      report(sites[i]);
    }
    Scanned scanned{last_, {}};
    for (size_t i = 0; i < carry_.size(); ++i)
      scanned.carry[i] = with_weakness(astype(last_[i], carry_[i].dtype()), carry_[i].is_weak());
    for (size_t i = 0; i < ys_; ++i)
      scanned.ys.push_back(with_axis(ordered.arrays[i], ordered.has_axis[i], length_));
    return scanned;
  }

  Scanned finish() { return conclude(evaluate_all_steps(results())); }

  /// The closure's bound arrays, with a new placeholder for each site that has one.
  Arrays with_new_placeholders() const {
    Arrays bound = closure_.bound;
    for (const Site& site : sites_) {
      if (const std::optional<size_t> i = bound_position(site)) bound[*i] = new_placeholder();
    }
    return bound;
  }

  Arrays discrete_carries(const Given& values, const Arrays& bound) const {
    std::vector<NodeId> roots;
    for (const size_t i : discrete_) roots.push_back(carry_out(i));
    return evaluate(roots, values, bound);
  }

  Arrays step_results(Given values, const Arrays& discrete, const Arrays& bound) const {
    for (size_t i = 0; i < discrete_.size(); ++i)
      values[carry_in(discrete_[i])] = plain(astype(discrete[i], carry_[discrete_[i]].dtype()));
    return evaluate(results(), values, bound);
  }

  Scanned finish_peeled() {
    const Arrays in_first = with_new_placeholders();
    const Arrays in_previous = with_new_placeholders();
    const Arrays in_last = with_new_placeholders();
    Arrays initial;
    for (const size_t i : discrete_) initial.push_back(carry_[i]);
    const Arrays first = step_results(given_at(0), initial, in_first);
    const Arrays last = discrete_carries(given_at(length_ - 1), in_last);
    for (size_t i = 0; i < discrete_.size(); ++i) last_[discrete_[i]] = last[i];

    const Size count = length_ - 1;
    Arrays pairs;
    for (const int start : {0, 1}) {
      for (const auto& [node, x] : sequences_)
        pairs.push_back(primitive::slice_axis(x, 0, start, count));
    }
    const auto step = [&](const Arrays& x) {
      return step_results(given(std::span(x).subspan(sequences_.size())),
                          discrete_carries(given(x), in_previous), closure_.bound);
    };
    const Batched rest = map_examples(step, {pairs, std::vector(pairs.size(), true)}, count);

    std::vector<Site> firsts = sites_with({first, {}}, std::nullopt);
    const std::vector<Site> rests = sites_with(rest, count);
    const auto steps = std::make_shared<Peeled::Steps>(Peeled::Steps{count, reverse_});
    std::vector<Peeled> peeled;
    for (size_t i = 0; i < sites_.size(); ++i) {
      const std::optional<size_t> at = bound_position(sites_[i]);
      if (at) firsts[i].state.placeholder = in_first[*at];
      peeled.push_back({steps, firsts[i], rests[i], at ? in_previous[*at] : Array(),
                        at ? in_last[*at] : Array()});
    }
    Batched whole{{}, std::vector(first.size(), true)};
    for (size_t i = 0; i < first.size(); ++i) {
      whole.arrays.push_back(concatenate(
          {expand_dims(plain(first[i]), 0), with_axis(rest.arrays[i], rest.has_axis[i], count)}));
    }
    return conclude(whole, peeled);
  }

  using Sequence = std::pair<NodeId, Array>;

  Arrays carry_;
  Size length_;
  bool reverse_;
  Closure closure_;
  size_t ys_ = 0;
  std::vector<Site> sites_;
  std::vector<Sequence> sequences_;
  /// The carries that hold an enumerated value, and the others that are not yet sequences.
  std::vector<size_t> discrete_;
  std::vector<size_t> recurrent_;
  /// The carry after the loop.
  Arrays last_;
};

}  // namespace

Array Loop::at_step(const Site& site, const Array& all_steps) {
  if (all_steps.ndim() == 0 || all_steps.shape(0) != length_) {
    fail("sample", "site '{}' is in a scan of {} steps, but was given values of shape {}",
         site.name, length_, all_steps.shape());
  }
  Array slice = take_ids(all_steps, position_);
  const bool is_from_outside = ArrayData::of(all_steps).is_stored() || is_stranger(all_steps);
  if (site.state.loops.size() == 1 && is_from_outside && current_trace().owns(slice))
    requests.push_back({all_steps, slice});
  return slice;
}

Handler::Next Loop::before(Site& site) {
  if (site.kind == Site::Kind::Sample || site.kind == Site::Kind::Deterministic)
    site.state.loops.push_back(this);
  return Next::Pass;
}

void Loop::after(const Site& site) {
  if (site.kind == Site::Kind::Plate && site.value.defined() && current_trace().owns(site.value)) {
    fail("plate", "'{}' cannot draw its subsample inside a scan; make the plate before the loop",
         site.name);
  }
  if (site.state.loops.empty()) return;
  if (site.state.peeled) {
    fail("scan",
         "site '{}' is in a scan with enumerated sites, which cannot be inside another; use "
         "a plate for the outer one",
         site.name);
  }
  Site& held = sites.emplace_back(site);
  if (site.kind == Site::Kind::Sample) held.state.scores = scores_of(site);
  held.value = strong(site.value);
  held.distribution.reset();
  held.mask = {};
}

Scanned scan_with_sites(const ScanBody& body, const Arrays& carry, const Arrays& xs, Size length,
                        bool reverse) {
  return TracedLoop(body, carry, xs, length, reverse).run();
}

}  // namespace steppe::prob
