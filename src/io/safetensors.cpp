#include "steppe/io/safetensors.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/host.h"
#include "io/files.h"
#include "io/header.h"
#include "ops/apply.h"
#include "runtime/placement.h"

namespace steppe {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kIndexSuffix = ".index.json";

fs::path index_of(fs::path checkpoint) { return checkpoint += kIndexSuffix; }
bool is_index(const fs::path& path) { return path.native().ends_with(kIndexSuffix); }

io::WeightMap read_index(const fs::path& index) {
  return io::parse_index(io::MappedFile(index).bytes(), index.native());
}

std::set<std::string> shards_in(const io::WeightMap& places) {
  std::set<std::string> shards;
  for (const auto& place : places) shards.insert(place.second);
  return shards;
}

/// The file or the index that `path` stands for. Where there are both, it is the file.
fs::path locate(fs::path path) {
  std::error_code ignored;
  const bool is_folder = fs::is_directory(path, ignored);
  if (is_folder) path /= "model.safetensors";
  if (io::is_present(path)) return path;
  if (io::is_present(index_of(path))) return index_of(path);
  for (const char* name : {"pytorch_model.bin", "pytorch_model.bin.index.json"}) {
    const fs::path pickle = path.parent_path() / name;
    if (is_folder && io::is_present(pickle)) io::fail_pickle(pickle.native());
  }
  return path;
}

/// Keeps a file mapped for one array. A model that copies its weights and drops them one by one
/// then never holds two sets.
class MappedPart {
 public:
  MappedPart(std::shared_ptr<const io::MappedFile> file, std::string_view bytes)
      : file_(std::move(file)), bytes_(bytes) {}
  ~MappedPart() { file_->evict(bytes_); }
  MappedPart(const MappedPart&) = delete;
  MappedPart& operator=(const MappedPart&) = delete;

