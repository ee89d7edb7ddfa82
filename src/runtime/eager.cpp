#include "runtime/eager.h"

#include <algorithm>
#include <cstring>

#include "base/denormals.h"
#include "base/events.h"
#include "base/host.h"
#include "runtime/accelerator.h"
#include "runtime/backend.h"
#include "runtime/collectives.h"
#include "runtime/device_collectives.h"
#include "runtime/placement.h"
#include "shape/size_table.h"

namespace steppe {
namespace {

Dims known_sizes(const Shape& sizes) {
  for (const Size size : sizes) {
    if (size.is_symbolic()) SizeTable::require_current(size);
  }
  return hints(sizes);
}

Array make_view(const Operation& operation, const Array& operand) {
  const ArrayData& data = ArrayData::of(operand);
  auto layout = view_layout(operation.op, known_sizes(operation.params), data.layout,
                            known_sizes(operation.shape));
  if (!layout) return make_view(operation, copy_stored(operand));
  return make_array(data.buffer, data.dtype, std::move(*layout));
}

/// The layout of an elementwise operation's operands, if they are all transposed alike.
const Layout* shared_transposition(std::span<const Array> operands) {
  const Layout* shared = nullptr;
  for (const Array& operand : operands) {
    const Layout& layout = ArrayData::of(operand).layout;
    if (layout.shape.empty()) continue;
    if (shared != nullptr ? layout.strides != shared->strides : layout.contiguous()) return nullptr;
    shared = &layout;
  }
  return shared != nullptr && is_dense(shared->shape, shared->strides) ? shared : nullptr;
}

/// Walks memory in order, and so gives a result that is transposed like the operands.
Array run_transposed(const Operation& operation, std::span<const Array> operands,
                     const Layout& layout) {
  common_device(operation.op, operands);
  SmallVector<Array, 3> flat;
  for (const Array& operand : operands) {
    const ArrayData& data = ArrayData::of(operand);
    const Layout run{{layout.size()}, {1}, data.layout.offset};
    flat.push_back(data.shape.empty() ? operand : make_array(data.buffer, data.dtype, run));
  }
  const Array result = run_eagerly({operation.op, operation.dtype, {layout.size()}}, flat);
  return make_array(ArrayData::of(result).buffer, operation.dtype, {layout.shape, layout.strides});
}

void run_on_accelerator(const Operation& operation, std::span<const Array> operands,
                        const View& output, Device device) {
  SmallVector<Array, 3> moved;
  SmallVector<View, 3> inputs;
  for (const Array& operand : operands) {
    moved.push_back(transfer(operand, device));
    inputs.push_back(ArrayData::of(moved.back()).view());
  }
  const Accelerator& accelerator = accelerator_for(device);
  const Dims params = known_sizes(operation.params);
  const auto turn = accelerator.take_turn();
  if (events::Sink* sink = events::sink()) sink->used_device();
  accelerator.blame(0);
  if (operation.op == Op::Scatter && inputs[0].base == output.base) {
    accelerator.check_scatter(params, inputs);
    accelerator.check_indices();
  }
  if (operation.op == Op::Collective) {
    distributed::run_collective(accelerator, params, inputs, output);
  } else {
    accelerator.run(operation.op, params, inputs, output);
  }
  if (events::Sink* sink = events::sink())
    sink->ran_eagerly(operation.op, params, inputs.data(), inputs.size(), output);
  accelerator.check_indices();
}

Array compute_collective(const Operation& operation, std::span<const Array> operands) {
  const Device device = common_device(operation.op, operands);
  Array result = allocate_array(operation.dtype, known_sizes(operation.shape), device);
  const View output = ArrayData::of(result).view();
  if (device != Device::Cpu) {
    run_into(operation, operands, output, device);
    return result;
  }
  std::vector<View> inputs;
  for (const Array& operand : operands) inputs.push_back(ArrayData::of(operand).view());
  const Dims params = known_sizes(operation.params);
  const events::Span span(events::Activity::Eager);
  distributed::run_collective(params, inputs, output);
  if (events::Sink* sink = events::sink())
    sink->ran_eagerly(operation.op, params, inputs.data(), inputs.size(), output);
  return result;
}

Array compute(const Operation& operation, std::span<const Array> operands) {
  if (operation.op == Op::Collective) return compute_collective(operation, operands);
  if (is_view(operation.op)) return make_view(operation, operands[0]);
  if (is_elementwise(operation.op) && operation.op != Op::Copy && operation.shape.size() > 1) {
    const Layout* layout = shared_transposition(operands);
    if (layout != nullptr) return run_transposed(operation, operands, *layout);
  }
  const Device device =
      operation.op == Op::Iota ? creation_device() : common_device(operation.op, operands);
  Array result = allocate_array(operation.dtype, known_sizes(operation.shape), device);
  const View output = ArrayData::of(result).view();
  if (operation.op == Op::Constant) {
    std::memcpy(output.base, known_sizes(operation.params).data(), sizeof(int64_t));
  } else {
    run_into(operation, operands, output, device);
  }
  return result;
}

}  // namespace

void run_into(const Operation& operation, std::span<const Array> operands, const View& output,
              Device device) {
  const events::Span span(events::Activity::Eager);
  if (device != Device::Cpu) return run_on_accelerator(operation, operands, output, device);
  SmallVector<View, 3> inputs;
  int64_t work = output.size();
  for (const Array& operand : operands) {
    inputs.push_back(ArrayData::of(operand).view());
    work = std::max(work, inputs.back().size());
  }
  const HostUnlocked unlocked(work >= kWorthUnlocking);
  const FlushDenormals flush;
  const Dims params = known_sizes(operation.params);
  backend_for(device).run(operation.op, params, inputs, output);
  if (events::Sink* sink = events::sink())
    sink->ran_eagerly(operation.op, params, inputs.data(), inputs.size(), output);
}

Array run_eagerly(const Operation& operation, std::span<const Array> operands) {
  if (operation.op == Op::Transfer) {
    return placed(transfer(operands[0], operation.param<Device>(0)));
  }
  Array result = compute(operation, operands);
  ArrayData::edit(result).placed = any_stays_on_host(operands);
  return result;
}

}  // namespace steppe
