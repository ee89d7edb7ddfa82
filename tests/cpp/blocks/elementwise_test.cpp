// Every elementwise kernel against the reference.
#include "backends/reference/elementwise.h"

#include <cmath>
#include <cstring>
#include <limits>

#include "backends/cpu/blocks.h"
#include "base/element.h"
#include "samples.h"

namespace steppe {
namespace {

STEPPE_ON_EACH_INSTRUCTION_SET(Elementwise);

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Values at which some formula or conversion changes its ways. Narrow types wrap or round them.
Sample special_values(DType type) {
  std::vector<double> floats = {std::nan("")};
  for (const double size :
       {0.0,        1e-300, 1e-30,      6e-8,   1e-5,  0.1,   0.49999997, 0.5,     1.0,
        1.00390625, 1.5,    2.0,        2.5,    3.0,   7.0,   20.0,       87.0,    88.5,
        89.0,       255.5,  256.0,      708.0,  709.5, 710.0, 65504.0,    65520.0, 0x1p23 + 1,
        0x1p31,     0x1p32, 0x1p52 + 1, 0x1p63, 3e38,  1e300, kInfinity}) {
    floats.insert(floats.end(), {size, -size});
  }
  if (is_floating(type)) return {type, floats};

  std::vector<int64_t> integers;
  for (const int64_t size : std::initializer_list<int64_t>{
           0, 1, 2, 3, 7, 8, 31, 32, 63, 64, 127, 255, 0x1000001, 0x7FFFFFFF, 0xFFFFFFFF,
           0x1000001000000001, 0x7FFFFFFFFFFFFFFF}) {
    integers.insert(integers.end(), {size, -size - 1});
  }
  Sample sample(type, Dims{std::ssize(integers)});
  for (int64_t i = 0; i < std::ssize(integers); ++i) {
    convert_element(&integers[i], int64, sample.at(i), type);
  }
  return sample;
}

struct Case {
  Op op;
  DType type;
  DType result;

