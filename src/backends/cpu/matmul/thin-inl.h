// Kernels for a few rows times a large matrix, which they read once, in place, along whichever axis
// is contiguous. Memory is their limit, so they keep several long streams of it in flight.

#if defined(STEPPE_MATMUL_THIN_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPPE_MATMUL_THIN_INL_H
#undef STEPPE_MATMUL_THIN_INL_H
#else
#define STEPPE_MATMUL_THIN_INL_H
#endif

#include <algorithm>
#include <bit>

#include "backends/cpu/matmul/kernels.h"
#include "backends/cpu/matmul/vectors-inl.h"
#include "base/machine.h"

HWY_BEFORE_NAMESPACE();
namespace steppe::cpu::HWY_NAMESPACE::products {

/// Lines of `right` read together. Each stream takes its own part of the matrix, so that it runs on
/// from one line into the next and the prefetcher never has to start again. From memory, 8 measured
/// 10% faster than 4, and 12 no faster; but dot products of several rows have registers for only 4.
inline constexpr int kManyStreams = 8;
inline constexpr int kFewStreams = 4;
/// Rows of `left` that share a pass: with the streams, half of the registers.
inline constexpr int kRowsPerPass = kRegisters / 2 / kFewStreams;
/// With all the streams, what one core reads during the latency of memory, twice over.
inline constexpr int64_t kPrefetchBytes = 1024;

/// Several rows share each load of `right`, and would wait on their factors' broadcasts. So they
/// take several vectors at a turn, from as many streams as the registers allow.
inline constexpr int kSharedVectors = kRegisters == 32 ? 3 : 2;
inline constexpr int kSharedStreams = kRegisters == 32 ? kManyStreams : 6;

/// A prefetch takes the place of a load, so there should be only one for each cache line.
template <class Source>
constexpr bool starts_line(int64_t element) {
  return element * sizeof(Source) % kAlignment == 0;
}

/// Writes the sum of each vector's lanes. Merging them as it goes shares most of the shuffles.
template <class D, class V, int kStreams>
HWY_INLINE void sum_lanes(D d, const V (&vectors)[kStreams], hn::TFromD<D>* sums) {
  if constexpr (kLanes<D> == 1) {
    STEPPE_UNROLLED for (int i = 0; i < kStreams; ++i) hn::StoreU(vectors[i], d, sums + i);
#if HWY_TARGET != HWY_SCALAR
  } else if constexpr (kLanes<D> > kStreams) {
    const hn::Half<D> half;
    hn::Vec<hn::Half<D>> halves[kStreams];
    STEPPE_UNROLLED for (int i = 0; i < kStreams; ++i) {
      halves[i] = hn::Add(hn::LowerHalf(half, vectors[i]), hn::UpperHalf(half, vectors[i]));
    }
    sum_lanes(half, halves, sums);
  } else {
    V merged[kStreams];
    STEPPE_UNROLLED for (int i = 0; i < kStreams; ++i) merged[i] = vectors[i];
    STEPPE_UNROLLED for (int round = 1; round <= std::countr_zero(1U * kLanes<D>); ++round) {
      STEPPE_UNROLLED for (int i = 0; i < kStreams >> round; ++i) {
        merged[i] = hn::Add(hn::ConcatEven(d, merged[2 * i + 1], merged[2 * i]),
                            hn::ConcatOdd(d, merged[2 * i + 1], merged[2 * i]));
      }
    }
    STEPPE_UNROLLED for (int i = 0; i < kStreams / kLanes<D>; ++i) {
      hn::StoreU(merged[i], d, sums + i * kLanes<D>);
    }
#endif
  }
}

/// The dot products of `kRows` rows with the columns `first`, `first + gap` and so on. Streams
/// past the last column repeat it.
template <class T, class Source, int kRows, int kStreams>
HWY_INLINE void dot_tile(const Product& product, int64_t first_row, int64_t first, int64_t gap,
                         bool prefetches) {
  using D = hn::ScalableTag<T>;
  const D d;
  const int64_t left_stride = product.left.row_stride;
  const T* left = product.left.elements<T>() + first_row * left_stride;
  int64_t columns[kStreams];
  const Source* streams[kStreams];
  hn::Vec<D> sums[kRows][kStreams];
  STEPPE_UNROLLED for (int s = 0; s < kStreams; ++s) {
    columns[s] = std::min(first + s * gap, product.columns - 1);
    streams[s] = product.right.elements<Source>() + columns[s] * product.right.column_stride;
    STEPPE_UNROLLED for (int row = 0; row < kRows; ++row) sums[row][s] = hn::Zero(d);
  }

  const int64_t edge = product.depth - kLanes<D>;
  int64_t k = 0;
  for (; k < edge; k += kLanes<D>) {
    if (prefetches && starts_line<Source>(k)) {
      STEPPE_UNROLLED for (int s = 0; s < kStreams; ++s) prefetch(streams[s] + k, kPrefetchBytes);
    }
    hn::Vec<D> factors[kRows];
    STEPPE_UNROLLED for (int row = 0; row < kRows; ++row) {
      factors[row] = hn::LoadU(d, left + row * left_stride + k);
    }
    STEPPE_UNROLLED for (int s = 0; s < kStreams; ++s) {
      const auto values = held(load(d, streams[s] + k));
      STEPPE_UNROLLED for (int row = 0; row < kRows; ++row) {
        sums[row][s] = hn::MulAdd(factors[row], values, sums[row][s]);
      }
    }
  }

  // The last vector ends at the edge, and its lanes that were already summed stay as they are.
  const auto summed = hn::FirstN(d, k - edge);
  STEPPE_UNROLLED for (int row = 0; row < kRows; ++row) {
    const auto factor = hn::LoadU(d, left + row * left_stride + edge);
    STEPPE_UNROLLED for (int s = 0; s < kStreams; ++s) {
      const auto sum = hn::MulAdd(factor, load(d, streams[s] + edge), sums[row][s]);
      sums[row][s] = hn::IfThenElse(summed, sums[row][s], sum);
    }
    T totals[kStreams];
    sum_lanes(d, sums[row], totals);
    T* out = product.out.elements<T>() + (first_row + row) * product.out.row_stride;
    STEPPE_UNROLLED for (int s = 0; s < kStreams; ++s) {
      out[columns[s] * product.out.column_stride] = totals[s];
    }
  }
}

template <class T, class Source>
void dot(const Product& product) {
  // A smaller matrix is likely to be in cache, where prefetches only compete with the loads.
  const bool prefetches =
      product.depth * product.columns * int64_t{sizeof(Source)} > machine().l2_bytes / 2;
  if (product.rows == 1 && product.columns >= kManyStreams) {
    const int64_t gap = ceil_div(product.columns, kManyStreams);
    for (int64_t j = 0; j < gap; ++j)
      dot_tile<T, Source, 1, kManyStreams>(product, 0, j, gap, prefetches);
    return;
  }
  const int64_t gap = ceil_div(product.columns, kFewStreams);
  for (int64_t j = 0; j < gap; ++j) {
    int64_t row = 0;
    for (; row + kRowsPerPass <= product.rows; row += kRowsPerPass) {
      dot_tile<T, Source, kRowsPerPass, kFewStreams>(product, row, j, gap, prefetches);
    }
    if (kRowsPerPass > 3 && row + 3 == product.rows) {
      dot_tile<T, Source, 3, kFewStreams>(product, row, j, gap, prefetches);
      continue;
    }
    if (kRowsPerPass > 2 && row + 2 <= product.rows) {
      dot_tile<T, Source, 2, kFewStreams>(product, row, j, gap, prefetches);
      row += 2;
    }
    if (row < product.rows) dot_tile<T, Source, 1, kFewStreams>(product, row, j, gap, prefetches);
  }
}

/// Adds to each row of `out` its multiples of the rows `first`, `first + gap` and so on of `right`,
/// `kTerms` in all. `kRows` is 1, which keeps the factors in registers, or else the most there are.
template <class T, class Source, int kRows, int kTerms>
HWY_INLINE void add_multiples(const Product& product, int64_t first, int64_t gap) {
  using D = hn::ScalableTag<T>;
  const D d;
  const int64_t rows = kRows == 1 ? 1 : product.rows;
  const int64_t columns = product.columns;
  const int64_t out_stride = product.out.row_stride;
  T* out = product.out.elements<T>();
  const Source* streams[kTerms];
  T factors[kRows][kTerms];
  STEPPE_UNROLLED for (int s = 0; s < kTerms; ++s) {
    const int64_t k = first + s * gap;
    streams[s] = product.right.elements<Source>() + k * product.right.row_stride;
    for (int64_t row = 0; row < rows; ++row) {
      factors[row][s] = product.left.elements<T>()[row * product.left.row_stride + k];
    }
  }

  const auto add_at = [&]<int kVectors>(int64_t j, const auto& blend) HWY_ATTR {
    hn::Vec<D> values[kTerms][kVectors];
    STEPPE_UNROLLED for (int s = 0; s < kTerms; ++s) {
      STEPPE_UNROLLED for (int v = 0; v < kVectors; ++v) {
        if (starts_line<Source>(kVectors > 1 ? v * kLanes<D> : j))
          prefetch(streams[s] + j + v * kLanes<D>, kPrefetchBytes);
        values[s][v] = load(d, streams[s] + j + v * kLanes<D>);
      }
    }
    for (int64_t row = 0; row < rows; ++row) {
      // The terms meet each other first, so that the long running sum is rounded once for them all.
      hn::Vec<D> terms[kVectors];
      STEPPE_UNROLLED for (int s = 0; s < kTerms; ++s) {
        const auto factor = hn::Set(d, factors[row][s]);
        STEPPE_UNROLLED for (int v = 0; v < kVectors; ++v) {
          terms[v] =
              s == 0 ? hn::Mul(factor, values[s][v]) : hn::MulAdd(factor, values[s][v], terms[v]);
        }
      }
      STEPPE_UNROLLED for (int v = 0; v < kVectors; ++v) {
        T* sums = out + row * out_stride + j + v * kLanes<D>;
        hn::StoreU(hn::Add(hn::LoadU(d, sums), blend(terms[v])), d, sums);
      }
    }
  };
  const auto all = [](auto terms) HWY_ATTR { return terms; };
  const int64_t edge = columns - kLanes<D>;
  int64_t j = 0;
  if constexpr (kRows > 1) {
    constexpr int64_t kTurn = int64_t{kSharedVectors} * kLanes<D>;
    for (; j + kTurn <= columns; j += kTurn) add_at.template operator()<kSharedVectors>(j, all);
  }
  for (; j <= edge; j += kLanes<D>) add_at.template operator()<1>(j, all);
  if (j == columns) return;
  const auto summed = hn::FirstN(d, j - edge);
  add_at.template operator()<1>(
      edge, [&](auto terms) HWY_ATTR { return hn::IfThenZeroElse(summed, terms); });
}

template <class T, class Source>
void axpy(const Product& product) {
  constexpr int kMaxRows = MatmulKernels::kMaxThinRows;
  for (int64_t row = 0; row < product.rows; ++row) {
    std::fill_n(product.out.elements<T>() + row * product.out.row_stride, product.columns, T{0});
  }
  const int streams = product.rows == 1 ? kManyStreams : kSharedStreams;
  const int64_t gap = product.depth / streams;
  if (product.rows == 1) {
    for (int64_t k = 0; k < gap; ++k) add_multiples<T, Source, 1, kManyStreams>(product, k, gap);
  } else {
    for (int64_t k = 0; k < gap; ++k)
      add_multiples<T, Source, kMaxRows, kSharedStreams>(product, k, gap);
  }
  for (int64_t k = gap * streams; k < product.depth; ++k) {
    add_multiples<T, Source, kMaxRows, 1>(product, k, 0);
  }
}

}  // namespace steppe::cpu::HWY_NAMESPACE::products
HWY_AFTER_NAMESPACE();

#endif