 private:
  std::shared_ptr<const io::MappedFile> file_;
  std::string_view bytes_;
};

Array array_of(const io::Entry& entry, std::string_view bytes,
               const std::shared_ptr<const io::MappedFile>& file) {
  auto part = std::make_shared<MappedPart>(file, bytes);
  const Shape shape(entry.shape.begin(), entry.shape.end());
  const int64_t size = size_of(entry.dtype);
  if (entry.dtype == bool_) {
    // The kernels rely on a bool being 0 or 1.
    std::vector<uint8_t> flags(bytes.size());
    std::ranges::transform(bytes, flags.begin(), [](char byte) { return byte != 0; });
    return Array::copy_of(flags.data(), flags.size(), bool_, shape);
  }
  if (bytes.empty() || reinterpret_cast<uintptr_t>(bytes.data()) % size != 0) {
    return Array::copy_of(bytes.data(), bytes.size() / size, entry.dtype, shape);
  }
  auto buffer = std::make_shared<Buffer>(const_cast<char*>(bytes.data()), Buffer::Ownership::Shared,
                                         std::move(part));
  return placed(make_array(std::move(buffer), entry.dtype, Layout::row_major(hints(shape))));
}

NamedArrays load_file(const fs::path& path) {
  const auto file = std::make_shared<const io::MappedFile>(path);
  const io::Header header = io::parse_header(file->bytes(), path.native());
  NamedArrays arrays;
  for (const io::Entry& entry : header.entries) {
    poll_interrupt();
    arrays[entry.name] = array_of(entry, header.data.substr(entry.offset, entry.bytes), file);
  }
  return arrays;
}

NamedArrays load_shards(const fs::path& index) {
  const io::WeightMap places = read_index(index);
  NamedArrays arrays;
  for (const std::string& shard : shards_in(places)) {
    for (auto& [name, array] : load_file(index.parent_path() / shard)) {
      const auto place = places.find(name);
      if (place == places.end() || place->second != shard) {
        fail("load", "'{}' has '{:.200}', which '{}' does not put there", shard, name,
             index.native());
      }
      arrays[name] = std::move(array);
    }
  }
  for (const auto& [name, shard] : places) {
    if (!arrays.contains(name)) {
      fail("load", "'{}' lacks '{:.200}', which '{}' puts there", shard, name, index.native());
    }
  }
  return arrays;
}

int64_t bytes_of(const Array& stored) { return stored.size().hint() * size_of(stored.dtype()); }

void write_arrays(io::NewFile& file, const NamedArrays& arrays, const Metadata& metadata) {
  io::Header header{{}, metadata};
  for (const auto& [name, array] : arrays) {
    const Dims shape = hints(array.shape());
    header.entries.push_back(
        {name, array.dtype(), {shape.begin(), shape.end()}, 0, bytes_of(array)});
  }
  // With the widest types first, every array is aligned.
  std::ranges::stable_sort(header.entries, {},
                           [](const io::Entry& entry) { return -size_of(entry.dtype); });
  int64_t end = 0;
  for (io::Entry& entry : header.entries) entry.offset = std::exchange(end, end + entry.bytes);
  file.write(io::format_header(header));
  for (const io::Entry& entry : header.entries) {
    const Array array = contiguous_on_host(arrays.at(entry.name));
    file.write({reinterpret_cast<const char*>(ArrayData::of(array).view().bytes()),
                static_cast<size_t>(entry.bytes)});
  }
  file.commit();
}

std::vector<NamedArrays> cut_into_shards(const NamedArrays& arrays, int64_t most_bytes) {
  std::vector<NamedArrays> shards(1);
  int64_t filled = 0;
  for (const auto& [name, array] : arrays) {
    const Array stored = concrete(array, "save");
    if (filled > 0 && bytes_of(stored) > most_bytes - filled) {
      shards.emplace_back();
      filled = 0;
    }
    shards.back()[name] = stored;
    filled += bytes_of(stored);
  }
  return shards;
}

/// The files that a checkpoint's index lists, as far as they are named as its shards are.
std::set<std::string> present_shards(const fs::path& path) {
  if (!io::is_present(index_of(path))) return {};
  try {
    std::set<std::string> shards = shards_in(read_index(index_of(path)));
    const std::string prefix = path.stem().native() + "-";
    std::erase_if(shards, [&](const std::string& name) {
      return !name.starts_with(prefix) || name.find("-of-", prefix.size()) == std::string::npos;
    });
    return shards;
  } catch (const ValueError&) {
    return {};  // A broken index is there to be replaced.
  }
}

/// The usual names, or if the checkpoint that is being replaced has any of those, others.
std::vector<std::string> shard_names(const fs::path& path, size_t count,
                                     const std::set<std::string>& taken) {
  std::vector<std::string> names;
  for (std::string mark; names.size() < count;) {
    names.push_back(fmt::format("{}-{:05}-of-{:05}{}{}", path.stem().native(), names.size() + 1,
                                count, mark, path.extension().native()));
    if (taken.contains(names.back())) {
      names.clear();
      mark += ".b";
    }
  }
  return names;
}

void write_shards(const fs::path& path, const std::vector<NamedArrays>& shards,
                  const Metadata& metadata, const std::set<std::string>& taken) {
  const std::vector<std::string> names = shard_names(path, shards.size(), taken);
  io::NewFile index(index_of(path));
  size_t written = 0;
  try {
    io::WeightMap places;
    int64_t total = 0;
    for (; written < shards.size(); ++written) {
      io::NewFile file(path.parent_path() / names[written]);
      write_arrays(file, shards[written], metadata);
      for (const auto& [name, array] : shards[written]) {
        places[name] = names[written];
        total += bytes_of(array);
      }
    }
    index.write(io::format_index(places, total));
  } catch (...) {
    std::error_code ignored;
    for (size_t i = 0; i < written; ++i) fs::remove(path.parent_path() / names[i], ignored);
    throw;
  }
  index.commit();
}

}  // namespace

NamedArrays load(const fs::path& path) {
  const fs::path found = locate(path);
  return is_index(found) ? load_shards(found) : load_file(found);
}

Metadata load_metadata(const fs::path& path) {
  fs::path found = locate(path);
  if (is_index(found)) {
    const io::WeightMap places = read_index(found);
    if (places.empty()) return {};
    found.replace_filename(places.begin()->second);
  }
  return io::parse_header(io::MappedFile(found).bytes(), found.native()).metadata;
}

void save(const fs::path& path, const NamedArrays& arrays, const SaveOptions& options) {
  const int64_t most_bytes = options.max_shard_size.value_or(INT64_MAX);
  if (most_bytes < 1) fail("save", "max_shard_size must be at least 1 byte: {}", most_bytes);
  if (is_index(path)) fail("save", "name the checkpoint, not its index: '{}'", path.native());
  const std::vector<NamedArrays> shards = cut_into_shards(arrays, most_bytes);
  // Shards do not use the file itself, but wait for their turn by it.
  io::NewFile file(path);
  const std::set<std::string> old_shards = present_shards(path);
  // A file hides an index, so in either order one step changes what `load` finds.
  if (shards.size() == 1) {
    write_arrays(file, shards[0], options.metadata);
    io::remove_file(index_of(path));
  } else {
    write_shards(path, shards, options.metadata, old_shards);
    io::remove_file(path);
  }
  for (const std::string& shard : old_shards) io::remove_file(path.parent_path() / shard);
}

}  // namespace steppe
