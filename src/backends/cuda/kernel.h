#pragma once

#include <atomic>
#include <bit>
#include <string>

#include "backends/cuda/gpu.h"
#include "steppe/base/dtype.h"
#include "steppe/base/small_vector.h"

namespace steppe::cuda {

/// A kernel's `Args`, word by word.
class Arguments {
 public:
  template <class... Words>
  void add(Words... words) {
    (words_.push_back(word(words)), ...);
  }
  void append(const Arguments& more) { words_.append(more.words_.begin(), more.words_.end()); }
  void skip(size_t words) { words_.resize(words_.size() + words); }
  void* data() { return words_.data(); }

 private:
  static int64_t word(int64_t number) { return number; }
  static int64_t word(const void* pointer) { return std::bit_cast<int64_t>(pointer); }

  SmallVector<int64_t, 128> words_;
};

struct Grid {
  int64_t blocks;
  int threads;
  int64_t splits = 1;
  int64_t shared_bytes = 0;

  /// At least `count` threads, in blocks of up to 256.
  static Grid covering(int64_t count);
};

/// Generated source and, once built, the function on the GPU. Kept for the life of the process.
class Kernel {
 public:
  /// The one kernel with this source, which follows `device/common.cuh` and calls its entry `NAME`.
  static const Kernel& of(std::string_view name, std::string_view source);
  /// Builds all that have been asked for, on all threads.
  static void build_all();

  /// Needs a turn. Builds the kernel if need be, and does nothing for an empty grid.
  void launch(const Grid& grid, Arguments& arguments) const;

  Kernel(std::string name, std::string source)
      : name_(std::move(name)), source_(std::move(source)) {}

 private:
  void build() const;

  std::string name_;
  std::string source_;
  mutable std::atomic<api::Handle> function_ = nullptr;
  mutable int64_t allowed_shared_bytes_ = int64_t{32} << 10;
};

/// In device code: the type in memory, and the type that it is computed in.
std::string_view stored_type(DType dtype);
std::string_view wide_type(DType dtype);

}  // namespace steppe::cuda
