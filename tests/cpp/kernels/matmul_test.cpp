#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "backends/cpu/backend.h"
#include "backends/cpu/peak.h"
#include "backends/cpu/targets.h"
#include "base/allocator.h"
#include "kernels/tensor.h"

namespace steppe::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using Sizes = std::array<int64_t, 3>;

constexpr DType kResultTypes[] = {float32, float64};
constexpr DType kFloatTypes[] = {float16, bfloat16, float32, float64};
constexpr Order kDenseOrders[] = {Order::RowMajor, Order::Transposed};

Call product(const Tensor& left, const Tensor& right, DType dtype) {
  Numbers shape = left.shape;
  shape.back() = right.shape.back();
  return {Op::Matmul, {}, {left, right}, dtype, shape};
}

Call product(Sizes sizes, DType dtype, Order left = Order::RowMajor,
             Order right = Order::RowMajor) {
  const auto [m, k, n] = sizes;
  return product(Tensor::random(dtype, {m, k}, left), Tensor::random(dtype, {k, n}, right), dtype);
}

/// The largest Euclidean norm among the lines of `length` elements, `step` apart, in each matrix.
double largest_norm(const Tensor& tensor, int64_t length, int64_t step) {
  double largest = 0;
  for (int64_t first = 0, size = tensor.size(); first < size; first += length * step) {
    for (int64_t line = first; line < first + step; ++line) {
      double sum = 0;
      for (int64_t i = 0; i < length; ++i) {
        const double value = tensor[line + i * step];
        if (std::isfinite(value)) sum += value * value;
      }
      largest = std::max(largest, sum);
    }
  }
  return std::sqrt(largest);
}

/// By Cauchy-Schwarz no partial sum exceeds the product of the two norms. With terms of random
/// sign the k partial sums are about 1/sqrt(k) of that, and their k roundings add up to about
/// sqrt(k) of them, so the error is a few roundings of the product of the norms.
double tolerance_of(const Call& call) {
  const int64_t depth = call.inputs[0].shape.back();
  return 8 * unit_roundoff(call.dtype) * largest_norm(call.inputs[0], depth, 1) *
         largest_norm(call.inputs[1], depth, call.shape.back());
}

Tensor multiply_packed(const Call& call) {
  const Backend& backend = cpu::backend();
  const View right = call.inputs[1].view();
  const int64_t bytes = backend.packed_bytes(right, call.dtype);
  if (bytes == 0) return call.on_cpu();
  const Memory packed(bytes);
  backend.pack(right, call.dtype, packed.data());
  const Tensor output(call.dtype, call.shape);
  backend.matmul_packed(call.inputs[0].view(), right, packed.data(), output.view());
  return output;
}

/// Checks each instruction set, each of these thread counts, and a packed right operand too.
void check(const Call& call, const std::vector<int>& thread_counts = {1}) {
  SCOPED_TRACE(call.describe());
  const Tensor expected = call.on_reference();
  const double tolerance = tolerance_of(call);
  for (const std::string& name : cpu::instruction_sets()) {
    cpu::use_instruction_set(name);
    for (const int count : thread_counts) {
      SCOPED_TRACE(name + " on " + std::to_string(count) + " threads");
      const Threads threads(count);
      expect_close(call.on_cpu(), expected, tolerance);
      if (call.shape.size() == 2) expect_close(multiply_packed(call), expected, tolerance);
    }
  }
  cpu::use_instruction_set("");
}

TEST(Matmul, MatchesAProductWorkedByHand) {
  const Call call = product(Tensor::of(float32, {2, 3}, {1, 2, 3, 4, 5, 6}),
                            Tensor::of(float32, {3, 2}, {1, 0, -1, 2, 3, 1}), float32);
  EXPECT_THAT(call.on_reference().values(), ElementsAre(8, 7, 17, 16));
  EXPECT_THAT(call.on_cpu().values(), ElementsAre(8, 7, 17, 16));
}

TEST(Matmul, CoversEveryWidthAndHeightOfTile) {
  for (const DType dtype : kResultTypes) {
    for (int64_t n = 1; n <= 150; ++n) check(product({15, 3, n}, dtype));
    for (int64_t m = 1; m <= 17; ++m) {
      for (const int64_t n : {2, 7, 24, 40, 64}) check(product({m, 5, n}, dtype));
    }
  }
}

