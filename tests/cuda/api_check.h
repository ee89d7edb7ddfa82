// Compiles only if api.h agrees with NVIDIA's headers. test_cuda_headers.py compiles it.

#include "backends/cuda/api.h"

#include <cublasLt.h>
#include <cuda.h>
#include <cudaTypedefs.h>
#include <nccl.h>
#include <nvrtc.h>

#include <string_view>
#include <type_traits>

// Its second version needs a driver for CUDA 12.8, and every driver keeps the first.
#undef cuEventElapsedTime
std::remove_pointer_t<PFN_cuEventElapsedTime_v2000> cuEventElapsedTime;

namespace steppe::cuda::api {

#define SAME_VALUE(ours, theirs) static_assert((ours) == static_cast<long long>(theirs))
SAME_VALUE(kOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY);
SAME_VALUE(kNotInitialized, CUDA_ERROR_NOT_INITIALIZED);
SAME_VALUE(kNoDevice, CUDA_ERROR_NO_DEVICE);
SAME_VALUE(kMultiprocessorCount, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
SAME_VALUE(kComputeCapabilityMajor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
SAME_VALUE(kComputeCapabilityMinor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
SAME_VALUE(kMaxSharedMemoryPerBlockOptIn, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
SAME_VALUE(kMemoryPoolsSupported, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED);
SAME_VALUE(kStreamNonBlocking, CU_STREAM_NON_BLOCKING);
SAME_VALUE(kEventDisableTiming, CU_EVENT_DISABLE_TIMING);
SAME_VALUE(kHostAllocDeviceMap, CU_MEMHOSTALLOC_DEVICEMAP);
SAME_VALUE(kCaptureThreadLocal, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
SAME_VALUE(kPoolReleaseThreshold, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD);
SAME_VALUE(kFunctionMaxDynamicSharedBytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
SAME_VALUE(PoolProperties().allocation_type, CU_MEM_ALLOCATION_TYPE_PINNED);
SAME_VALUE(PoolProperties().handle_types, CU_MEM_HANDLE_TYPE_NONE);
SAME_VALUE(PoolProperties().location_type, CU_MEM_LOCATION_TYPE_DEVICE);

SAME_VALUE(kBlasAllocationFailed, CUBLAS_STATUS_ALLOC_FAILED);
SAME_VALUE(kBlasNotSupported, CUBLAS_STATUS_NOT_SUPPORTED);
SAME_VALUE(kReal32, CUDA_R_32F);
SAME_VALUE(kReal64, CUDA_R_64F);
SAME_VALUE(kReal16, CUDA_R_16F);
SAME_VALUE(kRealBrain16, CUDA_R_16BF);
SAME_VALUE(kCompute32, CUBLAS_COMPUTE_32F);
SAME_VALUE(kCompute64, CUBLAS_COMPUTE_64F);
SAME_VALUE(kMatmulTransposeA, CUBLASLT_MATMUL_DESC_TRANSA);
SAME_VALUE(kMatmulTransposeB, CUBLASLT_MATMUL_DESC_TRANSB);
SAME_VALUE(kMatmulEpilogue, CUBLASLT_MATMUL_DESC_EPILOGUE);
SAME_VALUE(kMatmulBiasPointer, CUBLASLT_MATMUL_DESC_BIAS_POINTER);
SAME_VALUE(kEpilogueBias, CUBLASLT_EPILOGUE_BIAS);
SAME_VALUE(kLayoutBatchCount, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT);
SAME_VALUE(kLayoutBatchStride, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
SAME_VALUE(kPreferenceWorkspaceBytes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
SAME_VALUE(kPreferenceReductionSchemes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK);
SAME_VALUE(kReduceInComputeType, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
SAME_VALUE(kPreferenceAlignmentA, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES);
SAME_VALUE(kPreferenceAlignmentA + 1, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES);
SAME_VALUE(kPreferenceAlignmentA + 2, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES);
SAME_VALUE(kPreferenceAlignmentA + 3, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES);

SAME_VALUE(kNcclUint8, ncclUint8);
SAME_VALUE(kNcclInt32, ncclInt32);
SAME_VALUE(kNcclUint32, ncclUint32);
SAME_VALUE(kNcclInt64, ncclInt64);
SAME_VALUE(kNcclFloat32, ncclFloat32);
SAME_VALUE(kNcclFloat64, ncclFloat64);
SAME_VALUE(kNcclSum, ncclSum);
SAME_VALUE(kNcclMax, ncclMax);
SAME_VALUE(kNcclMin, ncclMin);

SAME_VALUE(offsetof(PoolProperties, allocation_type), offsetof(CUmemPoolProps, allocType));
SAME_VALUE(offsetof(PoolProperties, handle_types), offsetof(CUmemPoolProps, handleTypes));
SAME_VALUE(offsetof(PoolProperties, location_type), offsetof(CUmemPoolProps, location.type));
SAME_VALUE(offsetof(PoolProperties, location_id), offsetof(CUmemPoolProps, location.id));
SAME_VALUE(offsetof(PoolProperties, security_attributes),
           offsetof(CUmemPoolProps, win32SecurityAttributes));
SAME_VALUE(offsetof(Heuristic, algorithm), offsetof(cublasLtMatmulHeuristicResult_t, algo));
SAME_VALUE(offsetof(Heuristic, workspace_bytes),
           offsetof(cublasLtMatmulHeuristicResult_t, workspaceSize));
SAME_VALUE(offsetof(Heuristic, state), offsetof(cublasLtMatmulHeuristicResult_t, state));
SAME_VALUE(offsetof(Heuristic, waves), offsetof(cublasLtMatmulHeuristicResult_t, wavesCount));

/// Whether `Ours` may stand for `Theirs`: a Handle for a pointer to a structure, an int for an
/// enumeration, or a structure for one of its size.
template <class Ours, class Theirs>
constexpr bool stands_for() {
  if constexpr (std::is_same_v<Ours, Theirs>) {
    return true;
  } else if constexpr (std::is_same_v<Ours, Handle>) {
    return std::is_pointer_v<Theirs> && std::is_class_v<std::remove_pointer_t<Theirs>>;
  } else if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    return stands_for<std::remove_pointer_t<Ours>, std::remove_pointer_t<Theirs>>();
  } else if constexpr (std::is_class_v<Ours> && std::is_class_v<Theirs>) {
    return sizeof(Ours) == sizeof(Theirs) && alignof(Ours) == alignof(Theirs);
  } else {
    return std::is_same_v<Ours, int> && std::is_enum_v<Theirs> && sizeof(Theirs) == sizeof(int);
  }
}

template <class Result, class... Ours, class... Theirs>
constexpr bool same_signature(Status (*)(Ours...), Result (*)(Theirs...)) {
  return stands_for<Status, Result>() && (stands_for<Ours, Theirs>() && ...);
}

// Where a function has a newer version, cuda.h makes its name a macro for that one.
#define EXPANDED(name) #name
#define SAME_FUNCTION(name, parameters)                     \
  static_assert(std::string_view(#name) == EXPANDED(name)); \
  static_assert(same_signature(static_cast<Status(*) parameters>(nullptr), &::name), #name);
STEPPE_CUDA_DRIVER(SAME_FUNCTION)
STEPPE_CUDA_NVRTC(SAME_FUNCTION)
STEPPE_CUDA_BLAS(SAME_FUNCTION)
STEPPE_CUDA_NCCL(SAME_FUNCTION)
static_assert(std::is_same_v<decltype(::ncclGetErrorString), const char*(ncclResult_t)>);

}  // namespace steppe::cuda::api
