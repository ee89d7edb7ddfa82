// What the distributions, constraints and transforms of `steppe.prob` wrap. Each Python object
// gives its engine by `_to_engine`, which for a user's class is one that calls back into Python.

#include "distributions.h"

#include "define.h"
#include "foreign.h"
#include "ops/arguments.h"
#include "steppe/ops/manipulation.h"
#include "steppe/prob/distributions.h"
#include "steppe/prob/transforms.h"

namespace steppe::python {
namespace {

using namespace prob;

template <class T>
T engine_of(nb::handle object, std::string_view operation, std::string_view expected) {
  if (nb::isinstance<T>(object)) return *nb::inst_ptr<T>(object);
  const nb::object get = nb::getattr(object, "_to_engine", nb::none());
  const nb::object engine = get.is_none() || PyType_Check(object.ptr()) ? nb::none() : get();
  if (!nb::isinstance<T>(engine)) {
    fail<TypeError>(operation, "expected a {} of steppe.prob, not {}", expected,
                    type_name_of(object));
  }
  return *nb::inst_ptr<T>(engine);
}

template <class T>
nb::object engine(T value) {
  return nb::cast(std::move(value), nb::rv_policy::move);
}

template <class T>
const T& self(const Call& c) {
  return *nb::inst_ptr<T>(c[0]);
}

/// The objects that peers stand for, emptied at exit. Through its class an object refers to its
/// module, which may hold the engine, and Python's collector could not see that cycle.
nb::handle peers() {
  static const nb::handle all = [] {
    nb::dict fresh;
    nb::module_::import_("atexit").attr("register")(fresh.attr("clear"));
    return fresh.release();
  }();
  return all;
}

/// An instance of a user's class. It may be used and dropped without the interpreter's lock.
class Peer {
 public:
  explicit Peer(nb::handle object)
      : name_(type_name_of(object)),
        key_(as_handle(&PyBaseObject_Type)().release()),
        kept_(keep(key_.ptr(), forget)) {
    peers()[key_] = object;
  }

  const std::string& name() const { return name_; }

  /// `convert` of an attribute, or of what a method gives.
  template <class T>
  T get(const char* attribute, T (*convert)(nb::handle, std::string_view)) const {
    const nb::gil_scoped_acquire lock;
    return convert(nb::object(peers()[key_].attr(attribute)), name_);
  }
  template <class T, class... Args>
  T call(const char* method, T (*convert)(nb::handle, std::string_view),
         const Args&... args) const {
    const nb::gil_scoped_acquire lock;
    return convert(peers()[key_].attr(method)(to_python(args)...), name_);
  }

 private:
  static void forget(void* key) {
    peers().attr("pop")(nb::steal(static_cast<PyObject*>(key)), nb::none());
  }

  std::string name_;
  nb::handle key_;
  std::shared_ptr<void> kept_;
};

Array to_own_array(nb::handle object, std::string_view operation) {
  return unshared(to_array(object, operation));
}

bool to_flag(nb::handle object, std::string_view /*operation*/) {
  return static_cast<bool>(nb::bool_(object));
}

std::optional<Size> to_optional_size(nb::handle object, std::string_view operation) {
  return object.is_none() ? std::nullopt : std::optional(to_size(object, operation));
}

class PythonFamily final : public Distribution::Family {
 public:
  explicit PythonFamily(Peer peer)
      : Family(peer.get("batch_shape", to_shape), peer.get("event_shape", to_shape)),
        peer_(std::move(peer)) {}

  std::string name() const override { return peer_.name(); }
  Constraint support() const override { return peer_.get("support", to_constraint); }
  bool has_rsample() const override { return peer_.get("has_rsample", to_flag); }
  Array mean() const override { return peer_.get("mean", to_own_array); }
  Array variance() const override { return peer_.get("variance", to_own_array); }
  std::optional<Size> support_size() const override {
    return peer_.get("support_size", to_optional_size);
  }
  Array log_prob(const Array& value) const override {
    return peer_.call("log_prob", to_own_array, value);
  }

