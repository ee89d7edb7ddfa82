// Contiguous lines are scanned along their length. Otherwise the kernel finds the best row in each
// of some adjacent columns. Those are either lines that lie side by side, short lines that are
// copied so, or a contiguous run of fewer lines, cut into rows.

#include "backends/cpu/argmax.h"

#include <algorithm>
#include <array>

#include "backends/cpu/axes.h"
#include "backends/cpu/ranges.h"
#include "backends/cpu/simd/kernels.h"
#include "backends/cpu/simd/scans.h"
#include "backends/cpu/sort_key.h"
#include "base/host.h"
#include "base/thread_pool.h"

namespace steppe::cpu {
namespace {

/// At least 10 µs of scanning, which is several times the cost of handing a task to another thread.
constexpr int64_t kTaskElements = 1 << 16;
/// About 50 ms of it. Only the caller hears an interrupt, so longer lines stay with it.
constexpr int64_t kMaxLineElements = 1 << 24;
/// Steps along a line between polls: at most about 2 ms.
constexpr int64_t kStepsPerPoll = 1 << 18;
/// Lines up to this length may be transposed.
constexpr int64_t kShortLine = 192;
/// From this length, that costs more than comparing the winners of a contiguous line's lanes.
constexpr int64_t kLeastRowLength = 40;
/// Threads share fewer lines than this by cutting each into pieces, at most `kMaxPieces`.
constexpr int64_t kFewLines = kMaxScanColumns / kScanColumns;
constexpr int64_t kMaxPieces = 32;

template <class T>
class Scanner {
 public:
  Scanner(bool largest, const View& input)
      : largest_(largest),
        flip_(largest ? 0 : ~Key{0}),
        length_(input.shape.back()),
        stride_(input.strides.back()),
        scans_(scan_kernels(input.dtype)),
        move_(move_kernel(input.dtype)) {}

  /// For fewer than `kFewLines` lines that start at adjacent elements, which are fast if they
  /// leave no gaps.
  [[gnu::always_inline]] void interleaved(const T* lines, int64_t count, int64_t* positions) const {
    std::array<Best, kFewLines> bests;
    for (int64_t i = 0; i < count; ++i) bests[i] = {key(lines[i]), 0};
    for_each_stretch([&](Range stretch) {
      const int64_t rows = stretch.size() / kScanColumns;
      // The columns' winners are compared one by one, so a short line gains nothing.
      if (stride_ == count && rows >= 3) {
        std::array<int64_t, kMaxScanColumns> winners;
        const int64_t width = count * kScanColumns;
        scans_.each_column(winners.data(), lines + stretch.begin * count, rows, width, width,
                           largest_);
        for (int64_t i = 0; i < count; ++i) {
          Best best = bests[i];
          for (int64_t j = 0; j < kScanColumns; ++j) {
            const int64_t at = stretch.begin + winners[j * count + i] * kScanColumns + j;
            const Key found = key(lines[at * count + i]);
            best.take_if((found > best.key) | ((found == best.key) & (at < best.position)), found,
                         at);
          }
          bests[i] = best;
        }
        stretch.begin += rows * kScanColumns;
      }
      for (int64_t i = 0; i < count; ++i) {
        Best best = bests[i];
        for (int64_t at = stretch.begin; at < stretch.end; ++at) {
          const Key found = key(lines[at * stride_ + i]);
          best.take_if(found > best.key, found, at);
        }
        bests[i] = best;
      }
    });
    for (int64_t i = 0; i < count; ++i) positions[i] = bests[i].position;
  }

  /// For as many lines as the kernel takes, which start at adjacent elements.
  void side_by_side(const T* lines, int64_t count, int64_t* positions) const {
    for_each_stretch([&](Range stretch) {
      std::array<int64_t, kMaxScanColumns> winners;
      scans_.each_column(winners.data(), lines + stretch.begin * stride_, stretch.size(), count,
                         stride_, largest_);
      for (int64_t j = 0; j < count; ++j) {
        const int64_t at = stretch.begin + winners[j];
        if (stretch.begin == 0 ||
            beats(lines[at * stride_ + j], lines[positions[j] * stride_ + j])) {
          positions[j] = at;
        }
      }
    });
  }

  /// For lines that start `gap` apart.
  void apart(const T* lines, int64_t count, int64_t gap, int64_t* positions) const {
    if (stride_ == 1 && length_ >= kLeastRowLength && length_ <= kStepsPerPoll)
      return scans_.each_row(positions, lines, count, length_, gap, largest_);
    for (int64_t i = transposed(lines, count, gap, positions); i < count; ++i)
      interleaved(lines + i * gap, 1, positions + i);
  }

  /// For short lines that start `gap` apart. Returns how many it did: as many whole groups as fit.
  int64_t transposed(const T* lines, int64_t count, int64_t gap, int64_t* positions) const {
    if (length_ > kShortLine) return 0;
    alignas(64) std::array<T, kShortLine * kScanColumns> copy;
    const int64_t whole = count / kScanColumns * kScanColumns;
    // Transposing takes 16 bytes of each line, so shorter ones run on into those that follow.
    const bool runs_on = stride_ == 1 && gap == length_;
    const int64_t reach = runs_on ? std::max<int64_t>(length_, 16 / sizeof(T)) : length_;
    const int64_t most = std::min(kShortLine / reach * kScanColumns, kMaxScanColumns);
    for (int64_t i = 0; i < whole; i += most) {
      const int64_t width = std::min(most, whole - i);
      const bool has_room = (count - i - width + 1) * length_ >= reach;
      move_(copy.data(), {width, 1}, lines + i * gap, {stride_, gap}, has_room ? reach : length_,
            width);
      scans_.each_column(positions + i, copy.data(), length_, width, width, largest_);
    }
    return whole;
  }

