// A report as one page. It has no script, and its policy lets it load nothing.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <set>

#include "explain/words.h"

namespace steppe {
namespace profiling {
namespace {

constexpr size_t kMostPageRows = 30;
constexpr size_t kMostFiles = 8;
constexpr int kContextLines = 4;

constexpr std::string_view kHead = R"(<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Steppe report</title>
<style>
:root { color-scheme: light dark; --faint: #8883; --dim: #7a8088; --hot: #d9622b; --cool: #2f7fc1 }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.2rem; font-weight: 500 } h2 { font-size: 1.05rem; margin: 2rem 0 .5rem }
h3 { font-size: 1rem; margin: .4rem 0 } p { margin: .4rem 0; overflow-wrap: anywhere }
code, .source { font: 13px/1.5 ui-monospace, monospace }
.finding { border-left: 4px solid var(--hot); padding: .1rem 1rem; margin: 1rem 0 }
.note, th, .number { color: var(--dim) } .scroll { overflow-x: auto }
.bar { display: flex; height: 1.3rem; margin: .5rem 0 } .key { margin-right: 1.2rem }
.key i { display: inline-block; width: .7em; height: .7em; margin-right: .35em }
table { border-collapse: collapse; width: 100% } th { font-weight: 400 }
td, th { padding: .1rem .6rem; vertical-align: top; text-align: right; white-space: nowrap }
td:last-child, th:last-child { text-align: left; width: 100%; white-space: pre-wrap }
.costs td { border-top: 1px solid var(--faint) } .source td { padding: 0 .6rem }
svg { width: 100%; max-width: 46rem; font-size: 12px } svg text { fill: currentColor }
.grid { stroke: var(--faint) } .roof { fill: none; stroke: currentColor; stroke-width: 1.5 }
circle { fill: var(--cool); fill-opacity: .65 }
</style></head><body>
)";

std::string escaped(const std::string& text) {
  std::string result;
  for (const char c : printable(text)) {
    const bool special = std::string_view("&<>\"'").find(c) != std::string_view::npos;
    result += special ? fmt::format("&#{};", int{c}) : std::string(1, c);
  }
  return result;
}

std::string time_cell(double seconds, double whole) {
  return fmt::format("<td>{}</td>", seconds < whole / 1000 ? "" : duration_text(seconds));
}

std::string cost_row(const Report::Cost& cost, double whole) {
  return fmt::format("{}{}<td>{}</td>", time_cell(cost.forward, whole),
                     time_cell(cost.backward, whole), share_of_limit_text(cost, whole));
}

std::string line_row(const Report::Line& line, double whole) {
  return cost_row(line.cost, whole) + time_cell(line.compiling, whole) +
         time_cell(line.outside, whole);
}

std::string table(std::string_view kind, std::initializer_list<std::string_view> heads,
                  const std::string& rows) {
  std::string head;
  for (const std::string_view name : heads) head += fmt::format("<th>{}</th>", name);
  return fmt::format("<div class=scroll><table class={}><tr>{}</tr>\n{}</table></div>\n", kind,
                     head, rows);
}

std::string findings_part(const Report& report) {
  std::string html;
  for (const Report::Finding& finding : report.findings) {
    html += fmt::format(
        "<div class=finding><h3>{} at {}: {} lost</h3><p><code>{}</code></p><p>{}</p>"
        "<p><b>Remedy.</b> {}</p></div>\n",
        escaped(cause_text(finding.cause)), escaped(location_text(finding.where)),
        duration_text(finding.seconds), escaped(finding.where.text), escaped(finding.evidence),
        escaped(finding.remedy));
  }
  return html;
}

std::string split_part(const Report& report) {
  constexpr std::string_view kColours[] = {"#2f7fc1", "#d9a12b", "#8e63b8", "#d9622b",
                                           "#8a9099", "#c3c7cc", "#3a9d7c"};
  std::string bar;
  std::string keys;
  const std::string_view* next = kColours;
  for (const auto& [name, seconds] : parts_of(report.split)) {
    const std::string_view colour = *next++;
    if (seconds <= report.seconds / 1000) continue;
    bar += fmt::format(R"(<span style="flex:{:.1f};background:{}"></span>)",
                       1000 * seconds / report.seconds, colour);
    keys += fmt::format(R"(<span class=key><i style="background:{}"></i>{} {}</span> )", colour,
                        name, duration_text(seconds));
  }
  return fmt::format("<h2>Time</h2><div class=bar>{}</div><p>{}</p>\n", bar, keys);
}

/// Operations a second against operations a byte, both in powers of ten.
class Roofline {
 public:
  explicit Roofline(const Report& report)
      : report_(report), top_(std::ceil(std::log10(2 * highest_peak(report.machine)))) {}

