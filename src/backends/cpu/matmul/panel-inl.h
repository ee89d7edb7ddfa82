// The general kernel: a tile of sums stays in registers while it walks the whole depth, loading
// vectors from `right` and broadcasting elements of `left`, wherever those lie.
//
// A ragged edge needs no mask. The last vector of a row is moved back until it ends at the edge, so
// that it overlaps the one before and recomputes the same bits. A panel narrower than a vector does
// the same with narrower vectors, unless masks are free.

#if defined(STEPPE_MATMUL_PANEL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPPE_MATMUL_PANEL_INL_H
#undef STEPPE_MATMUL_PANEL_INL_H
#else
#define STEPPE_MATMUL_PANEL_INL_H
#endif

#include <algorithm>
#include <bit>

#include "backends/cpu/matmul/kernels.h"
#include "backends/cpu/matmul/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace steppe::cpu::HWY_NAMESPACE::products {

/// With 32 registers, 6 rows of 4 vectors load least for each multiply-add. With 16, 4 rows of 3
/// would, but 6 rows of 2 ask half as much of L2, through which `right` streams.
inline constexpr int kBestVectors = kRegisters == 32 ? 4 : 2;
inline constexpr int kMaxVectors = kRegisters == 32 ? 4 : 3;

/// The sums share the registers with a row of `right` and one element of `left`. More than 8 rows
/// would run out of registers for their addresses.
constexpr int tile_rows(int vectors) { return std::min(8, (kRegisters - vectors - 1) / vectors); }

/// A shallower tile ends before a prefetched line of `out` would arrive.
inline constexpr int64_t kMinPrefetchDepth = 128;

inline constexpr bool kMasksAreFree = HWY_TARGET == HWY_AVX3;

/// A row is `kLeading` vectors of `D` and then one of `Last`, which is `D` or its half.
template <int kRows, int kLeading, class D, class Last, bool kMasked>
HWY_INLINE void multiply_tile(const Panel& panel, int64_t first_row, uintptr_t& ahead) {
  using T = hn::TFromD<D>;
  constexpr int kSlots = std::max(kLeading, 1);
  const D d;
  const Last last;
  const int64_t left_stride = panel.left_row_stride;
  const int64_t left_step = panel.left_column_stride;
  const int64_t right_step = panel.right_row_stride;
  const int64_t out_stride = panel.out_row_stride;
  const int64_t edge = kLeading == 0 ? 0 : panel.width - kLanes<Last>;
  const auto in_row = hn::FirstN(last, panel.width);
  const auto load_last = [&](const T* from) HWY_ATTR {
    if constexpr (kMasked) return hn::MaskedLoad(in_row, last, from);
    return hn::LoadU(last, from + edge);
  };
  const T* left = reinterpret_cast<const T*>(panel.left) + first_row * left_stride;
  const T* right = reinterpret_cast<const T*>(panel.right);
  T* out = reinterpret_cast<T*>(panel.out) + first_row * out_stride;

  if (panel.depth >= kMinPrefetchDepth) {
    for (int row = 0; row < kRows; ++row) {
      STEPPE_UNROLLED for (int v = 0; v < kLeading; ++v) {
        prefetch(out + row * out_stride + v * kLanes<D>);
      }
      prefetch(out + row * out_stride + panel.width - 1);
    }
  }

  hn::Vec<D> sums[kRows][kSlots];
  hn::Vec<Last> last_sums[kRows];
  STEPPE_UNROLLED for (int row = 0; row < kRows; ++row) {
    STEPPE_UNROLLED for (int v = 0; v < kLeading; ++v) sums[row][v] = hn::Zero(d);
    last_sums[row] = hn::Zero(last);
  }

  const int64_t ahead_step = panel.ahead_step;
  int64_t remaining = panel.depth;
  do {
    if constexpr (kLanes<D> == kLanes<hn::ScalableTag<T>>) {
      prefetch(nullptr, static_cast<int64_t>(ahead));
      ahead += ahead_step;
    }
    hn::Vec<D> factors[kSlots];
    STEPPE_UNROLLED for (int v = 0; v < kLeading; ++v) {
      factors[v] = held(hn::LoadU(d, right + v * kLanes<D>));
    }
    const auto last_factor = held(load_last(right));
    STEPPE_UNROLLED for (int row = 0; row < kRows; ++row) {
      const auto element = hn::Set(d, left[row * left_stride]);
      STEPPE_UNROLLED for (int v = 0; v < kLeading; ++v) {
        sums[row][v] = hn::MulAdd(element, factors[v], sums[row][v]);
      }
      if constexpr (kLanes<Last> == kLanes<D>) {
        last_sums[row] = hn::MulAdd(element, last_factor, last_sums[row]);
      } else {
        last_sums[row] = hn::MulAdd(hn::LowerHalf(last, element), last_factor, last_sums[row]);
      }
    }
    left += left_step;
    right += right_step;
  } while (--remaining > 0);

  const bool accumulates = panel.accumulates;
  STEPPE_UNROLLED for (int row = 0; row < kRows; ++row) {
    T* to = out + row * out_stride;
    // Every load comes before the stores that it may overlap.
    if (accumulates) {
      STEPPE_UNROLLED for (int v = 0; v < kLeading; ++v) {
        sums[row][v] = hn::Add(sums[row][v], hn::LoadU(d, to + v * kLanes<D>));
      }
      last_sums[row] = hn::Add(last_sums[row], load_last(to));
    }
    STEPPE_UNROLLED for (int v = 0; v < kLeading; ++v) {
      hn::StoreU(sums[row][v], d, to + v * kLanes<D>);
    }
    if constexpr (kMasked) {
      hn::BlendedStore(last_sums[row], in_row, last, to);
    } else {
      hn::StoreU(last_sums[row], last, to + edge);
    }
  }
}

