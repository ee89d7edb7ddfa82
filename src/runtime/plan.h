#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/block_program.h"
#include "ir/graph.h"
#include "runtime/accelerator.h"

namespace steppe {

using StorageId = uint32_t;
inline constexpr uint32_t kNone = ~uint32_t{0};

/// What a step in a region does with an operand on each tile.
enum class TileRole : uint8_t {
  /// Reads all of it.
  Whole,
  /// Reads or writes the tile's share of one axis.
  Sliced,
  /// Writes a partial result, to be combined with those of the other tiles.
  Accumulated,
};

struct Operand {
  NodeId node;
  /// An Iota that a block program counts out, with no memory behind it.
  bool is_position = false;
  TileRole role = TileRole::Whole;
  uint8_t tile_axis = 0;
};

/// One call into the backend: a block program, or else the primitive of `root`.
struct Step {
  NodeId root;
  uint32_t program = kNone;
  /// The shape that a block program runs over.
  ListId domain = kEmptyList;
  uint32_t first_operand = 0;
  uint32_t input_count = 0;
  uint32_t output_count = 0;
  /// For a product whose right operand is among the plan's weights: which.
  uint32_t weight = kNone;
};

/// A large variable that a plan reads only as the right operand of products, so that it can be kept
/// packed from one call to the next.
struct Weight {
  uint32_t input;
  bool transposed;
};

/// Consecutive steps that are independent along an axis, so that a thread can take a tile of it
/// through all of them. Each sliced axis is a whole multiple of `extent`.
///
/// In a region of *stacks*, such as attention, every operand is a stack of equally many matrices,
/// and the steps are independent along all axes but the last. A tile may then also be some rows of
/// one matrix, for which a product reads all of its right operand's matrix.
struct Region {
  uint32_t begin;
  uint32_t end;
  /// A list of one size, or for stacks of two: the number of matrices, and of rows in each.
  ListId extent;
  /// Whether the extent is the second axis of block programs that reduce their first.
  bool by_columns = false;
};

/// A loop's body that is one region, so that a tile can be taken through every step of the loop.
struct LoopTile {
  /// A list of one size.
  ListId extent;
  std::vector<TileRole> output_roles;
  /// The body of a gated loop was compiled without its mask, and must see only the live rows.
  bool only_live_rows = false;
};

/// The memory of a node and its views, and of the nodes that update it in place.
struct Storage {
  enum class Kind : uint8_t {
    Input,
    Constant,
    /// In the call's arena.
    Temporary,
    /// A temporary that never leaves its region, so only one tile of it need exist for each thread.
    TileLocal,
    /// A buffer of its own, which outlives the call.
    Result,
  };

  Kind kind;
  /// The node that first fills it.
  NodeId node;
  /// Its position among the inputs or the results.
  uint32_t index = kNone;
  uint32_t first_step = kNone;
  uint32_t last_step = kNone;
  /// For a result: the input whose memory it takes over, if nobody else holds that.
  uint32_t donor = kNone;
  /// When tiled, it starts at the current tile's first row and not at the array's.
  bool holds_tile = false;
  /// For a tile-local one: whether it is cut along its second axis, as what a loop stacks is.
  bool holds_columns = false;
};

/// A compiled graph, for any sizes that pass its guards. Immutable once compiled.
struct Plan {
  Plan(Graph graph, const Backend& backend) : graph(std::move(graph)), backend(&backend) {}
  Plan(Plan&&) = default;  // NOLINT(performance-noexcept-move-constructor): a deque's may throw.

  Graph graph;
  const Backend* backend;
  /// Inputs that a reshape views on the assumption that they are contiguous. One that is not is
  /// copied on entry.
  std::vector<uint32_t> contiguous_inputs;

  /// For an accelerator: what the host works out first, from the scalars that it holds. It takes
  /// those among the inputs, and its outputs are this graph's further inputs.
  std::unique_ptr<Plan> prologue;

  std::vector<Step> steps;
  std::vector<Operand> operands;
  std::vector<BlockProgram> programs;
  std::vector<std::unique_ptr<PreparedProgram>> prepared;
  std::vector<Region> regions;
  std::vector<Weight> weights;
  std::optional<LoopTile> loop_tile;
  /// For a body, if an accelerator can run its whole loop as one kernel.
  std::unique_ptr<PreparedLoop> prepared_loop;
  /// For each of the graph's controls.
  std::vector<std::vector<Plan>> bodies;
  /// Steps from here on cannot fail, and so may overwrite variables.
  uint32_t first_commit = 0;

  std::vector<Storage> storages;
  /// By node; `kNone` for one that is dead or lives only inside a block program.
  std::vector<StorageId> storage_of;
  std::vector<StorageId> results;
  /// The temporaries in the order of their last steps.
  std::vector<StorageId> deaths;

  std::span<const Operand> inputs(const Step& step) const {
    return {operands.data() + step.first_operand, step.input_count};
  }
  std::span<const Operand> outputs(const Step& step) const {
    return {operands.data() + step.first_operand + step.input_count, step.output_count};
  }
  std::span<const Operand> all_operands(const Step& step) const {
    return {operands.data() + step.first_operand, step.input_count + step.output_count};
  }
};

/// Whether it is a result that a loop stacks. Its first axis is then that of the steps, and a
/// region cuts it along the second.
inline bool is_stacked(const Graph& graph, NodeId id) {
  return graph.op(id) == Op::Result &&
         graph.control(graph.operand(id, 0)).is_stacked(graph.param<uint32_t>(id, 0));
}

/// The plan as text: its guards, then its steps in order, with the user's line for each operation.
std::string describe(const Plan& plan);

}  // namespace steppe
