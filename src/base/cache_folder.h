#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

namespace steppe {

/// Where things that are slow to make are kept between runs. It may not exist yet.
std::optional<std::filesystem::path> cache_folder();

/// Readers see the old file or the new one. A cache that cannot be written is no error.
void save_in_cache(const std::filesystem::path& file, std::string_view content);

}  // namespace steppe
