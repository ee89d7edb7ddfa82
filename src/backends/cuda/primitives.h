#pragma once

#include "backends/cuda/kernel.h"
#include "base/allocator.h"
#include "ir/op.h"
#include "runtime/view.h"

// The primitives that are not block programs, with the contracts of `ir/op.h`. Each `prepare_`
// function asks for the kernels that its primitive may launch, and looks at types and ranks alone.
namespace steppe::cuda {

void prepare_matmul(Views inputs, const View& output);
void matmul(Views inputs, const View& output);

void prepare_convolve(Views inputs, const View& output);
void convolve(DimSpan params, Views inputs, const View& output);

void prepare_max_pool(Views inputs);
void max_pool(DimSpan params, Views inputs, const View& output);

void prepare_gather(Views inputs, const View& output);
void gather(DimSpan params, Views inputs, const View& output);

void prepare_scatter(DimSpan params, Views inputs);
void scatter(DimSpan params, Views inputs, const View& output);
/// Also sets aside the memory that `scatter` will need.
void check_scatter(DimSpan params, Views inputs);

void prepare_cumsum(const View& input);
void cumsum(int axis, const View& input, const View& output);

void prepare_argsort(const View& input);
int64_t argsort_scratch_bytes(const View& input);
void argsort(bool descending, const View& input, const View& output, std::byte* scratch);

/// For Cholesky and SolveTriangular.
void prepare_triangular(Op op, const View& output);
void triangular(Op op, DimSpan params, Views inputs, const View& output);

/// Tensor cores need both operands in one half type.
inline DType operand_type(Views inputs, DType result) {
  const bool halves = is_half(inputs[0].dtype) && inputs[0].dtype == inputs[1].dtype;
  return halves && result != float64 ? inputs[0].dtype : result;
}

/// The kernel from a file of `device`, after `definitions`.
const Kernel& instantiate(const char* name, const char* text, const std::string& definitions);

/// Hands out aligned parts of a block of memory. With no block, it measures one.
class Carver {
 public:
  explicit Carver(std::byte* memory = nullptr) : memory_(memory) {}

  std::byte* take(int64_t bytes) {
    constexpr int64_t kDeviceAlignment = 256;
    std::byte* part = memory_ != nullptr ? memory_ + used_ : nullptr;
    used_ += round_up(bytes, kDeviceAlignment);
    return part;
  }
  int64_t used() const { return used_; }

 private:
  std::byte* memory_;
  int64_t used_ = 0;
};

}  // namespace steppe::cuda
