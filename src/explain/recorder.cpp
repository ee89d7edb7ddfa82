// The recorder reads one clock, on the thread that it watches, and gives each lap of it to whatever
// has just ended. So the parts add up to the whole, and the pool's workers are never disturbed.
// That thread takes its share of a region's tiles, which shows how the region's time divides among
// its steps. Arithmetic and traffic come from shapes, once a call has ended.

#include "explain/recorder.h"

#include <algorithm>

#include "base/allocator.h"
#include "base/place.h"
#include "explain/device.h"
#include "explain/limits.h"
#include "explain/work.h"
#include "runtime/control.h"
#include "runtime/device_collectives.h"

namespace steppe {
namespace {

using events::Activity;
using profiling::Mark;
using profiling::Work;
using profiling::WorkKey;

// A Python statement between two operations takes a microsecond or so, and a call of a module ten.
constexpr double kLongestGlue = 50e-6;
// An eager operation that is this quick is mostly its fixed cost.
constexpr double kTinyOperation = 10e-6;
// So is another library's on this many elements, unless it is slow for some other reason.
constexpr int64_t kTinyArray = 1 << 10;
constexpr double kLongestTiny = 1e-3;
// About 3 MB. When the timeline is full, its shorter half goes.
constexpr size_t kMaxMoments = 50'000;
// Only code generated without end has more lines; its further work goes to the unknown line.
constexpr size_t kMaxEntries = 100'000;

template <class Value>
Value& entry_for(std::map<SourceId, Value>& entries, SourceId source) {
  return entries[entries.size() < kMaxEntries || entries.contains(source) ? source : 0];
}

std::string_view name_of(Activity activity) {
  constexpr std::string_view kNames[] = {"call",      "eager", "steps", "tracing",
                                         "compiling", "read",  "other"};
  return kNames[static_cast<int>(activity)];
}

double& share_of(Report::Split& split, Activity activity) {
  if (activity == Activity::Tracing) return split.tracing;
  return activity == Activity::Compiling ? split.compiling : split.running;
}

/// The share of a gated loop's rows and steps that are live.
double live_share(const View& gate) {
  int64_t live = 0;
  for (int64_t step = 0; step < gate.shape[0]; ++step) {
    for (int64_t row = 0; row < gate.shape[1]; ++row)
      live += gate.bytes()[step * gate.strides[0] + row * gate.strides[1]] != std::byte{0} ? 1 : 0;
  }
  return static_cast<double>(live) / static_cast<double>(std::max<int64_t>(gate.size(), 1));
}

/// Shares `seconds` among steps as their times so far are shared.
template <class Steps>
void spread(double seconds, Steps steps) {
  double total = 0;
  for (const auto& step : steps) total += step.seconds;
  for (auto& step : steps)
    step.seconds += seconds * (total > 0 ? step.seconds / total : 1.0 / std::ssize(steps));
}

}  // namespace

Profile::Recorder::Recorder() : waiting_before_(profiling::seconds_without_core()) {
  recording_.peak_bytes = memory_use().live_bytes;
  start_ = std::chrono::steady_clock::now();
}

Profile::Recorder::~Recorder() = default;

double Profile::Recorder::now() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
}

double Profile::Recorder::lap() {
  const double last = std::exchange(mark_, now());
  return mark_ - last;
}

void Profile::Recorder::settle() { open_.back().unclaimed += lap(); }

void Profile::Recorder::come_back(SourceId next, double until) {
  const double seconds = until - mark_;
  std::map<SourceId, double> samples;
  if (has_samples_.exchange(false)) {
    const std::lock_guard lock(samples_mutex_);
    samples.swap(samples_);
  }
  recording_.split.outside += seconds;
  last_glue_ = seconds <= kLongestGlue ? seconds : 0;
  if (seconds <= kLongestGlue) {
    entry_for(recording_.glue, next) += seconds;
  } else {
    profiling::Absence& absence = entry_for(recording_.absences, next);
    absence.tally.add(seconds);
    for (const auto& [source, weight] : samples) entry_for(absence.samples, source).add(weight);
    const auto most = std::ranges::max_element(samples, {}, [](const auto& s) { return s.second; });
    const SourceId seen = most != samples.end() ? most->first : next & ~kBackward;
    const bool importing = most != samples.end() && seen == profiling::kImporting;
    add_moment({importing ? "importing" : "outside", "outside", seen & ~profiling::kInLibrary,
                mark_, seconds});
  }
  mark_ = until;
}

