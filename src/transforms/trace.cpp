#include "transforms/trace.h"

#include "base/host.h"
#include "ops/variable_cell.h"
#include "runtime/format.h"
#include "shape/format.h"
#include "steppe/ops/device.h"
#include "transforms/replay.h"

namespace steppe {

/// Steps back out to the code around a nested trace, for the length of a scope.
class Trace::Outside {
 public:
  explicit Outside(const Trace& trace) : inside_(std::exchange(level_stack(), trace.outside_)) {}
  ~Outside() { level_stack() = inside_; }
  Outside(const Outside&) = delete;
  Outside& operator=(const Outside&) = delete;

 private:
  LevelStack inside_;
};

Trace::Trace(std::shared_ptr<SizeTable> sizes, Nesting nesting)
    : Level(Kind::Trace), nesting_(nesting), record_(Record{Graph(std::move(sizes))}) {}

NodeId Trace::add_input(Input input, DType dtype, const Shape& shape) {
  const NodeId node = record_->graph.add_input(dtype, shape, current_source());
  if (input.example.defined()) note_device(input.example.device());
  record_->inputs.push_back(std::move(input));
  return node;
}

Array Trace::add_argument(uint32_t index, DType dtype, const Shape& shape, Array example) {
  const bool weak = example.defined() && example.is_weak();
  const NodeId node = add_input({Input::From::Argument, index, std::move(example)}, dtype, shape);
  return with_weakness(stand_in(dtype, shape, node, {}), weak);
}

NodeId Trace::node_of(const Array& x) {
  const ArrayData* data = &ArrayData::of(x);
  if (data->level.get() == this) return data->index;
  if (!data->is_stored()) {
    Array settled = x;
    innermost_owner({&settled, 1});
    if (&ArrayData::of(settled) != data) return node_of(settled);
  }
  const auto found = captures_.find(data);
  if (found != captures_.end()) return found->second;
  const auto index = static_cast<uint32_t>(record_->captured.size());
  const NodeId node = add_input({Input::From::Capture, index, x}, x.dtype(), x.shape());
  record_->captured.push_back(x);
  return captures_[data] = node;
}

Trace::Record Trace::finish() {
  captures_.clear();
  numbers_.clear();
  cells_.clear();
  return *std::exchange(record_, std::nullopt);
}

NodeIds Trace::nodes_of(std::span<const Array> arrays) {
  NodeIds nodes;
  for (const Array& array : arrays) nodes.push_back(node_of(array));
  return nodes;
}

Array Trace::stand_in_for(NodeId node) {
  return stand_in(record_->graph[node].dtype, record_->graph.shape(node), node, {});
}

Device Trace::device() const {
  if (!record_) return Device::Cpu;
  const bool inherits = nesting_ == Nesting::Nested && outside_.trace != nullptr;
  return inherits && record_->device == Device::Cpu ? outside_.trace->device() : record_->device;
}

void Trace::note_device(Device device) {
  if (device != Device::Cpu) record_->device = device;
}

void Trace::note_transfer(NodeId node, Device target) {
  if (target == Device::Cpu) {
    if (device() == Device::Cpu) return;
    fail<TraceError>("to",
                     "a compiled function runs on one device, and this one runs on {}; return the "
                     "array and move it outside",
                     name_of(device()));
  }
  const bool is_eager_body = nesting_ == Nesting::Nested && outside_.trace == nullptr;
  const Device before = std::exchange(record_->device, target);
  const Graph& graph = record_->graph;
  moved_.resize(graph.size());
  for (const NodeId id : ancestors(graph, {&node, 1}, [&](NodeId x) { return moved_[x]; })) {
    moved_[id] = true;
    if (graph.op(id) != Op::Input) continue;
    Input& input = record_->inputs[graph.param(id, 0)];
    if (is_eager_body && before != target) {
      fail<TraceError>(
          "to", "outside jit, a loop or a branch runs where its arrays are; move them before it");
    }
    input.moved = true;
    if (nesting_ == Nesting::Nested && outside_.trace != nullptr && input.example.defined()) {
      const Outside outside(*this);
      to(input.example, target);
    }
  }
}

Array Trace::apply(const Operation& operation, Operands operands) {
  if (operation.op == Op::Transfer) {
    const NodeId node = node_of(operands[0]);
    note_transfer(node, operation.param<Device>(0));
    return stand_in_for(node);
  }
  const NodeId node = record_->graph.add(operation, nodes_of(operands), current_source());
  if (node % 1024 == 0) poll_interrupt();
  return stand_in(operation.dtype, operation.shape, node, {});
}

Arrays Trace::apply_custom(const CustomRule& rule, const Arrays& inputs) {
  Arrays outputs = rule.call(inputs);
  if (nesting_ == Nesting::Outermost) return outputs;
  // An output that belongs to a transform inside the body was not computed from the inputs alone.
  if (innermost_owner(outputs) != this) return outputs;
  Graph& graph = record_->graph;
  NodeIds operands = nodes_of(inputs);
  for (const Array& output : outputs) operands.push_back(node_of(output));
  const SourceId source = current_source();
  const NodeId node = graph.add({Op::Custom, bool_, {}, {graph.custom_rules.size(), inputs.size()}},
                                operands, source);
  graph.custom_rules.push_back(std::make_shared<CustomRule>(rule));
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Operation result{Op::Result, outputs[i].dtype(), outputs[i].shape(), {i}};
    outputs[i] = stand_in_for(graph.add(result, {&node, 1}, source));
  }
  return outputs;
}

