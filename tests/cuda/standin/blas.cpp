// libcublasLt.so.13: D = alpha op(A) op(B) + beta C + bias, on column-major matrices, under the
// rules of cublasLt.h.

#include <algorithm>
#include <bit>
#include <cstring>

#include "device.h"
#include "halves.h"
#include "memory.h"

namespace standin {

STEPPE_CUDA_BLAS(STANDIN_DECLARE)

namespace {

// Values of cublasStatus_t.
constexpr Status kBlasNotInitialized = 1;
constexpr Status kBlasInvalidValue = 7;
constexpr Status kBlasExecutionFailed = 13;

constexpr uint32_t kEpilogueDefault = 1;
// No kernel loads more at once.
constexpr uint64_t kVectorBytes = 16;
constexpr uint64_t kWorkspaceAlignment = 256;

int overlapped_products = 0;

struct Layout {
  int type;
  int64_t rows, columns, leading;
  int32_t batches = 1;
  int64_t batch_stride = 0;

  int64_t item_bytes() const { return type == api::kReal64 ? 8 : type == api::kReal32 ? 4 : 2; }
  /// From the first element to the end of the last.
  size_t bytes() const {
    return ((batches - 1) * batch_stride + (columns - 1) * leading + rows) * item_bytes();
  }
  /// What the steps between columns and batches keep of a pointer's alignment.
  uint64_t step_alignment() const {
    const uint64_t steps = (leading | (batches > 1 ? batch_stride : 0)) * item_bytes();
    return uint64_t{1} << std::countr_zero(steps | kVectorBytes);
  }
};

struct Product {
  int compute_type, scale_type;
  int32_t transpose_a = 0, transpose_b = 0;
  uint32_t epilogue = kEpilogueDefault;
  Address bias = 0;
};

struct Preference {
  uint64_t workspace_bytes = 0;
  uint32_t reduction_schemes = 7;
  uint32_t alignments[4] = {256, 256, 256, 256};
};

/// The content of an Algorithm: everything that a real one might count on.
struct Choice {
  uint64_t signature;
  uint64_t workspace_bytes;
  uint32_t pointer_alignments[4];
  uint32_t step_alignments[4];
  uint64_t bias_alignment;
  uint64_t unused;
};

struct Problem {
  Product product;
  /// A, B, C and D.
  Layout layouts[4];

