#pragma once

#include <cstdint>

#include "backends/cpu/matmul/kernels.h"
#include "backends/cpu/matmul/product.h"

// The ways to compute one product. Each uses the threads if its work is worth it.
namespace steppe::cpu {

/// The most terms that a floating method sums in the result's type. Lanes or blocks of a few
/// hundred share them, so no running sum takes enough steps to lose more than a few bits.
inline constexpr int64_t kMaxDepth = 1 << 14;

using Method = void (*)(const MatmulKernels&, const Product&);

/// For any product whose `out` has contiguous rows.
void multiply_blocked(const MatmulKernels& kernels, const Product& product);

/// Whether `multiply_blocked` would read this right operand in place however many rows it meets.
bool is_as_good_as_packed(const Matrix& right, int64_t depth, int64_t columns, DType dtype);
/// Lays all of `right` out as `multiply_blocked` would a block of it, and back. The column stride
/// of `packed` is the depth, which is true of the column that starts each panel.
void pack_matrix(const MatmulKernels& kernels, const Matrix& right, int64_t depth, int64_t columns,
                 const Matrix& packed);
void unpack_matrix(const MatmulKernels& kernels, const Matrix& packed, int64_t depth,
                   int64_t columns, const Matrix& right);
/// Like `multiply_blocked`, and with the same bits, when `right` is the result of `pack_matrix`.
void multiply_packed(const MatmulKernels& kernels, const Product& product);

/// For a few rows times a `right` that the cache cannot hold where it lies: reads that once, a few
/// of its rows at a time. The rows of `out` are contiguous.
bool suits_short_stretches(const Product& product);
void multiply_in_short_stretches(const MatmulKernels& kernels, const Product& product);

/// For a tall matrix, transposed, times another, both narrow, as in a small layer's gradient. The
/// rows of `out` are contiguous.
bool suits_outer_products(const MatmulKernels& kernels, const Product& product);
void multiply_by_outer_products(const MatmulKernels& kernels, const Product& product);

/// For the operands that the kernels of these names take, but with any `left` and `out`.
void multiply_by_dots(const MatmulKernels& kernels, const Product& product);
void multiply_by_axpys(const MatmulKernels& kernels, const Product& product);

/// Cuts the depth into at least `slices`, none deeper than `kMaxDepth`, multiplies each by
/// `method`, and adds the results up in float64, in order.
void multiply_in_slices(const MatmulKernels& kernels, const Product& product, Method method,
                        int64_t slices);

/// For int64 operands, which wrap.
void multiply_integers(const Product& product);

}  // namespace steppe::cpu
