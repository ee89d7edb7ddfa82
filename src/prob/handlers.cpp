#include "steppe/prob/handlers.h"

#include "ops/apply.h"
#include "ops/promotion.h"
#include "prob/dispatch.h"
#include "shape/format.h"
#include "steppe/ops/creation.h"
#include "steppe/ops/elementwise.h"
#include "steppe/ops/manipulation.h"
#include "steppe/ops/reduction.h"
#include "steppe/prob/joint.h"

namespace steppe::prob {
namespace {

/// The site's part of its entry in `values`; undefined if it has none.
Array value_for(const Site& site, const Values& values) {
  const auto found = values.find(site.name);
  return found == values.end() ? Array() : site.at_step(found->second);
}

}  // namespace

const Site* Trace::find(std::string_view name) const {
  const auto found = positions_.find(std::string(name));
  return found == positions_.end() ? nullptr : &sites_[found->second];
}

Handler::Next Trace::before(Site& site) {
  if (site.kind != Site::Kind::Plate || site.value.defined()) return Next::Pass;
  const auto found = plates_.find(site.name);
  if (found != plates_.end()) site.value = sites_[found->second].value;
  return Next::Pass;
}

void Trace::after(const Site& site) {
  if (site.kind == Site::Kind::Plate && !site.value.defined()) return;
  auto& positions = site.kind == Site::Kind::Plate ? plates_ : positions_;
  const auto [at, fresh] = positions.try_emplace(site.name, sites_.size());
  if (fresh) return sites_.push_back(site);
  const bool may_repeat = site.kind == Site::Kind::Plate || site.kind == Site::Kind::Param;
  if (!may_repeat || sites_[at->second].kind != site.kind) {
    fail("sample", "two sites are named '{}'; in a loop, put the step in the name", site.name);
  }
}

Array log_prob_sum(const std::vector<Site>& sites) {
  Array total = 0.0;
  Arrays passed;
  std::string messages;
  for (const Site& site : sites) {
    if (site.kind != Site::Kind::Sample) continue;
    const Scores scores = scores_of(site);
    const Array& log_prob = scores.log_prob;
    total += sum(site.scale.defined() ? log_prob * astype(site.scale, log_prob.dtype()) : log_prob);
    if (!scores.in_support.defined()) continue;
    passed.push_back(all(scores.in_support));
    messages += bad_observation(site.name, scores);
  }
  if (!passed.empty()) Checks{stack(passed), messages}.enforce();
  return strong(total);
}

Handler::Next Condition::before(Site& site) {
  if (site.kind != Site::Kind::Sample) return Next::Pass;
  if (Array value = value_for(site, values_); value.defined()) {
    site.value = std::move(value);
    site.observed = true;
    site.state.trusted = false;
  }
  return Next::Pass;
}

Handler::Next Substitute::before(Site& site) {
  if (site.kind != Site::Kind::Param && (!is_latent(site) || site.value.defined()))
    return Next::Pass;
  if (const Array value = value_for(site, values_); value.defined()) {
    site.value = strong(value);
    site.state.trusted = site.kind == Site::Kind::Param;
  }
  return Next::Pass;
}

Replay::Replay(const std::vector<Site>& sites) {
  for (const Site& site : sites) {
    if (site.kind == Site::Kind::Plate) subsamples_[site.name] = site.value;
    if (!is_latent(site)) continue;
    values_[site.name] = site.value;
    if (site.unconstrained.defined()) trusted_.insert(site.name);
  }
}

Handler::Next Replay::before(Site& site) {
  if (site.value.defined()) return Next::Pass;
  if (site.kind == Site::Kind::Plate) site.value = value_for(site, subsamples_);
  if (is_latent(site)) {
    site.value = value_for(site, values_);
    site.state.trusted = trusted_.contains(site.name);
  }
  return Next::Pass;
}

Handler::Next Block::before(Site& site) {
  return !hides_ || hides_(site) ? Next::Hide : Next::Pass;
}

Scale::Scale(const Array& factor) : factor_(factor * 1.0) {
  const std::optional<double> known = literal_value(factor);
  if (known && !(*known > 0)) fail("scale", "the factor must be positive: {}", *known);
}

Handler::Next Scale::before(Site& site) {
  if (site.kind == Site::Kind::Sample)
    site.scale = site.scale.defined() ? site.scale * factor_ : factor_;
  return Next::Pass;
}

Mask::Mask(const Array& keep) : keep_(keep) {
  if (keep.dtype() != bool_) {
    fail<TypeError>("mask", "it takes bools, not {}; compare, or use astype", keep.dtype());
  }
}

Handler::Next Mask::before(Site& site) {
  if (site.kind == Site::Kind::Sample) site.mask = site.mask.defined() ? site.mask & keep_ : keep_;
  return Next::Pass;
}

}  // namespace steppe::prob
