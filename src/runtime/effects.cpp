#include "runtime/effects.h"

#include "base/fail.h"
#include "base/host.h"
#include "runtime/format.h"

namespace steppe {

void run_check(std::string_view lines, const View& passed) {
  for (int64_t i = 0; i < passed.shape[0]; ++i) {
    if (passed.data<uint8_t>()[i * passed.strides[0]] != 0) continue;
    for (; i > 0; --i) lines.remove_prefix(lines.find('\n') + 1);
    throw ValueError(std::string(lines.substr(0, lines.find('\n'))));
  }
}

void run_effect(const Graph& graph, NodeId id, Views operands) {
  if (graph.op(id) == Op::Check) return run_check(graph.texts[graph.param(id, 0)], operands[0]);
  if (graph.op(id) == Op::Print)
    return print_line(format_message(graph.texts[graph.param(id, 0)], operands));
  const auto flag = [&](size_t index) { return *operands[index].data<uint8_t>() != 0; };
  const bool has_nan = flag(0);
  const bool has_infinity = flag(1) && !has_nan;
  bool given_nan = false;
  bool given_non_finite = false;
  for (size_t i = 2; i < operands.size(); i += 2) {
    given_nan |= flag(i);
    given_non_finite |= flag(i + 1);
  }
  if (!has_nan && (!has_infinity || given_non_finite)) return;
  fail<NonFiniteError>(
      "check_finite", "{} at {} {}; no variable was changed", name_of(graph.param<Op>(id, 0)),
      describe_source(graph[id].source),
      has_nan ? (given_nan ? "was given a NaN from outside the function" : "made a NaN")
              : "made an infinity");
}

}  // namespace steppe
