#include "prob/recording.h"

#include <algorithm>
#include <unordered_set>

#include "ops/primitives.h"
#include "prob/unmasked.h"
#include "steppe/ops/reduction.h"
#include "steppe/prob/handlers.h"
#include "transforms/trace.h"

namespace steppe::prob {
namespace {

using detail::Peeled;

NodeId node_of(const Array& x) { return x.defined() ? current_trace().node_of(x) : kNoNode; }

class Recorder final : public Trace {
 public:
  Recorder(Recording& recording, const RecordOptions& options)
      : to_(recording), options_(options) {}

  Next before(Site& site) override {
    Trace::before(site);
    site.state.recorded = true;
    if (site.kind != Site::Kind::Sample || site.value.defined()) return Next::Pass;
    if (!site.enumerated) throw ValueError(fmt::format(fmt::runtime(options_.missing), site.name));
    const Shape batch = site.distribution->batch_shape();
    for (int dim = -static_cast<int>(batch.size()); dim < 0; ++dim) {
      const bool declared = std::ranges::count(site.plates, dim, &PlateFrame::dim) > 0;
      if (declared || batch[batch.size() + dim] == 1) continue;
      fail("enumerate",
           "site '{}' has batch shape {}, but no plate for axis {}; each axis of an enumerated "
           "site needs one",
           site.name, batch, dim);
    }
    // Summed, a site that nothing depends on drops out by itself, and its masked values would each
    // count as 1. A maximum would favour whatever leads to a likely value of it.
    if (!options_.maximises) {
      site.mask = {};
      site.distribution = unmasked(*site.distribution);
    }
    site.state.placeholder = new_placeholder();
    site.state.count = *site.distribution->support_size();
    site.state.trusted = true;
    // The copy is a stand-in, whose value the model cannot read.
    const Array value = apply({Op::Copy, int64, {}}, operands(site.state.placeholder));
    site.value = primitive::broadcast(value, batch);
    return Next::Pass;
  }

  void after(const Site& site) override {
    if (site.kind == Site::Kind::Param || site.kind == Site::Kind::Plate) return Trace::after(site);
    // Only the name is needed, and a long loop's distributions would fill memory.
    Trace::after({.kind = site.kind, .name = site.name});
    if (!site.observed && !site.enumerated) to_.values.emplace_back(site.name, node_of(site.value));
    if (site.kind != Site::Kind::Sample) return;
    if (!site.observed && !site.state.placeholder.defined()) to_.supplied.push_back(site.name);
    if (site.state.peeled) return add_peeled(*site.state.peeled);
    add_terms(site, add_site(site, site.state.placeholder), to_.terms, handler_stack().step);
  }

  /// An observation is checked against a support that is the same whatever inference tries, and
  /// then needs no care in its density.
  void choose_checks(const std::vector<bool>& varies) {
    for (const Observation& seen : observations_) {
      Addend& term = (seen.scan < 0 ? to_.terms : to_.scans[seen.scan].terms)[seen.term];
      if (!varies[seen.in_support]) {
        term.log_density = seen.unchecked;
        term.check = seen.in_support;
      } else if (!varies[seen.has_no_nan]) {
        term.check = seen.has_no_nan;
      }
    }
  }

  PlateSet plates_of(const std::vector<PlateFrame>& frames, bool add) {
    PlateSet set = 0;
    for (const PlateFrame& frame : frames) {
      const auto found = std::ranges::find_if(to_.plates, [&](const Recording::PlateAxis& plate) {
        return plate.name == frame.name && plate.dim == frame.dim;
      });
      const auto position = static_cast<size_t>(found - to_.plates.begin());
      if (position == to_.plates.size()) {
        if (!add) continue;
        if (position == 64) {
          fail("plate",
               "at most 64 plates may hold discrete latent sites, and '{}' is another; "
               "in a loop, use one name on every step",
               frame.name);
        }
        to_.plates.push_back({frame.name, frame.dim});
      }
      set |= PlateSet{1} << position;
    }
    return set;
  }

 private:
  struct Observation {
    int scan;
    size_t term;
    NodeId unchecked;
    NodeId in_support;
    NodeId has_no_nan;
  };

  uint32_t unit_of(const Array& scale) {
    if (!scale.defined() || scale.ndim() > 0) return 0;
    const auto [at, fresh] = units_.try_emplace(node_of(scale), to_.units.size());
    if (fresh) to_.units.push_back(at->first);
    return at->second;
  }

