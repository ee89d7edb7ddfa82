#include "ir/op.h"

#include <iterator>

namespace steppe {

std::string_view name_of(Op op) {
  static constexpr std::string_view kNames[] = {
      "input",       "constant",      "iota",      "reshape",  "transpose",
      "broadcast",   "slice",         "sum",       "prod",     "max",
      "min",         "matmul",        "gather",    "scatter",  "update_slice",
      "concatenate", "cumsum",        "argsort",   "cholesky", "solve_triangular",
      "convolve",    "max_pool",      "scan",      "while",    "cond",
      "result",      "stop_gradient", "custom",    "to",       "print",
      "check",       "check_finite",  "collective"};
  static_assert(std::size(kNames) == kOpCount - kElementwiseOpCount);
  if (is_elementwise(op)) return elementwise_info(op).name;
  return kNames[static_cast<int>(op) - kElementwiseOpCount];
}

}  // namespace steppe
