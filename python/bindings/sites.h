#pragma once

#include "convert.h"
#include "steppe/prob/sites.h"

namespace steppe::python {

/// A model that calls `function` with no arguments. The caller keeps that alive.
prob::Model to_model(nb::handle function);
/// A mapping from names to arrays, which are copied if they are borrowed. None is an empty one.
prob::Values to_values(nb::handle mapping, std::string_view operation);

}  // namespace steppe::python
