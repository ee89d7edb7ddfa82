#pragma once

#include <cstddef>
#include <cstdint>

#include "steppe/base/dtype.h"

namespace steppe::distributed {

/// How `all_reduce` joins the ranks' values.
enum class Reduction : uint8_t { Sum, Mean, Max, Min };

/// What carries data between ranks. Each operation works in host memory, on fewer than
/// 2^31 items, and returns without waiting. One is in flight at a time, and calls may come from any
/// thread, but never from two at once. All ranks start the same operations in the same order.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  /// Every rank must get the same bits. The type is neither bool nor a half type. Max and Min are
  /// of integers, and Mean is never asked for.
  virtual void start_all_reduce(std::byte* data, int count, DType dtype, Reduction reduction) = 0;
  virtual void start_broadcast(std::byte* data, int bytes, int root) = 0;
  /// `data` has room for each rank's `bytes`, and this rank's are in their place.
  virtual void start_all_gather(std::byte* data, int bytes) = 0;
  /// Both have `bytes` for each rank. Rank i's piece j of `from` becomes rank j's piece i of `to`.
  virtual void start_all_to_all(const std::byte* from, std::byte* to, int bytes) = 0;
  /// Makes what progress it can without waiting, and tells whether the operation is complete.
  /// If it throws, as when it is interrupted, it may be called again.
  virtual bool test() = 0;
};

}  // namespace steppe::distributed
