#include "compiler/compile.h"

#include <algorithm>
#include <atomic>
#include <unordered_set>

#include "base/host.h"
#include "compiler/passes.h"
#include "ir/verify.h"
#include "runtime/accelerator.h"

namespace steppe {
namespace {

std::atomic<bool> verify_passes = false;

void after(std::string_view pass, const Graph& graph) {
  if (verify_passes) verify(graph, pass);
  poll_interrupt();
}

/// Makes each output a value of its own that a step writes, so that a loop can say where.
void separate_outputs(Graph& graph) {
  std::unordered_set<NodeId> taken;
  for (NodeId& output : graph.outputs) {
    const auto is_written = [&] {
      const Op op = graph.op(output);
      return op != Op::Input && op != Op::Constant && !is_view(op);
    };
    while (!is_written() || !taken.insert(output).second) {
      const Node node = graph[output];
      output = graph.add({Op::Copy, node.dtype, node.shape, kEmptyList, node.source}, {{output}});
    }
  }
}

Plan compile_graph(Graph graph, const Backend& backend, const CompileOptions& options,
                   const Control* owner);

/// The body of a gated loop as it is for the live rows.
Graph unmasked(const Graph& body, const Control& control) {
  const NodeId mask = body.inputs[control.carries];
  NodeId all_live = kNoNode;
  return rebuild(body, [&](Graph& to, const Node& node, NodeIds& operands, NodeId id) {
    for (size_t i = 0; i < operands.size(); ++i) {
      if (body.operand(id, i) == mask) operands[i] = all_live;
    }
    if (id == mask) {
      const NodeId truth = to.add({Op::Constant, bool_, {}, {1}}, {}, node.source);
      all_live = to.add({Op::Broadcast, bool_, node.shape, kEmptyList, node.source}, {{truth}});
    }
    return to.add(node, operands);
  });
}

/// A gated loop that is cut along its rows leaves out the idle ones, and then needs no mask.
Plan compile_body(const Graph& body, const Control& control, const Backend& backend,
                  const CompileOptions& options) {
  if (control.gated && backend.wants_fusion() && backend.accelerator() == nullptr) {
    Plan plan = compile_graph(unmasked(body, control), backend, options, &control);
    const Size rows = plan.graph.shape(plan.graph.inputs[control.carries])[0];
    const auto is_sliced = [](TileRole role) { return role == TileRole::Sliced; };
    if (auto& tile = plan.loop_tile;
        tile && plan.graph.list(tile->extent)[0].identical(rows) &&
        std::ranges::all_of(std::span(tile->output_roles).first(control.first_sum()), is_sliced)) {
      tile->only_live_rows = true;
      return plan;
    }
  }
  return compile_graph(body, backend, options, &control);
}

void compile_bodies(Plan& plan, bool check_finite) {
  Graph& graph = plan.graph;
  plan.bodies.resize(graph.controls.size());
  for (const Step& step : plan.steps) {
    if (!is_control(graph.op(step.root))) continue;
    const Control& control = graph.control(step.root);
    for (const auto& body : control.bodies) {
      // The loop keeps its carries contiguous, and may update them in place.
      CompileOptions options{check_finite, {}, std::vector<bool>(body->inputs.size())};
      for (uint32_t i = 0; i < control.carries; ++i) {
        options.updates.push_back({i, i});
        options.contiguous[i] = true;
      }
      plan.bodies[graph.param(step.root, 0)].push_back(
          compile_body(*body, control, *plan.backend, options));
    }
  }
  for (Control& control : graph.controls) control.bodies.clear();
}

/// `owner` is the loop or branch whose body this is, if any.
Plan compile_graph(Graph graph, const Backend& backend, const CompileOptions& options,
                   const Control* owner) {
  after("tracing", graph);
  if (options.check_finite) {
    graph = insert_finite_checks(graph);
    after("insert_finite_checks", graph);
  }
  graph = simplify(graph);
  after("simplify", graph);
  // What leaves a body would escape the body's checks.
  if (!graph.controls.empty() && !options.check_finite) {
    graph = simplify(optimize_loops(graph));
    after("optimize_loops", graph);
  }
  const bool accelerated = backend.accelerator() != nullptr;
  std::optional<Graph> prologue;
  if (accelerated) {
    if (!graph.controls.empty() && !options.check_finite) {
      graph = simplify(batch_loop_products(graph));
      after("batch_loop_products", graph);
    }
    graph = shorten_traffic(graph);
    after("shorten_traffic", graph);
    graph = fold_into_products(graph);
    after("fold_into_products", graph);
    if (owner == nullptr) prologue = split_prologue(graph, options.on_host);
    after("split_prologue", graph);
  }
  copy_outliving_slices(graph);
  after("copy_outliving_slices", graph);

  Plan plan(std::move(graph), backend);
  if (prologue) {
    const CompileOptions scalars{false, {}, std::vector<bool>(prologue->inputs.size(), true)};
    plan.prologue =
        std::make_unique<Plan>(compile(std::move(*prologue), backend_for(Device::Cpu), scalars));
  }
  std::vector<bool> contiguous = options.contiguous;
  contiguous.resize(plan.graph.inputs.size(), true);
  make_reshapes_views(plan, contiguous);
  if (owner != nullptr) separate_outputs(plan.graph);
  after("make_reshapes_views", plan.graph);
  accelerated ? fuse_kernels(plan, owner != nullptr) : fuse(plan);
  defer_commits(plan, options.updates);
  compile_bodies(plan, options.check_finite);
  if (backend.wants_fusion() && !accelerated) {
    const bool tiled = owner != nullptr && owner->op == Op::Scan && tile_loop(plan, *owner);
    if (!tiled) {
      find_regions(plan);
      find_column_regions(plan);
    }
    if (!options.unwritten_variables.empty()) find_weights(plan, options.unwritten_variables);
  }
  place_buffers(plan, options.updates);
  if (verify_passes) verify(plan);
  for (const BlockProgram& program : plan.programs)
    plan.prepared.push_back(backend.prepare(program));
  if (accelerated && owner != nullptr)
    plan.prepared_loop = backend.accelerator()->prepare_loop(plan, *owner);
  return plan;
}

}  // namespace

void set_verify_passes(bool enabled) { verify_passes = enabled; }

std::vector<NodeId> view_bases(const Graph& graph) {
  std::vector<NodeId> bases(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    bases[id] = is_view(graph.op(id)) ? bases[graph.operand(id, 0)] : id;
  }
  return bases;
}

std::vector<uint32_t> use_counts(const Graph& graph, const std::vector<bool>& live) {
  std::vector<uint32_t> uses(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!live[id]) continue;
    for (const NodeId operand : graph.operands(id)) ++uses[operand];
  }
  for (const NodeId output : graph.outputs) ++uses[output];
  return uses;
}

std::vector<uint32_t> producers(const Plan& plan) {
  const Graph& graph = plan.graph;
  std::vector<uint32_t> steps(graph.size(), kNone);
  for (uint32_t step = 0; step < plan.steps.size(); ++step) {
    for (const Operand& output : plan.outputs(plan.steps[step])) steps[output.node] = step;
  }
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (is_view(graph.op(id))) steps[id] = steps[graph.operand(id, 0)];
  }
  return steps;
}

Plan compile(Graph graph, const Backend& backend, const CompileOptions& options) {
  Plan plan = compile_graph(std::move(graph), backend, options, nullptr);
  if (const Accelerator* accelerator = backend.accelerator()) accelerator->build_kernels(plan);
  return plan;
}

}  // namespace steppe
