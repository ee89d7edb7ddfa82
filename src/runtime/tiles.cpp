// Region tiling at run time. The compiler has found steps that are independent along an axis; here
// that axis is cut into tiles, and a thread takes each tile through every step while it is in
// cache. Kernels know nothing of this: they are handed narrower views, and run on one thread
// because they are inside a task. What is summed over the axis is accumulated for each task, and
// the tasks' sums are combined in order, so the bits do not depend on which thread ran what.

#include "runtime/tiles.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "base/events.h"
#include "base/host.h"
#include "base/machine.h"
#include "base/thread_pool.h"
#include "runtime/control.h"
#include "runtime/tile.h"

namespace steppe {
namespace {

// A multiple of every micro-kernel's height and every vector's width in rows, and enough rows for
// a product to pay for loading its weights.
constexpr int64_t kRowMultiple = 48;
// Enough that a thread that is held up leaves work for others to take.
constexpr int64_t kTasksPerThread = 4;
// Keeps a task short enough to interrupt, and a float32 accumulator's error small.
constexpr int64_t kMaxTilesPerTask = 64;
// Each tile writes and adds a whole set of partial sums, which should be a small part of its work.
constexpr double kBytesPerAccumulated = 4;
constexpr int64_t kMaxAccumulatorBytes = int64_t{8} << 20;
// Elements of a row in a tile of columns. Kernels would copy shorter pieces together first.
constexpr int64_t kLeastPiece = 384;
constexpr int64_t kWholeVectors = 16;
// Such a tile still gains if only its temporaries stay in the second-level cache.
constexpr double kMostColumnBudgets = 8;
// Some microseconds of work.
constexpr double kLeastMatrixBytes = 1 << 14;

// A step costs a few hundred nanoseconds a tile before it does anything, so tiles are as large as
// the second-level cache comfortably allows and do not aim for the first.
int64_t tile_bytes() { return machine().l2_bytes / 4; }

int64_t bytes_of(const View& view) { return byte_count(view.shape, view.dtype); }

/// The bytes that a view touches, not counting the repeats of a broadcast.
double distinct_bytes(const View& view) {
  auto bytes = static_cast<double>(size_of(view.dtype));
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.strides[axis] != 0) bytes *= static_cast<double>(view.shape[axis]);
  }
  return bytes;
}

/// Whether there are several tiles of `rows`, and no thread has much more than its share.
bool is_balanced(int64_t extent, int64_t rows, int threads) {
  const int64_t busiest = ceil_div(ceil_div(extent, rows), threads) * rows;
  return rows < extent && 4 * busiest * threads <= 5 * extent;
}

/// The share of the extent in a tile, or 0 if the region is better not tiled.
int64_t choose_rows(const Footprint& footprint, int64_t extent, int threads) {
  const auto budget = static_cast<double>(tile_bytes());
  const bool in_cache = footprint.resident <= static_cast<double>(max_resident_bytes());
  const bool saves_memory =
      footprint.accumulated == 0 && footprint.local >= kWorthRereading * footprint.resident;
  if (!in_cache && !saves_memory) return 0;
  if (footprint.streamed < budget / 2) return 0;
  // With next to nothing to keep in cache, each kernel knows best how to stream its own operands.
  if (footprint.reused < footprint.streamed / 16) return 0;
  const int64_t least_rows = in_cache ? kRowMultiple / 2 : kRowMultiple;
  const int64_t least =
      footprint.product_rows > 0 ? ceil_div(least_rows, footprint.product_rows) : 1;
  const double tile = std::max(budget, kBytesPerAccumulated * footprint.accumulated);
  const double fitting = static_cast<double>(extent) * std::min(tile / footprint.streamed, 1.0);
  const int64_t wanted = std::max(static_cast<int64_t>(fitting), 2 * least - 1);

  // Every thread gets the same number of tiles, of nearly the same size.
  const int64_t tiles = round_up(ceil_div(extent, wanted), threads);
  int64_t rows = ceil_div(extent, tiles);
  if (tiles >= 4 * kTasksPerThread * threads && rows >= kRowMultiple) {
    rows -= rows % kRowMultiple;
  }
  return rows >= least && is_balanced(extent, rows, threads) ? rows : 0;
}

