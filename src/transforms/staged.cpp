#include "transforms/staged.h"

#include "compiler/compile.h"
#include "compiler/passes.h"

namespace steppe {

Staged stage(const Closure& closure, size_t first_output, size_t output_count, Effects effects) {
  SizeTable& sizes = closure.graph->sizes();
  const SizeTable::Scope scope(&sizes);
  const Graph graph = simplify(*closure.graph);
  const std::vector<bool> varies = dependents(graph, std::span(graph.inputs).first(1));

  const auto outputs = std::span(graph.outputs).subspan(first_output, output_count);
  std::vector<NodeId> late(outputs.begin(), outputs.end());
  std::vector<NodeId> early;
  for (NodeId id = 0; effects == Effects::Keep && id < graph.size(); ++id) {
    if (graph.has_effect(id)) (varies[id] ? late : early).push_back(id);
  }
  // Views and constants cost nothing, and the passes make use of seeing them.
  const auto is_handed_over = [&](NodeId id) {
    const bool handed = !varies[id] && !is_view(graph.op(id)) && graph.op(id) != Op::Constant;
    if (handed) early.push_back(id);
    return handed;
  };
  ancestors(graph, late, is_handed_over);
  const Arrays values = replay(graph, early, [&](size_t i) { return closure.bound[i - 1]; });
  Given given;
  for (size_t i = 0; i < early.size(); ++i) given[early[i]] = values[i];

  const Closure rest = close(
      [&](const Arrays& arguments) {
        Arrays results = replay(
            graph, late, [&](size_t) { return arguments[0]; }, std::identity(), given);
        results.resize(output_count);
        return results;
      },
      specs_of(graph, std::span(graph.inputs).first(1)));
  const CompileOptions options{false, {}, std::vector<bool>(rest.graph->inputs.size(), true)};
  Staged staged{std::make_shared<Plan>(compile(*rest.graph, backend_for(Device::Cpu), options)),
                rest.bound};
  for (size_t i = 0; i < sizes.symbol_count(); ++i) staged.fixed.emplace_back(sizes.symbol(i));
  return staged;
}

}  // namespace steppe
