#include <algorithm>

#include "compiler/passes.h"
#include "compiler/patterns.h"
#include "control/bodies.h"
#include "control/live_rows.h"
#include "control/scan_hook.h"
#include "runtime/array_data.h"
#include "shape/format.h"
#include "steppe/ops/creation.h"
#include "steppe/ops/elementwise.h"
#include "steppe/ops/manipulation.h"
#include "transforms/replay.h"

namespace steppe {
namespace {

Size length_of(const Arrays& xs, std::optional<Size> length) {
  for (size_t i = 0; i < xs.size(); ++i) {
    if (xs[i].ndim() == 0) fail("scan", "sequence {} is a scalar, with no axis to scan", i);
    if (!length) length = xs[i].shape(0);
    if (xs[i].shape(0) != *length) {
      fail("scan", "all sequences must have one length, {}, but sequence {} has shape {}", *length,
           i, xs[i].shape());
    }
  }
  if (!length) fail("scan", "with no sequences to scan it needs a length");
  if (*length < 0) fail("scan", "the length cannot be negative: {}", *length);
  return *length;
}

/// What a node of a body depends on, from least to most.
enum class Varies : uint8_t { Never, WithSequences, Otherwise };

std::vector<Varies> classify(const Closure& closure, size_t carries) {
  const Graph& graph = *closure.graph;
  const size_t arguments = graph.inputs.size() - closure.bound.size();
  std::vector<Varies> varies(graph.size(), Varies::Otherwise);
  for (size_t i = carries; i < graph.inputs.size(); ++i) {
    varies[graph.inputs[i]] = i < arguments ? Varies::WithSequences : Varies::Never;
  }
  for (const Closure::Use& write : closure.writes)
    varies[graph.inputs[write.input]] = Varies::Otherwise;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph.op(id) == Op::Input || !can_hoist(graph.op(id))) continue;
    varies[id] = Varies::Never;
    for (const NodeId operand : graph.operands(id))
      varies[id] = std::max(varies[id], varies[operand]);
  }
  return varies;
}

/// What is computed ahead of the loop. The compiler hoists too, but only after derivatives have
/// been taken on every step.
struct Ahead {
  Given invariants;
  /// Products of a sequence with a weight, and their values for all steps.
  std::vector<NodeId> products;
  Arrays sequences;

  Ahead(const Closure& closure, size_t carries, const Arrays& xs, Size length) {
    const Graph& graph = *closure.graph;
    const std::vector<Varies> varies = classify(closure, carries);
    std::vector<NodeId> constants;
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Op op = graph.op(id);
      if (op == Op::Input || is_free(op) || !is_floating(graph[id].dtype)) continue;
      if (varies[id] == Varies::Never && !is_large_pattern(graph, id)) constants.push_back(id);
      // A single row or column cannot keep a core busy, but those of all steps together can. For a
      // larger batch the product is better made near where it is used, in cache.
      if (op != Op::Matmul || graph.rank(id) != 2 || varies[id] != Varies::WithSequences) continue;
      const auto is_weight = [&](int side) {
        return varies[graph.operand(id, side)] == Varies::Never;
      };
      if ((graph.shape(id)[0].hint() == 1 && is_weight(1)) ||
          (graph.shape(id)[1].identical(1) && is_weight(0))) {
        products.push_back(id);
      }
    }
    const auto evaluate = [&](std::span<const NodeId> nodes, const Arrays& slices) {
      const Arrays inputs = chain(Arrays(carries), slices, closure.bound);
      return replay(
          graph, nodes, [&](size_t i) { return inputs[i]; }, std::identity(), invariants);
    };
    const Arrays values = evaluate(constants, Arrays(xs.size()));
    for (size_t i = 0; i < constants.size(); ++i) invariants[constants[i]] = values[i];
    if (products.empty()) return;
    sequences = map_examples([&](const Arrays& slices) { return evaluate(products, slices); },
                             {xs, std::vector(xs.size(), true)}, length)
                    .arrays;
  }

  Given given(const Arrays& slices) const {
    Given all = invariants;
    for (size_t i = 0; i < products.size(); ++i) all[products[i]] = slices[i];
    return all;
  }
};

