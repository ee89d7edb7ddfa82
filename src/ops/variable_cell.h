#pragma once

#include <atomic>
#include <bit>
#include <mutex>
#include <string>

#include "steppe/ops/variable.h"

namespace steppe {

struct SettingCell {
  std::string name;
  std::atomic<bool> state;
};

/// Decides when a variable is worth keeping as a `PackedMatrix`. If other readers keep unpacking
/// it, it waits twice as long each time, so little is lost.
class PackingHistory {
 public:
  /// Notes one use as a weight.
  bool should_pack(bool is_packed) {
    hits_ = is_packed ? hits_ + 1 : 0;
    if (hits_ == kHitsToRepay) misses_ = 0;
    return !is_packed && std::has_single_bit(++misses_);
  }

 private:
  static constexpr uint64_t kHitsToRepay = 4;

  uint64_t hits_ = 0;
  uint64_t misses_ = 0;
};

struct VariableCell {
  explicit VariableCell(Array initial);

  static VariableCell& of(const Variable& variable) { return *variable.cell_; }
  /// The value that the variable really has, whatever the transforms on this thread show.
  Array load();

  /// Held by a compiled call that writes the variable, from start to finish. Recursive, because a
  /// signal handler may run in the middle of that call.
  std::recursive_mutex mutex;
  /// Stored in memory of our own. Guarded by `mutex`.
  Array value;
  PackingHistory packing;
  /// The value's type and device, which guards can read without waiting for the mutex.
  std::atomic<DType> dtype;
  std::atomic<Device> device;
  const Shape shape;
  const Setting requires_grad;
  /// Whether it is a count that may skip ahead, as the random stream's is. Where the examples of a
  /// `vmap` take different branches and so reach different counts, it goes on from the largest.
  bool may_skip_ahead = false;
};

}  // namespace steppe
