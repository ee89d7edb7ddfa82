#include "ops/apply.h"

#include <bit>
#include <cstring>

#include "base/element.h"
#include "ops/level.h"
#include "runtime/eager.h"
#include "runtime/placement.h"
#include "steppe/ops/elementwise.h"

namespace steppe {
namespace {

template <class T>
Array constant(T value, DType dtype) {
  int64_t bits = 0;
  convert_element(&value, dtype_of<T>(), &bits, dtype);
  return apply({Op::Constant, dtype, {}, {bits}}, {});
}

/// The bits of a weak scalar that is a number written in the code, or a size.
std::optional<Size> number_bits(const Array& x) {
  const ArrayData& data = ArrayData::of(x);
  if (!data.weak) return std::nullopt;
  if (!data.is_stored()) return data.level->is_open() ? data.level->constant(x) : std::nullopt;
  // Under a trace, a stored array is an input that the next call may replace.
  if (is_tracing() || data.device != Device::Cpu) return std::nullopt;
  int64_t bits = 0;
  std::memcpy(&bits, data.view().bytes(), sizeof(bits));
  return bits;
}

}  // namespace

Array apply(const Operation& operation, Operands operands) {
  if (Level* level = innermost_owner(operands)) return level->apply(operation, std::move(operands));
  const bool updates = operation.op == Op::Scatter || operation.op == Op::UpdateSlice;
  if (updates && can_overwrite(operands[0]) &&
      common_device(operation.op, operands) == operands[0].device()) {
    run_into(operation, operands, ArrayData::of(operands[0]).view(), operands[0].device());
    ArrayData::edit(operands[0]).placed = any_stays_on_host(operands);
    return with_weakness(std::move(operands[0]), false);
  }
  return run_eagerly(operation, operands);
}

Array scalar(double value, DType dtype) { return constant(value, dtype); }
Array integer_scalar(int64_t value, DType dtype) { return constant(value, dtype); }

Array with_weakness(Array array, bool weak) {
  if (array.is_weak() == weak) return array;
  // A trace knows the arrays it captures by identity, so it has to see this one and not its twin.
  if (is_tracing() && ArrayData::of(array).is_stored()) {
    array = apply({Op::Reshape, array.dtype(), array.shape()}, {array});
  }
  if (!ArrayData::is_only_handle(array)) {
    array = ArrayData::wrap(std::make_shared<ArrayData>(ArrayData::of(array)));
  }
  ArrayData::edit(array).weak = weak;
  return array;
}

std::optional<double> literal_value(const Array& x) {
  const std::optional<Size> bits = number_bits(x);
  if (!bits || bits->is_symbolic()) return std::nullopt;
  return x.dtype() == int64 ? static_cast<double>(bits->hint())
                            : std::bit_cast<double>(bits->hint());
}

std::optional<Size> integer_value(const Array& x) {
  return x.dtype() == int64 ? number_bits(x) : std::nullopt;
}

Array concrete(const Array& x, std::string_view operation) {
  Array stored = reveal(x, operation, Purpose::Branch);
  if (Level* trace = level_stack().trace) trace->note_inspected(stored);
  return stored;
}

Array contiguous_on_host(const Array& stored) {
  const Array hosted = transfer(stored, Device::Cpu);
  return ArrayData::of(hosted).layout.contiguous() ? hosted : copy_stored(hosted);
}

bool is_tracing() { return level_stack().trace != nullptr; }

Arrays example_positions() {
  Arrays positions;
  for (Level* level = level_stack().innermost; level != nullptr; level = level->outer()) {
    const Arrays own = level->example_positions();
    positions.insert(positions.begin(), own.begin(), own.end());
  }
  return positions;
}

Array stop_gradient(const Array& x) {
  const ArrayData& data = ArrayData::of(x);
  if (data.is_stored() || !is_floating(data.dtype)) return x;
  if (data.level->kind() == Level::Kind::Tape) return stop_gradient(unwrap(x));
  // The body of a loop is differentiated after it is traced, so it has to remember this.
  const Level* trace = level_stack().trace;
  if (trace != nullptr && trace->adopts_strangers() && (trace->owns(x) || is_stranger(x))) {
    return with_weakness(apply({Op::StopGradient, data.dtype, data.shape}, {x}), data.weak);
  }
  if (!data.inner.defined()) return x;
  auto stopped = std::make_shared<ArrayData>(data);
  stopped->inner = stop_gradient(data.inner);
  return ArrayData::wrap(std::move(stopped));
}

}  // namespace steppe
