#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "steppe/explain/report.h"

// What the forms of a report share.
namespace steppe::profiling {

inline constexpr std::string_view kBusyMachine =
    "The limits were measured on a busy machine, and are too low: run `steppe info` when it is "
    "idle.";

/// As in `1.25 s` and `310 µs`.
std::string duration_text(double seconds);
/// As in `1.25 GB` and `31.0 MFLOP`.
std::string amount_text(double amount, std::string_view unit);
std::string percent_text(double part, double whole);
/// How near its limit the cost is, or nothing if it is a speck of `whole` or mostly uncounted.
std::string share_of_limit_text(const Report::Cost& cost, double whole);
/// As in `train.py:12`, from the working folder if the file is in it.
std::string location_text(const Report::Location& where);
/// As in `compiled anew`.
std::string cause_text(std::string cause);
/// With a question mark for each control character, which a terminal would obey.
std::string printable(std::string text);
/// The name and time of each part of the split.
std::vector<std::pair<std::string_view, double>> parts_of(const Report::Split& split);

/// Nothing for a file that is missing, is not a regular one, or is too large to be a program's.
std::vector<std::string> read_lines(const std::string& file);

}  // namespace steppe::profiling
