// Sites, handlers and variational inference, for `steppe/prob` to give Pyro's syntax.

#include "sites.h"

#include <nanobind/stl/string.h>

#include "base/fail.h"
#include "define.h"
#include "distributions.h"
#include "infer/objective.h"
#include "prob/dispatch.h"
#include "runtime/array_data.h"
#include "steppe/infer/guides.h"
#include "steppe/prob/handlers.h"

namespace steppe::python {

prob::Model to_model(nb::handle function) {
  return [function](const Arrays& /*none*/) { function(); };
}

prob::Values to_values(nb::handle mapping, std::string_view operation) {
  prob::Values values;
  if (mapping.is_none()) return values;
  if (!nb::hasattr(mapping, "items"))
    fail<TypeError>(operation, "it takes a dict of arrays by name, not {}", type_name_of(mapping));
  for (const nb::handle item : mapping.attr("items")()) {
    const nb::object name = item[0];
    if (!nb::isinstance<nb::str>(name))
      fail<TypeError>(operation, "a site's name must be a str, not {}", type_name_of(name));
    values[std::string(to_text(name))] = owned(to_array(nb::object(item[1]), operation));
  }
  return values;
}

namespace {

using prob::Site;

/// A handler that lasts from `__enter__` to `__exit__`.
struct OpenHandler {
  std::unique_ptr<prob::Handler> handler;
};

/// The sites that a trace saw.
struct Sites {
  std::vector<Site> sites;
};

/// A dict that the stubs can describe.
using ByName = nb::typed<nb::dict, nb::str, nb::any>;

struct MarkovLoop {
  std::unique_ptr<prob::Markov> loop = std::make_unique<prob::Markov>(0);
};

template <class Handler, class... Arguments>
nb::object open(Arguments&&... arguments) {
  return nb::cast(OpenHandler{std::make_unique<Handler>(std::forward<Arguments>(arguments)...)});
}

std::string name_of(const Call& c) { return std::string(c.text(0)); }

Array kept_array(const Call& c, size_t i, std::string_view operation) {
  return c.given(i) ? owned(to_array(c[i], operation)) : Array();
}

Array call_sample(const Call& c) {
  const prob::Distribution distribution = to_distribution(c[1], "sample");
  if (c.flag(3) && !c.given(2)) return prob::sample(name_of(c), distribution, prob::enumerate);
  return prob::sample(name_of(c), distribution, kept_array(c, 2, "sample"));
}

Array call_param(const Call& c) {
  const prob::Constraint constraint =
      c.given(2) ? to_constraint(c[2], "param") : prob::constraints::real();
  if (c.flag(3)) return prob::param(name_of(c), held_variable(c[1]), constraint);
  return prob::param(name_of(c), kept_array(c, 1, "param"), constraint);
}

prob::PlateOptions plate_options(const Call& c) {
  return {c.given(2) ? std::optional(to_size(c[2], "plate")) : std::nullopt,
          kept_array(c, 3, "plate")};
}

nb::object call_subsample(const Call& c) {
  return to_python(prob::subsample_of(name_of(c), to_size(c[1], "plate"), plate_options(c)));
}

nb::object open_plate(const Call& c) {
  prob::PlateOptions options = plate_options(c);
  options.dim = c.optional_axis(4);
  return open<prob::Plate>(name_of(c), to_size(c[1], "plate"), options);
}

nb::object open_block(const Call& c) {
  const auto hides = [function = nb::borrow(c[0])](const Site& site) {
    return nb::cast<bool>(function(nb::cast(site, nb::rv_policy::copy)));
  };
  return open<prob::Block>(hides);
}

nb::object open_replay(const Call& c) {
  return open<prob::Replay>(nb::cast<const Sites&>(c[0]).sites);
}

nb::object call_decode(const Call& c) {
  return to_dict(prob::decode(to_model(c[0]), {}, to_values(c[1], "decode"),
                              c.flag(2) ? prob::Decoding::Draw : prob::Decoding::MostProbable));
}

nb::object make_guide(const Call& c) {
  const std::string_view kind = c.text(0);
  const prob::GuideOptions options{.init = to_values(c[1], kind), .init_scale = c.number(2)};
  if (kind == "AutoDelta") return nb::cast(prob::AutoGuide(prob::AutoDelta({}, options)));
  if (kind == "AutoNormal") return nb::cast(prob::AutoGuide(prob::AutoNormal({}, options)));
  return nb::cast(prob::AutoGuide(prob::AutoMultivariateNormal({}, options)));
}

/// The fields of a site, under the names that `steppe.prob.Site` has.
ByName fields_of(const Site& site) {
  constexpr const char* kKinds[] = {"sample", "param", "deterministic", "plate"};
  nb::list plates;
  for (const prob::PlateFrame& plate : site.plates) plates.append(plate.name);
  ByName fields;
  fields["type"] = kKinds[static_cast<int>(site.kind)];
  fields["name"] = site.name;
  fields["value"] = to_python(site.value);
  fields["fn"] = site.distribution ? to_python(*site.distribution) : nb::none();
  fields["is_observed"] = site.observed;
  fields["is_enumerated"] = site.enumerated;
  fields["plates"] = nb::tuple(plates);
  fields["scale"] = to_python(site.scale);
  fields["mask"] = to_python(site.mask);
  return fields;
}

ByName variables_of(std::span<const prob::Objective::Parameter> parameters) {
  ByName variables;
  for (const auto& parameter : parameters) {
    variables[to_str(parameter.name)] = to_python(parameter.variable);
  }
  return variables;
}

void bind_classes(nb::module_& module) {
  nb::class_<Site>(module, "SiteEngine").def("fields", fields_of).def("log_prob", &Site::log_prob);
  nb::class_<Sites>(module, "SitesEngine")
      .def("count", [](const Sites& self) { return self.sites.size(); })
      .def("at", [](const Sites& self, size_t i) { return self.sites.at(i); })
      .def("log_prob_sum", [](const Sites& self) { return prob::log_prob_sum(self.sites); });
  nb::class_<OpenHandler>(module, "HandlerEngine")
      .def("close", [](OpenHandler& self) { self.handler.reset(); })
      .def("sites",
           [](const OpenHandler& self) {
             return Sites{dynamic_cast<prob::Trace&>(*self.handler).sites()};
           })
      .def("indices", [](const OpenHandler& self) {
        return dynamic_cast<prob::Plate&>(*self.handler).indices();
      });
  nb::class_<MarkovLoop>(module, "MarkovEngine")
      .def(nb::init<>())
      .def("enter", [](const MarkovLoop& self, int64_t step) { self.loop->enter(step); })
      .def("close", [](MarkovLoop& self) { self.loop.reset(); });

  nb::class_<prob::AutoGuide>(module, "GuideEngine")
      .def("draw",
           [](const prob::AutoGuide& self, nb::handle model) {
             return ByName(to_dict(self.with_model(to_model(model))({})));
           })
      .def("median", [](const prob::AutoGuide& self, nb::handle model) {
        return ByName(to_dict(self.with_model(to_model(model)).median({})));
      });

  using prob::Objective;
  nb::class_<Objective>(module, "ObjectiveEngine")
      .def("__init__", [](Objective* self, int particles) { new (self) Objective({particles}); })
      .def("knows_parameters", &Objective::knows_parameters)
      .def("run",
           [](Objective& self, nb::handle find, nb::handle function) {
             nb::object loss;
             self.run([&] { find(); }, [&] { loss = function(); });
             return loss;
           })
      .def("hand_over",
           [](Objective& self, nb::handle take) {
             self.hand_over([&](auto fresh) { take(variables_of(fresh)); });
           })
      .def("find_parameters",
           [](Objective& self, nb::handle model, nb::handle guide) {
             self.find_parameters(to_model(model), to_model(guide), {});
           })
      .def("loss", [](Objective& self, nb::handle model,
                      nb::handle guide) { return self.loss(to_model(model), to_model(guide), {}); })
      .def("variables", [](const Objective& self) { return variables_of(self.parameters()); })
      .def("values",
           [](const Objective& self, bool constrained) {
             return ByName(to_dict(constrained ? self.constrained() : self.unconstrained()));
           })
      .def("load", [](Objective& self, nb::handle state, bool only_check) {
        const prob::Values values = to_values(state, "load_state_dict");
        only_check ? self.check_state(values) : self.load(values);
      });
}

}  // namespace

void bind_sites(nb::module_& module) {
  bind_classes(module);
  define_functions(
      module,
      {{"_sample(name: str, fn: object, obs: ArrayLike | None, enumerate: bool) -> Array",
        "A sample site.", call_sample},
       {"_param(name: str, init: ArrayLike | None, constraint: object, adopt: bool) -> Array",
        "A parameter site; with `adopt`, one for the Variable `init`.", call_param},
       {"_deterministic(name: str, value: ArrayLike) -> Array", "A deterministic site.",
        [](const Call& c) {
          return prob::deterministic(name_of(c), kept_array(c, 1, "deterministic"));
        }},
       {"_factor(name: str, log_factor: ArrayLike) -> None", "A factor site.",
        [](const Call& c) {
          prob::factor(name_of(c), kept_array(c, 1, "factor"));
          return nb::object(nb::none());
        }},
       {"_subsample(name: str, size: int, subsample_size: int | None, subsample: ArrayLike | None) "
        "-> Array | None",
        "A plate's subsample.", call_subsample},
       {"_open_plate(name: str, size: int, subsample_size: int | None, subsample: ArrayLike | "
        "None, "
        "dim: int | None) -> HandlerEngine",
        "Begins a plate.", open_plate},
       {"_open_trace() -> HandlerEngine", "Begins a handler.",
        [](const Call& /*c*/) { return open<prob::Trace>(); }},
       {"_open_condition(data: object) -> HandlerEngine", "Begins a handler.",
        [](const Call& c) { return open<prob::Condition>(to_values(c[0], "condition")); }},
       {"_open_substitute(data: object) -> HandlerEngine", "Begins a handler.",
        [](const Call& c) { return open<prob::Substitute>(to_values(c[0], "substitute")); }},
       {"_open_replay(sites: SitesEngine) -> HandlerEngine", "Begins a handler.", open_replay},
       {"_open_block(hides: object) -> HandlerEngine", "Begins a handler.", open_block},
       {"_open_scale(scale: ArrayLike) -> HandlerEngine", "Begins a handler.",
        [](const Call& c) { return open<prob::Scale>(owned(to_array(c[0], "scale"))); }},
       {"_open_mask(mask: ArrayLike) -> HandlerEngine", "Begins a handler.",
        [](const Call& c) { return open<prob::Mask>(owned(to_array(c[0], "mask"))); }},
       {"_log_density(model: object, values: object) -> Array", "A model's log density.",
        [](const Call& c) {
          return prob::log_density(to_model(c[0]), {}, to_values(c[1], "log_density"));
        }},
       {"_decode(model: object, values: object, draw: bool) -> dict[str, Array]",
        "Values for a model's enumerated sites.", call_decode},
       {"_guide(kind: str, init: object, init_scale: float) -> GuideEngine",
        "An automatic guide, as yet without a model.", make_guide}});
}

}  // namespace steppe::python