template <int kLeading, class D, class Last, bool kMasked = false>
void multiply_panel(const Panel& given) {
  const Panel panel = given;  // No store can change a copy, so the tiles share their set-up.
  constexpr int kRows = tile_rows(kLeading + 1);
  const int64_t rows = panel.rows;
  uintptr_t ahead = reinterpret_cast<uintptr_t>(panel.right) + panel.ahead;
  int64_t row = 0;
  if constexpr (kLeading > 0 && kLanes<D> == kLanes<hn::ScalableTag<hn::TFromD<D>>>) {
    // A tile of a row or two waits on its own sums, so tiles that lack a row take up the remainder.
    const int64_t lacking = (kRows - rows % kRows) % kRows * (kRows - 1);
    for (; lacking <= rows && row < lacking; row += kRows - 1)
      multiply_tile<kRows - 1, kLeading, D, Last, kMasked>(panel, row, ahead);
  }
  for (; row + kRows <= rows; row += kRows)
    multiply_tile<kRows, kLeading, D, Last, kMasked>(panel, row, ahead);
  if (kRows > 4 && row + 4 <= rows) {
    multiply_tile<4, kLeading, D, Last, kMasked>(panel, row, ahead);
    row += 4;
  }
  if (row + 3 == rows) return multiply_tile<3, kLeading, D, Last, kMasked>(panel, row, ahead);
  if (row + 2 <= rows) {
    multiply_tile<2, kLeading, D, Last, kMasked>(panel, row, ahead);
    row += 2;
  }
  if (row < rows) multiply_tile<1, kLeading, D, Last, kMasked>(panel, row, ahead);
}

template <class T, int kWidth>
constexpr auto panel_kernel() {
  constexpr int kFitting = kMasksAreFree ? std::bit_ceil(1U * kWidth) : std::bit_floor(1U * kWidth);
  constexpr int kUsed = std::min<int>(kLanes<hn::ScalableTag<T>>, kFitting);
  constexpr int kLeading = (kWidth - 1) / kUsed;
  using D = hn::CappedTag<T, kUsed>;
  // Some processors run their widest vectors as two halves, so there a half costs half as much.
  if constexpr (kUsed * sizeof(T) >= 32 && kWidth - kLeading * kUsed <= kUsed / 2) {
    return &multiply_panel<kLeading, D, hn::Half<D>>;
  } else {
    return &multiply_panel<kLeading, D, D, (kWidth < kUsed)>;
  }
}

}  // namespace steppe::cpu::HWY_NAMESPACE::products
HWY_AFTER_NAMESPACE();

#endif
