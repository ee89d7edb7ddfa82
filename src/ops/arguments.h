#pragma once

#include <optional>
#include <string_view>

#include "base/fail.h"
#include "shape/format.h"
#include "steppe/ops/axes.h"
#include "steppe/runtime/array.h"

// The checks that builders share. `name` is the operation as the user called it.
namespace steppe {

using AxisList = SmallVector<int, 4>;

/// `axis` counted from the front. Throws AxisError if there is no such axis.
int checked_axis(std::string_view name, int axis, int rank);
/// Distinct axes counted from the front, in the order given.
AxisList checked_axes(std::string_view name, const Axes& axes, int rank);
/// The same in ascending order.
AxisList sorted_axes(std::string_view name, const Axes& axes, int rank);
bool contains(const AxisList& axes, int axis);
/// The last `count` axes, counted from the end.
AxisList last_axes(int count);
/// The order of axes that undoes `order`.
AxisList inverse_of(const AxisList& order);

/// Refuses a type that the user asked for, if it is not floating.
void check_floating(std::string_view name, DType dtype);

/// Refuses too many axes or elements. Adds no guard.
void check_extent(std::string_view name, const Shape& shape);
/// For a shape that the user gave: also refuses a negative size.
void check_shape(std::string_view name, const Shape& shape);

/// The size to which both broadcast, with the guard that this needs; nothing if they do not.
std::optional<Size> broadcast_sizes(Size a, Size b);
Shape broadcast_shapes(std::string_view name, const Shape& a, const Shape& b);
/// `x` broadcast to `shape`, with the guards that this needs.
Array checked_broadcast(std::string_view name, const Array& x, const Shape& shape);

/// Calls `look_up`, and puts `name` on the error if it meets an id that is out of range.
template <class Function>
Array with_ids_checked_by(std::string_view name, const Function& look_up) {
  try {
    return look_up();
  } catch (const IndexError& error) {
    const std::string_view message = error.what();
    fail<IndexError>(name, "the id {}", message.substr(message.find("] ") + 2));
  }
}

/// The sizes of axes `[first, last)`.
inline Shape sizes_between(const Shape& shape, size_t first, size_t last) {
  return {shape.begin() + first, shape.begin() + last};
}
inline Shape sizes_from(const Shape& shape, size_t first) {
  return sizes_between(shape, first, shape.size());
}
/// All sizes of `x` but the last `trailing`.
inline Shape leading_sizes(const Array& x, int trailing) {
  return sizes_between(x.shape(), 0, x.ndim() - trailing);
}
inline Shape joined(Shape front, const Shape& back) {
  front.append(back.begin(), back.end());
  return front;
}
Shape without_axes(const Shape& shape, const AxisList& axes);

}  // namespace steppe
