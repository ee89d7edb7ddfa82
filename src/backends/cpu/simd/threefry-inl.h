// Threefry-2x32-20, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).
#if defined(STEPPE_THREEFRY_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef STEPPE_THREEFRY_INL_H
#undef STEPPE_THREEFRY_INL_H
#else
#define STEPPE_THREEFRY_INL_H
#endif

#include <algorithm>
#include <bit>
#include <cstring>

#include "backends/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace steppe::cpu::HWY_NAMESPACE::threefry {

using D = ScalableTag<uint32_t>;

/// Each round waits for the one before, so it takes several independent vectors to fill the units.
inline constexpr size_t kVectors = 4;
inline constexpr size_t kBatch = kVectors * kLanes<D>;

/// The high and the low halves of a batch of int64s.
struct Words {
  // NOLINTNEXTLINE(modernize-use-equals-default): an implicit one would lack NEON's attributes.
  HWY_INLINE Words() {}

  Vec<D> first[kVectors];
  Vec<D> second[kVectors];
};

static_assert(std::endian::native == std::endian::little);

HWY_INLINE Words load_words(const int64_t* from) {
  Words words;
#pragma GCC unroll 4
  for (size_t v = 0; v < kVectors; ++v) {
    const auto* halves = reinterpret_cast<const uint32_t*>(from + v * kLanes<D>);
    LoadInterleaved2(D(), halves, words.second[v], words.first[v]);
  }
  return words;
}

template <int kRotation>
HWY_INLINE void mix(Words& x) {
#pragma GCC unroll 4
  for (size_t v = 0; v < kVectors; ++v) {
    x.first[v] = Add(x.first[v], x.second[v]);
    x.second[v] = Xor(hn::RotateRight<32 - kRotation>(x.second[v]), x.first[v]);
  }
}

HWY_INLINE void inject(Words& x, const Vec<D>* first, const Vec<D>* second, uint32_t number) {
#pragma GCC unroll 4
  for (size_t v = 0; v < kVectors; ++v) {
    x.first[v] = Add(x.first[v], first[v]);
    x.second[v] = Add(x.second[v], Add(second[v], Set(D(), number)));
  }
}

inline HWY_NOINLINE void encrypt_batch(int64_t* out, const int64_t* keys, const int64_t* counters) {
  const Words key = load_words(keys);
  Vec<D> parity[kVectors];
#pragma GCC unroll 4
  for (size_t v = 0; v < kVectors; ++v) {
    parity[v] = Xor(Xor(key.first[v], key.second[v]), Set(D(), 0x1BD11BDA));
  }
  const Vec<D>* const schedule[] = {key.first, key.second, parity};

  Words x = load_words(counters);
  inject(x, schedule[0], schedule[1], 0);
#pragma GCC unroll 5
  for (uint32_t group = 1; group <= 5; ++group) {
    if (group % 2 == 1) {
      mix<13>(x), mix<15>(x), mix<26>(x), mix<6>(x);
    } else {
      mix<17>(x), mix<29>(x), mix<16>(x), mix<24>(x);
    }
    inject(x, schedule[group % 3], schedule[(group + 1) % 3], group);
  }
#pragma GCC unroll 4
  for (size_t v = 0; v < kVectors; ++v) {
    auto* halves = reinterpret_cast<uint32_t*>(out + v * kLanes<D>);
    StoreInterleaved2(x.second[v], x.first[v], D(), halves);
  }
}

/// Presents an operand in whole batches.
class Batches {
 public:
  Batches(const void* data, bool uniform)
      : data_(static_cast<const int64_t*>(data)), uniform_(uniform) {
    std::fill_n(padded_, kBatch, *data_);
  }

  const int64_t* at(size_t index, size_t count) {
    if (uniform_) return padded_;
    if (count == kBatch) return data_ + index;
    std::copy_n(data_ + index, count, padded_);
    return padded_;
  }

 private:
  HWY_ALIGN int64_t padded_[kBatch];
  const int64_t* data_;
  bool uniform_;
};

inline void kernel(void* out, const void* a, const void* b, const void* /*c*/, size_t count,
                   unsigned uniform) {
  Batches keys(a, (uniform & 1) != 0);
  Batches counters(b, (uniform & 2) != 0);
  auto* const results = static_cast<int64_t*>(out);
  size_t i = 0;
  for (; i + kBatch <= count; i += kBatch) {
    encrypt_batch(results + i, keys.at(i, kBatch), counters.at(i, kBatch));
  }
  if (const size_t rest = count - i; rest != 0) {
    int64_t last[kBatch];
    encrypt_batch(last, keys.at(i, rest), counters.at(i, rest));
    std::copy_n(last, rest, results + i);
  }
}

}  // namespace steppe::cpu::HWY_NAMESPACE::threefry
HWY_AFTER_NAMESPACE();

#endif
