#include "backends/cpu/blocks/accumulator.h"

#include <cstring>
#include <utility>

namespace steppe::cpu {
namespace {

/// Terms in a float32 chain: as many as a bare reduction folds from its widest rows.
constexpr int kMostPending = 16;

}  // namespace

Triple Accumulator::kept_extents(const Schedule& schedule, const Triple& extents) {
  const auto kept = [&](int axis) { return schedule.nest[axis].is_reduced ? 1 : extents[axis]; };
  return {kept(0), kept(1), kept(2)};
}

/// Reduces a block along each of its reduced axes, from the inside out, to a dense array.
const std::byte* Accumulator::fold(const std::byte* values, const Triple& block) {
  const LoopNest& nest = schedule_.nest;
  const Reducer& reducer = reduction_.reducer;
  Triple extents = {block[0], block[1], block[2]};
  size_t turn = 0;
  if (schedule_.access[0] == Access::Rows) {
    std::byte* const out = folded_[turn++].data();
    const FoldKernel kernel = nest[0].is_reduced ? reducer.each_row : reducer.each_column;
    kernel(out, values, extents[1], extents[0], nest[1].strides[0]);
    extents[nest[0].is_reduced ? 0 : 1] = 1;
    values = out;
  }

  int64_t inner = 1;
  for (int axis = 0; axis < kBlockAxes;) {
    if (!nest[axis].is_reduced) {
      inner *= extents[axis++];
      continue;
    }
    int64_t length = 1;
    while (axis < kBlockAxes && nest[axis].is_reduced) length *= extents[axis++];
    if (length == 1) continue;
    int64_t outer = 1;
    for (int rest = axis; rest < kBlockAxes; ++rest) outer *= extents[rest];

    std::byte* const out = folded_[turn++ % 2].data();
    if (inner == 1) {
      reducer.each_row(out, values, outer, length, length);
    } else {
      const int64_t row_bytes = inner * reduction_.bytes;
      for (int64_t i = 0; i < outer; ++i) {
        reducer.each_column(out + i * row_bytes, values + i * length * row_bytes, length, inner,
                            inner);
      }
    }
    values = out;
  }
  return values;
}

void Accumulator::write(const std::byte* results, const Cursor& cursor) const {
  const int output = schedule_.nest.operand_count() - 1;
  const Triple extents = kept_extents(schedule_, cursor.extents());
  move_block(reduction_.move, reduction_.bytes, cursor.address(output, reduction_.bytes),
             schedule_.nest.block_strides(output), results, dense_strides(extents), extents);
}

void Accumulator::write_block(const std::byte* values, const Cursor& cursor) {
  write(fold(values, cursor.extents()), cursor);
}

void Accumulator::add_to_totals(const std::byte* partial, size_t count) {
  if (count_ == 0) {
    count_ = count;
    reduction_.to_total(totals_.data(), partial, nullptr, nullptr, count_, 0);
  } else {
    reduction_.reducer.accumulate(totals_.data(), totals_.data(), partial, nullptr, count_, 0);
  }
}

void Accumulator::flush_pending() {
  if (std::exchange(pending_blocks_, 0) > 0) add_to_totals(pending_.data(), pending_count_);
}

void Accumulator::add_block(const std::byte* values, const Cursor& cursor) {
  const std::byte* const partial = fold(values, cursor.extents());
  const size_t count = volume(kept_extents(schedule_, cursor.extents()));
  if (partial != values || reduction_.total_bytes == reduction_.bytes)
    return add_to_totals(partial, count);
  if (pending_blocks_ == 0) {
    pending_count_ = count;
    std::memcpy(pending_.data(), values, count * reduction_.bytes);
  } else {
    reduction_.join(pending_.data(), pending_.data(), values, nullptr, count, 0);
  }
  if (++pending_blocks_ == kMostPending) flush_pending();
}

void Accumulator::add_totals(const std::byte* totals, const Cursor& cursor) {
  if (count_ == 0) {
    count_ = volume(kept_extents(schedule_, cursor.extents()));
    std::memcpy(totals_.data(), totals, count_ * reduction_.total_bytes);
  } else {
    reduction_.join_totals(totals_.data(), totals_.data(), totals, nullptr, count_, 0);
  }
}

void Accumulator::write_output(const Cursor& cursor) {
  flush_pending();
  reduction_.from_total(folded_[0].data(), totals_.data(), nullptr, nullptr, count_, 0);
  write(folded_[0].data(), cursor);
  count_ = 0;
}

void Accumulator::write_totals(std::byte* totals) {
  flush_pending();
  std::memcpy(totals, totals_.data(), count_ * reduction_.total_bytes);
  count_ = 0;
}

}  // namespace steppe::cpu
