#include "explain/work.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <unordered_map>

#include "base/machine.h"
#include "ir/sweep.h"
#include "steppe/ops/creation.h"

namespace steppe::profiling {
namespace {

// Below these, a copy or a wasteful array costs some microseconds, and is overhead like any other.
constexpr int64_t kLargeCopy = 1 << 14;
constexpr int64_t kLargeArray = 1 << 18;
// Tables over a few states, and rows against a short axis, stay under this.
constexpr int64_t kOuterGrowth = 64;
// More than any model has layers that are written on one line and in no module.
constexpr int64_t kLeastLoopSteps = 50;

/// Not counting the repeats of a broadcast.
int64_t distinct_elements(const View& view) {
  int64_t count = 1;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.strides[axis] != 0 || view.shape[axis] == 0) count *= view.shape[axis];
  }
  return count;
}

double traffic_of(const View& view) {
  return static_cast<double>(distinct_elements(view) * size_of(view.dtype));
}

bool is_arithmetic(Op op, DType dtype) {
  return is_floating(dtype) && op != Op::Copy && op != Op::Cast && op != Op::Select;
}

double flops_of(Op op, DimSpan params, Views inputs, const View& output) {
  if (!is_arithmetic(op, output.dtype)) return 0;
  const auto size = static_cast<double>(output.size());
  if (is_elementwise(op) || op == Op::Cumsum) return size;
  if (is_reduction(op) || op == Op::MaxPool) return static_cast<double>(inputs[0].size());
  const auto inner = [&] { return static_cast<double>(inputs[0].shape.back()); };
  if (op == Op::Matmul) return 2 * size * inner();
  if (op == Op::Cholesky) return size * inner() / 3;
  if (op == Op::SolveTriangular) return size * inner();
  if (op != Op::Convolve) return 0;
  const int64_t spacing = Sweep::of(params, 0).spacing * Sweep::of(params, 1).spacing;
  return 2 * size * static_cast<double>(element_count(inputs[1].shape.last(3))) /
         static_cast<double>(spacing);
}

/// Of a primitive that touches only some of an operand, or else nothing.
std::optional<double> partial_traffic(Op op, Views inputs, const View& output, bool in_place) {
  if (op == Op::Gather) return 2 * traffic_of(output);
  if (in_place) return 2 * traffic_of(inputs[1]);
  return std::nullopt;
}

bool updates(Op op) { return op == Op::Scatter || op == Op::UpdateSlice; }

bool is_outer(Op op, Views inputs, const View& output) {
  // Comparing all pairs is how masks and one-hot rows are made, and is seldom an accident.
  if (!is_elementwise(op) || !is_floating(output.dtype) || output.size() < kLargeArray)
    return false;
  const auto is_small = [&](const View& x) {
    return distinct_elements(x) * kOuterGrowth <= output.size();
  };
  if (!std::ranges::all_of(inputs, is_small)) return false;
  // Together they must vary along every axis, or the result would be a broadcast itself.
  for (int axis = 0; axis < output.rank(); ++axis) {
    const auto varies = [&](const View& x) { return x.rank() > 0 && x.strides[axis] != 0; };
    if (output.shape[axis] > 1 && std::ranges::none_of(inputs, varies)) return false;
  }
  return true;
}

bool widens(Op op, Views inputs, const View& output) {
  // Samplers work in float64 on purpose.
  if ((op != Op::Cast && op != Op::Matmul) || output.dtype != float64 ||
      default_float() == float64) {
    return false;
  }
  return std::ranges::any_of(inputs,
                             [](const View& x) { return x.dtype == float32 && x.size() > 1; });
}

bool only_copies(Op op, Views inputs, const View& output, bool in_place) {
  if (output.size() < kLargeCopy) return false;
  if (op == Op::Copy) return distinct_elements(inputs[0]) == output.size();
  if (op == Op::Concatenate) return true;
  return updates(op) && !in_place && distinct_elements(inputs[0]) >= 8 * inputs[1].size();
}

