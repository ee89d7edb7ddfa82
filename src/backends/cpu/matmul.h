#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/view.h"

// Matrix products on the CPU, as `Op::Matmul` and `Backend` describe them.
namespace steppe::cpu {

void matmul(const View& left, const View& right, const View& output);

int64_t packed_bytes(const View& right, DType dtype);
void pack(const View& right, DType dtype, std::byte* packed);
void unpack(const std::byte* packed, const View& right);
void matmul_packed(const View& left, const View& right, const std::byte* packed,
                   const View& output);

bool add_product(const View& left, const View& right, const View& total);

}  // namespace steppe::cpu
