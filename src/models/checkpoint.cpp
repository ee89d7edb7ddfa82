#include "models/checkpoint.h"

#include <algorithm>

#include "base/fail.h"
#include "io/files.h"
#include "ops/apply.h"
#include "ops/arguments.h"
#include "shape/format.h"
#include "steppe/io/safetensors.h"
#include "steppe/ops/elementwise.h"

namespace steppe::models {
namespace {

constexpr std::string_view kLoad = "from_pretrained";

bool has_task(Head head) { return head != Head::None && head != Head::Pooler; }

std::vector<std::pair<std::string, Shape>> weights_of(const LayerSpec& layer) {
  if (layer.kind == LayerSpec::Kind::Dropout) return {};
  std::vector weights{std::pair(layer.name + ".weight", layer.shape)};
  if (layer.has_bias()) weights.emplace_back(layer.name + ".bias", Shape{layer.shape[0]});
  return weights;
}

/// The name that a stored weight has in a model with this head.
std::string renamed(std::string name, Family family, Head head) {
  // The first checkpoints have TensorFlow's names.
  if (name.ends_with("LayerNorm.gamma")) name.replace(name.rfind('.'), name.npos, ".weight");
  if (name.ends_with("LayerNorm.beta")) name.replace(name.rfind('.'), name.npos, ".bias");
  const std::string prefix = fmt::format("{}.", name_of(family));
  if (!has_task(head)) return name.starts_with(prefix) ? name.substr(prefix.size()) : name;
  for (const char* part : {"embeddings.", "encoder.", "transformer.", "pooler."}) {
    if (name.starts_with(part)) return prefix + name;
  }
  return name;
}

/// Whether the layer's weights are there. Throws unless they are, or it may get new ones.
bool is_stored(std::string_view operation, const LayerSpec& layer, const nn::StateDict& stored,
               bool may_be_missing, bool may_be_misshapen, const std::filesystem::path& folder) {
  const auto weights = weights_of(layer);
  const auto absent = [&](const auto& weight) { return !stored.contains(weight.first); };
  if (may_be_missing && !weights.empty() && std::ranges::all_of(weights, absent)) return false;
  for (const auto& [name, shape] : weights) {
    const auto found = stored.find(name);
    if (found == stored.end()) {
      fail(operation, "the weight '{}' is missing, for '{}'", name, folder.native());
    }
    const Array& weight = found->second;
    if (!is_floating(weight.dtype())) {
      fail(operation, "the weight '{}' must be floating: {}, for '{}'", name, weight.dtype(),
           folder.native());
    }
    if (weight.shape() == shape) continue;
    if (may_be_misshapen) return false;
    const bool is_head = layer.in_head && operation == kLoad;
    fail(operation, "the weight '{}' has shape {} and the configuration needs {}, for '{}'{}", name,
         weight.shape(), shape, folder.native(),
         is_head ? "; for a new head, set ignore_mismatched_sizes" : "");
  }
  return true;
}

}  // namespace

nn::StateDict random_weights(const BertConfig& config, Head head) {
  nn::StateDict weights;
  for (const LayerSpec& layer : layers_of(config, head))
    initialise(config, layer, float32, weights);
  return weights;
}

Pretrained read_weights(const std::filesystem::path& folder, const BertConfig& config, Head head,
                        NewHead new_head, DType dtype) {
  check_floating(kLoad, dtype);
  const Eagerly eagerly;
  const std::vector<LayerSpec> layers = layers_of(config, head);
  Pretrained result;
  for (auto& [name, weight] : load(folder)) {
    const std::string own = renamed(name, config.family, head);
    if (!result.unused.emplace(own, std::move(weight)).second) {
      fail(kLoad, "two weights stand for '{}', in '{}'", own, folder.native());
    }
  }

  // A checkpoint that says it has this head, and does not, is damaged.
  const bool claims_head =
      has_task(head) &&
      std::ranges::count(config.architectures, architecture_of(config.family, head)) > 0;
  std::vector<bool> stored;
  for (const LayerSpec& layer : layers) {
    stored.push_back(is_stored(kLoad, layer, result.unused,
                               layer.in_head && new_head != NewHead::Never && !claims_head,
                               layer.in_head && new_head == NewHead::IfMissingOrMisshapen, folder));
  }
  for (size_t i = 0; i < layers.size(); ++i) {
    for (const auto& [name, shape] : weights_of(layers[i])) {
      // Each mapped array is dropped as soon as a variable has copied it.
      if (stored[i]) result.weights[name] = Variable(astype(result.unused[name], dtype)).value();
      result.unused.erase(name);
    }
    if (stored[i]) continue;
    initialise(config, layers[i], dtype, result.weights);
    result.new_layers.push_back(layers[i].name);
  }
  return result;
}

void write_model(const std::filesystem::path& folder, std::string_view config_json, Head head,
                 const nn::StateDict& weights) {
  for (const LayerSpec& layer : layers_of(BertConfig::from_json(config_json), head)) {
    is_stored("save_pretrained", layer, weights, false, false, folder);
  }
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) io::fail_file("save_pretrained", folder, error.value());
  io::NewFile config(folder / "config.json");
  config.write(config_json);
  save(folder / "model.safetensors", weights, {.metadata = {{"format", "pt"}}});
  config.commit();
}

}  // namespace steppe::models
