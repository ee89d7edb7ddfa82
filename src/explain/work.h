#pragma once

#include "explain/recording.h"
#include "runtime/frame.h"

// The arithmetic and the traffic of operations and steps, from their shapes. A multiply-add counts
// as two operations, and any other floating operation on an element as one, even `exp`.
namespace steppe::profiling {

/// One run of some work. For a part of a step, `seconds` is its share of the step's time.
struct Part {
  WorkKey key;
  Work work;
};

/// Of a primitive, with no source.
Part measure_operation(Op op, DimSpan params, Views inputs, const View& output, bool in_place);

/// Where a plan's step ran.
struct StepPlace {
  const Plan& plan;
  const Binding& binding;
  /// Whether the plan's inputs and results are too many to stay in cache from call to call.
  bool streams;
};
bool outgrows_cache(const Plan& plan, const Binding& binding);

/// Adds a part for each line in the step. A fused step's time is shared equally by its operations.
void measure_step(const StepPlace& place, const Step& step, std::vector<Part>& parts);

/// Whether it is a large matrix on the host, and a sample of its elements is nearly all zeros.
bool is_nearly_empty(const View& view);

/// Whether the node is a large matrix of floats, made by comparing a column of ids with a row.
bool is_one_hot(const Graph& graph, const Binding& binding, NodeId id);

/// The line that a graph repeats most, each time on the result of the last, if a loop is the likely
/// cause. In the result `seconds` is the share of the graph that rolling it up would remove.
std::optional<std::pair<SourceId, Unrolled>> find_unrolled_loop(const Graph& graph);

}  // namespace steppe::profiling
