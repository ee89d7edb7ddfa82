// The rules behind findings, on recordings whose times are made up.

#include <gmock/gmock.h>

#include "explain/recorder.h"
#include "steppe/steppe.h"
#include "transforms/repeats.h"

namespace steppe::profiling {
namespace {

using ::testing::HasSubstr;

const MachineLimits kLimits{"AVX2", 2, 2, {}, 1 << 30, 1e11, 1e11, 1e10};

SourceId line(int number) { return intern_source("model.py", number); }

/// What the program records, as if each kind of work on each line had taken a second.
Recording slowed(const std::function<void()>& program) {
  const Profile profile;
  program();
  const Recording real = profile.recorder().finish();
  Recording recording;
  for (const auto& [key, work] : real.work) {
    if (work.runs > 0) (recording.work[key] = work).seconds = 1;
  }
  recording.unrolled = real.unrolled;
  for (auto& [source, loop] : recording.unrolled) loop.seconds = 1;
  return recording;
}

std::string causes(const Recording& recording, double seconds = 10) {
  std::string text;
  for (const Report::Finding& finding : find_causes(recording, kLimits, seconds))
    text += finding.cause + ' ';
  return text;
}

TEST(Explain, RanksFindingsAndDropsThoseUnderATwentieth) {
  Recording recording;
  recording.compiles[{line(1), events::Repeat::No}] = {{1, 5.0}, "f", "first call"};
  recording.compiles[{line(1), events::Repeat::Guard}] = {{3, 1.0}, "f", "n changed from 1 to 2"};
  recording.compiles[{line(2), events::Repeat::Anew}] = {{9, 0.49}, "g", ""};
  recording.reads[line(3)] = {100, 0.6};
  recording.tiny_operations[line(4)] = {1000, 0.7};
  recording.absences[line(5)] = {{100, 3.0}, {{line(6), {60, 2.0}}, {kImporting, {1, 1.0}}}};
  EXPECT_EQ(causes(recording), "outside_engine recompile eager_overhead value_read ");
  const auto findings = find_causes(recording, kLimits, 10);
  EXPECT_EQ(findings[0].where.line, 6);
  EXPECT_DOUBLE_EQ(findings[0].seconds, 2);
  EXPECT_THAT(findings[1].evidence, HasSubstr("3 more times: n changed from 1 to 2"));

  recording.used_device = true;
  EXPECT_EQ(causes(recording), "recompile eager_overhead ");
  EXPECT_THAT(summarize(recording, kLimits).caveats.at(0), HasSubstr("time on the GPU"));
}

TEST(Explain, BlamesNeitherSettingUpNorTheLibrarysOwnPython) {
  Recording recording;
  recording.absences[line(3)] = {
      {100, 2.7}, {{line(1), {1, 0.9}}, {line(2), {90, 0.9}}, {line(3) | kInLibrary, {90, 0.9}}}};
  const auto findings = find_causes(recording, kLimits, 10);
  ASSERT_EQ(findings.size(), 1);
  EXPECT_EQ(findings[0].where.line, 2);
}

TEST(Explain, JudgesOnlyWhatWasCountedAndNamesCollectives) {
  Recording recording;
  recording.seconds = recording.split.running = 3;
  recording.work[{line(1), "exp"}] = {
      .runs = 1, .seconds = 2, .flops = 5e9, .series = 5e9, .cache_bytes = 1e9};
  recording.work[{line(1), "linalg_svd", Mark::Uncounted}] = {.runs = 1, .seconds = 1};
  const Report report = summarize(recording, kLimits);
  EXPECT_THAT(report.verdict, HasSubstr("counted ran at 50% of the limit. This speed is expected"));
  EXPECT_THAT(report.caveats.at(0), HasSubstr("1.00 s in linalg_svd"));

  recording.seconds += recording.split.communicating = 1;
  recording.work[{line(2), "collective", Mark::Collective}] = {.runs = 1, .seconds = 1};
  EXPECT_THAT(summarize(recording, kLimits).verdict, HasSubstr("25% of the time went on collect"));
}

TEST(Explain, JudgesByTheSlowerOfArithmeticAndTraffic) {
  Recording recording;
  recording.seconds = recording.split.running = 4;
  recording.work[{line(1), "matmul"}] = {
      .runs = 1, .seconds = 2, .flops = 1e11, .cache_bytes = 1e9};
  recording.work[{line(2), "add"}] = {.runs = 1, .seconds = 2, .flops = 1e9, .memory_bytes = 1e10};
  const Report report = summarize(recording, kLimits);
  EXPECT_DOUBLE_EQ(report.total.least, 2);
  EXPECT_THAT(report.verdict, HasSubstr("50% of the limit. This speed is expected."));
}

TEST(Explain, CallsNothingExpectedOnABusyMachineOrInAnIdleRun) {
  Recording recording;
  recording.seconds = recording.split.running = 1;
  recording.work[{line(1), "matmul"}] = {.runs = 1, .seconds = 1, .flops = 1e11, .cache_bytes = 1};
  MachineLimits busy = kLimits;
  busy.was_busy = true;
  const Report report = summarize(recording, busy);
  EXPECT_THAT(report.verdict, HasSubstr("No cause of slowness was found"));
  EXPECT_THAT(report.caveats.at(0), HasSubstr("too low"));
  EXPECT_THAT(busy.text(), HasSubstr("too low"));

  recording.seconds += recording.split.outside = 9;
  recording.absences[line(2)] = {{1, 9.0}, {{line(3) | kInLibrary, {1, 9.0}}}};
  EXPECT_THAT(summarize(recording, kLimits).verdict, HasSubstr("90% of the time, at model.py:3"));
  recording.waiting = 5;
  const Report starved = summarize(recording, kLimits);
  EXPECT_THAT(starved.verdict, HasSubstr("50% of the time is lost waiting for a core"));
  EXPECT_EQ(starved.findings.at(0).where.line, 3);
}

TEST(Explain, ChargesABroadcastOnlyWithWhatItCouldHaveFed) {
  const auto work = [](double runs, double seconds) {
    return Work{.runs = runs, .seconds = seconds, .elements = 1 << 20};
  };
  Recording recording;
  recording.work[{line(1), "add", Mark::Outer}] = work(1, 0.01);
  recording.work[{line(3), "exp"}] = work(200, 6);
  EXPECT_EQ(causes(recording), "");

  for (const int number : {1, 2}) recording.work[{line(number), "add", Mark::Outer}] = work(100, 2);
  const auto findings = find_causes(recording, kLimits, 10);
  ASSERT_EQ(findings.size(), 2);
  for (const Report::Finding& finding : findings) EXPECT_DOUBLE_EQ(finding.seconds, 5);
}

TEST(Explain, BlamesASmallWideningForNoLargeArrayButMentionsFloat64) {
  Recording recording;
  recording.seconds = recording.split.running = 10;
  Work& widening = recording.work[{line(1), "cast", Mark::Widening, true}];
  widening = {.runs = 1, .elements = 3};
  recording.work[{line(2), "matmul", Mark::None, true}] = {.seconds = 10, .elements = 1 << 20};
  EXPECT_EQ(causes(recording), "");
  EXPECT_THAT(summarize(recording, kLimits).caveats.at(0), HasSubstr("10.0 s went on float64"));
  widening.elements = 1 << 16;
  EXPECT_EQ(causes(recording), "float64 ");
  EXPECT_TRUE(summarize(recording, kLimits).caveats.empty());
}

TEST(Explain, RecognisesWastefulWorkEagerAndCompiled) {
  const auto expect = [](const char* cause, const Function& function, const Arrays& arguments) {
    for (const Function& run : {function, Function(jit(function))}) {
      EXPECT_EQ(causes(slowed([&] {
                  for (int i = 0; i < 5; ++i) run(arguments);
                })),
                cause);
    }
  };
  const Function subtract = [](const Arrays& x) { return Arrays{x[0] - x[1]}; };
  const Function multiply = [](const Arrays& x) { return Arrays{matmul(x[0], x[1])}; };
  const Array row = random::normal({512});
  const Array matrix = random::normal({512, 512});
  expect("broadcast ", subtract, {expand_dims(row, 1), row});
  expect("", subtract, {matrix, row});
  expect("float64 ", subtract, {row, astype(row, float64)});
  expect("", subtract, {astype(row, float64), astype(row, float64)});
  expect("sparse_matrix ", multiply, {row, eye(512)});
  expect("", multiply, {row, matrix});
  const Function look_up = [](const Arrays& x) { return Arrays{matmul(one_hot(x[0], 512), x[1])}; };
  expect("sparse_matrix ", look_up, {arange(512), matrix});
  expect("copy ", [](const Arrays& x) { return Arrays{concatenate(x)}; }, {matrix, matrix});
}

TEST(Explain, TellsAnUnrolledLoopFromWorkSideBySide) {
  const auto loop = jit([](Array x) {
    for (int i = 0; i < 100; ++i) x = tanh(x);
    return x;
  });
  EXPECT_EQ(causes(slowed([&] { loop(ones({2})); })), "unrolled_loop ");
  const auto fan = jit([](const Array& x) {
    Arrays results;
    for (int i = 0; i < 100; ++i) results.push_back(tanh(x + i));
    return results;
  });
  EXPECT_EQ(causes(slowed([&] { fan(ones({2})); })), "");
}

TEST(Explain, WarnsOnceAfterASecondAndATenthOfTheTime) {
  RepeatLedger ledger;
  EXPECT_FALSE(ledger.add(false, 5, 5));
  EXPECT_FALSE(ledger.add(true, 0.9, 6));
  EXPECT_FALSE(ledger.add(true, 0.9, 20));
  EXPECT_TRUE(ledger.add(true, 0.9, 21));
  EXPECT_FALSE(ledger.add(true, 9, 30));
}

TEST(Explain, ForbidsRecompiling) {
  const auto twice = jit([](const Array& x) { return x + x; });
  const NoRecompile forbidden;
  twice(ones({2}));
  twice(ones({3}));
  EXPECT_THROW(twice(ones({2, 2})), TraceError);
}

}  // namespace
}  // namespace steppe::profiling
