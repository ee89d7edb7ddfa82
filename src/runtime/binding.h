#pragma once

#include <optional>
#include <span>
#include <vector>

#include "runtime/array_data.h"
#include "runtime/plan.h"

namespace steppe {

/// How a region is cut up for one set of sizes, and where its working memory lies in the arena.
struct Tiling {
  int64_t extent;
  /// The share of the extent in each tile but the last.
  int64_t rows;
  int64_t tiles;
  /// Each task takes a run of tiles, and has accumulators of its own.
  int64_t tasks;
  int workers;
  /// If not 0, the extent is the rows of a matrix, and the tiles are those of this many matrices.
  int64_t matrices = 0;

  /// Packed matrices, then each task's accumulators, then each worker's scratch.
  int64_t offset = 0;
  int64_t packed_bytes = 0;
  int64_t task_bytes = 0;
  int64_t worker_bytes = 0;
  /// In a worker's scratch: where a tile's partial result waits to be accumulated.
  int64_t partial_offset = 0;

  /// For each step, the offset of its packed right operand and of its accumulator, or -1.
  struct StepOffsets {
    int64_t packed = -1;
    int64_t accumulator = -1;
  };
  std::vector<StepOffsets> steps = {};

  int64_t bytes() const { return packed_bytes + tasks * task_bytes + workers * worker_bytes; }
};

struct BoundControl;

/// A plan fitted to the sizes and strides of one call: all that a new shape costs.
class Binding {
 public:
  Binding(const Plan& plan, std::span<const int64_t> symbols, const Arrays& inputs, int threads);
  /// For a body: `sizes` are the values of all the table's expressions.
  Binding(const Plan& plan, std::span<const int64_t> sizes, std::span<const DimSpan> input_strides,
          int threads);
  ~Binding();
  Binding(const Binding&) = delete;
  Binding& operator=(const Binding&) = delete;

  bool suits(std::span<const int64_t> symbols, const Arrays& inputs, int threads) const;

  DimSpan list(ListId id) const { return lists_[id].values; }
  /// The node's place within its storage; the base is null.
  const View& view(NodeId id) const { return views_[id]; }
  /// In the arena, in a worker's scratch, or among the constants, as the storage's kind says.
  int64_t offset(StorageId id) const { return offsets_[id]; }
  int64_t arena_bytes() const { return arena_bytes_; }
  /// In the backend's memory. Never written, though views have no const form.
  std::byte* constants() const { return constants_address_; }
  const std::byte* constants_on_host() const {
    return reinterpret_cast<const std::byte*>(constants_.data());
  }
  /// What an accelerator remembers of earlier calls, during its turn.
  std::shared_ptr<void>& recordings() const { return recordings_; }
  /// Nothing if, at these sizes, the region's steps are better run one after another.
  const std::optional<Tiling>& tiling(size_t region) const { return tilings_[region]; }
  const BoundControl& control(size_t index) const { return *controls_[index]; }
  /// Roughly how many elements a call touches.
  double work() const { return work_; }

 private:
  struct List {
    DimSpan values;
    /// The strides of a contiguous array of that shape.
    DimSpan row_major;
  };

  DimSpan keep(DimSpan dims);
  void evaluate_lists(const Plan& plan, std::span<const int64_t> sizes);
  void lay_out_nodes(const Plan& plan, std::span<const DimSpan> input_strides);
  void place_constants(const Plan& plan);
  SmallVector<BoundControl*, 4> controls_among(const Plan& plan, uint32_t begin, uint32_t end);
  void place_temporaries(const Plan& plan);
  void place_tile_locals(const Plan& plan, const Region& region, Tiling& tiling);
  int64_t bytes_of(const Storage& storage) const;

  std::vector<int64_t> symbols_;
  std::vector<int64_t> input_strides_;
  int threads_;

  /// What the spans below point into.
  std::vector<int64_t> dims_;
  std::vector<List> lists_;
  std::vector<View> views_;
  std::vector<int64_t> offsets_;
  std::vector<int64_t> constants_;
  std::shared_ptr<void> uploaded_constants_;
  std::byte* constants_address_ = nullptr;
  mutable std::shared_ptr<void> recordings_;
  std::vector<std::optional<Tiling>> tilings_;
  std::vector<std::unique_ptr<BoundControl>> controls_;
  int64_t arena_bytes_ = 0;
  double work_ = 0;
};

}  // namespace steppe
