// Seeded random block programs, copies and reductions over random views, against the reference.
#include <algorithm>
#include <deque>

#include "backends/cpu/blocks.h"
#include "backends/cpu/simd/kernels.h"
#include "backends/reference/elementwise.h"
#include "samples.h"

namespace steppe {
namespace {

STEPPE_ON_EACH_INSTRUCTION_SET(Programs);

using Value = BlockProgram::Value;

/// Sizes around the widths of vectors and blocks.
Dims random_shape(Random& random, int64_t most_elements) {
  constexpr int64_t kSizes[] = {1, 2, 2, 3, 3, 4, 5, 8, 10, 16, 17, 40, 65, 130, 400, 2049, 9001};
  while (true) {
    Dims shape(pick(random, 6), 0);
    for (int64_t& size : shape) size = kSizes[pick(random, std::ssize(kSizes))];
    if (element_count(shape) > most_elements) continue;
    if (shape.size() < 2 && pick(random, 4) != 0) continue;
    if (!shape.empty() && pick(random, 30) == 0) shape[pick(random, std::ssize(shape))] = 0;
    return shape;
  }
}

Dims random_reduced_shape(Random& random, Dims shape) {
  for (int64_t& size : shape) size = pick(random, 2) == 0 ? 1 : size;
  return shape;
}

/// Small integers stay exact in any order, except in a product of floats.
Op random_reduction(Random& random, DType type) {
  constexpr Op kReductions[] = {Op::Max, Op::Min, Op::Sum, Op::Sum, Op::Prod};
  return kReductions[pick(random, type == bool_ ? 2 : is_floating(type) ? 4 : 5)];
}

DType random_type(Random& random) { return static_cast<DType>(pick(random, kDTypeCount)); }

/// A program, its inputs, and all its values as the reference computes them.
class RandomProgram {
 public:
  RandomProgram(Random& random, const Dims& shape, int64_t input_count, int64_t instruction_count)
      : random_(random), shape_(shape) {
    for (int64_t i = 0; i < input_count; ++i) add_input();
    while (std::ssize(program_.instructions) < instruction_count) try_to_add_instruction();
  }

  void run_and_compare() {
    const auto first = static_cast<Value>(program_.inputs.size());
    std::deque<Sample> actual;
    std::deque<Sample> expected;
    const auto end = static_cast<Value>(values_.size());
    for (Value value = first; value < end; ++value) {
      if (value + 1 < end && pick(random_, 4) != 0) continue;
      program_.stores.push_back(value);
      actual.push_back(Sample::with_random_layout(random_, program_.dtype(value), shape_, false));
      expected.push_back(actual.back());
      reference::run_elementwise(Op::Copy, std::array{values_[value].view()},
                                 expected.back().view());
    }
    const Value value = any_value();
    const DType type = program_.dtype(value);
    if (!is_half(type) && (pick(random_, 2) == 0 || actual.empty())) {
      program_.reduction = {random_reduction(random_, type), value};
      actual.emplace_back(type, random_reduced_shape(random_, shape_));
      expected.push_back(actual.back());
      reference::run_reduction(program_.reduction->op, values_[value].view(),
                               expected.back().view());
    }
    if (actual.empty()) return;

    std::vector<View> outputs;
    for (const Sample& sample : actual) outputs.push_back(sample.view());
    cpu::prepare_program(program_)->run(shape_, views_, outputs);
    for (size_t i = 0; i < actual.size(); ++i) {
      EXPECT_TRUE(actual[i].matches(expected[i], 0, false)) << "output " << i;
    }
  }

 private:
  Value any_value() { return static_cast<Value>(pick(random_, std::ssize(values_))); }

