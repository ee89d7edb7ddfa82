#pragma once

#include "backends/cuda/api.h"

// Each library is loaded when it is first asked for. Failing that, these throw DeviceError.
namespace steppe::cuda {

const api::Driver& driver();
const api::Nvrtc& nvrtc();
const api::Blas& blas();
const api::Nccl& nccl();

}  // namespace steppe::cuda
