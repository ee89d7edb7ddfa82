// Puts a product in a form that cuBLASLt takes, copying only the operands that are in no such form.

#include <optional>

#include "backends/cuda/gemm.h"
#include "backends/cuda/primitives.h"
#include "backends/cuda/program.h"
#include "base/fail.h"
#include "runtime/layout.h"

namespace steppe::cuda {
namespace {

std::optional<Gemm::Operand> as_operand(const View& view, DType dtype) {
  if (view.dtype != dtype) return std::nullopt;
  const int last = view.rank() - 1;
  int64_t batch_stride = 0;
  int64_t batch = 1;
  for (int axis = last - 2; axis >= 0; --axis) {
    if (view.shape[axis] == 1) continue;
    if (batch == 1) batch_stride = view.strides[axis];
    if (batch_stride < 0 || view.strides[axis] != batch_stride * batch) return std::nullopt;
    batch *= view.shape[axis];
  }
  for (const bool transposed : {false, true}) {
    const int inner = transposed ? last - 1 : last;
    const int outer = transposed ? last : last - 1;
    const int64_t pitch = view.shape[outer] == 1 ? view.shape[inner] : view.strides[outer];
    if ((view.shape[inner] == 1 || view.strides[inner] == 1) && pitch >= view.shape[inner]) {
      return Gemm::Operand{transposed, pitch, batch_stride};
    }
  }
  return std::nullopt;
}

const Program& integer_product() {
  static const auto* const program = [] {
    BlockProgram sum;
    sum.inputs = {{int64}, {int64}};
    sum.instructions.push_back({Op::Multiply, int64, {0, 1}});
    sum.reduction = {Op::Sum, 2};
    return new Program(sum);
  }();
  return *program;
}

/// The library has none for int64, so it is a sum over the middle axis of (m, k, n).
void multiply_integers(Views inputs, const View& output) {
  const int last = output.rank() - 1;
  const auto with_axis = [](const View& view, int axis) {
    Layout layout{{view.shape.begin(), view.shape.end()},
                  {view.strides.begin(), view.strides.end()},
                  view.offset};
    layout.shape.insert(layout.shape.begin() + axis, 1);
    layout.strides.insert(layout.strides.begin() + axis, 0);
    return layout;
  };
  const Layout layouts[] = {with_axis(inputs[0], last + 1), with_axis(inputs[1], last - 1),
                            with_axis(output, last)};
  const View operands[] = {layouts[0].over(inputs[0].base, int64),
                           layouts[1].over(inputs[1].base, int64)};
  const View result = layouts[2].over(output.base, int64);
  Dims shape = layouts[2].shape;
  shape[last] = inputs[0].shape[last];
  integer_product().run(shape, operands, {&result, 1});
}

void add_bias(const View& bias, const View& output) {
  const int64_t strides[] = {0, bias.strides[0]};
  const View both[] = {output, {bias.base, bias.offset, bias.dtype, output.shape, strides}};
  Program::of(Op::Add, both, output.dtype).run(output.shape, both, {&output, 1});
}

}  // namespace

void prepare_matmul(Views inputs, const View& output) {
  if (output.dtype == int64) {
    integer_product().kernel(output.rank() + 1);
    return;
  }
  for (const View& input : inputs.first(2))
    copier(input, operand_type(inputs, output.dtype)).kernel(input.rank());
}

void matmul(Views inputs, const View& output) {
  if (output.size() == 0) return;
  if (output.dtype == int64) return multiply_integers(inputs, output);
  Gpu& gpu = Gpu::get();
  const bool is_biased = inputs.size() > 2;
  const int64_t m = output.shape[output.rank() - 2];
  const int64_t n = output.shape.back();
  const int64_t k = inputs[0].shape.back();
  if (k == 0) {
    check(driver().cuMemsetD8Async(address_of(output.bytes()), 0,
                                   byte_count(output.shape, output.dtype), gpu.queue),
          "matmul");
    if (is_biased) add_bias(inputs[2], output);
    return;
  }

  start_gemm();
  const DType dtype = operand_type(inputs, output.dtype);
  Carver measure;
  for (const View& input : inputs.first(2)) {
    if (!as_operand(input, dtype)) measure.take(byte_count(input.shape, dtype));
  }
  Carver scratch(gpu.scratch(measure.used()));
  const auto usable = [&](const View& input) -> std::pair<Gemm::Operand, const std::byte*> {
    if (const std::optional<Gemm::Operand> operand = as_operand(input, dtype))
      return {*operand, input.bytes()};
    const Layout layout = Layout::row_major({input.shape.begin(), input.shape.end()});
    const View copied = layout.over(scratch.take(byte_count(input.shape, dtype)), dtype);
    copy(input, copied);
    return {{false, input.shape.back(), element_count(input.shape.last(2))}, copied.base};
  };
  const auto [left, left_memory] = usable(inputs[0]);
  const auto [right, right_memory] = usable(inputs[1]);
  const Gemm gemm{dtype, output.dtype, output.size() / (m * n), m, n, k, left, right};

  const bool bias_suits =
      is_biased && inputs[2].contiguous() && address_of(inputs[2].bytes()) % 16 == 0;
  if (bias_suits && run_gemm(gemm, left_memory, right_memory, inputs[2].bytes(), output.bytes()))
    return;
  if (gemm.batch > INT32_MAX ||
      !run_gemm(gemm, left_memory, right_memory, nullptr, output.bytes())) {
    fail<DeviceError>("matmul",
                      "cuBLASLt has no kernel for {} {} products of ({}, {}) and ({}, {})",
                      gemm.batch, dtype, m, k, k, n);
  }
  if (is_biased) add_bias(inputs[2], output);
}

}  // namespace steppe::cuda
