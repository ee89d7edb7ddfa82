// cuBLASLt stores matrices by columns. So it is asked for the transposed product, right by left.

#include "backends/cuda/gemm.h"

#include <algorithm>
#include <array>
#include <map>
#include <tuple>

#include "backends/cuda/gpu.h"
#include "base/fail.h"

namespace steppe::cuda {
namespace {

// What NVIDIA advises for Hopper; older GPUs need less.
constexpr uint64_t kWorkspaceBytes = uint64_t{32} << 20;
constexpr size_t kMaxChoices = 8192;

using Owned = std::unique_ptr<void, api::Status (*)(api::Handle)>;
/// Of the right operand, the left one and the result, in bytes.
using Alignments = std::array<uint32_t, 3>;

void check_blas(api::Status status) {
  if (status == api::kBlasAllocationFailed)
    fail<MemoryError>("matmul", "cuBLASLt ran out of memory");
  if (status != 0) fail<DeviceError>("matmul", "cuBLASLt failed: error {}", status);
}

template <class Setter, class T>
void set(Setter* setter, const Owned& object, int attribute, const T& value) {
  check_blas(setter(object.get(), attribute, static_cast<const void*>(&value), sizeof(T)));
}

int real_type(DType dtype) {
  if (is_half(dtype)) return dtype == float16 ? api::kReal16 : api::kRealBrain16;
  return dtype == float32 ? api::kReal32 : api::kReal64;
}

/// More than 16 bytes gains nothing, and would make the choice of kernel depend on the allocator.
uint32_t alignment_of(const std::byte* memory) {
  const api::Address address = address_of(memory) | 16;
  return static_cast<uint32_t>(address & (~address + 1));
}

Owned layout_of(DType dtype, int64_t rows, int64_t columns, const Gemm::Operand& operand,
                int64_t batch) {
  if (operand.transposed) std::swap(rows, columns);
  api::Handle handle = nullptr;
  check_blas(
      blas().cublasLtMatrixLayoutCreate(&handle, real_type(dtype), columns, rows, operand.pitch));
  Owned layout(handle, blas().cublasLtMatrixLayoutDestroy);
  if (batch > 1) {
    set(blas().cublasLtMatrixLayoutSetAttribute, layout, api::kLayoutBatchCount,
        static_cast<int32_t>(batch));
    set(blas().cublasLtMatrixLayoutSetAttribute, layout, api::kLayoutBatchStride,
        operand.batch_stride);
  }
  return layout;
}

Owned description_of(const Gemm& gemm, const std::byte* bias) {
  // Never TF32, whose products keep ten bits.
  const bool wide = gemm.result_type == float64;
  api::Handle handle = nullptr;
  check_blas(blas().cublasLtMatmulDescCreate(&handle, wide ? api::kCompute64 : api::kCompute32,
                                             wide ? api::kReal64 : api::kReal32));
  Owned product(handle, blas().cublasLtMatmulDescDestroy);
  const auto setter = blas().cublasLtMatmulDescSetAttribute;
  set(setter, product, api::kMatmulTransposeA, int32_t{gemm.right.transposed ? 1 : 0});
  set(setter, product, api::kMatmulTransposeB, int32_t{gemm.left.transposed ? 1 : 0});
  if (bias != nullptr) {
    set(setter, product, api::kMatmulEpilogue, api::kEpilogueBias);
    set(setter, product, api::kMatmulBiasPointer, bias);
  }
  return product;
}

/// A product described to the library, and the kernel that it chose.
struct Choice {
  Choice(api::Handle library, const Gemm& gemm, const Alignments& alignments, const std::byte* bias)
      : product(description_of(gemm, bias)),
        right(layout_of(gemm.operand_type, gemm.k, gemm.n, gemm.right, gemm.batch)),
        left(layout_of(gemm.operand_type, gemm.m, gemm.k, gemm.left, gemm.batch)),
        result(layout_of(gemm.result_type, gemm.m, gemm.n, {false, gemm.n, gemm.m * gemm.n},
                         gemm.batch)) {
    api::Handle handle = nullptr;
    check_blas(blas().cublasLtMatmulPreferenceCreate(&handle));
    const Owned preference(handle, blas().cublasLtMatmulPreferenceDestroy);
    const auto setter = blas().cublasLtMatmulPreferenceSetAttribute;
    set(setter, preference, api::kPreferenceWorkspaceBytes, kWorkspaceBytes);
    // The other ways to split a sum round its parts to a half type.
    set(setter, preference, api::kPreferenceReductionSchemes, api::kReduceInComputeType);
    for (int i = 0; i < 4; ++i)
      set(setter, preference, api::kPreferenceAlignmentA + i, alignments[std::min(i, 2)]);
    const api::Status status = blas().cublasLtMatmulAlgoGetHeuristic(
        library, product.get(), right.get(), left.get(), result.get(), result.get(), handle, 1,
        &heuristic, &found);
    // It calls some shapes invalid that only cannot take a bias.
    if (status == api::kBlasNotSupported || (status != 0 && bias != nullptr)) {
      found = 0;
    } else {
      check_blas(status);
    }
    if (heuristic.state != 0) found = 0;
  }

  Owned product;
  Owned right;
  Owned left;
  Owned result;
  api::Heuristic heuristic = {};
  int found = 0;
};

/// Guarded by the turn.
struct Library {
  Library() { check_blas(blas().cublasLtCreate(&handle)); }

  api::Handle handle = nullptr;
  std::shared_ptr<void> workspace = Gpu::get().allocate(kWorkspaceBytes);
  std::map<std::tuple<Gemm, Alignments, bool>, Choice> choices;
};

Library& started_library() {
  static auto* const library = new Library;
  return *library;
}

}  // namespace

void start_gemm() { started_library(); }

bool run_gemm(const Gemm& gemm, const std::byte* left, const std::byte* right,
              const std::byte* bias, std::byte* result) {
  Library* const library = &started_library();
  if (library->choices.size() >= kMaxChoices) library->choices.clear();
  const Alignments alignments = {alignment_of(right), alignment_of(left), alignment_of(result)};
  const Choice& choice =
      library->choices
          .try_emplace({gemm, alignments, bias != nullptr}, library->handle, gemm, alignments, bias)
          .first->second;
  if (choice.found == 0) return false;
  if (bias != nullptr)
    set(blas().cublasLtMatmulDescSetAttribute, choice.product, api::kMatmulBiasPointer, bias);

  static constexpr float kOne = 1;
  static constexpr double kWideOne = 1;
  static constexpr double kZero = 0;  // As a float too.
  const void* one = gemm.result_type == float64 ? static_cast<const void*>(&kWideOne) : &kOne;
  Gpu& gpu = Gpu::get();
  check_blas(blas().cublasLtMatmul(
      library->handle, choice.product.get(), one, right, choice.right.get(), left,
      choice.left.get(), &kZero, result, choice.result.get(), result, choice.result.get(),
      &choice.heuristic.algorithm, library->workspace.get(), kWorkspaceBytes, gpu.queue));
  ++gpu.launches;
  return true;
}

}  // namespace steppe::cuda
