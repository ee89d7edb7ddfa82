// The table of elementwise kernels, by primitive and type.
#include <array>
#include <utility>

#include "backends/cpu/highway.h"
#include "backends/cpu/simd/halves.h"
#include "backends/cpu/simd/kernels.h"
#include "backends/cpu/simd/storage.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/elementwise.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/formulas-inl.h"
#include "backends/cpu/simd/halves-inl.h"
#include "backends/cpu/simd/threefry-inl.h"

HWY_BEFORE_NAMESPACE();
namespace steppe::cpu::HWY_NAMESPACE {
namespace {

struct LogicalNot {
  template <class D>
  static HWY_INLINE Vec<D> apply(D d, Vec<D> x) {
    return bools_from_mask(d, Eq(x, Zero(d)));
  }
};

/// Whether signed integers may share the kernel of unsigned ones.
constexpr bool ignores_sign(Op op) {
  return op == Op::Negative || op == Op::Not || op == Op::Add || op == Op::Subtract ||
         op == Op::Multiply || op == Op::Equal || op == Op::NotEqual || op == Op::And ||
         op == Op::Or || op == Op::Xor || op == Op::ShiftLeft;
}

template <Op op, DType type>
constexpr Kernel make_kernel();

template <Op op, DType type>
void compute_as_float32(void* out, const void* a, const void* b, const void* /*c*/, size_t count,
                        unsigned uniform) {
  const ThroughFloat32 steps = {
      .widen = cast_kernel(type, float32),
      .compute = make_kernel<op, float32>(),
      .narrow = cast_kernel(float32, type),
      .arity = elementwise_info(op).arity,
      .operand_bytes = size_of(type),
      .result_bytes = size_of(type),
  };
  steps.run(out, a, b, count, uniform);
}

template <Op op, DType type>
constexpr Kernel make_kernel() {
  using Bits = hwy::MakeUnsigned<Storage<type>>;
  using T = std::conditional_t<ignores_sign(op) && !is_floating(type), Bits, Storage<type>>;
  if constexpr (op == Op::Cast || !includes(elementwise_info(op).types, type)) {
    return nullptr;
  } else if constexpr (op == Op::Copy) {
    return map<Formula<op>, Bits, Bits>;
  } else if constexpr (op == Op::Select) {
    return map<Formula<op>, Bits, uint8_t, Bits, Bits>;
  } else if constexpr (op == Op::Threefry) {
    return threefry::kernel;
  } else if constexpr (op == Op::Not && type == bool_) {
    return map<LogicalNot, T, T>;
  } else if constexpr (is_half(type) && (op == Op::Add || op == Op::Subtract ||
                                         op == Op::Multiply || is_comparison(op))) {
    // These are cheaper than the trips through memory that the others make.
    return map<Widened<Formula<op>, type>, float, T, T>;
  } else if constexpr (is_half(type)) {
    return compute_as_float32<op, type>;
  } else if constexpr (elementwise_info(op).arity == 1) {
    return map<Formula<op>, T, T>;
  } else {
    return map<Formula<op>, T, T, T>;
  }
}

template <size_t... kIndex>
constexpr std::array<Kernel, sizeof...(kIndex)> make_table(std::index_sequence<kIndex...>) {
  return {make_kernel<static_cast<Op>(kIndex / kDTypeCount),
                      static_cast<DType>(kIndex % kDTypeCount)>()...};
}

Kernel find_elementwise(Op op, DType type) {
  static constexpr auto kTable =
      make_table(std::make_index_sequence<size_t{kElementwiseOpCount} * kDTypeCount>());
  return kTable[static_cast<size_t>(op) * kDTypeCount + static_cast<size_t>(type)];
}

}  // namespace
}  // namespace steppe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace steppe::cpu {

HWY_EXPORT(find_elementwise);

Kernel elementwise_kernel(Op op, DType type) {
  return HWY_DYNAMIC_DISPATCH(find_elementwise)(op, type);
}

}  // namespace steppe::cpu
#endif
