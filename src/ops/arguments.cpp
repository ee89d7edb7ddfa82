#include "ops/arguments.h"

#include <algorithm>

#include "ops/primitives.h"
#include "steppe/ops/manipulation.h"

namespace steppe {
namespace {

/// Whether `size` is 1 in this call; if so, in every call from now on.
bool guard_if_one(Size size) { return size.hint() == 1 && size == 1; }

}  // namespace

int checked_axis(std::string_view name, int axis, int rank) {
  if (axis < -rank || axis >= rank) {
    fail<AxisError>(name, "axis {} is out of range for an array with {} ax{}s", axis, rank,
                    rank == 1 ? 'i' : 'e');
  }
  return axis < 0 ? axis + rank : axis;
}

AxisList checked_axes(std::string_view name, const Axes& axes, int rank) {
  AxisList checked;
  if (axes.is_all()) {
    for (int axis = 0; axis < rank; ++axis) checked.push_back(axis);
  }
  for (const int given : axes.list()) {
    const int axis = checked_axis(name, given, rank);
    if (contains(checked, axis)) fail(name, "axis {} is named twice", axis);
    checked.push_back(axis);
  }
  return checked;
}

AxisList sorted_axes(std::string_view name, const Axes& axes, int rank) {
  AxisList checked = checked_axes(name, axes, rank);
  std::sort(checked.begin(), checked.end());
  return checked;
}

bool contains(const AxisList& axes, int axis) {
  return std::find(axes.begin(), axes.end(), axis) != axes.end();
}

AxisList last_axes(int count) {
  AxisList axes;
  for (int axis = -count; axis < 0; ++axis) axes.push_back(axis);
  return axes;
}

AxisList inverse_of(const AxisList& order) {
  AxisList inverse(order.size());
  for (int i = 0; i < std::ssize(order); ++i) inverse[order[i]] = i;
  return inverse;
}

void check_floating(std::string_view name, DType dtype) {
  if (!is_floating(dtype)) fail<TypeError>(name, "the type must be floating: {}", dtype);
}

void check_extent(std::string_view name, const Shape& shape) {
  if (shape.size() > kMaxRank) {
    fail(name, "an array has at most {} axes, and this would have {}", kMaxRank, shape.size());
  }
  // Empty axes are left out, so that no partial product or stride can overflow either.
  int64_t bytes = size_of(float64);
  for (const Size size : shape) {
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(size.hint(), 1), &bytes)) {
      fail<MemoryError>(name, "an array of shape {} is too large to address", shape);
    }
  }
}

void check_shape(std::string_view name, const Shape& shape) {
  for (const Size size : shape) {
    if (size < 0) fail(name, "sizes cannot be negative: {}", shape);
  }
  check_extent(name, shape);
}

std::optional<Size> broadcast_sizes(Size a, Size b) {
  if (provably_equal(a, 1)) return b;
  if (provably_equal(b, 1)) return a;
  if (a.hint() == b.hint() && a == b) return b.is_symbolic() ? a : b;
  if (guard_if_one(a)) return b;
  if (guard_if_one(b)) return a;
  // The caller may catch the error and go on, so the failure has to be guarded too.
  a.pin();
  b.pin();
  return std::nullopt;
}

Shape broadcast_shapes(std::string_view name, const Shape& a, const Shape& b) {
  Shape shape = a.size() < b.size() ? b : a;
  for (size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const Size left = a[a.size() - back];
    const Size right = b[b.size() - back];
    const std::optional<Size> size = broadcast_sizes(left, right);
    if (!size) {
      fail(name, "shapes {} and {} do not broadcast: sizes {} and {} differ and neither is 1", a, b,
           left, right);
    }
    shape[shape.size() - back] = *size;
  }
  return shape;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  check_shape("broadcast_shapes", a);
  check_shape("broadcast_shapes", b);
  return broadcast_shapes("broadcast_shapes", a, b);
}

Array checked_broadcast(std::string_view name, const Array& x, const Shape& shape) {
  Shape from = x.shape();
  bool fits = from.size() <= shape.size();
  for (size_t back = 1; fits && back <= from.size(); ++back) {
    Size& size = from[from.size() - back];
    const Size target = shape[shape.size() - back];
    if (provably_equal(size, 1) || (size.hint() == target.hint() && size == target)) continue;
    fits = size == 1 || size == target;
    size = 1;
  }
  if (!fits) fail(name, "shape {} does not broadcast to {}", x.shape(), shape);
  check_extent(name, shape);
  return primitive::broadcast(primitive::reshape(x, from), shape);
}

Shape without_axes(const Shape& shape, const AxisList& axes) {
  Shape kept;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!contains(axes, static_cast<int>(axis))) kept.push_back(shape[axis]);
  }
  return kept;
}

}  // namespace steppe
