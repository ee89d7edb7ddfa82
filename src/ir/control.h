#pragma once

#include <cstdint>
#include <memory>

#include "ir/op.h"

namespace steppe {

class Graph;

/// A loop or a branch, apart from its operands. Its bodies share the sizes of the code around it.
///
///           operands and the body's inputs          the body's outputs and the results
///   Scan    carries, xs, constants                  carries, ys, sums
///   While   carries, constants                      carries; the first says whether to go on
///   Cond    a predicate, then each body's inputs    the same for both bodies, the true one first
///
/// A Scan's body sees one slice of each of xs; its ys are stacked and its sums added up.
struct Control {
  Op op;
  SmallVector<std::shared_ptr<const Graph>, 2> bodies;
  uint32_t results = 0;
  uint32_t carries = 0;
  uint32_t xs = 0;
  uint32_t sums = 0;
  Size length = 0;
  bool reverse = false;
  /// The first of xs is bool, of shape (steps, rows, 1), and on each step its true rows come first.
  /// Where it is false, the body leaves that row of each carry as it is, and only zeros come of
  /// that row otherwise. So it may be skipped.
  bool gated = false;

  uint32_t first_constant() const { return carries + xs; }
  uint32_t first_sum() const { return results - sums; }
  bool is_stacked(uint32_t result) const {
    return op == Op::Scan && result >= carries && result < first_sum();
  }
};

}  // namespace steppe
