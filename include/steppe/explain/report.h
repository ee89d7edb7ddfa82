#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace steppe {

/// What this machine can do at best, on the threads in use.
struct MachineLimits {
  std::string instruction_set;
  int threads = 0;
  /// The cores that the process may use, and its container's quota of them, rounded up.
  int cores = 0;
  std::optional<int64_t> quota;
  int64_t memory_bytes = 0;
  /// In float32 operations a second. For float64 it is half.
  double peak_flops = 0;
  /// Bytes read and written a second, of arrays that fit in the cores' own caches and of others.
  double cache_bandwidth = 0;
  double memory_bandwidth = 0;

  struct Gpu {
    std::string name;
    int64_t memory_bytes = 0;
    /// Those of large products in float32, in float64, and in a half type on tensor cores.
    double peak_flops = 0;
    double peak_float64_flops = 0;
    double peak_half_flops = 0;
    double memory_bandwidth = 0;
  };
  /// If this process has used one. Its rates are measured once in a process.
  std::optional<Gpu> gpu = {};
  /// Whether other work held the cores while the CPU's rates were measured, so that they are low.
  bool was_busy = false;

  std::string text() const;
};

/// The best rates seen on this machine, which are kept in the cache folder. They are measured, in
/// about half a second, if there are none or if `measure` is set.
MachineLimits machine_limits(bool measure = false);

/// Where a stretch of a program spent its time, and why. All times are in seconds.
struct Report {
  struct Location {
    /// Empty if it is unknown.
    std::string file;
    int line = 0;
    /// That line of the file, if it can be read.
    std::string text;
  };

  struct Finding {
    /// `recompile`, `compiled_anew`, `unrolled_loop`, `eager_overhead`, `float64`, `broadcast`,
    /// `sparse_matrix`, `copy`, `value_read`, `outside_engine`, `waiting_for_cpu`, `through_host`,
    /// or a front end's own.
    std::string cause;
    Location where;
    /// What the remedy is expected to save.
    double seconds = 0;
    std::string evidence;
    std::string remedy;
  };

  struct Cost {
    double forward = 0;
    double backward = 0;
    /// The least that the machine needs for the forward and backward work.
    double least = 0;
    double flops = 0;
    double bytes = 0;
    /// The part of the time whose work is unknown, and so adds nothing to `least`.
    double uncounted = 0;

    double running() const { return forward + backward; }
  };

  struct Line {
    Location where;
    Cost cost;
    /// Spent on this line in the host language or in other libraries.
    double outside = 0;
    /// Spent tracing and compiling the functions that this line calls.
    double compiling = 0;
    /// The one that took longest.
    std::string operation;

    double seconds() const { return cost.running() + outside + compiling; }
  };

  /// A module's cost includes its children's.
  struct Module {
    std::string name;
    Cost cost;
  };

  struct Holder {
    Location where;
    std::string what;
    int64_t bytes = 0;
  };

  struct Event {
    std::string name;
    std::string category;
    std::string where;
    double start = 0;
    double seconds = 0;
  };

  /// These add up to `seconds`.
  struct Split {
    double importing = 0;
    double outside = 0;
    double tracing = 0;
    double compiling = 0;
    double running = 0;
    /// In collectives: moving data between ranks, or waiting for one.
    double communicating = 0;
    /// The profile's own work.
    double profiling = 0;
  };

  std::string verdict;
  double seconds = 0;
  Split split;
  Cost total;
  int64_t compiles = 0;
  /// What the profile could not see.
  std::vector<std::string> caveats;
  /// Each of these lists has the largest first.
  std::vector<Finding> findings;
  std::vector<Line> lines;
  std::vector<Module> modules;
  /// The most that arrays of 64 KiB or more took at once, and who had made them.
  int64_t peak_bytes = 0;
  std::vector<Holder> holders;
  /// The longest events, in order of time.
  std::vector<Event> timeline;
  MachineLimits machine;

  /// The time that the program itself took: without imports and the profile's own work.
  double own_seconds() const { return seconds - split.importing - split.profiling; }

  /// For a terminal.
  std::string text() const;
  /// All but the timeline.
  std::string json() const;
  /// The timeline, in the JSON format that Perfetto opens.
  std::string trace() const;
  /// One page that needs no other file, with a roofline plot and the annotated source.
  std::string html() const;
};

}  // namespace steppe
