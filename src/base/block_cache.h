#pragma once

#include <array>
#include <chrono>
#include <cstdint>

#include "base/allocator.h"
#include "base/machine.h"

namespace steppe {

/// Under AddressSanitizer each block is a heap allocation of the exact size and none is reused, so
/// that overruns and stale pointers are caught.
#if defined(__SANITIZE_ADDRESS__)
inline constexpr bool kExactBlocks = true;
#elif defined(__has_feature)
inline constexpr bool kExactBlocks = __has_feature(address_sanitizer);
#else
inline constexpr bool kExactBlocks = false;
#endif

/// Maps large blocks and keeps freed ones for reuse. Not thread-safe.
///
/// Live and cached bytes together stay within a quarter (or `kLeastSlack`) above the most that were
/// lately live, so a stream of different sizes levels off at the largest, and a rare burst is not
/// paid for ever after. The longest unused go first.
class BlockCache {
 public:
  /// Below glibc's 128 KiB, from which `malloc` maps and unmaps on every call.
  static constexpr int64_t kLeastBytes = 64 << 10;
  /// Lets a small program keep all its sizes, at a quarter of the footprint of importing NumPy.
  static constexpr int64_t kLeastSlack = 8 << 20;
  /// A peak counts for the rest of its period and for the next. Faulting its pages in again takes
  /// a small part of one.
  static constexpr std::chrono::seconds kPeriod{60};

  using Clock = std::chrono::steady_clock;
  struct Block {
    void* data;
    int64_t bytes;
  };

  explicit BlockCache(int64_t memory_bytes = machine().memory_bytes);
  ~BlockCache();
  BlockCache(const BlockCache&) = delete;
  BlockCache& operator=(const BlockCache&) = delete;

  /// A block of at least `bytes`, which is at least `kLeastBytes`. Throws MemoryError.
  Block take(int64_t bytes, Tenure tenure = Tenure::Lasting, Clock::time_point now = Clock::now());
  void give_back(Block block);

  MemoryUse use() const { return {live_, cached_}; }

 private:
  /// Written at the start of a cached block, so that freeing allocates nothing.
  struct Idle {
    Idle* older;
    Idle* newer;
    int64_t bytes;
    uint64_t since;
  };
  struct Shelf {
    Idle* oldest = nullptr;
    Idle* newest = nullptr;
  };

  /// Rounding up to a class wastes at most an eighth, in pages that are never touched.
  static constexpr int kClassesPerDoubling = 8;
  static int class_of(int64_t bytes);
  static int64_t round_to_class(int64_t bytes);

  Block find_or_map(int64_t bytes, Tenure tenure);
  Block unshelve(Idle* idle);
  void shrink_to(int64_t cached_bytes);

  const int64_t memory_bytes_;
  const int64_t most_cached_;
  int64_t live_ = 0;
  Clock::time_point period_end_;
  int64_t peak_ = 0;
  int64_t earlier_peak_ = 0;
  int64_t cached_ = 0;
  uint64_t clock_ = 0;
  std::array<Shelf, size_t{64} * kClassesPerDoubling> shelves_;
};

}  // namespace steppe
