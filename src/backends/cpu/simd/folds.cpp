// Kernels that reduce the rows or the columns of one block.
#include <algorithm>
#include <bit>
#include <limits>

#include "backends/cpu/highway.h"
#include "backends/cpu/simd/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/folds.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/formulas-inl.h"

HWY_BEFORE_NAMESPACE();
namespace steppe::cpu::HWY_NAMESPACE {
namespace {

/// Reduces with the elementwise primitive `op`. Four chains at a time hide its latency.
template <Op op, class T>
class Folds {
 public:
  static void each_row(void* out, const void* matrix, size_t rows, size_t columns, int64_t stride) {
    auto* const results = static_cast<T*>(out);
    const auto* const first = static_cast<const T*>(matrix);
    size_t row = 0;
    if constexpr (kWidth > 1) {
      // Whole vectors may run on into the following rows, if there are no gaps between those.
      const bool dense = stride == static_cast<int64_t>(columns);
      const bool streams = dense && rows * columns >= kStreamed;
      if constexpr (sizeof(T) == 4 && kWidth >= 8) {
        if (dense && columns <= 12) row = fold_tiny_rows(results, first, rows, columns);
      }
      for (; row + 4 <= rows; row += 4) {
        const bool may_overrun = dense && (rows - row - 3) * columns >= kWidth;
        fold_four_rows(results + row, first + static_cast<int64_t>(row) * stride, columns, stride,
                       may_overrun, streams);
      }
    }
    for (; row < rows; ++row) {
      results[row] = fold_row(first + static_cast<int64_t>(row) * stride, columns);
    }
  }

  static void each_column(void* out, const void* matrix, size_t rows, size_t columns,
                          int64_t stride) {
    auto* const results = static_cast<T*>(out);
    const auto* const first = static_cast<const T*>(matrix);
    if (columns >= size_t{kNarrowFold} || stride != static_cast<int64_t>(columns) ||
        rows < 4 * kLeastSideBySide) {
      return fold_columns(results, first, rows, columns, stride);
    }
    // Take several narrow rows as one, which fills every lane and chain, and then fold those.
    const size_t filling = std::bit_ceil((kLongRow + columns - 1) / columns);
    const size_t together = std::clamp(filling, kLeastSideBySide, std::bit_floor(rows / 4));
    T folded[2 * std::max(2 * kLongRow, kLeastSideBySide * kNarrowFold)];
    const size_t wide = together * columns;
    const size_t rest = rows % together;
    fold_columns(folded, first, rows / together, wide, static_cast<int64_t>(wide));
    std::copy_n(first + (rows - rest) * columns, rest * columns, folded + wide);
    each_column(results, folded, together + rest, columns, stride);
  }

  static void fill_identity(void* out, size_t count) {
    std::fill_n(static_cast<T*>(out), count, identity());
  }

 private:
  using D = ScalableTag<T>;
  using V = Vec<D>;
  static constexpr size_t kWidth = kLanes<D>;
  /// The rows whose results `join_halves` can gather in one vector.
  static constexpr size_t kTogether = std::min<size_t>({4, 16 / sizeof(T), kWidth});
  /// This also bounds the length of a chain of additions.
  static constexpr size_t kLeastSideBySide = 8;
  /// Past this, the processor cannot overlap the single chains of successive rows.
  static constexpr size_t kLongRow = 16 * kWidth;

  /// So many elements were not just computed, and are likely to come from a far cache.
  static constexpr size_t kStreamed = 4096;
  static constexpr int64_t kAheadBytes = 2048;

  /// Asks for the four vectors that a later turn will load.
  static HWY_INLINE void prefetch_turn(const T* now) {
#pragma GCC unroll 4
    for (int64_t line = 0; line < int64_t{4 * sizeof(V)}; line += 64)
      prefetch(now, kAheadBytes + line);
  }

  static constexpr T identity() {
    using Limits = std::numeric_limits<T>;
    if (op == Op::Add) return 0;
    if (op == Op::Multiply) return 1;
    if constexpr (Limits::has_infinity) {
      return op == Op::Maximum ? -Limits::infinity() : Limits::infinity();
    }
    return op == Op::Maximum ? Limits::min() : Limits::max();
  }

  static HWY_INLINE V join(V a, V b) { return Formula<op>::apply(D(), a, b); }

  /// Within each 16 bytes, where shuffles are cheap, joins the halves of `a` and those of `b`. The
  /// results alternate.
  static HWY_INLINE V join_halves(V a, V b) {
#if HWY_TARGET == HWY_SCALAR
    return join(a, b);
#else
    return join(InterleaveLower(D(), a, b), InterleaveUpper(D(), a, b));
#endif
  }

