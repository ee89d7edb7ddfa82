#include "backends/cpu/blocks/flat.h"

#include <array>

#include "backends/cpu/blocks/schedule.h"

namespace steppe::cpu {
namespace {

/// Of a view that is not empty.
bool is_flat(const View& view) {
  int64_t expected = 1;
  for (size_t axis = view.shape.size(); axis-- > 0;) {
    if (view.strides[axis] != expected && view.shape[axis] != 1) return false;
    expected *= view.shape[axis];
  }
  return true;
}

/// For one element there is no layout to check, and nothing to gain from knowing what is uniform.
void run_once(const Routine& routine, Views inputs, Views outputs) {
  std::array<int64_t, Routine::kMaxValues> cells;
  std::array<void*, Routine::kMaxValues> values;
  const Routine::Operand* operand = routine.operands.data();
  for (const Views views : {inputs, outputs}) {
    for (const View& view : views) {
      if (operand->is_position) {
        values[operand->value] = &(cells[operand->value] = view.offset);
      } else {
        values[operand->value] = view.base + view.offset * operand->bytes;
      }
      ++operand;
    }
  }
  size_t result = inputs.size();
  for (const Routine::Step& step : routine.steps) {
    const auto& [a, b, c] = step.operands;
    if (!step.is_result) values[result] = &cells[result];
    step.single(values[result++], values[a], values[b], values[c], 1, 0);
  }
}

}  // namespace

bool try_run_flat(const Routine& routine, int64_t count, Views inputs, Views outputs) {
  if (routine.reduction || count > kMaxBlockElements) return false;
  if (count == 1) {
    run_once(routine, inputs, outputs);
    return true;
  }
  const int64_t slot_elements = round_up_to_slot(count);
  int64_t used = slot_elements * routine.temporary_bytes;
  if (used > kScratchBytes) return false;

  alignas(64) std::array<std::byte, kScratchBytes> scratch;
  std::array<std::byte*, Routine::kMaxValues> values;
  std::array<bool, Routine::kMaxValues> is_uniform;
  const Routine::Operand* operand = routine.operands.data();
  for (const Views views : {inputs, outputs}) {
    for (const View& view : views) {
      if (!is_flat(view)) return false;
      if (operand->is_position) {
        std::byte* const positions = scratch.data() + used;
        used += slot_elements * operand->bytes;
        if (used > kScratchBytes) return false;
        write_positions(reinterpret_cast<int64_t*>(positions), view.offset, 1, count);
        values[operand->value] = positions;
      } else {
        values[operand->value] = view.base + view.offset * operand->bytes;
      }
      is_uniform[operand->value] = view.shape.empty();
      ++operand;
    }
  }

  size_t result = inputs.size();
  for (const Routine::Step& step : routine.steps) {
    const auto& [a, b, c] = step.operands;
    const unsigned uniform = Routine::uniform_operands(step, is_uniform);
    // With no reduction, a result is a store.
    if (!step.is_result) {
      values[result] = &scratch[step.slot * slot_elements];
      is_uniform[result] = uniform == Routine::kAllUniform;
    }
    step.kernel(values[result], values[a], values[b], values[c], is_uniform[result] ? 1 : count,
                uniform);
    ++result;
  }
  return true;
}

}  // namespace steppe::cpu
