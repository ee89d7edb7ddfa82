#pragma once

#include <array>
#include <cstdint>

#include "backends/cpu/blocks/loop_nest.h"
#include "backends/cpu/blocks/routine.h"

namespace steppe::cpu {

/// What a block's values may take together: the smallest L1 in use. Operands that are read and
/// written in place count too, so that a block's second look at one is a hit.
inline constexpr int64_t kScratchBytes = int64_t{32} << 10;
/// The most elements in a block that needs scratch memory. A kernel's call costs as much as about
/// 100 elements of a cheap operation, so more would gain under 5%.
inline constexpr int64_t kMaxBlockElements = 2048;

/// The elements that a slot of scratch memory has room for, so that float32 slots start on a line.
constexpr int64_t round_up_to_slot(int64_t count) { return (count + 15) & ~int64_t{15}; }

/// How a kernel reaches an operand's part of a block.
enum class Access : uint8_t {
  /// It is contiguous, and is used where it lies.
  Direct,
  /// It is one element.
  Uniform,
  /// It is copied to or from scratch memory.
  Staged,
  /// It is a contiguous store too large for any cache, and goes from scratch memory past them.
  Streamed,
  /// Only a reduction reads it, which takes rows any distance apart.
  Rows,
};

/// How one call is cut into blocks. The blocks are numbered so that those which reduce to the same
/// results are adjacent. All threads share it.
struct Schedule {
  /// An axis that is longer than a block.
  struct Loop {
    int axis;
    int64_t extent;
    int64_t blocks;
  };

  Schedule(const Routine& routine, DimSpan shape, Views inputs, Views outputs);

  const View& view(int operand) const {
    return operand < routine.input_count ? inputs[operand] : outputs[operand - routine.input_count];
  }

  const Routine& routine;
  Views inputs;
  Views outputs;
  LoopNest nest;
  /// Of a whole block; those at the far edges may be smaller.
  Triple extents = {1, 1, 1};
  std::array<Access, Routine::kMaxValues> access;
  /// The fastest first.
  std::array<Loop, LoopNest::kMaxAxes> loops;
  int loop_count = 0;
  int64_t kept_blocks = 1;
  int64_t reduced_blocks = 1;
  bool streams = false;

 private:
  int64_t block_capacity() const;
  bool shape_for_rows();
  bool shape_for_transpose(int64_t capacity);
  bool rows_follow() const;
  void shape_block(int64_t capacity);
  Access access_to(int operand) const;
  void stream_large_stores(int64_t count);
  void add_loops(bool reduced, int64_t& blocks);
};

}  // namespace steppe::cpu