  /// Gives `placeholder`, if it is defined, a hidden axis for the values of `site`.
  Hidden add_site(const Site& site, const Array& placeholder) {
    if (!placeholder.defined()) return nullptr;
    if (site.scale.defined() && site.scale.ndim() > 0) {
      fail("enumerate", "the scale of site '{}' must be one number, but has shape {}", site.name,
           site.scale.shape());
    }
    const Hidden axis =
        to_.add_dimension({0, site.name, site.state.count, plates_of(site.plates, true),
                           unit_of(site.scale), sizes_from(site.value.shape(), site.step_axes)});
    return to_.placeholders[node_of(placeholder)] = axis;
  }

  void add_terms(const Site& site, Hidden axis, std::vector<Addend>& terms, MarkovStep step) {
    const Scores scores = scores_of(site);
    const PlateSet plates = plates_of(site.plates, false);
    const bool has_weights = site.scale.defined() && site.scale.ndim() > 0;
    Addend term{site.name,
                node_of(scores.log_prob),
                has_weights ? node_of(site.scale) : kNoNode,
                unit_of(site.scale),
                plates,
                axis};
    if (scores.in_support.defined()) {
      const int scan = &terms == &to_.terms ? -1 : static_cast<int>(to_.scans.size()) - 1;
      observations_.push_back({scan, terms.size(), node_of(scores.unchecked_log_prob),
                               node_of(all(scores.in_support)), node_of(all(scores.has_no_nan))});
      term.complaint = bad_observation(site.name, scores);
    }
    const NodeId log_jacobian = node_of(site.log_jacobian);
    term.step = step;
    term.end = current_trace().node_count();
    terms.push_back(term);
    if (log_jacobian == kNoNode) return;
    terms.push_back(
        {site.name, log_jacobian, kNoNode, 0, plates, nullptr, kNoNode, {}, step, term.end});
  }

  void add_peeled(const Peeled& peeled) {
    if (peeled.steps != latest_) {
      latest_ = peeled.steps;
      to_.scans.push_back({to_.add_steps(latest_->count), latest_->reverse});
    }
    Rolled& scan = to_.scans.back();
    const Site& rest = peeled.rest;
    const Link link{add_site(peeled.first, peeled.first.state.placeholder),
                    add_site(rest, peeled.previous), add_site(rest, rest.state.placeholder),
                    add_site(rest, peeled.last)};
    if (link.current != nullptr) scan.links.push_back(link);
    add_terms(peeled.first, link.entry, to_.terms, {});
    add_terms(rest, link.current, scan.terms, {});
  }

  Recording& to_;
  const RecordOptions& options_;
  std::vector<Observation> observations_;
  std::unordered_map<NodeId, uint32_t> units_;
  std::shared_ptr<const Peeled::Steps> latest_;
};

}  // namespace

Hidden Recording::add_dimension(Dimension dimension) {
  dimension.order = static_cast<uint32_t>(dimensions.size()) + 1;
  return &dimensions.emplace_back(std::move(dimension));
}

Hidden Recording::add_steps(Size count) {
  return &dimensions.emplace_back(Dimension{0, "", count});
}

int Recording::plate_rank() const {
  int rank = 0;
  for (const PlateAxis& plate : plates) rank = std::max(rank, -plate.dim);
  return rank;
}

Recording record(const std::function<void()>& run, const RecordOptions& options) {
  const Isolation isolation;
  Recording recording;
  std::optional<Recorder> recorder;
  recording.closure = close(
      [&](const Arrays& /*none*/) {
        recorder.emplace(recording, options).plates_of(options.plates, true);
        run();
        return Arrays();
      },
      {});
  const Closure& closure = recording.closure;
  const Graph& graph = *closure.graph;
  std::vector<NodeId> sources;
  for (const auto& [node, axis] : recording.placeholders) sources.push_back(node);
  recording.is_discrete = dependents(graph, sources);

  std::unordered_set<const ArrayData*> unknowns;
  for (const Array& x : options.unknowns) unknowns.insert(&ArrayData::of(x));
  for (size_t i = 0; i < closure.bound.size(); ++i) {
    if (unknowns.contains(&ArrayData::of(closure.bound[i]))) sources.push_back(graph.inputs[i]);
  }
  for (const Closure::Use& read : closure.reads) {
    if (read.variable.requires_grad()) sources.push_back(graph.inputs[read.input]);
  }
  recorder->choose_checks(dependents(graph, sources));
  return recording;
}

bool is_same_array(const Array& a, const Array& b) {
  return &ArrayData::of(a) == &ArrayData::of(b);
}

steppe::Trace& current_trace() { return *static_cast<steppe::Trace*>(level_stack().trace); }

}  // namespace steppe::prob
