// Kernels that copy a matrix between layouts. They move bits, so they differ only in element size.
#include <algorithm>
#include <cstdlib>
#include <utility>

#include "backends/cpu/highway.h"
#include "backends/cpu/simd/kernels.h"
#include "base/machine.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/moves.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>

#include "backends/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace steppe::cpu::HWY_NAMESPACE {
namespace {

template <class T>
struct Move {
  T* to;
  MatrixStrides to_strides;
  const T* from;
  MatrixStrides from_strides;
  int64_t rows;
  int64_t columns;

  void swap_axes() {
    std::swap(to_strides.row, to_strides.column);
    std::swap(from_strides.row, from_strides.column);
    std::swap(rows, columns);
  }
};

template <class T>
HWY_INLINE void move_elements(Move<T> m) {
  // A loop of very few turns costs more than its elements.
  if (m.columns < 8 && m.rows > m.columns) m.swap_axes();
  for (int64_t r = 0; r < m.rows; ++r) {
    T* const to = m.to + r * m.to_strides.row;
    const T* const from = m.from + r * m.from_strides.row;
#pragma GCC unroll 4
    for (int64_t c = 0; c < m.columns; ++c) {
      to[c * m.to_strides.column] = from[c * m.from_strides.column];
    }
  }
}

/// Elements `at` and onward of a row whose stride is `kStep`.
template <int kStep, class D>
HWY_INLINE Vec<D> load_along(D d, const TFromD<D>* row, int64_t at) {
  if constexpr (kStep == 0) {
    return Set(d, *row);
  } else if constexpr (kStep == 1) {
    return LoadU(d, row + at);
  } else {
    return Reverse(d, LoadU(d, row - at - (kLanes<D> - 1)));
  }
}

/// Writes contiguous rows with the widest vector that fits in one. The last vector of a row
/// overlaps the one before, so no row needs a mask.
template <int kStep, class D>
HWY_INLINE void move_rows(D d, Move<TFromD<D>> m) {
  constexpr auto kWidth = static_cast<int64_t>(kLanes<D>);
  if constexpr (kWidth > 1) {
    if (m.columns < kWidth) return move_rows<kStep>(hn::Half<D>(), m);
  }
  const int64_t last = m.columns - kWidth;
  if (last <= kWidth) {
    // A loop along so short a row would cost more than its stores.
#pragma GCC unroll 2
    for (int64_t r = 0; r < m.rows; ++r) {
      auto* const to = m.to + r * m.to_strides.row;
      const auto* const from = m.from + r * m.from_strides.row;
      const auto start = load_along<kStep>(d, from, 0);
      const auto end = load_along<kStep>(d, from, last);
      StoreU(start, d, to);
      if (last > 0) StoreU(end, d, to + last);
    }
    return;
  }
  for (int64_t r = 0; r < m.rows; ++r) {
    auto* const to = m.to + r * m.to_strides.row;
    const auto* const from = m.from + r * m.from_strides.row;
    const auto end = load_along<kStep>(d, from, last);
    int64_t c = 0;
    for (; c + kWidth < last; c += 2 * kWidth) {
      StoreU(kStep == 0 ? end : load_along<kStep>(d, from, c), d, to + c);
      StoreU(kStep == 0 ? end : load_along<kStep>(d, from, c + kWidth), d, to + c + kWidth);
    }
    if (c < last) StoreU(kStep == 0 ? end : load_along<kStep>(d, from, c), d, to + c);
    StoreU(end, d, to + last);
  }
}

/// Repeats each element of a contiguous column along a short row, several rows to a vector, if the
/// rows lie end to end. Leaves the last few, past which a vector would reach.
template <class D>
HWY_INLINE void repeat_along_short_rows(D d, Move<TFromD<D>>& m) {
  constexpr auto kWidth = static_cast<int64_t>(kLanes<D>);
  if constexpr (sizeof(TFromD<D>) == 4 && kWidth >= 8) {
    if (2 * m.columns > kWidth || m.rows < 4 * kWidth || m.from_strides.row != 1 ||
        m.to_strides.row != m.columns)
      return;
    HWY_ALIGN int32_t rows[kWidth];
    const auto columns = static_cast<int32_t>(m.columns);
    for (int32_t i = 0, row = 0; i < kWidth; ++i) {
      row += i == (row + 1) * columns ? 1 : 0;
      rows[i] = row;
    }
    const auto indices = SetTableIndices(d, rows);
    for (const int64_t step = kWidth / columns; m.rows > kWidth; m.rows -= step) {
      StoreU(TableLookupLanes(LoadU(d, m.from), indices), d, m.to);
      m.from += step;
      m.to += step * columns;
    }
  }
}

#if HWY_TARGET != HWY_SCALAR
template <class D, class T = TFromD<D>>
HWY_INLINE void transpose_tile(D d, T* to, int64_t to_stride, const T* from, int64_t from_stride) {
  constexpr int64_t kSide = 16 / sizeof(T);
  Vec<D> rows[kSide];
#pragma GCC unroll 16
  for (int64_t i = 0; i < kSide; ++i) {
    rows[i] = load_pieces(d, from + i * from_stride, kSide * from_stride);
  }
  transpose_pieces(d, rows);
#pragma GCC unroll 16
  for (int64_t i = 0; i < kSide; ++i) StoreU(rows[i], d, to + i * to_stride);
}

/// For a source whose columns are contiguous. The tiles at the edges overlap their neighbors.
template <class D>
HWY_INLINE bool try_transpose(D d, Move<TFromD<D>> m) {
  constexpr int64_t kSide = 16 / sizeof(TFromD<D>);
  constexpr auto kWidth = static_cast<int64_t>(kLanes<D>);
  if (m.rows < kSide || m.columns < kSide) return false;
  if constexpr (kWidth > kSide) {
    if (m.columns < kWidth) return try_transpose(hn::Half<D>(), m);
  }
  for (int64_t column = 0; column < m.columns; column += kWidth) {
    const int64_t c = std::min(column, m.columns - kWidth);
    for (int64_t row = 0; row < m.rows; row += kSide) {
      const int64_t r = std::min(row, m.rows - kSide);
      transpose_tile(d, m.to + r * m.to_strides.row + c, m.to_strides.row,
                     m.from + r + c * m.from_strides.column, m.from_strides.column);
    }
  }
  return true;
}
#endif

template <class T>
void move_matrix(void* to, MatrixStrides to_strides, const void* from, MatrixStrides from_strides,
                 int64_t rows, int64_t columns) {
  Move<T> m = {static_cast<T*>(to), to_strides, static_cast<const T*>(from),
               from_strides,        rows,       columns};
  if (columns == 1 || (to_strides.column != 1 && to_strides.row == 1 && rows > 1)) m.swap_axes();
  if (m.to_strides.column == 1) {
    const ScalableTag<T> d;
    if (m.from_strides.column == 1) return move_rows<1>(d, m);
    if (m.from_strides.column == 0) {
      repeat_along_short_rows(d, m);
      return move_rows<0>(d, m);
    }
    if constexpr (sizeof(T) >= 4) {
      if (m.from_strides.column == -1) return move_rows<-1>(d, m);
    }
#if HWY_TARGET != HWY_SCALAR
    // A tile reads one cache line for each lane, and with a stride of a power of two those share
    // a set of 8 ways.
    const hn::CappedTag<T, std::max<size_t>(8, 16 / sizeof(T))> tile;
    if (m.from_strides.row == 1 && try_transpose(tile, m)) return;
#endif
  }
  move_elements(m);
}

MoveKernel find_move(int64_t element_bytes) {
  if (element_bytes == 1) return move_matrix<uint8_t>;
  if (element_bytes == 2) return move_matrix<uint16_t>;
  return element_bytes == 4 ? move_matrix<uint32_t> : move_matrix<uint64_t>;
}

void stream(std::byte* to, const std::byte* from, size_t count) {
  using D = ScalableTag<uint8_t>;
  constexpr size_t kLine = 64;
  // Only whole lines can skip the cache.
  size_t i = std::min(-reinterpret_cast<uintptr_t>(to) % kLine, count);
  std::copy_n(from, i, to);
  for (const size_t end = i + (count - i) / kLine * kLine; i < end; i += kLanes<D>) {
    Stream(LoadU(D(), reinterpret_cast<const uint8_t*>(from + i)), D(),
           reinterpret_cast<uint8_t*>(to + i));
  }
  std::copy_n(from + i, count - i, to + i);
}

void count_up(int64_t* out, int64_t first, int64_t step, size_t count) {
  using D = ScalableTag<int64_t>;
  const D d;
  size_t i = 0;
  for (; i < std::min(count, kLanes<D>); ++i) out[i] = first + static_cast<int64_t>(i) * step;
  if (i == count) return;
  auto positions = LoadU(d, out);
  const auto advance = Set(d, step * static_cast<int64_t>(kLanes<D>));
  for (; i + kLanes<D> <= count; i += kLanes<D>) {
    positions = Add(positions, advance);
    StoreU(positions, d, out + i);
  }
  if (i < count) store_first(Add(positions, advance), d, out + i, count - i);
}

}  // namespace
}  // namespace steppe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace steppe::cpu {

HWY_EXPORT(find_move);
HWY_EXPORT(stream);
HWY_EXPORT(count_up);

MoveKernel move_kernel(DType type) { return HWY_DYNAMIC_DISPATCH(find_move)(size_of(type)); }

void stream_bytes(std::byte* to, const std::byte* from, size_t count) {
  HWY_DYNAMIC_DISPATCH(stream)(to, from, count);
}

void finish_streaming() { hwy::FlushStream(); }

int64_t least_streamed_bytes() {
  // Elsewhere Highway's streaming store is a plain one.
  return HWY_ARCH_X86 ? std::max<int64_t>(machine().l3_bytes, 32 << 20) : INT64_MAX;
}

void write_positions(int64_t* out, int64_t first, int64_t step, size_t count) {
  HWY_DYNAMIC_DISPATCH(count_up)(out, first, step, count);
}

}  // namespace steppe::cpu
#endif
