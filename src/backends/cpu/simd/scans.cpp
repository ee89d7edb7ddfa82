// Kernels that find where the columns or the rows of a matrix have their extremes.
#include "backends/cpu/simd/scans.h"

#include <algorithm>
#include <limits>
#include <type_traits>

#include "backends/cpu/highway.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/scans.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace steppe::cpu::HWY_NAMESPACE {
namespace {

/// Signed integers that order as the elements at `from` do under `key_of`.
template <class D, class T>
HWY_INLINE Vec<D> load_keys(D d, const T* from) {
  using Limits = std::numeric_limits<TFromD<D>>;
  const Rebind<T, D> dt;
  const auto values = LoadU(dt, from);
  if constexpr (std::is_floating_point_v<T>) {
    const auto bits = BitCast(d, values);
    const auto magnitude = And(bits, Set(d, Limits::max()));
    const auto keys = IfThenElse(Lt(bits, Zero(d)), Neg(magnitude), magnitude);
    return IfThenElse(RebindMask(d, IsNaN(values)), Set(d, Limits::max()), keys);
  } else if constexpr (std::is_same_v<T, uint32_t>) {
    return Xor(BitCast(d, values), Set(d, Limits::min()));
  } else {
    return wrap_to(d, values);
  }
}

template <class T>
using KeyOf = std::conditional_t<sizeof(T) == 8, int64_t, int32_t>;

template <class T>
void scan_columns(int64_t* winners, const void* matrix, int64_t rows, int64_t columns,
                  int64_t stride, bool largest) {
  // Each group of columns takes this many rows at a turn, so that memory is read nearly in order.
  const int64_t rows_per_turn = columns == kScanColumns || rows <= 16 ? 64 : 4;
  using Key = KeyOf<T>;
  using D = hn::CappedTag<Key, kScanColumns>;
  const D d;
  const auto flip = Set(d, largest ? 0 : -1);
  HWY_ALIGN Key bests[kMaxScanColumns];
  HWY_ALIGN Key found[kMaxScanColumns];
  for (int64_t begin = 0; begin < rows; begin += rows_per_turn) {
    const int64_t end = std::min(begin + rows_per_turn, rows);
    for (int64_t column = 0; column < columns; column += kLanes<D>) {
      const T* const first = static_cast<const T*>(matrix) + column;
      auto best = begin == 0 ? Set(d, std::numeric_limits<Key>::min()) : Load(d, bests + column);
      auto winner = begin == 0 ? Zero(d) : Load(d, found + column);
      auto turn = Set(d, static_cast<Key>(begin));
      for (int64_t row = begin; row < end; ++row) {
        const auto keys = Xor(load_keys(d, first + row * stride), flip);
        prefetch(first + row * stride, 4 * stride * int64_t{sizeof(T)});
        winner = IfThenElse(Gt(keys, best), turn, winner);
        best = Max(best, keys);
        turn = Add(turn, Set(d, 1));
      }
      Store(best, d, bests + column);
      Store(winner, d, found + column);
    }
  }
  for (int64_t column = 0; column < columns; column += kScanColumns)
    std::copy_n(found + column, kScanColumns, winners + column);
}

template <class T>
void scan_rows(int64_t* winners, const void* matrix, int64_t rows, int64_t columns, int64_t stride,
               bool largest) {
  using D = hn::CappedTag<KeyOf<T>, kScanColumns>;
  const D d;
  const auto flip = Set(d, largest ? 0 : -1);
  const auto width = static_cast<int64_t>(kLanes<D>);
  for (int64_t row = 0; row < rows; ++row) {
    const T* const line = static_cast<const T*>(matrix) + row * stride;
    auto best = Xor(load_keys(d, line), flip);
    auto start = Zero(d);
    for (int64_t column = width; column < columns; column += width) {
      // The last vector moves back, so lanes still meet their elements in order.
      const int64_t at = std::min(column, columns - width);
      const auto keys = Xor(load_keys(d, line + at), flip);
      start = IfThenElse(Gt(keys, best), Set(d, static_cast<KeyOf<T>>(at)), start);
      best = Max(best, keys);
    }
    const auto wins = Eq(best, MaxOfLanes(d, best));
    const auto none = Set(d, std::numeric_limits<KeyOf<T>>::max());
    winners[row] = GetLane(MinOfLanes(d, IfThenElse(wins, Add(start, Iota(d, 0)), none)));
  }
}

template <class T>
constexpr ScanKernels kScans = {scan_columns<T>, scan_rows<T>};

ScanKernels find_scan(DType type) {
  if (type == float32) return kScans<float>;
  if (type == float64) return kScans<double>;
  if (type == int64) return kScans<int64_t>;
  if (type == int32) return kScans<int32_t>;
  return type == uint32 ? kScans<uint32_t> : kScans<uint8_t>;
}

}  // namespace
}  // namespace steppe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace steppe::cpu {

HWY_EXPORT(find_scan);

ScanKernels scan_kernels(DType type) { return HWY_DYNAMIC_DISPATCH(find_scan)(type); }

}  // namespace steppe::cpu
#endif