void Profile::Recorder::begin(Activity activity) {
  const Open* outer = open_.empty() ? nullptr : &open_.back();
  if (outer != nullptr &&
      (merged_ > 0 || outer->activity == Activity::Opaque || outer->activity == Activity::Reading ||
       (outer->activity == Activity::Steps && activity == Activity::Steps))) {
    ++merged_;
    return;
  }
  const bool in_eager = outer != nullptr && outer->eager;
  const bool asks = outer == nullptr || outer->activity == Activity::Tracing;
  const double entered = now();
  // Asking the host may run its code, and so come back here.
  const SourceId source = asks ? current_source() : outer->source;
  if (open_.empty()) {
    outside_.store(false, std::memory_order_relaxed);
    come_back(source, std::max(entered, mark_));
    recording_.split.profiling += lap();
  } else {
    settle();
  }
  open_.push_back({activity, source, mark_, 0, in_eager || activity == Activity::Eager});
}

void Profile::Recorder::end() {
  if (merged_ > 0) {
    --merged_;
    return;
  }
  if (open_.empty()) return;
  if (last_on_device_ != nullptr && takes_steps()) await_device_steps();
  settle();
  const Open span = open_.back();
  open_.pop_back();
  if (span.activity == Activity::Steps) flush_plans(span);
  close(span, mark_ - span.start);
  const double overhead = lap();
  recording_.split.profiling += overhead;
  // Whether an operation is tiny does not depend on what it costs to record.
  if (!open_.empty() && open_.back().eager) open_.back().start += overhead;
  if (open_.empty()) outside_.store(true, std::memory_order_relaxed);
}

void Profile::Recorder::close(const Open& span, double seconds) {
  const Activity activity = span.activity;
  if (activity == Activity::Tracing || activity == Activity::Compiling) {
    share_of(recording_.split, activity) += span.unclaimed;
  } else {
    add_work({span.source, activity == Activity::Steps ? "call" : name_of(activity),
              activity == Activity::Opaque ? Mark::Uncounted : Mark::None},
             {.seconds = span.unclaimed});
  }
  if (open_.empty() && activity == Activity::Reading) {
    entry_for(recording_.reads, span.source).add(seconds + last_glue_);
  }
  if (open_.empty() && activity == Activity::Eager && seconds < kTinyOperation) {
    entry_for(recording_.tiny_operations, span.source).add(seconds + last_glue_);
  }
  const bool is_detail = activity == Activity::Steps || (!open_.empty() && open_.back().eager);
  const std::string_view name = span.operation.empty() ? name_of(activity) : span.operation;
  if (!is_detail) add_moment({name, "engine", span.source, span.start, seconds});
}

bool Profile::Recorder::takes_steps() const {
  return !open_.empty() && open_.back().activity == Activity::Steps;
}

Profile::Recorder::PlanTimes& Profile::Recorder::times_of(const Plan& plan,
                                                          const Binding& binding) {
  if (latest_plan_.first != &binding) {
    PlanTimes& times = plans_[&binding];
    if (times.plan == nullptr) times = {&plan, true, std::vector<StepTimes>(plan.steps.size())};
    latest_plan_ = {&binding, &times};
  }
  return *latest_plan_.second;
}

void Profile::Recorder::ran_tile(const Frame& frame, uint32_t step) {
  if (!takes_steps()) return;
  StepTimes& times = times_of(frame.plan, frame.binding).steps[step];
  if (frame.plan.backend->accelerator() == nullptr) {
    times.seconds += lap();
  } else {
    ++times.runs;
    mark_device({.steps = {&times, 1}});
  }
}

