#pragma once

#include <cstdint>
#include <string_view>

#include "ir/float_functions.h"
#include "steppe/base/dtype.h"
#include "steppe/shape/size.h"

namespace steppe {

// Elementwise primitives: X(enumerator, name, operands, types taken), and F for each row of
// `ir/float_functions.h`.
//
// Each operand has the result's shape or is a scalar, and all have the result's type, except that
// Cast takes any, comparisons give bool and Select's first is bool. Results follow NumPy: Maximum,
// Minimum and Relu pass NaN on, Round goes to even, integers wrap and give 0 when divided by 0.
// A negative integer power truncates. Threefry is Threefry-2x32-20 of a key and a counter, with
// each one's first word, and the result's, in the high half. Half types compute in float32.
#define STEPPE_ELEMENTWISE_OPS(X, F)        \
  X(Copy, "copy", 1, Any)                   \
  X(Cast, "cast", 1, Any)                   \
  X(Negative, "negative", 1, Number)        \
  X(Abs, "abs", 1, Number)                  \
  X(Sign, "sign", 1, Number)                \
  X(Relu, "relu", 1, Number)                \
  X(Floor, "floor", 1, Float)               \
  X(Ceil, "ceil", 1, Float)                 \
  X(Round, "round", 1, Float)               \
  X(Sqrt, "sqrt", 1, Float)                 \
  STEPPE_FLOAT_FUNCTIONS(F)                 \
  X(Not, "invert", 1, Bits)                 \
  X(Add, "add", 2, Number)                  \
  X(Subtract, "subtract", 2, Number)        \
  X(Multiply, "multiply", 2, Number)        \
  X(Divide, "divide", 2, Float)             \
  X(FloorDivide, "floor_divide", 2, Number) \
  X(Remainder, "remainder", 2, Number)      \
  X(Power, "power", 2, Number)              \
  X(Maximum, "maximum", 2, Any)             \
  X(Minimum, "minimum", 2, Any)             \
  X(Equal, "equal", 2, Any)                 \
  X(NotEqual, "not_equal", 2, Any)          \
  X(Less, "less", 2, Any)                   \
  X(LessEqual, "less_equal", 2, Any)        \
  X(And, "bitwise_and", 2, Bits)            \
  X(Or, "bitwise_or", 2, Bits)              \
  X(Xor, "bitwise_xor", 2, Bits)            \
  X(ShiftLeft, "left_shift", 2, Integer)    \
  X(ShiftRight, "right_shift", 2, Integer)  \
  X(Threefry, "threefry", 2, Int64)         \
  X(Select, "where", 3, Any)

enum class Op : uint8_t {
#define STEPPE_ENUMERATOR(op, ...) op,
  STEPPE_ELEMENTWISE_OPS(STEPPE_ENUMERATOR, STEPPE_ENUMERATOR)
#undef STEPPE_ENUMERATOR

  /// A graph's input. Params: its position.
  Input,
  /// A scalar. Params: its bytes, in the low end of an int64. An int64 may be a symbolic size.
  Constant,
  /// An int64 array whose elements are their own row-major positions.
  Iota,

  // Views, of one operand.
  Reshape,
  /// Params: the operand's axis for each of the result's.
  Transpose,
  /// Adds leading axes and stretches axes whose size is the constant 1.
  Broadcast,
  /// Params: a start for each axis, then a constant, nonzero step for each. Keeps the rank. The
  /// starts are in range unless the result is empty.
  Slice,

  // Reductions, of one operand that is not of a half type; only Max and Min take bool. Params: the
  // axes, ascending. Those stay, with size 1. Over no elements they give their identity.
  Sum,
  Prod,
  Max,
  Min,

  /// (..., m, k) by (..., k, n), with equal leading axes. The result is float32 or float64, and
  /// each operand, of any floating type, is converted to that; or else all three are int64.
  /// For an accelerator, all three may also have one half type, and a third operand of the
  /// result's type may be a row to add to each of the result's.
  Matmul,
  /// Operands: x, then k int32 or int64 index arrays of one shape. Params: axis, Negatives.
  /// The result's shape is x.shape[:axis] + indices.shape + x.shape[axis + k:].
  Gather,
  /// Gather's inverse. Operands: base, updates, indices. Params: axis, Negatives, Combine.
  /// Updates apply in row-major order.
  Scatter,
  /// Slice's inverse. Operands: base, update. Params: those of Slice, then Combine (Set or Add).
  UpdateSlice,
  /// Params: axis.
  Concatenate,
  /// Params: axis. Not of bool or a half type.
  Cumsum,
  /// The int64 positions that stably sort the last axis, with NaN as the largest value; only as
  /// many as the result's last size. Params: 1 for descending. Not of a half type.
  ArgSort,
  /// The upper triangular U for which UᵀU has the operand's lower triangle, in the last two axes.
  /// If there is none, all of U's triangle is NaN. Of float32 or float64.
  Cholesky,
  /// The X for which AX = B, given (..., n, n) and (..., n, m) with equal leading axes. Params: 1
  /// to read only the lower triangle of A, 0 for the upper. All are float32, or all float64.
  SolveTriangular,
  /// (n, groups, c, y, x) by filters (groups, o, c, ky, kx), giving (n, groups, o, any, any). Types
  /// as for Matmul. Params: a Sweep for each of the two axes, from `ir/sweep.h`, then 1 to give
  /// (groups, o, n, any, any) instead. A tap that meets no element adds nothing, or its weight
  /// times 0.
  Convolve,
  /// The largest in each window of the last two of four axes, or as int64 its position in their
  /// plane: the last NaN, or else the first that is largest. The operand is float32 or float64, and
  /// every window holds an element. Params: two Sweeps with a spacing of 1, then the taps of each.
  MaxPool,