/// With `distinct`, an axis along which it does not vary shows as 1.
std::string shape_text(const View& view, bool distinct) {
  Dims shape(view.shape.begin(), view.shape.end());
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (distinct && view.strides[axis] == 0) shape[axis] = 1;
  }
  return fmt::format("({}{})", fmt::join(shape.begin(), shape.end(), ", "),
                     shape.size() == 1 ? "," : "");
}

std::string shapes_text(Views inputs, const View& output, bool distinct) {
  std::string text;
  for (const View& input : inputs.first(std::min<size_t>(inputs.size(), 3))) {
    if (input.rank() > 0) text += (text.empty() ? "" : " and ") + shape_text(input, distinct);
  }
  return text + (inputs.size() > 3 ? " and more to " : " to ") + shape_text(output, distinct);
}

void set_mark(Part& part, Mark mark, Views inputs, const View& output) {
  part.key.mark = mark;
  part.work.shapes = shapes_text(inputs, output, mark == Mark::Outer);
}

void add_traffic(Work& work, double bytes) {
  (bytes > static_cast<double>(machine().l3_bytes) ? work.memory_bytes : work.cache_bytes) += bytes;
}

/// Moves to memory what is read or written once in a call too large for the cache.
void stream(const StepPlace& place, const Step& step, Work& work) {
  if (!place.streams) return;
  for (const Operand& operand : place.plan.all_operands(step)) {
    if (operand.is_position) continue;
    const Storage::Kind kind = place.plan.storages[place.plan.storage_of[operand.node]].kind;
    if (kind != Storage::Kind::Input && kind != Storage::Kind::Result) continue;
    const double bytes = std::min(traffic_of(place.binding.view(operand.node)), work.cache_bytes);
    work.cache_bytes -= bytes;
    work.memory_bytes += bytes;
  }
}

/// The nodes that a block program computes.
NodeIds members_of(const Plan& plan, const Step& step) {
  NodeIds members;
  const auto add = [&](NodeId id) {
    if (std::ranges::find(members, id) == members.end()) members.push_back(id);
  };
  for (const Operand& output : plan.outputs(step)) add(output.node);
  const auto inputs = plan.inputs(step);
  for (size_t next = 0; next < members.size(); ++next) {
    for (const NodeId operand : plan.graph.operands(members[next])) {
      if (std::ranges::find(inputs, operand, &Operand::node) == inputs.end()) add(operand);
    }
  }
  return members;
}

/// Marks a member of a program by its operands. Only those that the program reads have views.
void mark_member(const StepPlace& place, const Step& step, NodeId id, Part& part) {
  const Graph& graph = place.plan.graph;
  const DimSpan domain = place.binding.list(step.domain);
  const Dims dense(domain.size(), 1);
  const auto read = place.plan.inputs(step);
  SmallVector<View, 3> inputs;
  for (const NodeId operand : graph.operands(id)) {
    const auto found = std::ranges::find(read, operand, &Operand::node);
    inputs.push_back(found != read.end() && !found->is_position
                         ? place.binding.view(operand)
                         : View{nullptr, 0, graph[operand].dtype, domain, dense});
  }
  const View output{nullptr, 0, graph[id].dtype, domain, dense};
  const Op op = graph.op(id);
  if (is_outer(op, inputs, output)) set_mark(part, Mark::Outer, inputs, output);
  if (widens(op, inputs, output)) set_mark(part, Mark::Widening, inputs, output);
  if (step.input_count == 1 && step.root == id && op == Op::Copy &&
      graph.operand(id, 0) == read[0].node && only_copies(op, inputs, output, false)) {
    set_mark(part, Mark::Copy, inputs, output);
  }
}

