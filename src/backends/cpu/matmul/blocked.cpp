// The general method. A task takes a block of `out` through the whole depth, a stretch at a time.
// The stretch's part of `right` stays in L2, as panels, while bands of `left` pass by it.
//
// An operand is packed only if the kernel cannot read it where it lies, or if the cache could not
// hold it there. Each task packs for itself, so threads share nothing and never wait.

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "backends/cpu/matmul/methods.h"
#include "backends/cpu/matmul/scratch.h"
#include "base/machine.h"
#include "base/thread_pool.h"

namespace steppe::cpu {
namespace {

/// A multiple of every tile's height.
constexpr int64_t kRowUnit = 24;
/// Rows that meet a panel while it is in L1, if it fits there.
constexpr int64_t kBandRows = 2 * kRowUnit;
/// Packing an element costs about as much as using it for 8 rows, so it cannot pay below this.
constexpr int64_t kMinRowsToPack = 16;
/// A transposed `left` that meets this many columns repays being transposed back.
constexpr int64_t kManyUses = 128;
/// Up to this many rows, reading a matrix once in short stretches beats packing it.
constexpr int64_t kMaxRowsInPlace = 48;
/// With more rows than this, waiting for `right` costs less than reading `left` for every panel.
constexpr int64_t kMaxStreamedRows = 512;
/// Every task packs for itself, so a block is cut to give a thread several only if it is this long.
constexpr int64_t kMinSideToSpare = 1024;
/// Rows that repay laying `right` out in the lanes of registers.
constexpr int64_t kMinNarrowRows = 128;
/// So short a stretch of one panel stays in L1 while the tiles pass by it.
constexpr int64_t kNearDepth = 128;
/// Elements: some tens of microseconds.
constexpr int64_t kPackedPerTask = 1 << 17;

struct Blocking {
  int64_t l1_bytes;
  /// The part of `right` that a task keeps in L2, leaving as much for what streams through.
  int64_t block_bytes;
  /// The depth of a stretch. `left` is read once for each block of columns, and `out` is read and
  /// written once for each stretch, so the least moves when a block is twice as deep as it is wide.
  int64_t depth;

  explicit Blocking(DType dtype)
      : l1_bytes(machine().l1_bytes),
        block_bytes(std::clamp<int64_t>(machine().l2_bytes / 2, 1 << 17, 1 << 20)),
        depth(std::min<int64_t>(std::lround(std::sqrt(2 * block_bytes / size_of(dtype))), 512)) {}

  /// A transposed `left` is packed again for each block, so it is better met by wider ones.
  int64_t depth_for(const Matrix& left) const {
    return left.column_stride == 1 ? depth : depth / 2;
  }

  /// The depth of each stretch but the last.
  int64_t stretch_of(const Product& product) const {
    const int64_t whole = product.depth;
    const int64_t most = depth_for(product.left);
    return whole <= most ? whole : ceil_div(whole, ceil_div(whole, most));
  }

