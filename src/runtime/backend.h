#pragma once

#include <algorithm>
#include <memory>

#include "ir/block_program.h"
#include "ir/op.h"
#include "runtime/view.h"

namespace steppe {

class Accelerator;

/// A block program made ready to run, at any sizes and from several threads at once.
class PreparedProgram {
 public:
  virtual ~PreparedProgram() = default;

  /// Each input has `shape` or is a scalar. Never allocates, and fails only if interrupted.
  virtual void run(DimSpan shape, Views inputs, Views outputs) const = 0;
};

/// What a device does for the engine. Kernels use the thread pool when the work is worth it, and
/// give the same bits for the same sizes and thread count. Their caller flushes denormals.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Runs one primitive that computes: not an input, a constant, a view or an effect. The output
  /// is contiguous, and may be empty. For Scatter and UpdateSlice it may be the base's own memory;
  /// given valid indices those two never allocate, and they check all indices before writing.
  virtual void run(Op op, DimSpan params, Views inputs, const View& output) const = 0;

  /// Throws IndexError if the Scatter with these parameters and inputs would.
  virtual void check_scatter(DimSpan params, Views inputs) const = 0;

  virtual void zero(std::byte* memory, int64_t bytes) const {
    std::fill_n(memory, bytes, std::byte{0});
  }

  virtual Device device() const { return Device::Cpu; }
  /// Null if its memory is the host's.
  virtual const Accelerator* accelerator() const { return nullptr; }

  /// Whether the compiler should make block programs and tile regions. If not, the members below
  /// are never called.
  virtual bool wants_fusion() const { return false; }

  virtual std::unique_ptr<PreparedProgram> prepare(const BlockProgram& /*program*/) const {
    return nullptr;
  }

  /// Bytes for the packed form of a matrix that many products of type `dtype` will have on their
  /// right, or 0 if packing it once gains nothing.
  virtual int64_t packed_bytes(const View& /*right*/, DType /*dtype*/) const { return 0; }
  virtual void pack(const View& /*right*/, DType /*dtype*/, std::byte* /*packed*/) const {}
  /// The inverse of `pack`, for a matrix of the products' type with contiguous rows or columns.
  virtual void unpack(const std::byte* /*packed*/, const View& /*right*/) const {}
  /// Multiplies two matrices; of `right` only the shape is used. If `packed` is null it reads
  /// `right` after all, and gives the same bits.
  virtual void matmul_packed(const View& /*left*/, const View& /*right*/,
                             const std::byte* /*packed*/, const View& /*output*/) const {}
  /// Adds the product of two matrices to `total`, or returns false if that is no faster than
  /// making it first.
  virtual bool add_product(const View& /*left*/, const View& /*right*/,
                           const View& /*total*/) const {
    return false;
  }
};

const Backend& backend_for(Device device);

/// For tests: sends all later work, on every thread, to the scalar reference backend or back.
void use_reference_backend(bool enabled);

}  // namespace steppe
