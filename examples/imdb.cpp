// Trains an LSTM to tell good film reviews from bad.
// It takes the arguments of imdb.py, which describes them, and prints the same results.

#include <fmt/format.h>
#include <steppe/steppe.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <chrono>
#include <cstdio>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "text_file.h"

namespace {

namespace sp = steppe;

using Sizes = std::map<std::string, int64_t>;
using Ids = std::unordered_map<std::string, int64_t>;

constexpr double kDropout = 0.15;
constexpr double kLearningRate = 0.01;
constexpr int64_t kPadding = 0;
constexpr int64_t kUnknown = 1;
constexpr int64_t kFirstWord = 2;

struct Classifier : sp::nn::Module {
  Classifier(int64_t vocabulary, int64_t embedding, int64_t hidden)
      : embed(add_module("embed", sp::nn::Embedding(vocabulary, embedding))),
        lstm(add_module("lstm", sp::nn::LSTM(embedding, hidden, {.batch_first = true}))),
        head(add_module("head", sp::nn::Linear(hidden, 1))) {}

  /// The logit of each review's being good.
  sp::Array operator()(const sp::Array& tokens) const {
    const sp::Array hidden = lstm(drop(embed(tokens))).state.h;
    return sp::squeeze(head(drop(sp::index(hidden, {-1}))), 1);
  }

