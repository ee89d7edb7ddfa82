#pragma once

#include <memory>
#include <mutex>

#include "base/allocator.h"
#include "runtime/layout.h"
#include "steppe/runtime/array.h"

namespace steppe {

/// A way to compute an array, which may never be needed.
class Recipe {
 public:
  virtual ~Recipe() = default;
  virtual Array compute() const = 0;
};

/// The memory behind one or more arrays.
class Buffer {
 public:
  enum class Ownership : uint8_t {
    /// Ours, and so may be overwritten once nobody else holds it.
    Owned,
    /// Another library's, by the user's request. Never overwritten.
    Shared,
    /// Another library's, for the length of a call. Whatever outlives the call is copied.
    Borrowed,
  };

  explicit Buffer(int64_t bytes, Device device = Device::Cpu);
  /// `keeper` is released, on any thread, with the last array.
  Buffer(void* data, Ownership ownership, std::shared_ptr<void> keeper, Device device = Device::Cpu)
      : data_(static_cast<std::byte*>(data)),
        ownership_(ownership),
        device_(device),
        keeper_(std::move(keeper)) {}
  /// Has no memory until `data` is first called.
  Buffer(std::shared_ptr<const Recipe> recipe, Device device);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  std::byte* data() {
    if (pending_) [[unlikely]]
      follow_recipe();
    return data_;
  }
  /// Null once the memory exists.
  std::shared_ptr<const Recipe> recipe() const;
  Ownership ownership() const { return ownership_; }
  Device device() const { return device_; }

 private:
  struct Pending {
    /// Recursive, because a signal handler may run while it is computed.
    std::recursive_mutex mutex;
    std::shared_ptr<const Recipe> recipe;
  };

  void follow_recipe();

  std::byte* data_;
  Ownership ownership_ = Ownership::Owned;
  Device device_;
  Memory memory_;
  std::shared_ptr<void> keeper_;
  std::unique_ptr<Pending> pending_;
  // Scalars and other tiny arrays need no second allocation.
  alignas(8) std::byte local_[32];
};

class Level;

/// What an `Array` points to: either stored elements, or a stand-in that belongs to a transform.
struct ArrayData {
  DType dtype = float32;
  Device device = Device::Cpu;
  /// Whether it is the user's data or comes from some, and so does not move by itself.
  bool placed = false;
  bool weak = false;
  Shape shape;

  std::shared_ptr<Buffer> buffer;
  Layout layout;

  std::shared_ptr<Level> level;
  /// The level's own name for it: a node, or an entry on a tape.
  uint32_t index = 0;
  /// What it stands for, one level down, if anything.
  Array inner;

  bool is_stored() const { return level == nullptr; }
  View view() const { return layout.over(buffer->data(), dtype); }

  /// Throws ValueError for an undefined array.
  static const ArrayData& of(const Array& array) {
    if (!array.data_) fail_undefined();
    return *array.data_;
  }
  static Array wrap(std::shared_ptr<ArrayData> data) { return Array(std::move(data)); }
  static bool is_only_handle(const Array& array) { return array.data_.use_count() == 1; }
  /// For an array whose only handle the caller holds.
  static ArrayData& edit(Array& array) { return *array.data_; }

 private:
  [[noreturn]] static void fail_undefined();
};

/// The device of a stored array. `Array::device` also asks the transforms, in a later layer.
inline Device stored_on(const Array& array) { return ArrayData::of(array).device; }

/// A stored array over `buffer`.
Array make_array(std::shared_ptr<Buffer> buffer, DType dtype, Layout layout);
/// A contiguous stored array whose elements the caller must write before sharing it.
Array allocate_array(DType dtype, Dims shape, Device device = Device::Cpu);

/// Whether it is stored, contiguous, ours, and reachable through this handle alone.
bool can_overwrite(const Array& array);
/// A contiguous copy of a stored array.
Array copy_stored(const Array& array);
/// The array itself, or a copy if it is stored in borrowed memory.
Array owned(Array array);
/// The same value with its weakness set.
Array with_weakness(Array array, bool weak);

}  // namespace steppe
