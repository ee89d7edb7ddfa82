// Convolution and max pooling. A convolution's windows are unfolded a bounded chunk at a time, and
// each chunk is one batch of products for cuBLASLt.

#include <cuda_device_text.h>

#include <algorithm>
#include <array>

#include "backends/cuda/gemm.h"
#include "backends/cuda/primitives.h"
#include "base/allocator.h"
#include "base/fail.h"
#include "ir/sweep.h"
#include "runtime/layout.h"

namespace steppe::cuda {
namespace {

/// The most elements in a chunk's windows or results: enough to fill a GPU many times over.
constexpr int64_t kChunkElements = int64_t{1} << 24;
/// Terms are cut no finer than this, since each cut is another pass over the results.
constexpr int64_t kMinChunkTerms = 4096;
/// Tensor cores need the sides of a matrix to be multiples of this.
constexpr int64_t kSideUnit = 8;
/// With so few channels in a group, an unfolded window would be used too seldom to repay its copy.
constexpr int64_t kMaxDirectChannels = 4;
/// One thread sums no more terms than this.
constexpr int64_t kMaxDirectTerms = 512;

const Kernel& window_kernel(const char* name, const char* source, const std::string& types) {
  return instantiate(name, source, types + text::windows);
}

const Kernel& unfold_kernel(DType from, DType to) {
  return window_kernel(
      "unfold", text::unfold,
      fmt::format("using Element = {}; using Unfolded = {};", stored_type(from), stored_type(to)));
}

const Kernel& place_kernel(DType dtype) {
  return window_kernel("place", text::place,
                       fmt::format("using Element = {};", stored_type(dtype)));
}

const Kernel& direct_kernel(Views inputs, DType result) {
  return window_kernel(
      "convolve", text::convolve,
      fmt::format("using Element = {}; using Weight = {}; using Total = {};",
                  stored_type(inputs[0].dtype), stored_type(inputs[1].dtype), stored_type(result)));
}

const Kernel& max_pool_kernel(DType dtype) {
  return window_kernel("max_pool", text::max_pool,
                       fmt::format("using Element = {};", stored_type(dtype)));
}

const Kernel& spread_kernel(DType dtype) {
  return window_kernel("spread", text::spread,
                       fmt::format("using Element = {};", stored_type(dtype)));
}

// These write the structures of `device/windows.cuh`.

void add_view(Arguments& arguments, const View& view) {
  arguments.add(view.bytes());
  for (const int64_t stride : view.strides) arguments.add(stride);
}

/// The shapes count only by their last two sizes.
Arguments sweeps(DimSpan params, DimSpan input, DimSpan results, DimSpan taps) {
  Arguments arguments;
  for (size_t axis = 0; axis < 2; ++axis) {
    const auto [stride, dilation, spacing, padding] = Sweep::of(params, axis);
    arguments.add(stride, dilation, spacing, padding);
    arguments.add(input.last(2)[axis], results.last(2)[axis], taps.last(2)[axis]);
  }
  return arguments;
}

struct Chunk {
  /// Up to `most` of the positions from `first` to `end`.
  Chunk(int64_t first, int64_t most, int64_t end)
      : first(first), count(std::min(most, end - first)), room(round_up(count, kSideUnit)) {}

  int64_t first;
  int64_t count;
  int64_t room;
};

template <class... Chunks>
void add_chunks(Arguments& arguments, const Chunks&... chunks) {
  (arguments.add(chunks.first, chunks.count, chunks.room), ...);
}

/// The windows of a view whose axes are (n, groups, c, y, x).
struct Windows {
  View view;
  Arguments sweeps;
  bool is_along_terms;

