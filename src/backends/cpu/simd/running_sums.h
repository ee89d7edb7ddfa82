#pragma once

#include <cstdint>

namespace steppe::cpu {

/// Writes the running sums of contiguous lines that start `gap` apart, one line after another, with
/// the bits of adding in order in float64. Returns how many lines it did: whole groups, or none
/// with narrow vectors.
int64_t sum_along_lines(const float* from, float* to, int64_t lines, int64_t length, int64_t gap);

}  // namespace steppe::cpu
