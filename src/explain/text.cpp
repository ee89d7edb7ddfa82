// A report for the terminal.

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <ranges>

#include "explain/words.h"

namespace steppe {
namespace profiling {
namespace {

constexpr size_t kColumns = 100;
constexpr size_t kMostRows = 10;
// A row under this share of the time is left out.
constexpr double kLeastRow = 0.01;

std::string three_digits(double value) {
  return fmt::format("{:.{}f}", value, value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2);
}

/// A paragraph, broken at spaces.
std::string wrapped(std::string_view lead, const std::string& words) {
  const std::string text = printable(words);
  std::string result(lead);
  const size_t room = kColumns - lead.size();
  std::string_view rest = text;
  while (rest.size() > room) {
    const size_t space = std::min(rest.rfind(' ', room), rest.find(' ', room));
    if (space == std::string_view::npos) break;
    result += fmt::format("{}\n{:{}}", rest.substr(0, space), "", lead.size());
    rest.remove_prefix(space + 1);
  }
  return fmt::format("{}{}\n", result, rest);
}

std::string shortened(const std::string& text, size_t most) {
  if (text.size() <= most) return printable(text);
  size_t end = most - 3;
  while (end > 0 && (text[end] & 0xC0) == 0x80) --end;  // Not within a UTF-8 character.
  return printable(text.substr(0, end)) + "...";
}

std::string cell(double seconds, double whole) {
  return seconds < whole / 1000 ? "" : duration_text(seconds);
}

std::string cost_cells(const Report::Cost& cost, double whole) {
  return fmt::format("{:>9}{:>10}{:>10}", cell(cost.forward, whole), cell(cost.backward, whole),
                     share_of_limit_text(cost, whole));
}

std::string findings_section(const Report& report) {
  std::string text;
  int rank = 0;
  for (const Report::Finding& finding : report.findings) {
    text += fmt::format("\n{}. {} at {}: {} lost\n", ++rank, printable(cause_text(finding.cause)),
                        printable(location_text(finding.where)), duration_text(finding.seconds));
    if (!finding.where.text.empty()) text += "   > " + shortened(finding.where.text, 95) + '\n';
    text += wrapped("   ", finding.evidence) + wrapped("   Remedy: ", finding.remedy);
  }
  return text;
}

std::string split_section(const Report& report) {
  std::string words;
  for (const auto& [name, seconds] : parts_of(report.split)) {
    if (seconds < report.seconds / 1000) continue;
    words += fmt::format("{}{} {}", words.empty() ? "" : ", ", name, duration_text(seconds));
  }
  return '\n' + wrapped("Time: ", fmt::format("{}; {} compile{}", words, report.compiles,
                                              report.compiles == 1 ? "" : "s"));
}

std::string lines_section(const Report& report) {
  const double whole = report.own_seconds();
  std::string text;
  for (const Report::Line& line : report.lines | std::views::take(kMostRows)) {
    if (line.seconds() < kLeastRow * whole) break;
    const std::string where = location_text(line.where);
    text += fmt::format("{}{:>9}{:>9}  {}\n", cost_cells(line.cost, whole),
                        cell(line.compiling, whole), cell(line.outside, whole),
                        shortened(line.where.text.empty() ? where : where + "  " + line.where.text,
                                  std::max(kColumns - 49, where.size() + 20)));
  }
  return text.empty() ? "" : "\n  forward  backward  of limit  compile  outside  line\n" + text;
}

std::string modules_section(const Report& report) {
  const double whole = report.own_seconds();
  std::string text;
  for (const Report::Module& module : report.modules | std::views::take(kMostRows)) {
    if (module.cost.running() < kLeastRow * whole) break;
    text += fmt::format("{}  {}\n", cost_cells(module.cost, whole), printable(module.name));
  }
  return text.empty() ? "" : "\n  forward  backward  of limit  module\n" + text;
}

std::string memory_section(const Report& report) {
  if (report.peak_bytes == 0) return {};
  const auto bytes = [](int64_t count) { return amount_text(static_cast<double>(count), "B"); };
  std::string text = fmt::format("\nPeak memory: {}\n", bytes(report.peak_bytes));
  for (const Report::Holder& holder : report.holders | std::views::take(kMostRows / 2)) {
    if (holder.bytes < report.peak_bytes / 20) break;
    text +=
        fmt::format("{:>9}  {}{}\n", bytes(holder.bytes),
                    holder.where.file.empty() ? "" : printable(location_text(holder.where)) + ", ",
                    holder.what);
  }
  return text;
}

}  // namespace

std::string duration_text(double seconds) {
  if (seconds >= 0.9995) return three_digits(seconds) + " s";
  if (seconds >= 0.9995e-3) return three_digits(seconds * 1e3) + " ms";
  if (seconds >= 0.09995e-6) return three_digits(seconds * 1e6) + " µs";
  return three_digits(seconds * 1e9) + " ns";
}

std::string amount_text(double amount, std::string_view unit) {
  constexpr std::string_view kPrefixes = "kMGTP";
  if (amount < 999.5) return fmt::format("{:.0f} {}", amount, unit);
  size_t prefix = 0;
  for (amount /= 1000; amount >= 999.5 && prefix + 1 < kPrefixes.size(); amount /= 1000) ++prefix;
  return fmt::format("{} {}{}", three_digits(amount), kPrefixes[prefix], unit);
}

std::string percent_text(double part, double whole) {
  const double percent = whole > 0 ? 100 * part / whole : 0;
  return fmt::format("{:.{}f}%", percent, percent < 0.95 ? 1 : 0);
}

std::string share_of_limit_text(const Report::Cost& cost, double whole) {
  const double counted = cost.running() - cost.uncounted;
  const bool tells = cost.bytes > 0 && counted >= std::max(whole / 1000, cost.uncounted);
  return tells ? percent_text(cost.least, counted) : "";
}

std::string location_text(const Report::Location& where) {
  if (where.file.empty()) return "an unknown line";
  std::error_code ignored;
  const std::string folder = std::filesystem::current_path(ignored).string() + '/';
  const bool inside = folder.size() > 2 && where.file.starts_with(folder);
  return fmt::format("{}:{}", where.file.substr(inside ? folder.size() : 0), where.line);
}

std::string cause_text(std::string cause) {
  std::ranges::replace(cause, '_', ' ');
  return cause;
}

std::string printable(std::string text) {
  for (size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    if (byte < 0x20 || byte == 0x7F) text[i] = byte == '\t' || byte == '\n' ? ' ' : '?';
    // U+0080 to U+009F.
    if (byte == 0xC2 && (text[i + 1] & 0xE0) == 0x80) text.replace(i, 2, "?");
  }
  return text;
}

std::vector<std::pair<std::string_view, double>> parts_of(const Report::Split& split) {
  return {{"running", split.running},
          {"outside", split.outside},
          {"tracing", split.tracing},
          {"compiling", split.compiling},
          {"importing", split.importing},
          {"profiling", split.profiling},
          {"communicating", split.communicating}};
}

std::vector<std::string> read_lines(const std::string& file) {
  constexpr uintmax_t kMostBytes = 4 << 20;
  std::error_code ignored;
  std::vector<std::string> lines;
  if (!std::filesystem::is_regular_file(file, ignored) ||
      std::filesystem::file_size(file, ignored) > kMostBytes) {
    return lines;
  }
  std::ifstream stream(file);
  for (std::string line; std::getline(stream, line);) {
    if (line.ends_with('\r')) line.pop_back();
    lines.push_back(std::move(line));
  }
  return lines;
}

}  // namespace profiling

std::string MachineLimits::text() const {
  using profiling::amount_text;
  std::string text = fmt::format(
      "Instruction set   {}\nThreads           {}\nCores             {}\nCPU quota         {}\n"
      "Memory            {}\nPeak, float32     {}\nCache bandwidth   {}\nMemory bandwidth  {}\n",
      instruction_set + (instruction_set.starts_with("AVX3") ? " (AVX-512)" : ""), threads, cores,
      quota ? fmt::format("{} cores", *quota) : "none",
      amount_text(static_cast<double>(memory_bytes), "B"), amount_text(peak_flops, "FLOP/s"),
      amount_text(cache_bandwidth, "B/s"), amount_text(memory_bandwidth, "B/s"));
  if (was_busy) text += fmt::format("{}\n", profiling::kBusyMachine);
  if (!gpu) return text;
  return text + fmt::format(
                    "GPU               {}\n  Memory          {}\n  Peak, float32   {}\n"
                    "  Peak, float64   {}\n  Peak, bfloat16  {}\n  Bandwidth       {}\n",
                    gpu->name, amount_text(static_cast<double>(gpu->memory_bytes), "B"),
                    amount_text(gpu->peak_flops, "FLOP/s"),
                    amount_text(gpu->peak_float64_flops, "FLOP/s"),
                    amount_text(gpu->peak_half_flops, "FLOP/s"),
                    amount_text(gpu->memory_bandwidth, "B/s"));
}

std::string Report::text() const {
  using namespace profiling;
  std::string text = wrapped("", verdict);
  for (const std::string& caveat : caveats) text += wrapped("", caveat);
  return text + findings_section(*this) + split_section(*this) + lines_section(*this) +
         modules_section(*this) + memory_section(*this);
}

}  // namespace steppe
