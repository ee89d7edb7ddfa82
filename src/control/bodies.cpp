#include "control/bodies.h"

#include <algorithm>

#include "ops/promotion.h"
#include "runtime/array_data.h"
#include "shape/format.h"
#include "steppe/ops/elementwise.h"
#include "steppe/ops/manipulation.h"

namespace steppe {

std::vector<ArraySpec> slice_specs(const Arrays& xs) {
  std::vector<ArraySpec> specs = specs_of(xs);
  for (ArraySpec& spec : specs) spec.shape.erase(spec.shape.begin());
  return specs;
}

Closure close_loop(std::string_view name, const Function& body, Arrays& carry,
                   std::span<const ArraySpec> rest) {
  // Each round makes a carry strong or floating, so there are few.
  for (;;) {
    Closure closure = close(body, chain(specs_of(carry), rest));
    bool changed = false;
    for (size_t i = 0; i < carry.size(); ++i) {
      const ArraySpec& next = closure.results[i];
      const bool adapts =
          carry[i].is_weak() && (is_floating(next.dtype) || !is_floating(carry[i].dtype()));
      if (next.shape != carry[i].shape()) {
        fail(name, "carry {} must keep its shape, but has {} before a step and {} after", i,
             carry[i].shape(), next.shape);
      }
      if (adapts && (!next.weak || next.dtype != carry[i].dtype())) {
        carry[i] = with_weakness(converted(name, carry[i], next.dtype), next.weak);
        changed = true;
      } else if (next.dtype != carry[i].dtype()) {
        const bool fits = next.weak && (is_floating(carry[i].dtype()) || !is_floating(next.dtype));
        if (fits) continue;
        fail<TypeError>(
            name, "carry {} must keep its type, but is {} before a step and {} after; use astype",
            i, carry[i].dtype(), next.dtype);
      }
    }
    if (!changed) return closure;
  }
}

void require_predicate(std::string_view name, const Array& predicate) {
  if (predicate.dtype() != bool_ || predicate.ndim() != 0) {
    fail<TypeError>(name,
                    "the condition must be a bool scalar, not {} of shape {}; use any or all, or "
                    "where to choose by element",
                    predicate.dtype(), predicate.shape());
  }
}

Variables written_by(std::initializer_list<const Closure*> closures) {
  Variables variables;
  for (const Closure* closure : closures) {
    for (const Closure::Use& write : closure->writes) {
      if (std::ranges::find(variables, write.variable.id(), &Variable::id) == variables.end()) {
        variables.push_back(write.variable);
      }
    }
  }
  return variables;
}

Arrays values_of(const Variables& variables) { return {variables.begin(), variables.end()}; }

void assign_all(const Variables& variables, std::span<const Array> values) {
  for (size_t i = 0; i < variables.size(); ++i) variables[i].assign(values[i]);
}

Array with_axis(const Array& x, bool has_axis, Size size) {
  if (has_axis) return x;
  Shape shape = x.shape();
  shape.insert(shape.begin(), size);
  return broadcast_to(with_weakness(x, false), shape);
}

Array choose_by_example(const Array& predicate, const Array& a, const Array& b) {
  Shape column(a.ndim(), 1);
  column[0] = predicate.shape(0);
  return where(reshape(predicate, column), a, b);
}

Differentiated differentiate(const Control& control, const Arrays& inputs,
                             const std::vector<bool>& watched) {
  if (control.op == Op::Scan) return differentiate_scan(control, inputs, watched);
  if (control.op == Op::Cond) return differentiate_cond(control, inputs, watched);
  // It may still be used where no gradient reaches it, as under `stop_gradient`.
  Differentiated found{
      apply_control(control, inputs), {}, [](const Arrays& /*cotangents*/) -> Arrays {
        fail<TypeError>("while_loop",
                        "it has no derivative, since its steps are not kept; use scan with "
                        "a fixed length, or stop_gradient");
      }};
  for (const Array& output : found.outputs) found.active.push_back(is_floating(output.dtype()));
  return found;
}

Batched batch(const Control& control, const Batched& inputs, Size size) {
  if (control.op == Op::Scan) return batch_scan(control, inputs, size);
  return control.op == Op::Cond ? batch_cond(control, inputs, size)
                                : batch_while(control, inputs, size);
}

}  // namespace steppe