  std::string draw() {
    const std::string points = dots();
    if (points.empty()) return {};
    const MachineLimits& machine = report_.machine;
    const auto [words, roofs] = machine.gpu ? gpu_roofs(*machine.gpu) : cpu_roofs(machine);
    return fmt::format(
        "<h2>Roofline</h2><p class=note>Each dot is a line, with an area by its time. {}</p>\n"
        "<svg viewBox=\"0 0 720 350\" role=img aria-label=\"Roofline plot\">{}{}{}</svg>\n",
        words, axes(), roofs, points);
  }

 private:
  static constexpr int kLeft = -2;
  static constexpr int kRight = 3;
  static constexpr int kDecades = 4;

  static double highest_peak(const MachineLimits& machine) {
    return machine.gpu ? std::max(machine.gpu->peak_flops, machine.gpu->peak_half_flops)
                       : machine.peak_flops;
  }

  /// In words, and drawn.
  std::pair<std::string, std::string> cpu_roofs(const MachineLimits& cpu) const {
    return {
        fmt::format("The peak is {}; the slopes are {} from cache and {} from memory.",
                    amount_text(cpu.peak_flops, "FLOP/s"), amount_text(cpu.cache_bandwidth, "B/s"),
                    amount_text(cpu.memory_bandwidth, "B/s")),
        roof(cpu.peak_flops, cpu.cache_bandwidth, "cache") +
            roof(cpu.peak_flops, cpu.memory_bandwidth, "memory")};
  }

  std::pair<std::string, std::string> gpu_roofs(const MachineLimits::Gpu& gpu) const {
    return {
        fmt::format("The peaks of the {} are {} in float32 and {} in half types; the slope is {}.",
                    escaped(gpu.name), amount_text(gpu.peak_flops, "FLOP/s"),
                    amount_text(gpu.peak_half_flops, "FLOP/s"),
                    amount_text(gpu.memory_bandwidth, "B/s")),
        roof(gpu.peak_half_flops, gpu.memory_bandwidth, "") +
            roof(gpu.peak_flops, gpu.memory_bandwidth, "memory")};
  }

  static double x(double intensity) {
    return 90 + 600 * std::clamp((std::log10(intensity) - kLeft) / (kRight - kLeft), 0.0, 1.0);
  }
  double y(double rate) const {
    return 10 + 290 * std::clamp((top_ - std::log10(rate)) / kDecades, 0.0, 1.0);
  }

  std::string axes() const {
    std::string svg = R"(<text x=390 y=342 text-anchor=middle>FLOP per byte</text>)";
    for (int power = kLeft; power <= kRight; ++power) {
      const double value = std::pow(10, power);
      svg += fmt::format(
          "<path class=grid d=\"M{0:.0f} 10V300\"/><text x={0:.0f} y=320 "
          "text-anchor=middle>{1:g}</text>",
          x(value), value);
    }
    for (int decade = 0; decade <= kDecades; ++decade) {
      const double rate = std::pow(10, top_ - decade);
      svg += fmt::format(
          "<path class=grid d=\"M90 {0:.0f}H690\"/><text x=84 y={0:.0f} dy=4 text-anchor=end>{1:g} "
          "GFLOP/s</text>",
          y(rate), rate / 1e9);
    }
    return svg;
  }

  std::string roof(double peak, double bandwidth, std::string_view name) const {
    const double first = std::max(std::pow(10, kLeft), std::pow(10, top_ - kDecades) / bandwidth);
    return fmt::format(
        "<path class=roof d=\"M{0:.1f} {1:.1f}L{2:.1f} {3:.1f}H690\"/>"
        "<text x={0:.1f} y={1:.1f} dx=12 dy={5}>{4}</text>",
        x(first), y(first * bandwidth), x(peak / bandwidth), y(peak), name,
        name == "cache" ? -36 : 10);
  }

  std::string dots() {
    std::string svg;
    for (const Report::Line& line : report_.lines | std::views::take(kMostPageRows)) {
      const Report::Cost& cost = line.cost;
      const double share = cost.running() / report_.total.running();
      if (cost.flops <= 0 || cost.bytes <= 0 || !(share >= 0.005)) continue;
      const double across = x(cost.flops / cost.bytes);
      const double down = y(cost.flops / cost.running());
      const double radius = 3 + 13 * std::sqrt(share);
      svg += fmt::format("<circle cx={:.1f} cy={:.1f} r={:.1f}><title>{}: {}</title></circle>",
                         across, down, radius, escaped(location_text(line.where)),
                         amount_text(cost.flops / cost.running(), "FLOP/s"));
      if (!make_room(across, down + radius)) continue;
      svg += fmt::format("<text x={:.1f} y={:.1f} dy=13 text-anchor=middle>line {}</text>", across,
                         down + radius, line.where.line);
    }
    return svg;
  }

