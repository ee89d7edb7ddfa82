// Fits a conditional logit: a softmax within each group of rows of a long-format CSV file.
// It takes the arguments of choice.py, which describes them, and prints the same results.

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <steppe/steppe.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <ranges>
#include <set>
#include <span>
#include <string>
#include <vector>

// The CSV library needs <limits> first, and cuts long file names short in its messages.
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wstringop-truncation"
#endif
#define CSV_IO_NO_THREAD
#include <libfccp/csv.h>

#include "text_file.h"

namespace {

namespace sp = steppe;

using Strings = std::vector<std::string>;
using Flags = std::map<std::string, std::string>;
/// The features of a group's rows, with the chosen row first.
using Group = std::vector<std::vector<double>>;

constexpr int kSteps = 5000;
constexpr size_t kGroupsPerBatch = 256;

Strings split(const std::string& text, char separator) {
  Strings parts;
  for (const auto part : std::views::split(text, separator)) {
    parts.emplace_back(part.begin(), part.end());
  }
  return parts;
}

std::optional<double> parse_number(std::string text, char decimal_mark) {
  if (decimal_mark != '.' && text.find('.') != std::string::npos) return {};
  std::ranges::replace(text, decimal_mark, '.');
  char* end = nullptr;
  const double value = std::strtod(text.c_str(), &end);
  if (text.empty() || *end != '\0' || !std::isfinite(value)) return {};
  return value;
}

double to_number(const std::string& text, const std::string& what) {
  const std::optional<double> value = parse_number(text, '.');
  if (!value) refuse("{} must be a number such as 1234.5: '{}'", what, text);
  return *value;
}

/// The cells of a line, or none if it leaves a quote open. The library's `CSVReader` fixes the
/// number of columns at compile time, so this uses its policies directly.
template <char kSeparator>
Strings cells_of(std::string line) try {
  using Quotes = io::double_quote_escape<kSeparator, '"'>;
  using Spaces = io::trim_chars<' ', '\t'>;
  Strings cells;
  for (char* next = line.data(); next != nullptr;) {
    char* begin = next;
    char* end = begin + (Quotes::find_next_column_end(begin) - begin);
    next = *end == '\0' ? nullptr : end + 1;
    Spaces::trim(begin, end);
    Quotes::unescape(begin, end);
    Spaces::trim(begin, end);
    cells.push_back(lowercase({begin, end}));
  }
  return cells;
} catch (const io::error::escaped_string_not_closed&) {
  return {};
}

/// Column names and labels ignore case and surrounding spaces.
struct Format {
  Strings header;
  Strings (*split)(std::string line);
  char decimal_mark = '.';
};

/// One line of the file.
struct Row {
  size_t line;
  std::shared_ptr<const Format> format;
  Strings cells;

