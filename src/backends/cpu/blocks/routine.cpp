#include "backends/cpu/blocks/routine.h"

#include <algorithm>
#include <functional>
#include <span>

namespace steppe::cpu {
namespace {

using Value = Routine::Value;

Routine::Operand make_operand(Value value, DType type, bool is_position) {
  return {value, static_cast<uint8_t>(size_of(type)), is_position, move_kernel(type)};
}

template <class T, class Operation>
void apply_to_one(void* out, const void* a, const void* b, const void*, size_t, unsigned) {
  *static_cast<T*>(out) = Operation()(*static_cast<const T*>(a), *static_cast<const T*>(b));
}

/// The commonest operations take less time than a vector kernel takes to start.
template <class T>
Kernel single_kernel(Op op, Kernel general) {
  if (op == Op::Add) return apply_to_one<T, std::plus<>>;
  if (op == Op::Subtract) return apply_to_one<T, std::minus<>>;
  return op == Op::Multiply ? apply_to_one<T, std::multiplies<>> : general;
}

Routine::Reduction make_reduction(BlockProgram::Reduction reduction, DType type) {
  const Reducer kernels = reducer(reduction.op, type);
  return {.reducer = kernels,
          .operand = reduction.operand,
          .bytes = size_of(type),
          .total_bytes = size_of(kernels.total_type),
          .join = elementwise_kernel(combiner_of(reduction.op), type),
          .to_total = cast_kernel(type, kernels.total_type),
          .join_totals = elementwise_kernel(combiner_of(reduction.op), kernels.total_type),
          .from_total = cast_kernel(kernels.total_type, type),
          .move = move_kernel(type)};
}

/// Gives each result that is not stored a slot, and returns the bytes that all slots take. A slot
/// is free from its value's last use on, so most steps work in place. It only ever holds values of
/// one size, since a kernel that widened in place would overwrite what it has yet to read.
int64_t place_temporaries(const BlockProgram& program, std::span<Routine::Step> steps) {
  struct Slot {
    int64_t offset;
    int64_t bytes;
    size_t last_use;
  };
  std::array<size_t, Routine::kMaxValues> last_use;
  const size_t inputs = program.inputs.size();
  for (size_t i = 0; i < steps.size(); ++i) {
    last_use[inputs + i] = steps[i].is_result ? steps.size() : i;
    for (const Value operand : steps[i].operands) {
      if (operand >= inputs) last_use[operand] = std::max(last_use[operand], i);
    }
  }

  SmallVector<Slot, 8> slots;
  int64_t total = 0;
  for (size_t i = 0; i < steps.size(); ++i) {
    if (std::ranges::count(program.stores, inputs + i) != 0) continue;
    const int64_t bytes = size_of(program.instructions[i].dtype);
    Slot* slot = std::ranges::find_if(
        slots, [&](const Slot& other) { return other.bytes == bytes && other.last_use <= i; });
    if (slot == slots.end()) {
      slots.push_back({total, bytes, 0});
      slot = &slots.back();
      total += bytes;
    }
    slot->last_use = last_use[inputs + i];
    steps[i].slot = static_cast<uint16_t>(slot->offset);
  }
  return total;
}

}  // namespace

int64_t cost_of(Op op, DType type) {
  const int64_t width = type == float64 || type == int64 || is_half(type) ? 2 : 1;
  if (op == Op::FloorDivide || op == Op::Remainder) return 64;
  if (op == Op::Power) return 32 * width;
  if (op == Op::Threefry) return 16;
  if (is_transcendental(op)) return 6 * width;
  return op == Op::Sqrt || op == Op::Divide ? 3 * width : width;
}

Routine::Routine(const BlockProgram& program)
    : input_count(static_cast<int>(program.inputs.size())) {
  for (const BlockProgram::Input& input : program.inputs) {
    const auto value = static_cast<Value>(operands.size());
    operands.push_back(make_operand(value, input.dtype, input.is_position));
  }
  for (const auto& [op, dtype, values, extent] : program.instructions) {
    const int arity = elementwise_info(op).arity;
    const DType operand_type = program.dtype(values[arity - 1]);
    const Kernel kernel = kernel_for(op, operand_type, dtype);
    steps.push_back({.kernel = kernel,
                     .single = dtype == float32   ? single_kernel<float>(op, kernel)
                               : dtype == float64 ? single_kernel<double>(op, kernel)
                                                  : kernel,
                     .operands = {values[0], values[arity > 1 ? 1 : 0], values[arity > 2 ? 2 : 0]},
                     .slot = 0,
                     .is_result = false,
                     .is_costly = cost_of(op, operand_type) > 3 * cost_of(Op::Add, operand_type)});
    cost += cost_of(op, operand_type);
  }
  for (const Value value : program.stores) {
    operands.push_back(make_operand(value, program.dtype(value), false));
    steps[value - input_count].is_result = true;
  }
  if (program.reduction) {
    const Value value = program.reduction->operand;
    reduction = make_reduction(*program.reduction, program.dtype(value));
    if (value >= input_count) steps[value - input_count].is_result = true;
  }
  cost += 1;  // For the trip to memory, or the reduction.
  temporary_bytes = place_temporaries(program, steps);
  is_copy = operands.size() == 2 && steps.size() == 1 && !reduction && input_count == 1 &&
            program.instructions[0].op == Op::Copy && !operands[0].is_position;
}

}  // namespace steppe::cpu
