#pragma once

#include <nanobind/nanobind.h>

// The areas of `steppe._core`, one file each, in the order in which they are bound.
namespace steppe::python {

namespace nb = nanobind;

void bind_errors(nb::module_& module);
void bind_host(nb::module_& module);
void bind_dtypes(nb::module_& module);
void bind_size(nb::module_& module);
void bind_array(nb::module_& module);
void bind_variable(nb::module_& module);
void bind_device(nb::module_& module);
void bind_indexing(nb::module_& module);
void bind_exchange(nb::module_& module);
void bind_pickle(nb::module_& module);
void bind_creation(nb::module_& module);
void bind_elementwise(nb::module_& module);
void bind_reductions(nb::module_& module);
void bind_linalg(nb::module_& module);
void bind_manipulation(nb::module_& module);
void bind_transforms(nb::module_& module);
void bind_control(nb::module_& module);
void bind_random(nb::module_& module);
void bind_nn(nb::module_& module);
void bind_recurrent(nb::module_& module);
void bind_attention(nb::module_& module);
void bind_io(nb::module_& module);
void bind_models(nb::module_& module);
void bind_spatial(nb::module_& module);
void bind_optim(nb::module_& module);
void bind_data(nb::module_& module);
void bind_distributions(nb::module_& module);
void bind_sites(nb::module_& module);
void bind_mcmc(nb::module_& module);
void bind_distributed(nb::module_& module);
void bind_training(nb::module_& module);
void bind_explain(nb::module_& module);
void bind_testing(nb::module_& module);

}  // namespace steppe::python
