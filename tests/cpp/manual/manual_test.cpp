// Runs the C++ examples of each page of the manual, which `cmake/manual.cmake` extracts.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <iostream>

#include "steppe/steppe.h"

namespace {

namespace sp = steppe;
namespace prob = steppe::prob;
using testing::ElementsAre;

TEST(Manual, Reference) {
#include "manual/reference.inc"
  EXPECT_THAT(slopes, ElementsAre(0, 4, 6));
}

TEST(Manual, Training) {
#include "manual/training.inc"
  EXPECT_EQ(step.stats().compiles, 1);
}

TEST(Manual, Loops) {
  const sp::Array x = sp::ones({2, 5, 32});
  const sp::Array lengths = sp::arange(2) + 3;
#include "manual/loops.inc"
  EXPECT_EQ(last[0].item<float>(), 10);
  EXPECT_EQ(output.shape(), (sp::Shape{2, 5, 100}));
}

TEST(Manual, Models) {
  namespace fs = std::filesystem;
  const fs::path outer = fs::current_path();
  const fs::path scratch = testing::TempDir() + "manual" + std::to_string(getpid());
  fs::create_directory(scratch);
  fs::current_path(scratch);
  sp::models::BertForQuestionAnswering({.hidden_size = 12, .num_hidden_layers = 1})
      .save_pretrained("folder");
  const sp::Array ids = sp::ones({1, 3}, sp::int64);
#include "manual/models.inc"
  EXPECT_TRUE(fs::exists("logits.safetensors"));
  fs::current_path(outer);
  fs::remove_all(scratch);
}

TEST(Manual, Distributions) {
  const sp::Array scores = sp::zeros({3}), observed = sp::ones({3});
  const sp::Array loc = sp::zeros({2}), factor = sp::eye(2);

#include "manual/distributions.inc"
  EXPECT_FLOAT_EQ(sp::exp(density).item<float>(), 0.125F);
}

TEST(Manual, Probabilistic) {
  const sp::Array y = sp::arange(4, sp::float32);
#include "manual/probabilistic.inc"
  EXPECT_EQ(assigned.at("z").shape(), y.shape());
}

TEST(Manual, Sampling) {
  const sp::Array y = sp::arange(4, sp::float32);
#include "manual/sampling.inc"
  EXPECT_EQ(posterior.summary().size(), 1U);
}

TEST(Manual, Explain) {
  const auto train = [] { sp::matmul(sp::eye(64), sp::eye(64)); };
#include "manual/explain.inc"
  EXPECT_THAT(report.text(), testing::HasSubstr("Took"));
}

#ifdef STEPPE_HAS_MPI
TEST(Manual, Distributed) {
  const sp::nn::Linear net(4, 3);
  const sp::Array x = sp::ones({100, 4}), y = sp::zeros({100}, sp::int64);
  const float before = sp::nn::cross_entropy(net(x), y).item<float>();
#include "manual/distributed.inc"
  EXPECT_LT(loss(x, y).item<float>(), before);
}
#endif

}  // namespace
