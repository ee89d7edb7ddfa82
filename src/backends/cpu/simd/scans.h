#pragma once

#include <cstdint>

#include "steppe/base/dtype.h"

namespace steppe::cpu {

/// A cache line of float32s, and a whole number of vectors with any instruction set.
inline constexpr int64_t kScanColumns = 16;
inline constexpr int64_t kMaxScanColumns = 64 * kScanColumns;

/// Writes where each line of a matrix first has its largest value, or else its least, in the order
/// of `key_of`. Rows are contiguous and `stride` apart, and each side is from 1 to 2^31 long.
using ScanKernel = void (*)(int64_t* winners, const void* matrix, int64_t rows, int64_t columns,
                            int64_t stride, bool largest);

struct ScanKernels {
  /// For a multiple of `kScanColumns`, up to `kMaxScanColumns`.
  ScanKernel each_column;
  /// For at least `kScanColumns`.
  ScanKernel each_row;
};

/// Not for a half type.
ScanKernels scan_kernels(DType type);

}  // namespace steppe::cpu