/// The same for a region of columns, whose tile is a piece of every row.
int64_t choose_columns(const Footprint& footprint, DimSpan domain, int threads) {
  const auto budget = static_cast<double>(tile_bytes());
  if (footprint.streamed < budget || footprint.reused < footprint.streamed / 16) return 0;
  const int64_t extent = domain[1];
  const int64_t inner = std::max<int64_t>(element_count(domain.subspan(2)), 1);
  const double column_bytes = footprint.streamed / static_cast<double>(extent);
  const int64_t least = ceil_div(kLeastPiece, inner);
  const int64_t wanted = std::max(static_cast<int64_t>(budget / column_bytes), 2 * least - 1);
  if (static_cast<double>(wanted) * column_bytes > kMostColumnBudgets * budget) return 0;
  const int64_t tiles = round_up(ceil_div(extent, wanted), threads);
  const int64_t columns = round_up(ceil_div(extent, tiles), ceil_div(kWholeVectors, inner));
  return columns >= least && is_balanced(extent, columns, threads) ? columns : 0;
}

bool is_loop(const Plan& plan, uint32_t step) {
  return is_control(plan.graph.op(plan.steps[step].root));
}

/// The same for a region with loops. Its tiles are the loops' own, cut finer until they fit a
/// core's cache. If the loops need more rows than that, then the shared cache, or as near to it as
/// may be.
int64_t choose_loop_rows(const Plan& plan, const Binding& binding, const Region& region,
                         const Footprint& footprint, int threads) {
  const int64_t extent = binding.list(region.extent)[0];
  int64_t least = 1;
  int64_t most = extent;
  for (uint32_t at = region.begin; at < region.end; ++at) {
    if (!is_loop(plan, at)) continue;
    const BoundControl& loop = binding.control(plan.graph.param(plan.steps[at].root, 0));
    if (loop.least_rows == 0) return 0;
    least = std::max(least, loop.least_rows);
    most = std::min(most, loop.rows);
  }
  const auto rows_in = [&](int64_t bytes) {
    const double share = static_cast<double>(bytes) / (footprint.local + 1);
    return static_cast<int64_t>(static_cast<double>(extent) * std::min(share, 1.0));
  };
  const int64_t near = rows_in(machine().l2_bytes);
  const int64_t fitting = 2 * near >= least ? near : rows_in(machine().l3_bytes / threads);
  const int64_t tiles = ceil_div(extent, std::min(std::max(fitting, least), most));
  const int64_t rows = ceil_div(extent, round_up(tiles, threads));
  return rows < extent ? rows : 0;
}

/// The most parts into which the first axes of all of a region's stacks divide.
int64_t common_first_size(const Plan& plan, const Binding& binding, const Region& region) {
  int64_t common = 0;
  for (uint32_t at = region.begin; at < region.end; ++at) {
    for (const Operand& operand : plan.all_operands(plan.steps[at])) {
      if (operand.role == TileRole::Sliced)
        common = std::gcd(common, binding.view(operand.node).shape[0]);
    }
  }
  return common;
}

/// Tiles of one matrix each, or less. Nothing if the matrices are too small to repay the steps.
std::optional<Tiling> tile_matrices(const Footprint& footprint, int64_t matrices, int64_t extent,
                                    int threads) {
  const double each = footprint.streamed / static_cast<double>(matrices);
  if (each < kLeastMatrixBytes) return std::nullopt;
  // Every tile packs its right operands, so a tile is cut short only when it must be.
  const double local = footprint.local / static_cast<double>(matrices);
  auto cuts = static_cast<int64_t>(local / static_cast<double>(machine().l2_bytes)) + 1;
  if (matrices < kTasksPerThread * threads)
    cuts = round_up(cuts, threads / std::gcd<int64_t>(matrices, threads));
  cuts = std::min(cuts, ceil_div(extent, 2 * kRowMultiple));
  const int64_t rows = ceil_div(extent, cuts);
  const int64_t tiles = matrices * ceil_div(extent, rows);
  if (tiles < threads) return std::nullopt;
  return Tiling{extent, rows, tiles, tiles, threads, matrices};
}

/// The region's first product with the same whole right operand and type as step `at`.
uint32_t first_product_with(const Plan& plan, const Region& region, uint32_t at) {
  const Graph& graph = plan.graph;
  const NodeId product = plan.steps[at].root;
  const auto shares = [&](const Step& step) {
    return graph.op(step.root) == Op::Matmul && graph[step.root].dtype == graph[product].dtype &&
           plan.inputs(step)[1].role == TileRole::Whole &&
           graph.operand(step.root, 1) == graph.operand(product, 1);
  };
  uint32_t first = region.begin;
  while (first < at && !shares(plan.steps[first])) ++first;
  return first;
}

/// Runs the steps of a region on one tile after another, for one task.
class TileRunner {
 public:
  TileRunner(const Frame& frame, const Region& region, const Tiling& tiling, int64_t task,
             int worker)
      : frame_(frame),
        region_(region),
        tiling_(tiling),
        task_(task),
        worker_(worker),
        scratch_(frame.arena + tiling.offset + tiling.packed_bytes +
                 tiling.tasks * tiling.task_bytes + worker * tiling.worker_bytes) {}

