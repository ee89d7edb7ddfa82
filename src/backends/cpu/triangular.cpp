// Both primitives find their result a row at a time: a row is what was given, less a combination of
// the rows found so far, over a pivot. Halving the rows again and again turns nearly all of those
// combinations into large matrix products.

#include "backends/cpu/triangular.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/cpu/axes.h"
#include "backends/cpu/blocks.h"
#include "backends/cpu/matmul.h"
#include "backends/cpu/matmul/methods.h"
#include "backends/cpu/ranges.h"
#include "base/allocator.h"
#include "base/host.h"
#include "base/thread_pool.h"

namespace steppe::cpu {
namespace {

/// Multiply-adds below which plain loops beat calling a product and then a subtraction.
constexpr int64_t kMinProductWork = 384;
/// About 20 µs of small matrices, several times the cost of handing a task to another thread.
constexpr int64_t kTaskWork = 1 << 15;
/// From here on a matrix's own products keep the threads busy.
constexpr int64_t kMaxTaskWork = 1 << 24;
/// Up to this much, some 40 ms, threads do better to solve for columns of their own.
constexpr int64_t kMaxStripWork = 1 << 30;
constexpr int64_t kStripColumns = 16;
/// Past this depth, a subtraction of its own is a small part of the work.
constexpr int64_t kMaxNegatedDepth = 128;
/// The columns of a factor that are updated together. Narrow bands skip more of the zero triangle.
constexpr int64_t kBandRows = 96;

template <class T>
struct Block {
  T* data;
  int64_t shape[2];
  int64_t strides[2];

  T& operator()(int64_t row, int64_t column) const {
    return data[row * strides[0] + column * strides[1]];
  }
  Block part(Range rows, Range columns) const {
    return {&(*this)(rows.begin, columns.begin),
            {rows.end - rows.begin, columns.end - columns.begin},
            {strides[0], strides[1]}};
  }
  Block transposed() const { return {data, {shape[1], shape[0]}, {strides[1], strides[0]}}; }
  Matrix matrix() const {
    return {reinterpret_cast<std::byte*>(data), strides[0], strides[1], dtype_of<T>()};
  }
  View view() const {
    return {reinterpret_cast<std::byte*>(data), 0, dtype_of<T>(), shape, strides};
  }
};

/// `to -= left @ right`. The rows of `right` and `to` are contiguous.
template <class T>
void subtract_product(const Block<T>& left, const Block<T>& right, const Block<T>& to,
                      Memory& scratch) {
  const auto [rows, columns] = to.shape;
  const int64_t depth = left.shape[1];
  const bool is_wide = columns >= std::max(depth, kStripColumns) && depth <= kMaxNegatedDepth;
  if (!is_wide && rows * depth * columns < kMinProductWork) {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) {
        T rest = to(i, j);
        for (int64_t k = 0; k < depth; ++k) rest -= left(i, k) * right(k, j);
        to(i, j) = rest;
      }
    }
    return;
  }
  if (rows * depth * columns > kMaxTaskWork) poll_interrupt();
  const int64_t bytes = rows * (is_wide ? depth : columns) * size_of(dtype_of<T>());
  if (scratch.capacity() < bytes) scratch = Memory(bytes);
  if (is_wide) {
    // Negating the smaller operand lets the product add to `to` as it goes.
    const Block<T> negated{reinterpret_cast<T*>(scratch.data()), {rows, depth}, {depth, 1}};
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t k = 0; k < depth; ++k) negated(i, k) = -left(i, k);
    }
    return multiply_blocked(
        matmul_kernels(dtype_of<T>()),
        {negated.matrix(), right.matrix(), to.matrix(), rows, depth, columns, /*adds=*/true});
  }
  const Block<T> product{reinterpret_cast<T*>(scratch.data()), {rows, columns}, {columns, 1}};
  matmul(left.view(), right.view(), product.view());
  combine_into(Op::Subtract, product.view(), to.view());
}

template <class T>
void divide_row(const Block<T>& row, const T& pivot) {
  if (row.shape[1] < kMinProductWork / 8) {
    for (int64_t j = 0; j < row.shape[1]; ++j) row.data[j] /= pivot;
    return;
  }
  const Block<T> pivots{const_cast<T*>(&pivot), {1, row.shape[1]}, {0, 0}};
  combine_into(Op::Divide, pivots.view(), row.view());
}

/// Solves for `rows` of `x` in place, given that the rows found before them are taken out.
template <class T>
void substitute(bool lower, const Block<T>& matrix, const Block<T>& x, Range rows,
                Memory& scratch) {
  const Range all{0, x.shape[1]};
  if (rows.end - rows.begin == 1) {
    return divide_row(x.part(rows, all), matrix(rows.begin, rows.begin));
  }
  const int64_t middle = (rows.begin + rows.end) / 2;
  Range first{rows.begin, middle};
  Range second{middle, rows.end};
  if (!lower) std::swap(first, second);
  substitute(lower, matrix, x, first, scratch);
  subtract_product(matrix.part(second, first), x.part(first, all), x.part(second, all), scratch);
  substitute(lower, matrix, x, second, scratch);
}