  /// Joins the lanes that are a multiple of `kCount` apart, and writes the first `count` results.
  template <size_t kCount, class Tag>
  static HWY_INLINE void write_joined(Tag d, Vec<Tag> lanes, T* out, size_t count) {
    if constexpr (kLanes < Tag >> kCount) {
      const hn::Half<Tag> half;
      const auto joined = Formula<op>::apply(half, LowerHalf(half, lanes), UpperHalf(half, lanes));
      write_joined<kCount>(half, joined, out, count);
    } else if (count == 1) {
      *out = GetLane(lanes);
    } else {
      StoreU(lanes, d, out);
    }
  }

  /// The elements of a row after its last whole vector, and the identity in the other lanes.
  static HWY_INLINE V load_rest(const T* row, size_t columns, bool may_overrun) {
    const D d;
    const V neutral = Set(d, identity());
    if (columns >= kWidth) {
      const auto seen = FirstN(d, kWidth - columns % kWidth);
      return IfThenElse(seen, neutral, LoadU(d, row + columns - kWidth));
    }
    const V lanes = may_overrun ? LoadU(d, row) : load_first(d, row, columns);
    return IfThenElse(FirstN(d, columns), lanes, neutral);
  }

  /// The rows share the steps across lanes, which dominate when they are short.
  static HWY_INLINE void fold_four_rows(T* out, const T* row, size_t columns, int64_t stride,
                                        bool may_overrun, bool streams) {
    const D d;
    V a = load_rest(row, columns, may_overrun);
    V b = load_rest(row + stride, columns, may_overrun);
    V c = load_rest(row + 2 * stride, columns, may_overrun);
    V e = load_rest(row + 3 * stride, columns, may_overrun);
    for (size_t i = 0; i + kWidth <= columns; i += kWidth) {
      if (streams) prefetch_turn(row + 4 * i);
      a = join(a, LoadU(d, row + i));
      b = join(b, LoadU(d, row + stride + i));
      c = join(c, LoadU(d, row + 2 * stride + i));
      e = join(e, LoadU(d, row + 3 * stride + i));
    }
    if constexpr (kTogether == 2) {
      write_joined<2>(d, join_halves(a, b), out, 2);
      write_joined<2>(d, join_halves(c, e), out + 2, 2);
    } else {
      write_joined<4>(d, join_halves(join_halves(a, c), join_halves(b, e)), out, 4);
    }
  }

  /// For dense rows of up to twelve 4-byte elements. Each row gets 16 bytes of a vector at a time,
  /// so that one step across lanes serves many rows. Returns how many it did.
  static HWY_INLINE size_t fold_tiny_rows(T* out, const T* first, size_t rows, size_t columns) {
    size_t row = 0;
#if HWY_TARGET != HWY_SCALAR
    const D d;
    const hn::RebindToSigned<D> di;
    const auto places = And(Iota(di, 0), Set(di, 3));
    const auto stride = static_cast<int64_t>(columns);
    const auto fold_quads = [&](size_t at) __attribute__((always_inline)) HWY_ATTR {
      const auto in_row = RebindMask(d, Lt(places, Set(di, static_cast<int32_t>(columns - at))));
      const auto quads = [&](size_t i) __attribute__((always_inline)) HWY_ATTR {
        const V lanes = load_pieces(d, first + (row + i) * columns + at, 4 * stride);
        return IfThenElse(in_row, lanes, Set(d, identity()));
      };
      return join_halves(join_halves(quads(0), quads(2)), join_halves(quads(1), quads(3)));
    };
    // The last load runs on into the rows that follow.
    for (; (row + kWidth) * columns + 3 <= rows * columns; row += kWidth) {
      V results = fold_quads(0);
      if (columns > 4) results = join(results, fold_quads(4));
      if (columns > 8) results = join(results, fold_quads(8));
      StoreU(results, d, out + row);
    }
#endif
    return row;
  }