  /// The class knows only its own batch, so each axis that is stretched is drawn as a leading one.
  Array sample(const Shape& batch) const override {
    const int added = static_cast<int>(batch.size() - batch_shape().size());
    Shape leading = sizes_between(batch, 0, added);
    AxisList stretched;
    for (int axis = 0; axis < std::ssize(batch_shape()); ++axis) {
      if (batch_shape()[axis] == batch[added + axis]) continue;
      leading.push_back(batch[added + axis]);
      stretched.push_back(axis);
    }
    Array draw = peer_.call("sample", to_own_array, leading);
    const Shape expected = joined(joined(leading, batch_shape()), event_shape());
    if (draw.shape() != expected) {
      fail(name(), "sample must give the shape {}, not {}", expected, draw.shape());
    }
    for (int i = 0; i < std::ssize(stretched); ++i) {
      draw = swapaxes(draw, added + i, static_cast<int>(leading.size()) + stretched[i]);
    }
    return reshape(draw, joined(batch, event_shape()));
  }

 private:
  Peer peer_;
};

class PythonConstraint final : public Constraint::Rule {
 public:
  explicit PythonConstraint(Peer peer) : peer_(std::move(peer)) {}

  std::string description() const override { return "within " + peer_.name(); }
  int event_dim() const override { return to_axis(peer_.get("event_dim", to_size), "event_dim"); }
  bool is_discrete() const override { return peer_.get("is_discrete", to_flag); }
  Transform bijection() const override { return peer_.call("bijection", to_transform); }
  Array check(const Array& x) const override { return peer_.call("check", to_own_array, x); }
  Array feasible_like(const Array& x) const override {
    return peer_.call("feasible_like", to_own_array, x);
  }

 private:
  Peer peer_;
};

class PythonTransform final : public Transform::Rule {
 public:
  explicit PythonTransform(Peer peer) : peer_(std::move(peer)) {}

  Constraint domain() const override { return peer_.get("domain", to_constraint); }
  Constraint codomain() const override { return peer_.get("codomain", to_constraint); }
  Array forward(const Array& x) const override { return peer_.call("__call__", to_own_array, x); }
  Array inverse(const Array& y) const override { return peer_.call("inverse", to_own_array, y); }
  Array log_abs_det_jacobian(const Array& x, const Array& y) const override {
    return peer_.call("log_abs_det_jacobian", to_own_array, x, y);
  }
  Shape forward_shape(const Shape& shape) const override {
    return peer_.call("forward_shape", to_shape, shape);
  }
  Shape inverse_shape(const Shape& shape) const override {
    return peer_.call("inverse_shape", to_shape, shape);
  }

 private:
  Peer peer_;
};

/// The arguments of a constructor, which Python's side has counted.
struct Given {
  std::string_view name;
  std::span<PyObject* const> items;

  nb::handle item(size_t i) const {
    if (i >= items.size()) fail<TypeError>(name, "it needs more than {} arguments", items.size());
    return items[i];
  }
  Array operator[](size_t i) const { return to_own_array(item(i), name); }
  Size size(size_t i) const { return to_size(item(i), name); }
  int count(size_t i) const { return to_axis(size(i), name); }
  Shape shape(size_t i) const { return to_shape(item(i), name); }
  Distribution distribution(size_t i) const { return to_distribution(item(i), name); }
  Constraint constraint(size_t i) const { return to_constraint(item(i), name); }
  Transform transform(size_t i) const { return to_transform(item(i), name); }

