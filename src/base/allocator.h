#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

namespace steppe {

inline constexpr int64_t kAlignment = 64;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

/// Memory that is held briefly may be a much larger block that lies idle, so that a new size need
/// not fault in new pages.
enum class Tenure : uint8_t { Lasting, Brief };

/// Uninitialised host memory, aligned to `kAlignment`. Large blocks are recycled, since fresh pages
/// cost more than most operations on them.
class Memory {
 public:
  Memory() = default;
  /// Throws MemoryError for more than the machine has.
  explicit Memory(int64_t bytes, Tenure tenure = Tenure::Lasting);
  ~Memory();
  Memory(Memory&& other) noexcept { swap(other); }
  Memory& operator=(Memory&& other) noexcept {
    swap(other);
    return *this;
  }

  std::byte* data() const { return data_; }
  /// At least what was asked for.
  int64_t capacity() const { return capacity_; }

 private:
  void swap(Memory& other) {
    std::swap(data_, other.data_);
    std::swap(block_, other.block_);
    std::swap(capacity_, other.capacity_);
  }

  std::byte* data_ = nullptr;
  void* block_ = nullptr;
  int64_t capacity_ = 0;
};

/// Counts large blocks only.
struct MemoryUse {
  int64_t live_bytes;
  int64_t cached_bytes;
};
MemoryUse memory_use();

}  // namespace steppe
