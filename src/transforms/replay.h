#pragma once

#include <functional>
#include <span>
#include <unordered_map>
#include <vector>

#include "ir/graph.h"
#include "steppe/runtime/array.h"

namespace steppe {

/// The nodes that `roots` need, themselves included, in order. The search stops at those for which
/// `known` holds, so it costs what it finds, however long the graph.
std::vector<NodeId> ancestors(const Graph& graph, std::span<const NodeId> roots,
                              const std::function<bool(NodeId)>& known = {});

/// By node: whether it is one of `sources`, or is computed from one.
std::vector<bool> dependents(const Graph& graph, std::span<const NodeId> sources);

/// `roots`, then the effects among the nodes from `begin` to `end`.
std::vector<NodeId> with_effects(const Graph& graph, std::vector<NodeId> roots, NodeId begin,
                                 NodeId end);

/// A node's operation, with each symbolic size replaced.
Operation operation_of(const Graph& graph, NodeId id, const std::function<Size(Size)>& size);

/// The values of some of a graph's nodes.
using Given = std::unordered_map<NodeId, Array>;

/// Applies the operations that `roots` need, in the calling context, and returns the roots' values.
/// `input` supplies each input that is needed and not given, by position, and `size` replaces each
/// symbolic size.
Arrays replay(const Graph& graph, std::span<const NodeId> roots,
              const std::function<Array(size_t)>& input,
              const std::function<Size(Size)>& size = std::identity(), const Given& given = {});

/// Applies a node that has no one value: an effect, a loop, a branch or a custom function.
Arrays replay_compound(const Graph& graph, NodeId id, const Arrays& operands,
                       const std::function<Size(Size)>& size = std::identity());

enum class Effects : uint8_t { Keep, Drop };

/// Applies a whole graph to `inputs`, and returns its outputs.
Arrays call(const Graph& graph, std::span<const Array> inputs, Effects effects = Effects::Keep,
            const std::function<Size(Size)>& size = std::identity(), const Given& given = {});

}  // namespace steppe
