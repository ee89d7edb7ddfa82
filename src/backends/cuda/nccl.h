#pragma once

#include <memory>

#include "runtime/interconnect.h"

namespace steppe::cuda {

/// Throws DeviceError if NCCL is missing or turned off.
std::unique_ptr<distributed::Interconnect> open_nccl();

}  // namespace steppe::cuda
