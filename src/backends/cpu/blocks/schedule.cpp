#include "backends/cpu/blocks/schedule.h"

#include <algorithm>
#include <cstdlib>

namespace steppe::cpu {
namespace {

/// Copying a row this long into a block costs more than the kernels' calls on that row alone.
constexpr int64_t kLongRow = 384;
/// Below this many elements, the calls cost more than the work.
constexpr int64_t kSmallBlock = 128;

/// How much of an axis goes into a block that has room for `capacity` elements and holds `inner`
/// for each step along it. A multiple of 16 keeps every block's vectors whole and aligned.
int64_t fit(int64_t size, int64_t inner, int64_t capacity) {
  if (size * inner <= capacity) return size;
  const int64_t room = capacity / inner;
  return room >= 16 ? room & ~int64_t{15} : std::max<int64_t>(room, 1);
}

}  // namespace

Schedule::Schedule(const Routine& routine, DimSpan shape, Views inputs, Views outputs)
    : routine(routine),
      inputs(inputs),
      outputs(outputs),
      nest(shape, inputs, outputs, routine.reduction.has_value()) {
  if (shape_for_rows()) {
    access[0] = Access::Rows;
  } else {
    const int64_t capacity = block_capacity();
    if (nest[1].size == 1 || !shape_for_transpose(capacity)) shape_block(capacity);
    for (size_t i = 0; i < routine.operands.size(); ++i) access[i] = access_to(static_cast<int>(i));
    stream_large_stores(element_count(shape));
  }
  if (routine.reduction) add_loops(true, reduced_blocks);
  add_loops(false, kept_blocks);
}

int64_t Schedule::block_capacity() const {
  int64_t bytes = routine.temporary_bytes;
  for (size_t i = 0; i < routine.operands.size(); ++i) {
    if (!nest.is_scalar(static_cast<int>(i))) bytes += routine.operands[i].bytes;
  }
  // An input that is reduced is staged even if it is a scalar.
  if (routine.reduction && routine.reduction->operand < routine.input_count) {
    bytes += routine.reduction->bytes;
  }
  return fit(kMaxBlockElements, bytes, kScratchBytes);
}

/// A bare reduction needs no scratch memory, so it can take larger blocks, straight from the input.
/// They stay small enough that no float32 chain of additions passes 256 terms with 8 lanes.
bool Schedule::shape_for_rows() {
  if (!routine.steps.empty() || routine.input_count != 1 || routine.operands[0].is_position ||
      nest[0].strides[0] != 1 || (!nest[0].is_reduced && !nest[1].is_reduced) ||
      (nest[0].size * nest[1].size < kSmallBlock && nest[2].size > 1)) {
    return false;
  }
  constexpr int64_t kCapacity = 4 * kMaxBlockElements;
  if (nest[0].is_reduced && nest[0].size > kMaxBlockElements) {
    extents[0] = std::min(nest[0].size, kCapacity);  // One row at a time, in the order of memory.
    return true;
  }
  extents[0] = std::min(nest[0].size, kMaxBlockElements);
  if (nest[0].is_reduced) {
    extents[1] = std::min(fit(nest[1].size, extents[0], kCapacity), kMaxBlockElements);
  } else {
    // Narrow rows without gaps are folded side by side; 16 rows repay the trip to the totals.
    const bool side_by_side = extents[0] < kNarrowFold && nest[1].strides[0] == extents[0];
    const int64_t rows = std::max<int64_t>(fit(nest[1].size, extents[0], kCapacity), 16);
    extents[1] = std::min({rows, nest[1].size, side_by_side ? kMaxBlockElements : 256});
  }
  return true;
}

/// If an operand is contiguous along another axis than the columns', makes that the rows' axis. The
/// block has just enough rows to read that operand 32 bytes at a time, since the others want long
/// rows for the prefetcher: 8 by 256 measured 1.6 times as fast as 32 by 64.
bool Schedule::shape_for_transpose(int64_t capacity) {
  for (int i = 0; i < static_cast<int>(routine.operands.size()); ++i) {
    if (std::abs(nest[0].strides[i]) <= 1 || routine.operands[i].is_position) continue;
    for (int axis = 1; axis < nest.rank(); ++axis) {
      if (std::abs(nest[axis].strides[i]) != 1) continue;
      nest.move_inward(axis, 1);
      if (nest[0].size * nest[1].size <= capacity) return false;
      const int64_t fewest =
          std::min<int64_t>(std::max(8, 32 / routine.operands[i].bytes), capacity);
      extents[1] =
          std::min(nest[1].size, std::max(fewest, fit(nest[1].size, nest[0].size, capacity)));
      extents[0] = fit(nest[0].size, extents[1], capacity);
      return true;
    }
  }
  return false;
}

/// Whether each operand's rows lie end to end, so that a block of several needs no copy.
bool Schedule::rows_follow() const {
  for (size_t i = 0; i < routine.operands.size(); ++i) {
    if (nest[1].strides[i] != nest[0].strides[i] * nest[0].size) return false;
  }
  return true;
}

void Schedule::shape_block(int64_t capacity) {
  extents[0] = std::min(nest[0].size, capacity);
  if (nest[1].size == 1 || (extents[0] >= kLongRow && !rows_follow())) return;
  extents[1] = fit(nest[1].size, extents[0], capacity);
  if (extents[1] < nest[1].size) return;

  // Under many short axes, reach out for a long one.
  const int64_t plane = extents[0] * extents[1];
  for (int axis = kBlockAxes; axis < nest.rank() && plane * nest[2].size < kSmallBlock; ++axis) {
    if (nest[axis].size > nest[2].size) nest.move_inward(axis, 2);
  }
  extents[2] = fit(nest[2].size, plane, capacity);
}

Access Schedule::access_to(int operand) const {
  const Triple strides = nest.block_strides(operand);
  bool uniform = true;
  bool dense = true;
  int64_t expected = 1;
  for (int axis = 0; axis < kBlockAxes; ++axis) {
    if (extents[axis] == 1) continue;
    uniform &= strides[axis] == 0;
    dense &= strides[axis] == expected;
    expected *= extents[axis];
  }
  if (dense && !routine.operands[operand].is_position) return Access::Direct;
  const bool is_reduced = routine.reduction && routine.reduction->operand == operand;
  return uniform && operand < routine.input_count && !is_reduced ? Access::Uniform : Access::Staged;
}

void Schedule::stream_large_stores(int64_t count) {
  if (routine.reduction || routine.is_copy || extents[0] * extents[1] < kLongRow) return;
  for (int i = routine.input_count; i < static_cast<int>(routine.operands.size()); ++i) {
    if (access[i] != Access::Direct || count < least_streamed_bytes() / routine.operands[i].bytes)
      continue;
    if (routine.steps[routine.operands[i].value - routine.input_count].is_costly) continue;
    // What is overwritten in place has been read anyway.
    const auto is_same = [&](const View& input) { return input.base == view(i).base; };
    if (std::ranges::any_of(inputs, is_same)) continue;
    access[i] = Access::Streamed;
    streams = true;
  }
}

void Schedule::add_loops(bool reduced, int64_t& blocks) {
  for (int axis = 0; axis < nest.rank(); ++axis) {
    const int64_t extent = axis < kBlockAxes ? extents[axis] : 1;
    if (nest[axis].is_reduced != reduced || nest[axis].size == extent) continue;
    const int64_t count = (nest[axis].size + extent - 1) / extent;
    loops[loop_count++] = {axis, extent, count};
    blocks *= count;
  }
}

}  // namespace steppe::cpu