  void add_input() {
    const bool is_position = pick(random_, 10) == 0;
    const DType type = is_position ? int64 : pick(random_, 2) == 0 ? float32 : random_type(random_);
    const Dims shape = pick(random_, 5) == 0 ? Dims{} : shape_;
    Sample& input = inputs_.emplace_back(Sample::with_random_layout(random_, type, shape, true));
    input.fill_small(random_);
    program_.inputs.push_back({type, is_position});
    views_.push_back(input.view());
    const View value = values_.emplace_back(type, shape_).view();
    if (!is_position) return reference::run_elementwise(Op::Copy, {&views_.back(), 1}, value);

    View& view = views_.back();
    view.base = nullptr;
    for (int64_t i = 0; i < value.size(); ++i) {
      int64_t offset = view.offset;
      for (int64_t axis = view.rank() - 1, rest = i; axis >= 0; rest /= shape[axis--]) {
        offset += rest % shape[axis] * view.strides[axis];
      }
      value.data<int64_t>()[i] = offset;
    }
  }

  void try_to_add_instruction() {
    constexpr Op kOps[] = {Op::Copy,     Op::Cast,    Op::Negative, Op::Relu, Op::Add,
                           Op::Subtract, Op::Maximum, Op::Less,     Op::Xor,  Op::Select};
    const Op op = kOps[pick(random_, std::ssize(kOps))];
    const int arity = elementwise_info(op).arity;
    const std::array operands = {any_value(), any_value(), any_value()};
    const DType type = program_.dtype(operands[arity - 1]);
    if (!includes(elementwise_info(op).types, type)) return;
    if (arity > 1 && program_.dtype(operands[arity - 2]) != type) return;
    if (op == Op::Select && program_.dtype(operands[0]) != bool_) return;
    const DType result = op == Op::Cast ? random_type(random_) : op == Op::Less ? bool_ : type;
    // Positions and wrapped negatives are too large to sum exactly as floats.
    if (is_floating(result) && (type == int64 || type == uint32 || type == int32)) return;

    std::vector<View> inputs;
    for (int i = 0; i < arity; ++i) inputs.push_back(values_[operands[i]].view());
    reference::run_elementwise(op, inputs, values_.emplace_back(result, shape_).view());
    program_.instructions.push_back({op, result, operands});
  }

