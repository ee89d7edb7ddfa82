#include "infer/objective.h"

#include <algorithm>
#include <bit>
#include <set>
#include <unordered_set>

#include "infer/device_finder.h"
#include "ops/level.h"
#include "ops/promotion.h"
#include "ops/variable_cell.h"
#include "prob/density.h"
#include "steppe/ops/creation.h"
#include "steppe/ops/elementwise.h"
#include "steppe/ops/manipulation.h"
#include "steppe/ops/reduction.h"
#include "steppe/prob/handlers.h"
#include "steppe/transforms/vmap.h"
#include "transforms/assertions.h"

namespace steppe::prob {
namespace {

constexpr std::string_view kSvi = "SVI";
constexpr int kMaxParticles = 1'000'000;
constexpr std::string_view kMissing =
    "[SVI] the guide has no site '{}', which is latent in the model; sample it there too, or if it "
    "is discrete, sum it out with enumerate=True";

/// Lets a model run to its end after a guide, where no density is wanted.
class Rehearsal final : public Trace {
 public:
  Next before(Site& site) override {
    if (!is_latent(site) || site.value.defined()) return Trace::before(site);
    if (!site.enumerated) throw ValueError(fmt::format(kMissing, site.name));
    site.value = zeros(site.distribution->shape(), int64);
    return Next::Pass;
  }
  void after(const Site& site) override {
    Trace::after(site.kind == Site::Kind::Plate ? site
                                                : Site{.kind = site.kind, .name = site.name});
  }
};

/// An addend of the bound, which has an axis for each of some plates.
struct Cost {
  std::string name;
  Array values;
  std::vector<Recording::PlateAxis> plates;
};

Cost cost_at(const Site& site, const Array& values) {
  Cost cost{site.name, values, {}};
  for (const PlateFrame& plate : site.plates) cost.plates.push_back({plate.name, plate.dim});
  return cost;
}

/// The sum of `cost` over all but the plates that it shares with `site`.
Array within_plates(const Cost& cost, const Site& site) {
  const int rank = cost.values.ndim();
  AxisList axes;
  for (int axis = 0; axis < rank; ++axis) {
    const auto own = std::ranges::find(cost.plates, axis - rank, &Recording::PlateAxis::dim);
    const auto other = std::ranges::find(site.plates, axis - rank, &PlateFrame::dim);
    const bool shared =
        own != cost.plates.end() && other != site.plates.end() && own->name == other->name;
    if (!shared) axes.push_back(axis);
  }
  return sum(cost.values, axes, /*keepdims=*/true);
}

/// Zero, with the gradient that the bound has through the probabilities of these sites' draws. A
/// draw is credited only with the costs of its own element of each plate.
Array score_terms(const std::vector<const Site*>& sites, const std::vector<Cost>& costs) {
  std::map<std::vector<std::string>, Array> credits;
  Array total = 0.0;
  for (const Site* site : sites) {
    std::vector<std::string> plates;
    for (const PlateFrame& plate : site->plates)
      plates.push_back(fmt::format("{}{}", plate.name, plate.dim));
    const auto [credit, fresh] = credits.try_emplace(plates, 0.0);
    for (size_t i = 0; fresh && i < costs.size(); ++i)
      credit->second += within_plates(costs[i], *site);
    const Array score = within_plates(cost_at(*site, site->log_prob()), *site);
    total += sum((score - stop_gradient(score)) * stop_gradient(credit->second));
  }
  return total;
}

/// Throws if a cost is not finite: its gradient would spoil the parameters, or lead nowhere.
Array finite_total(const std::vector<Cost>& costs) {
  Array total = 0.0;
  Arrays sums;
  std::string lines;
  for (const Cost& cost : costs) {
    total += sums.emplace_back(sum(cost.values));
    std::string line = fmt::format(
        "[SVI] the loss is not finite at site '{}', or at one that is summed out with it; check "
        "its inputs, and that the guide and the observations keep to its support",
        cost.name);
    std::ranges::replace(line, '\n', ' ');
    lines += line + '\n';
  }
  if (!sums.empty()) require_all(isfinite(stop_gradient(stack(sums))), lines);
  return total;
}

/// Throws unless the guide's sample sites are all latent ones of the model.
void check_guide(const std::vector<Site>& guide, const std::vector<std::string>& supplied) {
  const std::set<std::string_view> used(supplied.begin(), supplied.end());
  for (const Site& site : guide) {
    if (site.kind != Site::Kind::Sample) continue;
    if (site.enumerated) {
      fail(kSvi,
           "site '{}' of the guide is marked for enumeration; mark it in the model, and leave "
           "it out of the guide",
           site.name);
    }
    const bool is_factor = site.observed && !scores_of(site).in_support.defined();
    const bool is_point =
        site.distribution && site.distribution->name() == "Delta" && !site.observed;
    if (!is_factor && !is_point && !used.contains(site.name))
      fail(kSvi, "the guide has a site '{}', which is not a latent site of the model", site.name);
  }
}

}  // namespace

/// Gives each parameter the value that the objective keeps for it.
class Objective::Keeper final : public Handler {
 public:
  Keeper(Objective& owner, bool may_add) : owner_(owner), may_add_(may_add) {}

