#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "steppe/infer/svi.h"

namespace steppe::prob {

/// What SVI minimises, and the parameters that it owns: all of it but the optimizer and the `jit`,
/// which a host language has its own of.
class Objective {
 public:
  struct Parameter {
    std::string name;
    /// Unconstrained.
    Variable variable;
    Constraint constraint;
  };

  explicit Objective(ELBO options);

  bool knows_parameters() const { return knows_parameters_; }
  /// Calls `function`, which traces `loss`. Before that `find`, which calls `find_parameters`, runs
  /// if they are not known; and both run once more if the trace meets one that is new.
  void run(const std::function<void()>& find, const std::function<void()>& function);
  /// Runs the guide and the model, without their side effects, and adds the parameters that are
  /// new.
  void find_parameters(const Model& model, const Model& guide, const Arrays& arguments);
  /// Gives `take` the parameters that the optimizer lacks, if there are any.
  void hand_over(const std::function<void(std::span<const Parameter>)>& take);
  /// Its gradient is an unbiased estimate of that of the expected loss.
  Array loss(const Model& model, const Model& guide, const Arrays& arguments);

  const std::vector<Parameter>& parameters() const { return parameters_; }
  Values constrained() const;
  Values unconstrained() const;
  /// Throws unless `load` would succeed, as far as can be known yet.
  void check_state(const Values& unconstrained) const;
  /// Before the parameters are known, keeps the values for `find_parameters`.
  void load(const Values& unconstrained);

 private:
  class Keeper;
  class Watcher;

  const Parameter& add(Parameter parameter);
  [[noreturn]] void fail_new(std::string_view what);
  Array one_particle(const Model& model, const Model& guide, const Arrays& arguments);

  ELBO options_;
  std::vector<Parameter> parameters_;
  std::unordered_map<std::string, size_t> by_name_;
  std::unordered_map<const void*, size_t> by_variable_;
  std::optional<Values> to_load_;
  size_t handed_over_ = 0;
  bool knows_parameters_ = false;
};

}  // namespace steppe::prob
