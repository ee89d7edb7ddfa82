// Kernels for tall, dense matrices that are no wider than a vector, such as points in space. A
// vector then holds as many whole rows as fit, and a shuffle stands in for each broadcast. Vectors
// run on into the rows that follow, so each kernel stops short and returns how far it came.

#if defined(STEPPE_MATMUL_NARROW_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPPE_MATMUL_NARROW_INL_H
#undef STEPPE_MATMUL_NARROW_INL_H
#else
#define STEPPE_MATMUL_NARROW_INL_H
#endif

#include <algorithm>

#include "backends/cpu/matmul/kernels.h"
#include "backends/cpu/matmul/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace steppe::cpu::HWY_NAMESPACE::products {

/// Lines up the elements of rows of `kLength` with the lanes of the same rows of `width`.
template <class T, int kLength>
class RowsInLanes {
 public:
  using D = hn::ScalableTag<T>;

  explicit RowsInLanes(int64_t width) : count_(kLanes<D> / std::max<int64_t>(kLength, width)) {
    hwy::MakeSigned<T> starts[kLanes<D>] = {};
    for (int64_t row = 0; row < count_; ++row)
      std::fill_n(starts + row * width, width, row * kLength);
    starts_ = hn::LoadU(Signed(), starts);
  }

  int64_t count() const { return count_; }

  /// Element `i` of each row, in all of that row's lanes.
  HWY_INLINE hn::Vec<D> spread(const T* rows, int i) const {
    if constexpr (2 * kLength > kLanes<D>) {
      return hn::Set(D(), rows[i]);
    } else {
      const auto indices = hn::IndicesFromVec(D(), hn::Add(starts_, hn::Set(Signed(), i)));
      return hn::TableLookupLanes(hn::LoadU(D(), rows), indices);
    }
  }

 private:
  using Signed = hn::RebindToSigned<D>;
  int64_t count_;
  hn::Vec<Signed> starts_;
};

/// The first rows of a panel of depth `kDepth`, with the bits that `multiply_panel` gives.
template <class T, int kDepth>
int64_t transform_rows(const Panel& panel) {
  using D = hn::ScalableTag<T>;
  constexpr int kChains = 4;
  const D d;
  const int64_t width = panel.width;
  const RowsInLanes<T, kDepth> rows(width);
  hn::Vec<D> factors[kDepth];
  STEPPE_UNROLLED for (int k = 0; k < kDepth; ++k) {
    const T* const line = reinterpret_cast<const T*>(panel.right) + k * panel.right_row_stride;
    T lanes[kLanes<D>] = {};
    for (int64_t row = 0; row < rows.count(); ++row) std::copy_n(line, width, lanes + row * width);
    factors[k] = hn::LoadU(d, lanes);
  }

  const T* const left = reinterpret_cast<const T*>(panel.left);
  T* const out = reinterpret_cast<T*>(panel.out);
  const int64_t last = panel.rows - kChains * rows.count() - kLanes<D>;
  int64_t row = 0;
  for (; row <= last; row += kChains * rows.count()) {
    hn::Vec<D> sums[kChains];
    STEPPE_UNROLLED for (int c = 0; c < kChains; ++c) sums[c] = hn::Zero(d);
    STEPPE_UNROLLED for (int k = 0; k < kDepth; ++k) {
      STEPPE_UNROLLED for (int c = 0; c < kChains; ++c) {
        const T* const first = left + (row + c * rows.count()) * kDepth;
        sums[c] = hn::MulAdd(rows.spread(first, k), factors[k], sums[c]);
      }
    }
    STEPPE_UNROLLED for (int c = 0; c < kChains; ++c) {
      hn::StoreU(sums[c], d, out + (row + c * rows.count()) * width);
    }
  }
  return row;
}

/// The first terms of a panel of `kRows` rows whose `left` is transposed.
template <class T, int kRows>
int64_t sum_outer_products(const Panel& panel) {
  using D = hn::ScalableTag<T>;
  constexpr int kChains = std::max(1, 8 / kRows);
  constexpr int64_t kAheadBytes = 1024;
  const D d;
  const int64_t width = panel.width;
  const RowsInLanes<T, kRows> terms(width);
  hn::Vec<D> sums[kChains][kRows];
  STEPPE_UNROLLED for (int c = 0; c < kChains; ++c) {
    STEPPE_UNROLLED for (int row = 0; row < kRows; ++row) sums[c][row] = hn::Zero(d);
  }

  const T* const left = reinterpret_cast<const T*>(panel.left);
  const T* const right = reinterpret_cast<const T*>(panel.right);
  const int64_t last = panel.depth - kChains * terms.count() - kLanes<D>;
  if (last < 0) return 0;
  int64_t k = 0;
  while (k <= last) {
    STEPPE_UNROLLED for (int c = 0; c < kChains; ++c, k += terms.count()) {
      prefetch</*kNearest=*/true>(left + k * kRows, kAheadBytes);
      prefetch</*kNearest=*/true>(right + k * width, kAheadBytes);
      const auto factors = held(hn::LoadU(d, right + k * width));
      STEPPE_UNROLLED for (int row = 0; row < kRows; ++row) {
        sums[c][row] = hn::MulAdd(terms.spread(left + k * kRows, row), factors, sums[c][row]);
      }
    }
  }

  T lanes[kRows][kLanes<D>];
  STEPPE_UNROLLED for (int row = 0; row < kRows; ++row) {
    STEPPE_UNROLLED for (int c = 1; c < kChains; ++c) {
      sums[0][row] = hn::Add(sums[0][row], sums[c][row]);
    }
    hn::StoreU(sums[0][row], d, lanes[row]);
  }
  for (int row = 0; row < kRows; ++row) {
    T* const out = reinterpret_cast<T*>(panel.out) + row * panel.out_row_stride;
    for (int64_t column = 0; column < width; ++column) {
      T sum = 0;
      for (int64_t term = 0; term < terms.count(); ++term) sum += lanes[row][term * width + column];
      out[column] = panel.accumulates ? out[column] + sum : sum;
    }
  }
  return k;
}

}  // namespace steppe::cpu::HWY_NAMESPACE::products
HWY_AFTER_NAMESPACE();

#endif
