#include "training/format.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <charconv>

#include "base/fail.h"
#include "base/host.h"
#include "ops/apply.h"
#include "runtime/array_data.h"

namespace steppe::training {
namespace {

constexpr const char* kVersionKey = "steppe.checkpoint";
constexpr int kFormatVersion = 1;

/// A chain of XXH3 hashes, each the seed of the next. For every array in the order of their names,
/// it takes a line with the name, type and shape, and then the elements.
int64_t checksum_of(const NamedArrays& arrays) {
  uint64_t hash = 0;
  for (const auto& [name, stored] : arrays) {
    if (name == kChecksumName) continue;
    poll_interrupt();
    const Array array = contiguous_on_host(stored);
    const View view = ArrayData::of(array).view();
    std::string line = fmt::format("{} {}", name, view.dtype);
    for (const int64_t size : view.shape) line += fmt::format(" {}", size);
    const HostUnlocked hashing;
    hash = XXH3_64bits_withSeed(line.data(), line.size(), hash);
    hash = XXH3_64bits_withSeed(view.bytes(), view.size() * size_of(view.dtype), hash);
  }
  return static_cast<int64_t>(hash);
}

void check_version(const std::filesystem::path& path, const Metadata& metadata) {
  const auto found = metadata.find(kVersionKey);
  if (found == metadata.end()) {
    fail("load",
         "'{}' is no training checkpoint, or is damaged; for weights alone, use "
         "load_state_dict",
         path.native());
  }
  if (found->second == fmt::to_string(kFormatVersion)) return;
  int version = 0;
  std::from_chars(found->second.data(), found->second.data() + found->second.size(), version);
  if (version > kFormatVersion) {
    fail("load", "'{}' has format version {}, and this Steppe reads up to {}; upgrade it",
         path.native(), version, kFormatVersion);
  }
  fail("load", "'{}' is damaged: its version is '{:.20}'", path.native(), found->second);
}

NamedArrays encode_options(const optim::Options& options) {
  NamedArrays arrays;
  for (const auto& [name, value] : options) arrays[name] = scalar(value, float64);
  return arrays;
}

optim::Options decode_options(const NamedArrays& arrays) {
  optim::Options options;
  for (const auto& [name, value] : arrays) options[name] = value.item<double>();
  return options;
}

NamedArrays encode_part(const nn::Module& module) { return module.state_dict(); }

void decode_part(const nn::Module& module, const NamedArrays& arrays) {
  module.load_state_dict(arrays);
}

NamedArrays encode_part(const nn::NamedVariables& variables) {
  NamedArrays arrays;
  for (const auto& [name, variable] : variables) arrays[name] = variable.value();
  return arrays;
}

void decode_part(const nn::NamedVariables& variables, const NamedArrays& arrays) {
  nn::load_state_dict(variables, arrays);
}

NamedArrays encode_part(const optim::Optimizer& optimizer) {
  const optim::OptimizerState state = optimizer.state_dict();
  NamedArrays arrays;
  add_section(arrays, "overall", encode_options(state.overall));
  for (size_t g = 0; g < state.groups.size(); ++g) {
    const auto& [options, parameters] = state.groups[g];
    add_section(arrays, fmt::format("{}.options", g), encode_options(options));
    arrays[fmt::format("{}.size", g)] = integer_scalar(std::ssize(parameters), int64);
    for (size_t i = 0; i < parameters.size(); ++i) {
      add_section(arrays, fmt::format("{}.{}", g, i), parameters[i]);
    }
  }
  return arrays;
}

void decode_part(const optim::Optimizer& optimizer, const NamedArrays& arrays) {
  const std::vector<optim::ParamGroup> groups = optimizer.param_groups();
  optim::OptimizerState state;
  state.overall = decode_options(section_of(arrays, "overall"));
  for (size_t g = 0; arrays.contains(fmt::format("{}.size", g)); ++g) {
    auto& [options, parameters] = state.groups.emplace_back();
    if (g >= groups.size()) continue;
    const auto size = required(arrays, fmt::format("{}.size", g), int64, 0).item<int64_t>();
    if (size != std::ssize(groups[g].parameters())) {
      fail("load", "group {} has {} parameters in the optimizer and {} in the file", g,
           groups[g].parameters().size(), size);
    }
    options = decode_options(section_of(arrays, fmt::format("{}.options", g)));
    for (int64_t i = 0; i < size; ++i) {
      parameters.push_back(section_of(arrays, fmt::format("{}.{}", g, i)));
    }
  }
  optimizer.load_state_dict(state);
}

NamedArrays encode_part(const optim::Scheduler& scheduler) {
  const optim::SchedulerState state = scheduler.state_dict();
  return {{"epoch", integer_scalar(state.last_epoch, int64)},
          {"initial_lrs", Array(state.initial_lrs)},
          {"lrs", Array(state.last_lrs)}};
}

void decode_part(const optim::Scheduler& scheduler, const NamedArrays& arrays) {
  optim::SchedulerState state;
  state.last_epoch = required(arrays, "epoch", int64, 0).item<int64_t>();
  state.initial_lrs = required(arrays, "initial_lrs", float64, 1).to_vector<double>();
  state.last_lrs = required(arrays, "lrs", float64, 1).to_vector<double>();
  scheduler.load_state_dict(state);
}

NamedArrays encode_part(const data::Batches& batches) {
  const data::Position at = batches.position();
  return {{"position", Array(std::vector{at.epoch, at.batch, at.example_key, at.batch_key,
                                         at.examples, at.batch_size, at.arrangement})}};
}

void decode_part(const data::Batches& batches, const NamedArrays& arrays) {
  const auto at = required(arrays, "position", int64, 1).to_vector<int64_t>();
  if (at.size() != 7) fail("load", "a position has 7 numbers, not {}", at.size());
  batches.seek({at[0], at[1], at[2], at[3], at[4], at[5], at[6]});
}

}  // namespace

void write_checkpoint(const std::filesystem::path& path, NamedArrays arrays) {
  for (auto& entry : arrays) entry.second = concrete(entry.second, "save");
  const int64_t checksum = checksum_of(arrays);
  arrays[kChecksumName] = integer_scalar(checksum, int64);
  save(path, arrays, {.metadata = {{kVersionKey, fmt::to_string(kFormatVersion)}}});
}

NamedArrays read_checkpoint(const std::filesystem::path& path) {
  check_version(path, load_metadata(path));
  NamedArrays arrays = load(path);
  const auto found = arrays.find(kChecksumName);
  if (found == arrays.end() || found->second.dtype() != int64 || found->second.ndim() != 0 ||
      found->second.item<int64_t>() != checksum_of(arrays)) {
    fail("load", "'{}' is damaged: it does not match its checksum; use an earlier checkpoint",
         path.native());
  }
  return arrays;
}

NamedArrays state_of(const TrainingState::Part& part) {
  return std::visit([](const auto& held) { return encode_part(held); }, part);
}

void restore(const TrainingState::Part& part, const NamedArrays& state) {
  std::visit([&](const auto& held) { decode_part(held, state); }, part);
}

NamedArrays encode_values(const TrainingState::Values& values) {
  NamedArrays arrays;
  for (const auto& [name, value] : values) {
    if (const auto* text = std::get_if<std::string>(&value)) {
      arrays["text." + name] = Array(std::vector<uint8_t>(text->begin(), text->end()));
    } else if (const auto* array = std::get_if<Array>(&value)) {
      arrays["array." + name] = *array;
    } else if (const auto* real = std::get_if<double>(&value)) {
      arrays["number." + name] = scalar(*real, float64);
    } else if (const auto* whole = std::get_if<int64_t>(&value)) {
      arrays["number." + name] = integer_scalar(*whole, int64);
    } else {
      arrays["number." + name] = Array(std::get<bool>(value));
    }
  }
  return arrays;
}

TrainingState::Values decode_values(const NamedArrays& arrays) {
  TrainingState::Values values;
  for (const auto& [name, array] : section_of(arrays, "text")) {
    const auto bytes = array.to_vector<uint8_t>();
    values[name] = std::string(bytes.begin(), bytes.end());
  }
  // A copy, which does not keep the file's space in use after it is replaced.
  for (const auto& [name, array] : section_of(arrays, "array")) values[name] = copy_stored(array);
  for (const auto& [name, array] : section_of(arrays, "number")) {
    if (array.dtype() == bool_) {
      values[name] = array.item<bool>();
    } else if (is_floating(array.dtype())) {
      values[name] = array.item<double>();
    } else {
      values[name] = array.item<int64_t>();
    }
  }
  return values;
}

NamedArrays section_of(const NamedArrays& arrays, const std::string& prefix) {
  const std::string start = prefix + ".";
  NamedArrays section;
  for (auto at = arrays.lower_bound(start); at != arrays.end() && at->first.starts_with(start);
       ++at) {
    section[at->first.substr(start.size())] = at->second;
  }
  return section;
}

void add_section(NamedArrays& arrays, const std::string& prefix, const NamedArrays& section) {
  for (const auto& [name, array] : section) arrays[fmt::format("{}.{}", prefix, name)] = array;
}

Array required(const NamedArrays& arrays, const std::string& name, DType dtype, int ndim) {
  const auto found = arrays.find(name);
  if (found == arrays.end() || found->second.dtype() != dtype || found->second.ndim() != ndim) {
    fail("load", "the file lacks its '{}'", name);
  }
  return found->second;
}

}  // namespace steppe::training
