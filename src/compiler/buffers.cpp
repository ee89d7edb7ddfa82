// Decides which nodes share memory and for how long. Offsets wait until sizes are known.

#include <algorithm>

#include "compiler/passes.h"

namespace steppe {
namespace {

using Kind = Storage::Kind;

class BufferPlacer {
 public:
  explicit BufferPlacer(Plan& plan)
      : plan_(plan),
        graph_(plan.graph),
        base_(view_bases(graph_)),
        last_use_(graph_.size()),
        after_shared_use_(graph_.size()),
        taken_(graph_.size()) {}

  void run(const std::vector<Update>& updates) {
    find_last_uses();
    assign_storages();
    for (const NodeId output : graph_.outputs) {
      const StorageId id = plan_.storage_of[output];
      Storage& storage = plan_.storages[id];
      if (storage.kind != Kind::Temporary) continue;
      storage.kind = Kind::Result;
      storage.index = static_cast<uint32_t>(plan_.results.size());
      plan_.results.push_back(id);
    }
    for (const Update& update : updates) consider_donating(update);
    for (const Region& region : plan_.regions) mark_tile_locals(region);
    if (plan_.loop_tile) mark_loop_tiles(updates.size());
    list_deaths();
  }

 private:
  /// Whether its elements are those of its base, in order.
  bool lines_up(NodeId id) const {
    while (graph_.op(id) == Op::Reshape) id = graph_.operand(id, 0);
    return base_[id] == id;
  }

  void find_last_uses() {
    std::vector<bool> by_columns(plan_.steps.size());
    for (const Region& region : plan_.regions)
      std::fill(by_columns.begin() + region.begin, by_columns.begin() + region.end,
                region.by_columns);
    for (uint32_t at = 0; at < plan_.steps.size(); ++at) {
      for (const Operand& input : plan_.inputs(plan_.steps[at])) {
        if (input.is_position) continue;
        const NodeId base = base_[input.node];
        last_use_[base] = at;
        // A tile's rows are the same elements under any reshape. Its columns are not, and a step of
        // their region may also run along the first axis of what it reads.
        const bool keeps_to_tile =
            by_columns[at] ? input.node == base && input.tile_axis == 1 : lines_up(input.node);
        if (plan_.steps[at].program == kNone || !keeps_to_tile) after_shared_use_[base] = at + 1;
      }
    }
    for (const NodeId output : graph_.outputs) last_use_[base_[output]] = kNone;
  }

  StorageId add_storage(const Storage& storage) {
    plan_.storages.push_back(storage);
    return static_cast<StorageId>(plan_.storages.size() - 1);
  }

  void assign_storages() {
    std::vector<StorageId>& storage_of = plan_.storage_of;
    storage_of.assign(graph_.size(), kNone);
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (graph_.op(id) == Op::Constant) storage_of[id] = add_storage({Kind::Constant, id});
      if (graph_.op(id) != Op::Input) continue;
      storage_of[id] = add_storage({Kind::Input, id, graph_.param<uint32_t>(id, 0)});
    }
    auto region = plan_.regions.begin();
    for (uint32_t at = 0; at < plan_.steps.size(); ++at) {
      if (region != plan_.regions.end() && at == region->end) ++region;
      const uint32_t first = region != plan_.regions.end() ? std::min(at, region->begin) : at;
      for (const Operand& output : plan_.outputs(plan_.steps[at])) {
        const NodeId node = output.node;
        const NodeId base =
            plan_.steps[at].program == kNone ? updated_base(at) : spent_input(at, node, first);
        const bool in_place = base != kNoNode && storage_of[base] != kNone &&
                              plan_.storages[storage_of[base]].kind == Kind::Temporary;
        if (in_place) taken_[base] = true;
        storage_of[node] =
            in_place ? storage_of[base] : add_storage({Kind::Temporary, node, kNone, at});
        plan_.storages[storage_of[node]].last_step = std::max(at, last_use_[node]);
      }
    }
    for (NodeId id = 0; id < graph_.size(); ++id) storage_of[id] = storage_of[base_[id]];
  }

  /// The base of a Scatter or UpdateSlice, if nothing else reads its memory from this step on.
  NodeId updated_base(uint32_t at) const {
    const Step& step = plan_.steps[at];
    if (!updates_base(graph_.op(step.root))) return kNoNode;
    const NodeId base = graph_.operand(step.root, 0);
    const auto shares = [&](const Operand& input) { return base_[input.node] == base; };
    const bool alone = std::ranges::count_if(plan_.inputs(step), shares) == 1;
    return base_[base] == base && last_use_[base] == at && alone ? base : kNoNode;
  }