  Random& random_;
  Dims shape_;
  BlockProgram program_;
  std::deque<Sample> inputs_;
  std::vector<View> views_;
  std::deque<Sample> values_;
};

TEST_P(Programs, RandomOnesMatchTheReference) {
  for (int seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Dims shape = random_shape(random, seed % 10 == 0 ? 60000 : 6000);
    const int64_t inputs = 1 + pick(random, 5);
    RandomProgram(random, shape, inputs, pick(random, 10)).run_and_compare();
  }
}

TEST_P(Programs, TheLargestOnesMatchTheReference) {
  for (int seed = 0; seed < 10; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Dims shape = random_shape(random, 1500);
    RandomProgram(random, shape, BlockProgram::kMaxInputs, BlockProgram::kMaxInstructions)
        .run_and_compare();
  }
}

TEST_P(Programs, ReductionsMatchTheReference) {
  for (int seed = 0; seed < 500; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Dims shape = random_shape(random, seed % 20 == 0 ? 400000 : 20000);
    DType type = random_type(random);
    if (is_half(type)) type = float32;
    Sample input = Sample::with_random_layout(random, type, shape, true);
    input.fill_small(random);
    const Op op = random_reduction(random, type);
    const Sample actual(type, random_reduced_shape(random, shape));
    const Sample expected = actual.clone();
    cpu::run_reduction(op, input.view(), actual.view());
    reference::run_reduction(op, input.view(), expected.view());
    EXPECT_TRUE(actual.matches(expected, 0, false));
  }
}

TEST_P(Programs, CopiesAndCombinesMatchTheReference) {
  for (int seed = 0; seed < 400; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Dims shape = random_shape(random, seed % 20 == 0 ? 200000 : 10000);
    const DType type = random_type(random);
    Sample from = Sample::with_random_layout(random, type, shape, true);
    Sample actual = Sample::with_random_layout(random, type, shape, false);
    from.fill_small(random);
    actual.fill_small(random);
    const Sample expected = actual.clone();
    if (pick(random, 2) == 0) {
      cpu::copy(from.view(), actual.view());
      reference::run_elementwise(Op::Copy, std::array{from.view()}, expected.view());
    } else {
      cpu::combine_into(Op::Add, from.view(), actual.view());
      reference::run_elementwise(type == bool_ ? Op::Or : Op::Add,
                                 std::array{expected.view(), from.view()}, expected.view());
    }
    EXPECT_TRUE(actual.matches(expected));
  }
}

TEST_P(Programs, AnOutputMayOverwriteAnInput) {
  // x = x * y; y = x + y; and the sum of the old x.
  const BlockProgram program = {
      .inputs = {{float32}, {float32}},
      .instructions = {{Op::Multiply, float32, {0, 1}}, {Op::Add, float32, {2, 1}}},
      .stores = {2, 3},
      .reduction = {{Op::Sum, 0}}};
  for (int round = 0; round < 20; ++round) {
    const Dims shape = random_shape(random_, 10000);
    Sample x = Sample::with_random_layout(random_, float32, shape, false);
    Sample y = Sample::with_random_layout(random_, float32, shape, false);
    x.fill_small(random_);
    y.fill_small(random_);
    const Sample sum(float32, Dims(shape.size(), 1));
    const std::array expected = {x, y, sum};
    const std::array both = {expected[0].view(), expected[1].view()};
    reference::run_reduction(Op::Sum, both[0], expected[2].view());
    reference::run_elementwise(Op::Multiply, both, both[0]);
    reference::run_elementwise(Op::Add, both, both[1]);

    cpu::prepare_program(program)->run(shape, std::array{x.view(), y.view()},
                                       std::array{x.view(), y.view(), sum.view()});
    EXPECT_TRUE(x.matches(expected[0]));
    EXPECT_TRUE(y.matches(expected[1]));
    EXPECT_TRUE(sum.matches(expected[2], 0, false));
  }
}

TEST_P(Programs, StreamingWritesExactlyItsBytesAtAnyAlignment) {
  alignas(64) std::array<std::byte, 400> from;
  for (size_t i = 0; i < from.size(); ++i) from[i] = static_cast<std::byte>(i % 251 + 1);
  for (size_t start = 0; start < 70; start += 3) {
    for (const size_t count : {1, 63, 64, 130, 257}) {
      alignas(64) std::array<std::byte, 400> to = {};
      std::array<std::byte, 400> expected = {};
      cpu::stream_bytes(&to[start], &from[1], count);
      cpu::finish_streaming();
      std::copy_n(&from[1], count, &expected[start]);
      ASSERT_EQ(to, expected) << count << " bytes from " << start;
    }
  }
}

TEST(LargeArrays, AResultThatIsStreamedAlsoFeedsLaterInstructions) {
  if (cpu::least_streamed_bytes() > 256 << 20) GTEST_SKIP() << "only larger results are streamed";
  const int64_t count = cpu::least_streamed_bytes() / 8 + 1001;
  const int64_t step = 1;
  const BlockProgram program = {
      .inputs = {{int64, true}},
      .instructions = {{Op::Add, int64, {0, 0}}, {Op::Add, int64, {1, 0}}},
      .stores = {1, 2},
      .reduction = {}};
  std::vector<int64_t> twice(count);
  std::vector<int64_t> thrice(count);
  const auto view = [&](int64_t* data) {
    return View{reinterpret_cast<std::byte*>(data), 0, int64, {&count, 1}, {&step, 1}};
  };
  cpu::prepare_program(program)->run({&count, 1}, std::array{view(nullptr)},
                                     std::array{view(twice.data()), view(thrice.data())});
  int64_t wrong = 0;
  for (int64_t i = 0; i < count; ++i) wrong += twice[i] != 2 * i || thrice[i] != 3 * i ? 1 : 0;
  EXPECT_EQ(wrong, 0);
}

}  // namespace
}  // namespace steppe
