#pragma once

#include "define.h"
#include "steppe/io/safetensors.h"

namespace steppe::python {

/// A `str` or an `os.PathLike`.
std::filesystem::path to_path(const Call& c, size_t i);
/// A mapping from strings to arrays, whose memory is borrowed.
NamedArrays to_named_arrays(const Call& c, size_t i);

}  // namespace steppe::python
