#pragma once

#include <atomic>
#include <chrono>
#include <mutex>
#include <unordered_map>

#include "explain/recording.h"
#include "runtime/accelerator.h"
#include "steppe/explain/profile.h"

namespace steppe {

class Binding;

/// Turns one thread's events into a `Recording`. Only `sample` may be called from another thread.
class Profile::Recorder final : public events::Sink {
 public:
  Recorder();
  ~Recorder() override;

  void begin(events::Activity activity) override;
  void end() override;
  void ran(const Frame& frame, uint32_t begin, uint32_t end) override;
  void ran_tile(const Frame& frame, uint32_t step) override;
  void ran_eagerly(Op op, std::span<const int64_t> params, const View* inputs, size_t count,
                   const View& output) override;
  /// The GPU is about to be given a plan's steps or an eager operation.
  void used_device() override;
  void compiled(const events::Compile& compile) override;
  void allocated(const void* block, int64_t bytes) override;
  void freed(const void* block) override;

  /// The host's line that is running, which stands for the last `seconds`.
  void sample(SourceId source, double seconds);
  /// A front end's finding. Those of one line and cause add up, and keep the first one's words.
  void note(SourceId source, const Report::Finding& finding);

  /// Another library has just done some work, and then taken `overhead` seconds to say so.
  void add_foreign(events::Activity activity, profiling::WorkKey key, profiling::Work work,
                   double overhead);
  void used_foreign_device() { recording_.used_device = true; }
  void set_library(std::string_view name) { recording_.library = name; }

  const profiling::Recording& finish();

 private:
  struct Open {
    events::Activity activity;
    SourceId source;
    double start;
    /// Its time so far that no step, operation or inner span has taken.
    double unclaimed = 0;
    /// Whether it is, or is part of, an eager operation.
    bool eager = false;
    bool on_device = false;
    /// For the timeline: the primitive, if it is an eager one.
    std::string_view operation = {};
  };
  struct StepTimes {
    double seconds = 0;
    double runs = 0;
    bool sparse = false;
  };
  struct PlanTimes {
    const Plan* plan = nullptr;
    bool is_body = false;
    std::vector<StepTimes> steps;
  };

  /// The GPU's time up to a mark, which these steps share.
  struct DeviceLap {
    std::span<StepTimes> steps = {};
    /// For the timeline, unless it is empty.
    std::string_view name = {};
    SourceId source = 0;
  };

  double now() const;
  /// The time since the last call.
  double lap();
  /// Gives that time to the innermost span.
  void settle();
  /// Gives the time up to `until` to the host, on its way to `next`.
  void come_back(SourceId next, double until);
  void close(const Open& span, double seconds);
  bool takes_steps() const;
  PlanTimes& times_of(const Plan& plan, const Binding& binding);
  void count_tiled_loop(const Frame& frame, uint32_t step, double seconds);
  void flush_plans(const Open& span);
  void add_work(profiling::WorkKey key, const profiling::Work& work);
  void add_moment(const profiling::Moment& moment);

  // These are in `device.cpp`.
  void mark_device(const DeviceLap& lap);
  /// Waits for the marks, gives their laps to their steps, and returns the last.
  double read_device();
  void ran_on_device(const Frame& frame, uint32_t step);
  /// Takes the GPU's time out of the innermost span's.
  void await_device_steps();
  void ran_eagerly_on_device(Op op, DimSpan params, Views inputs, View output);

  profiling::Recording recording_;
  std::chrono::steady_clock::time_point start_;
  double mark_ = 0;
  double waiting_before_;
  std::vector<Open> open_;
  /// Spans that are part of the innermost one: a loop's bodies, or anything in an opaque span.
  int merged_ = 0;
  double last_glue_ = 0;
  double shortest_moment_ = 0;

  /// For the plans that are running, until their outermost steps end.
  std::unordered_map<const Binding*, PlanTimes> plans_;
  std::pair<const Binding*, PlanTimes*> latest_plan_ = {};

  std::unique_ptr<Accelerator::Stopwatch> stopwatch_;
  std::vector<DeviceLap> device_laps_;
  /// The plan whose step last ran on the GPU, until the outermost steps end.
  const Binding* last_on_device_ = nullptr;

  std::unordered_map<const void*, std::pair<profiling::Owner, int64_t>> blocks_;
  std::map<profiling::Owner, int64_t> live_;

  std::atomic<bool> outside_ = true;
  std::atomic<bool> has_samples_ = false;
  std::mutex samples_mutex_;
  std::map<SourceId, double> samples_;
};

}  // namespace steppe
