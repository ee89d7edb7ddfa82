#include "bindings.h"

NB_MODULE(_core, module) {
  using namespace steppe::python;
  module.doc() = "The compiled part of Steppe. Import names from `steppe` instead.";
  // What a program still holds when it exits is no leak, and no concern of its user.
  nanobind::set_leak_warnings(false);
  bind_errors(module);
  bind_host(module);
  bind_dtypes(module);
  bind_size(module);
  bind_array(module);
  bind_variable(module);
  bind_device(module);
  bind_indexing(module);
  bind_exchange(module);
  bind_pickle(module);
  bind_creation(module);
  bind_elementwise(module);
  bind_reductions(module);
  bind_linalg(module);
  bind_manipulation(module);
  bind_transforms(module);
  bind_control(module);
  bind_random(module);
  bind_nn(module);
  bind_recurrent(module);
  bind_attention(module);
  bind_io(module);
  bind_models(module);
  bind_spatial(module);
  bind_optim(module);
  bind_data(module);
  bind_distributions(module);
  bind_sites(module);
  bind_mcmc(module);
  bind_distributed(module);
  bind_training(module);
  bind_explain(module);
  bind_testing(module);
}
