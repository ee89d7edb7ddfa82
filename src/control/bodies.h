#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "ops/apply.h"
#include "steppe/control/control.h"
#include "transforms/closure.h"

// What loops and branches share. A user's body is traced once, to find the variables that it
// writes; those become carries of the pure forms below, which are also what the rules build.
namespace steppe {

/// A Scan of a function that writes no variable, from carries and slices to carries and ys.
Arrays pure_scan(const Function& body, const Arrays& carry, const Arrays& xs, Size length,
                 bool reverse, bool gated = false);
/// A While of such a function. The first carry says whether to go on.
Arrays pure_while(const Function& body, const Arrays& carry);
/// A Cond of two such functions, which take no arguments.
Arrays pure_cond(const Array& predicate, const Function& if_true, const Function& if_false);

/// What a step sees of each sequence.
std::vector<ArraySpec> slice_specs(const Arrays& xs);

Differentiated differentiate_scan(const Control& control, const Arrays& inputs,
                                  std::vector<bool> active);
Differentiated differentiate_cond(const Control& control, const Arrays& inputs,
                                  const std::vector<bool>& watched);
Batched batch_scan(const Control& control, const Batched& inputs, Size size);
Batched batch_while(const Control& control, const Batched& inputs, Size size);
Batched batch_cond(const Control& control, const Batched& inputs, Size size);

/// Traces a loop's body, whose first arguments and results are the carries. Converts a weak carry
/// to the type that the body gives it, and throws if any other changes shape or type.
Closure close_loop(std::string_view name, const Function& body, Arrays& carry,
                   std::span<const ArraySpec> rest);

/// Throws unless `predicate` is a bool scalar.
void require_predicate(std::string_view name, const Array& predicate);

/// The variables that any of the closures writes, each once.
Variables written_by(std::initializer_list<const Closure*> closures);
Arrays values_of(const Variables& variables);
void assign_all(const Variables& variables, std::span<const Array> values);

/// `x` with a batch axis in front, which it has already or gets by broadcasting.
Array with_axis(const Array& x, bool has_axis, Size size);
/// For each example, `a` or `b` by its element of `predicate`. All three have the batch axis.
Array choose_by_example(const Array& predicate, const Array& a, const Array& b);

template <class T>
std::vector<T> part(const std::vector<T>& all, size_t begin, size_t end = ~size_t{0}) {
  return {all.begin() + begin, all.begin() + std::min(end, all.size())};
}

template <class T, class... More>
std::vector<T> chain(std::vector<T> first, const More&... more) {
  (first.insert(first.end(), more.begin(), more.end()), ...);
  return first;
}

}  // namespace steppe
