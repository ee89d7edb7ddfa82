// Answers questions with no Python, from the model and the token ids that `qa.py --export FOLDER`
// saves. Each line of the output is the answer to one.

#include <fmt/format.h>
#include <steppe/models/bert.h>
#include <steppe/transforms/jit.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "text_file.h"

namespace sp = steppe;
using Json = nlohmann::json;

namespace {

constexpr size_t kLongestAnswer = 30;

/// Part of a context, counted in characters.
struct Span {
  float score = -INFINITY;
  size_t start = 0;
  size_t end = 0;
};

sp::Array as_batch(const Json& ids) {
  const auto is_id = [](const Json& id) { return id.is_number_integer(); };
  if (!std::all_of(ids.begin(), ids.end(), is_id)) refuse("ids must be integers");
  return {ids.get<std::vector<int64_t>>(), {1, ids.size()}};
}

/// Replaces `best` if the window has a better answer. Only the context's tokens have offsets.
void search(const sp::Compiled& model, const Json& window, Span& best) {
  const sp::Arrays logits =
      model({as_batch(window.at("input_ids")), as_batch(window.at("token_type_ids"))});
  const std::vector<float> starts = logits[0].to_vector<float>();
  const std::vector<float> ends = logits[1].to_vector<float>();
  const Json& offsets = window.at("offsets");
  for (size_t first = 0; first < starts.size(); ++first) {
    const size_t limit = std::min(first + kLongestAnswer, ends.size());
    for (size_t last = first; last < limit && !offsets.at(last).is_null(); ++last) {
      if (const float score = starts[first] + ends[last]; score > best.score) {
        best = {score, offsets.at(first).at(0), offsets.at(last).at(1)};
      }
    }
  }
}

std::string text_of(const std::string& utf8, const Span& span) {
  std::string text;
  size_t characters = 0;
  for (const char byte : utf8) {
    if ((byte & 0xC0) != 0x80) ++characters;
    if (characters > span.start && characters <= span.end) text += byte;
  }
  return text;
}

void answer(const sp::Compiled& model, const Json& question) {
  Span best;
  for (const Json& window : question.at("windows")) search(model, window, best);
  if (std::isinf(best.score)) refuse("no token has offsets");
  fmt::print("{{\"id\": {}, \"answer\": {}, \"start\": {}, \"score\": {:.3f}}}\n",
             question.at("id").dump(), Json(text_of(question.at("context"), best)).dump(),
             best.start, best.score);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2 && argc != 3) refuse("usage: qa FOLDER [WINDOWS.jsonl]");
  const std::filesystem::path folder = argv[1];
  const auto bert = sp::models::BertForQuestionAnswering::from_pretrained(folder);
  const sp::Compiled model = sp::jit([&](const sp::Arrays& in) {
    const auto output = bert({.input_ids = in[0], .token_type_ids = in[1]});
    return sp::Arrays{output.start_logits, output.end_logits};
  });

  const std::string name = argc == 3 ? argv[2] : folder / "windows.jsonl";
  for (int64_t number = 0; const std::string& line : read_lines(name)) {
    ++number;
    if (line.find_first_not_of(" \t") == std::string::npos) continue;
    try {
      answer(model, Json::parse(line));
    } catch (const std::exception& error) {
      refuse("{}: line {}: {}", name, number, error.what());
    }
  }
  fmt::print(stderr, "compiles: {}\n", model.stats().compiles);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