void Profile::Recorder::ran(const Frame& frame, uint32_t begin, uint32_t end) {
  if (!takes_steps()) return;
  if (frame.plan.backend->accelerator() != nullptr) return ran_on_device(frame, begin);
  const Plan& plan = frame.plan;
  const double seconds = lap();
  PlanTimes& times = times_of(plan, frame.binding);
  const auto steps = std::span(times.steps).subspan(begin, end - begin);
  const Node first = plan.graph[plan.steps[begin].root];
  double rest = seconds;
  bool has_control = false;
  for (uint32_t at = end; at-- > begin;) {
    const NodeId root = plan.steps[at].root;
    has_control |= is_control(plan.graph.op(root));
    if (plan.graph.op(root) == Op::Scan &&
        frame.binding.control(plan.graph.param(root, 0)).rows > 0)
      count_tiled_loop(frame, at, std::exchange(rest, 0));
  }
  spread(rest, steps);
  for (uint32_t at = begin; at < end; ++at) {
    const Step& step = plan.steps[at];
    if (times.steps[at].runs++ > 0 || plan.graph.op(step.root) != Op::Matmul) continue;
    times.steps[at].sparse = std::ranges::any_of(plan.inputs(step), [&](const Operand& operand) {
      // What the plan made may be gone by now, or never have been stored whole.
      return plan.storages[plan.storage_of[operand.node]].kind == Storage::Kind::Input
                 ? profiling::is_nearly_empty(frame.view(operand))
                 : profiling::is_one_hot(plan.graph, frame.binding, operand.node);
    });
  }
  if (merged_ > 0) return;
  times.is_body = false;
  if (open_.back().eager) return;
  double whole = has_control ? mark_ - open_.back().start : 0;
  if (!has_control) {
    for (const StepTimes& step : steps) whole += step.seconds;
  }
  const std::string_view name = end - begin > 1 ? "tiled region" : name_of(first.op);
  add_moment({name, "step", first.source, mark_ - whole, whole});
  open_.back().start = mark_;
}

void Profile::Recorder::count_tiled_loop(const Frame& frame, uint32_t step, double seconds) {
  const Plan& plan = frame.plan;
  const NodeId root = plan.steps[step].root;
  const int index = plan.graph.param(root, 0);
  const BoundControl& bound = frame.binding.control(index);
  auto runs = static_cast<double>(bound.length);
  if (bound.skips_rows) {
    runs *= live_share(frame.view(plan.inputs(plan.steps[step])[plan.graph.control(root).carries]));
  }
  PlanTimes& body = times_of(plan.bodies[index][0], *bound.bodies[0]);
  for (StepTimes& times : body.steps) times.runs += runs;
  spread(seconds, std::span(body.steps));
}

void Profile::Recorder::flush_plans(const Open& span) {
  std::vector<profiling::Part> parts;
  for (const auto& [binding, times] : plans_) {
    const Plan& plan = *times.plan;
    const profiling::StepPlace place{plan, *binding,
                                     !times.is_body && profiling::outgrows_cache(plan, *binding)};
    for (size_t at = 0; at < times.steps.size(); ++at) {
      const StepTimes& step = times.steps[at];
      if (step.runs == 0 && step.seconds == 0) continue;
      parts.clear();
      profiling::measure_step(place, plan.steps[at], parts);
      for (auto& [key, work] : parts) {
        // The library's own plans have the lines of whoever called them first.
        if (span.eager || key.source == 0) key.source = span.source;
        if (step.sparse) key.mark = Mark::Sparse;
        if (plan.backend->accelerator() != nullptr)
          profiling::place_on_gpu(key, plan, plan.steps[at]);
        work.seconds *= step.seconds;
        for (double* count :
             {&work.runs, &work.flops, &work.series, &work.cache_bytes, &work.memory_bytes})
          *count *= step.runs;
        add_work(key, work);
      }
    }
  }
  plans_.clear();
  latest_plan_ = {};
}

void Profile::Recorder::ran_eagerly(Op op, std::span<const int64_t> params, const View* inputs,
                                    size_t count, const View& output) {
  if (merged_ > 0 || open_.empty()) return;
  settle();
  Open& span = open_.back();
  if (span.activity == Activity::Eager) span.operation = name_of(op);
  if (span.on_device || op == Op::Transfer)
    return ran_eagerly_on_device(op, params, {inputs, count}, output);
  const bool in_place = count > 0 && inputs[0].base == output.base;
  auto [key, work] = profiling::measure_operation(op, params, {inputs, count}, output, in_place);
  key.source = span.source;
  work.seconds = std::exchange(span.unclaimed, 0);
  add_work(key, work);
  const double overhead = lap();
  recording_.split.profiling += overhead;
  span.start += overhead;
}

void Profile::Recorder::add_work(WorkKey key, const Work& work) {
  if (work.runs == 0 && work.seconds == 0) return;
  if (recording_.work.size() >= kMaxEntries && !recording_.work.contains(key)) key.source = 0;
  recording_.work[key].add(work);
  Report::Split& split = recording_.split;
  (key.mark == Mark::Collective ? split.communicating : split.running) += work.seconds;
}

