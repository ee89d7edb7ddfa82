// The rules that turn a recording into findings. Each predicts the time that its remedy saves.

#include <fmt/format.h>

#include <algorithm>

#include "base/place.h"
#include "explain/device.h"
#include "explain/recording.h"
#include "explain/words.h"

namespace steppe::profiling {
namespace {

using events::Repeat;
using Finding = Report::Finding;

constexpr double kLeastShare = 0.05;
// In a shorter profile, one miss of the cache or the scheduler is 5%.
constexpr double kLeastSeconds = 1e-3;
// What happens less often is setting up, and is no finding unless it takes a second.
constexpr int64_t kHabit = 5;
// A line that loses less than this is seen in too few samples to be named.
constexpr double kLeastAbsence = 0.05;
// A process loses its core for this long to its libraries' starting threads, on any machine.
constexpr double kLeastWait = 0.2;
// An element of a product or a factorisation costs more FLOPs than this, and one of a formula
// fewer.
constexpr double kMostFormula = 64;
// A formula uses one primitive this often at most on what one broadcast made.
constexpr double kMostUses = 4;
// A wide layer's result may be this many times its input. Larger arrays have another origin.
constexpr int64_t kMostGrowth = 1024;

/// Weights by line, of which the largest is named.
class Blame {
 public:
  void add(SourceId source, double weight) { lines_[line_of(source)] += weight; }
  SourceId worst() const {
    const auto most =
        std::ranges::max_element(lines_, {}, [](const auto& line) { return line.second; });
    return most == lines_.end() ? 0 : most->first;
  }

 private:
  std::map<SourceId, double> lines_;
};

class Rules {
 public:
  Rules(const Recording& recording, const MachineLimits& machine)
      : recording_(recording), machine_(machine) {}

  std::vector<Finding> apply(double seconds) && {
    repeated_compiles();
    unrolled_loops();
    tiny_operations(seconds);
    accidental_float64();
    marked_work();
    std::ranges::move(host_trips(recording_), std::back_inserter(found_));
    // Some of the wait was during imports.
    if (recording_.seconds > 0) waiting(recording_.waiting * seconds / recording_.seconds);
    if (!recording_.is_partial()) {
      reads();
      outside();
    }
    for (const auto& [key, note] : recording_.notes)
      add(note.cause, key.first, note.seconds, note.evidence, note.remedy);
    return std::move(found_);
  }

 private:
  void add(std::string cause, SourceId source, double seconds, std::string evidence,
           std::string remedy) {
    found_.push_back(
        {std::move(cause), location_of(source), seconds, std::move(evidence), std::move(remedy)});
  }

  void repeated_compiles() {
    for (const auto& [key, compiles] : recording_.compiles) {
      const auto& [count, seconds] = compiles.tally;
      const std::string times = count == 1 ? "once more" : fmt::format("{} more times", count);
      const std::string what =
          fmt::format("{} {} compiled {}", compiles.function,
                      compiles.of_several_functions ? "and others were" : "was", times);
      if (key.second == Repeat::Guard) {
        add("recompile", key.first, seconds, fmt::format("{}: {}.", what, compiles.reason),
            compiles.is_foreign
                ? "Keep that the same on every call: pad changing sizes to a few fixed ones, and "
                  "pass changing numbers as arrays."
                : "Keep that the same on every call, or let it reach the arithmetic as an "
                  "argument, with no int(), float(), len() or branch on it.");
      } else if (key.second == Repeat::Anew) {
        add("compiled_anew", key.first, seconds, what + ", as a new function each time.",
            "Define the function and call jit on it once, outside the loop, and pass what changes "
            "as arguments.");
      }
    }
  }

  void unrolled_loops() {
    for (const auto& [source, loop] : recording_.unrolled) {
      add("unrolled_loop", source, loop.seconds,
          fmt::format("A loop over this line was traced step by step, about {} times, into a plan "
                      "of {} operations.",
                      loop.steps, loop.nodes),
          "Write the loop with scan, which traces and compiles one step.");
    }
  }

  void tiny_operations(double whole) {
    Blame blame;
    Tally all;
    for (const auto& [source, tally] : recording_.tiny_operations) {
      blame.add(source, static_cast<double>(tally.count));
      all.add(tally);
    }
    if (all.count < 100 * kHabit) return;
    add("eager_overhead", blame.worst(), std::min(all.seconds, whole),
        fmt::format("{} tiny operations ran one at a time, at {} each; this line ran the most.",
                    all.count, duration_text(all.seconds / static_cast<double>(all.count))),
        recording_.has_foreign_operations
            ? "Work on whole tensors or larger batches rather than loop over parts, or compile."
            : "Put the step under jit, with scan for a loop inside it.");
  }

  void accidental_float64() {
    const std::pair<const WorkKey, Work>* cause = nullptr;
    for (const auto& entry : recording_.work) {
      const auto& [key, work] = entry;
      if (key.mark != Mark::Widening || (key.source & kBackward) != 0) continue;
      // Lines are numbered as they first run, and the first to widen passes it on to the rest.
      if (cause == nullptr || work.elements > 8 * cause->second.elements) cause = &entry;
    }
    if (cause == nullptr) return;
    double seconds = 0;
    for (const auto& [key, work] : recording_.work) {
      if (key.wide && work.elements <= kMostGrowth * cause->second.elements)
        seconds += work.seconds;
    }
    add("float64", cause->first.source, seconds / 2,
        fmt::format("float32 becomes float64 here, and {} goes on float64, which is half as fast.",
                    duration_text(seconds)),
        "Convert the float64 operand to float32 where it is made. NumPy's default is float64.");
  }