  void run() {
    const int64_t first = tiling_.tiles * task_ / tiling_.tasks;
    const int64_t end = tiling_.tiles * (task_ + 1) / tiling_.tasks;
    const int64_t cuts = ceil_div(tiling_.extent, tiling_.rows);
    for (int64_t tile = first; tile < end; ++tile) {
      poll_interrupt();
      if (tiling_.matrices > 0) tile_.move_to_matrix(tile / cuts);
      tile_.move_to(tile % cuts * tiling_.rows, tiling_.rows);
      for (uint32_t at = region_.begin; at < region_.end; ++at) {
        const Step& step = frame_.plan.steps[at];
        if (is_loop(frame_.plan, at)) {
          run_loop_tile(frame_, step, tile_.whole_operands(step),
                        {tile, task_, tile == first, worker_});
        } else {
          run_step(at, tile == first);
        }
        if (events::Sink* sink = events::sink()) sink->ran_tile(frame_, at);
      }
    }
  }

  /// Where `task` accumulates the last output of a step. The first uses the output itself.
  static View accumulator(const Frame& frame, const Region& region, const Tiling& tiling,
                          uint32_t step, int64_t task) {
    View view = frame.view(frame.plan.outputs(frame.plan.steps[step]).back());
    if (task == 0) return view;
    view.base = frame.arena + tiling.offset + tiling.packed_bytes + task * tiling.task_bytes +
                tiling.steps[step - region.begin].accumulator;
    return view;
  }

 private:
  void run_step(uint32_t at, bool first_tile) {
    const Step& step = frame_.plan.steps[at];
    const Tiling::StepOffsets& offsets = tiling_.steps[at - region_.begin];
    const auto [domain, views] = tile_.narrow(step);
    if (offsets.packed >= 0) {
      const std::byte* packed = frame_.arena + tiling_.offset + offsets.packed;
      return frame_.plan.backend->matmul_packed(views[0], views[1], packed, views[2]);
    }
    if (offsets.accumulator < 0) return frame_.compute(step, domain, views);
    const View total = accumulator(frame_, region_, tiling_, at, task_);
    views.back().base = first_tile ? total.base : scratch_ + tiling_.partial_offset;
    first_tile ? frame_.compute(step, domain, views)
               : frame_.accumulate(step, domain, views, total);
  }

  const Frame& frame_;
  const Region& region_;
  const Tiling& tiling_;
  int64_t task_;
  int worker_;
  std::byte* scratch_;
  Tile tile_{frame_, tiling_.extent, scratch_};
};

}  // namespace

Footprint measure(const Plan& plan, const Binding& binding, const Region& region, int64_t extent) {
  Footprint footprint;
  SmallVector<StorageId, 32> counted;
  const auto is_new = [&](const Operand& operand) {
    const StorageId storage = plan.storage_of[operand.node];
    if (std::ranges::find(counted, storage) != counted.end()) return false;
    counted.push_back(storage);
    return true;
  };
  for (uint32_t at = region.begin; at < region.end; ++at) {
    const Step& step = plan.steps[at];
    const bool product = plan.graph.op(step.root) == Op::Matmul;
    for (const Operand& operand : plan.all_operands(step)) {
      const View& view = binding.view(operand.node);
      if (operand.role != TileRole::Sliced) {
        const bool accumulated = operand.role == TileRole::Accumulated;
        if (accumulated) footprint.accumulated += distinct_bytes(view);
        if ((product || accumulated) && is_new(operand)) footprint.resident += distinct_bytes(view);
        continue;
      }
      if (product && view.rank() == 2) {
        const int64_t rows = view.shape[operand.tile_axis] / extent;
        if (footprint.product_rows == 0 || rows < footprint.product_rows) {
          footprint.product_rows = rows;
        }
      }
      if (operand.is_position ||
          (view.strides[operand.tile_axis] == 0 && view.shape[operand.tile_axis] > 1))
        continue;
      const bool fresh = is_new(operand);
      (fresh ? footprint.streamed : footprint.reused) += distinct_bytes(view);
      if (fresh && plan.storages[plan.storage_of[operand.node]].kind == Storage::Kind::TileLocal)
        footprint.local += distinct_bytes(view);
    }
  }
  return footprint;
}

int64_t max_resident_bytes() { return machine().l2_bytes / 2; }