  /// Whether some lines that are `stride` elements apart can stay in cache where they lie. Strides
  /// that are multiples of 1 KiB put them all in a few of its sets.
  bool can_hold(int64_t lines, int64_t stride, DType dtype) const {
    const int64_t bytes = std::abs(stride) * size_of(dtype);
    return bytes * lines <= l1_bytes ||
           (bytes % 1024 != 0 && bytes * std::min(lines, depth) <= block_bytes);
  }
};

const Blocking& blocking_for(DType dtype) {
  static const Blocking blockings[] = {Blocking(float32), Blocking(float64)};
  return blockings[dtype == float64 ? 1 : 0];
}

bool is_readable(const Matrix& right, DType dtype) {
  return right.dtype == dtype && right.column_stride == 1;
}

bool is_small(const Blocking& blocking, int64_t elements, DType dtype) {
  return elements * size_of(dtype) <= blocking.l1_bytes / 2;
}

bool should_pack_left(const Blocking& blocking, const Product& product) {
  const Matrix& left = product.left;
  if (left.dtype != product.out.dtype) return true;
  if (left.column_stride == 1 || product.rows == 1) return false;
  if (product.columns >= kManyUses && !is_small(blocking, product.rows * product.depth, left.dtype))
    return true;
  return !blocking.can_hold(product.depth, left.column_stride, left.dtype);
}

bool should_pack_right(const MatmulKernels& kernels, const Blocking& blocking,
                       const Product& product) {
  const Matrix& right = product.right;
  if (!is_readable(right, product.out.dtype)) return true;
  if (blocking.can_hold(product.depth, right.row_stride, right.dtype)) {
    // A load that straddles two lines takes up to twice as long, unless both are in L1.
    const int64_t vector_bytes = kernels.lanes * size_of(right.dtype);
    const bool straddles = right.row_stride % kernels.lanes != 0 ||
                           reinterpret_cast<uintptr_t>(right.data) % vector_bytes != 0;
    return straddles && product.rows >= 4 * kMinRowsToPack && product.columns > kernels.lanes &&
           !is_small(blocking, product.depth * product.columns, right.dtype);
  }
  const int64_t span = product.depth * std::abs(right.row_stride) * size_of(right.dtype);
  return product.rows >= kMinRowsToPack || span > blocking.block_bytes;
}

/// The rows of `left` to take at a time.
int64_t band_height(const Blocking& blocking, const Product& product, int64_t max_width,
                    bool packs_left, bool right_is_in_place) {
  if (packs_left && product.left.row_stride == 1) {
    // A transposed band is read in pieces as long as it is high, so it takes what L2 has to spare.
    const int64_t spare = blocking.depth / 2 - product.columns;
    return std::max<int64_t>(1, spare / kBandRows) * kBandRows;
  }
  if (!packs_left && product.columns <= max_width) return product.rows;
  // Where neither is packed, the smaller stays in L2 while the other passes once.
  if (!packs_left && right_is_in_place && product.rows <= std::min(product.columns, product.depth))
    return product.rows;
  // So shallow a product is mostly stores, which want no more streams than prefetchers follow.
  if (product.depth > 8 || product.columns <= max_width) return kBandRows;
  const int64_t out_bytes = product.rows * product.columns * size_of(product.out.dtype);
  return out_bytes <= 2 * blocking.block_bytes ? kRowUnit : kRowUnit / 4;
}

/// The width of the next panel. The last is never left narrower than a vector if it can be helped.
int64_t panel_width(const MatmulKernels& kernels, int64_t remaining) {
  if (remaining <= kernels.max_width) return remaining;
  const int64_t best = kernels.best_width;
  return remaining < best + kernels.lanes ? best - kernels.lanes : best;
}

int64_t in_whole_vectors(const MatmulKernels& kernels, int64_t width) {
  return (width + kernels.lanes - 1) & -kernels.lanes;
}

/// An odd number of vectors, so that lines of this length fall in different sets of the cache.
int64_t padded(const MatmulKernels& kernels, int64_t length) {
  return in_whole_vectors(kernels, length) | kernels.lanes;
}

/// Copies a band of `left`, which will meet `columns`, to `room`.
Matrix pack_band(const MatmulKernels& kernels, const Matrix& band, int64_t rows, int64_t depth,
                 int64_t columns, const Matrix& room) {
  const auto convert = kernels.reading(band.dtype).convert;
  // Left transposed, a band costs a tile one more cache line at each step. Only the widest vectors
  // make a step long enough to hide most of that.
  const bool has_long_steps = kernels.lanes * size_of(room.dtype) == kAlignment;
  if (has_long_steps && columns < kManyUses && band.row_stride == 1 && band.column_stride != 1) {
    const Matrix packed{room.data, padded(kernels, rows), 1, room.dtype};
    convert(band.transposed(), packed, depth, rows);
    return packed.transposed();
  }
  const Matrix packed{room.data, padded(kernels, depth), 1, room.dtype};
  convert(band, packed, rows, depth);
  return packed;
}

/// Lays all of `right` out in panels. Each row's room is rounded up to whole vectors.
void pack_panels(const MatmulKernels& kernels, const Matrix& right, int64_t depth, int64_t columns,
                 const Matrix& packed) {
  const auto convert = kernels.reading(right.dtype).convert;
  const bool by_rows = std::abs(right.column_stride) < std::abs(right.row_stride);
  const int64_t step =
      by_rows && columns > kernels.max_width ? MatmulKernels::kConvertLines : depth;
  for (int64_t k = 0; k < depth; k += step) {
    for (int64_t column = 0, width = 0; column < columns; column += width) {
      width = panel_width(kernels, columns - column);
      const Matrix panel{packed.data + column * depth * size_of(packed.dtype),
                         in_whole_vectors(kernels, width), 1, packed.dtype};
      convert(right.from(k, column), panel.from(k, 0), std::min(step, depth - k), width);
    }
  }
}

/// Where a stretch of `right` is: rows `row_stride` apart, or else panels, each `panel_depth` deep,
/// of which the stretch starts at row `first`.
struct Stretch {
  const std::byte* data;
  int64_t row_stride = 0;
  int64_t panel_depth = 0;
  int64_t first = 0;
};

/// All of a panel but its width and its `right`.
Panel first_panel(const Matrix& left, const Matrix& out, int64_t rows, int64_t depth,
                  bool accumulates) {
  return {.left = left.data,
          .left_row_stride = left.row_stride,
          .left_column_stride = left.column_stride,
          .right = nullptr,
          .right_row_stride = 0,
          .out = out.data,
          .out_row_stride = out.row_stride,
          .rows = rows,
          .depth = depth,
          .width = 0,
          .accumulates = accumulates};
}

/// Does most of a panel that is the whole of a narrow product, and leaves the rest in `panel`.
void start_if_narrow(const MatmulKernels& kernels, Panel& panel, int64_t element_bytes) {
  if (std::max(panel.depth, panel.width) > kernels.lanes || panel.rows < kMinNarrowRows ||
      panel.accumulates || panel.left_column_stride != 1 || panel.left_row_stride != panel.depth ||
      panel.out_row_stride != panel.width) {
    return;
  }
  const int64_t done = kernels.narrow[panel.depth].transform_rows(panel);
  panel.left += done * panel.depth * element_bytes;
  panel.out += done * panel.width * element_bytes;
  panel.rows -= done;
}

/// Runs `band`, whose members that concern columns are not yet set, on each panel.
void multiply_band(const MatmulKernels& kernels, Panel& band, const Stretch& right, int64_t columns,
                   int64_t element_bytes) {
  for (int64_t column = 0; column < columns; column += band.width) {
    band.width = panel_width(kernels, columns - column);
    if (right.panel_depth == 0) {
      band.right_row_stride = right.row_stride;
      band.right = right.data + column * element_bytes;
    } else {
      band.right_row_stride = in_whole_vectors(kernels, band.width);
      const int64_t offset = column * right.panel_depth + right.first * band.right_row_stride;
      band.right = right.data + offset * element_bytes;
    }
    start_if_narrow(kernels, band, element_bytes);
    kernels.panel[band.width](band);
    band.out += band.width * element_bytes;
  }
}

void multiply_block(const MatmulKernels& kernels, const Product& product, bool is_packed) {
  const auto& [left, right, out, rows, depth, columns, adds] = product;
  const DType dtype = out.dtype;
  const int64_t bytes = size_of(dtype);
  const Blocking& blocking = blocking_for(dtype);
  const bool packs_left = should_pack_left(blocking, product);
  const bool packs_right = !is_packed && should_pack_right(kernels, blocking, product);
  const int64_t band_rows =
      band_height(blocking, product, kernels.max_width, packs_left, !packs_right && !is_packed);
  const int64_t step = blocking.stretch_of(product);
  const Scratch left_room(
      Scratch::kLeft, packs_left ? padded(kernels, band_rows) * padded(kernels, step) * bytes : 0);
  const Scratch right_room(Scratch::kRight,
                           packs_right ? step * in_whole_vectors(kernels, columns) * bytes : 0);

  for (int64_t k = 0; k < depth; k += step) {
    const int64_t terms = std::min(step, depth - k);
    Stretch stretch{right.data, 0, depth, k};
    if (packs_right) {
      pack_panels(kernels, right.from(k, 0), terms, columns, {right_room.data(), 0, 1, dtype});
      stretch = {right_room.data(), 0, terms, 0};
    } else if (!is_packed) {
      stretch = {right.from(k, 0).data, right.row_stride};
    }
    for (int64_t row = 0; row < rows; row += band_rows) {
      const int64_t height = std::min(band_rows, rows - row);
      const Matrix band = packs_left ? pack_band(kernels, left.from(row, k), height, terms, columns,
                                                 {left_room.data(), 0, 1, dtype})
                                     : left.from(row, k);
      Panel panel = first_panel(band, out.from(row, 0), height, terms, adds || k > 0);
      multiply_band(kernels, panel, stretch, columns, bytes);
    }
  }
}

/// The columns as pieces of whole panels. A ragged edge of up to a vector joins the panel before
/// it, as in `panel_width`.
EvenPieces in_panels(const MatmulKernels& kernels, int64_t columns, int64_t count) {
  const int64_t panels =
      std::max<int64_t>(1, ceil_div(columns - kernels.lanes, kernels.best_width));
  return {columns, kernels.best_width, panels, count};
}

/// For a packed `right` that comes from memory and meets few rows. All the rows pass by each
/// stretch of a panel, and meanwhile the next is fetched, so that arithmetic hides the whole wait.
/// One stretch of `left` meets every panel in turn, since all of `left` might not stay in L2.
void multiply_streaming(const MatmulKernels& kernels, const Product& product) {
  const auto& [left, right, out, rows, depth, columns, adds] = product;
  const int64_t bytes = size_of(out.dtype);
  const Blocking& blocking = blocking_for(out.dtype);
  const int64_t step = blocking.stretch_of(product);
  const int64_t tiles = ceil_div(rows, kernels.best_height);
  for (int64_t k = 0; k < depth; k += step) {
    Panel panel = first_panel(left.from(0, k), out, rows, std::min(step, depth - k), k > 0);
    for (int64_t column = 0; column < columns; column += panel.width) {
      panel.width = panel_width(kernels, columns - column);
      panel.right_row_stride = in_whole_vectors(kernels, panel.width);
      panel.out = out.from(0, column).data;
      const int64_t line_bytes = panel.right_row_stride * bytes;
      const int64_t panel_start = column * depth * bytes;
      panel.right = right.data + panel_start + k * line_bytes;
      const bool is_last = column + panel.width == columns;
      panel.ahead = is_last ? panel.depth * line_bytes - panel_start : depth * line_bytes;
      panel.ahead_step = std::min(ceil_div(line_bytes, tiles), kAlignment);
      kernels.panel[panel.width](panel);
    }
  }
}

void multiply_blocks(const MatmulKernels& kernels, const Product& product, bool is_packed) {
  const Blocking& blocking = blocking_for(product.out.dtype);
  const int64_t column_bytes =
      std::min(product.depth, blocking.depth_for(product.left)) * size_of(product.out.dtype);
  const double work = work_in_panels(product, kernels.lanes);
  const int threads = work < 2 * kMinTaskWork ? 1 : available_threads();
  if (threads == 1 && work < kMaxTaskWork &&
      product.columns * column_bytes <= blocking.block_bytes) {
    return multiply_block(kernels, product, is_packed);
  }

  const int64_t width =
      blocking.block_bytes / column_bytes / kernels.best_width * kernels.best_width;
  EvenPieces columns =
      in_panels(kernels, product.columns,
                ceil_div(std::max<int64_t>(1, product.columns - kernels.lanes), width));
  const int64_t unit = product.columns >= kernels.best_width ? kernels.best_height : kRowUnit;
  EvenPieces rows(product.rows, unit, ceil_div(product.rows, unit), 1);
  // Square blocks read the least. A few tasks must also divide evenly among the threads.
  const auto is_enough = [&](int64_t tasks) {
    const bool may_spare = std::max(rows.mean_size(), columns.mean_size()) >= kMinSideToSpare;
    return tasks >= task_count(work, threads, may_spare ? 4 : 1) &&
           (tasks < threads || tasks % threads == 0 || tasks >= 8 * threads);
  };
  while (!is_enough(rows.count() * columns.count()) && (rows.can_grow() || columns.can_grow())) {
    const bool taller = rows.mean_size() >= columns.mean_size();
    (rows.can_grow() && (taller || !columns.can_grow()) ? rows : columns).grow();
  }

  parallel_for(rows.count() * columns.count(), [&](int64_t task) {
    multiply_block(kernels,
                   product.block(rows[task / columns.count()], columns[task % columns.count()]),
                   is_packed);
  });
}

}  // namespace

bool is_as_good_as_packed(const Matrix& right, int64_t depth, int64_t columns, DType dtype) {
  const Blocking& blocking = blocking_for(dtype);
  return is_readable(right, dtype) && is_small(blocking, depth * columns, dtype) &&
         blocking.can_hold(depth, right.row_stride, dtype);
}

void pack_matrix(const MatmulKernels& kernels, const Matrix& right, int64_t depth, int64_t columns,
                 const Matrix& packed) {
  const EvenPieces pieces = in_panels(kernels, columns, depth * columns / kPackedPerTask + 1);
  parallel_for(pieces.count(), [&](int64_t task) {
    const Range some = pieces[task];
    pack_panels(kernels, right.from(0, some.begin), depth, some.size(), packed.from(0, some.begin));
  });
}

void unpack_matrix(const MatmulKernels& kernels, const Matrix& packed, int64_t depth,
                   int64_t columns, const Matrix& right) {
  const auto convert = kernels.reading(packed.dtype).convert;
  const EvenPieces pieces = in_panels(kernels, columns, depth * columns / kPackedPerTask + 1);
  parallel_for(pieces.count(), [&](int64_t task) {
    const auto [begin, end] = pieces[task];
    for (int64_t column = begin, width = 0; column < end; column += width) {
      width = panel_width(kernels, end - column);
      const Matrix panel{packed.from(0, column).data, in_whole_vectors(kernels, width), 1,
                         packed.dtype};
      if (right.column_stride == 1) {
        convert(panel, right.from(0, column), depth, width);
      } else {
        convert(panel.transposed(), right.from(0, column).transposed(), width, depth);
      }
    }
  });
}

void multiply_blocked(const MatmulKernels& kernels, const Product& product) {
  multiply_blocks(kernels, product, false);
}

bool suits_short_stretches(const Product& product) {
  const auto& [left, right, out, rows, depth, columns, adds] = product;
  return rows <= kMaxRowsInPlace && left.dtype == out.dtype && is_readable(right, out.dtype) &&
         !blocking_for(out.dtype).can_hold(depth, right.row_stride, right.dtype);
}

void multiply_in_short_stretches(const MatmulKernels& kernels, const Product& product) {
  const int64_t bytes = size_of(product.out.dtype);
  // The prefetcher follows about 32 pages at once.
  const int64_t step = std::abs(product.right.row_stride) * bytes <= 4096 ? 64 : 32;
  const EvenPieces pieces =
      in_panels(kernels, product.columns, task_count(product.work(), available_threads(), 4));
  parallel_for(pieces.count(), [&](int64_t task) {
    const Product block = product.block({0, product.rows}, pieces[task]);
    for (int64_t k = 0; k < block.depth; k += step) {
      Panel panel = first_panel(block.left.from(0, k), block.out, block.rows,
                                std::min(step, block.depth - k), block.adds || k > 0);
      multiply_band(kernels, panel, {block.right.from(k, 0).data, block.right.row_stride},
                    block.columns, bytes);
    }
  });
}

bool suits_outer_products(const MatmulKernels& kernels, const Product& product) {
  const auto& [left, right, out, rows, depth, columns, adds] = product;
  const auto is_dense = [&](const Matrix& tall, int64_t width) {
    return is_readable(tall, out.dtype) && tall.row_stride == width;
  };
  return depth >= 4 * kMinNarrowRows && rows <= 2 * kernels.max_width &&
         columns <= kernels.max_width && is_dense(left.transposed(), rows) &&
         is_dense(right, columns);
}

void multiply_by_outer_products(const MatmulKernels& kernels, const Product& product) {
  const auto& [left, right, out, rows, depth, columns, adds] = product;
  const int64_t side = std::max(rows, columns);
  const bool is_narrow = side <= kernels.lanes;
  const int64_t step =
      is_narrow ? blocking_for(out.dtype).depth * (kernels.lanes / side) : kNearDepth;
  const int64_t line_bytes = columns * size_of(out.dtype);
  for (int64_t k = 0; k < depth;) {
    Panel panel = first_panel(left.from(0, k), out, rows, std::min(step, depth - k), adds || k > 0);
    panel.right = right.from(k, 0).data;
    panel.right_row_stride = right.row_stride;
    panel.width = columns;
    panel.ahead = step * line_bytes;
    panel.ahead_step =
        std::min(ceil_div(line_bytes, ceil_div(rows, kernels.best_height)), kAlignment);
    const int64_t done = is_narrow ? kernels.narrow[rows].sum_outer_products(panel) : 0;
    if (done == 0) kernels.panel[columns](panel);
    k += done > 0 ? done : panel.depth;
  }
}

void multiply_packed(const MatmulKernels& kernels, const Product& product) {
  const auto& [left, right, out, rows, depth, columns, adds] = product;
  const bool streams = depth * columns * size_of(out.dtype) > blocking_for(out.dtype).block_bytes &&
                       rows <= kMaxStreamedRows && left.dtype == out.dtype &&
                       left.column_stride == 1;
  const int threads = streams ? available_threads() : 1;
  const EvenPieces pieces = in_panels(kernels, columns, task_count(product.work(), threads, 16));
  if (!streams || pieces.count() < threads) return multiply_blocks(kernels, product, true);
  parallel_for(pieces.count(), [&](int64_t task) {
    multiply_streaming(kernels, product.block({0, product.rows}, pieces[task]));
  });
}

}  // namespace steppe::cpu
