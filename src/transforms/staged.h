#pragma once

#include <memory>

#include "runtime/plan.h"
#include "transforms/closure.h"

namespace steppe {

/// A function of one array, cut in two so that calling it many times costs only the work that
/// depends on that array.
struct Staged {
  /// That work, for the CPU. It takes the array, and then `fixed` as far as it has inputs.
  std::shared_ptr<const Plan> plan;
  /// The results of the other work, then the value of each symbol. They can be returned from a
  /// compiled function, and the plan suits whatever that function returns in any later call.
  Arrays fixed;
};

/// Stages some of the `outputs` of a closure with one argument, by position. What does not depend
/// on the argument is applied here and now, in the calling context.
Staged stage(const Closure& closure, size_t first_output, size_t output_count, Effects effects);

}  // namespace steppe
