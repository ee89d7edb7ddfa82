#include "backends/cpu/backend.h"

#include "backends/cpu/blocks.h"
#include "backends/cpu/convolve.h"
#include "backends/cpu/cumsum.h"
#include "backends/cpu/indexing.h"
#include "backends/cpu/matmul.h"
#include "backends/cpu/sort.h"
#include "backends/cpu/triangular.h"
#include "base/fail.h"

namespace steppe::cpu {
namespace {

class CpuBackend final : public Backend {
 public:
  void run(Op op, DimSpan params, Views inputs, const View& output) const override {
    if (is_elementwise(op) || op == Op::Iota) return run_elementwise(op, inputs, output);
    if (is_reduction(op)) return run_reduction(op, inputs[0], output);
    switch (op) {
      case Op::Matmul:
        return matmul(inputs[0], inputs[1], output);
      case Op::Convolve:
        return convolve(params, inputs[0], inputs[1], output);
      case Op::MaxPool:
        return max_pool(params, inputs, output);
      case Op::Gather:
        return gather(params, inputs, output);
      case Op::Scatter:
        return scatter(params, inputs, output);
      case Op::UpdateSlice:
        return update_slice(params, inputs[0], inputs[1], output);
      case Op::Concatenate:
        return concatenate(static_cast<int>(params[0]), inputs, output);
      case Op::Cumsum:
        return cumsum(static_cast<int>(params[0]), inputs[0], output);
      case Op::ArgSort:
        return argsort(params[0] != 0, inputs[0], output);
      case Op::Cholesky:
        return cholesky(inputs[0], output);
      case Op::SolveTriangular:
        return solve_triangular(params[0] != 0, inputs[0], inputs[1], output);
      default:
        fail(name_of(op), "is not a primitive that a backend computes");
    }
  }

  void check_scatter(DimSpan params, Views inputs) const override {
    cpu::check_scatter(params, inputs);
  }

  bool wants_fusion() const override { return true; }

  std::unique_ptr<PreparedProgram> prepare(const BlockProgram& program) const override {
    return prepare_program(program);
  }

  int64_t packed_bytes(const View& right, DType dtype) const override {
    return cpu::packed_bytes(right, dtype);
  }

  void pack(const View& right, DType dtype, std::byte* packed) const override {
    cpu::pack(right, dtype, packed);
  }

  void unpack(const std::byte* packed, const View& right) const override {
    cpu::unpack(packed, right);
  }

  void matmul_packed(const View& left, const View& right, const std::byte* packed,
                     const View& output) const override {
    cpu::matmul_packed(left, right, packed, output);
  }

  bool add_product(const View& left, const View& right, const View& total) const override {
    return cpu::add_product(left, right, total);
  }
};

}  // namespace

const Backend& backend() {
  // Never destroyed, since other threads may still be computing when the process exits.
  static const auto* const instance = new CpuBackend;
  return *instance;
}

}  // namespace steppe::cpu
