// From a recording to a report: costs by line and by module, and the verdict.

#include <fmt/format.h>

#include <algorithm>

#include "base/place.h"
#include "explain/device.h"
#include "explain/recording.h"
#include "explain/words.h"

namespace steppe::profiling {
namespace {

// Tuned libraries reach a third to a half of the peak on whole models: their products reach 70 to
// 90%, and the rest is further from its limit.
constexpr double kExpectedShare = 0.3;
// The shortest series that is exact in float32, with its reduction, takes ten multiply-adds.
constexpr double kFlopsInSeries = 20;
// In less time than this, cold caches and sleeping threads decide the speed.
constexpr double kShortestToJudge = 1e-3;

void add_cost(Report::Cost& cost, const WorkKey& key, const Work& work,
              const MachineLimits& machine) {
  const double effort = work.flops + (kFlopsInSeries - 1) * work.series;
  const double arithmetic = effort / machine.peak_flops * (key.wide ? 2 : 1);
  const double traffic =
      work.cache_bytes / machine.cache_bandwidth + work.memory_bytes / machine.memory_bandwidth;
  ((key.source & kBackward) != 0 ? cost.backward : cost.forward) += work.seconds;
  double least = std::max(arithmetic, traffic);
  if (key.unit != Unit::Cpu) least = machine.gpu ? least_seconds_on(*machine.gpu, key, work) : 0;
  cost.least += std::min(least, work.seconds);
  if (key.mark == Mark::Uncounted || key.mark == Mark::Collective) cost.uncounted += work.seconds;
  cost.flops += work.flops;
  cost.bytes += work.cache_bytes + work.memory_bytes;
}

void add_lines(Report& report, const Recording& recording) {
  std::map<SourceId, Report::Line> lines;
  std::map<std::pair<SourceId, std::string_view>, double> operations;
  for (const auto& [key, work] : recording.work) {
    const SourceId line = line_of(key.source);
    add_cost(lines[line].cost, key, work, report.machine);
    add_cost(report.total, key, work, report.machine);
    operations[{line, key.operation}] += work.seconds;
  }
  for (const auto& [key, seconds] : operations) {
    std::string& longest = lines[key.first].operation;
    if (longest.empty() || seconds > operations.at({key.first, longest})) longest = key.second;
  }
  for (const auto& [source, seconds] : recording.glue) lines[line_of(source)].outside += seconds;
  for (const auto& [source, tally] : outside_by_line(recording)) {
    (source == kImporting ? report.split.importing : lines[line_of(source)].outside) +=
        tally.seconds;
  }
  report.split.outside = std::max(report.split.outside - report.split.importing, 0.0);
  for (const auto& [key, compiles] : recording.compiles) {
    lines[key.first].compiling += compiles.tally.seconds;
    report.compiles += compiles.tally.count;
  }
  for (auto& [source, line] : lines) {
    line.where = location_of(source);
    report.lines.push_back(std::move(line));
  }
  std::ranges::stable_sort(report.lines, std::greater<>(), &Report::Line::seconds);
}

void add_modules(Report& report, const Recording& recording) {
  std::map<std::string_view, Report::Cost> modules;
  for (const auto& [key, work] : recording.work) {
    for (std::string_view name = place_of(key.source).module; !name.empty();) {
      add_cost(modules[name], key, work, report.machine);
      const size_t dot = name.rfind('.');
      name = name.substr(0, dot == std::string_view::npos ? 0 : dot);
    }
  }
  for (const auto& [name, cost] : modules) report.modules.push_back({std::string(name), cost});
  std::ranges::stable_sort(report.modules, std::greater<>(),
                           [](const Report::Module& module) { return module.cost.running(); });
}

void add_holders(Report& report, const Recording& recording) {
  std::map<Owner, int64_t> holders;
  int64_t unknown = report.peak_bytes = recording.peak_bytes;
  for (const auto& [owner, bytes] : recording.holders) {
    holders[{line_of(owner.first), owner.second}] += bytes;
    unknown -= bytes;
  }
  for (const auto& [owner, bytes] : holders) {
    report.holders.push_back(
        {location_of(owner.first),
         owner.second ? "the call's intermediate values and results" : "arrays made here", bytes});
  }
  if (unknown > 0) report.holders.push_back({{}, "arrays made earlier or elsewhere", unknown});
  std::ranges::stable_sort(report.holders, std::greater<>(), &Report::Holder::bytes);
}

void add_timeline(Report& report, const Recording& recording) {
  std::map<SourceId, std::string> places;
  for (const Moment& moment : recording.timeline) {
    const auto [place, fresh] = places.try_emplace(moment.source);
    if (fresh && line_of(moment.source) != 0) place->second = describe_source(moment.source);
    report.timeline.push_back({std::string(moment.name), std::string(moment.category),
                               place->second, moment.start, moment.seconds});
  }
  // Of two that start together, the longer holds the other.
  std::ranges::sort(report.timeline, {}, [](const Report::Event& event) {
    return std::pair(event.start, -event.seconds);
  });
}

void add_source_text(Report& report) {
  std::map<std::string, std::vector<std::string>> files;
  const auto fill = [&](Report::Location& where) {
    const auto [file, fresh] = files.try_emplace(where.file);
    if (fresh) file->second = read_lines(where.file);
    if (where.line < 1 || where.line > std::ssize(file->second)) return;
    const std::string& text = file->second[where.line - 1];
    where.text = text.substr(std::min(text.find_first_not_of(" \t"), text.size()));
  };
  for (Report::Finding& finding : report.findings) fill(finding.where);
  for (Report::Line& line : report.lines) fill(line.where);
  for (Report::Holder& holder : report.holders) fill(holder.where);
}

void add_caveats(Report& report, const Recording& recording) {
  if (recording.used_device) {
    report.caveats.emplace_back(
        "Another library's time on the GPU is counted where the program waited for it.");
  }
  if (recording.hides_operations()) {
    report.caveats.push_back(
        fmt::format("Code that {} compiled is not broken down: its time is counted as outside.",
                    recording.library));
  }
  if (report.machine.was_busy && !report.machine.gpu && report.total.bytes > 0)
    report.caveats.emplace_back(kBusyMachine);
  std::map<std::string_view, double> uncounted;
  double wide = 0;
  for (const auto& [key, work] : recording.work) {
    if (key.mark == Mark::Uncounted) uncounted[key.operation] += work.seconds;
    if (key.wide) wide += work.seconds;
  }
  const bool is_said = std::ranges::count(report.findings, "float64", &Report::Finding::cause) > 0;
  if (wide > report.own_seconds() / 2 && !is_said) {
    report.caveats.push_back(
        fmt::format("{} went on float64, which is half as fast as float32.", duration_text(wide)));
  }
  for (const auto& [operation, seconds] : uncounted) {
    if (seconds <= report.own_seconds() / 20) continue;
    report.caveats.push_back(
        fmt::format("{} in {} is not broken down.", duration_text(seconds),
                    operation == "other" ? "a sampler or an inner profile" : operation));
  }
}

/// The verdict's last sentence, where the work of `counted` seconds is known.
std::string judgement(const Report& report, double counted) {
  const double seconds = report.own_seconds();
  const Report::Cost& total = report.total;
  if (!report.findings.empty()) {
    const Report::Finding& first = report.findings.front();
    return fmt::format("It could be faster: {} of the time is lost {}.",
                       percent_text(std::min(first.seconds, seconds), seconds),
                       first.cause == "waiting_for_cpu" ? "waiting for a core"
                                                        : "at " + location_text(first.where));
  }
  if (report.split.communicating > seconds / 10) {
    return fmt::format("{} of the time went on collectives: moving data, or waiting for a rank.",
                       percent_text(report.split.communicating, seconds));
  }
  if (total.running() == 0 && report.caveats.empty()) return "This thread ran no array operation.";
  const bool compares = counted > 0 && (report.machine.gpu || !report.machine.was_busy);
  if (compares && total.least >= kExpectedShare * counted) return "This speed is expected.";
  if (counted > 0 && seconds < kShortestToJudge)
    return "That is too short to judge; profile many calls.";
  const auto idlest = std::ranges::max_element(report.lines, {}, &Report::Line::outside);
  if (idlest != report.lines.end() && idlest->outside > seconds / 2 && idlest->where.line > 0) {
    return fmt::format("No operation was seen for {} of the time, at {}.",
                       percent_text(idlest->outside, seconds), location_text(idlest->where));
  }
  if (!compares) return "No cause of slowness was found in what could be seen.";
  if (total.least >= kExpectedShare * (total.running() - total.uncounted))
    return "Its operations run at the expected speed; the rest is setting up or Python.";
  return "No one mistake explains that; the lines furthest from the limit are the place to look.";
}

std::string verdict_on(const Report& report, const Recording& recording) {
  const double seconds = report.own_seconds();
  const Report::Cost& total = report.total;
  const double unseen = total.uncounted - report.split.communicating +
                        (recording.hides_operations() ? report.split.outside : 0);
  if (recording.used_device || total.bytes == 0 || unseen >= seconds / 2)
    return fmt::format("Took {}. {}", duration_text(seconds), judgement(report, 0));
  return fmt::format(
      "Took {}. Its {} and {} need at least {} on this machine, so {} ran at {} of the limit. {}",
      duration_text(seconds), amount_text(total.flops, "FLOP"), amount_text(total.bytes, "B"),
      duration_text(total.least), unseen > seconds / 20 ? "the part that was counted" : "it",
      percent_text(total.least, seconds - unseen), judgement(report, seconds - unseen));
}

}  // namespace

Report::Location location_of(SourceId source) {
  const Place place = place_of(source);
  return {std::string(place.file), place.line, {}};
}

Report summarize(const Recording& recording, const MachineLimits& machine) {
  Report report;
  report.seconds = recording.seconds;
  report.split = recording.split;
  report.machine = machine;
  if (!recording.used_own_gpu) report.machine.gpu.reset();
  add_lines(report, recording);
  add_modules(report, recording);
  add_holders(report, recording);
  add_timeline(report, recording);
  report.findings = find_causes(recording, machine, report.own_seconds());
  add_caveats(report, recording);
  add_source_text(report);
  report.verdict = verdict_on(report, recording);
  std::ranges::move(gpu_caveats(recording), std::back_inserter(report.caveats));
  return report;
}

}  // namespace steppe::profiling
