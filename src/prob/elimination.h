#pragma once

#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include "prob/recording.h"
#include "steppe/prob/joint.h"

// Variable elimination over plates and chains.
namespace steppe::prob {

/// An addend of the log density. Its own axes are those of the recording's plates.
struct Factor {
  Table table;
  /// The plates that it has not been summed over.
  PlateSet plates;
  /// Which scale it has yet to be multiplied by.
  uint32_t unit;
  std::string_view name;
};

/// Steps of a loop that are alike, all at once.
struct Series {
  Hidden steps;
  std::vector<Link> links;
  /// Each has the hidden axis `steps`, unless it is the same on all.
  std::vector<Factor> factors;
};

enum class Semiring : uint8_t { Sum, Max };

/// A value for each hidden axis that has been decoded so far.
using Choices = std::unordered_map<Hidden, Table>;

/// The enumerated sites of a series that pass from step to step, with what depends on them. It is
/// eliminated from its last step to its first. Defined in chain.cpp.
struct Chain {
  Hidden steps;
  std::vector<Link> links;
  /// Their plates and unit are those of the links.
  std::vector<Table> tables = {};

  /// Takes `ending`, the sum of all else that depends on the exits, back to the entries.
  Table eliminate(const Table& ending, Semiring semiring) const;
  /// Chooses values for the links, given those of all that `eliminate` leaves.
  void decode(const Table& ending, Decoding decoding, Choices& choices) const;
};

/// `x` at the chosen value of each of its hidden axes that has one.
Table at_choices(Table x, const Choices& choices);

class Elimination {
 public:
  /// `units` has the value of each of the recording's.
  Elimination(const Recording& recording, Arrays units, Semiring semiring)
      : recording_(recording), units_(std::move(units)), semiring_(semiring) {}

  /// Sums out every site, and gives what is left, each with the unit 1. Those keep any of the
  /// plates `kept` that they have by then.
  std::vector<Factor> run(std::vector<Factor> factors, const std::vector<Series>& series,
                          PlateSet kept);
  /// After `run`: a value for every site.
  Choices decode(Decoding decoding) const;

 private:
  /// What was summed over a site, or what a chain started from.
  struct Record {
    Hidden site;
    Table table;
    std::optional<Chain> chain = {};
    /// Of the series that the site recurs in.
    Hidden steps = nullptr;
  };
  class Level;
  using Predicate = std::function<bool(Hidden)>;

  std::vector<Factor> eliminate(const std::vector<Factor>& factors, const Predicate& is_wanted,
                                std::vector<Chain> chains);
  std::vector<Chain> chains_of(const Series& series, const Predicate& is_used_later,
                               std::vector<Factor>& factors);
  Factor narrowed(const Factor& factor) const;
  Table in_unit(const Factor& factor, uint32_t unit) const;

  const Recording& recording_;
  Arrays units_;
  Semiring semiring_;
  PlateSet kept_ = 0;
  std::vector<Record> records_;
};

}  // namespace steppe::prob
