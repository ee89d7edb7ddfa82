// An automatic guide runs the model itself, and answers each latent site as it comes. So it has the
// model's plates, masks and loops, and supports that depend on other sites.

#include "steppe/infer/guides.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "infer/device_finder.h"
#include "ops/apply.h"
#include "ops/arguments.h"
#include "ops/primitives.h"
#include "prob/dispatch.h"
#include "prob/whole_plates.h"
#include "steppe/ops/creation.h"
#include "steppe/ops/elementwise.h"
#include "steppe/ops/indexing.h"
#include "steppe/ops/linalg.h"
#include "steppe/ops/manipulation.h"
#include "steppe/ops/reduction.h"
#include "steppe/prob/distributions.h"
#include "steppe/prob/handlers.h"
#include "steppe/random/random.h"

namespace steppe::prob {

struct AutoGuide::State {
  struct Learned {
    Variable loc;
    /// Its logarithm.
    std::optional<Variable> scale;
    bool subsampled;
  };

  bool is_point;
  bool is_dense;
  GuideOptions options;
  bool is_prepared = false;
  /// In the model's order.
  std::vector<std::pair<std::string, Learned>> sites = {};
  /// With a unit diagonal, this correlates the noise of all sites. Only what is below counts.
  std::optional<Variable> mixing = {};
  /// The model's own parameters, as last seen under SVI. Supports may depend on them.
  mutable std::map<std::string, Variable> model_parameters = {};
};

namespace {

using State = AutoGuide::State;

/// The logarithm of the density of `scale * noise`, for standard normal noise.
Array log_normal(const Array& noise, const Array& log_scale) {
  return -0.5 * square(noise) - (log_scale + 0.5 * std::log(2 * std::numbers::pi));
}

/// A site's distribution in unconstrained space, over all steps and all of its plates.
struct Marginal {
  Array loc;
  /// Undefined if `loc` is the value.
  Array log_scale = {};
  bool subsampled = false;
};
using Marginals = std::map<std::string, Marginal, std::less<>>;

/// Stops the model once no site of the guide is left in it.
struct Finished : Error {
  Finished() : Error("[guide] the rest of the model is not needed; let this exception pass") {}
};

/// Turns the model's latent sites into the guide's, and hides its others.
class Proposal final : public Handler {
 public:
  Proposal(const State& state, Marginals marginals, bool is_draw)
      : state_(state), marginals_(std::move(marginals)), is_draw_(is_draw) {}

  Values run(const Model& model, const Arrays& arguments) {
    try {
      if (!marginals_.empty()) model(arguments);
    } catch (...) {
      // A host language may have made another exception of it.
      if (!is_finished_) throw;
    }
    return std::move(values_);
  }

  /// A site whose support is known only for the rows of a subsample.
  const std::optional<std::string>& incomplete() const { return incomplete_; }

  Next before(Site& site) override {
    is_finished_ = reported_ == marginals_.size();
    if (is_finished_) throw Finished();
    if (site.kind == Site::Kind::Plate) return Next::Pass;
    if (site.kind == Site::Kind::Param) {
      const auto found = state_.model_parameters.find(site.name);
      if (found != state_.model_parameters.end() && site.value.defined())
        site.value = site.constraint->bijection()(found->second);
      return Next::Pass;
    }
    if (site.kind != Site::Kind::Sample || site.value.defined()) return Next::Hide;
    if (site.enumerated) {
      site.value = zeros(site.distribution->shape(), int64);
      return Next::Hide;
    }
    const auto found = marginals_.find(site.name);
    if (found == marginals_.end()) {
      fail("guide", "the model has a latent site '{}' that it did not have on the first call",
           site.name);
    }
    propose(site, found->second);
    return Next::Pass;
  }

  void after(const Site& site) override {
    if (site.kind == Site::Kind::Param && site.variable)
      state_.model_parameters.insert_or_assign(site.name, *site.variable);
    if (site.kind != Site::Kind::Sample || !site.unconstrained.defined()) return;
    values_.try_emplace(site.name, site.value);
    ++reported_;
  }

 private:
  void propose(Site& site, const Marginal& marginal) {
    const auto rank = static_cast<int>(site.distribution->batch_shape().size());
    const Transform onto = site.distribution->support().bijection();
    const auto present = [&](const Array& all) {
      Array x = site.at_step(all);
      for (const PlateFrame& plate : site.plates) {
        if (plate.subsample.defined()) x = take_ids(x, plate.subsample, rank + plate.dim);
      }
      return x;
    };
    Array x = present(marginal.loc);
    Array log_density = zeros({}, x.dtype());
    if (marginal.log_scale.defined()) {
      const Array log_scale = present(marginal.log_scale);
      const Array noise = random::normal(x.shape(), x.dtype());
      x += exp(log_scale) * noise;
      log_density = log_normal(noise, log_scale);
      while (log_density.ndim() > rank) log_density = sum(log_density, -1);
    }
    site.set_unconstrained(x);
    if (!is_draw_ && marginal.subsampled) note_all_rows(site, onto, marginal.loc);
    if (site.log_jacobian.defined() && !state_.is_point) log_density -= site.log_jacobian;
    site.log_jacobian = {};
    site.distribution = Delta(site.value, log_density, site.distribution->event_dim());
    // A scale of the model's changes the posterior, not how its approximation is scored.
    site.scale = subsample_scale(site.plates);
  }