/// The same for the upper factor, of which it leaves what is below the diagonal undefined. Returns
/// whether all pivots were positive.
template <class T>
bool factor(const Block<T>& u, Range rows, Memory& scratch) {
  const int64_t size = u.shape[0];
  if (rows.end - rows.begin == 1) {
    T& pivot = u(rows.begin, rows.begin);
    if (!(pivot > 0)) return false;
    pivot = std::sqrt(pivot);
    divide_row(u.part(rows, {rows.end, size}), pivot);
    return true;
  }
  const Range first{rows.begin, (rows.begin + rows.end) / 2};
  if (!factor(u, first, scratch)) return false;
  for (int64_t begin = first.end; begin < rows.end; begin += kBandRows) {
    const Range band{begin, std::min(begin + kBandRows, rows.end)};
    const Range columns{begin, size};
    subtract_product(u.part(first, band).transposed(), u.part(first, columns),
                     u.part(band, columns), scratch);
  }
  return factor(u, {first.end, rows.end}, scratch);
}

/// The matrices in the last two axes of a view.
template <class T>
class Matrices {
 public:
  explicit Matrices(const View& view) : view_(view), batch_(view, 0, view.rank() - 2) {}

  int64_t count() const { return batch_.count(); }
  Block<T> operator[](int64_t i) const {
    const auto shape = view_.shape.last(2);
    const auto strides = view_.strides.last(2);
    return {view_.data<T>() + batch_.offset(i), {shape[0], shape[1]}, {strides[0], strides[1]}};
  }

 private:
  const View& view_;
  Axes batch_;
};

template <class T>
void copy_block(const Block<T>& from, const Block<T>& to) {
  if (to.shape[0] * to.shape[1] >= kMinProductWork) return copy(from.view(), to.view());
  for (int64_t i = 0; i < to.shape[0]; ++i) {
    for (int64_t j = 0; j < to.shape[1]; ++j) to(i, j) = from(i, j);
  }
}

/// Calls `body(i, scratch)` for each matrix, of which one takes `work` multiply-adds.
template <class Body>
void for_each_matrix(int64_t count, int64_t work, const Body& body) {
  const Pieces pieces(count, work > kMaxTaskWork ? count : kTaskWork / work);
  parallel_for(pieces.count(), [&](int64_t task) {
    Memory scratch;
    for (int64_t i = pieces[task].begin; i < pieces[task].end; ++i) body(i, scratch);
  });
}

template <class T>
void cholesky_as(const View& input, const View& output) {
  const Matrices<T> inputs(input);
  const Matrices<T> outputs(output);
  const int64_t size = output.shape.back();
  for_each_matrix(outputs.count(), size * size * size, [&](int64_t i, Memory& scratch) {
    const Block<T> u = outputs[i];
    copy_block(inputs[i].transposed(), u);
    if (!factor(u, {0, size}, scratch)) {
      std::fill_n(u.data, size * size, std::numeric_limits<T>::quiet_NaN());
    }
    for (int64_t row = 1; row < size; ++row) std::fill_n(&u(row, 0), row, T{0});
  });
}

template <class T>
void solve_as(bool lower, const View& matrix, const View& right, const View& output) {
  const Matrices<T> matrices(matrix);
  const Matrices<T> rights(right);
  const Matrices<T> outputs(output);
  const int64_t size = matrix.shape.back();
  const int64_t work = size * size * output.shape.back();
  const bool in_strips = outputs.count() == 1 && work >= 16 * kTaskWork && work <= kMaxStripWork;
  const EvenPieces strips(output.shape.back(), kStripColumns, in_strips ? available_threads() : 1);
  for_each_matrix(outputs.count(), work, [&](int64_t i, Memory& scratch) {
    copy_block(rights[i], outputs[i]);
    if (strips.count() == 1) return substitute(lower, matrices[i], outputs[i], {0, size}, scratch);
    parallel_for(strips.count(), [&](int64_t strip) {
      Memory own;
      substitute(lower, matrices[i], outputs[i].part({0, size}, strips[strip]), {0, size}, own);
    });
  });
}

}  // namespace

void cholesky(const View& input, const View& output) {
  if (output.size() == 0) return;
  if (output.dtype == float32) return cholesky_as<float>(input, output);
  cholesky_as<double>(input, output);
}

void solve_triangular(bool lower, const View& matrix, const View& right, const View& output) {
  if (output.size() == 0) return;
  if (output.dtype == float32) return solve_as<float>(lower, matrix, right, output);
  solve_as<double>(lower, matrix, right, output);
}

}  // namespace steppe::cpu
