#include "runtime/placement.h"

#include <cstring>
#include <unordered_map>

#include "base/events.h"
#include "base/process_wide.h"
#include "runtime/accelerator.h"
#include "shape/format.h"

namespace steppe {
namespace {

constexpr size_t kMaxScalarsKept = 1024;

/// Eager code meets the same few numbers again and again, and an upload costs more than a kernel.
std::shared_ptr<Buffer> uploaded_scalar(const View& view, Device device) {
  using Scalars = std::unordered_map<int64_t, std::shared_ptr<Buffer>>;
  int64_t bits = 0;
  std::memcpy(&bits, view.bytes(), size_of(view.dtype));
  {
    const ProcessWide<Scalars> scalars;
    if (const auto found = scalars->find(bits); found != scalars->end()) return found->second;
  }
  auto buffer = std::make_shared<Buffer>(size_of(int64), device);
  accelerator_for(device).upload(reinterpret_cast<std::byte*>(&bits), buffer->data(), sizeof bits);
  const ProcessWide<Scalars> scalars;
  if (scalars->size() >= kMaxScalarsKept) scalars->clear();
  scalars->emplace(bits, buffer);
  return buffer;
}

}  // namespace

Device common_device(Op op, std::span<const Array> operands) {
  Device device = Device::Cpu;
  const ArrayData* on_host = nullptr;
  for (const Array& operand : operands) {
    const ArrayData& data = ArrayData::of(operand);
    if (data.device != Device::Cpu) device = data.device;
    if (stays_on_host(data)) on_host = &data;
  }
  if (device != Device::Cpu && on_host != nullptr) fail_mixed_devices(name_of(op), *on_host);
  return device;
}

void fail_mixed_devices(std::string_view operation, const ArrayData& on_host) {
  fail(operation,
       "arrays must be on one device: a {} array of shape {} is on cpu and another is on cuda; "
       "move one with to(device)",
       on_host.dtype, on_host.shape);
}

Array transfer(const Array& stored, Device device) {
  const ArrayData& data = ArrayData::of(stored);
  if (data.device == device) return stored;
  const View view = data.view();
  // The layout is kept, so a broadcast moves only its information. Gaps are not worth moving.
  const Reach reach = reach_of(view);
  if (reach.count > view.size()) return transfer(copy_stored(stored), device);

  const int64_t bytes = reach.count * size_of(data.dtype);
  const std::byte* from = view.bytes() + reach.lowest * size_of(data.dtype);
  std::shared_ptr<Buffer> buffer;
  if (device == Device::Cpu) {
    const events::Span span(events::Activity::Eager);
    buffer = std::make_shared<Buffer>(bytes);
    accelerator_for(data.device).download(from, buffer->data(), bytes);
    if (events::Sink* sink = events::sink()) sink->ran_eagerly(Op::Transfer, {}, &view, 1, view);
  } else if (reach.count == 1) {
    buffer = uploaded_scalar(view, device);
  } else {
    buffer = std::make_shared<Buffer>(bytes, device);
    accelerator_for(device).upload(from, buffer->data(), bytes);
  }
  Array moved = make_array(std::move(buffer), data.dtype,
                           {data.layout.shape, data.layout.strides, -reach.lowest});
  ArrayData::edit(moved).weak = data.weak;
  return moved;
}

std::vector<Memory> download_views(const Accelerator& accelerator, std::span<View> views) {
  std::vector<Memory> copies;
  for (View& view : views) {
    const Reach reach = reach_of(view);
    const int64_t size = size_of(view.dtype);
    std::byte* copy = copies.emplace_back(reach.count * size).data();
    accelerator.download(view.bytes() + reach.lowest * size, copy, reach.count * size);
    view.base = copy;
    view.offset = -reach.lowest;
  }
  return copies;
}

Array placed(Array array) {
  if (ArrayData::of(array).placed) return array;
  if (!ArrayData::is_only_handle(array)) {
    array = ArrayData::wrap(std::make_shared<ArrayData>(ArrayData::of(array)));
  }
  ArrayData::edit(array).placed = true;
  return array;
}

Array unplaced(const Array& stored) {
  Array twin = ArrayData::wrap(std::make_shared<ArrayData>(ArrayData::of(stored)));
  ArrayData::edit(twin).placed = false;
  return twin;
}

uint64_t& accelerator_turns() {
  constinit thread_local uint64_t turns = 0;
  return turns;
}

Device& creation_device() {
  constinit thread_local Device device = Device::Cpu;
  return device;
}

}  // namespace steppe
