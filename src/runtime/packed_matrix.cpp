#include "runtime/packed_matrix.h"

#include "base/host.h"

namespace steppe {

PackedMatrix::PackedMatrix(const Backend& backend, const Array& matrix, bool transposed)
    : backend_(backend),
      transposed_(transposed),
      dtype_(matrix.dtype()),
      shape_(ArrayData::of(matrix).layout.shape) {
  const ArrayData& data = ArrayData::of(matrix);
  const Layout layout = as_multiplied(data.layout);
  const View right = layout.over(data.buffer->data(), dtype_);
  memory_ = Memory(backend.packed_bytes(right, dtype_));
  backend.pack(right, dtype_, memory_.data());
}

Array PackedMatrix::pack(const Plan& plan, const Weight& weight, const Array& matrix) {
  // A signal handler could otherwise assign the variable that the result is meant for.
  const Uninterruptible atomic;
  auto packed = std::make_shared<const PackedMatrix>(*plan.backend, matrix, weight.transposed);
  Layout layout = Layout::row_major(packed->shape_);
  Array result = make_array(std::make_shared<Buffer>(std::move(packed), stored_on(matrix)),
                            matrix.dtype(), std::move(layout));
  ArrayData::edit(result).placed = ArrayData::of(matrix).placed;
  ArrayData::edit(result).weak = matrix.is_weak();
  return result;
}

std::shared_ptr<const PackedMatrix> PackedMatrix::of(const Plan& plan, const Weight& weight,
                                                     const Array& matrix) {
  const ArrayData& data = ArrayData::of(matrix);
  auto packed = std::dynamic_pointer_cast<const PackedMatrix>(data.buffer->recipe());
  // The array may be any view of the one that was packed.
  const bool suits = packed && &packed->backend_ == plan.backend &&
                     packed->transposed_ == weight.transposed &&
                     data.layout.shape == packed->shape_ && data.layout.contiguous();
  return suits ? packed : nullptr;
}

Array PackedMatrix::compute() const {
  const Uninterruptible atomic;
  Array matrix = allocate_array(dtype_, shape_);
  const ArrayData& data = ArrayData::of(matrix);
  const Layout layout = as_multiplied(data.layout);
  backend_.unpack(memory_.data(), layout.over(data.buffer->data(), dtype_));
  return matrix;
}

Layout PackedMatrix::as_multiplied(Layout layout) const {
  if (transposed_) {
    std::swap(layout.shape[0], layout.shape[1]);
    std::swap(layout.strides[0], layout.strides[1]);
  }
  return layout;
}

}  // namespace steppe
