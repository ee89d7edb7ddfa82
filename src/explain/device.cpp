// A GPU runs behind the host, so its steps are timed by its own clock: the recorder queues a mark
// after each, and waits for them when the call ends. What is left of the call's time is launching.

#include "explain/device.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/place.h"
#include "explain/recorder.h"
#include "explain/words.h"
#include "explain/work.h"
#include "runtime/control.h"
#include "runtime/device_collectives.h"

namespace steppe {
namespace profiling {
namespace {

// Each takes one of the driver's events until it is read.
constexpr size_t kMaxMarks = 4096;
constexpr size_t kMostTrips = 10;
constexpr std::string_view kCopyToHost = "copy";
constexpr std::string_view kCheck = "check of values";

void place_primitive(WorkKey& key, Op op, std::span<const DType> operands) {
  const bool halves = (op == Op::Matmul || op == Op::Convolve) && is_half(operands[0]) &&
                      operands[0] == operands[1] && !key.wide;
  key.unit = halves ? Unit::TensorCores : Unit::Gpu;
  key.hosted = op == Op::Collective
                   ? !distributed::interconnect_obstacle().empty()
                   : is_effect(op) || op == Op::Transfer || op == Op::Cond || op == Op::While;
  if (op == Op::Transfer) key.operation = kCopyToHost;
}

std::string remedy_for_trip(std::string_view operation, const std::string& obstacle) {
  if (operation == name_of(Op::Collective)) return fmt::format("NCCL is not used: {}.", obstacle);
  if (operation == kCopyToHost)
    return "Keep the array on the GPU, or copy it less often. Samplers always run on the CPU.";
  if (operation == name_of(Op::Cond)) return "If both branches are cheap, use where.";
  if (operation == name_of(Op::While)) return "If the steps can be bounded, use scan.";
  if (operation == kCheck) return "The call waits there, so that it can raise.";
  return "Print and check values only while debugging, or on some steps.";
}

}  // namespace

void place_on_gpu(WorkKey& key, const Plan& plan, const Step& step) {
  SmallVector<DType, 8> types;
  for (const Operand& input : plan.inputs(step)) types.push_back(plan.graph[input.node].dtype);
  const Op op = plan.graph.op(step.root);
  if (op == Op::Check) key.operation = kCheck;
  place_primitive(key, op, types);
}

std::vector<Report::Finding> host_trips(const Recording& recording) {
  std::map<std::pair<SourceId, std::string_view>, Work> trips;
  for (const auto& [key, work] : recording.work) {
    if (key.hosted) trips[{line_of(key.source), key.operation}].add(work);
  }
  std::vector<Report::Finding> findings;
  for (const auto& [key, work] : trips) {
    const Report::Location where = location_of(key.first);
    const std::string times = work.runs == 1 ? "once" : fmt::format("{:.0f} times", work.runs);
    findings.push_back({"through_host", where, work.seconds,
                        fmt::format("The {} at {} went through the host {}, for {}.", key.second,
                                    location_text(where), times, duration_text(work.seconds)),
                        remedy_for_trip(key.second, recording.interconnect_obstacle)});
  }
  std::ranges::stable_sort(findings, std::greater<>(), &Report::Finding::seconds);
  return findings;
}

std::vector<std::string> gpu_caveats(const Recording& recording) {
  if (!recording.used_own_gpu) return {};
  std::vector<std::string> caveats = {
      "To be timed, the GPU's steps were launched one by one and each call waited for them. With "
      "no profile, graphs save launches and the host works ahead. The lines of a scan that ran as "
      "one kernel share its time equally."};
  const std::vector<Report::Finding> trips = host_trips(recording);
  for (size_t i = 0; i < std::min(trips.size(), kMostTrips); ++i)
    caveats.push_back(trips[i].evidence + ' ' + trips[i].remedy);
  if (trips.size() > kMostTrips)
    caveats.push_back(fmt::format("So did {} more operations.", trips.size() - kMostTrips));
  return caveats;
}

}  // namespace profiling

void Profile::Recorder::used_device() {
  recording_.used_own_gpu = true;
  if (merged_ == 0 && !open_.empty()) open_.back().on_device = true;
  if (!stopwatch_) stopwatch_ = started_accelerator()->stopwatch();
  mark_device({});
}

void Profile::Recorder::mark_device(const DeviceLap& lap) {
  stopwatch_->mark();
  device_laps_.push_back(lap);
  if (device_laps_.size() >= profiling::kMaxMarks) read_device();
}

double Profile::Recorder::read_device() {
  const std::vector<double> seconds = stopwatch_->laps();
  double end = now();
  for (size_t i = seconds.size(); i-- > 0;) {
    const DeviceLap& lap = device_laps_[i];
    for (StepTimes& step : lap.steps) step.seconds += seconds[i] / std::ssize(lap.steps);
    end -= seconds[i];
    if (!lap.name.empty())
      add_moment({lap.name, "gpu", lap.source, std::max(end, 0.0), seconds[i]});
  }
  device_laps_.clear();
  return seconds.empty() ? 0 : seconds.back();
}

void Profile::Recorder::ran_on_device(const Frame& frame, uint32_t step) {
  const Plan& plan = frame.plan;
  const NodeId root = plan.steps[step].root;
  PlanTimes& times = times_of(plan, frame.binding);
  times.is_body = merged_ > 0;
  // These count by their waits, which `ran_tile` has heard of.
  const bool waits = plan.graph.op(root) == Op::Cond || plan.graph.op(root) == Op::While;
  if (!waits && times.steps[step].runs++ == 0 && plan.graph.op(root) == Op::Matmul) {
    times.steps[step].sparse =
        std::ranges::any_of(plan.inputs(plan.steps[step]), [&](const Operand& operand) {
          return profiling::is_one_hot(plan.graph, frame.binding, operand.node);
        });
  }
  std::span<StepTimes> owners(&times.steps[step], 1);
  if (plan.graph.op(root) == Op::Scan) {
    const int index = plan.graph.param(root, 0);
    const BoundControl& bound = frame.binding.control(index);
    // If its body's steps were not heard from, it ran as one kernel.
    if (bound.length > 0 && last_on_device_ != &*bound.bodies[0]) {
      owners = times_of(plan.bodies[index][0], *bound.bodies[0]).steps;
      for (StepTimes& inner : owners) inner.runs += static_cast<double>(bound.length);
    }
  }
  last_on_device_ = &frame.binding;
  const bool is_detail = merged_ > 0 || open_.back().eager;
  mark_device({owners, is_detail ? "" : name_of(plan.graph.op(root)), plan.graph[root].source});
}

void Profile::Recorder::await_device_steps() {
  read_device();
  settle();
  last_on_device_ = nullptr;
  double busy = 0;
  for (const auto& [binding, times] : plans_) {
    for (const StepTimes& step : times.steps) busy += step.seconds;
  }
  // The device's clock ran on while a kernel was being built.
  double& whole = open_.back().unclaimed;
  const double scale = busy > whole ? whole / busy : 1;
  for (auto& [binding, times] : plans_) {
    for (StepTimes& step : times.steps) step.seconds *= scale;
  }
  whole = std::max(whole - busy, 0.0);
}

void Profile::Recorder::ran_eagerly_on_device(Op op, DimSpan params, Views inputs, View output) {
  recording_.used_own_gpu = true;
  Open& span = open_.back();
  // With no profile the host would work ahead, so an operation costs the slower of the two.
  double seconds = std::exchange(span.unclaimed, 0);
  double waited = 0;
  if (op != Op::Transfer) {
    mark_device({});
    const double busy = read_device();
    waited = lap();
    const double longer = std::clamp(busy - seconds, 0.0, waited);
    seconds += longer;
    waited -= longer;
  }
  const bool in_place = !inputs.empty() && inputs[0].base == output.base;
  ViewList outlines;
  SmallVector<DType, 4> types;
  for (View view : inputs) {
    view.base = nullptr;
    outlines.push_back(view);
    types.push_back(view.dtype);
  }
  auto [key, work] = profiling::measure_operation(op, params, outlines, output, in_place);
  key.source = span.source;
  work.seconds = seconds;
  profiling::place_primitive(key, op, types);
  if (key.hosted) work.cache_bytes = work.memory_bytes = 0;
  add_work(key, work);
  const double overhead = waited + lap();
  recording_.split.profiling += overhead;
  span.start += overhead;
}

}  // namespace steppe
