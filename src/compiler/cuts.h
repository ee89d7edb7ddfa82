#pragma once

#include <optional>

#include "runtime/plan.h"

// How steps and views behave when their values are cut into tiles along the first axis,
// or along the second for a loop's stacks and in a region of columns.
namespace steppe {

/// Bounds the work for each step, which keeps the passes linear.
inline constexpr size_t kMaxRegionSteps = 64;

/// One way of tiling a step.
struct Cut {
  static constexpr int kWhole = -1;
  static constexpr int kAccumulated = -2;

  /// For each operand, an axis or one of the above.
  SmallVector<int, 8> axes;
  Size extent;

  bool accumulates() const { return axes.back() == kAccumulated; }
};

/// The ways in which a step is independent along an axis.
SmallVector<Cut, 2> possible_cuts(const Plan& plan, const Step& step);

/// The same for a loop, once its body is compiled: along the body's own tiles, if it has any and
/// computes nothing alike on all of them.
std::optional<Cut> loop_cut(const Plan& plan, const Step& step);

/// Whether `size` falls into `extent` equal parts.
bool divides_into(const Graph& graph, Size size, Size extent);

/// For a node whose base is cut into tiles of `extent`: its axis along which each tile holds its
/// own share, if there is one.
std::optional<int> tiled_axis(const Graph& graph, NodeId id, Size extent);

/// The axis of a node that is `base_axis` of its base, if broadcasts and axes of size 1 are all
/// that part the two.
std::optional<int> axis_in_view(const Graph& graph, NodeId id, int base_axis);

/// How a value of three or more axes is a stack of matrices. See `Region`.
struct Stack {
  Size matrices;
  Size rows;

  bool identical(const Stack& other) const {
    return matrices.identical(other.matrices) && rows.identical(other.rows);
  }
};

/// Whether it is a product of stacks, both sides of whose matrices may be long.
bool makes_large_matrices(const Graph& graph, NodeId id);

/// The stack of whose rows the step computes each by itself, if there is one.
std::optional<Stack> independent_rows(const Plan& plan, const Step& step);

/// Whether each row of a node is or views the same row of its base, which is such a stack.
bool keeps_rows(const Graph& graph, NodeId id, const Stack& stack);

/// Gives the step's operands their roles.
void apply_cut(Plan& plan, const Step& step, const Cut& cut);

}  // namespace steppe
