#include "base/cache_folder.h"

#include <fmt/format.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <fstream>

namespace steppe {

std::optional<std::filesystem::path> cache_folder() {
  const auto setting = [](const char* name) -> std::optional<std::filesystem::path> {
    const char* value = std::getenv(name);
    if (value == nullptr || *value == '\0') return std::nullopt;
    return value;
  };
  if (auto folder = setting("STEPPE_CACHE_DIR")) return folder;
  if (const auto folder = setting("XDG_CACHE_HOME")) return *folder / "steppe";
  if (const auto home = setting("HOME")) return *home / ".cache" / "steppe";
  return std::nullopt;
}

void save_in_cache(const std::filesystem::path& file, std::string_view content) {
  static std::atomic<int> drafts = 0;
  std::error_code ignored;
  std::filesystem::create_directories(file.parent_path(), ignored);
  const std::filesystem::path draft = fmt::format("{}.{}.{}", file.string(), getpid(), ++drafts);
  std::ofstream(draft, std::ios::binary) << content;
  std::filesystem::rename(draft, file, ignored);
  std::filesystem::remove(draft, ignored);
}

}  // namespace steppe
