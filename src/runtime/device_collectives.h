#pragma once

#include <string>

#include "runtime/accelerator.h"

namespace steppe::distributed {

/// Performs a Collective node in an accelerator's memory and turn: over its interconnect if all
/// ranks can use that, and otherwise through the host.
void run_collective(const Accelerator& accelerator, DimSpan params, Views operands,
                    const View& result);

/// Why they go through the host, or nothing if they do not.
std::string interconnect_obstacle();

/// Waits for the interconnect's work and closes it. The next collective joins again.
void leave_interconnect();

}  // namespace steppe::distributed