  /// Returns them as the right operand of a product.
  Gemm::Operand unfold(const Chunk& groups, const Chunk& positions, const Chunk& terms, DType dtype,
                       std::byte* matrices) const {
    Arguments arguments;
    add_view(arguments, view);
    arguments.append(sweeps);
    add_chunks(arguments, groups, positions, terms);
    arguments.add(is_along_terms, matrices);
    const int64_t each = positions.room * terms.room;
    unfold_kernel(view.dtype, dtype).launch(Grid::covering(groups.count * each), arguments);
    return {is_along_terms, is_along_terms ? terms.room : positions.room, each};
  }
};

void convolve_directly(DimSpan params, Views inputs, const View& result) {
  Arguments arguments;
  for (const View& view : {inputs[0], inputs[1], result}) add_view(arguments, view);
  arguments.append(sweeps(params, inputs[0].shape, result.shape, inputs[1].shape));
  arguments.add(result.shape[0], result.shape[1], result.shape[2], inputs[1].shape[2]);
  direct_kernel(inputs, result.dtype).launch(Grid::covering(result.size()), arguments);
}

void convolve_by_products(DimSpan params, Views inputs, const View& result) {
  const View& filters = inputs[1];
  const Windows right{inputs[0], sweeps(params, inputs[0].shape, result.shape, filters.shape),
                      filters.shape[4] > result.shape[4]};
  // The filters of a channel are an image of one window.
  Dims strides(filters.strides.begin(), filters.strides.end());
  std::swap(strides[0], strides[1]);
  Dims in_place;
  for (int axis = 0; axis < 2; ++axis) Sweep().append_to(in_place);
  const Windows left{{filters.base, filters.offset, filters.dtype, {}, strides},
                     sweeps(in_place, filters.shape, Dims(2, 1), filters.shape),
                     true};

  const int64_t all_groups = filters.shape[0];
  const int64_t all_terms = element_count(filters.shape.last(3));
  const int64_t all_positions = result.shape[0] * element_count(result.shape.last(2));
  const Chunk channels(0, filters.shape[1], filters.shape[1]);
  const auto fitting = [](int64_t each, int64_t least, int64_t all) {
    return Chunk(0, std::max(kChunkElements / each / least, int64_t{1}) * least, all);
  };
  const int64_t least_side = std::max(channels.room, std::min(all_terms, kMinChunkTerms));
  const Chunk most_groups = fitting(least_side * kSideUnit * kSideUnit, 1, all_groups);
  const int64_t widest = std::max(channels.room, round_up(all_positions, kSideUnit));
  const Chunk most_terms = fitting(most_groups.count * widest, kMinChunkTerms, all_terms);
  const Chunk most_positions = fitting(most_groups.count * std::max(channels.room, most_terms.room),
                                       kSideUnit, all_positions);

  start_gemm();
  const DType dtype = operand_type(inputs, result.dtype);
  const auto carve = [&](Carver& carver) {
    const auto take = [&](const Chunk& rows, const Chunk& columns, DType type) {
      return carver.take(byte_count(Dims{most_groups.count, rows.room, columns.room}, type));
    };
    return std::array{take(channels, most_terms, dtype), take(most_terms, most_positions, dtype),
                      take(channels, most_positions, result.dtype)};
  };
  Carver measure;
  carve(measure);
  Carver scratch(Gpu::get().scratch(measure.used()));
  const auto [lefts, rights, products] = carve(scratch);

  for (int64_t group = 0; group < all_groups; group += most_groups.count) {
    const Chunk groups(group, most_groups.count, all_groups);
    for (int64_t term = 0; term < all_terms; term += most_terms.count) {
      const Chunk terms(term, most_terms.count, all_terms);
      Gemm::Operand weights = left.unfold(groups, channels, terms, dtype, lefts);
      weights.transposed = false;
      for (int64_t position = 0; position < all_positions; position += most_positions.count) {
        const Chunk positions(position, most_positions.count, all_positions);
        const Gemm gemm{dtype,          result.dtype,
                        groups.count,   channels.room,
                        positions.room, terms.room,
                        weights,        right.unfold(groups, positions, terms, dtype, rights)};
        if (!run_gemm(gemm, lefts, rights, nullptr, products)) {
          fail<DeviceError>("convolve",
                            "cuBLASLt has no kernel for {} {} products of ({}, {}) and ({}, {})",
                            gemm.batch, dtype, gemm.m, gemm.k, gemm.k, gemm.n);
        }
        Arguments arguments;
        add_view(arguments, result);
        arguments.add(result.shape[3], result.shape[4]);
        add_chunks(arguments, groups, channels, positions);
        arguments.add(term > 0, products);
        place_kernel(result.dtype)
            .launch(Grid::covering(groups.count * channels.count * positions.count), arguments);
      }
    }
  }
}

}  // namespace

void prepare_convolve(Views inputs, const View& output) {
  for (const View& input : inputs) unfold_kernel(input.dtype, operand_type(inputs, output.dtype));
  place_kernel(output.dtype);
  direct_kernel(inputs, output.dtype);
}

void convolve(DimSpan params, Views inputs, const View& output) {
  if (output.size() == 0) return;
  Layout layout = Layout::row_major({output.shape.begin(), output.shape.end()});
  if (params[kAfterSweeps] != 0) {
    for (Dims* numbers : {&layout.shape, &layout.strides}) {
      std::rotate(numbers->begin(), numbers->begin() + 2, numbers->begin() + 3);
    }
  }
  const View result = layout.over(output.bytes(), output.dtype);
  const int64_t terms = element_count(inputs[1].shape.last(3));
  if (terms == 0 || (inputs[1].shape[1] <= kMaxDirectChannels && terms <= kMaxDirectTerms)) {
    return convolve_directly(params, inputs, result);
  }
  convolve_by_products(params, inputs, result);
}

void prepare_max_pool(Views inputs) {
  max_pool_kernel(inputs[0].dtype);
  if (inputs.size() > 1) spread_kernel(inputs[0].dtype);
}

void max_pool(DimSpan params, Views inputs, const View& output) {
  if (output.size() == 0) return;
  const View& input = inputs[0];
  const bool spreads = inputs.size() > 1;
  const View& pooled = spreads ? inputs[1] : output;
  const auto launch = [&](const Kernel& kernel, const View& read, int64_t count,
                          const std::byte* positions, const std::byte* values) {
    Arguments arguments;
    add_view(arguments, read);
    arguments.append(sweeps(params, input.shape, pooled.shape, params));
    arguments.add(count, input.shape[1], positions, values);
    kernel.launch(Grid::covering(count), arguments);
  };
  const Kernel& search = max_pool_kernel(input.dtype);
  if (!spreads && output.dtype != int64) {
    return launch(search, input, pooled.size(), nullptr, output.bytes());
  }
  const std::byte* positions =
      spreads ? Gpu::get().scratch(byte_count(pooled.shape, int64)) : output.bytes();
  launch(search, input, pooled.size(), positions, nullptr);
  if (spreads) launch(spread_kernel(input.dtype), pooled, output.size(), positions, output.bytes());
}

}  // namespace steppe::cuda
