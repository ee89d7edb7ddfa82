#pragma once

#include <string>

#include "runtime/accelerator.h"
#include "runtime/binding.h"
#include "steppe/base/error.h"

namespace steppe {

/// Calls `work`, and adds the user's line to an IndexError from it.
template <class Work>
void blame_for(SourceId source, const Work& work) {
  try {
    work();
  } catch (const IndexError& error) {
    if (source == 0) throw;
    throw IndexError(std::string(error.what()) + " (at " + describe_source(source) + ")");
  }
}

/// One call of a bound plan: where each storage is, this time.
struct Frame {
  const Plan& plan;
  const Binding& binding;
  std::byte* arena;
  SmallVector<std::byte*, 32> inputs = {};
  SmallVector<std::byte*, 32> results = {};
  /// In a loop, for each step: its right operand packed beforehand, or null.
  std::span<const std::byte* const> packed = {};
  /// Empty, or for each of the plan's weights: its packed form, or null.
  std::span<const std::byte* const> weights = {};

  View view(const Operand& operand) const {
    const View& view = binding.view(operand.node);
    return {operand.is_position ? nullptr : base(plan.storage_of[operand.node]), view.offset,
            view.dtype, view.shape, view.strides};
  }

  std::byte* base(StorageId id) const {
    const Storage& storage = plan.storages[id];
    if (storage.kind == Storage::Kind::Input) return inputs[storage.index];
    if (storage.kind == Storage::Kind::Result) return results[storage.index];
    const bool constant = storage.kind == Storage::Kind::Constant;
    return (constant ? binding.constants() : arena) + binding.offset(id);
  }

  /// Runs a step that computes, on `operands`: its inputs and then its outputs.
  void compute(const Step& step, DimSpan domain, Views operands) const {
    const Views in = operands.first(step.input_count);
    if (step.program != kNone) {
      plan.prepared[step.program]->run(domain, in, operands.subspan(step.input_count));
    } else if (step.weight != kNone) {
      const std::byte* right = weights.empty() ? nullptr : weights[step.weight];
      plan.backend->matmul_packed(in[0], in[1], right, operands.back());
    } else if (const std::byte* right =
                   packed.empty() ? nullptr : packed[&step - plan.steps.data()]) {
      plan.backend->matmul_packed(in[0], in[1], right, operands.back());
    } else {
      const Node node = plan.graph[step.root];
      blame(node,
            [&] { plan.backend->run(node.op, binding.list(node.params), in, operands.back()); });
    }
  }

  /// Joins a tile's part of a sum to `total`. The last of `operands` is room for that part.
  void accumulate(const Step& step, DimSpan domain, Views operands, const View& total) const {
    if (plan.graph.op(step.root) == Op::Matmul &&
        plan.backend->add_product(operands[0], operands[1], total)) {
      return;
    }
    compute(step, domain, operands);
    combine(step, operands.back(), total);
  }

  void combine(const Step& step, const View& part, const View& total) const {
    const Op op = plan.graph.op(step.root);
    const View both[] = {total, part};
    plan.backend->run(op == Op::Matmul ? Op::Add : combiner_of(op), {}, both, total);
  }

  /// The value of a bool scalar, for which an accelerator has to be awaited.
  bool is_set(const std::byte* flag) const {
    const Accelerator* accelerator = plan.backend->accelerator();
    if (accelerator == nullptr) return *flag != std::byte{0};
    accelerator->check_indices();
    std::byte value{};
    accelerator->download(flag, &value, 1);
    return value != std::byte{0};
  }

  /// Calls `work`, and blames `node` for its bad indices, whenever they come to light.
  template <class Work>
  void blame(const Node& node, const Work& work) const {
    if (const Accelerator* accelerator = plan.backend->accelerator())
      accelerator->blame(node.source);
    blame_for(node.source, work);
  }
};

using ViewList = SmallVector<View, 24>;

}  // namespace steppe