TEST(Matmul, CoversEveryEdgeOfTheThinKernels) {
  for (const DType dtype : kResultTypes) {
    for (int64_t k = 1; k <= 40; ++k) {
      check(product({1, k, k % 9 + 1}, dtype, Order::RowMajor, Order::Transposed));
      check(product(Tensor::random(dtype, {k % 8 + 1, k % 11 + 1}),
                    Tensor::random(bfloat16, {k % 11 + 1, 64 + k}), dtype));
    }
    for (int64_t m = 1; m <= 9; ++m) {
      check(product({m, 141, 11}, dtype, Order::RowMajor, Order::Transposed));
      check(product({11, 141, m}, dtype));
    }
  }
}

TEST(Matmul, CoversEveryLengthOfTheNarrowKernels) {
  for (const DType dtype : kResultTypes) {
    for (int64_t length = 1; length <= 17; ++length) {
      for (const int64_t width : {length, int64_t{2}, 18 - length}) {
        check(product({200 + length, length, width}, dtype));
        check(product({length, 1030 + length, width}, dtype, Order::Transposed));
      }
    }
    check(product({9001, 3, 3}, dtype), {3});
    check(product({2, 40001, 3}, dtype, Order::Transposed), {1, 3});
    check(product({50, 1500, 21}, dtype, Order::Transposed), {1, 3});
  }
}

TEST(Matmul, RowsThatShareAVectorKeepTheirNaNsToThemselves) {
  for (const Call& call :
       {product({200, 3, 3}, float32), product({3, 600, 3}, float32, Order::Transposed)}) {
    call.inputs[0].set(100, std::numeric_limits<double>::quiet_NaN());
    call.inputs[1].set(4, std::numeric_limits<double>::infinity());
    check(call);
  }
}

TEST(Matmul, TakesAnyStrides) {
  for (const Sizes sizes : {Sizes{13, 19, 21},
                            {1, 35, 70},
                            {70, 35, 1},
                            {3, 50, 67},
                            {67, 50, 3},
                            {9, 1, 33},
                            {1, 37, 1}}) {
    for (const Order left : kOrders) {
      for (const Order right : kOrders) check(product(sizes, float32, left, right));
      check(product(sizes, float64, left, left));
    }
  }
}

TEST(Matmul, ConvertsEachOperandToTheResultsType) {
  for (const auto [m, k, n] : {Sizes{11, 19, 21}, {2, 35, 70}, {70, 35, 2}}) {
    for (const DType result : kResultTypes) {
      for (const DType type : kFloatTypes) {
        for (const Order order : {Order::Sliced, Order::Transposed, Order::Stepped}) {
          const Tensor left = Tensor::random(type, {m, k}, order);
          const Tensor right = Tensor::random(type, {k, n}, order);
          check(product(left, right, result));
          check(product(Tensor::random(result, {m, k}), right, result));
        }
      }
    }
  }
}

TEST(Matmul, SplitsLargeProductsIntoBlocksAndTasks) {
  for (const Order order : kDenseOrders) {
    check(product({53, 531, 75}, float32, order, order), {1, 2, 7});
    check(product({17, 300, 529}, float64, order, order), {1, 3});
  }
  check(product({50, 270, 256}, float32, Order::Sliced, Order::RowMajor), {2});
  check(product({256, 70, 20}, float32, Order::Transposed, Order::RowMajor), {2});
  check(product({300, 1, 701}, float32), {3});
}

TEST(Matmul, SplitsLargeThinProducts) {
  for (const Order order : kDenseOrders) {
    for (const Sizes sizes :
         {Sizes{1, 601, 503}, {503, 601, 1}, {3, 7, 30011}, {30011, 7, 3}, {411, 700, 2}}) {
      check(product(sizes, float32, order, order), {1, 3});
    }
    check(product(Tensor::random(float32, {1, 400}), Tensor::random(float64, {400, 401}, order),
                  float64),
          {2});
  }
}

TEST(Matmul, ReadsAWideMatrixInPlaceForAFewRows) {
  for (const Sizes sizes : {Sizes{3, 70, 256}, {11, 131, 512}, {24, 45, 1280}, {5, 390, 512}}) {
    for (const Order left : kDenseOrders) check(product(sizes, float32, left), {1, 3});
    check(product(sizes, float64), {2});
  }
}

TEST(Matmul, SplitsALongDepth) {
  for (const Order order : kDenseOrders) {
    for (const Sizes sizes : {Sizes{1, 70001, 1}, {9, 16385, 9}, {67, 16385, 2}, {20, 3001, 17}}) {
      check(product(sizes, float32, order, order), {1, 4});
    }
  }
}

