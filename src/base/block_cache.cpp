#include "base/block_cache.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <new>
#include <utility>

#include "base/fail.h"

namespace steppe {
namespace {

constexpr int64_t kHugePage = 2 << 20;
// What a process that has finished its large work may keep from the rest of the machine.
constexpr int64_t kMostCachedBytes = int64_t{4} << 30;
// A cached block up to two classes larger, a quarter at most, beats faulting in a new one.
constexpr int kLargerClasses = 2;
// A brief use takes any block up to this size, which bounds the memory that it keeps from others.
constexpr int64_t kMostLentBytes = int64_t{64} << 20;

int64_t whole_pages(int64_t bytes) { return round_up(bytes, sysconf(_SC_PAGESIZE)); }

/// Returns null if the system refuses. Only the first `used` bytes are sure to be touched.
void* map_block(int64_t bytes, int64_t used) {
  if constexpr (kExactBlocks) {
    void* data = nullptr;
    return posix_memalign(&data, kAlignment, bytes) == 0 ? data : nullptr;
  }
  // Huge pages fault in several times faster, but need aligned addresses. They stop at the last
  // one that the request fills, so they never add to the resident size.
  const int64_t huge_bytes = used / kHugePage * kHugePage;
  const int64_t length = whole_pages(bytes);
  const int64_t spare = huge_bytes > 0 ? kHugePage : 0;
  void* mapped =
      mmap(nullptr, length + spare, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  if (spare == 0) return mapped;

  const auto skipped = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(mapped) % kHugePage);
  std::byte* data = static_cast<std::byte*>(mapped) + skipped;
  if (skipped > 0) munmap(mapped, skipped);
  munmap(data + length, spare - skipped);
#ifdef MADV_HUGEPAGE
  madvise(data, huge_bytes, MADV_HUGEPAGE);
#endif
  return data;
}

void unmap_block(BlockCache::Block block) {
  if constexpr (kExactBlocks) {
    std::free(block.data);
  } else {
    munmap(block.data, whole_pages(block.bytes));
  }
}

std::string in_gibibytes(int64_t bytes) { return fmt::format("{:.2f} GiB", gibibytes(bytes)); }

int floor_log2(int64_t value) { return 63 - std::countl_zero(static_cast<uint64_t>(value)); }

}  // namespace

BlockCache::BlockCache(int64_t memory_bytes)
    : memory_bytes_(memory_bytes),
      most_cached_(kExactBlocks ? 0 : std::min(memory_bytes / 4, kMostCachedBytes)) {}

BlockCache::~BlockCache() { shrink_to(0); }

int64_t BlockCache::round_to_class(int64_t bytes) {
  return round_up(bytes, (int64_t{1} << floor_log2(bytes)) / kClassesPerDoubling);
}

int BlockCache::class_of(int64_t bytes) {
  const int doubling = floor_log2(bytes);
  const int64_t step = (int64_t{1} << doubling) / kClassesPerDoubling;
  return (doubling - 1) * kClassesPerDoubling + static_cast<int>(bytes / step);
}

BlockCache::Block BlockCache::take(int64_t bytes, Tenure tenure, Clock::time_point now) {
  if (bytes > memory_bytes_ - live_) {
    fail<MemoryError>("allocate", "{} do not fit in memory: this process may use {} and holds {}",
                      in_gibibytes(bytes), in_gibibytes(memory_bytes_), in_gibibytes(live_));
  }
  const Block block = find_or_map(bytes, tenure);
  live_ += block.bytes;
  if (now >= period_end_) {
    earlier_peak_ = std::exchange(peak_, 0);
    period_end_ = now + kPeriod;
  }
  peak_ = std::max(peak_, live_);
  const int64_t peak = std::max(peak_, earlier_peak_);
  // A new block has no pages yet, so the old ones leave before it costs anything.
  shrink_to(std::min(peak + std::max(peak / 4, kLeastSlack), memory_bytes_) - live_);
  return block;
}

BlockCache::Block BlockCache::find_or_map(int64_t bytes, Tenure tenure) {
  const int64_t rounded = kExactBlocks ? bytes : round_to_class(bytes);
  const int first = class_of(rounded);
  const int last =
      std::max(first + kLargerClasses, tenure == Tenure::Brief ? class_of(kMostLentBytes) : 0);
  for (int index = first; index <= last; ++index) {
    // The newest is the likeliest to be in the processor's cache.
    if (Idle* idle = shelves_[index].newest) return unshelve(idle);
  }
  void* data = map_block(rounded, bytes);
  if (data == nullptr) {
    shrink_to(0);
    data = map_block(rounded, bytes);
  }
  if (data == nullptr) {
    fail<MemoryError>("allocate", "the system refused {} to this process, which holds {}",
                      in_gibibytes(bytes), in_gibibytes(live_));
  }
  return {data, rounded};
}

void BlockCache::give_back(Block block) {
  live_ -= block.bytes;
  if (block.bytes > most_cached_) return unmap_block(block);
  shrink_to(most_cached_ - block.bytes);
  Shelf& shelf = shelves_[class_of(block.bytes)];
  Idle* idle = new (block.data) Idle{shelf.newest, nullptr, block.bytes, ++clock_};
  (shelf.newest != nullptr ? shelf.newest->newer : shelf.oldest) = idle;
  shelf.newest = idle;
  cached_ += block.bytes;
}

BlockCache::Block BlockCache::unshelve(Idle* idle) {
  Shelf& shelf = shelves_[class_of(idle->bytes)];
  (idle->older != nullptr ? idle->older->newer : shelf.oldest) = idle->newer;
  (idle->newer != nullptr ? idle->newer->older : shelf.newest) = idle->older;
  cached_ -= idle->bytes;
  return {idle, idle->bytes};
}

void BlockCache::shrink_to(int64_t cached_bytes) {
  while (cached_ > cached_bytes) {
    Idle* oldest = nullptr;
    for (const Shelf& shelf : shelves_) {
      if (shelf.oldest != nullptr && (oldest == nullptr || shelf.oldest->since < oldest->since)) {
        oldest = shelf.oldest;
      }
    }
    if (oldest == nullptr) return;
    unmap_block(unshelve(oldest));
  }
}

}  // namespace steppe
