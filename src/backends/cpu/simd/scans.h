#pragma once

#include <cstdint>

#include "steppe/base/dtype.h"

namespace steppe::cpu {

/// A cache line of float32s, and a whole number of vectors with any instruction set.
inline constexpr int64_t kScanColumns = 16;
inline constexpr int64_t kMaxScanColumns = 64 * kScanColumns;

/// For each of some adjacent columns, a multiple of `kScanColumns`, writes the first row that holds
/// its largest value, or else its least, in the order of `key_of`. There are from 1 to 2^31 rows,
/// `stride` apart.
using ScanKernel = void (*)(int64_t* winners, const void* matrix, int64_t rows, int64_t columns,
                            int64_t stride, bool largest);

/// Not for a half type.
ScanKernel scan_kernel(DType type);

}  // namespace steppe::cpu