void measure_program(const StepPlace& place, const Step& step, std::vector<Part>& parts) {
  const Graph& graph = place.plan.graph;
  Work whole{.runs = 1, .elements = element_count(place.binding.list(step.domain))};
  for (const Operand& operand : place.plan.all_operands(step)) {
    if (operand.is_position) continue;
    const double bytes = traffic_of(place.binding.view(operand.node));
    const Storage& storage = place.plan.storages[place.plan.storage_of[operand.node]];
    storage.kind == Storage::Kind::TileLocal ? void(whole.cache_bytes += bytes)
                                             : add_traffic(whole, bytes);
  }
  stream(place, step, whole);

  const NodeIds members = members_of(place.plan, step);
  const double share = 1 / static_cast<double>(members.size());
  const size_t first = parts.size();
  for (const NodeId id : members) {
    const Node node = graph[id];
    Part part{
        {node.source, members.size() > 1 ? "fused" : name_of(node.op)},
        {.runs = 1,
         .seconds = share,
         .flops = is_arithmetic(node.op, node.dtype) ? static_cast<double>(whole.elements) : 0,
         .cache_bytes = share * whole.cache_bytes,
         .memory_bytes = share * whole.memory_bytes,
         .elements = whole.elements}};
    if (is_transcendental(node.op)) part.work.series = part.work.flops;
    part.key.wide = node.dtype == float64 && whole.elements > 1;
    if (whole.elements > 1) mark_member(place, step, id, part);
    const auto known = std::find_if(parts.begin() + static_cast<ptrdiff_t>(first), parts.end(),
                                    [&](const Part& other) { return other.key == part.key; });
    if (known == parts.end()) {
      parts.push_back(std::move(part));
    } else {
      known->work.add(part.work);
      known->work.runs = 1;
    }
  }
}

}  // namespace

void Work::add(const Work& other) {
  runs += other.runs;
  seconds += other.seconds;
  flops += other.flops;
  series += other.series;
  cache_bytes += other.cache_bytes;
  memory_bytes += other.memory_bytes;
  if (other.elements <= elements) return;
  elements = other.elements;
  shapes = other.shapes;
}

Part measure_operation(Op op, DimSpan params, Views inputs, const View& output, bool in_place) {
  if (op == Op::Collective) return {{0, name_of(op), Mark::Collective}, {.runs = 1, .seconds = 1}};
  in_place &= updates(op);
  Part part{{0, name_of(op), Mark::None, output.dtype == float64 && output.rank() > 0},
            {.runs = 1,
             .seconds = 1,
             .flops = flops_of(op, params, inputs, output),
             .elements = is_reduction(op) ? inputs[0].size() : output.size()}};
  if (is_transcendental(op)) part.work.series = part.work.flops;
  if (const auto bytes = partial_traffic(op, inputs, output, in_place)) {
    add_traffic(part.work, *bytes);
  } else {
    for (const View& input : inputs) add_traffic(part.work, traffic_of(input));
    add_traffic(part.work, traffic_of(output));
  }
  if (op == Op::Matmul && std::ranges::any_of(inputs, is_nearly_empty)) {
    set_mark(part, Mark::Sparse, inputs, output);
  } else if (widens(op, inputs, output)) {
    set_mark(part, Mark::Widening, inputs, output);
  } else if (is_outer(op, inputs, output)) {
    set_mark(part, Mark::Outer, inputs, output);
  } else if (only_copies(op, inputs, output, in_place)) {
    set_mark(part, Mark::Copy, inputs, output);
  }
  return part;
}

bool outgrows_cache(const Plan& plan, const Binding& binding) {
  double bytes = 0;
  for (const Step& step : plan.steps) {
    if (plan.graph.op(step.root) != Op::Matmul) continue;
    for (const Operand& operand : plan.inputs(step)) {
      const Storage& storage = plan.storages[plan.storage_of[operand.node]];
      const bool first = storage.kind == Storage::Kind::Input;
      if (first) bytes += traffic_of(binding.view(operand.node));
    }
  }
  // Each may be read by the forward and the backward pass.
  return bytes > 2 * static_cast<double>(machine().l3_bytes);
}

