// NumPy's indexing. An index is resolved once into a Selection, in three steps:
//   1. a window, from the slices and positions;
//   2. a reshape, which drops the positions' axes and adds the new ones;
//   3. places, if there are arrays. Their axes are first moved to the front unless they, and the
//      positions among them, stand side by side in the index.
// Reading takes the steps in order. Updating takes them, writes, and then retraces them.

#include "steppe/ops/indexing.h"

#include "ops/primitives.h"
#include "ops/promotion.h"
#include "runtime/array_data.h"
#include "steppe/ops/elementwise.h"
#include "steppe/ops/manipulation.h"
#include "steppe/ops/reduction.h"

namespace steppe {
namespace {

constexpr std::string_view kIndex = "index";

/// A slice's bound counted from the front and clamped to `[low, high]`, without a guard.
Size clamped_bound(Size bound, Size length, Size low, Size high) {
  if (!bound.is_symbolic()) return bound < 0 ? max(bound + length, low) : min(bound, high);
  const Size is_negative = -max(min(bound, 0), -1);
  return min(max(bound + is_negative * length, low), high);
}

/// The number of the array's axes that an item uses up.
int axes_used(const IndexItem& item) {
  if (const auto* array = std::get_if<Array>(&item)) {
    return array->dtype() == bool_ ? array->ndim() : 1;
  }
  return std::holds_alternative<Size>(item) || std::holds_alternative<Slice>(item) ? 1 : 0;
}

class Selection {
 public:
  Selection(const Shape& whole, const Index& items) : whole_(whole), window_(whole) {
    int used = 0;
    for (const IndexItem& item : items) used += axes_used(item);
    spare_ = static_cast<int>(whole.size()) - used;
    if (spare_ < 0) fail<IndexError>(kIndex, "{} indices are too many for shape {}", used, whole);

    int runs = 0;
    bool in_run = false;
    for (const IndexItem& item : items) {
      const bool selects =
          std::holds_alternative<Size>(item) || std::holds_alternative<Array>(item);
      if (selects && !in_run) ++runs;
      in_run = selects;
      std::visit([&](const auto& entry) { resolve(entry); },
                 static_cast<const IndexItem::Variant&>(item));
    }
    if (!has_ellipsis_) resolve(ellipsis);
    check_extent(kIndex, view_);
    if (has_arrays()) place_arrays(runs == 1);
  }

  Array read(const Array& x) const {
    return has_arrays() ? primitive::gather(arranged(x), places_) : viewed(x);
  }

  Array update(std::string_view name, const Array& x, const Array& values, Combine combine) const {
    Array part;
    if (has_arrays()) {
      const Array base = arranged(x);
      const Array updates = fitted(name, values, places_.shape_in(base.shape()));
      const DType dtype = combine == Combine::Add ? working_type(x.dtype()) : x.dtype();
      part = primitive::scatter(astype(base, dtype), astype(updates, dtype), places_, combine);
      part = primitive::transpose(astype(part, x.dtype()), inverse_of(order_));
    } else {
      part = fitted(name, values, view_);
      if (combine == Combine::Max) part = maximum(viewed(x), part);
    }
    const bool still_to_add = combine == Combine::Add && !has_arrays();
    return primitive::update_slice(x, primitive::reshape(part, window_.shape), window_,
                                   still_to_add ? Combine::Add : Combine::Set);
  }

 private:
  bool has_arrays() const { return !places_.indices.empty(); }

  Array viewed(const Array& x) const {
    return primitive::reshape(primitive::slice(x, window_), view_);
  }
  Array arranged(const Array& x) const { return primitive::transpose(viewed(x), order_); }

  /// As in NumPy, values may have extra leading axes of size 1.
  static Array fitted(std::string_view name, const Array& values, const Shape& shape) {
    Shape own = values.shape();
    while (own.size() > shape.size() && own[0] == 1) own.erase(own.begin());
    return checked_broadcast(name, primitive::reshape(values, own), shape);
  }

  void resolve(Size position) {
    const Size length = whole_[axis_];
    const Size start = position < 0 ? position + length : position;
    if (start < 0 || start >= length) {
      fail<IndexError>(kIndex, "index {} is out of range for axis {} of shape {}", position, axis_,
                       whole_);
    }
    window_.starts[axis_] = start;
    window_.shape[axis_++] = 1;
  }

  void resolve(const Slice& slice) {
    const int64_t step = std::max(slice.step.pin(), -INT64_MAX);
    if (step == 0) fail(kIndex, "a slice's step cannot be 0");
    const Size length = whole_[axis_];
    const bool forward = step > 0;
    const Size low = forward ? 0 : -1;
    const Size high = length + low;
    const auto bound = [&](const std::optional<Size>& given, Size otherwise) {
      return given ? clamped_bound(*given, length, low, high) : otherwise;
    };
    const Size start = bound(slice.start, forward ? low : high);
    const Size stop = bound(slice.stop, forward ? high : low);

    Size count = forward ? stop - start : start - stop;
    if (slice.start && slice.stop) count = max(count, 0);
    if (std::abs(step) > 1) count = (count - 1) / std::abs(step) + 1;
    window_.starts[axis_] = start;
    window_.steps[axis_] = step;
    window_.shape[axis_++] = count;
    view_.push_back(count);
  }

