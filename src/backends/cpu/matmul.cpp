// Chooses how to compute a product. The methods are in `matmul/methods.h`, and under them the SIMD
// kernels in `matmul/kernels.h`. Every choice follows from sizes, strides and the machine's caches,
// so the same product on the same number of threads always gives the same bits.

#include "backends/cpu/matmul.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/axes.h"
#include "backends/cpu/matmul/methods.h"
#include "base/host.h"
#include "base/machine.h"
#include "base/thread_pool.h"

namespace steppe::cpu {
namespace {

/// A slice this deep takes about ten times as long as adding its result to the others.
constexpr int64_t kMinSliceDepth = 128;
/// Elements of a thread's part of a result, from which packing for it is a small share of the time.
constexpr int64_t kMinPartSize = int64_t{96} * 96;
constexpr int64_t kSliceDepthPerSide = 8;
/// With this much depth for each row, partial results cost less than reading rows in pieces.
constexpr int64_t kStreamedDepthPerRow = 48;
/// The cost of choosing a method and calling its kernel, about 40 ns, in `Product::work`'s units.
constexpr double kCallWork = 2048;
/// Arithmetic in int64 takes this many times as long as `Product::work` assumes.
constexpr double kIntegerSlowdown = 4;

/// The last two axes of a view.
Matrix matrix_of(const View& view) {
  const auto stride = [&](int axis) { return view.shape[axis] == 1 ? 1 : view.strides[axis]; };
  return {view.bytes(), stride(view.rank() - 2), stride(view.rank() - 1), view.dtype};
}

Matrix packed_matrix(const std::byte* packed, int64_t depth, DType dtype) {
  // Products only read their operands.
  return {const_cast<std::byte*>(packed), 0, depth, dtype};
}

/// The method that suits a product with few rows, if either thin one does.
Method thin_method(const MatmulKernels& kernels, const Product& product) {
  const auto& [left, right, out, rows, depth, columns, adds] = product;
  // With more rows, it pays to transpose the right operand into panels.
  if (rows > std::max<int64_t>(16, 2 * kernels.lanes)) return nullptr;
  // Each dot product ends by summing a vector's lanes, which needs a long enough one to pay.
  if (right.row_stride == 1 && depth >= rows * kernels.lanes) return &multiply_by_dots;
  if (rows > MatmulKernels::kMaxThinRows || right.column_stride != 1 ||
      columns <= kernels.max_width)
    return nullptr;
  // A panel keeps its sums in registers, so it is better for a matrix that it finds in cache.
  const int64_t cached = machine().l2_bytes * std::min(available_threads(), 2) / (rows > 2 ? 1 : 2);
  const bool is_large = depth > cached / (columns * size_of(right.dtype));
  return is_large || right.dtype != out.dtype ? &multiply_by_axpys : nullptr;
}

/// The slices into which threads should divide the depth, or 1 if they should divide the result.
int64_t slices_for_threads(const MatmulKernels& kernels, const Product& product, Method method) {
  if (product.depth < 2 * kMinSliceDepth) return 1;
  // Slices of a row-major matrix are contiguous, and slices of a small result read nothing twice.
  const int64_t side = std::max(product.rows, product.columns);
  const bool streams =
      method == &multiply_by_axpys || (method == &multiply_in_short_stretches &&
                                       product.depth >= kStreamedDepthPerRow * product.rows);
  if (streams ? 16 * product.depth < side : product.depth < 4 * side) return 1;
  const int threads = available_threads();
  const double work =
      method == &multiply_blocked ? work_in_panels(product, kernels.lanes) : product.work();
  const int64_t slices = task_count(std::min(work, kMaxTaskWork - 1), threads, 4);
  // Threads can as well divide a large result, unless slices are much deeper than it is wide.
  const bool is_large = !streams && product.rows * product.columns >= kMinPartSize * threads;
  const int64_t most =
      product.depth / std::max(kMinSliceDepth, is_large ? kSliceDepthPerSide * side : 0);
  if (slices <= most) return slices;
  return most >= threads ? most - most % threads : 1;
}

void multiply_by(Method method, const MatmulKernels& kernels, const Product& product) {
  const int64_t slices = slices_for_threads(kernels, product, method);
  if (slices == 1 && product.depth <= kMaxDepth) return method(kernels, product);
  multiply_in_slices(kernels, product, method, slices);
}

void multiply(const Product& product) {
  if (product.out.dtype == int64) return multiply_integers(product);
  const MatmulKernels& kernels = matmul_kernels(product.out.dtype);
  if (product.rows <= product.columns) {
    if (const Method thin = thin_method(kernels, product))
      return multiply_by(thin, kernels, product);
  }
  // A panel up to a vector and a half wide loads as much as it multiplies.
  const int64_t narrow = std::max(MatmulKernels::kMaxThinRows, kernels.lanes * 3 / 2);
  if (product.columns <= std::min(product.rows, narrow)) {
    const Product transposed = product.transposed();
    if (const Method thin = thin_method(kernels, transposed)) {
      return multiply_by(thin, kernels, transposed);
    }
    // One column is also one contiguous row, along which the panels can use whole vectors.
    if (product.columns == 1 && product.depth > 1 && product.left.row_stride == 1) {
      return multiply_by(&multiply_blocked, kernels, transposed);
    }
  }
  if (suits_outer_products(kernels, product))
    return multiply_by(&multiply_by_outer_products, kernels, product);
  const bool is_short = product.rows < product.columns && suits_short_stretches(product);
  multiply_by(is_short ? &multiply_in_short_stretches : &multiply_blocked, kernels, product);
}

/// `first` is the batch's first product.
void multiply_batch(Product first, const View& left, const View& right) {
  const Axes lefts(left, 0, left.rank() - 2);
  const Axes rights(right, 0, right.rank() - 2);
  const int64_t count = lefts.count();
  if (rights.is_one_run() && rights.stride() == 0 && lefts.is_one_run() &&
      (first.rows == 1 || lefts.stride() == first.rows * first.left.row_stride)) {
    // One right operand, and left ones whose rows are evenly spaced: a single taller product.
    if (first.rows == 1 && count > 1) {
      first.left.row_stride = lefts.stride();
      first.out.row_stride = first.columns;
    }
    first.rows *= count;
    return multiply(first);
  }

  const auto multiply_one = [&](int64_t i) {
    const auto moved = [](const Matrix& matrix, int64_t offset) {
      return Matrix{matrix.data + offset * size_of(matrix.dtype), matrix.row_stride,
                    matrix.column_stride, matrix.dtype};
    };
    multiply({moved(first.left, lefts.offset(i)), moved(first.right, rights.offset(i)),
              moved(first.out, i * first.rows * first.columns), first.rows, first.depth,
              first.columns});
  };
  const double work = first.work() * (left.dtype == int64 ? kIntegerSlowdown : 1) + kCallWork;
  const int threads = available_threads();
  const bool divides_evenly = count % threads == 0 || count >= int64_t{8} * threads;
  if (work > kMaxTaskWork || (!divides_evenly && work >= 4 * threads * kMinTaskWork)) {
    for (int64_t i = 0; i < count; ++i) {
      poll_interrupt();
      multiply_one(i);
    }
    return;
  }
  const Pieces pieces(count, static_cast<int64_t>(2 * kMinTaskWork / work));
  parallel_for(pieces.count(), [&](int64_t task) {
    for (int64_t i = pieces[task].begin; i < pieces[task].end; ++i) multiply_one(i);
  });
}

}  // namespace

void matmul(const View& left, const View& right, const View& output) {
  const int64_t size = output.size();
  if (size == 0) return;
  const int64_t depth = left.shape.back();
  if (depth == 0) {
    std::memset(output.bytes(), 0, size * size_of(output.dtype));
    return;
  }
  const Product first{
      matrix_of(left), matrix_of(right),   matrix_of(output), output.shape[output.rank() - 2],
      depth,           output.shape.back()};
  if (output.rank() == 2) return multiply(first);
  multiply_batch(first, left, right);
}

int64_t packed_bytes(const View& right, DType dtype) {
  const int64_t depth = right.shape[0];
  const int64_t columns = right.shape[1];
  // One column is better read by dot products.
  if (!is_floating(dtype) || depth == 0 || depth > kMaxDepth || columns <= 1) return 0;
  if (is_as_good_as_packed(matrix_of(right), depth, columns, dtype)) return 0;
  return depth * round_up(columns, matmul_kernels(dtype).lanes) * size_of(dtype);
}

void pack(const View& right, DType dtype, std::byte* packed) {
  pack_matrix(matmul_kernels(dtype), matrix_of(right), right.shape[0], right.shape[1],
              packed_matrix(packed, right.shape[0], dtype));
}

void unpack(const std::byte* packed, const View& right) {
  unpack_matrix(matmul_kernels(right.dtype), packed_matrix(packed, right.shape[0], right.dtype),
                right.shape[0], right.shape[1], matrix_of(right));
}

void matmul_packed(const View& left, const View& right, const std::byte* packed,
                   const View& output) {
  if (output.shape[0] == 0) return;
  const int64_t depth = left.shape[1];
  const MatmulKernels& kernels = matmul_kernels(output.dtype);
  const Product product{
      matrix_of(left),
      packed != nullptr ? packed_matrix(packed, depth, output.dtype) : matrix_of(right),
      matrix_of(output),
      output.shape[0],
      depth,
      output.shape[1]};
  packed != nullptr ? multiply_packed(kernels, product) : multiply_blocked(kernels, product);
}

bool add_product(const View& left, const View& right, const View& total) {
  const Product product{matrix_of(left), matrix_of(right), matrix_of(total), total.shape[0],
                        left.shape[1],   total.shape[1],   /*adds=*/true};
  const bool suits = is_floating(total.dtype) && product.depth > 0 && product.depth <= kMaxDepth &&
                     std::min(product.rows, product.columns) > MatmulKernels::kMaxThinRows;
  if (suits) multiply_blocked(matmul_kernels(total.dtype), product);
  return suits;
}

}  // namespace steppe::cpu