  Next before(Site& site) override {
    if (site.kind != Site::Kind::Param) return Next::Pass;
    const auto found = owner_.by_name_.find(site.name);
    const bool is_known = found != owner_.by_name_.end();
    if (site.variable) {
      if (is_known && owner_.parameters_[found->second].variable.id() != site.variable->id())
        fail("param", "two variables are named '{}'", site.name);
      const bool is_new = !owner_.by_variable_.contains(site.variable->id());
      if (is_new && site.variable->requires_grad()) add(site, *site.variable);
    } else if (is_known || site.value.defined()) {
      const Parameter& parameter = is_known ? owner_.parameters_[found->second]
                                            : add(site, made.emplace_back(created(site)));
      // A bound may come from the arguments, so a use that states the constraint has the last word.
      if (!site.value.defined()) site.constraint = parameter.constraint;
      site.variable = parameter.variable;
      Array value = parameter.variable;
      // It is not known yet where a new one belongs.
      if (may_add_ && ArrayData::of(value).is_stored()) value = unplaced(value);
      site.value = site.constraint->bijection()(value);
    }
    return Next::Pass;
  }

  /// The variables that it has made.
  Variables made;

 private:
  const Parameter& add(const Site& site, const Variable& variable) {
    if (!may_add_) owner_.fail_new(fmt::format("the parameter '{}'", site.name));
    return owner_.add({site.name, variable, *site.constraint});
  }

  Variable created(const Site& site) const {
    if (!may_add_) owner_.fail_new(fmt::format("the parameter '{}'", site.name));
    const Variable variable(site.constraint->bijection().inverse(site.value), true);
    const Variable is_valid(all(site.constraint->check(site.value)) & all(isfinite(variable)));
    if (!VariableCell::of(is_valid).load().item<bool>()) {
      fail("param", "the initial value of '{}' must be {}, and not on the boundary", site.name,
           site.constraint->description());
    }
    return variable;
  }

  Objective& owner_;
  bool may_add_;
};

/// Lists the trainable variables that are read. In a rehearsal, it also drops prints and
/// assignments.
class Objective::Watcher final : public Level {
 public:
  explicit Watcher(bool is_rehearsal) : Level(Kind::Observer), is_rehearsal_(is_rehearsal) {}

  Array read(const Variable& variable) override {
    if (seen_.insert(variable.id()).second && variable.requires_grad())
      variables.push_back(variable);
    return {};
  }
  bool write(const Variable& variable, Array& /*value*/) override {
    // The random stream has to move on.
    return is_rehearsal_ && !VariableCell::of(variable).may_skip_ahead;
  }
  bool print(const std::string& /*format*/, const Arrays& /*values*/) override {
    return is_rehearsal_;
  }

  Variables variables;

