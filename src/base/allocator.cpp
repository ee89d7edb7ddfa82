#include "base/allocator.h"

#include <cstdlib>

#include "base/block_cache.h"
#include "base/events.h"
#include "base/fail.h"
#include "base/process_wide.h"

namespace steppe {
namespace {

bool is_large(int64_t bytes) { return bytes >= BlockCache::kLeastBytes; }

void* allocate_small(int64_t bytes) {
  if constexpr (kExactBlocks) {
    void* block = nullptr;
    return posix_memalign(&block, kAlignment, bytes) == 0 ? block : nullptr;
  }
  // Aligning by hand is several times faster than `aligned_alloc`, which skips the thread's cache.
  return std::malloc(bytes + kAlignment);
}

}  // namespace

Memory::Memory(int64_t bytes, Tenure tenure) : capacity_(bytes) {
  if (is_large(bytes)) {
    const BlockCache::Block block = ProcessWide<BlockCache>()->take(bytes, tenure);
    block_ = block.data;
    capacity_ = block.bytes;
    if (events::Sink* sink = events::sink())
      sink->allocated(block_, tenure == Tenure::Brief ? bytes : capacity_);
  } else {
    block_ = bytes >= 0 ? allocate_small(bytes) : nullptr;
    if (block_ == nullptr) fail<MemoryError>("allocate", "cannot allocate {} bytes", bytes);
  }
  data_ = static_cast<std::byte*>(block_) + -reinterpret_cast<uintptr_t>(block_) % kAlignment;
}

Memory::~Memory() {
  if (is_large(capacity_)) {
    if (events::Sink* sink = events::sink()) sink->freed(block_);
    ProcessWide<BlockCache>()->give_back({block_, capacity_});
  } else if (block_ != nullptr) {
    std::free(block_);
  }
}

MemoryUse memory_use() { return ProcessWide<BlockCache>()->use(); }

}  // namespace steppe
