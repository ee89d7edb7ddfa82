#pragma once

#include <algorithm>
#include <span>
#include <string_view>
#include <vector>

#include "base/allocator.h"
#include "runtime/array_data.h"

// Which device an operation runs on, and moving stored arrays between devices.
namespace steppe {

class Accelerator;

/// Whether it is host data that refuses to follow a GPU array that it meets.
inline bool stays_on_host(const ArrayData& data) {
  return data.placed && data.device == Device::Cpu && !data.shape.empty();
}

inline bool any_stays_on_host(std::span<const Array> arrays) {
  return std::ranges::any_of(arrays, stays_on_host, &ArrayData::of);
}

/// The GPU if any operand is there. Throws ValueError if another has to stay on the host.
Device common_device(Op op, std::span<const Array> operands);

[[noreturn]] void fail_mixed_devices(std::string_view operation, const ArrayData& on_host);

/// A stored array's values on `device`: the array itself if it is there already.
Array transfer(const Array& stored, Device device);

/// Points views of an accelerator's memory at copies on the host, which it returns.
std::vector<Memory> download_views(const Accelerator& accelerator, std::span<View> views);

/// The same array, marked as data that stays where it is.
Array placed(Array array);
/// The same stored array, marked as free to follow a GPU array that it meets.
Array unplaced(const Array& stored);

/// How many turns this thread has taken on an accelerator.
uint64_t& accelerator_turns();

/// Where this thread computes what has no operand on any device. See `DeviceScope`.
Device& creation_device();

}  // namespace steppe
