#include <algorithm>

#include "base/machine.h"
#include "runtime/control.h"
#include "runtime/tiles.h"

namespace steppe {
namespace {

// A product on fewer rows spends more time loading its weights than multiplying.
constexpr int64_t kLeastRows = 4;
// On this many, weights may come from the shared cache at little cost.
constexpr int64_t kAmpleRows = 48;
// Each has sums of its own, which take memory.
constexpr int64_t kMaxTilesPerThread = 16;
// What a step of a body should touch, to hide the cost of starting it.
constexpr double kLeastStepBytes = 1 << 14;
// Some microseconds of work: less is not worth waking a thread for.
constexpr double kLeastTiledBytes = 1 << 18;

/// Sets the tiles of a loop whose body is one region, if tiling pays at these sizes.
void choose_tiles(const Plan& body, int threads, BoundControl& bound) {
  const Binding& binding = *bound.bodies[0];
  const int64_t extent = binding.list(body.loop_tile->extent)[0];
  if (extent < kLeastRows * threads) return;
  const Region whole{0, static_cast<uint32_t>(body.steps.size()), body.loop_tile->extent};
  const Footprint footprint = measure(body, binding, whole, extent);
  const auto cache = static_cast<double>(machine().l2_bytes);
  if (footprint.streamed * static_cast<double>(bound.length) < kLeastTiledBytes) return;
  // Every tile reads all the weights, where untiled products would share them out.
  if (footprint.resident > cache && extent < 2 * kAmpleRows * threads) return;

  const int64_t most = std::clamp<int64_t>(extent / threads / kAmpleRows, 1, kMaxTilesPerThread);
  const double fitting = footprint.streamed / threads / cache;
  const int64_t each = std::min(most, static_cast<int64_t>(fitting) + 1);
  bound.extent = extent;
  bound.rows = ceil_div(extent, each * threads);
  bound.tasks = ceil_div(extent, bound.rows);
  bound.workers = threads;
  const bool in_cache = footprint.resident <= static_cast<double>(max_resident_bytes());
  const double share = kLeastStepBytes * static_cast<double>(whole.end) / footprint.streamed;
  bound.least_rows = std::max(in_cache ? kAmpleRows * 3 / 4 : kAmpleRows,
                              static_cast<int64_t>(share * static_cast<double>(extent)));
}

/// A loop that skips rows and is not worth tiling becomes a single tile, whose steps are still free
/// to use the threads.
void plan_skipping(const Plan& body, BoundControl& bound) {
  const int64_t extent = bound.bodies[0]->list(body.loop_tile->extent)[0];
  bound.skips_rows = extent > 0;
  if (bound.rows == 0) bound.rows = bound.extent = extent;
}

/// Packs the constant right operands of products once, for all steps.
void plan_packing(const Plan& body, const Control& control, BoundControl& bound) {
  if (control.op == Op::Scan && bound.length < 2) return;
  for (const Step& step : body.steps) {
    int64_t bytes = 0;
    if (body.graph.op(step.root) == Op::Matmul && body.graph.rank(step.root) == 2) {
      const Operand& right = body.inputs(step)[1];
      const Storage& storage = body.storages[body.storage_of[right.node]];
      if (storage.kind == Storage::Kind::Input && storage.index >= control.first_constant() &&
          right.role == TileRole::Whole) {
        bytes = body.backend->packed_bytes(bound.bodies[0]->view(right.node),
                                           body.graph[step.root].dtype);
      }
    }
    bound.packed.push_back(bytes > 0 ? bound.packed_bytes : -1);
    bound.packed_bytes += round_up(bytes, kAlignment);
  }
}

void plan_slots(const Plan& body, const Control& control, BoundControl& bound) {
  for (uint32_t i = 0; i < control.results; ++i) {
    const NodeId output = body.graph.outputs[i];
    const View& view = bound.bodies[0]->view(output);
    BoundControl::Result& result =
        bound.results.emplace_back(BoundControl::Result{byte_count(view.shape, view.dtype)});
    const auto take = [&](int64_t& used) {
      return std::exchange(used, used + round_up(result.bytes, kAlignment));
    };
    // Every tile computes a y that is not cut, and all but the first throw theirs away.
    const bool shared_y = bound.rows > 0 && body.loop_tile->output_roles[i] == TileRole::Whole;
    if (!control.is_stacked(i) || shared_y) result.slot = take(bound.worker_bytes);
    if (i >= control.first_sum()) result.total = take(bound.task_bytes);
    if (i >= control.carries) continue;
    const bool in_place = body.storages[body.storage_of[output]].donor == i;
    result.spare = in_place ? result.slot : take(bound.worker_bytes);
  }
}

}  // namespace

std::unique_ptr<BoundControl> bind_control(const Plan& plan, const Binding& binding,
                                           const Step& step, std::span<const int64_t> sizes,
                                           int threads) {
  const Control& control = plan.graph.control(step.root);
  const std::vector<Plan>& bodies = plan.bodies[plan.graph.param(step.root, 0)];
  auto bound = std::make_unique<BoundControl>();
  bound->length = binding.list(plan.graph[step.root].params)[1];

  auto operands = plan.inputs(step).subspan(control.op == Op::Cond ? 1 : 0);
  for (const Plan& body : bodies) {
    std::vector<DimSpan> strides;
    for (uint32_t i = 0; i < body.graph.inputs.size(); ++i) {
      // A carry is laid out as its result is.
      const NodeId like = (i < control.carries ? plan.outputs(step)[i] : operands[i]).node;
      const bool sequence = i >= control.carries && i < control.first_constant();
      strides.push_back(binding.view(like).strides.subspan(sequence ? 1 : 0));
    }
    operands = operands.subspan(strides.size());
    bound->bodies.push_back(std::make_unique<Binding>(body, sizes, strides, threads));
    bound->worker_bytes = std::max(bound->worker_bytes, bound->bodies.back()->arena_bytes());
  }
  if (control.op == Op::Cond) return bound;
  if (bodies[0].loop_tile) choose_tiles(bodies[0], threads, *bound);
  if (bodies[0].loop_tile && bodies[0].loop_tile->only_live_rows) plan_skipping(bodies[0], *bound);
  plan_packing(bodies[0], control, *bound);
  plan_slots(bodies[0], control, *bound);
  return bound;
}

}  // namespace steppe
