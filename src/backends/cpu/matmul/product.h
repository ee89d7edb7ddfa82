#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "backends/cpu/ranges.h"
#include "steppe/base/dtype.h"

namespace steppe::cpu {

/// A matrix without its sizes. Strides count elements, and are 1 on an axis that had size 1.
struct Matrix {
  std::byte* data;
  int64_t row_stride;
  int64_t column_stride;
  DType dtype;

  /// The part that starts at this element.
  Matrix from(int64_t row, int64_t column) const {
    const int64_t offset = row * row_stride + column * column_stride;
    return {data + offset * size_of(dtype), row_stride, column_stride, dtype};
  }
  Matrix transposed() const { return {data, column_stride, row_stride, dtype}; }
  template <class T>
  T* elements() const {
    return reinterpret_cast<T*>(data);
  }
};

/// out[rows, columns] = left[rows, depth] @ right[depth, columns]. No size is 0.
struct Product {
  Matrix left;
  Matrix right;
  Matrix out;
  int64_t rows;
  int64_t depth;
  int64_t columns;
  /// Whether to add to `out`. Only the methods that use panels can.
  bool adds = false;

  /// The same sums, with the operands' roles exchanged.
  Product transposed() const {
    return {right.transposed(), left.transposed(), out.transposed(), columns, depth, rows};
  }

  /// The product that makes one block of `out`.
  Product block(Range some_rows, Range some_columns) const {
    return {left.from(some_rows.begin, 0),
            right.from(0, some_columns.begin),
            out.from(some_rows.begin, some_columns.begin),
            some_rows.size(),
            depth,
            some_columns.size(),
            adds};
  }

  /// The product that sums only some of the terms, into `partial`.
  Product slice(Range terms, const Matrix& partial) const {
    return {left.from(0, terms.begin),
            right.from(terms.begin, 0),
            partial,
            rows,
            terms.size(),
            columns};
  }

  /// A measure of time, in float32 multiply-adds at full speed. Moving an element from a far cache
  /// takes about as long as 4 of those, which is what counts when the product is thin.
  double work() const {
    const auto m = static_cast<double>(rows);
    const auto k = static_cast<double>(depth);
    const auto n = static_cast<double>(columns);
    return (m * k * n + 4 * (m * k + k * n + m * n)) * (out.dtype == float32 ? 1 : 2);
  }
};

/// The same for panels, of which a narrow one takes as long as a whole vector.
inline double work_in_panels(Product product, int64_t lanes) {
  product.columns = std::max(product.columns, lanes);
  return product.work();
}

/// About 5 µs on a core that does 50 multiply-adds a nanosecond: several times a task's overhead.
inline constexpr double kMinTaskWork = 1 << 18;
/// The least in a task, if a thread is to have several.
inline constexpr double kSpareTaskWork = 16 * kMinTaskWork;
/// About 40 ms, so that an interrupt is heard soon.
inline constexpr double kMaxTaskWork = 1U << 31;

/// The tasks to share `work` among `threads`: up to `most_each` for each, so that a thread that
/// starts late holds nobody up, and more if that would make them too long. Small work gets one for
/// each, since a task that another thread takes leaves its operands behind in a cache.
inline int64_t task_count(double work, int threads, int most_each) {
  const double each = std::clamp<double>(work / threads / kSpareTaskWork, 1, most_each);
  const double affordable = std::min(work / kMinTaskWork, threads * each);
  auto count = threads == 1 ? 1 : static_cast<int64_t>(affordable);
  if (count > threads) count -= count % threads;
  return std::max(count, static_cast<int64_t>(std::min(work / kMaxTaskWork, 0x1p40)) + 1);
}

}  // namespace steppe::cpu