  const std::string& text(const std::string& column) const {
    const Strings& header = format->header;
    if (std::ranges::count(header, column) != 1) {
      refuse("the header must name '{}' once: {}", column, header);
    }
    const std::string& cell = cells[std::ranges::find(header, column) - header.begin()];
    if (cell.empty()) refuse("line {}: '{}' is empty", line, column);
    return cell;
  }
  double number(const std::string& column) const {
    const char mark = format->decimal_mark;
    if (const auto value = parse_number(text(column), mark)) return *value;
    refuse("line {}: '{}' must be a number such as 1234{}5: '{}'; --decimal names the mark", line,
           column, mark, text(column));
  }
  double feature(const std::string& feature, const std::string& alt_column) const {
    const size_t colon = feature.rfind(':');
    if (colon != std::string::npos && text(alt_column) != feature.substr(0, colon)) return 0;
    double total = 0;
    for (const std::string& column : split(feature.substr(colon + 1), '+')) {
      total += column == "1" ? 1 : number(column);
    }
    return total;
  }
};

/// The first line that names `column`, which skips any title, and the format that it shows.
std::pair<size_t, Format> find_header(const Strings& lines, const std::string& column) {
  for (size_t index = 0; index < lines.size(); ++index) {
    for (const auto split : {cells_of<','>, cells_of<';'>, cells_of<'\t'>}) {
      const Strings cells = split(lines[index]);
      if (cells.size() > 1 && std::ranges::count(cells, column) > 0) return {index, {cells, split}};
    }
  }
  refuse("no header names '{}', among commas, semicolons or tabs; see --group", column);
}

/// Spreadsheets write semicolons where a comma may be the decimal mark, or group thousands.
char guess_decimal_mark(const Strings& header, const std::vector<Row>& rows) {
  char mark = '.';
  for (size_t at = 0; at < header.size(); ++at) {
    const Row* first = nullptr;
    bool like_thousands = true;
    for (const Row& row : rows) {
      const std::string& cell = row.cells[at];
      const size_t place = cell.find_first_of(".,");
      if (place == std::string::npos || !parse_number(cell, cell[place])) continue;
      if (first == nullptr) first = &row;
      if (cell[place] == ',') mark = ',';
      const size_t lead = cell.find_first_not_of("+-");
      like_thousands &=
          cell.size() - place == 4 && place > lead && place - lead <= 3 && cell[lead] != '0';
    }
    if (first != nullptr && like_thousands) {
      refuse(
          "line {}: '{}' may have thousands separators: '{}'; remove them, or name the decimal "
          "mark with --decimal",
          first->line, header[at], first->cells[at]);
    }
  }
  return mark;
}

std::vector<Row> read_rows(const std::string& file, const std::string& column,
                           const std::string& mark) {
  const Strings lines = read_lines(file);
  const auto [start, found] = find_header(lines, column);
  const auto format = std::make_shared<Format>(found);
  std::vector<Row> rows;
  for (size_t line = start + 2; line <= lines.size(); ++line) {
    const Strings cells = found.split(lines[line - 1]);
    if (cells.empty()) refuse("line {}: a quote must be closed on its line", line);
    if (std::ranges::all_of(cells, &std::string::empty)) continue;
    if (cells.size() != found.header.size()) {
      refuse("line {} has {} cells, not {}", line, cells.size(), found.header.size());
    }
    rows.push_back({line, format, cells});
  }
  if (!mark.empty()) {
    if (mark != "." && mark != ",") refuse("--decimal must be '.' or ',': '{}'", mark);
    format->decimal_mark = mark[0];
  } else if (found.split == cells_of<';'>) {
    format->decimal_mark = guess_decimal_mark(found.header, rows);
  }
  return rows;
}

bool passes_filters(const Row& row, const Flags& flags) {
  const std::string& where = flags.at("--where");
  const size_t equals = where.find('=');
  if (!where.empty() &&
      row.number(where.substr(0, equals)) != to_number(where.substr(equals + 1), "--where")) {
    return false;
  }
  return flags.at("--drop").empty() || row.text(flags.at("--alt")) != flags.at("--drop");
}

std::vector<Group> read_groups(const std::string& file, const Flags& flags,
                               const Strings& features) {
  Strings names;
  std::map<std::string, std::vector<Row>> rows;
  const std::vector<Row> table = read_rows(file, flags.at("--group"), flags.at("--decimal"));
  const std::string& drop = flags.at("--drop");
  const auto is_dropped = [&](const Row& row) { return row.text(flags.at("--alt")) == drop; };
  if (!drop.empty() && !table.empty() && std::ranges::none_of(table, is_dropped))
    refuse("--drop names '{}', which is in no row's '{}'", drop, flags.at("--alt"));
  for (const Row& row : table) {
    const std::string& name = row.text(flags.at("--group"));
    if (!rows.contains(name)) names.push_back(name);
    rows[name].push_back(row);
  }

  std::vector<Group> groups;
  const auto choice = [&](const Row& row) { return row.number(flags.at("--choice")); };
  for (const std::string& name : names) {
    std::vector<Row>& members = rows[name];
    std::ranges::stable_sort(members, std::greater(), choice);
    if (choice(members[0]) != 1 || std::any_of(members.begin() + 1, members.end(), choice)) {
      refuse("in group '{}', '{}' must be 1 once and 0 otherwise", name, flags.at("--choice"));
    }
    if (!passes_filters(members[0], flags)) continue;
    Group& group = groups.emplace_back();
    for (const Row& row : members) {
      if (!passes_filters(row, flags)) continue;
      auto& values = group.emplace_back();
      for (const auto& feature : features)
        values.push_back(row.feature(feature, flags.at("--alt")));
    }
  }
  if (groups.empty()) refuse("no group is left to fit, of the {} in the file", names.size());
  return groups;
}

struct Batch {
  /// Each row less its group's chosen row, since only differences within a group matter.
  sp::Array x;
  /// Each row's group, and each group's chosen row.
  sp::Array group;
  sp::Array chosen;
};

Batch batch_of(std::span<const Group> groups, size_t stride = 1) {
  std::vector<double> x;
  std::vector<int64_t> ids;
  std::vector<int64_t> chosen;
  for (size_t i = 0; i < groups.size(); i += stride) {
    const Group& group = groups[i];
    chosen.push_back(std::ssize(ids));
    for (const std::vector<double>& row : group) {
      ids.push_back(std::ssize(chosen) - 1);
      std::ranges::transform(row, group[0], std::back_inserter(x), std::minus());
    }
  }
  return {sp::Array(x, {ids.size(), groups[0][0].size()}), sp::Array(ids), sp::Array(chosen)};
}

void fit(std::span<const Group> groups, const Strings& features) {
  // Scaled alike, the features suit one learning rate.
  const Batch all = batch_of(groups);
  const sp::Array scale = sp::sqrt(sp::mean(sp::square(all.x), 0));
  if (sp::min(scale).item<double>() == 0) {
    refuse("feature '{}' does not vary within any group",
           features[sp::argmin(scale).item<int64_t>()]);
  }
  std::vector<Batch> batches;
  std::set<int64_t> sizes;
  // Dealt out like cards, since a file may be sorted and each batch should resemble the whole.
  const size_t count = (groups.size() + kGroupsPerBatch - 1) / kGroupsPerBatch;
  for (size_t first = 0; first < count; ++first) {
    batches.push_back(batch_of(groups.subspan(first), count));
    batches.back().x /= scale;
    sizes.insert(batches.back().x.shape(0).pin());
  }

  const sp::Variable weights(sp::zeros({features.size()}, sp::float64), /*requires_grad=*/true);
  const sp::optim::Adam optimizer({weights}, {.lr = 0.05});
  const sp::optim::Scheduler schedule(optimizer, sp::optim::cosine_annealing_lr(kSteps));

  const auto loss = [&](const sp::Array& x, const sp::Array& group, const sp::Array& chosen) {
    const sp::Array score = sp::matmul(x, weights);
    return sp::sum(sp::segment_logsumexp(score, group, chosen.shape(0)) - sp::take(score, chosen));
  };
  const auto step =
      sp::jit([&](const sp::Array& x, const sp::Array& group, const sp::Array& chosen) {
        optimizer.minimize(loss, x, group, chosen);
        schedule.step();
      });

  for (size_t i = 0; i < kSteps; ++i) {
    const Batch& batch = batches[i % batches.size()];
    step(batch.x, batch.group, batch.chosen);
  }

  const std::vector<double> values = (weights / scale).to_vector<double>();
  for (size_t i = 0; i < values.size(); ++i)
    fmt::print("{:>16} {:10.5f}\n", features[i], values[i]);
  fmt::print("groups: {}\nbatch sizes: {}\n", groups.size(), fmt::join(sizes, " "));
  fmt::print("compiles: {}\n", step.stats().compiles);
  fmt::print("log-likelihood: {:.3f}\n",
             -loss(all.x / scale, all.group, all.chosen).item<double>());
}

Flags parse_flags(std::span<char*> words) {
  Flags flags{{"--group", "case"}, {"--choice", "choice"}, {"--alt", "alt"}, {"--features", ""},
              {"--where", ""},     {"--drop", ""},         {"--decimal", ""}};
  if (std::ranges::find(words, std::string_view("--features")) == words.end()) {
    // The published model of the ModeCanada travel survey.
    flags["--features"] =
        "cost,freq,train:1,air:1,train:income,air:income,car:ivt+ovt,train:ivt+ovt,air:ivt+ovt";
    flags["--where"] = "noalt=4";
    flags["--drop"] = "bus";
  }
  for (size_t i = 0; i < words.size(); i += 2) {
    if (!flags.contains(words[i]) || i + 1 == words.size()) {
      refuse("'{}' must be one of {}, with a value", words[i], std::views::keys(flags));
    }
    flags[words[i]] = lowercase(words[i + 1]);
  }
  return flags;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2 || argv[1][0] == '-') {
    refuse(
        "usage: choice FILE [--group|--choice|--alt|--features|--where|--drop|--decimal VALUE]...");
  }
  const Flags flags = parse_flags({argv + 2, argv + argc});
  Strings features = split(flags.at("--features"), ',');
  for (std::string& feature : features) feature.erase(0, feature.find_first_not_of(' '));
  if (features.empty()) refuse("--features must name a feature");
  fit(read_groups(argv[1], flags, features), features);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
