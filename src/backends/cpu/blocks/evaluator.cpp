#include "backends/cpu/blocks/evaluator.h"

namespace steppe::cpu {
namespace {

/// Whether a dense block of these extents is the start of a dense block of the `outer` ones.
bool is_prefix(const Triple& extents, const Triple& outer) {
  if (extents[0] != outer[0]) return false;
  return extents[1] == outer[1] ? extents[2] <= outer[2] : extents[1] < outer[1] && extents[2] == 1;
}

void write_block_of_positions(int64_t* out, int64_t first, const Triple& strides,
                              const Triple& extents) {
  const int64_t columns = extents[0];
  for (int64_t layer = 0; layer < extents[2]; ++layer) {
    const int64_t start = first + layer * strides[2];
    if (strides[1] == strides[0] * columns) {
      write_positions(out, start, strides[0], columns * extents[1]);
      out += columns * extents[1];
      continue;
    }
    for (int64_t row = 0; row < extents[1]; ++row, out += columns) {
      write_positions(out, start + row * strides[1], strides[0], columns);
    }
  }
}

}  // namespace

Evaluator::Evaluator(const Schedule& schedule) : schedule_(schedule), routine_(schedule.routine) {
  // The capacity is a multiple of 16, so this stays within it.
  const int64_t slot_elements = round_up_to_slot(volume(schedule.extents));
  const auto cell = [&](size_t value) { return reinterpret_cast<std::byte*>(&cells_[value]); };
  const int input_count = routine_.input_count;

  for (int i = 0; i < input_count; ++i) {
    is_uniform_[i] = schedule.access[i] == Access::Uniform;
    values_[i] = cell(i);
  }
  size_t value = input_count;
  for (const Routine::Step& step : routine_.steps) {
    const unsigned uniform = Routine::uniform_operands(step, is_uniform_);
    const bool is_uniform = uniform == Routine::kAllUniform && !step.is_result;
    uniform_operands_[value - input_count] = static_cast<uint8_t>(uniform);
    is_uniform_[value] = is_uniform;
    values_[value] = is_uniform ? cell(value) : &scratch_[step.slot * slot_elements];
    ++value;
  }
  int64_t slot = routine_.temporary_bytes;
  for (size_t i = 0; i < routine_.operands.size(); ++i) {
    if (schedule.access[i] != Access::Staged && schedule.access[i] != Access::Streamed) continue;
    values_[routine_.operands[i].value] = &scratch_[slot * slot_elements];
    slot += routine_.operands[i].bytes;
  }
}

void Evaluator::load(const Cursor& cursor) {
  const bool is_first = loaded_extents_[0] == 0;
  const bool may_reuse = is_prefix(cursor.extents(), loaded_extents_);
  uniforms_changed_ = is_first;
  for (int i = 0; i < routine_.input_count; ++i) {
    const Routine::Operand& input = routine_.operands[i];
    const int64_t offset = cursor.offset(i);
    if (schedule_.access[i] == Access::Staged) {
      if (!may_reuse || offset != loaded_offsets_[i]) stage(i, cursor);
    } else if (input.is_position) {
      cells_[i] = offset;
    } else {
      values_[i] = cursor.address(i, input.bytes);
    }
    if (!is_first && is_uniform_[i] && offset != loaded_offsets_[i]) uniforms_changed_ = true;
    loaded_offsets_[i] = offset;
  }
  for (int axis = 0; axis < kBlockAxes; ++axis) loaded_extents_[axis] = cursor.extents()[axis];
}

void Evaluator::stage(int input, const Cursor& cursor) {
  const Routine::Operand& operand = routine_.operands[input];
  const Triple strides = schedule_.nest.block_strides(input);
  if (operand.is_position) {
    write_block_of_positions(reinterpret_cast<int64_t*>(values_[input]), cursor.offset(input),
                             strides, cursor.extents());
  } else {
    move_block(operand.move, operand.bytes, values_[input], dense_strides(cursor.extents()),
               cursor.address(input, operand.bytes), strides, cursor.extents());
  }
}

void Evaluator::compute(const Cursor& cursor) {
  const int input_count = routine_.input_count;
  const int operand_count = static_cast<int>(routine_.operands.size());
  for (int i = input_count; i < operand_count; ++i) {
    const Routine::Operand& store = routine_.operands[i];
    if (schedule_.access[i] == Access::Direct)
      values_[store.value] = cursor.address(i, store.bytes);
  }

  const auto count = static_cast<size_t>(volume(cursor.extents()));
  size_t index = 0;
  for (const Routine::Step& step : routine_.steps) {
    const size_t result = input_count + index;
    if (!is_uniform_[result] || uniforms_changed_) {
      const auto& [a, b, c] = step.operands;
      step.kernel(values_[result], values_[a], values_[b], values_[c],
                  is_uniform_[result] ? 1 : count, uniform_operands_[index]);
    }
    ++index;
  }

  for (int i = input_count; i < operand_count; ++i) {
    const Routine::Operand& store = routine_.operands[i];
    if (schedule_.access[i] == Access::Streamed)
      stream_bytes(cursor.address(i, store.bytes), values_[store.value], count * store.bytes);
    if (schedule_.access[i] != Access::Staged) continue;
    move_block(store.move, store.bytes, cursor.address(i, store.bytes),
               schedule_.nest.block_strides(i), values_[store.value],
               dense_strides(cursor.extents()), cursor.extents());
  }
}

}  // namespace steppe::cpu
