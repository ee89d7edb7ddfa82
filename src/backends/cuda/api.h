#pragma once

#include <cstddef>
#include <cstdint>

// The part of NVIDIA's C interfaces that the backend uses. It is declared here, and looked up at
// run time, so that Steppe builds and runs with no toolkit. A test holds it against the headers.
namespace steppe::cuda::api {

/// CUresult, nvrtcResult, cublasStatus_t or ncclResult_t. Zero is success.
using Status = int;
/// Any of the opaque pointer types.
using Handle = void*;
using Address = unsigned long long;

inline constexpr Status kOutOfMemory = 2;
inline constexpr Status kNotInitialized = 3;
inline constexpr Status kNoDevice = 100;

inline constexpr int kMultiprocessorCount = 16;
inline constexpr int kComputeCapabilityMajor = 75;
inline constexpr int kComputeCapabilityMinor = 76;
inline constexpr int kMaxSharedMemoryPerBlockOptIn = 97;
inline constexpr int kMemoryPoolsSupported = 115;

inline constexpr unsigned kStreamNonBlocking = 1;
inline constexpr unsigned kEventDisableTiming = 2;
inline constexpr unsigned kHostAllocDeviceMap = 2;
inline constexpr int kCaptureThreadLocal = 1;
inline constexpr int kPoolReleaseThreshold = 4;
inline constexpr int kFunctionMaxDynamicSharedBytes = 8;

struct PoolProperties {
  int allocation_type = 1;  // Pinned, the only kind.
  int handle_types = 0;
  int location_type = 1;  // A device.
  int location_id = 0;
  void* security_attributes = nullptr;
  unsigned char reserved[64] = {};
};

struct Uuid {
  char bytes[16];
};

// X(name, parameters), for functions that return a Status.
#define STEPPE_CUDA_DRIVER(X)                                                                     \
  X(cuInit, (unsigned flags))                                                                     \
  X(cuDriverGetVersion, (int* version))                                                           \
  X(cuGetErrorString, (Status status, const char** text))                                         \
  X(cuDeviceGet, (int* device, int ordinal))                                                      \
  X(cuDeviceGetCount, (int* count))                                                               \
  X(cuDeviceGetUuid_v2, (Uuid * uuid, int device))                                                \
  X(cuDeviceGetName, (char* name, int length, int device))                                        \
  X(cuDeviceGetAttribute, (int* value, int attribute, int device))                                \
  X(cuDevicePrimaryCtxRetain, (Handle * context, int device))                                     \
  X(cuCtxSetCurrent, (Handle context))                                                            \
  X(cuCtxGetCurrent, (Handle * context))                                                          \
  X(cuCtxSynchronize, ())                                                                         \
  X(cuStreamCreate, (Handle * stream, unsigned flags))                                            \
  X(cuStreamSynchronize, (Handle stream))                                                         \
  X(cuStreamWaitEvent, (Handle stream, Handle event, unsigned flags))                             \
  X(cuEventCreate, (Handle * event, unsigned flags))                                              \
  X(cuEventRecord, (Handle event, Handle stream))                                                 \
  X(cuEventElapsedTime, (float* milliseconds, Handle start, Handle end))                          \
  X(cuEventDestroy_v2, (Handle event))                                                            \
  X(cuMemGetInfo_v2, (size_t * free, size_t * total))                                             \
  X(cuMemHostAlloc, (void** memory, size_t bytes, unsigned flags))                                \
  X(cuMemPoolCreate, (Handle * pool, const PoolProperties* properties))                           \
  X(cuMemPoolSetAttribute, (Handle pool, int attribute, void* value))                             \
  X(cuMemPoolTrimTo, (Handle pool, size_t kept_bytes))                                            \
  X(cuMemAllocFromPoolAsync, (Address * memory, size_t bytes, Handle pool, Handle stream))        \
  X(cuMemFreeAsync, (Address memory, Handle stream))                                              \
  X(cuMemcpyHtoDAsync_v2, (Address to, const void* from, size_t bytes, Handle stream))            \
  X(cuMemcpyDtoHAsync_v2, (void* to, Address from, size_t bytes, Handle stream))                  \
  X(cuMemcpyDtoDAsync_v2, (Address to, Address from, size_t bytes, Handle stream))                \
  X(cuMemsetD8Async, (Address to, unsigned char value, size_t bytes, Handle stream))              \
  X(cuModuleLoadData, (Handle * module, const void* image))                                       \
  X(cuModuleGetFunction, (Handle * function, Handle module, const char* name))                    \
  X(cuFuncSetAttribute, (Handle function, int attribute, int value))                              \
  X(cuLaunchKernel, (Handle function, unsigned grid_x, unsigned grid_y, unsigned grid_z,          \
                     unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes, \
                     Handle stream, void** arguments, void** extra))                              \
  X(cuStreamBeginCapture_v2, (Handle stream, int mode))                                           \
  X(cuStreamEndCapture, (Handle stream, Handle * graph))                                          \
  X(cuGraphInstantiateWithFlags, (Handle * executable, Handle graph, unsigned long long flags))   \
  X(cuGraphLaunch, (Handle executable, Handle stream))                                            \
  X(cuGraphDestroy, (Handle graph))                                                               \
  X(cuGraphExecDestroy, (Handle executable))

#define STEPPE_CUDA_NVRTC(X)                                                                  \
  X(nvrtcVersion, (int* major, int* minor))                                                   \
  X(nvrtcCreateProgram, (Handle * program, const char* source, const char* name, int headers, \
                         const char* const* header_texts, const char* const* header_names))   \
  X(nvrtcCompileProgram, (Handle program, int count, const char* const* options))             \
  X(nvrtcGetProgramLogSize, (Handle program, size_t * bytes))                                 \
  X(nvrtcGetProgramLog, (Handle program, char* log))                                          \
  X(nvrtcGetCUBINSize, (Handle program, size_t * bytes))                                      \
  X(nvrtcGetCUBIN, (Handle program, char* image))                                             \
  X(nvrtcDestroyProgram, (Handle * program))

inline constexpr Status kBlasAllocationFailed = 3;
inline constexpr Status kBlasNotSupported = 15;

inline constexpr int kReal32 = 0;
inline constexpr int kReal64 = 1;
inline constexpr int kReal16 = 2;
inline constexpr int kRealBrain16 = 14;
inline constexpr int kCompute32 = 68;
inline constexpr int kCompute64 = 70;

inline constexpr int kMatmulTransposeA = 3;
inline constexpr int kMatmulTransposeB = 4;
inline constexpr int kMatmulEpilogue = 7;
inline constexpr int kMatmulBiasPointer = 8;
inline constexpr uint32_t kEpilogueBias = 4;
inline constexpr int kLayoutBatchCount = 5;
inline constexpr int kLayoutBatchStride = 6;
inline constexpr int kPreferenceWorkspaceBytes = 1;
inline constexpr int kPreferenceReductionSchemes = 3;
inline constexpr uint32_t kReduceInComputeType = 2;
/// Those of B, C and D follow.
inline constexpr int kPreferenceAlignmentA = 5;

struct Algorithm {
  uint64_t data[8];
};

struct Heuristic {
  Algorithm algorithm;
  size_t workspace_bytes;
  Status state;
  float waves;
  int reserved[4];
};

#define STEPPE_CUDA_BLAS(X)                                                                        \
  X(cublasLtCreate, (Handle * library))                                                            \
  X(cublasLtMatmulDescCreate, (Handle * product, int compute_type, int scale_type))                \
  X(cublasLtMatmulDescSetAttribute, (Handle product, int attribute, const void* value, size_t n))  \
  X(cublasLtMatmulDescDestroy, (Handle product))                                                   \
  X(cublasLtMatrixLayoutCreate,                                                                    \
    (Handle * layout, int type, uint64_t rows, uint64_t columns, int64_t leading))                 \
  X(cublasLtMatrixLayoutSetAttribute, (Handle layout, int attribute, const void* value, size_t n)) \
  X(cublasLtMatrixLayoutDestroy, (Handle layout))                                                  \
  X(cublasLtMatmulPreferenceCreate, (Handle * preference))                                         \
  X(cublasLtMatmulPreferenceSetAttribute,                                                          \
    (Handle preference, int attribute, const void* value, size_t n))                               \
  X(cublasLtMatmulPreferenceDestroy, (Handle preference))                                          \
  X(cublasLtMatmulAlgoGetHeuristic,                                                                \
    (Handle library, Handle product, Handle a, Handle b, Handle c, Handle d, Handle preference,    \
     int wanted, Heuristic* results, int* found))                                                  \
  X(cublasLtMatmul,                                                                                \
    (Handle library, Handle product, const void* alpha, const void* a, Handle a_layout,            \
     const void* b, Handle b_layout, const void* beta, const void* c, Handle c_layout, void* d,    \
     Handle d_layout, const Algorithm* algorithm, void* workspace, size_t workspace_bytes,         \
     Handle stream))

inline constexpr int kNcclUint8 = 1;
inline constexpr int kNcclInt32 = 2;
inline constexpr int kNcclUint32 = 3;
inline constexpr int kNcclInt64 = 4;
inline constexpr int kNcclFloat32 = 7;
inline constexpr int kNcclFloat64 = 8;
inline constexpr int kNcclSum = 0;
inline constexpr int kNcclMax = 2;
inline constexpr int kNcclMin = 3;

struct UniqueId {
  char bytes[128];
};

#define STEPPE_CUDA_NCCL(X)                                                            \
  X(ncclGetVersion, (int* version))                                                    \
  X(ncclGetUniqueId, (UniqueId * id))                                                  \
  X(ncclCommInitRank, (Handle * communicator, int size, UniqueId id, int rank))        \
  X(ncclCommGetAsyncError, (Handle communicator, Status * status))                     \
  X(ncclCommDestroy, (Handle communicator))                                            \
  X(ncclAllReduce, (const void* from, void* to, size_t count, int type, int reduction, \
                    Handle communicator, Handle stream))                               \
  X(ncclBroadcast, (const void* from, void* to, size_t count, int type, int root,      \
                    Handle communicator, Handle stream))                               \
  X(ncclAllGather,                                                                     \
    (const void* from, void* to, size_t count, int type, Handle communicator, Handle stream))

// NOLINTNEXTLINE(bugprone-macro-parentheses): a parameter list brings its own.
#define STEPPE_CUDA_POINTER(name, parameters) Status(*name) parameters = nullptr;
struct Driver {
  STEPPE_CUDA_DRIVER(STEPPE_CUDA_POINTER)
};
struct Nvrtc {
  STEPPE_CUDA_NVRTC(STEPPE_CUDA_POINTER)
};
struct Blas {
  STEPPE_CUDA_BLAS(STEPPE_CUDA_POINTER)
};
struct Nccl {
  STEPPE_CUDA_NCCL(STEPPE_CUDA_POINTER)
  const char* (*ncclGetErrorString)(Status status) = nullptr;
};
#undef STEPPE_CUDA_POINTER

}  // namespace steppe::cuda::api