  bool beats(T value, T other) const { return key(value) > key(other); }

 private:
  using Key = decltype(key_of(T{}));

  struct Best {
    Key key;
    int64_t position;

    /// By masks, since a branch here could not be predicted.
    void take_if(bool better, Key found, int64_t at) {
      key = std::max(key, found);
      position ^= (position ^ at) & -int64_t{better};
    }
  };

  Key key(T value) const { return key_of(value) ^ flip_; }

  template <class Visit>
  void for_each_stretch(const Visit& visit) const {
    for (int64_t first = 0; first < length_; first += kStepsPerPoll) {
      if (first > 0) poll_interrupt();
      visit(Range{first, std::min(first + kStepsPerPoll, length_)});
    }
  }

  bool largest_;
  Key flip_;
  int64_t length_;
  int64_t stride_;
  ScanKernels scans_;
  MoveKernel move_;
};

template <class T>
void scan_lines(bool largest, const View& input, int64_t* output) {
  const Scanner<T> scanner(largest, input);
  const Axes outer(input, 0, input.rank() - 1);
  const int64_t length = input.shape.back();
  const int64_t group = outer.stride() == 1 ? kScanColumns : 1;
  const bool is_dense = group > 1 && outer.is_one_run() && input.strides.back() == outer.count();
  if (is_dense && outer.count() < kFewLines && outer.count() % group != 0 && length > kShortLine)
    return scanner.interleaved(input.data<T>(), outer.count(), output);
  const Pieces lines(outer.count(), round_up(kTaskElements / length + 1, group));
  const int workers = length <= kMaxLineElements / group ? available_threads() : 1;

  parallel_for(lines.count(), workers, [&](int64_t task, int /*worker*/) {
    const Range mine = lines[task];
    for (int64_t i = mine.begin; i < mine.end;) {
      const auto [offset, count] = outer.run(i, mine.end);
      const T* const first = input.data<T>() + offset;
      int64_t* const positions = output + i;
      int64_t j = 0;
      while (group > 1 && j + group <= count) {
        const int64_t width = std::min((count - j) / group * group, kMaxScanColumns);
        scanner.side_by_side(first + j, width, positions + j);
        j += width;
      }
      if (group == 1) {
        scanner.apart(first, count, outer.stride(), positions);
      } else if (const int64_t rest = count - j, back = group - rest; rest > 0) {
        // If the run reaches far enough back, some lines before the rest make up a whole group.
        if (i + j >= back && outer.run(i + j - back, i + count).count == group) {
          std::array<int64_t, kScanColumns> found;
          scanner.side_by_side(first + j - back, group, found.data());
          std::copy_n(found.begin() + back, rest, positions + j);
        } else {
          scanner.interleaved(first + j, rest, positions + j);
        }
      }
      i += count;
    }
  });
}

template <class T>
void argmax_as(bool largest, const View& input, const View& output) {
  const int64_t count = output.size();
  const int64_t wanted = std::min(input.size() / (2 * kTaskElements), kMaxPieces);
  auto* const positions = output.data<int64_t>();
  if (count >= kFewLines || wanted < 2) return scan_lines<T>(largest, input, positions);

  const EvenPieces pieces(input.shape.back(), kScanColumns, wanted);
  const int64_t stride = input.strides.back();
  std::array<std::array<int64_t, kFewLines>, kMaxPieces> found;
  const int workers = input.size() / wanted <= kMaxLineElements ? available_threads() : 1;
  parallel_for(pieces.count(), workers, [&](int64_t piece, int /*worker*/) {
    Dims shape(input.shape.begin(), input.shape.end());
    shape.back() = pieces[piece].size();
    const int64_t offset = input.offset + pieces[piece].begin * stride;
    scan_lines<T>(largest, {input.base, offset, input.dtype, shape, input.strides},
                  found[piece].data());
  });
  const Scanner<T> scanner(largest, input);
  const Axes outer(input, 0, input.rank() - 1);
  for (int64_t i = 0; i < count; ++i) {
    const T* const line = input.data<T>() + outer.offset(i);
    positions[i] = found[0][i];
    for (int64_t piece = 1; piece < pieces.count(); ++piece) {
      const int64_t at = pieces[piece].begin + found[piece][i];
      if (scanner.beats(line[at * stride], line[positions[i] * stride])) positions[i] = at;
    }
  }
}

}  // namespace

void argmax(bool largest, const View& input, const View& output) {
  if (input.dtype == float32) return argmax_as<float>(largest, input, output);
  if (input.dtype == float64) return argmax_as<double>(largest, input, output);
  if (input.dtype == int64) return argmax_as<int64_t>(largest, input, output);
  if (input.dtype == int32) return argmax_as<int32_t>(largest, input, output);
  if (input.dtype == uint32) return argmax_as<uint32_t>(largest, input, output);
  argmax_as<uint8_t>(largest, input, output);
}

}  // namespace steppe::cpu
