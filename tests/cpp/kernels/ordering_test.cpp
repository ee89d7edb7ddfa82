#include <gmock/gmock.h>

#include <cmath>

#include "backends/cpu/targets.h"
#include "kernels/tensor.h"

namespace steppe::test {
namespace {

using testing::ElementsAre;

Call cumsum(const Tensor& x, int axis) { return {Op::Cumsum, {axis}, {x}, x.dtype, x.shape}; }

Call argsort(const Tensor& x, bool descending, int64_t wanted) {
  Numbers shape = x.shape;
  shape.back() = wanted;
  return {Op::ArgSort, {descending}, {x}, int64, shape};
}

TEST(Cumsum, MatchesASumWorkedByHand) {
  const Tensor x = Tensor::of(int32, {2, 3}, {1, 2, 3, 4, 5, -6});
  EXPECT_THAT(cumsum(x, 0).on_reference().values(), ElementsAre(1, 2, 3, 5, 7, -3));
  EXPECT_THAT(cumsum(x, 1).on_reference().values(), ElementsAre(1, 3, 6, 4, 9, 3));
}

// Both backends add the same float64 terms in the same order, so they give the same bits.
TEST(Cumsum, MatchesTheReference) {
  for (const DType dtype : {uint8, uint32, int32, int64, float32, float64}) {
    for (const Order order : kOrders) {
      for (const int axis : {0, 1, 2}) {
        expect_agreement(cumsum(Tensor::random(dtype, {4, 5, 7}, order), axis));
        expect_agreement(cumsum(Tensor::random(dtype, {4, 0, 1}, order), axis));
      }
    }
  }
  const Threads threads(3);
  for (const std::string& name : cpu::instruction_sets()) {
    cpu::use_instruction_set(name);
    for (const Numbers& shape : {Numbers{70, 1100}, {9000, 5}, {1, 50'000}, {29, 9003}}) {
      for (const Order order : {Order::RowMajor, Order::Sliced}) {
        for (const int axis : {0, 1})
          expect_agreement(cumsum(Tensor::random(float32, shape, order), axis));
      }
    }
  }
  cpu::use_instruction_set("");
}

TEST(ArgSort, IsStableAndPutsNaNLast) {
  for (const DType dtype : {float32, float64}) {
    const Tensor x = Tensor::of(dtype, {8}, {-NAN, 0.0, INFINITY, -0.0, -1, NAN, 0.0, -INFINITY});
    EXPECT_THAT(argsort(x, false, 8).on_cpu().values(), ElementsAre(7, 4, 1, 3, 6, 2, 0, 5));
    EXPECT_THAT(argsort(x, true, 8).on_cpu().values(), ElementsAre(0, 5, 2, 1, 3, 6, 4, 7));
    expect_agreement(argsort(x, false, 8));
    expect_agreement(argsort(x, true, 8));
  }
}

TEST(ArgSort, MatchesTheReference) {
  for (const DType dtype : {bool_, uint8, uint32, int32, int64, float32, float64}) {
    for (const bool descending : {false, true}) {
      for (const Order order : kOrders) {
        expect_agreement(argsort(Tensor::random(dtype, {2, 35, 11}, order), descending, 1));
        for (const int64_t length : {0, 1, 20, 100}) {
          expect_agreement(
              argsort(Tensor::random(dtype, {2, 2, length}, order), descending, length));
        }
      }
      for (const Tensor& x :
           {Tensor::random(dtype, {2, 3000}), Tensor::between(0, 9, dtype, {3000})}) {
        for (const int64_t wanted : {0, 1, 7, 180, 1000}) {
          expect_agreement(argsort(x, descending, wanted));
        }
      }
    }
  }
  const Threads threads(3);
  expect_agreement(argsort(Tensor::random(float32, {100, 300}), false, 300));
}

TEST(ArgSort, FindsTheFirstOfFewLongLinesAndOfManyShortOnes) {
  const Threads threads(3);
  for (const DType dtype : {uint8, float32, float64}) {
    for (const int64_t few : {1, 2, 3, 17, 32, 63}) {
      const int64_t many = 140'000 / few;
      for (const Order order : {Order::RowMajor, Order::Transposed}) {
        expect_agreement(argsort(Tensor::random(dtype, {few, many}, order), few % 2 == 0, 1));
      }
      expect_agreement(argsort(Tensor::random(dtype, {64, few}), true, 1));
    }
    for (const int64_t length : {40, 47, 129, 70'000}) {
      expect_agreement(argsort(Tensor::between(0, 9, dtype, {2, length}), length % 2 == 0, 1));
    }
  }
}

TEST(ArgSort, CanBeInterrupted) {
  EXPECT_TRUE(can_be_interrupted(argsort(Tensor::repeat(float32, {int64_t{1} << 40}, 1), true, 3)));
}

}  // namespace
}  // namespace steppe::test
