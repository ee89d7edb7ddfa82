#pragma once

#include <memory>
#include <vector>

#include "runtime/frame.h"
#include "runtime/product_batches.h"

namespace steppe {

/// A loop or a branch fitted to one set of sizes, and where its working memory lies in the arena.
struct BoundControl {
  std::vector<std::unique_ptr<Binding>> bodies;
  int64_t length = 0;

  /// A tiled loop takes `rows` of its extent at a time through every step. Otherwise `rows` is 0.
  int64_t extent = 0;
  int64_t rows = 0;
  /// Each has sums of its own. It is one tile, or in a region a run of them.
  int64_t tasks = 1;
  int workers = 1;
  /// The fewest rows that a tile can have with little loss.
  int64_t least_rows = 0;
  /// Whether a tile leaves out its idle rows. See `Control::gated`.
  bool skips_rows = false;

  /// Packed matrices; then the sums of each task but the first, which uses the results; then for
  /// each worker the body's arena and its slots.
  int64_t offset = 0;
  int64_t packed_bytes = 0;
  int64_t task_bytes = 0;
  int64_t worker_bytes = 0;

  /// For each step of the body, the offset of its packed right operand, or -1.
  std::vector<int64_t> packed;
  /// In the order of their steps.
  std::vector<BatchedProduct> batched;
  struct Result {
    int64_t bytes;
    /// In a worker's memory, where the body writes it, if not straight into the loop's result.
    int64_t slot = -1;
    /// A carry's other slot, which is the same one if the body updates it in place.
    int64_t spare = -1;
    /// In a task's memory, for a sum.
    int64_t total = -1;
  };
  std::vector<Result> results;

  int64_t bytes() const { return packed_bytes + (tasks - 1) * task_bytes + workers * worker_bytes; }
};

/// `binding` is of the plan around the step, and its views are known.
std::unique_ptr<BoundControl> bind_control(const Plan& plan, const Binding& binding,
                                           const Step& step, std::span<const int64_t> sizes,
                                           int threads);

void run_control(const Frame& frame, const Step& step, Views operands);

/// Where a tile stands in a run of a loop.
struct LoopTurn {
  int64_t tile = 0;
  int64_t task = 0;
  bool starts_task = true;
  int worker = 0;
};

/// A tiled loop in three parts, for a region that has steps of its own to run on each tile.
void begin_loop(const Frame& frame, const Step& step);
void run_loop_tile(const Frame& frame, const Step& step, Views operands, const LoopTurn& turn);
void end_loop(const Frame& frame, const Step& step);

}  // namespace steppe
