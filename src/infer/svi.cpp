#include "steppe/infer/svi.h"

#include "base/fail.h"
#include "infer/objective.h"

namespace steppe::prob {

struct SVI::Body {
  Body(Model model, Model guide, MakeOptimizer make_optimizer, ELBO options)
      : model(std::move(model)),
        guide(std::move(guide)),
        make_optimizer(std::move(make_optimizer)),
        objective(options) {}

  Arrays loss_of(const Arrays& arguments) { return {objective.loss(model, guide, arguments)}; }

  void add_to_optimizer(std::span<const Objective::Parameter> parameters) {
    Variables variables;
    for (const Objective::Parameter& parameter : parameters)
      variables.push_back(parameter.variable);
    if (optimizer) {
      optimizer->add_param_group(variables);
      return;
    }
    const optim::Optimizer made = make_optimizer(variables);
    if (saved_optimizer) made.load_state_dict(*saved_optimizer);
    optimizer = made;
  }

  Array call(const Compiled& function, const Arrays& arguments) {
    Array loss;
    const auto attempt = [&] {
      if (&function == &step) objective.hand_over([&](auto fresh) { add_to_optimizer(fresh); });
      loss = function(arguments)[0];
    };
    objective.run([&] { objective.find_parameters(model, guide, arguments); }, attempt);
    return loss;
  }

  Model model;
  Model guide;
  MakeOptimizer make_optimizer;
  Objective objective;
  std::optional<optim::Optimizer> optimizer;
  std::optional<optim::OptimizerState> saved_optimizer;
  Compiled evaluate{[this](const Arrays& arguments) { return loss_of(arguments); }};
  Compiled step{[this](const Arrays& arguments) {
    return optimizer->minimize([&](const Arrays& /*none*/) { return loss_of(arguments); },
                               Arrays{});
  }};
};

SVI::SVI(Model model, Model guide, MakeOptimizer make_optimizer, ELBO loss)
    : body_(std::make_shared<Body>(std::move(model), std::move(guide), std::move(make_optimizer),
                                   loss)) {}

Array SVI::step(const Arrays& arguments) const { return body_->call(body_->step, arguments); }

Array SVI::evaluate_loss(const Arrays& arguments) const {
  return body_->call(body_->evaluate, arguments);
}

Values SVI::params() const { return body_->objective.constrained(); }

std::optional<optim::Optimizer> SVI::optimizer() const { return body_->optimizer; }

JitStats SVI::stats() const { return body_->step.stats(); }

SVIState SVI::state_dict() const {
  return {.params = body_->objective.unconstrained(),
          .optimizer = body_->optimizer ? body_->optimizer->state_dict() : body_->saved_optimizer};
}

void SVI::load_state_dict(const SVIState& state) const {
  if (state.version != SVIState().version)
    fail("load_state_dict", "an SVI state of version {} is not known", state.version);
  body_->objective.check_state(state.params);
  if (body_->optimizer && state.optimizer) body_->optimizer->load_state_dict(*state.optimizer);
  if (!body_->optimizer) body_->saved_optimizer = state.optimizer;
  body_->objective.load(state.params);
}

}  // namespace steppe::prob
