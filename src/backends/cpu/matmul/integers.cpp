#include <algorithm>

#include "backends/cpu/matmul/methods.h"
#include "base/host.h"
#include "base/thread_pool.h"

namespace steppe::cpu {
namespace {

/// About 50 µs of scalar multiply-adds, whose part of `right` stays in L2.
constexpr int64_t kTaskTerms = 1 << 16;
/// The sums of one row stay in L1.
constexpr int64_t kMaxColumns = 256;

void add_terms(const Product product, bool is_first) {
  const auto& [left, right, out, rows, depth, columns, adds] = product;
  for (int64_t i = 0; i < rows; ++i) {
    uint64_t* sums = out.from(i, 0).elements<uint64_t>();
    if (is_first) std::fill_n(sums, columns, 0);
    for (int64_t k = 0; k < depth; ++k) {
      const uint64_t factor =
          left.elements<uint64_t>()[i * left.row_stride + k * left.column_stride];
      const uint64_t* terms = right.elements<uint64_t>() + k * right.row_stride;
      for (int64_t j = 0; j < columns; ++j) sums[j] += factor * terms[j * right.column_stride];
    }
  }
}

}  // namespace

void multiply_integers(const Product& product) {
  const Pieces columns(product.columns, kMaxColumns);
  const Pieces terms(product.depth, kTaskTerms / columns.size());
  const Pieces rows(product.rows, kTaskTerms / (columns.size() * terms.size()));
  for (int64_t stretch = 0; stretch < terms.count(); ++stretch) {
    if (stretch > 0) poll_interrupt();
    const Product slice = product.slice(terms[stretch], product.out);
    parallel_for(rows.count() * columns.count(), [&](int64_t task) {
      add_terms(slice.block(rows[task % rows.count()], columns[task / rows.count()]), stretch == 0);
    });
  }
}

}  // namespace steppe::cpu
