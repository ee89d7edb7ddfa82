// How a block program runs:
//
//   Routine      once for a program: kernels, and slots for the temporaries.
//   LoopNest     for each call: the fewest axes that describe all operands.
//   Schedule     for each call: a block shape that fits L1, and how to reach each operand.
//   Evaluator    for each task: stages a block's strided operands and calls the kernels on it.
//   Accumulator  for each task: folds a block, and adds up the blocks of one part of the output.
//
// All but the first live on the stack, and a small contiguous call skips them (flat.h). This file
// deals the blocks out to tasks. How a reduction is split depends on the sizes alone, so any number
// of threads gives the same bits.
#include "backends/cpu/blocks/runner.h"

#include <algorithm>

#include "backends/cpu/blocks.h"
#include "backends/cpu/blocks/accumulator.h"
#include "backends/cpu/blocks/evaluator.h"
#include "backends/cpu/blocks/flat.h"
#include "base/host.h"
#include "base/thread_pool.h"

namespace steppe::cpu {
namespace {

/// The most work in a task, a few milliseconds, unless one part of a reduction's output takes more.
constexpr int64_t kLargeTaskWork = int64_t{1} << 24;
/// The room for the totals of the tasks that share a part of a reduction's output.
constexpr int64_t kSplitBytes = int64_t{128} << 10;
constexpr int64_t kMaxSplits = 64;

struct Range {
  int64_t begin;
  int64_t end;
};

Range share_of(int64_t count, int64_t task, int64_t tasks) {
  const auto start = [&](int64_t i) { return count / tasks * i + std::min(i, count % tasks); };
  return {start(task), start(task + 1)};
}

void copy_blocks(const Schedule& schedule, Range blocks) {
  const Routine::Operand& input = schedule.routine.operands[0];
  const Triple from_strides = schedule.nest.block_strides(0);
  const Triple to_strides = schedule.nest.block_strides(1);
  Cursor cursor(schedule, blocks.begin);
  for (int64_t block = blocks.begin; block < blocks.end; ++block) {
    if (block != blocks.begin) cursor.advance();
    move_block(input.move, input.bytes, cursor.address(1, input.bytes), to_strides,
               cursor.address(0, input.bytes), from_strides, cursor.extents());
  }
}

void map_blocks(const Schedule& schedule, Range blocks) {
  Evaluator evaluator(schedule);
  Cursor cursor(schedule, blocks.begin);
  for (int64_t block = blocks.begin; block < blocks.end; ++block) {
    if (block != blocks.begin) cursor.advance();
    evaluator.load(cursor);
    evaluator.compute(cursor);
  }
  if (schedule.streams) finish_streaming();
}

/// Runs whole parts of the output and writes them; or, given `totals`, a piece of one part.
void reduce_blocks(const Schedule& schedule, Range blocks, std::byte* totals = nullptr) {
  const Routine::Value operand = schedule.routine.reduction->operand;
  // A store may overwrite an input, so an input is reduced first.
  const bool reduces_input = operand < schedule.routine.input_count;
  Evaluator evaluator(schedule);
  Accumulator accumulator(schedule);
  Cursor cursor(schedule, blocks.begin);
  int64_t added = 0;
  for (int64_t block = blocks.begin; block < blocks.end; ++block) {
    if (block != blocks.begin) cursor.advance();
    evaluator.load(cursor);
    if (!reduces_input) evaluator.compute(cursor);
    if (schedule.reduced_blocks == 1) {
      accumulator.write_block(evaluator.value(operand), cursor);
    } else {
      accumulator.add_block(evaluator.value(operand), cursor);
      if (++added == schedule.reduced_blocks) {
        accumulator.write_output(cursor);
        added = 0;
      } else if (added % 1024 == 0) {
        poll_interrupt();
      }
    }
    if (reduces_input) evaluator.compute(cursor);
  }
  if (totals != nullptr) accumulator.write_totals(totals);
}

void run_kept_blocks(const Schedule& schedule, Range kept) {
  if (schedule.routine.reduction) {
    const int64_t each = schedule.reduced_blocks;
    reduce_blocks(schedule, {kept.begin * each, kept.end * each});
  } else if (schedule.routine.is_copy) {
    copy_blocks(schedule, kept);
  } else {
    map_blocks(schedule, kept);
  }
}

/// The room for one task's totals, in whole cache lines.
int64_t totals_bytes(const Schedule& schedule) {
  const int64_t count = volume(Accumulator::kept_extents(schedule, schedule.extents));
  return (count * schedule.routine.reduction->total_bytes + 63) & ~int64_t{63};
}

/// For an output of few parts: all threads work on one part after another.
[[gnu::noinline]] void split_reduction(const Schedule& schedule, int64_t splits) {
  alignas(64) std::array<std::byte, kSplitBytes> totals;
  const int64_t bytes = totals_bytes(schedule);
  Accumulator accumulator(schedule);
  for (int64_t part = 0; part < schedule.kept_blocks; ++part) {
    const int64_t first = part * schedule.reduced_blocks;
    parallel_for(splits, [&](int64_t split) {
      const Range share = share_of(schedule.reduced_blocks, split, splits);
      reduce_blocks(schedule, {first + share.begin, first + share.end}, &totals[split * bytes]);
    });
    const Cursor cursor(schedule, first);
    for (int64_t split = 0; split < splits; ++split) {
      accumulator.add_totals(&totals[split * bytes], cursor);
    }
    accumulator.write_output(cursor);
  }
}

void run_in_parallel(const Schedule& schedule, int64_t work) {
  const int64_t parts = schedule.kept_blocks;
  if (schedule.reduced_blocks > 1) {
    // A split also pays for its totals, so it takes at least four blocks.
    const int64_t splits = std::min({work / parts / kTaskWork, schedule.reduced_blocks / 4,
                                     kSplitBytes / totals_bytes(schedule), kMaxSplits});
    if (splits > parts) return split_reduction(schedule, splits);
  }
  // A few tasks for each thread let the others make up for a slow one.
  const int64_t threads = available_threads();
  const int64_t wanted = std::max(threads == 1 ? 1 : 4 * threads, work / kLargeTaskWork);
  int64_t tasks = std::min({wanted, work / kTaskWork, parts});
  if (tasks > threads) tasks -= tasks % threads;
  parallel_for(tasks,
               [&](int64_t task) { run_kept_blocks(schedule, share_of(parts, task, tasks)); });
}

void fill_with_identity(const Reducer& reducer, const View& output) {
  alignas(double) std::array<std::byte, sizeof(double)> identity;
  reducer.fill_identity(identity.data(), 1);
  copy({identity.data(), 0, output.dtype, {}, {}}, output);
}

}  // namespace

void run_routine(const Routine& routine, DimSpan shape, Views inputs, Views outputs) {
  const int64_t count = element_count(shape);
  if (count == 0) {
    if (routine.reduction) fill_with_identity(routine.reduction->reducer, outputs.back());
    return;
  }
  // A broadcast can have nearly 2^63 elements.
  const int64_t work = std::min(count, int64_t{1} << 44) * routine.cost;
  const bool is_small = work < 2 * kTaskWork;
  if (is_small && try_run_flat(routine, count, inputs, outputs)) return;
  const Schedule schedule(routine, shape, inputs, outputs);
  if (is_small) {
    run_kept_blocks(schedule, {0, schedule.kept_blocks});
  } else {
    run_in_parallel(schedule, work);
  }
}

}  // namespace steppe::cpu
