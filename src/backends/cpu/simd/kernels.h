#pragma once

#include <cstddef>
#include <cstdint>

#include "ir/op.h"

// The prebuilt SIMD loops that block programs are made of. Each lookup answers for the best
// instruction set. No kernel touches memory outside its operands or needs it aligned to a vector.
namespace steppe::cpu {

/// Computes `count` adjacent elements, at least one. If bit `i` of `uniform` is set, operand `i` is
/// a single element that stands for all. `out` may be an operand whose elements have its size,
/// even a uniform one.
/// A result does not depend on its position, on `count` or on `uniform`.
using Kernel = void (*)(void* out, const void* a, const void* b, const void* c, size_t count,
                        unsigned uniform);

/// For any elementwise primitive but Cast, on values of a `type` that it takes.
Kernel elementwise_kernel(Op op, DType type);
Kernel cast_kernel(DType from, DType to);

/// Reduces a matrix whose rows are contiguous and `stride` elements apart, and overwrites `out`.
using FoldKernel = void (*)(void* out, const void* matrix, size_t rows, size_t columns,
                            int64_t stride);

/// To fold columns, a kernel lays shorter rows than this side by side, if no gaps part them.
inline constexpr int64_t kNarrowFold = 64;

/// A reduction of one type, in two levels: a block folds to partial results of that type, and the
/// blocks' partial results add up in totals of `total_type`.
struct Reducer {
  FoldKernel each_row;
  FoldKernel each_column;
  /// Joins totals, `a`, and partial results, `b`.
  Kernel accumulate;
  DType total_type;
  void (*fill_identity)(void* out, size_t count);
};

Reducer reducer(Op reduction, DType type);

/// Distances in elements.
struct MatrixStrides {
  int64_t row;
  int64_t column;
};

/// Copies a matrix that is not empty, with any strides on either side.
using MoveKernel = void (*)(void* to, MatrixStrides to_strides, const void* from,
                            MatrixStrides from_strides, int64_t rows, int64_t columns);

MoveKernel move_kernel(DType type);

/// Copies past the caches, which saves reading what is overwritten. Other threads see it only after
/// `finish_streaming`.
void stream_bytes(std::byte* to, const std::byte* from, size_t count);
void finish_streaming();
/// The size of a result from which that pays.
int64_t least_streamed_bytes();

/// Writes `first`, `first + step` and so on.
void write_positions(int64_t* out, int64_t first, int64_t step, size_t count);

}  // namespace steppe::cpu