Arrays Trace::apply_control(const Control& control, const Arrays& inputs) {
  const NodeId node = record_->graph.add_control(control, nodes_of(inputs), current_source());
  Arrays results;
  for (uint32_t i = 0; i < control.results; ++i) results.push_back(stand_in_for(node + 1 + i));
  return results;
}

Arrays Trace::example_positions() {
  if (nesting_ == Nesting::Outermost) return {};
  const Outside outside(*this);
  return steppe::example_positions();
}

void Trace::note_inspected(const Array& x) {
  record_->inspected.push_back(x);
  if (nesting_ == Nesting::Nested && outside_.trace != nullptr) outside_.trace->note_inspected(x);
}

bool Trace::is_number(size_t input) const {
  const Input& source = record_->inputs[input];
  return source.from == Input::From::Argument && source.example.defined() &&
         source.example.is_weak() && source.example.device() == Device::Cpu;
}

std::optional<Array> Trace::evaluate_number(NodeId root) {
  const Graph& graph = record_->graph;
  const Eagerly now;
  for (const NodeId id :
       ancestors(graph, {&root, 1}, [&](NodeId x) { return numbers_.contains(x); })) {
    const Node node = graph[id];
    if (node.op == Op::Input && is_number(graph.param(id, 0))) {
      numbers_[id] = record_->inputs[graph.param(id, 0)].example;
    } else if (node.is_scalar() && (is_elementwise(node.op) || node.op == Op::Constant)) {
      Operands operands;
      for (const NodeId operand : graph.operands(id)) operands.push_back(numbers_.at(operand));
      numbers_[id] = steppe::apply(operation_of(graph, id, &Size::hint), std::move(operands));
    } else {
      return std::nullopt;
    }
  }
  return numbers_.at(root);
}

Array Trace::example_of(size_t input, std::string_view operation, Purpose purpose) {
  Input& source = record_->inputs[input];
  const bool from_outside = nesting_ == Nesting::Nested && source.from != Input::From::Argument;
  if (from_outside && (purpose == Purpose::Initialise || source.example.is_weak())) {
    const Outside outside(*this);
    const SizeTable::Scope scope(&record_->graph.sizes());
    return purpose == Purpose::Branch ? concrete(source.example, operation)
                                      : steppe::reveal(source.example, operation, purpose);
  }
  if (nesting_ == Nesting::Nested || (purpose == Purpose::Branch && !is_number(input))) {
    fail<TraceError>(
        operation,
        "an array has no value while it is traced, so code cannot read it or branch "
        "on it; use where, cond or while_loop, show it with debug.print, or return it");
  }
  (purpose == Purpose::Branch ? source.pinned : source.seeded) = true;
  if (source.from != Input::From::Variable) return source.example;
  return VariableCell::of(record_->variables[source.index].variable).load();
}

