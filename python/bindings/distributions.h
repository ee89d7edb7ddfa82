#pragma once

#include "convert.h"
#include "steppe/prob/distribution.h"

// Between the classes of `steppe.prob`, which users may derive from, and the values of C++.
namespace steppe::python {

prob::Distribution to_distribution(nb::handle object, std::string_view operation);
prob::Constraint to_constraint(nb::handle object, std::string_view operation);
prob::Transform to_transform(nb::handle object, std::string_view operation);

nb::object to_python(const prob::Distribution& distribution);

}  // namespace steppe::python
