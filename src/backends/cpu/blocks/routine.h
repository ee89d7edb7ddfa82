#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "backends/cpu/simd/kernels.h"
#include "ir/block_program.h"

namespace steppe::cpu {

/// A block program with its kernels found and its temporaries placed: all that needs no sizes.
/// Making one for a single instruction does not allocate.
struct Routine {
  using Value = BlockProgram::Value;
  static constexpr int kMaxValues = BlockProgram::kMaxInputs + BlockProgram::kMaxInstructions;

  /// An input, or one of the stores after them.
  struct Operand {
    Value value;
    uint8_t bytes;
    bool is_position;
    MoveKernel move;
  };
  struct Step {
    Kernel kernel;
    /// The same for a single element.
    Kernel single;
    /// Those that the kernel ignores repeat the first.
    std::array<Value, 3> operands;
    /// Where a temporary result lies in the scratch memory, in bytes for each element of a block.
    uint16_t slot;
    /// Whether it is stored or reduced, and so has to fill the block even if it is uniform.
    bool is_result;
    /// Whether its arithmetic takes long enough to hide the wait for the memory that it writes.
    bool is_costly;
  };
  struct Reduction {
    Reducer reducer;
    Value operand;
    int64_t bytes;
    int64_t total_bytes;
    Kernel join;
    Kernel to_total;
    Kernel join_totals;
    Kernel from_total;
    MoveKernel move;
  };

  /// A kernel's `uniform` argument, given which values are uniform.
  static unsigned uniform_operands(const Step& step,
                                   const std::array<bool, kMaxValues>& is_uniform) {
    const auto& [a, b, c] = step.operands;
    return unsigned{is_uniform[a]} | unsigned{is_uniform[b]} << 1 | unsigned{is_uniform[c]} << 2;
  }
  static constexpr unsigned kAllUniform = 0b111;

  explicit Routine(const BlockProgram& program);

  SmallVector<Operand, 4> operands;
  int input_count;
  SmallVector<Step, 4> steps;
  std::optional<Reduction> reduction;
  /// The scratch memory that the temporaries take, for each element of a block.
  int64_t temporary_bytes = 0;
  /// The time for one element, in the units of `cost_of`.
  int64_t cost = 0;
  /// Whether all it does is copy its one input to its one output.
  bool is_copy;
};

/// Roughly the time that `op` takes for one element, where adding float32s in L1 takes 1.
int64_t cost_of(Op op, DType type);

/// The kernel for an instruction whose last operand has `operand_type`.
inline Kernel kernel_for(Op op, DType operand_type, DType result_type) {
  return op == Op::Cast ? cast_kernel(operand_type, result_type)
                        : elementwise_kernel(op, operand_type);
}

}  // namespace steppe::cpu