  sp::nn::Embedding embed;
  sp::nn::LSTM lstm;
  sp::nn::Linear head;
  sp::nn::Dropout drop = add_module("drop", sp::nn::Dropout(kDropout));
};

std::vector<std::string> words_of(std::string_view text) {
  std::vector<std::string> words;
  bool in_word = false;
  for (const unsigned char c : text) {
    if (std::isalnum(c) && !in_word) words.emplace_back();
    in_word = std::isalnum(c) != 0;
    if (in_word) words.back() += static_cast<char>(std::tolower(c));
  }
  return words;
}

struct Review {
  float label;
  std::vector<std::string> words;
};

std::vector<Review> read_reviews(const char* path) {
  std::vector<Review> reviews;
  for (int64_t number = 0; const std::string& line : read_lines(path)) {
    ++number;
    if (line.find_first_not_of(" \t,;\"") == std::string::npos) continue;
    const size_t end = std::min(line.find_first_of("\t,;"), line.size());
    const std::string text = line.substr(end);
    // Between tabs, people write quotes as they come.
    if ((text.starts_with(",\"") || text.starts_with(";\"")) &&
        std::ranges::count(text, '"') % 2 != 0)
      refuse("{}: line {}: a quote must be closed on its line", path, number);
    std::string label = lowercase(line.substr(0, end));
    std::erase_if(label, [](char c) { return c == ' ' || c == '"'; });
    if (label == "label" || label == "sentiment") continue;
    const bool is_good = label == "1" || label == "1.0";
    reviews.push_back({is_good ? 1.0F : 0.0F, words_of(text)});
    if (!(is_good || label == "0" || label == "0.0") || reviews.back().words.empty()) {
      refuse("{}: line {} must be 0 or 1, a tab and English words", path, number);
    }
  }
  if (reviews.empty()) refuse("{}: there are no reviews", path);
  return reviews;
}

/// Ids below `vocabulary` for the commonest words.
Ids number_words(const std::vector<Review>& reviews, int64_t vocabulary) {
  std::unordered_map<std::string, int64_t> counts;
  for (const Review& review : reviews) {
    for (const std::string& word : review.words) ++counts[word];
  }
  std::vector<std::pair<int64_t, std::string>> ranked;
  for (const auto& [word, count] : counts) ranked.emplace_back(-count, word);
  std::ranges::sort(ranked);
  Ids ids;
  for (int64_t i = 0; i < std::min(std::ssize(ranked), vocabulary - kFirstWord); ++i) {
    ids[ranked[i].second] = kFirstWord + i;
  }
  return ids;
}

sp::Arrays encode(const std::vector<Review>& reviews, const Ids& ids, int64_t length) {
  sp::Arrays texts;
  std::vector<float> labels;
  for (const Review& review : reviews) {
    std::vector<int64_t> text;
    for (const auto& word : review.words)
      text.push_back(ids.contains(word) ? ids.at(word) : kUnknown);
    texts.emplace_back(text);
    labels.push_back(review.label);
  }
  // Padded in front, so that the last state has just seen the words.
  const sp::data::PadOptions in_front{
      .length = length, .side = sp::data::Side::Left, .value = kPadding};
  return {sp::data::pad(texts, in_front).values, sp::Array(labels)};
}

/// Draws a bar on a terminal, and erases it once it is full.
void show_progress(int64_t done, int64_t total) {
  constexpr int64_t kWidth = 40;
  if (isatty(STDOUT_FILENO) == 0) return;
  fmt::print("\r\x1b[K");
  if (done < total) fmt::print("[{:{}}]", std::string(kWidth * done / total, '#'), kWidth);
  std::fflush(stdout);
}

void train(const std::vector<Review>& known, const std::vector<Review>& unseen,
           const Sizes& sizes) {
  const Ids ids = number_words(known, sizes.at("--vocabulary"));
  const int64_t length = sizes.at("--length");
  const sp::data::Batches training(encode(known, ids, length), sizes.at("--batch"));
  const sp::data::Batches test(encode(unseen, ids, length), sizes.at("--batch"),
                               {.shuffle = false});

  sp::random::seed(0);
  const Classifier model(kFirstWord + std::ssize(ids), sizes.at("--embedding"),
                         sizes.at("--hidden"));
  const sp::optim::Adam optimizer(model.parameters(), {.lr = kLearningRate});

  const auto step = sp::jit([&](const sp::Array& tokens, const sp::Array& labels) {
    return optimizer.minimize(
        [&] { return sp::nn::binary_cross_entropy_with_logits(model(tokens), labels); });
  });
  const auto count_right = sp::jit([&](const sp::Array& tokens, const sp::Array& labels) {
    return sp::sum(sp::equal(model(tokens) > 0, labels > 0));
  });

  for (int64_t epoch = 1; epoch <= sizes.at("--epochs"); ++epoch) {
    model.train();
    const auto start = std::chrono::steady_clock::now();
    double total = 0;
    for (int64_t done = 0; const sp::Arrays& batch : training) {
      total += step(batch[0], batch[1]).item<double>() * batch[1].size().pin();
      show_progress(++done, training.size());
    }
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    model.eval();
    double right = 0;
    for (const sp::Arrays& batch : test) right += count_right(batch[0], batch[1]).item<double>();
    fmt::print("epoch {}: {:.2f} s, loss {:.4f}, test accuracy {:.1f}%\n", epoch, seconds.count(),
               total / known.size(), right / unseen.size() * 100);
    std::fflush(stdout);
  }
  fmt::print("compiles: {} to train, {} to evaluate\n", step.stats().compiles,
             count_right.stats().compiles);
}

}  // namespace

int main(int argc, char** argv) try {
  Sizes sizes{{"--epochs", 8},   {"--vocabulary", 10'000}, {"--embedding", 32},
              {"--hidden", 100}, {"--length", 500},        {"--batch", 256}};
  std::string usage = "usage: imdb TRAIN TEST";
  for (const auto& [flag, value] : sizes) usage += fmt::format(" [{} {}]", flag, value);
  if (argc < 3 || argc % 2 == 0) refuse("{}", usage);
  for (int i = 3; i < argc; i += 2) {
    if (!sizes.contains(argv[i])) refuse("{}", usage);
    const std::string text = argv[i + 1];
    int64_t& size = sizes[argv[i]] = 0;
    const char* end = text.data() + text.size();
    if (std::from_chars(text.data(), end, size).ptr != end || size < 1) {
      refuse("{} must be a positive integer", argv[i]);
    }
  }
  const std::vector<Review> known = read_reviews(argv[1]);
  train(known, read_reviews(argv[2]), sizes);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