Array Trace::reveal(const Array& x, std::string_view operation, Purpose purpose) {
  const NodeId node = node_of(x);
  if (purpose == Purpose::Initialise) {
    for (const Size size : x.shape()) size.pin();
  } else if (x.dtype() == bool_ && nesting_ == Nesting::Outermost) {
    // As in `if rate > 0`: only the outcome need be the same in later calls.
    if (const std::optional<Array> value = evaluate_number(node)) {
      const bool outcome = *ArrayData::of(*value).view().data<uint8_t>() != 0;
      record_->conditions.push_back({node, outcome, current_source()});
      return *value;
    }
  }
  // Sizes are pinned afterwards, since their table is suspended meanwhile.
  std::vector<Size> used;
  Array value;
  {
    const Eagerly now;
    const auto input = [&](size_t index) { return example_of(index, operation, purpose); };
    const auto size = [&](Size symbolic) { return used.emplace_back(symbolic).hint(); };
    value = with_weakness(replay(record_->graph, {&node, 1}, input, size)[0], x.is_weak());
  }
  if (purpose == Purpose::Branch) {
    for (const Size size : used) size.pin();
  }
  return value;
}

std::optional<Size> Trace::constant(const Array& x) const {
  const NodeId node = ArrayData::of(x).index;
  if (record_->graph.op(node) != Op::Constant) return std::nullopt;
  return record_->graph.params(node)[0];
}

Trace::VariableUse& Trace::use_of(const Variable& variable) {
  std::vector<VariableUse>& uses = record_->variables;
  if (const auto found = cells_.find(variable.id()); found != cells_.end())
    return uses[found->second];
  const bool nested = nesting_ == Nesting::Nested;
  const Array value =
      nested ? (Outside(*this), variable.value()) : VariableCell::of(variable).load();
  const auto index = static_cast<uint32_t>(uses.size());
  const auto input = static_cast<uint32_t>(record_->inputs.size());
  const NodeId node = add_input({Input::From::Variable, index, nested ? value : Array()},
                                value.dtype(), value.shape());
  note_device(value.device());
  cells_[variable.id()] = index;
  return uses.emplace_back(VariableUse{variable, input, value.is_weak(), node});
}

Array Trace::read(const Variable& variable) {
  const VariableUse& use = use_of(variable);
  const DType dtype = record_->graph[use.current].dtype;
  return with_weakness(stand_in(dtype, variable.shape(), use.current, {}), use.weak);
}

bool Trace::write(const Variable& variable, Array& value) {
  const NodeId node = node_of(value);
  use_of(variable).current = node;
  return true;
}

bool* Trace::find_setting(const std::shared_ptr<SettingCell>& cell) {
  if (nesting_ == Nesting::Nested) {
    return outside_.trace != nullptr ? outside_.trace->find_setting(cell) : nullptr;
  }
  const auto [at, fresh] = cells_.try_emplace(cell.get(), record_->settings.size());
  if (fresh) {
    const bool state = cell->state;
    record_->settings.push_back({cell, state, state});
  }
  return &record_->settings[at->second].current;
}

void Trace::require_all(const Array& passed, const std::string& messages) {
  const NodeId node = node_of(passed);
  Graph& graph = record_->graph;
  graph.add({Op::Check, bool_, {}, {graph.texts.size()}}, {&node, 1}, current_source());
  graph.texts.push_back(messages);
}

bool Trace::print(const std::string& format, const Arrays& values) {
  if (silent_) return true;
  // A format that does not fit its values is an error of this line, not of some later call.
  std::byte zero{};
  format_message(format, std::vector<View>(values.size(), View{&zero, 0, bool_, {}, {}}));
  const NodeIds nodes = nodes_of(values);
  Graph& graph = record_->graph;
  graph.add({Op::Print, bool_, {}, {graph.texts.size()}}, nodes, current_source());
  graph.texts.push_back(format);
  return true;
}

}  // namespace steppe
