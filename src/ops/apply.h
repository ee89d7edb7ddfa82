#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "ir/op.h"
#include "steppe/runtime/array.h"

// The one path that every operation takes. Its builder checks the arguments and works out the
// result's type and shape; the calling context then decides what happens.
namespace steppe {

using Operands = SmallVector<Array, 3>;

/// Runs, traces, tapes or batches a primitive, whose contract in `ir/op.h` the caller has checked.
/// The result is never weak. A Scatter or UpdateSlice whose base is moved in, and has no other
/// holder, works in place.
Array apply(const Operation& operation, Operands operands);

/// Collects operands without the copies that a braced list makes.
template <class... Args>
Operands operands(Args&&... arrays) {
  Operands all;
  (all.push_back(std::forward<Args>(arrays)), ...);
  return all;
}

/// A scalar that is not weak.
Array scalar(double value, DType dtype);
Array integer_scalar(int64_t value, DType dtype);

/// The value of a weak scalar if it is the same in every call, as a number written in the code is.
std::optional<double> literal_value(const Array& x);

/// The value of a weak integer that is a number written in the code, or a size.
std::optional<Size> integer_value(const Array& x);

/// The stored array that holds the values of `x`, for `operation` to read. Throws TraceError, and
/// names the remedies, if under `jit` or `vmap` they do not exist yet. A scalar computed from
/// float and int arguments alone is evaluated, and those are guarded.
Array concrete(const Array& x, std::string_view operation);

/// A stored array as row-major elements in host memory. It is copied only if it must be.
Array contiguous_on_host(const Array& stored);

/// Whether operations on this thread are being recorded for `jit`.
bool is_tracing();

/// For each `vmap` around the caller, outermost first: the example's position, an int64 scalar.
Arrays example_positions();

/// Suspends every transform on this thread: operations in its scope run at once. Pin any sizes
/// first.
class Eagerly {
 public:
  Eagerly();
  ~Eagerly();
  Eagerly(const Eagerly&) = delete;
  Eagerly& operator=(const Eagerly&) = delete;

 private:
  struct Suspended;
  std::unique_ptr<Suspended> suspended_;
};

}  // namespace steppe
