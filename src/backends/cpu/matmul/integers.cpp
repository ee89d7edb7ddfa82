// Products of 64-bit integers, which wrap. Blocks of both operands are copied so that their terms
// are contiguous, whatever the strides, and each result is then a dot product.

#include <algorithm>
#include <array>
#include <iterator>
#include <numeric>

#include "backends/cpu/highway.h"
#include "backends/cpu/matmul/methods.h"
#include "backends/cpu/simd/kernels.h"
#include "base/host.h"
#include "base/thread_pool.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/matmul/integers.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace steppe::cpu::HWY_NAMESPACE {
namespace integers {

/// A block's columns, each of `kStretch` terms, stay in L1.
constexpr int64_t kSide = 24;
constexpr int64_t kStretch = 128;

using D = hn::CappedTag<uint64_t, 8>;
constexpr auto kWidth = static_cast<int64_t>(kLanes<D>);
using Lines = std::array<std::array<uint64_t, kStretch>, kSide>;

/// Few processors multiply 64-bit lanes quickly. Modulo 2^64, a product is that of the low halves
/// plus 2^32 times those of a low half and a high one, of which 32 bits are then enough.
class Dot {
 public:
#if HWY_TARGET == HWY_SCALAR
  HWY_INLINE void add(Vec<D> a, Vec<D> b) { total_ += GetLane(a) * GetLane(b); }
  HWY_INLINE uint64_t total() const { return total_; }

 private:
  uint64_t total_ = 0;
#else
  HWY_INLINE Dot() : low_(Zero(D())), crossed_(Zero(Halves())) {}

  HWY_INLINE void add(Vec<D> a, Vec<D> b) {
    const Halves d;
    low_ = Add(low_, MulEven(BitCast(d, a), BitCast(d, b)));
    crossed_ = Add(crossed_, Mul(BitCast(d, a), Reverse2(d, BitCast(d, b))));
  }
  HWY_INLINE uint64_t total() const {
    const auto both = BitCast(D(), Add(crossed_, Reverse2(Halves(), crossed_)));
    // Not `SumOfLanes`, which AVX-512's header writes with signed additions that must not wrap.
    HWY_ALIGN uint64_t lanes[hn::MaxLanes(D())];
    Store(Add(low_, hn::ShiftLeft<32>(both)), D(), lanes);
    return std::accumulate(std::begin(lanes), std::end(lanes), uint64_t{0});
  }

 private:
  using Halves = hn::Repartition<uint32_t, D>;
  Vec<D> low_;
  Vec<Halves> crossed_;
#endif
};

/// Zeros make the count even, and the rows whole vectors.
HWY_INLINE void copy_rows(const Matrix& from, int64_t count, int64_t terms, Lines& lines) {
  for (int64_t i = 0; i < count; ++i) Store(Zero(D()), D(), &lines[i][(terms - 1) & -kWidth]);
  move_kernel(int64)(lines.data(), {kStretch, 1}, from.data, {from.row_stride, from.column_stride},
                     count, terms);
  if (count % 2 != 0) std::fill_n(lines[count].begin(), round_up(terms, kWidth), 0);
}

/// For at most `kSide` rows and columns.
void multiply_block(const Product& product, bool is_first) {
  const auto& [left, right, out, rows, depth, columns, adds] = product;
  alignas(64) Lines a;
  alignas(64) Lines b;
  for (int64_t first = 0; first < depth; first += kStretch, is_first = false) {
    const int64_t terms = std::min(kStretch, depth - first);
    copy_rows(left.from(0, first), rows, terms, a);
    copy_rows(right.from(first, 0).transposed(), columns, terms, b);
    for (int64_t i = 0; i < rows; i += 2) {
      for (int64_t j = 0; j < columns; j += 2) {
        Dot tile[4];
        for (int64_t k = 0; k < terms; k += kWidth) {
#pragma GCC unroll 4
          for (int at = 0; at < 4; ++at)
            tile[at].add(Load(D(), &a[i + at / 2][k]), Load(D(), &b[j + at % 2][k]));
        }
#pragma GCC unroll 4
        for (int at = 0; at < 4; ++at) {
          if (i + at / 2 == rows || j + at % 2 == columns) continue;
          uint64_t& sum = out.elements<uint64_t>()[(i + at / 2) * out.row_stride + j + at % 2];
          sum = (is_first ? 0 : sum) + tile[at].total();
        }
      }
    }
  }
}

}  // namespace integers

void multiply_integer_blocks(const Product& product) {
  /// About 50 µs of multiply-adds.
  constexpr int64_t kTaskTerms = 1 << 18;
  const Pieces rows(product.rows, integers::kSide);
  const Pieces columns(product.columns, integers::kSide);
  const Pieces terms(product.depth, kTaskTerms);
  const Pieces blocks(rows.count() * columns.count(),
                      kTaskTerms / (rows.size() * columns.size() * terms.size()));
  for (int64_t stretch = 0; stretch < terms.count(); ++stretch) {
    if (stretch > 0) poll_interrupt();
    const Product slice = product.slice(terms[stretch], product.out);
    parallel_for(blocks.count(), [&](int64_t task) {
      for (int64_t at = blocks[task].begin; at < blocks[task].end; ++at) {
        integers::multiply_block(
            slice.block(rows[at / columns.count()], columns[at % columns.count()]), stretch == 0);
      }
    });
  }
}

}  // namespace steppe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace steppe::cpu {

HWY_EXPORT(multiply_integer_blocks);

void multiply_integers(const Product& product) {
  HWY_DYNAMIC_DISPATCH(multiply_integer_blocks)(product);
}

}  // namespace steppe::cpu
#endif
