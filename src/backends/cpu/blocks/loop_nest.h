#pragma once

#include <array>
#include <cstdint>

#include "backends/cpu/blocks/routine.h"
#include "runtime/view.h"

namespace steppe::cpu {

/// A block spans the innermost axes: columns, rows and layers.
inline constexpr int kBlockAxes = 3;
/// A number for each of those, columns first.
using Triple = std::array<int64_t, kBlockAxes>;

/// The axes that a routine loops over, innermost first, with every operand's stride along each.
/// Axes of size 1 are dropped, the rest are put in the order of memory and merged where all
/// operands allow, and then axes of size 1 are added until there are `kBlockAxes`.
class LoopNest {
 public:
  /// The inputs, the stores, and the reduction's output.
  static constexpr int kMaxOperands = Routine::kMaxValues + 1;
  /// Gathers and tiles add a few axes to an array's.
  static constexpr int kMaxAxes = kMaxRank + 8;

  struct Axis {
    int64_t size;
    /// One for each operand. The reduction's output has 0 along a reduced axis.
    const int64_t* strides;
    bool is_reduced;
  };

  /// The shape is not empty. Each view has its rank, or is a scalar.
  LoopNest(DimSpan shape, Views inputs, Views outputs, bool reduces);
  LoopNest(const LoopNest&) = delete;
  LoopNest& operator=(const LoopNest&) = delete;

  int rank() const { return rank_; }
  int operand_count() const { return operand_count_; }
  const Axis& operator[](int axis) const { return axes_[axis]; }

  Triple block_strides(int operand) const {
    return {axes_[0].strides[operand], axes_[1].strides[operand], axes_[2].strides[operand]};
  }
  /// Whether the operand is one element throughout.
  bool is_scalar(int operand) const;

  /// Makes `axis` the one at `position`, further in, and keeps the order of the others.
  void move_inward(int axis, int position);

 private:
  int widest_input(int input_count) const;
  void sort_by_strides_of(int operand);
  void merge_axes();

  int rank_ = 0;
  int operand_count_;
  std::array<Axis, kMaxAxes> axes_;
  std::array<int64_t, size_t{kMaxAxes} * kMaxOperands> strides_;
};

}  // namespace steppe::cpu