  void note_all_rows(const Site& site, const Transform& onto, const Array& loc) {
    if (!subsample_scale(site.plates).defined()) return;
    // The image of one value has the batch axes of the support's bounds.
    const Shape& event = site.distribution->event_shape();
    const int rank =
        onto(zeros(onto.inverse_shape(event), loc.dtype())).ndim() - site.distribution->event_dim();
    const auto has_own_bounds = [&](const PlateFrame& plate) {
      return plate.subsample.defined() && -plate.dim <= rank;
    };
    if (std::ranges::any_of(site.plates, has_own_bounds)) {
      incomplete_ = site.name;
    } else {
      values_[site.name] = onto(loc);
    }
  }

  const State& state_;
  Marginals marginals_;
  bool is_draw_;
  size_t reported_ = 0;
  bool is_finished_ = false;
  Values values_;
  std::optional<std::string> incomplete_;
};

/// Makes each site's `loc` a draw from their joint normal, and accounts for its density.
void draw_together(const State& state, Marginals& marginals) {
  const Array lower = tril(param("mixing", *state.mixing), -1);
  const Array noise = random::normal({lower.shape(0)}, lower.dtype());
  const Array mixed = noise + matmul(lower, noise);
  Array log_density = sum(log_normal(noise, 0.0));
  Size start = 0;
  for (const auto& [name, learned] : state.sites) {
    Marginal& marginal = marginals.at(name);
    const Size stop = start + marginal.loc.size();
    const Array part = reshape(index(mixed, {Slice{start, stop}}), marginal.loc.shape());
    marginal.loc += exp(marginal.log_scale) * astype(part, marginal.loc.dtype());
    log_density -= sum(std::exchange(marginal.log_scale, {}));
    start = stop;
  }
  factor("mixing.density", log_density);
}

}  // namespace

AutoGuide::AutoGuide(Family family, Model model, const GuideOptions& options)
    : model_(std::move(model)),
      state_(std::make_shared<State>(
          State{family == Family::Point, family == Family::Dense, options})) {
  if (!(options.init_scale > 0) || std::isinf(options.init_scale))
    fail("guide", "init_scale must be positive and finite: {}", options.init_scale);
}

const State& AutoGuide::prepared(const Arrays& arguments) const {
  if (state_->is_prepared) return *state_;
  State state = *state_;
  const GuideOptions& options = state.options;
  Size count = 0;
  DType dtype = float32;
  Device device = Device::Cpu;
  const auto watched = [&](const Arrays& given) {
    DeviceFinder finder;
    model_(given);
    device = finder.device();
  };
  const auto learnable = [&](const Array& start) {
    return Variable(primitive::on_device(start, device), true);
  };
  for (const Latent& latent :
       find_latents(watched, arguments, options.start, options.init).continuous) {
    State::Learned learned{learnable(latent.start), {}, latent.subsampled};
    if (!state.is_point) {
      learned.scale =
          learnable(full(learned.loc.shape(), std::log(options.init_scale), learned.loc.dtype()));
    }
    if (state.is_dense && latent.subsampled) {
      fail("AutoMultivariateNormal", "site '{}' is in a subsampled plate; use AutoNormal",
           latent.name);
    }
    count = count + product(learned.loc.shape());
    dtype = promote_types(dtype, learned.loc.dtype());
    state.sites.emplace_back(latent.name, std::move(learned));
  }
  if (state.is_dense && count > 0) state.mixing = learnable(zeros({count, count}, dtype));
  state.is_prepared = true;
  return *state_ = std::move(state);
}

Values AutoGuide::operator()(const Arrays& arguments) const {
  const State& state = prepared(arguments);
  Marginals marginals;
  for (const auto& [name, learned] : state.sites) {
    Marginal& marginal = marginals[name];
    marginal.loc = param(name + ".loc", learned.loc);
    if (learned.scale) marginal.log_scale = param(name + ".log_scale", *learned.scale);
  }
  if (state.mixing) draw_together(state, marginals);
  return Proposal(state, std::move(marginals), /*is_draw=*/true).run(model_, arguments);
}

Values AutoGuide::median(const Arrays& arguments) const {
  const State& state = *state_;
  if (!state.is_prepared)
    fail("median", "the guide has no parameters yet; call the SVI's step or evaluate_loss first");
  Marginals marginals;
  for (const auto& [name, learned] : state.sites)
    marginals[name] = {learned.loc, {}, learned.subsampled};
  const Isolation isolation;
  {
    Proposal proposal(state, marginals, /*is_draw=*/false);
    Values values = proposal.run(model_, arguments);
    if (!proposal.incomplete()) return values;
  }
  const WholePlates whole;
  Proposal proposal(state, std::move(marginals), /*is_draw=*/false);
  Values values = proposal.run(model_, arguments);
  if (const std::optional<std::string>& name = proposal.incomplete()) {
    fail("median",
         "the support of site '{}' varies along a plate that is given a subsample; pass arguments "
         "with which the plate has none",
         *name);
  }
  return values;
}

AutoGuide AutoGuide::with_model(Model model) const {
  AutoGuide guide = *this;
  guide.model_ = std::move(model);
  return guide;
}

AutoDelta::AutoDelta(Model model, const GuideOptions& options)
    : AutoGuide(Family::Point, std::move(model), options) {}

AutoNormal::AutoNormal(Model model, const GuideOptions& options)
    : AutoGuide(Family::Diagonal, std::move(model), options) {}

AutoMultivariateNormal::AutoMultivariateNormal(Model model, const GuideOptions& options)
    : AutoGuide(Family::Dense, std::move(model), options) {}

}  // namespace steppe::prob