  void resolve(NewAxis /*marker*/) { view_.push_back(1); }

  void resolve(Ellipsis /*marker*/) {
    if (has_ellipsis_) fail<IndexError>(kIndex, "an index can have only one ellipsis");
    has_ellipsis_ = true;
    for (int i = 0; i < spare_; ++i) view_.push_back(whole_[axis_++]);
  }

  void resolve(const Array& array) {
    if (is_floating(array.dtype())) {
      fail<IndexError>(kIndex, "an index array must hold integers or bools, not {}; use astype",
                       array.dtype());
    }
    if (array.dtype() == bool_) {
      resolve_mask(array);
    } else {
      add_array(checked_indices(kIndex, array), whole_[axis_++]);
    }
  }

  void resolve_mask(const Array& mask) {
    if (mask.shape() != sizes_between(whole_, axis_, axis_ + mask.ndim())) {
      fail<IndexError>(kIndex, "a mask of shape {} does not match shape {} from axis {}",
                       mask.shape(), whole_, axis_);
    }
    const Array known = concrete(mask, "index with a mask");
    if (mask.ndim() == 0) {
      add_array(primitive::iota({known.item<int64_t>()}), 1);
      return;
    }
    for (const Array& positions : nonzero(known)) add_array(positions, whole_[axis_++]);
  }

  void add_array(Array positions, Size length) {
    order_.push_back(static_cast<int>(view_.size()));
    view_.push_back(length);
    places_.indices.push_back(std::move(positions));
  }

  void place_arrays(bool side_by_side) {
    Shape shape;
    try {
      for (const Array& array : places_.indices) {
        shape = broadcast_shapes(kIndex, shape, array.shape());
      }
    } catch (const ValueError& error) {
      throw IndexError(error.what());
    }
    for (Array& array : places_.indices) array = checked_broadcast(kIndex, array, shape);

    if (side_by_side) {
      places_.axis = order_[0];
      order_.clear();
    }
    for (int axis = 0; axis < std::ssize(view_); ++axis) {
      if (!contains(order_, axis)) order_.push_back(axis);
    }
  }

  const Shape& whole_;
  primitive::Window window_;
  Shape view_;
  /// While resolving, the view's axes that arrays index; then, the order of all its axes.
  AxisList order_;
  primitive::Places places_;

  /// The next axis to be indexed, and the number that no item names.
  int axis_ = 0;
  int spare_ = 0;
  bool has_ellipsis_ = false;
};

Array update(std::string_view name, const Array& array, const Index& items, const Array& values,
             Combine combine) {
  const Array x = strong(array);
  if (is_floating(values.dtype()) && !is_floating(x.dtype())) {
    fail<TypeError>(name, "floats would lose their fractions in an array of {}; use astype",
                    x.dtype());
  }
  return Selection(x.shape(), items)
      .update(name, x, plain(converted(name, values, x.dtype())), combine);
}

/// The row-major positions at which a stored bool array is true.
Array marked_positions(const Array& mask) {
  if (mask.device() != Device::Cpu) {
    const Size count = sum(mask).item<int64_t>();
    return apply({Op::ArgSort, int64, {count}, {1}}, {ravel(mask)});
  }
  const std::vector<uint8_t> marks = mask.to_vector<uint8_t>();
  std::vector<int64_t> found(marks.size() - std::count(marks.begin(), marks.end(), 0));
  // Always writing, and moving on only past a mark, avoids a branch that cannot be predicted.
  for (size_t i = 0, count = 0; count < found.size(); ++i) {
    found[count] = static_cast<int64_t>(i);
    count += marks[i] != 0 ? 1 : 0;
  }
  Array positions(found);
  ArrayData::edit(positions).placed = ArrayData::of(mask).placed;
  return positions;
}

}  // namespace

Array index(const Array& x, const Index& items) {
  return Selection(x.shape(), items).read(strong(x));
}

Array At::set(const Array& values) const {
  return update("at.set", x_, items_, values, Combine::Set);
}

Array At::add(const Array& values) const {
  return update("at.add", x_, items_, values, Combine::Add);
}

Array At::max(const Array& values) const {
  return update("at.max", x_, items_, values, Combine::Max);
}

Arrays nonzero(const Array& x) {
  if (x.ndim() == 0) fail("nonzero", "a scalar has no positions; use ravel first");
  const Array known = concrete(x, "nonzero");
  const Eagerly eagerly;
  Arrays positions(known.ndim(), marked_positions(astype(known, bool_)));
  for (int axis = known.ndim() - 1; axis > 0; --axis) {
    const Array length = known.shape(axis);
    positions[axis - 1] = floor_divide(positions[axis], length);
    positions[axis] -= positions[axis - 1] * length;
  }
  return positions;
}

}  // namespace steppe
