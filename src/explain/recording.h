#pragma once

#include <compare>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/events.h"
#include "steppe/explain/report.h"

// What a profile gathers. Its size depends on the program's text, and not on how long that runs.
namespace steppe::profiling {

/// What sets some work apart from the rest of its line's.
enum class Mark : uint8_t {
  None,
  /// It only moves a large array.
  Copy,
  /// It makes an array far larger than its operands, by broadcasting them against each other.
  Outer,
  /// A product with a large matrix that is one-hot or nearly all zeros.
  Sparse,
  /// It converts float32 to float64.
  Widening,
  /// Its arithmetic and traffic are unknown.
  Uncounted,
  /// An exchange between ranks.
  Collective,
};

/// Whose limits apply.
enum class Unit : uint8_t { Cpu, Gpu, TensorCores };

struct WorkKey {
  SourceId source = 0;
  /// Lasts as long as the recording.
  std::string_view operation;
  Mark mark = Mark::None;
  bool wide = false;
  Unit unit = Unit::Cpu;
  /// Whether it is a GPU's, and needs the host to take part.
  bool hosted = false;

  auto operator<=>(const WorkKey&) const = default;
};

struct Work {
  double runs = 0;
  double seconds = 0;
  double flops = 0;
  /// Those of them that take a series to compute, such as `exp`.
  double series = 0;
  /// Those that might come from a cache, and those that cannot.
  double cache_bytes = 0;
  double memory_bytes = 0;
  /// In its largest run.
  int64_t elements = 0;
  /// For marked work, the shapes in one run.
  std::string shapes = {};

  void add(const Work& other);
};

struct Tally {
  int64_t count = 0;
  double seconds = 0;

  void add(double more) {
    ++count;
    seconds += more;
  }
  void add(const Tally& other) {
    count += other.count;
    seconds += other.seconds;
  }
};

/// Compiles of one kind that one line caused.
struct Compiles {
  Tally tally;
  /// Of the longest.
  std::string function;
  std::string reason;
  double longest = 0;
  bool of_several_functions = false;
  bool is_foreign = false;
};

/// A Python loop that a trace holds a copy of for each step.
struct Unrolled {
  int64_t steps = 0;
  int64_t nodes = 0;
  double seconds = 0;
};

/// The long stays outside the engine that ended at one line.
struct Absence {
  Tally tally;
  /// The lines that were seen running meanwhile: in how many of the stays, and for how long.
  std::map<SourceId, Tally> samples;
};

/// Set in a sample's line if that had called the array library's own Python, such as an optimizer.
inline constexpr SourceId kInLibrary = kBackward;
/// Stands for the line in a sample that was taken during an import.
inline constexpr SourceId kImporting = kInLibrary;

struct Moment {
  std::string_view name;
  std::string_view category;
  SourceId source;
  double start;
  double seconds;
};

/// A line that holds memory, and whether that is for a call of a compiled function.
using Owner = std::pair<SourceId, bool>;

struct Recording {
  double seconds = 0;
  /// Imports are still counted as outside.
  Report::Split split;
  std::map<WorkKey, Work> work;
  /// Each of these is by line. Glue is the short stays outside the engine, on the way to that line.
  std::map<SourceId, double> glue;
  std::map<SourceId, Absence> absences;
  /// With their glue.
  std::map<SourceId, Tally> tiny_operations;
  std::map<SourceId, Tally> reads;
  std::map<SourceId, Unrolled> unrolled;
  std::map<std::pair<SourceId, events::Repeat>, Compiles> compiles;
  /// The findings of front ends, by line and cause.
  std::map<std::pair<SourceId, std::string>, Report::Finding> notes;

  /// For how long the thread was ready to run and had no core, and how many threads were about.
  double waiting = 0;
  int64_t process_threads = 0;

  int64_t peak_bytes = 0;
  std::map<Owner, int64_t> holders;
  std::vector<Moment> timeline;

  bool used_own_gpu = false;
  /// Another library's, whose work cannot be timed.
  bool used_device = false;
  /// Why collectives on the GPU went through the host, if they did.
  std::string interconnect_obstacle;
  /// A library that has compiled code which the profile cannot see into: `torch.compile` or `jax`.
  std::string library;
  /// Whether another library has run eager operations, and the names of its work.
  bool has_foreign_operations = false;
  std::set<std::string, std::less<>> names;

  /// Whether time outside the engine may in truth be a wait for work that the profile cannot see.
  bool is_partial() const { return used_device || hides_operations(); }
  bool hides_operations() const { return !library.empty(); }
};

/// The time outside the engine on each line, other than glue, with the stays it was seen in.
std::map<SourceId, Tally> outside_by_line(const Recording& recording);

/// The findings that are worth 5% of `seconds`, largest first. Their locations have no text.
std::vector<Report::Finding> find_causes(const Recording& recording, const MachineLimits& machine,
                                         double seconds);

Report summarize(const Recording& recording, const MachineLimits& machine);

Report::Location location_of(SourceId source);

}  // namespace steppe::profiling
