#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "steppe/base/dtype.h"
#include "steppe/base/small_vector.h"

namespace steppe {

using Dims = SmallVector<int64_t, 4>;
using DimSpan = std::span<const int64_t>;

inline int64_t element_count(DimSpan shape) {
  uint64_t count = 1;  // Wraps harmlessly on the way to an axis of size 0.
  for (const int64_t size : shape) count *= static_cast<uint64_t>(size);
  return static_cast<int64_t>(count);
}

/// Whether the elements lie in row-major order with no gaps.
inline bool is_contiguous(DimSpan shape, DimSpan strides) {
  if (element_count(shape) == 0) return true;
  int64_t expected = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] != 1 && strides[axis] != expected) return false;
    expected *= shape[axis];
  }
  return true;
}

/// Whether the elements fill a run of memory, in any order of the axes.
inline bool is_dense(DimSpan shape, DimSpan strides) {
  SmallVector<std::pair<int64_t, int64_t>, 4> axes;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1) axes.push_back({strides[axis], shape[axis]});
  }
  std::ranges::sort(axes);
  int64_t expected = 1;
  for (const auto& [stride, size] : axes) {
    if (stride != expected) return element_count(shape) == 0;
    expected *= size;
  }
  return true;
}

/// Strided memory as a kernel sees it. The offset and strides count elements; strides may be zero
/// or negative, and mean nothing on an axis of size 1. Memory is aligned only to its element, and
/// nothing outside the view may be touched.
struct View {
  std::byte* base;
  int64_t offset;
  DType dtype;
  DimSpan shape;
  DimSpan strides;

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t size() const { return element_count(shape); }
  bool contiguous() const { return is_contiguous(shape, strides); }
  /// The first element.
  std::byte* bytes() const { return base + offset * size_of(dtype); }
  template <class T>
  T* data() const {
    return reinterpret_cast<T*>(bytes());
  }
};

using Views = std::span<const View>;

/// The run of memory from a view's lowest element to its highest, counted from its first.
struct Reach {
  int64_t lowest = 0;
  int64_t count = 0;
};

inline Reach reach_of(const View& view) {
  if (view.size() == 0) return {};
  Reach reach{0, 1};
  for (int axis = 0; axis < view.rank(); ++axis) {
    const int64_t distance = (view.shape[axis] - 1) * view.strides[axis];
    if (distance < 0) reach.lowest += distance;
    reach.count += distance < 0 ? -distance : distance;
  }
  return reach;
}

}  // namespace steppe