Scanned trace_and_scan(const ScanBody& body, const Arrays& carry, const Arrays& xs,
                       const ScanOptions& options, bool gated) {
  const Size length = length_of(xs, options.length);
  const size_t carries = carry.size();
  const auto flat_body = [&](const Arrays& arguments) {
    Scanned step = body(part(arguments, 0, carries), part(arguments, carries));
    if (step.carry.size() != carries) {
      fail("scan", "the body must return {} carries, not {}", carries, step.carry.size());
    }
    for (Array& y : step.ys) {
      if (y.ndim() >= kMaxRank)
        fail("scan", "an array may have {} axes, the steps' included", kMaxRank);
      if (y.is_weak() && is_floating(y.dtype())) y = astype(y, default_float());
    }
    return chain(std::move(step.carry), step.ys);
  };
  Arrays first = carry;
  const Closure closure = close_loop("scan", flat_body, first, slice_specs(xs));

  const Variables variables = written_by({&closure});
  const size_t state = carries + variables.size();
  const Ahead ahead(closure, carries, xs, length);
  const size_t given = state + xs.size();
  const auto step = [&](const Arrays& arguments) {
    Arrays values = part(arguments, carries, state);
    Arrays results = closure(chain(part(arguments, 0, carries), part(arguments, state, given)),
                             variables, values, ahead.given(part(arguments, given)));
    for (size_t i = 0; i < carries; ++i) results[i] = astype(results[i], first[i].dtype());
    return chain(part(results, 0, carries), values, part(results, carries));
  };
  Arrays results = pure_scan(step, chain(first, values_of(variables)), chain(xs, ahead.sequences),
                             length, options.reverse, gated);
  assign_all(variables, std::span(results).subspan(carries));
  for (size_t i = 0; i < carries; ++i) results[i] = with_weakness(results[i], first[i].is_weak());
  return {part(results, 0, carries), part(results, state)};
}

}  // namespace

Arrays pure_scan(const Function& body, const Arrays& carry, const Arrays& xs, Size length,
                 bool reverse, bool gated) {
  const Closure closure = close(body, chain(specs_of(carry), slice_specs(xs)));
  const Control control{.op = Op::Scan,
                        .bodies = {closure.graph},
                        .results = static_cast<uint32_t>(closure.results.size()),
                        .carries = static_cast<uint32_t>(carry.size()),
                        .xs = static_cast<uint32_t>(xs.size()),
                        .length = length,
                        .reverse = reverse,
                        .gated = gated};
  return apply_control(control, chain(carry, xs, closure.bound));
}

ScanHook& scan_hook() {
  constinit thread_local ScanHook hook = nullptr;
  return hook;
}

Scanned unhooked_scan(const ScanBody& body, const Arrays& carry, const Arrays& xs,
                      const ScanOptions& options) {
  return trace_and_scan(body, carry, xs, options, /*gated=*/false);
}

Scanned scan(const ScanBody& body, const Arrays& carry, const Arrays& xs,
             const ScanOptions& options) {
  if (scan_hook() == nullptr) return unhooked_scan(body, carry, xs, options);
  return scan_hook()(body, carry, xs, length_of(xs, options.length), options.reverse);
}

Scanned scan_live_rows(const ScanBody& body, const Arrays& carry, const Arrays& xs,
                       const Array& live, bool reverse) {
  const auto step = [&](const Arrays& state, const Arrays& x) {
    Scanned next = body(state, part(x, 1));
    for (size_t i = 0; i < state.size(); ++i) next.carry[i] = where(x[0], next.carry[i], state[i]);
    for (Array& y : next.ys) y = where(x[0], y, 0);
    return next;
  };
  return trace_and_scan(step, carry, chain(Arrays{expand_dims(live, -1)}, xs), {.reverse = reverse},
                        /*gated=*/live.ndim() == 2);
}

Batched batch_scan(const Control& control, const Batched& inputs, Size size) {
  const size_t carries = control.carries;
  const Arrays constants = part(inputs.arrays, control.first_constant());
  Arrays xs = part(inputs.arrays, carries, control.first_constant());
  for (size_t i = 0; i < xs.size(); ++i) {
    if (inputs.has_axis[carries + i]) xs[i] = swapaxes(xs[i], 0, 1);
  }

  // A carry needs the axis if it ever differs by example, which may take a few steps to show.
  std::vector<bool> has_axis = inputs.has_axis;
  std::vector<bool> results_have_axis;
  const auto step = [&](const Arrays& arguments) {
    const auto body = [&](const Arrays& all) { return call(*control.bodies[0], all); };
    Batched results = map_examples(body, {chain(arguments, constants), has_axis}, size);
    for (size_t i = 0; i < carries; ++i) {
      if (has_axis[i]) results.arrays[i] = with_axis(results.arrays[i], results.has_axis[i], size);
      results.has_axis[i] = results.has_axis[i] || has_axis[i];
    }
    results_have_axis = results.has_axis;
    return results.arrays;
  };
  Arrays carry = part(inputs.arrays, 0, carries);
  for (bool grown = true; grown;) {
    close(step, chain(specs_of(carry), slice_specs(xs)));
    grown = false;
    for (size_t i = 0; i < carries; ++i) {
      if (has_axis[i] || !results_have_axis[i]) continue;
      carry[i] = with_axis(carry[i], false, size);
      has_axis[i] = grown = true;
    }
  }

  Arrays results = pure_scan(step, carry, xs, control.length, control.reverse);
  for (size_t i = carries; i < results.size(); ++i) {
    if (results_have_axis[i]) results[i] = swapaxes(results[i], 0, 1);
  }
  return {results, results_have_axis};
}

}  // namespace steppe