  // Nodes with bodies, whose results are the Result nodes that directly follow them. Params: an
  // index into the graph's controls, then the number of steps of a Scan. See `ir/control.h`.
  Scan,
  While,
  Cond,
  /// Params: its position among the results of its operand.
  Result,

  // A body is traced before it is differentiated, so it keeps these until it is simplified.
  StopGradient,
  /// Operands: a function's inputs, then its outputs, which are also the node's results. Params: an
  /// index into the graph's custom rules, then the number of inputs.
  Custom,

  /// Its operand on another device. Never in a graph, which has one. Params: to, from.
  Transfer,

  // Effects, which keep their order.
  /// Params: the index of its format in the graph's texts.
  Print,
  /// Operand: a vector of bools. Throws ValueError with the line of its text that matches the first
  /// false one. Params: the index of that text in the graph's.
  Check,
  /// Operands: pairs of bools, for whether a value holds a NaN and whether it is not all finite.
  /// Throws if the first value holds a NaN, or an infinity when the others are all finite.
  /// Params: the Op that made the first value from the others.
  CheckFinite,
  /// An exchange between ranks, and the one effect with a value. See `ir/collective.h`.
  Collective,
};
inline constexpr int kOpCount = static_cast<int>(Op::Collective) + 1;
inline constexpr int kElementwiseOpCount = static_cast<int>(Op::Input);

/// What an index below zero means. One still out of range is an IndexError. RefuseLength differs
/// from Refuse only in its message, which is for lengths looked up among all those possible.
enum class Negatives : uint8_t { FromEnd, Refuse, RefuseLength };
/// How an update meets the value that is there. Max passes NaN on; on bool, Add is or.
enum class Combine : uint8_t { Set, Add, Max };
/// The operand types that an elementwise primitive takes. Bits is bool or Integer.
enum class Types : uint8_t { Any, Number, Float, Integer, Bits, Int64 };

constexpr bool is_elementwise(Op op) { return op < Op::Input; }
constexpr bool is_transcendental(Op op) { return op > Op::Sqrt && op < Op::Not; }
constexpr bool is_comparison(Op op) { return op >= Op::Equal && op <= Op::LessEqual; }
constexpr bool is_view(Op op) { return op >= Op::Reshape && op <= Op::Slice; }
constexpr bool is_reduction(Op op) { return op >= Op::Sum && op <= Op::Min; }
constexpr bool is_control(Op op) { return op >= Op::Scan && op <= Op::Cond; }
constexpr bool is_effect(Op op) { return op >= Op::Print; }

struct ElementwiseInfo {
  std::string_view name;
  int arity;
  Types types;
};

inline constexpr ElementwiseInfo kElementwiseInfo[] = {
#define STEPPE_ROW(op, name, arity, types) {name, arity, Types::types},
#define STEPPE_FLOAT_ROW(op, name, ...) {#name, 1, Types::Float},
    STEPPE_ELEMENTWISE_OPS(STEPPE_ROW, STEPPE_FLOAT_ROW)
#undef STEPPE_FLOAT_ROW
#undef STEPPE_ROW
};

constexpr const ElementwiseInfo& elementwise_info(Op op) {
  return kElementwiseInfo[static_cast<int>(op)];
}

constexpr bool includes(Types types, DType type) {
  switch (types) {
    case Types::Any:
      return true;
    case Types::Number:
      return type != bool_;
    case Types::Float:
      return is_floating(type);
    case Types::Integer:
      return is_integer(type);
    case Types::Bits:
      return !is_floating(type);
    case Types::Int64:
      return type == int64;
  }
  return false;
}

/// The elementwise primitive with which a reduction joins two values.
constexpr Op combiner_of(Op reduction) {
  if (reduction == Op::Sum) return Op::Add;
  if (reduction == Op::Prod) return Op::Multiply;
  return reduction == Op::Max ? Op::Maximum : Op::Minimum;
}

std::string_view name_of(Op op);

using Params = SmallVector<Size, 4>;

/// One use of a primitive, apart from its operands: all that is known before it runs.
struct Operation {
  Op op;
  DType dtype;
  Shape shape;
  Params params = {};

  /// A parameter that is never symbolic, such as an axis or an enumerator.
  template <class T = int>
  T param(size_t index) const {
    return static_cast<T>(params[index].hint());
  }
};

}  // namespace steppe