 private:
  bool is_rehearsal_;
  std::unordered_set<const void*> seen_;
};

Objective::Objective(ELBO options) : options_(options) {
  if (options.num_particles < 1 || options.num_particles > kMaxParticles)
    fail("ELBO", "num_particles must be from 1 to {}: {}", kMaxParticles, options.num_particles);
}

const Objective::Parameter& Objective::add(Parameter parameter) {
  by_name_[parameter.name] = by_variable_[parameter.variable.id()] = parameters_.size();
  return parameters_.emplace_back(std::move(parameter));
}

void Objective::fail_new(std::string_view what) {
  knows_parameters_ = false;
  fail(kSvi, "{} is new on every call; make it once, outside the model and the guide", what);
}

void Objective::run(const std::function<void()>& find, const std::function<void()>& function) {
  for (bool again = false;; again = true) {
    if (!knows_parameters_) find();
    try {
      return function();
    } catch (...) {  // A host language may have turned the error into one of its own.
      if (knows_parameters_ || again) throw;
    }
  }
}

void Objective::hand_over(const std::function<void(std::span<const Parameter>)>& take) {
  if (parameters_.empty()) fail("SVI", "the model and the guide have no parameter to train");
  if (handed_over_ == parameters_.size()) return;
  const std::vector<Parameter> fresh(parameters_.begin() + handed_over_, parameters_.end());
  take(fresh);
  handed_over_ += fresh.size();
}

void Objective::find_parameters(const Model& model, const Model& guide, const Arrays& arguments) {
  const Isolation isolation;
  Watcher watcher(/*is_rehearsal=*/true);
  Variables for_gpu;
  {
    const OpenLevel open(watcher);
    DeviceFinder finder;
    Keeper keeper(*this, /*may_add=*/true);
    const std::vector<Site> sites = [&] {
      Trace trace;
      guide(arguments);
      return trace.sites();
    }();
    Rehearsal rehearsal;
    const Replay replay(sites);
    model(arguments);
    if (finder.device() != Device::Cpu) for_gpu = keeper.made;
  }
  for (const Variable& variable : for_gpu) variable.convert(Device::Cuda);
  int unnamed = 0;
  for (const Variable& variable : watcher.variables) {
    if (by_variable_.contains(variable.id())) continue;
    while (by_name_.contains(fmt::format("variable{}", unnamed))) ++unnamed;
    add({fmt::format("variable{}", unnamed), variable, constraints::real()});
  }
  if (to_load_) load(Values(*to_load_));
  knows_parameters_ = true;
}

Array Objective::one_particle(const Model& model, const Model& guide, const Arrays& arguments) {
  const std::vector<Site> sites = [&] {
    const Keeper keeper(*this, /*may_add=*/false);
    Trace trace;
    guide(arguments);
    return trace.sites();
  }();
  RecordOptions options{{}, kMissing};
  std::vector<const Site*> scored;
  std::vector<Cost> costs;
  for (const Site& site : sites) {
    if (site.kind != Site::Kind::Sample) continue;
    options.unknowns.push_back(site.value);
    Array log_prob = site.log_prob();
    if (!site.observed && !site.reparameterized) {
      scored.push_back(&site);
      // This part of the gradient is zero on average.
      log_prob = stop_gradient(log_prob);
      for (const PlateFrame& plate : site.plates) {
        const auto is_same = [&](const PlateFrame& x) {
          return x.name == plate.name && x.dim == plate.dim;
        };
        if (std::ranges::none_of(options.plates, is_same)) options.plates.push_back(plate);
      }
    }
    if (site.scale.defined()) log_prob *= astype(site.scale, log_prob.dtype());
    costs.push_back(cost_at(site, -log_prob));
  }

  const auto run = [&] {
    const Keeper keeper(*this, /*may_add=*/false);
    const Replay replay(sites);
    model(arguments);
  };
  const Density density(run, options);
  check_guide(sites, density.recording().supplied);
  for (const Factor& part : density.parts()) {
    Cost& cost = costs.emplace_back(
        Cost{std::string(part.name), part.table.stretched(part.table.shape()), {}});
    for (PlateSet rest = part.plates; rest != 0; rest &= rest - 1)
      cost.plates.push_back(density.recording().plates[std::countr_zero(rest)]);
  }
  return strong(-(score_terms(scored, costs) + finite_total(costs)));
}

Array Objective::loss(const Model& model, const Model& guide, const Arrays& arguments) {
  const Isolation isolation;
  Watcher watcher(/*is_rehearsal=*/false);
  const OpenLevel open(watcher);
  const auto particle = [&](const Arrays& /*position*/) {
    return Arrays{one_particle(model, guide, arguments)};
  };
  const int count = options_.num_particles;
  Array loss = count == 1 ? particle({})[0] : mean(vmap(particle)({arange(count)})[0]);
  for (const Variable& variable : watcher.variables) {
    if (!by_variable_.contains(variable.id()))
      fail_new(fmt::format("a variable of shape {}", variable.shape()));
  }
  return loss;
}

Values Objective::constrained() const {
  Values values;
  for (const Parameter& parameter : parameters_)
    values[parameter.name] = parameter.constraint.bijection()(parameter.variable);
  return values;
}

Values Objective::unconstrained() const {
  if (to_load_) return *to_load_;
  Values values;
  for (const Parameter& parameter : parameters_) values[parameter.name] = parameter.variable;
  return values;
}

void Objective::check_state(const Values& unconstrained) const {
  constexpr std::string_view kName = "load_state_dict";
  if (parameters_.empty()) return;
  for (const auto& [name, value] : unconstrained) {
    if (!by_name_.contains(name))
      fail(kName, "the model and the guide have no parameter '{}'", name);
  }
  for (const Parameter& parameter : parameters_) {
    const auto found = unconstrained.find(parameter.name);
    if (found == unconstrained.end())
      fail(kName, "the state lacks the parameter '{}'", parameter.name);
    if (found->second.shape() == parameter.variable.shape()) continue;
    fail(kName, "the parameter '{}' has shape {}, but the state has {}", parameter.name,
         parameter.variable.shape(), found->second.shape());
  }
}

void Objective::load(const Values& unconstrained) {
  check_state(unconstrained);
  to_load_.reset();
  if (parameters_.empty() && !unconstrained.empty()) {
    to_load_.emplace();
    for (const auto& [name, value] : unconstrained) (*to_load_)[name] = owned(value);
  }
  for (const Parameter& parameter : parameters_)
    parameter.variable.assign(astype(unconstrained.at(parameter.name), parameter.variable.dtype()));
}

}  // namespace steppe::prob