  template <class T>
  std::vector<T> from(size_t first, T (*convert)(nb::handle, std::string_view)) const {
    std::vector<T> all;
    for (size_t i = first; i < items.size(); ++i) all.push_back(convert(items[i], name));
    return all;
  }
};

/// `kind` is the class's name, and after a colon that of the parameter which was chosen.
Distribution make_distribution(std::string_view kind, const Given& x) {
  if (kind == "Normal") return Normal(x[0], x[1]);
  if (kind == "Categorical") return Categorical(x[0]);
  if (kind == "Categorical:logits") return Categorical(Logits{x[0]});
  if (kind == "Bernoulli") return Bernoulli(x[0]);
  if (kind == "Bernoulli:logits") return Bernoulli(Logits{x[0]});
  if (kind == "Binomial") return Binomial(x[0], x[1]);
  if (kind == "Binomial:logits") return Binomial(x[0], Logits{x[1]});
  if (kind == "NegativeBinomial") return NegativeBinomial(x[0], x[1]);
  if (kind == "NegativeBinomial:logits") return NegativeBinomial(x[0], Logits{x[1]});
  if (kind == "Poisson") return Poisson(x[0]);
  if (kind == "LogNormal") return LogNormal(x[0], x[1]);
  if (kind == "HalfNormal") return HalfNormal(x[0]);
  if (kind == "Cauchy") return Cauchy(x[0], x[1]);
  if (kind == "HalfCauchy") return HalfCauchy(x[0]);
  if (kind == "StudentT") return StudentT(x[0], x[1], x[2]);
  if (kind == "Laplace") return Laplace(x[0], x[1]);
  if (kind == "Uniform") return Uniform(x[0], x[1]);
  if (kind == "Exponential") return Exponential(x[0]);
  if (kind == "Gamma") return Gamma(x[0], x[1]);
  if (kind == "InverseGamma") return InverseGamma(x[0], x[1]);
  if (kind == "Beta") return Beta(x[0], x[1]);
  if (kind == "Dirichlet") return Dirichlet(x[0]);
  if (kind == "MultivariateNormal") return MultivariateNormal(x[0], x[1]);
  if (kind == "MultivariateNormal:precision") return MultivariateNormal(x[0], Precision{x[1]});
  if (kind == "MultivariateNormal:scale_tril") return MultivariateNormal(x[0], ScaleTril{x[1]});
  if (kind == "LKJCholesky") return LKJCholesky(x.size(0), x[1]);
  if (kind == "Delta") return Delta(x[0], x[1], x.count(2));
  if (kind == "ImproperUniform") return ImproperUniform(x.constraint(0), x.shape(1), x.shape(2));
  if (kind == "MixtureSameFamily") return MixtureSameFamily(x.distribution(0), x.distribution(1));
  if (kind == "Mixture") return Mixture(x.distribution(0), x.from(1, to_distribution));
  if (kind == "TransformedDistribution") {
    return TransformedDistribution(x.distribution(0), x.transform(1));
  }
  if (kind == "Python") return Distribution(std::make_shared<PythonFamily>(Peer(x.item(0))));
  fail("prob", "there is no distribution '{}'", kind);
}

Constraint make_constraint(std::string_view kind, const Given& x) {
  using namespace constraints;
  static constexpr std::pair<std::string_view, Constraint (*)()> kFixed[] = {
      {"real", real},
      {"real_vector", real_vector},
      {"positive", positive},
      {"nonnegative", nonnegative},
      {"unit_interval", unit_interval},
      {"simplex", simplex},
      {"ordered_vector", ordered_vector},
      {"positive_ordered_vector", positive_ordered_vector},
      {"lower_cholesky", lower_cholesky},
      {"corr_cholesky", corr_cholesky},
      {"positive_definite", positive_definite},
      {"boolean", boolean},
      {"nonnegative_integer", nonnegative_integer}};
  for (const auto& [name, make] : kFixed) {
    if (name == kind) return make();
  }
  if (kind == "greater_than") return greater_than(x[0]);
  if (kind == "less_than") return less_than(x[0]);
  if (kind == "interval") return interval(x[0], x[1]);
  if (kind == "integer_interval") return integer_interval(x[0], x[1]);
  if (kind == "independent") return independent(x.constraint(0), x.count(1));
  if (kind == "Python") return Constraint(std::make_shared<PythonConstraint>(Peer(x.item(0))));
  fail("prob", "there is no constraint '{}'", kind);
}

Transform make_transform(std::string_view kind, const Given& x) {
  if (kind == "AffineTransform") return AffineTransform(x[0], x[1]);
  if (kind == "ExpTransform") return ExpTransform();
  if (kind == "SigmoidTransform") return SigmoidTransform();
  if (kind == "SoftplusTransform") return SoftplusTransform();
  if (kind == "TanhTransform") return TanhTransform();
  if (kind == "PowerTransform") return PowerTransform(x[0]);
  if (kind == "LowerCholeskyAffine") return LowerCholeskyAffine(x[0], x[1]);
  if (kind == "ComposeTransform") return ComposeTransform(x.from(0, to_transform));
  if (kind == "IndependentTransform") return IndependentTransform(x.transform(0), x.count(1));
  if (kind == "InverseTransform") return InverseTransform(x.transform(0));
  if (kind == "Python") return Transform(std::make_shared<PythonTransform>(Peer(x.item(0))));
  fail("prob", "there is no transform '{}'", kind);
}

template <auto kMake>
nb::object make(const Call& c) {
  const std::string_view kind = c.text(0);
  return engine(kMake(kind, {kind.substr(0, kind.find(':')), c.rest}));
}

/// A method that takes an array and gives one.
template <class T, Array (T::*kMethod)(const Array&) const>
Array of_array(const Call& c) {
  return (self<T>(c).*kMethod)(c.array(1));
}

template <class T>
PyTypeObject* define_engine(nb::module_& module, const char* name) {
  return reinterpret_cast<PyTypeObject*>(nb::class_<T>(module, name).ptr());
}

void bind_constraint(nb::module_& module) {
  using C = Constraint;
  define_methods(
      define_engine<C>(module, "ConstraintEngine"),
      {{"description(self) -> str", "What a value must be.",
        [](const Call& c) { return to_str(self<C>(c).description()); }},
       {"event_dim(self) -> int", "The axes of one value.",
        [](const Call& c) { return to_python(Size(self<C>(c).event_dim())); }},
       {"is_discrete(self) -> bool", "Whether it holds integers.",
        [](const Call& c) -> nb::object { return nb::bool_(self<C>(c).is_discrete()); }},
       {"check(self, value: ArrayLike) -> Array", "Which are members.", of_array<C, &C::check>},
       {"feasible_like(self, value: ArrayLike) -> Array", "A member.",
        of_array<C, &C::feasible_like>},
       {"bijection(self) -> TransformEngine", "A map onto it.",
        [](const Call& c) { return engine(self<C>(c).bijection()); }}});
}

void bind_transform(nb::module_& module) {
  using T = Transform;
  define_methods(
      define_engine<T>(module, "TransformEngine"),
      {{"forward(self, x: ArrayLike) -> Array", "The image.", of_array<T, &T::operator()>},
       {"inverse(self, y: ArrayLike) -> Array", "The source.", of_array<T, &T::inverse>},
       {"log_abs_det_jacobian(self, x: ArrayLike, y: ArrayLike) -> Array", "The stretch.",
        [](const Call& c) { return self<T>(c).log_abs_det_jacobian(c.array(1), c.array(2)); }},
       {"domain(self) -> ConstraintEngine", "What it takes.",
        [](const Call& c) { return engine(self<T>(c).domain()); }},
       {"codomain(self) -> ConstraintEngine", "What it gives.",
        [](const Call& c) { return engine(self<T>(c).codomain()); }},
       {"forward_shape(self, shape: ShapeLike) -> tuple[int, ...]", "The image's shape.",
        [](const Call& c) { return to_python(self<T>(c).forward_shape(c.shape(1))); }},
       {"inverse_shape(self, shape: ShapeLike) -> tuple[int, ...]", "The source's shape.",
        [](const Call& c) { return to_python(self<T>(c).inverse_shape(c.shape(1))); }}});
}

void bind_distribution(nb::module_& module) {
  using D = Distribution;
  define_methods(
      define_engine<D>(module, "DistributionEngine"),
      {{"name(self) -> str", "Its family.",
        [](const Call& c) { return to_str(self<D>(c).name()); }},
       {"batch_shape(self) -> tuple[int, ...]", "The shape of the batch.",
        [](const Call& c) { return to_python(self<D>(c).batch_shape()); }},
       {"event_shape(self) -> tuple[int, ...]", "The shape of one value.",
        [](const Call& c) { return to_python(self<D>(c).event_shape()); }},
       {"support(self) -> ConstraintEngine", "The values that it can take.",
        [](const Call& c) { return engine(self<D>(c).support()); }},
       {"parameter(self, name: str) -> Array | None", "A parameter, if it has it.",
        [](const Call& c) { return to_python(self<D>(c).parameter(c.text(1))); }},
       {"log_prob(self, value: ArrayLike) -> Array", "The log density.", of_array<D, &D::log_prob>},
       {"sample(self, sample_shape: ShapeLike) -> Array", "A draw.",
        [](const Call& c) { return self<D>(c).sample(c.shape(1)); }},
       {"has_rsample(self) -> bool", "Whether draws have gradients.",
        [](const Call& c) -> nb::object { return nb::bool_(self<D>(c).has_rsample()); }},
       {"mean(self) -> Array", "The mean.", [](const Call& c) { return self<D>(c).mean(); }},
       {"variance(self) -> Array", "The variance.",
        [](const Call& c) { return self<D>(c).variance(); }},
       {"support_size(self) -> int | None", "How many values it can list.",
        [](const Call& c) {
          const std::optional<Size> count = self<D>(c).support_size();
          return count ? to_python(*count) : nb::none();
        }},
       {"enumerate_support(self, expand: bool) -> Array", "Those values.",
        [](const Call& c) { return self<D>(c).enumerate_support(c.flag(1)); }},
       {"expand(self, batch_shape: ShapeLike) -> DistributionEngine", "With a larger batch.",
        [](const Call& c) { return engine(self<D>(c).expand(c.shape(1))); }},
       {"to_event(self, dims: int | None) -> DistributionEngine", "With larger events.",
        [](const Call& c) { return engine(self<D>(c).to_event(c.optional_axis(1))); }},
       {"mask(self, mask: ArrayLike) -> DistributionEngine", "With some of the batch left out.",
        [](const Call& c) { return engine(self<D>(c).mask(unshared(c.array(1)))); }}});
}

}  // namespace

Distribution to_distribution(nb::handle object, std::string_view operation) {
  return engine_of<Distribution>(object, operation, "distribution");
}

Constraint to_constraint(nb::handle object, std::string_view operation) {
  return engine_of<Constraint>(object, operation, "constraint");
}

Transform to_transform(nb::handle object, std::string_view operation) {
  return engine_of<Transform>(object, operation, "transform");
}

nb::object to_python(const Distribution& distribution) {
  const nb::object type = nb::module_::import_("steppe.prob._distribution").attr("Distribution");
  return type.attr("_of")(engine(distribution));
}

void bind_distributions(nb::module_& module) {
  peers();  // First in, so that it is emptied after a user's exit handlers have run.
  bind_constraint(module);
  bind_transform(module);
  bind_distribution(module);
  define_functions(module, {{"_distribution(kind: str, *arguments: object) -> DistributionEngine",
                             "Makes one.", make<make_distribution>},
                            {"_constraint(kind: str, *arguments: object) -> ConstraintEngine",
                             "Makes one.", make<make_constraint>},
                            {"_transform(kind: str, *arguments: object) -> TransformEngine",
                             "Makes one.", make<make_transform>}});
}

}  // namespace steppe::python