  std::vector<DType> operand_types() const {
    std::vector<DType> types(elementwise_info(op).arity, type);
    if (op == Op::Select) types[0] = bool_;
    return types;
  }
  /// The reference rounds too, by up to half a unit.
  double ulps() const {
    if (op == Op::FloorDivide) return 1;
    if (op != Op::Power && !is_transcendental(op)) return 0;
    if (is_half(type)) return 1;
    // At -0.5 and -2.5 the terms of the reflection formula cancel, and leave 4 bits fewer.
    return op == Op::Lgamma || op == Op::Digamma ? 3 * 16 : 3;
  }
  std::string name() const {
    return std::string(elementwise_info(op).name) + " " + std::string(name_of(type)) + " to " +
           std::string(name_of(result));
  }
};

std::vector<Case> all_cases() {
  std::vector<Case> cases;
  for (int i = 0; i < kElementwiseOpCount * kDTypeCount; ++i) {
    const auto op = static_cast<Op>(i / kDTypeCount);
    const auto type = static_cast<DType>(i % kDTypeCount);
    if (!includes(elementwise_info(op).types, type)) continue;
    if (op != Op::Cast) {
      cases.push_back({op, type, is_comparison(op) ? bool_ : type});
      continue;
    }
    for (int to = 0; to < kDTypeCount; ++to) cases.push_back({op, type, static_cast<DType>(to)});
  }
  return cases;
}

void expect_as_reference(const Case& test, Views inputs, const Sample& actual) {
  const Sample expected = actual.clone();
  cpu::run_elementwise(test.op, inputs, actual.view());
  reference::run_elementwise(test.op, inputs, expected.view());
  EXPECT_TRUE(actual.matches(expected, test.ulps())) << test.name();
}

TEST_P(Elementwise, MatchesTheReferenceOnAllPairsOfSpecialValues) {
  for (const Case& test : all_cases()) {
    const Sample values = special_values(test.type);
    const int64_t count = values.view().size();
    const int arity = elementwise_info(test.op).arity;
    const Dims shape = {arity == 1 ? 1 : count, count};
    const Dims across = {0, 1};
    const Dims down = {1, 0};
    Sample condition(bool_, shape);
    condition.fill_small(random_);
    std::vector<View> inputs;
    if (arity == 3) inputs.push_back(condition.view());
    if (arity >= 2) inputs.push_back({values.at(0), 0, test.type, shape, down});
    inputs.push_back({values.at(0), 0, test.type, shape, across});
    expect_as_reference(test, inputs, Sample(test.result, shape));
  }
}

TEST_P(Elementwise, MatchesTheReferenceAtOddLengthsAndStrides) {
  for (const Case& test : all_cases()) {
    for (const int64_t length : {0, 1, 3, 17, 67, 131}) {
      std::vector<Sample> samples;
      for (const DType type : test.operand_types()) {
        const Dims shape = pick(random_, 4) == 0 ? Dims{} : Dims{length};
        samples.push_back(Sample::with_random_layout(random_, type, shape, true));
        samples.back().fill_small(random_);
      }
      std::vector<View> inputs;
      for (const Sample& sample : samples) inputs.push_back(sample.view());
      expect_as_reference(test, inputs, Sample(test.result, Dims{length}));
    }
  }
}

TEST_P(Elementwise, GivesTheSameBitsAtEveryPosition) {
  constexpr int64_t kLength = 600;
  std::normal_distribution<double> normal(0, 4);
  for (const Case& test : all_cases()) {
    if (test.ulps() == 0) continue;
    Sample x(test.type, Dims{kLength});
    for (int64_t i = 0; i < kLength; ++i) x.set(i, i % 50 == 0 ? 1e13 : normal(random_));
    const size_t arity = elementwise_info(test.op).arity;
    const Sample together(test.type, Dims{kLength});
    cpu::run_elementwise(test.op, std::vector(arity, x.view()), together.view());
    const Sample alone(test.type, Dims{kLength});
    for (int64_t i = 0; i < kLength; ++i) {
      cpu::run_elementwise(test.op, std::vector(arity, View{x.at(i), 0, test.type, {}, {}}),
                           {alone.at(i), 0, test.type, {}, {}});
    }
    EXPECT_TRUE(together.matches(alone)) << test.name();
  }
}

TEST_P(Elementwise, ConvertsEveryHalfValueAndEveryTie) {
  constexpr int64_t kCount = 1 << 16;
  for (const DType half : {float16, bfloat16}) {
    const Sample all(half, Dims{kCount});
    for (int64_t i = 0; i < kCount; ++i) all.view().data<uint16_t>()[i] = static_cast<uint16_t>(i);
    expect_as_reference({Op::Cast, half, float32}, std::array{all.view()},
                        Sample(float32, Dims{kCount}));
    Sample ties(float32, Dims{kCount - 1});
    for (int64_t i = 0; i + 1 < kCount; ++i) ties.set(i, (all.get(i) + all.get(i + 1)) / 2);
    expect_as_reference({Op::Cast, float32, half}, std::array{ties.view()},
                        Sample(half, Dims{kCount - 1}));
  }
}

TEST_P(Elementwise, ThreefryGivesTheKnownAnswersOfRandom123) {
  std::array<uint64_t, 3> keys = {0, ~uint64_t{0}, 0x13198a2e03707344};
  std::array<uint64_t, 3> counters = {0, ~uint64_t{0}, 0x243f6a8885a308d3};
  const std::array<uint64_t, 3> answers = {0x6b20015999ba4efe, 0x1cb996fcbb002be7,
                                           0xc4923a9c483df7a0};
  const Layout layout = Layout::row_major({3});
  const auto view = [&](auto& words) {
    return layout.over(reinterpret_cast<std::byte*>(words.data()), int64);
  };
  for (const auto run : {cpu::run_elementwise, reference::run_elementwise}) {
    std::array<uint64_t, 3> results = {};
    run(Op::Threefry, std::array{view(keys), view(counters)}, view(results));
    EXPECT_EQ(results, answers);
  }
}

TEST_P(Elementwise, IotaCountsInRowMajorOrder) {
  for (const Dims& shape : {Dims{}, Dims{0}, Dims{5}, Dims{7, 11}, Dims{3, 30011}}) {
    const Sample actual(int64, shape);
    const Sample expected(int64, shape);
    cpu::run_elementwise(Op::Iota, {}, actual.view());
    reference::run_elementwise(Op::Iota, {}, expected.view());
    EXPECT_TRUE(actual.matches(expected));
  }
}

}  // namespace
}  // namespace steppe