  /// Forward and backward.
  double marked_seconds(SourceId line, Mark mark) const {
    double seconds = 0;
    for (const auto& [key, work] : recording_.work) {
      if (key.mark == mark && line_of(key.source) == line) seconds += work.seconds;
    }
    return seconds;
  }

  /// The time of formulas on what a broadcast made. They are known only by their size, so the
  /// broadcasts of one size share them, and get no more runs than they could have fed.
  double seconds_following(const Work& broadcast) const {
    const int64_t elements = broadcast.elements;
    double made = 0;
    for (const auto& [key, work] : recording_.work) {
      const bool forward = (key.source & kBackward) == 0;
      if (key.mark == Mark::Outer && forward && work.elements == elements) made += work.runs;
    }
    double seconds = 0;
    for (const auto& [key, work] : recording_.work) {
      if (key.mark != Mark::Outer && work.elements == elements &&
          work.flops <= kMostFormula * work.runs * static_cast<double>(elements)) {
        seconds += work.seconds * broadcast.runs / std::max(made, work.runs / kMostUses);
      }
    }
    return seconds;
  }

  void marked_work() {
    std::map<std::pair<SourceId, Mark>, Work> marked;
    for (const auto& [key, work] : recording_.work) {
      const bool forward = (key.source & kBackward) == 0;
      if (key.mark != Mark::None && forward) marked[{line_of(key.source), key.mark}].add(work);
    }
    for (const auto& [key, work] : marked) {
      const auto [line, mark] = key;
      if (mark == Mark::Outer) {
        add("broadcast", line, marked_seconds(line, mark) + seconds_following(work),
            fmt::format("Broadcasting takes {}.", work.shapes),
            "If the elements should pair up, give both one shape, as with x[:, 0]. If all pairs "
            "are meant, use a matrix product.");
      } else if (mark == Mark::Sparse) {
        add("sparse_matrix", line, marked_seconds(line, mark),
            fmt::format("A product takes {}, and a matrix is one-hot or, by a sample, 95% zeros.",
                        work.shapes),
            "Keep the positions of its entries instead, and use segment_sum or indexing.");
      } else if (mark == Mark::Copy && work.runs >= kHabit) {
        add("copy", line, work.seconds,
            fmt::format("{:.0f} copies moved {}; the largest took {}.", work.runs,
                        amount_text((work.cache_bytes + work.memory_bytes) / 2, "B"), work.shapes),
            "Copy once: convert before the loop, or collect the pieces and join them after it. "
            "Under jit or scan, an update with .at[] is made in place.");
      }
    }
  }

  void reads() {
    for (const auto& [source, tally] : recording_.reads) {
      if (tally.count < kHabit) continue;
      add("value_read", source, tally.seconds,
          fmt::format("An array's values were read out {} times, at {} each.", tally.count,
                      duration_text(tally.seconds / static_cast<double>(tally.count))),
          "Keep the arrays, and read them after the loop or on every hundredth step.");
    }
  }

  void outside() {
    for (const auto& [source, tally] : outside_by_line(recording_)) {
      const bool is_habit = tally.count >= kHabit;
      if ((source & kInLibrary) != 0 || tally.seconds < (is_habit ? kLeastAbsence : 1)) continue;
      add("outside_engine", source, tally.seconds,
          fmt::format("This thread ran no array operation for {} while it was on this line, or on "
                      "its way here.",
                      duration_text(tally.seconds)),
          is_habit
              ? "Do this work once before the loop, or ahead of time in another thread or process."
              : "Write this work as operations on arrays, or keep its result in a file. If it is a "
                "wait for another thread or process, profile that one.");
    }
  }

  void waiting(double seconds) {
    if (seconds < kLeastWait) return;
    // The wait falls on each line by its time, whatever that was spent on.
    Blame blame;
    for (const auto& [key, work] : recording_.work) blame.add(key.source, work.seconds);
    for (const auto& [key, compiles] : recording_.compiles)
      blame.add(key.first, compiles.tally.seconds);
    for (const auto& [source, tally] : outside_by_line(recording_)) {
      if (line_of(source) != 0) blame.add(source, tally.seconds);
    }
    const bool throttled = machine_.quota && *machine_.quota <= machine_.cores;
    add("waiting_for_cpu", blame.worst(), seconds,
        fmt::format(
            "The program was ready to run, and had no core, for {}; this line took longest. "
            "It has {} threads, busy or idle, and {} {} cores.",
            duration_text(seconds), recording_.process_threads,
            throttled ? "its container's quota is" : "may use", machine_.cores),
        "Run no more busy threads and processes than cores: look for other programs with top, "
        "and see STEPPE_NUM_THREADS and OMP_NUM_THREADS.");
  }

  const Recording& recording_;
  const MachineLimits& machine_;
  std::vector<Finding> found_;
};

}  // namespace

std::map<SourceId, Tally> outside_by_line(const Recording& recording) {
  std::map<SourceId, Tally> lines;
  for (const auto& [next, absence] : recording.absences) {
    double sampled = 0;
    for (const auto& [source, seen] : absence.samples) sampled += seen.seconds;
    if (sampled <= 0) {
      lines[line_of(next)].add(absence.tally);
      continue;
    }
    for (const auto& [source, seen] : absence.samples)
      lines[source].add({seen.count, absence.tally.seconds * seen.seconds / sampled});
  }
  return lines;
}

std::vector<Finding> find_causes(const Recording& recording, const MachineLimits& machine,
                                 double seconds) {
  std::vector<Finding> findings = Rules(recording, machine).apply(seconds);
  const double least = std::max(kLeastShare * seconds, kLeastSeconds);
  std::erase_if(findings, [&](const Finding& finding) { return !(finding.seconds >= least); });
  std::ranges::stable_sort(findings, std::greater<>(), &Finding::seconds);
  return findings;
}

}  // namespace steppe::profiling
