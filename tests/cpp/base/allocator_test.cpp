#include "base/allocator.h"

#include <gtest/gtest.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <vector>

#include "base/block_cache.h"
#include "steppe/base/error.h"

namespace steppe {
namespace {

constexpr int64_t kMebibyte = 1 << 20;

int64_t page_faults() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_minflt;
}

TEST(Memory, IsAlignedWritableAndCounted) {
  const int64_t before = memory_use().live_bytes;
  for (const int64_t bytes : {0, 1, 100, 65535, 65536, 65537, 3'000'001}) {
    Memory first(bytes);
    const Memory memory = std::move(first);
    ASSERT_NE(memory.data(), nullptr);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(memory.data()) % kAlignment, 0);
    EXPECT_GE(memory.capacity(), bytes);
    std::memset(memory.data(), 1, memory.capacity());
    EXPECT_EQ(memory_use().live_bytes - before,
              bytes < BlockCache::kLeastBytes ? 0 : memory.capacity());
  }
  EXPECT_EQ(memory_use().live_bytes, before);
}

TEST(Memory, RefusesWhatCannotFit) {
  EXPECT_THROW(Memory{INT64_MAX}, MemoryError);
  EXPECT_THROW(Memory{machine().memory_bytes + 1}, MemoryError);
  EXPECT_THROW(Memory{-1}, MemoryError);

  BlockCache cache(10 * kMebibyte);
  const BlockCache::Block held = cache.take(6 * kMebibyte);
  EXPECT_THROW(cache.take(6 * kMebibyte), MemoryError);
  cache.give_back(held);
  cache.give_back(cache.take(6 * kMebibyte));
}

class Recycling : public testing::Test {
 protected:
  void SetUp() override {
    if (kExactBlocks) GTEST_SKIP() << "blocks are not reused under AddressSanitizer";
  }
};

TEST_F(Recycling, ARepeatedStepTakesNoPageFaults) {
  const auto step = [] {
    std::vector<Memory> held;
    for (const int64_t bytes : {130'000'000, 100'000, 960'000, 960'000, 5'000'000}) {
      std::memset(held.emplace_back(bytes).data(), 1, bytes);
    }
  };
  step();
  const int64_t before = page_faults();
  for (int i = 0; i < 5; ++i) step();
  // Even in huge pages, one step on fresh memory would take 65.
  EXPECT_LT(page_faults() - before, 30);
}

TEST_F(Recycling, OnlyABriefUseTakesAMuchLargerBlock) {
  BlockCache cache(int64_t{64} << 30);
  const auto bytes_given = [&](int64_t bytes, Tenure tenure) {
    const BlockCache::Block block = cache.take(bytes, tenure);
    cache.give_back(block);
    return block.bytes;
  };
  bytes_given(128 * kMebibyte, Tenure::Lasting);
  EXPECT_EQ(bytes_given(8 * kMebibyte, Tenure::Brief), 8 * kMebibyte);
  EXPECT_EQ(bytes_given(kMebibyte, Tenure::Brief), 8 * kMebibyte);
  EXPECT_EQ(bytes_given(kMebibyte, Tenure::Lasting), kMebibyte);
}

TEST_F(Recycling, AThousandSizesLevelOffAtTheLargest) {
  BlockCache cache(int64_t{64} << 30);
  std::mt19937 random(0);
  int64_t peak = 0;
  for (int step = 0; step < 1000; ++step) {
    const auto bytes = static_cast<int64_t>(kMebibyte + random() % (50 * kMebibyte));
    const BlockCache::Block blocks[] = {cache.take(bytes), cache.take(bytes / 3)};
    EXPECT_LE(blocks[0].bytes, bytes * 3 / 2);
    peak = std::max(peak, cache.use().live_bytes);
    for (const BlockCache::Block block : blocks) cache.give_back(block);
    ASSERT_LE(cache.use().cached_bytes, peak + std::max(peak / 4, BlockCache::kLeastSlack));
  }
  EXPECT_EQ(cache.use().live_bytes, 0);
}

TEST_F(Recycling, ABurstIsReleasedAfterAWholePeriodWithoutIt) {
  BlockCache cache(int64_t{64} << 30);
  const auto cached_after = [&](int64_t bytes, int periods) {
    const auto now = BlockCache::Clock::time_point() + periods * BlockCache::kPeriod;
    cache.give_back(cache.take(bytes, Tenure::Lasting, now));
    return cache.use().cached_bytes;
  };
  cached_after(128 * kMebibyte, 0);
  // Idleness alone forgets nothing, so a server's next request finds its blocks.
  EXPECT_EQ(cached_after(kMebibyte, 100), 129 * kMebibyte);
  EXPECT_EQ(cached_after(kMebibyte, 101), kMebibyte);
}

TEST_F(Recycling, KeepsAtMostAQuarterOfMemory) {
  BlockCache cache(40 * kMebibyte);
  std::vector<BlockCache::Block> blocks(30);
  for (BlockCache::Block& block : blocks) block = cache.take(kMebibyte);
  for (const BlockCache::Block block : blocks) cache.give_back(block);
  EXPECT_EQ(cache.use().cached_bytes, 10 * kMebibyte);
}

}  // namespace
}  // namespace steppe
