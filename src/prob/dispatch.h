#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "steppe/control/control.h"
#include "steppe/prob/sites.h"

// How a site travels through the handlers.
namespace steppe::prob {

using detail::Scores;

/// Which step of which `markov` loop is running. Loop 0 is none.
struct MarkovStep {
  uint64_t loop = 0;
  int64_t index = 0;

  bool operator==(const MarkovStep& other) const = default;
};

/// A thread's handlers, oldest first.
struct HandlerStack {
  struct Entry {
    Handler* handler;
    /// The innermost trace or `vmap` in which it takes sites.
    const void* context;
  };
  std::vector<Entry> entries;
  MarkovStep step;
};

HandlerStack& handler_stack();

/// Sets aside the handlers that exist, for the length of a scope.
class Isolation {
 public:
  Isolation();
  ~Isolation();
  Isolation(const Isolation&) = delete;
  Isolation& operator=(const Isolation&) = delete;

 private:
  HandlerStack outer_;
};

/// Shows a site that has its value to the handlers, as far as the next `scan`.
void report(const Site& site);

inline bool is_latent(const Site& site) {
  return site.kind == Site::Kind::Sample && !site.observed;
}

Scores scores_of(const Site& site);
/// The line of a check that fails for this observed site.
std::string bad_observation(const std::string& name, const Scores& scores);

/// The subsample that handlers give to a plate, or else the one that `options` ask for.
Array subsample_of(const std::string& name, Size size, const PlateOptions& options);

/// What makes up for the elements that these plates leave out; undefined if they leave none.
Array subsample_scale(const std::vector<PlateFrame>& plates);

/// `scan`, for a body that may have sites.
Scanned scan_with_sites(const ScanBody& body, const Arrays& carry, const Arrays& xs, Size length,
                        bool reverse);

namespace detail {

/// The handler around the body of a `scan`. It holds back the sites there until the loop is over.
class Loop final : public Handler {
 public:
  /// An array with a first axis of steps, and the body's stand-in for one step of it.
  struct Request {
    Array all_steps;
    Array slice;
  };

  Loop(Array position, Size length) : position_(std::move(position)), length_(length) {}

  Array at_step(const Site& site, const Array& all_steps);
  Next before(Site& site) override;
  void after(const Site& site) override;

  std::vector<Site> sites;
  std::vector<Request> requests;

 private:
  Array position_;
  Size length_;
};

/// A site of a `scan` in which some site is being summed out. Its first step is apart, since that
/// follows the loop's initial carry and not another step.
struct Peeled {
  struct Steps {
    /// Without the first.
    Size count;
    bool reverse;
  };
  /// Shared by the sites of one loop.
  std::shared_ptr<const Steps> steps;
  Site first;
  /// Its placeholder stands for the value at each step.
  Site rest;
  /// The placeholders for the value one step earlier, and for that of the last step.
  Array previous;
  Array last;
};

}  // namespace detail

/// A new array to stand for an enumerated value. It is known by its identity.
Array new_placeholder();

}  // namespace steppe::prob
