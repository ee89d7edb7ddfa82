#pragma once

#include <array>
#include <cstdint>

#include "backends/cpu/matmul/product.h"

namespace steppe::cpu {

/// Some columns of a product, few enough that a row of them fits in registers. All three matrices
/// have the result's type, and the rows of `right` and `out` are contiguous.
struct Panel {
  const std::byte* left;
  int64_t left_row_stride;
  int64_t left_column_stride;
  const std::byte* right;
  int64_t right_row_stride;
  std::byte* out;
  int64_t out_row_stride;
  int64_t rows;
  int64_t depth;
  int64_t width;
  /// Whether to add to `out` rather than set it.
  bool accumulates;
  /// What to bring into L2 meanwhile: it starts this many bytes from `right`, and moves on by
  /// `ahead_step` bytes with each step of each tile.
  int64_t ahead = 0;
  int64_t ahead_step = 0;
};

/// The single-threaded kernels for one result type and instruction set.
struct MatmulKernels {
  static constexpr int kMaxLanes = 16;
  static constexpr int kMaxWidth = 4 * kMaxLanes;
  /// The most rows for `axpy`. With more, arithmetic takes longer than reading the matrix.
  static constexpr int64_t kMaxThinRows = 8;
  /// `convert` prefetches this many lines ahead, so a matrix that is converted in parts is best
  /// taken this many lines at a time.
  static constexpr int64_t kConvertLines = 8;

  /// Those that read one floating type and convert it to the result's as they go.
  struct Reading {
    /// Copies a matrix with any strides to one whose rows are contiguous.
    void (*convert)(const Matrix& from, const Matrix& to, int64_t rows, int64_t columns);
    /// For a few rows. `left` has the result's type and contiguous rows. The columns of `right` are
    /// contiguous, and at least a vector long.
    void (*dot)(const Product&);
    /// Likewise, but the rows of `right` and `out` are contiguous, and at least a vector long.
    void (*axpy)(const Product&);
  };

  /// For dense matrices that are no wider than a vector. Each returns how many rows, or terms, it
  /// has done, and leaves at least one.
  struct Narrow {
    /// For a `left` whose rows are this long. It only sets `out`.
    int64_t (*transform_rows)(const Panel&);
    /// For a `left` whose columns are.
    int64_t (*sum_outer_products)(const Panel&);
  };

  /// Elements in a vector: a power of two.
  int64_t lanes;
  /// The width at which panels run fastest, a multiple of `lanes`, and the widest that they can be.
  int64_t best_width;
  int64_t max_width;
  /// The rows in a tile of the best width.
  int64_t best_height;
  /// By width.
  std::array<void (*)(const Panel&), kMaxWidth + 1> panel;
  /// By length, up to `lanes`.
  std::array<Narrow, kMaxLanes + 1> narrow;
  std::array<Reading, 4> readings;

  const Reading& reading(DType dtype) const {
    return readings[static_cast<int>(dtype) - static_cast<int>(float16)];
  }
};

/// The kernels for float32 or float64 results, on the instruction set in use.
const MatmulKernels& matmul_kernels(DType dtype);

}  // namespace steppe::cpu
