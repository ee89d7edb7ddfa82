// What the examples that read a file share.
#pragma once

#include <fmt/format.h>
#include <zlib.h>

#include <cctype>
#include <cerrno>
#include <memory>
#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw std::runtime_error(fmt::format(format, std::forward<Args>(args)...));
}

inline std::string lowercase(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

/// The lines of a plain or gzipped file, with no byte order mark and no LF, CRLF or CR.
inline std::vector<std::string> read_lines(const std::string& path) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) refuse("{}: cannot be read: {}", path, std::generic_category().message(errno));
  std::vector<std::string> lines(1);
  for (int c = 0, previous = 0; (c = gzgetc(file.get())) != -1; previous = c) {
    if (c == 0) refuse("{}: it is UTF-16, or not text; save it as text in UTF-8", path);
    if (c != '\n' && c != '\r') {
      lines.back() += static_cast<char>(c);
    } else if (c == '\r' || previous != '\r') {
      lines.emplace_back();
    }
  }
  int status = Z_OK;
  const char* reason = gzerror(file.get(), &status);
  if (status != Z_OK) refuse("{}; it cannot be read", reason);
  if (lines[0].starts_with("\xEF\xBB\xBF")) lines[0].erase(0, 3);
  return lines;
}