  /// Sums a short row in the same order as `fold_four_rows`, so that equal rows give equal bits.
  static HWY_INLINE T fold_row(const T* row, size_t columns) {
    const D d;
    V a = load_rest(row, columns, false);
    size_t i = 0;
    while (columns - i > kLongRow) {
      // Starting the chains afresh every 64 turns bounds the rounding error at any vector width.
      const size_t end = std::min(columns, i + 64 * 4 * kWidth);
      V b = Set(d, identity());
      V c = b;
      V e = b;
      V f = b;
      for (; i + 4 * kWidth <= end; i += 4 * kWidth) {
        if (columns >= kStreamed) prefetch_turn(row + i);
        b = join(b, LoadU(d, row + i));
        c = join(c, LoadU(d, row + i + kWidth));
        e = join(e, LoadU(d, row + i + 2 * kWidth));
        f = join(f, LoadU(d, row + i + 3 * kWidth));
      }
      a = join(a, join(join(b, c), join(e, f)));
    }
    for (; i + kWidth <= columns; i += kWidth) a = join(a, LoadU(d, row + i));
    for (size_t each = kTogether; each > 1; each /= 2) a = join_halves(a, a);
    T total;
    write_joined<kTogether>(d, a, &total, 1);
    return total;
  }

  static HWY_NOINLINE void fold_columns(T* out, const T* first, size_t rows, size_t columns,
                                        int64_t stride) {
    if (columns < kWidth) return fold_narrow_columns(out, first, rows, columns, stride);
    const D d;
    // Vectors that would pass the end move back instead, and compute some columns again.
    const size_t last = columns - kWidth;
    for (size_t i = 0; i < columns; i += 4 * kWidth) {
      const size_t at[] = {std::min(i, last), std::min(i + kWidth, last),
                           std::min(i + 2 * kWidth, last), std::min(i + 3 * kWidth, last)};
      V a = Set(d, identity());
      V b = a;
      V c = a;
      V e = a;
      for (size_t r = 0; r < rows; ++r) {
        const T* const row = first + static_cast<int64_t>(r) * stride;
        a = join(a, LoadU(d, row + at[0]));
        b = join(b, LoadU(d, row + at[1]));
        c = join(c, LoadU(d, row + at[2]));
        e = join(e, LoadU(d, row + at[3]));
      }
      StoreU(a, d, out + at[0]);
      StoreU(b, d, out + at[1]);
      StoreU(c, d, out + at[2]);
      StoreU(e, d, out + at[3]);
    }
  }

  static HWY_INLINE void fold_narrow_columns(T* out, const T* first, size_t rows, size_t columns,
                                             int64_t stride) {
    const D d;
    V total = Set(d, identity());
    for (size_t r = 0; r < rows; ++r) {
      total = join(total, load_first(d, first + static_cast<int64_t>(r) * stride, columns));
    }
    store_first(total, d, out, columns);
  }
};

struct AddToDouble {
  template <class D>
  static HWY_INLINE Vec<D> apply(D d, Vec<D> total, Vec<Rebind<float, D>> part) {
    return Add(total, PromoteTo(d, part));
  }
};

template <Op op, class T>
Reducer make_reducer(DType type) {
  using F = Folds<op, T>;
  if (op == Op::Add && type == float32) {
    return {F::each_row, F::each_column, map<AddToDouble, double, double, float>, float64,
            F::fill_identity};
  }
  return {F::each_row, F::each_column, elementwise_kernel(op, type), type, F::fill_identity};
}

template <Op op>
Reducer reducer_of_type(DType type) {
  // Sums and products of signed integers wrap to the same bits as unsigned ones.
  using Int32 = std::conditional_t<op == Op::Add || op == Op::Multiply, uint32_t, int32_t>;
  switch (type) {
    case bool_:
    case uint8:
      return make_reducer<op, uint8_t>(type);
    case uint32:
      return make_reducer<op, uint32_t>(type);
    case int32:
      return make_reducer<op, Int32>(type);
    case int64:
      return make_reducer<op, int64_t>(type);
    case float32:
      return make_reducer<op, float>(type);
    default:
      return make_reducer<op, double>(type);
  }
}

Reducer find_reducer(Op reduction, DType type) {
  if (reduction == Op::Sum) return reducer_of_type<Op::Add>(type);
  if (reduction == Op::Prod) return reducer_of_type<Op::Multiply>(type);
  if (reduction == Op::Max) return reducer_of_type<Op::Maximum>(type);
  Reducer minimum = reducer_of_type<Op::Minimum>(type);
  if (type == bool_) minimum.fill_identity = Folds<Op::Multiply, uint8_t>::fill_identity;  // True.
  return minimum;
}

}  // namespace
}  // namespace steppe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace steppe::cpu {

HWY_EXPORT(find_reducer);

Reducer reducer(Op reduction, DType type) {
  return HWY_DYNAMIC_DISPATCH(find_reducer)(reduction, type);
}

}  // namespace steppe::cpu
#endif
