#pragma once

#include <array>
#include <cstddef>

#include "backends/cpu/blocks/cursor.h"
#include "backends/cpu/blocks/schedule.h"

namespace steppe::cpu {

/// Reduces the blocks that share a part of the reduction's output. Each task has its own.
class Accumulator {
 public:
  explicit Accumulator(const Schedule& schedule)
      : schedule_(schedule), reduction_(*schedule.routine.reduction) {}

  /// The extents of a block's results: 1 along the reduced axes.
  static Triple kept_extents(const Schedule& schedule, const Triple& extents);

  /// Reduces the only block of its part of the output, and writes that.
  void write_block(const std::byte* values, const Cursor& cursor);
  /// Takes in one of several blocks.
  void add_block(const std::byte* values, const Cursor& cursor);
  /// Takes in what another task has gathered for the cursor's part of the output.
  void add_totals(const std::byte* totals, const Cursor& cursor);

  // Both of these hand over what was taken in, and start afresh.
  void write_output(const Cursor& cursor);
  void write_totals(std::byte* totals);

 private:
  using Buffer = std::array<std::byte, kMaxBlockElements * sizeof(double)>;

  const std::byte* fold(const std::byte* values, const Triple& block);
  void add_to_totals(const std::byte* partial, size_t count);
  void flush_pending();
  void write(const std::byte* results, const Cursor& cursor) const;

  const Schedule& schedule_;
  const Routine::Reduction& reduction_;
  /// How many totals there are; 0 before the first block.
  size_t count_ = 0;
  alignas(64) Buffer totals_;
  /// Float32 blocks with nothing to fold meet here first, which is cheaper than widening each.
  int pending_blocks_ = 0;
  size_t pending_count_ = 0;
  alignas(64) std::array<std::byte, kMaxBlockElements * sizeof(float)> pending_;
  alignas(64) std::array<Buffer, 2> folded_;
};

}  // namespace steppe::cpu
