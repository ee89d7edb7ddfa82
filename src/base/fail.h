#pragma once

#include <fmt/format.h>

#include <string_view>
#include <utility>

#include "steppe/base/dtype.h"
#include "steppe/base/error.h"

namespace steppe {

/// For messages about memory.
constexpr double gibibytes(int64_t bytes) { return static_cast<double>(bytes) * 0x1p-30; }

/// Throws `E` with the message `[operation] ...`.
template <class E = ValueError, class... Args>
[[noreturn, gnu::cold]] void fail(std::string_view operation, fmt::format_string<Args...> format,
                                  Args&&... args) {
  throw E(fmt::format("[{}] {}", operation, fmt::format(format, std::forward<Args>(args)...)));
}

}  // namespace steppe

template <>
struct fmt::formatter<steppe::DType> : formatter<string_view> {
  auto format(steppe::DType type, format_context& context) const {
    return formatter<string_view>::format(steppe::name_of(type), context);
  }
};
