#include "runtime/steps.h"

#include <algorithm>

#include "base/events.h"
#include "base/host.h"
#include "runtime/collectives.h"
#include "runtime/control.h"
#include "runtime/device_collectives.h"
#include "runtime/effects.h"
#include "runtime/placement.h"
#include "runtime/tiles.h"

namespace steppe {
namespace {

// Even the smallest steps take a few microseconds in this number, which hides the poll.
constexpr uint32_t kStepsPerPoll = 32;

void run_effect_step(const Frame& frame, const Step& step, ViewList views) {
  const std::span<View> inputs(views.data(), step.input_count);
  const Accelerator* accelerator = frame.plan.backend->accelerator();
  if (const Node node = frame.plan.graph[step.root]; node.op == Op::Collective) {
    const DimSpan params = frame.binding.list(node.params);
    return accelerator != nullptr
               ? distributed::run_collective(*accelerator, params, inputs, views.back())
               : distributed::run_collective(params, inputs, views.back());
  }
  std::vector<Memory> copies;
  if (accelerator != nullptr) {
    accelerator->check_indices();
    copies = download_views(*accelerator, inputs);
  }
  run_effect(frame.plan.graph, step.root, inputs);
}

void run_step(const Frame& frame, const Step& step) {
  const ViewList views = views_of(frame, frame.plan.all_operands(step));
  const Op op = frame.plan.graph.op(step.root);
  if (is_effect(op)) return run_effect_step(frame, step, views);
  if (is_control(op)) return run_control(frame, step, views);
  frame.compute(step, frame.binding.list(step.domain), views);
}

}  // namespace

ViewList views_of(const Frame& frame, std::span<const Operand> operands) {
  ViewList views;
  for (const Operand& operand : operands) views.push_back(frame.view(operand));
  return views;
}

void run_steps(const Frame& frame, uint32_t begin, uint32_t end) {
  const events::Span span(events::Activity::Steps);
  const std::vector<Region>& regions = frame.plan.regions;
  auto next = std::ranges::lower_bound(regions, begin, {}, &Region::begin);
  for (uint32_t at = begin; at < end;) {
    if (next != regions.end() && next->begin == at) {
      const auto region = next++;
      if (const auto& tiling = frame.binding.tiling(region - regions.begin())) {
        run_tiled(frame, *region, *tiling);
        if (events::Sink* sink = events::sink()) sink->ran(frame, at, region->end);
        at = region->end;
        continue;
      }
    }
    run_step(frame, frame.plan.steps[at]);
    if (events::Sink* sink = events::sink()) sink->ran(frame, at, at + 1);
    if (++at % kStepsPerPoll == 0) poll_interrupt();
  }
}

}  // namespace steppe