std::optional<Tiling> choose_tiling(const Plan& plan, const Binding& binding, const Region& region,
                                    int threads) {
  const DimSpan extents = binding.list(region.extent);
  const bool of_stacks = extents.size() > 1;
  if (element_count(extents) < 2) return std::nullopt;
  const int64_t extent = of_stacks ? common_first_size(plan, binding, region) : extents[0];
  const Footprint footprint = measure(plan, binding, region, extent);
  if (of_stacks && (extent < kTasksPerThread * threads ||
                    footprint.streamed > static_cast<double>(extent * tile_bytes()))) {
    std::optional<Tiling> tiling = tile_matrices(footprint, extents[0], extents[1], threads);
    if (tiling) tiling->steps.resize(region.end - region.begin);
    return tiling;
  }
  const bool has_loops = std::ranges::any_of(std::views::iota(region.begin, region.end),
                                             [&](uint32_t at) { return is_loop(plan, at); });
  const DimSpan domain = binding.list(plan.steps[region.begin].domain);
  const int64_t rows = has_loops ? choose_loop_rows(plan, binding, region, footprint, threads)
                       : region.by_columns ? choose_columns(footprint, domain, threads)
                                           : choose_rows(footprint, extent, threads);
  if (rows == 0) return std::nullopt;

  Tiling tiling{extent, rows, ceil_div(extent, rows), 0, threads};
  for (uint32_t at = region.begin; at < region.end; ++at) {
    const Step& step = plan.steps[at];
    const Operand& last = plan.outputs(step).back();
    Tiling::StepOffsets& offsets = tiling.steps.emplace_back();
    if (is_loop(plan, at)) continue;
    if (last.role == TileRole::Accumulated) {
      const int64_t bytes = round_up(bytes_of(binding.view(last.node)), kAlignment);
      offsets.accumulator = tiling.task_bytes;
      tiling.task_bytes += bytes;
      tiling.worker_bytes = std::max(tiling.worker_bytes, bytes);
    } else if (plan.graph.op(step.root) == Op::Matmul && plan.graph.rank(step.root) == 2 &&
               step.weight == kNone) {
      const uint32_t first = first_product_with(plan, region, at);
      if (first < at) {
        offsets.packed = tiling.steps[first - region.begin].packed;
        continue;
      }
      const int64_t bytes = plan.backend->packed_bytes(binding.view(plan.inputs(step)[1].node),
                                                       plan.graph[step.root].dtype);
      if (bytes > 0) offsets.packed = tiling.packed_bytes;
      tiling.packed_bytes += round_up(bytes, kAlignment);
    }
  }
  // The tasks' sums are combined by one thread, so there should be little of them.
  const double room = std::min<double>(kMaxAccumulatorBytes, footprint.streamed / 16);
  const int64_t fit = static_cast<int64_t>(room) / std::max<int64_t>(tiling.task_bytes, 1);
  const int64_t affordable = fit - fit % threads;
  const int64_t wanted = std::max(kTasksPerThread * threads, tiling.tiles / kMaxTilesPerTask);
  tiling.tasks = std::min(tiling.tiles, std::max<int64_t>(threads, std::min(wanted, affordable)));
  if (tiling.task_bytes == 0) tiling.tasks = tiling.tiles;
  if (has_loops) tiling.tasks = std::min(tiling.tiles, 4 * kTasksPerThread * threads);
  return tiling;
}

void run_tiled(const Frame& frame, const Region& region, const Tiling& tiling) {
  int64_t last_packed = -1;
  for (uint32_t at = region.begin; at < region.end; ++at) {
    if (is_loop(frame.plan, at)) begin_loop(frame, frame.plan.steps[at]);
    const int64_t packed = tiling.steps[at - region.begin].packed;
    if (packed <= last_packed) continue;
    last_packed = packed;
    const Step& step = frame.plan.steps[at];
    frame.plan.backend->pack(frame.view(frame.plan.inputs(step)[1]),
                             frame.plan.graph[step.root].dtype,
                             frame.arena + tiling.offset + packed);
  }
  parallel_for(tiling.tasks, tiling.workers, [&](int64_t task, int worker) {
    TileRunner(frame, region, tiling, task, worker).run();
  });
  for (uint32_t at = region.begin; at < region.end; ++at) {
    const Step& step = frame.plan.steps[at];
    if (is_loop(frame.plan, at)) end_loop(frame, step);
    if (tiling.steps[at - region.begin].accumulator < 0) continue;
    const View total = TileRunner::accumulator(frame, region, tiling, at, 0);
    for (int64_t task = 1; task < tiling.tasks; ++task)
      frame.combine(step, TileRunner::accumulator(frame, region, tiling, at, task), total);
  }
}

}  // namespace steppe
