#pragma once

#include <algorithm>
#include <optional>

#include "runtime/frame.h"

namespace steppe {

/// One tile of an extent, and the steps' operands as they look from inside it.
class Tile {
 public:
  /// `scratch` holds the tile-local storages.
  Tile(const Frame& frame, int64_t extent, std::byte* scratch)
      : frame_(frame), extent_(extent), scratch_(scratch) {}

  void move_to(int64_t start, int64_t rows) {
    start_ = start;
    room_ = rows;
    rows_ = std::min(rows, extent_ - start);
  }

  /// In a region of stacks: makes the extent the rows of this matrix.
  void move_to_matrix(int64_t matrix) { matrix_ = matrix; }

  /// A step's operands and domain, valid until the next call.
  struct Narrowed {
    DimSpan domain;
    std::span<View> operands;
  };
  Narrowed narrow(const Step& step);

  /// For a loop, which finds its own rows: the step's whole operands, valid until the next call.
  /// Of a tile-local one only this tile's rows exist.
  Views whole_operands(const Step& step);

  /// This tile's rows of a whole array, valid until the next call.
  View rows_of(View whole);

 private:
  /// Fills `views_`, and makes room for the shapes and strides that may replace theirs.
  void load_views(const Step& step);
  /// Returns whether its memory starts at the tile.
  bool place(const Operand& operand, View& view);
  void close_up_rows(View& view, int64_t row_elements);
  void narrow_to_matrix(View& view, bool holds_tile, bool all_rows);
  void narrow_axis(View& view, int axis, bool holds_tile);
  DimSpan narrowed(DimSpan shape, int axis);

  const Frame& frame_;
  int64_t extent_;
  std::byte* scratch_;
  int64_t start_ = 0;
  int64_t rows_ = 0;
  /// The rows that tile-local storages have room for.
  int64_t room_ = 0;
  std::optional<int64_t> matrix_;
  ViewList views_;
  SmallVector<int64_t, 128> shapes_;
};

}  // namespace steppe