  int64_t depth() const { return product.transpose_a ? layouts[0].rows : layouts[0].columns; }
  bool has_bias() const { return product.epilogue == api::kEpilogueBias; }
  uint64_t signature() const {
    return 1 | product.transpose_a << 1 | product.transpose_b << 2 | has_bias() << 3 |
           layouts[0].type << 8 | layouts[3].type << 16;
  }
};

struct Call : Problem {
  Address matrices[4];
  double alpha, beta;
  Address workspace;
  size_t workspace_bytes;
};

int library_tag;

template <class T>
T& object(Handle handle) {
  require(handle, kBlasInvalidValue, "a descriptor is null");
  return *static_cast<T*>(handle);
}

template <class T>
void assign(T& attribute, const void* value, size_t bytes) {
  require(value && bytes == sizeof(T), kBlasInvalidValue, "the attribute has %zu bytes, not %zu",
          sizeof(T), bytes);
  std::memcpy(&attribute, value, bytes);
}

Problem checked_problem(Handle library, Handle descriptor, Handle a_layout, Handle b_layout,
                        Handle c_layout, Handle d_layout) {
  require(library == &library_tag, kBlasNotInitialized, "the library handle is not valid");
  const Problem problem{object<Product>(descriptor),
                        {object<Layout>(a_layout), object<Layout>(b_layout),
                         object<Layout>(c_layout), object<Layout>(d_layout)}};
  const Product& product = problem.product;
  const auto& [a, b, c, d] = problem.layouts;

  const bool wide = a.type == api::kReal64;
  require(a.type == b.type && c.type == d.type &&
              (d.type == a.type || (a.item_bytes() == 2 && d.type == api::kReal32)) &&
              product.compute_type == (wide ? api::kCompute64 : api::kCompute32) &&
              product.scale_type == (wide ? api::kReal64 : api::kReal32),
          api::kBlasNotSupported, "no kernel has types %d, %d, %d, %d, compute %d and scale %d",
          a.type, b.type, c.type, d.type, product.compute_type, product.scale_type);
  require((product.transpose_a | product.transpose_b) >> 1 == 0 &&
              (problem.has_bias() || product.epilogue == kEpilogueDefault),
          kBlasInvalidValue, "a transposition or the epilogue is not modelled");

  for (int i = 0; i < 4; ++i) {
    const Layout& m = problem.layouts[i];
    require(std::min(m.rows, m.columns) > 0 && m.leading >= m.rows &&
                std::max(m.leading, m.columns) <= INT32_MAX,
            kBlasInvalidValue, "%c is %ld x %ld with a leading dimension of %ld", 'A' + i, m.rows,
            m.columns, m.leading);
    require(m.batches > 0 && m.batches == d.batches && m.batch_stride >= 0, kBlasInvalidValue,
            "%c has %d batches %ld apart, and D has %d", 'A' + i, m.batches, m.batch_stride,
            d.batches);
  }
  require(d.batches == 1 || d.batch_stride >= d.rows, kBlasInvalidValue, "D's batches overlap");
  require((product.transpose_a ? a.columns : a.rows) == d.rows &&
              (product.transpose_b ? b.rows : b.columns) == d.columns &&
              (product.transpose_b ? b.columns : b.rows) == problem.depth() && c.rows == d.rows &&
              c.columns == d.columns,
          kBlasInvalidValue, "A %ld x %ld%s and B %ld x %ld%s do not give C and D of %ld x %ld",
          a.rows, a.columns, product.transpose_a ? " transposed" : "", b.rows, b.columns,
          product.transpose_b ? " transposed" : "", d.rows, d.columns);
  return problem;
}

Choice choose(const Problem& problem, const Preference& preference) {
  Choice choice{};
  choice.signature = problem.signature();
  choice.workspace_bytes = std::min<uint64_t>(preference.workspace_bytes, 4096);
  for (int i = 0; i < 4; ++i) {
    require(std::has_single_bit(preference.alignments[i]) &&
                preference.alignments[i] >= problem.layouts[i].item_bytes(),
            kBlasInvalidValue, "%c is promised an alignment of %u", 'A' + i,
            preference.alignments[i]);
    choice.pointer_alignments[i] = preference.alignments[i];
    choice.step_alignments[i] =
        std::min<uint64_t>(problem.layouts[i].step_alignment(), preference.alignments[i]);
  }
  choice.bias_alignment = uint64_t{1} << std::countr_zero(problem.product.bias | kVectorBytes);
  return choice;
}

void check_choice(const Call& call, const Choice& choice) {
  require(choice.signature == call.signature(), api::kBlasNotSupported,
          "the algorithm was chosen for other types, transpositions or another epilogue");
  require(
      call.workspace_bytes >= choice.workspace_bytes && call.workspace % kWorkspaceAlignment == 0,
      kBlasInvalidValue, "the workspace is too small or is misaligned");
  for (int i = 0; i < 4; ++i) {
    require(call.matrices[i] % choice.pointer_alignments[i] == 0 &&
                call.layouts[i].step_alignment() >= choice.step_alignments[i],
            api::kBlasNotSupported, "%c at 0x%llx is less aligned than the %u bytes promised",
            'A' + i, call.matrices[i], choice.pointer_alignments[i]);
  }
  require(!call.has_bias() || call.product.bias % choice.bias_alignment == 0,
          api::kBlasNotSupported, "the bias is less aligned than when the algorithm was chosen");
}

template <class T>
T load(Address base, int type, int64_t index) {
  if (type == api::kReal64) return static_cast<T>(reinterpret_cast<const double*>(base)[index]);
  if (type == api::kReal32) return reinterpret_cast<const float*>(base)[index];
  const uint16_t bits = reinterpret_cast<const uint16_t*>(base)[index];
  return type == api::kReal16 ? from_float16(bits) : from_bfloat16(bits);
}

void store(Address base, int type, int64_t index, double value) {
  const auto narrow = static_cast<float>(value);
  if (type == api::kReal64) {
    reinterpret_cast<double*>(base)[index] = value;
  } else if (type == api::kReal32) {
    reinterpret_cast<float*>(base)[index] = narrow;
  } else {
    reinterpret_cast<uint16_t*>(base)[index] =
        type == api::kReal16 ? to_float16(narrow) : to_bfloat16(narrow);
  }
}

/// One batch of a matrix, transposed if asked, with no gaps between its columns.
template <class T>
std::vector<T> dense(Address base, const Layout& m, int64_t batch, bool transpose) {
  std::vector<T> values(m.rows * m.columns);
  for (int64_t column = 0; column < m.columns; ++column) {
    for (int64_t row = 0; row < m.rows; ++row) {
      values[transpose ? row * m.columns + column : column * m.rows + row] =
          load<T>(base, m.type, batch * m.batch_stride + column * m.leading + row);
    }
  }
  return values;
}

template <class T>
void multiply(const Call& call, int64_t batch) {
  const auto& [a, b, c, d] = call.layouts;
  const std::vector<T> left = dense<T>(call.matrices[0], a, batch, call.product.transpose_a);
  const std::vector<T> right = dense<T>(call.matrices[1], b, batch, call.product.transpose_b);
  const int64_t rows = d.rows, depth = call.depth();
  for (int64_t column = 0; column < d.columns; ++column) {
    std::vector<T> sums(rows);
    for (int64_t k = 0; k < depth; ++k) {
      const T factor = right[column * depth + k];
      for (int64_t row = 0; row < rows; ++row) sums[row] += left[k * rows + row] * factor;
    }
    for (int64_t row = 0; row < rows; ++row) {
      T value = static_cast<T>(call.alpha) * sums[row];
      if (call.beta != 0) {
        const int64_t index = batch * c.batch_stride + column * c.leading + row;
        value += static_cast<T>(call.beta) * load<T>(call.matrices[2], c.type, index);
      }
      if (call.has_bias()) value += load<T>(call.product.bias, d.type, row);
      store(call.matrices[3], d.type, batch * d.batch_stride + column * d.leading + row, value);
    }
  }
}

void execute(const Call& call) {
  const Layout& d = call.layouts[3];
  const Address out = call.matrices[3];
  require_global("cuBLASLt's write of D", out, d.bytes());
  for (int i = 0; i < 2; ++i) {
    const size_t bytes = call.layouts[i].bytes();
    require_global(i ? "cuBLASLt's read of B" : "cuBLASLt's read of A", call.matrices[i], bytes);
    require(call.matrices[i] + bytes <= out || out + d.bytes() <= call.matrices[i], kLaunchFailed,
            "cuBLASLt's %c and D overlap", 'A' + i);
  }
  if (call.beta != 0) {
    require_global("cuBLASLt's read of C", call.matrices[2], call.layouts[2].bytes());
  }
  if (call.has_bias()) {
    require_global("cuBLASLt's read of the bias", call.product.bias, d.rows * d.item_bytes());
  }
  if (call.workspace_bytes > 0) {
    require_global("cuBLASLt's use of the workspace", call.workspace, call.workspace_bytes);
    std::memset(reinterpret_cast<void*>(call.workspace), kPoison,
                std::min<size_t>(call.workspace_bytes, 4096));
  }
  for (int64_t batch = 0; batch < d.batches; ++batch) {
    d.type == api::kReal64 ? multiply<double>(call, batch) : multiply<float>(call, batch);
  }
}

}  // namespace

Status cublasLtCreate(Handle* library) {
  const Status status = in_context(__func__, [&] {
    forbid_in_thread_capture("starting cuBLASLt");
    *library = &library_tag;
  });
  return status == 0 ? 0 : kBlasNotInitialized;
}

Status cublasLtMatmulDescCreate(Handle* product, int compute_type, int scale_type) {
  *product = new Product{compute_type, scale_type};
  return 0;
}

Status cublasLtMatmulDescSetAttribute(Handle product, int attribute, const void* value, size_t n) {
  return reporting(__func__, [&] {
    auto& target = object<Product>(product);
    if (attribute == api::kMatmulTransposeA) return assign(target.transpose_a, value, n);
    if (attribute == api::kMatmulTransposeB) return assign(target.transpose_b, value, n);
    if (attribute == api::kMatmulEpilogue) return assign(target.epilogue, value, n);
    if (attribute == api::kMatmulBiasPointer) return assign(target.bias, value, n);
    throw Failure(kBlasInvalidValue, "attribute %d is not modelled", attribute);
  });
}

Status cublasLtMatmulDescDestroy(Handle product) {
  delete static_cast<Product*>(product);
  return 0;
}

Status cublasLtMatrixLayoutCreate(Handle* layout, int type, uint64_t rows, uint64_t columns,
                                  int64_t leading) {
  return reporting(__func__, [&] {
    require(type == api::kReal32 || type == api::kReal64 || type == api::kReal16 ||
                type == api::kRealBrain16,
            kBlasInvalidValue, "type %d is not modelled", type);
    *layout = new Layout{type, static_cast<int64_t>(rows), static_cast<int64_t>(columns), leading};
  });
}

Status cublasLtMatrixLayoutSetAttribute(Handle layout, int attribute, const void* value, size_t n) {
  return reporting(__func__, [&] {
    auto& target = object<Layout>(layout);
    if (attribute == api::kLayoutBatchCount) return assign(target.batches, value, n);
    if (attribute == api::kLayoutBatchStride) return assign(target.batch_stride, value, n);
    throw Failure(kBlasInvalidValue, "attribute %d is not modelled", attribute);
  });
}

Status cublasLtMatrixLayoutDestroy(Handle layout) {
  delete static_cast<Layout*>(layout);
  return 0;
}

Status cublasLtMatmulPreferenceCreate(Handle* preference) {
  *preference = new Preference;
  return 0;
}

Status cublasLtMatmulPreferenceSetAttribute(Handle preference, int attribute, const void* value,
                                            size_t n) {
  return reporting(__func__, [&] {
    auto& target = object<Preference>(preference);
    const unsigned matrix = attribute - api::kPreferenceAlignmentA;
    if (matrix < 4) return assign(target.alignments[matrix], value, n);
    if (attribute == api::kPreferenceWorkspaceBytes)
      return assign(target.workspace_bytes, value, n);
    if (attribute == api::kPreferenceReductionSchemes) {
      return assign(target.reduction_schemes, value, n);
    }
    throw Failure(kBlasInvalidValue, "attribute %d is not modelled", attribute);
  });
}

Status cublasLtMatmulPreferenceDestroy(Handle preference) {
  delete static_cast<Preference*>(preference);
  return 0;
}

Status cublasLtMatmulAlgoGetHeuristic(Handle library, Handle product, Handle a, Handle b, Handle c,
                                      Handle d, Handle preference, int wanted, Heuristic* results,
                                      int* found) {
  *found = 0;
  if (in_context(__func__, [] {}) != 0) return kBlasNotInitialized;
  return reporting(__func__, [&] {
    require(wanted > 0, kBlasInvalidValue, "no algorithm is asked for");
    const Choice choice =
        choose(checked_problem(library, product, a, b, c, d), object<Preference>(preference));
    results[0] = {std::bit_cast<Algorithm>(choice), choice.workspace_bytes, 0, 1, {}};
    *found = 1;
  });
}

/// For tests: how many products were free to run beside another stream's work.
extern "C" int standin_overlapped_products() { return overlapped_products; }

Status cublasLtMatmul(Handle library, Handle product, const void* alpha, const void* a,
                      Handle a_layout, const void* b, Handle b_layout, const void* beta,
                      const void* c, Handle c_layout, void* d, Handle d_layout,
                      const Algorithm* algorithm, void* workspace, size_t workspace_bytes,
                      Handle stream) {
  const auto address = [](const void* memory) { return reinterpret_cast<Address>(memory); };
  Call call{};
  const Status status = reporting(__func__, [&] {
    const Problem problem =
        checked_problem(library, product, a_layout, b_layout, c_layout, d_layout);
    require(alpha && beta && a && b && d && (problem.product.bias || !problem.has_bias()),
            kBlasInvalidValue, "a pointer is null");
    const int scale = problem.product.scale_type;
    call = {problem,
            {address(a), address(b), address(c), address(d)},
            load<double>(address(alpha), scale, 0),
            load<double>(address(beta), scale, 0),
            address(workspace),
            workspace_bytes};
    // With no algorithm, one is chosen under the default preference.
    check_choice(call, algorithm ? std::bit_cast<Choice>(*algorithm) : choose(problem, {}));
  });
  if (status != 0) return status;
  const Status queued = in_context(__func__, [&] {
    overlapped_products += has_unawaited_work() ? 1 : 0;
    enqueue(stream, [call] { execute(call); });
  });
  return queued == 0 ? 0 : kBlasExecutionFailed;
}

}  // namespace standin
