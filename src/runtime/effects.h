#pragma once

#include "ir/graph.h"
#include "runtime/view.h"

namespace steppe {

/// Throws ValueError with the line that matches the first false element.
void run_check(std::string_view lines, const View& passed);

/// Performs a Print, a Check or a CheckFinite node, whose operands are in host memory.
void run_effect(const Graph& graph, NodeId id, Views operands);

}  // namespace steppe