TEST(Matmul, KeepsAVeryLongSumAccurate) {
  constexpr int64_t kDepth = 50'000'000;
  const Tensor tenths = Tensor::repeat(float32, {1, kDepth}, 0.1);
  const Tensor sum = product(tenths, Tensor::repeat(float32, {kDepth, 1}, 1), float32).on_cpu();
  // At worst each of a block's 512 additions rounds the same way, by half a unit on average.
  EXPECT_NEAR(sum[0], tenths[0] * kDepth, 256 * unit_roundoff(float32) * sum[0]);
}

TEST(Matmul, GivesTheSameBitsEveryTime) {
  const Threads threads(4);
  for (const Call& call : {product({1, 700, 600}, float32), product({30, 4000, 30}, float32)}) {
    const Tensor first = call.on_cpu();
    for (int run = 0; run < 20; ++run) expect_close(call.on_cpu(), first, 0);
  }
}

TEST(Matmul, MultipliesBatches) {
  for (const auto [m, k, n] : {Sizes{3, 3, 3}, {1, 20, 5}, {5, 20, 1}, {9, 17, 18}}) {
    for (const Order order : kOrders) {
      const Tensor left = Tensor::random(float32, {2, 3, m, k}, order);
      check(product(left, Tensor::random(float32, {2, 3, k, n}, order), float32));
      Tensor shared = Tensor::random(float32, {2, 3, k, n});
      shared.strides[0] = shared.strides[1] = 0;
      check(product(left, shared, float32));
    }
  }
  check(product(Tensor::random(float32, {1001, 2, 3}), Tensor::random(float32, {1001, 3, 2}),
                float32),
        {3});
  check(product(Tensor::random(float64, {3, 100, 100}), Tensor::random(float64, {3, 100, 100}),
                float64),
        {2});
}

TEST(Matmul, HandlesEmptyOperands) {
  EXPECT_THAT(product({3, 0, 5}, float32).on_cpu().values(), Each(0));
  for (const Sizes sizes : {Sizes{3, 0, 5}, {0, 4, 5}, {3, 4, 0}}) {
    check(product(sizes, float64, Order::RowMajor, Order::Transposed));
  }
}

TEST(Matmul, PassesOnNaNAndInfinityAndNothingElse) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  for (const auto [m, k, n] : {Sizes{9, 21, 19}, {1, 21, 71}, {71, 21, 1}}) {
    for (const DType type : kFloatTypes) {
      for (const Order order : kDenseOrders) {
        for (const double factor : {0.0, 1.0}) {
          const Tensor left = Tensor::random(type, {m, k}, order);
          const Tensor right = Tensor::random(type, {k, n}, order);
          // These lie where the last vector overlaps the one before.
          left.set(14, factor);
          right.set(14 * n + std::max<int64_t>(0, n - 9), kInfinity);
          check(product(left, right, float32));
        }
      }
    }
  }
}

TEST(Matmul, WrapsIntegers) {
  for (const std::string& name : cpu::instruction_sets()) {
    cpu::use_instruction_set(name);
    for (const Order order : kOrders) expect_agreement(product({7, 9, 11}, int64, order, order));
    expect_agreement(product({3, 300, 300}, int64));
  }
  cpu::use_instruction_set("");
}

TEST(Matmul, PacksOnlyWhereThatGains) {
  const auto bytes = [](const Numbers& shape, Order order) {
    return cpu::backend().packed_bytes(Tensor(float32, shape, order).view(), float32);
  };
  EXPECT_GT(bytes({100, 40}, Order::Transposed), 0);
  EXPECT_EQ(bytes({40, 40}, Order::RowMajor), 0);
  EXPECT_EQ(bytes({40, 1}, Order::Transposed), 0);
}

TEST(Matmul, CanBeInterrupted) {
  for (const DType dtype : {float32, int64}) {
    for (const int64_t side : {1, 500}) {
      constexpr int64_t kDepth = int64_t{1} << 40;
      EXPECT_TRUE(can_be_interrupted(product(Tensor::repeat(dtype, {side, kDepth}, 1),
                                             Tensor::repeat(dtype, {kDepth, side}, 1), dtype)));
    }
  }
}

TEST(Peak, IsAPositiveRate) {
  const double flops = cpu::measure_peak_flops();
  EXPECT_TRUE(flops > 0 && std::isfinite(flops)) << flops;
}

}  // namespace
}  // namespace steppe::test
