// A file of the cache holds all that its image was made from, then a hash of the image, then the
// image. So one that is damaged, or whose name collides, is only a miss.

#include "backends/cuda/images.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <span>
#include <sstream>
#include <vector>

#include "base/cache_folder.h"
#include "base/fail.h"

namespace steppe::cuda {
namespace {

namespace fs = std::filesystem;

constexpr size_t kDigestLength = 16;

std::string digest(std::string_view bytes) {
  return fmt::format("{:016x}", std::hash<std::string_view>()(bytes));
}

std::optional<fs::path> image_folder() {
  const std::optional<fs::path> folder = cache_folder();
  return folder ? std::optional(*folder / "cuda") : std::nullopt;
}

std::optional<std::string> load(const fs::path& file, std::string_view recipe) {
  std::ostringstream buffer;
  buffer << std::ifstream(file, std::ios::binary).rdbuf();
  const std::string content = std::move(buffer).str();
  if (!content.starts_with(recipe) || content.size() <= recipe.size() + kDigestLength)
    return std::nullopt;
  std::string image = content.substr(recipe.size() + kDigestLength);
  if (content.compare(recipe.size(), kDigestLength, digest(image)) != 0) return std::nullopt;
  return image;
}

void save(const fs::path& file, std::string_view recipe, std::string_view image) {
  save_in_cache(file, fmt::format("{}{}{}", recipe, digest(image), image));
}

std::string compile(const std::string& source, std::span<const char* const> options) {
  const api::Nvrtc& api = nvrtc();
  api::Handle program = nullptr;
  api::Status status =
      api.nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr);
  if (status != 0) fail<DeviceError>("cuda", "NVRTC could not start: error {}", status);
  const auto read = [&](auto* get_size, auto* get) {
    size_t size = 0;
    get_size(program, &size);
    std::string content(size, '\0');
    if (size > 0) get(program, content.data());
    return content;
  };
  status = api.nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  std::string result = status == 0 ? read(api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN)
                                   : read(api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog);
  api.nvrtcDestroyProgram(&program);
  if (status != 0)
    fail<DeviceError>("cuda", "NVRTC could not build a kernel: error {}\n{}", status,
                      result.c_str());
  return result;
}

}  // namespace

std::string image_of(const std::string& source, Gpu& gpu) {
  const std::string target = fmt::format("--gpu-architecture=sm_{}", gpu.architecture);
  // Contracting products and sums would give a value other bits in each kernel that computes it.
  std::vector<const char*> options = {target.c_str(),
                                      "--std=c++17",
                                      "--ftz=true",
                                      "--fmad=false",
                                      "--device-as-default-execution-space",
                                      "--disable-warnings"};
  int major = 0;
  int minor = 0;
  nvrtc().nvrtcVersion(&major, &minor);
  // Leaves out textures and the runtime's declarations, and with them a fifth of the time.
  if (std::pair(major, minor) >= std::pair(12, 4)) options.push_back("--minimal");
  const std::string recipe =
      fmt::format("NVRTC {}.{} {}\n{}", major, minor, fmt::join(options, " "), source);

  std::optional<fs::path> file = image_folder();
  if (file) {
    *file /= digest(recipe);
    if (std::optional<std::string> image = load(*file, recipe)) {
      ++gpu.counters.kernels_from_disk;
      return std::move(*image);
    }
  }
  std::string image = compile(source, options);
  ++gpu.counters.kernels_compiled;
  if (file) save(*file, recipe, image);
  return image;
}

}  // namespace steppe::cuda