void measure_step(const StepPlace& place, const Step& step, std::vector<Part>& parts) {
  if (step.program != kNone) return measure_program(place, step, parts);
  const Plan& plan = place.plan;
  const Node node = plan.graph[step.root];
  if (is_control(node.op) || is_effect(node.op)) {
    const Mark mark = node.op == Op::Collective ? Mark::Collective : Mark::None;
    parts.push_back({{node.source, name_of(node.op), mark}, {.runs = 1, .seconds = 1}});
    return;
  }
  ViewList inputs;
  for (const Operand& input : plan.inputs(step)) inputs.push_back(place.binding.view(input.node));
  const StorageId result = plan.storage_of[step.root];
  const bool in_place = updates(node.op) && (plan.storages[result].donor != kNone ||
                                             result == plan.storage_of[plan.inputs(step)[0].node]);
  Part part = measure_operation(node.op, place.binding.list(node.params), inputs,
                                place.binding.view(step.root), in_place);
  part.key.source = node.source;
  if (node.op == Op::Matmul) {
    stream(place, step, part.work);
    if (part.work.elements > 0 && part.work.shapes.empty() &&
        std::max(inputs[0].size(), inputs[1].size()) >= kLargeArray) {
      part.work.shapes = shapes_text(inputs, place.binding.view(step.root), false);
    }
  }
  parts.push_back(std::move(part));
}

bool is_nearly_empty(const View& view) {
  if (view.base == nullptr || distinct_elements(view) < kLargeArray) return false;
  constexpr int kSamples = 128;
  constexpr int kMostFilled = kSamples / 20;
  const int64_t size = size_of(view.dtype);
  uint64_t state = 1;
  int filled = 0;
  for (int sample = 0; sample < kSamples && filled <= kMostFilled; ++sample) {
    int64_t offset = 0;
    for (int axis = 0; axis < view.rank(); ++axis) {
      state = state * 6364136223846793005U + 1442695040888963407U;  // Knuth's generator.
      offset += static_cast<int64_t>(state >> 24) % view.shape[axis] * view.strides[axis];
    }
    const std::span<const std::byte> element(view.bytes() + offset * size, size);
    if (std::ranges::any_of(element, [](std::byte b) { return b != std::byte{0}; })) ++filled;
  }
  return filled <= kMostFilled;
}

bool is_one_hot(const Graph& graph, const Binding& binding, NodeId id) {
  const View& matrix = binding.view(id);
  if (matrix.size() < kLargeArray || std::ranges::min(matrix.shape.last(2)) < kOuterGrowth)
    return false;
  while (is_view(graph.op(id)) || graph.op(id) == Op::Cast) id = graph.operand(id, 0);
  return graph.op(id) == Op::Equal && std::ranges::all_of(graph.operands(id), [&](NodeId side) {
           return is_view(graph.op(side)) && graph[side].shape == graph[id].shape;
         });
}

std::optional<std::pair<SourceId, Unrolled>> find_unrolled_loop(const Graph& graph) {
  // Nodes of one line, primitive and shape. An optimizer has many too, but side by side.
  struct Kin {
    int64_t nodes = 0;
    int64_t generations = 0;
    uint32_t depth = 0;
    SourceId source = 0;
  };
  std::unordered_map<uint64_t, Kin> families;
  std::vector<uint32_t> depth(graph.size(), 1);
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const NodeId operand : graph.operands(id))
      depth[id] = std::max(depth[id], depth[operand] + 1);
    const Node node = graph[id];
    Kin& kin = families[uint64_t{node.source} << 32 ^ uint64_t{node.shape} << 8 ^
                        static_cast<uint64_t>(node.op)];
    ++kin.nodes;
    kin.source = node.source;
    if (depth[id] > kin.depth) ++kin.generations;
    kin.depth = std::max(kin.depth, depth[id]);
  }
  std::map<SourceId, Unrolled> lines;
  int64_t repeated = 0;
  for (const auto& [key, kin] : families) {
    if (kin.nodes >= kLeastLoopSteps) repeated += kin.nodes;
    if (kin.generations < kLeastLoopSteps || (kin.source & kBackward) != 0) continue;
    Unrolled& loop = lines[kin.source];
    // A line may use a primitive twice in a step, but hardly all of its primitives.
    loop.steps = loop.steps == 0 ? kin.generations : std::min(loop.steps, kin.generations);
    loop.nodes += kin.nodes;
  }
  if (lines.empty()) return std::nullopt;
  const auto& [source, loop] =
      *std::ranges::max_element(lines, {}, [](const auto& line) { return line.second.nodes; });
  return {{source, {loop.steps, graph.size(), static_cast<double>(repeated) / graph.size()}}};
}

}  // namespace steppe::profiling