  /// False if a label there would run into an earlier one.
  bool make_room(double across, double down) {
    const auto is_near = [&](const auto& label) {
      return std::abs(label.first - across) < 50 && std::abs(label.second - down) < 14;
    };
    if (std::ranges::any_of(labels_, is_near)) return false;
    labels_.emplace_back(across, down);
    return true;
  }

  const Report& report_;
  double top_;
  std::vector<std::pair<double, double>> labels_;
};

std::string lines_part(const Report& report) {
  const double whole = report.own_seconds();
  std::string rows;
  for (const Report::Line& line : report.lines | std::views::take(kMostPageRows)) {
    if (line.seconds() < whole / 200) break;
    rows += fmt::format("<tr>{}<td>{}</td><td>{}</td></tr>\n", line_row(line, whole),
                        escaped(line.operation), escaped(location_text(line.where)));
  }
  if (rows.empty()) return {};
  return "<h2>Lines</h2>" +
         table("costs", {"forward", "backward", "of limit", "compile", "outside", "mostly", "line"},
               rows);
}

std::string modules_part(const Report& report) {
  std::string rows;
  for (const Report::Module& module : report.modules | std::views::take(kMostPageRows)) {
    if (module.cost.running() < report.own_seconds() / 200) break;
    rows += fmt::format("<tr>{}<td>{}</td></tr>\n", cost_row(module.cost, report.own_seconds()),
                        escaped(module.name));
  }
  if (rows.empty()) return {};
  return "<h2>Modules</h2>" + table("costs", {"forward", "backward", "of limit", "module"}, rows);
}

std::string memory_part(const Report& report) {
  const auto bytes = [](int64_t count) { return amount_text(static_cast<double>(count), "B"); };
  std::string rows;
  for (const Report::Holder& holder : report.holders | std::views::take(kMostPageRows)) {
    if (holder.bytes < report.peak_bytes / 100) break;
    rows +=
        fmt::format("<tr><td>{}</td><td>{}{}</td></tr>\n", bytes(holder.bytes),
                    holder.where.file.empty() ? "" : escaped(location_text(holder.where)) + ", ",
                    escaped(holder.what));
  }
  if (rows.empty()) return {};
  return fmt::format("<h2>Peak memory: {}</h2>{}", bytes(report.peak_bytes),
                     table("costs", {"size", "holder"}, rows));
}

/// The lines of a file that took time, among their neighbours.
std::string annotated(const Report& report, const std::string& file) {
  const double whole = report.own_seconds();
  const std::vector<std::string> text = read_lines(file);
  std::map<int, const Report::Line*> costs;
  std::set<int> shown;
  for (const Report::Line& line : report.lines) {
    if (line.where.file != file) continue;
    costs[line.where.line] = &line;
    for (int near = -kContextLines; near <= kContextLines && line.seconds() >= whole / 200;
         ++near) {
      const int64_t number = int64_t{line.where.line} + near;
      if (number >= 1 && number <= std::ssize(text)) shown.insert(static_cast<int>(number));
    }
  }
  const Report::Line idle;
  std::string rows;
  for (const int number : shown) {
    if (number != *shown.begin() && !shown.contains(number - 1))
      rows += "<tr><td colspan=6 class=number>⋮</td><td></td></tr>\n";
    const Report::Line& line = costs.contains(number) ? *costs[number] : idle;
    rows += fmt::format(
        "<tr style=\"background:rgb(217 98 43/{:.2f})\">{}<td "
        "class=number>{}</td><td>{}</td></tr>\n",
        0.45 * std::sqrt(std::min(line.seconds() / whole, 1.0)), line_row(line, whole), number,
        escaped(text[number - 1]));
  }
  if (rows.empty()) return {};
  return fmt::format(
      "<h2>{}</h2>{}", escaped(file),
      table("source", {"forward", "backward", "of limit", "compile", "outside", "", ""}, rows));
}

std::string source_part(const Report& report) {
  std::string html;
  std::set<std::string> files;
  for (const Report::Line& line : report.lines) {
    if (files.size() < kMostFiles && files.insert(line.where.file).second)
      html += annotated(report, line.where.file);
  }
  return html;
}

}  // namespace
}  // namespace profiling

std::string Report::html() const {
  using namespace profiling;
  std::string page = fmt::format("{}<h1>{}</h1>\n", kHead, escaped(verdict));
  for (const std::string& caveat : caveats) page += "<p class=note>" + escaped(caveat) + "</p>\n";
  return page + findings_part(*this) + split_part(*this) + Roofline(*this).draw() +
         lines_part(*this) + modules_part(*this) + memory_part(*this) + source_part(*this) +
         fmt::format("<p class=note>{} threads with {}.</p>\n</body></html>\n", machine.threads,
                     escaped(machine.instruction_set));
}

}  // namespace steppe