void Profile::Recorder::add_moment(const profiling::Moment& moment) {
  std::vector<profiling::Moment>& timeline = recording_.timeline;
  if (moment.seconds < shortest_moment_) return;
  timeline.push_back(moment);
  if (timeline.size() < kMaxMoments) return;
  const auto middle = timeline.begin() + kMaxMoments / 2;
  std::ranges::nth_element(timeline, middle, std::greater<>(), &profiling::Moment::seconds);
  shortest_moment_ = middle->seconds;
  timeline.erase(middle, timeline.end());
}

void Profile::Recorder::compiled(const events::Compile& compile) {
  const SourceId call = recording_.compiles.size() < kMaxEntries ? line_of(compile.call) : 0;
  profiling::Compiles& compiles = recording_.compiles[{call, compile.repeat}];
  compiles.of_several_functions |=
      compiles.tally.count > 0 && compiles.function != compile.function;
  compiles.is_foreign = compile.plan == nullptr;
  compiles.tally.add(compile.seconds);
  if (compile.seconds >= compiles.longest) {
    compiles.function = compile.function;
    compiles.reason = compile.reason;
    compiles.longest = compile.seconds;
  }
  if (compile.plan == nullptr || compile.repeat != events::Repeat::No || open_.empty()) return;
  settle();
  if (const auto found = profiling::find_unrolled_loop(compile.plan->graph)) {
    profiling::Unrolled& loop = entry_for(recording_.unrolled, line_of(found->first));
    loop = {found->second.steps, found->second.nodes,
            loop.seconds + found->second.seconds * compile.seconds};
  }
  recording_.split.profiling += lap();
}

void Profile::Recorder::allocated(const void* block, int64_t bytes) {
  const bool asks = open_.empty() || open_.back().activity == Activity::Tracing;
  const SourceId source = asks ? current_source() : open_.back().source;
  const profiling::Owner owner{source, !asks && !open_.back().eager};
  freed(block);  // Another thread may have freed the last block at this address.
  if (blocks_.size() < kMaxEntries) {
    blocks_[block] = {owner, bytes};
    live_[owner] += bytes;
  }
  const int64_t live = memory_use().live_bytes;
  if (live <= recording_.peak_bytes) return;
  recording_.peak_bytes = live;
  recording_.holders = live_;
}

void Profile::Recorder::freed(const void* block) {
  const auto found = blocks_.find(block);
  if (found == blocks_.end()) return;
  const auto [owner, bytes] = found->second;
  live_[owner] -= bytes;
  if (live_[owner] == 0) live_.erase(owner);
  blocks_.erase(found);
}

void Profile::Recorder::sample(SourceId source, double seconds) {
  if (!outside_.load(std::memory_order_relaxed)) return;
  const std::lock_guard lock(samples_mutex_);
  entry_for(samples_, source) += seconds;
  has_samples_ = true;
}

void Profile::Recorder::note(SourceId source, const Report::Finding& finding) {
  if (recording_.notes.size() >= kMaxEntries) source = 0;
  const auto [known, fresh] = recording_.notes.try_emplace({source, finding.cause}, finding);
  if (!fresh) known->second.seconds += finding.seconds;
}

void Profile::Recorder::add_foreign(Activity activity, WorkKey key, Work work, double overhead) {
  if (!open_.empty()) return;
  // Some of its time may have been spent in the engine, or reported already.
  const double until = now();
  const double taken = std::min(work.seconds + overhead, until - mark_);
  work.seconds = std::min(work.seconds, taken);
  come_back(key.source, until - taken);
  key.operation = *recording_.names.emplace(key.operation).first;
  add_moment({key.operation, "engine", key.source, mark_, work.seconds});
  if (activity != Activity::Eager) {
    share_of(recording_.split, activity) += work.seconds;
  } else {
    add_work(key, work);
    recording_.has_foreign_operations = true;
    // Its time is what is left of a far longer one, so its size is the better guide.
    if (key.mark != Mark::Uncounted && work.elements <= kTinyArray && work.seconds < kLongestTiny)
      entry_for(recording_.tiny_operations, key.source).add(work.seconds + last_glue_);
  }
  recording_.split.profiling += lap() - work.seconds;
}

const profiling::Recording& Profile::Recorder::finish() {
  merged_ = 0;
  while (!open_.empty()) end();
  come_back(line_of(current_source()), now());
  recording_.seconds = mark_;
  recording_.interconnect_obstacle = distributed::interconnect_obstacle();
  recording_.waiting = profiling::seconds_without_core() - waiting_before_;
  recording_.process_threads = profiling::process_threads();
  return recording_;
}

}  // namespace steppe
