#pragma once

#include <deque>
#include <functional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "prob/dispatch.h"
#include "prob/tables.h"
#include "transforms/closure.h"

// A model traced once, with a placeholder for the value of each enumerated site. The graph then
// says which density depends on which site, and which steps of a loop are alike.
namespace steppe {

class Trace;

namespace prob {

/// One term of the log density.
struct Addend {
  std::string name;
  NodeId log_density;
  /// A scale with axes; kNoNode if there is none.
  NodeId weights = kNoNode;
  /// Which of the recording's `units` it is multiplied by.
  uint32_t unit = 0;
  PlateSet plates = 0;
  /// The enumerated site whose own density it is, if any.
  Hidden site = nullptr;
  /// A bool that must hold, or kNoNode; and the line for when it does not.
  NodeId check = kNoNode;
  std::string complaint = {};
  MarkovStep step = {};
  /// The size of the graph after it.
  NodeId end = 0;
};

/// An enumerated site that recurs on each step of a loop.
struct Link {
  /// What `previous` is on the first step; null if nothing depends on it.
  Hidden entry;
  Hidden previous;
  Hidden current;
  /// What `current` is on the last step.
  Hidden exit;
  /// For a `markov` loop, the site of each step.
  std::vector<Hidden> sites = {};
};

/// The steps of a `scan` with enumerated sites, after its first.
struct Rolled {
  Hidden steps;
  bool reverse;
  std::vector<Link> links = {};
  /// Their nodes have the steps as a first axis.
  std::vector<Addend> terms = {};
};

struct Recording {
  struct PlateAxis {
    std::string name;
    int dim;
  };

  Closure closure;
  std::deque<Dimension> dimensions;
  std::unordered_map<NodeId, Hidden> placeholders;
  /// The bits of a PlateSet. Only the plates of enumerated sites matter, and those that were asked
  /// for.
  std::vector<PlateAxis> plates;
  /// Scalar scales. The first stands for 1.
  std::vector<NodeId> units{kNoNode};
  std::vector<Addend> terms;
  std::vector<Rolled> scans;
  /// Of latent and deterministic sites, in order.
  std::vector<std::pair<std::string, NodeId>> values;
  /// The sample sites that took a given value.
  std::vector<std::string> supplied;
  /// By node: whether it depends on an enumerated site.
  std::vector<bool> is_discrete;

  Hidden add_dimension(Dimension dimension);
  Hidden add_steps(Size count);
  /// Enough axes for all of `plates`.
  int plate_rank() const;
};

struct RecordOptions {
  /// The arrays that inference varies, besides the trainable variables.
  Arrays unknowns;
  /// What to say of a latent site that gets no value, with a place for its name.
  std::string_view missing;
  /// Whether to check the observations, before anything else is computed from them.
  bool enforce = true;
  /// Plates to know by the first bits.
  std::vector<PlateFrame> plates = {};
  /// Whether enumerated sites are to be maximised over, and not summed.
  bool maximises = false;
};

/// Traces `run`, which makes the handlers that give the latent sites their values and calls a
/// model.
Recording record(const std::function<void()>& run, const RecordOptions& options);

bool is_same_array(const Array& a, const Array& b);
/// The innermost, which must exist.
steppe::Trace& current_trace();

}  // namespace prob
}  // namespace steppe