  /// A temporary over which a program may write `output`, so that a chain of passes over a large
  /// array needs one copy of it. `first` is the first step of its region, or else itself.
  NodeId spent_input(uint32_t at, NodeId output, uint32_t first) const {
    const Step& step = plan_.steps[at];
    if (plan_.backend->accelerator() != nullptr || plan_.loop_tile || graph_[output].is_scalar() ||
        is_reduction(graph_.op(output)) || last_use_[output] == kNone) {
      return kNoNode;
    }
    for (const Operand& input : plan_.inputs(step)) {
      const NodeId base = base_[input.node];
      if (input.is_position || last_use_[base] != at || graph_[input.node].is_scalar()) continue;
      const Storage& storage = plan_.storages[plan_.storage_of[base]];
      const bool is_free =
          storage.kind == Kind::Temporary && storage.last_step == at && !taken_[base];
      const bool fits =
          size_of(graph_[base].dtype) == size_of(graph_[output].dtype) && lines_up(input.node);
      const bool is_private = storage.first_step >= first || after_shared_use_[base] <= first;
      if (is_free && fits && is_private && reads_before_writing(step, input.node, output))
        return base;
    }
    return kNoNode;
  }

  void consider_donating(const Update& update) {
    const NodeId old_value = graph_.inputs[update.input];
    const NodeId new_value = graph_.outputs[update.output];
    Storage& storage = plan_.storages[plan_.storage_of[new_value]];
    if (storage.kind != Kind::Result || storage.donor != kNone) return;
    const uint32_t at = storage.first_step;
    if (is_view(graph_.op(new_value)) || at < plan_.first_commit || last_use_[old_value] > at)
      return;
    if (last_use_[old_value] < at || updated_base(at) == old_value ||
        reads_before_writing(plan_.steps[at], old_value, storage.node)) {
      storage.donor = update.input;
    }
  }

  /// Whether a step is a program that is done with each element of `input` by the time it writes
  /// the same element of `output`.
  bool reads_before_writing(const Step& step, NodeId input, NodeId output) const {
    if (step.program == kNone) return false;
    const BlockProgram& program = plan_.programs[step.program];
    // Several threads share a row, and may read it again in a later pass.
    if (program.has_row_values() || !program.joined.empty()) return false;
    const auto inputs = plan_.inputs(step);
    const auto outputs = plan_.outputs(step);
    const auto store = std::ranges::find(outputs, output, &Operand::node) - outputs.begin();
    const auto later =
        std::span(program.instructions).subspan(program.stores[store] - inputs.size() + 1);
    for (size_t value = 0; value < inputs.size(); ++value) {
      if (base_[inputs[value].node] != base_[input]) continue;
      const auto reads = [&](const BlockProgram::Instruction& instruction) {
        const auto operands =
            std::span(instruction.operands).first(elementwise_info(instruction.op).arity);
        return std::ranges::find(operands, value) != operands.end();
      };
      if (inputs[value].node != input || std::ranges::any_of(later, reads)) return false;
    }
    return true;
  }

  void mark_tile_locals(const Region& region) {
    for (uint32_t at = region.begin; at < region.end; ++at) {
      for (const Operand& output : plan_.outputs(plan_.steps[at])) {
        Storage& storage = plan_.storages[plan_.storage_of[output.node]];
        if (storage.kind == Kind::Temporary && storage.first_step >= region.begin &&
            storage.last_step < region.end && output.role == TileRole::Sliced) {
          storage.kind = Kind::TileLocal;
          storage.holds_tile = true;
          // Later values in the same memory may have other axes of size 1.
          if (storage.node == output.node) storage.holds_columns = output.tile_axis == 1;
        }
      }
    }
  }

  /// In a tiled loop each thread has its own temporaries and carries.
  void mark_loop_tiles(size_t carries) {
    for (const Step& step : plan_.steps) {
      for (const Operand& output : plan_.outputs(step)) {
        Storage& storage = plan_.storages[plan_.storage_of[output.node]];
        if (storage.kind == Kind::Temporary) storage.holds_tile = output.role == TileRole::Sliced;
      }
    }
    for (size_t i = 0; i < carries; ++i) {
      for (const NodeId node : {graph_.inputs[i], graph_.outputs[i]}) {
        plan_.storages[plan_.storage_of[node]].holds_tile =
            plan_.loop_tile->output_roles[i] == TileRole::Sliced;
      }
    }
  }

  void list_deaths() {
    std::vector<bool> listed(plan_.storages.size());
    for (uint32_t at = 0; at < plan_.steps.size(); ++at) {
      for (const Operand& operand : plan_.all_operands(plan_.steps[at])) {
        if (operand.is_position) continue;
        const StorageId id = plan_.storage_of[operand.node];
        if (plan_.storages[id].last_step != at || listed[id]) continue;
        listed[id] = true;
        plan_.deaths.push_back(id);
      }
    }
  }

  Plan& plan_;
  const Graph& graph_;
  std::vector<NodeId> base_;
  /// By base node: the last step that reads it, or `kNone` if it is returned.
  std::vector<uint32_t> last_use_;
  /// The step after the last that may read, on one tile, another tile's part of it.
  std::vector<uint32_t> after_shared_use_;
  /// Whether another node has its memory.
  std::vector<bool> taken_;
};

}  // namespace

void place_buffers(Plan& plan, const std::vector<Update>& updates) {
  BufferPlacer(plan).run(updates);
}

}  // namespace steppe
