// Most processors multiply 64-bit integers no faster in vectors than one at a time, so the aim here
// is one scalar multiplication a cycle, whatever the strides.

#include <algorithm>
#include <array>

#include "backends/cpu/matmul/methods.h"
#include "base/host.h"
#include "base/thread_pool.h"

namespace steppe::cpu {
namespace {

/// A block's rows and columns, each of `kStretch` terms, stay in L1 together.
constexpr int64_t kSide = 16;
constexpr int64_t kStretch = 96;
/// About 50 µs of multiply-adds.
constexpr int64_t kTaskTerms = 1 << 17;

using Lines = std::array<std::array<uint64_t, kStretch>, kSide>;

/// An odd count is made even with zeros.
void copy_rows(const Matrix& from, int64_t count, int64_t terms, Lines& lines) {
  for (int64_t i = 0; i < count; ++i) {
    const uint64_t* row = from.from(i, 0).elements<uint64_t>();
    for (int64_t k = 0; k < terms; ++k) lines[i][k] = row[k * from.column_stride];
  }
  if (count % 2 != 0) std::fill_n(lines[count].begin(), terms, 0);
}

void add_block(const Product& product, bool is_first) {
  const auto& [left, right, out, rows, depth, columns, adds] = product;
  Lines a;
  Lines b;
  std::array<std::array<uint64_t, kSide>, kSide> sums = {};
  for (int64_t first = 0; first < depth; first += kStretch) {
    const int64_t terms = std::min(kStretch, depth - first);
    copy_rows(left.from(0, first), rows, terms, a);
    copy_rows(right.from(first, 0).transposed(), columns, terms, b);
    for (int64_t i = 0; i < rows; i += 2) {
      for (int64_t j = 0; j < columns; j += 2) {
        std::array<uint64_t, 4> tile = {};
#pragma GCC unroll 4
        for (int64_t k = 0; k < terms; ++k) {
          tile[0] += a[i][k] * b[j][k];
          tile[1] += a[i][k] * b[j + 1][k];
          tile[2] += a[i + 1][k] * b[j][k];
          tile[3] += a[i + 1][k] * b[j + 1][k];
        }
        for (int at = 0; at < 4; ++at) sums[i + at / 2][j + at % 2] += tile[at];
      }
    }
  }
  for (int64_t i = 0; i < rows; ++i) {
    uint64_t* row = out.from(i, 0).elements<uint64_t>();
    for (int64_t j = 0; j < columns; ++j) row[j] = (is_first ? 0 : row[j]) + sums[i][j];
  }
}

}  // namespace

void multiply_integers(const Product& product) {
  const Pieces rows(product.rows, kSide);
  const Pieces columns(product.columns, kSide);
  const Pieces terms(product.depth, kTaskTerms);
  const Pieces blocks(rows.count() * columns.count(),
                      kTaskTerms / (rows.size() * columns.size() * terms.size()));
  for (int64_t stretch = 0; stretch < terms.count(); ++stretch) {
    if (stretch > 0) poll_interrupt();
    const Product slice = product.slice(terms[stretch], product.out);
    parallel_for(blocks.count(), [&](int64_t task) {
      for (int64_t at = blocks[task].begin; at < blocks[task].end; ++at)
        add_block(slice.block(rows[at / columns.count()], columns[at % columns.count()]),
                  stretch == 0);
    });
  }
}

}  // namespace steppe::cpu
