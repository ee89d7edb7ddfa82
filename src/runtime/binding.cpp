#include "runtime/binding.h"

#include <algorithm>

#include "base/fail.h"
#include "runtime/accelerator.h"
#include "runtime/arena_layout.h"
#include "runtime/control.h"
#include "runtime/eager.h"
#include "runtime/tiles.h"

namespace steppe {
namespace {

// What a step costs however small it is, in elements.
constexpr double kStepWork = 256;

Dims to_dims(DimSpan dims) { return {dims.begin(), dims.end()}; }

std::vector<DimSpan> strides_of(const Arrays& arrays) {
  std::vector<DimSpan> strides;
  for (const Array& array : arrays) strides.emplace_back(ArrayData::of(array).layout.strides);
  return strides;
}

bool is_temporary(const Storage& storage) {
  return storage.kind == Storage::Kind::Temporary || storage.kind == Storage::Kind::TileLocal;
}

/// The temporaries whose last step is `step`.
std::span<const StorageId> dying_at(const Plan& plan, uint32_t step) {
  const auto last_step = [&](StorageId id) { return plan.storages[id].last_step; };
  return std::ranges::equal_range(plan.deaths, step, {}, last_step);
}

}  // namespace

Binding::Binding(const Plan& plan, std::span<const int64_t> symbols, const Arrays& inputs,
                 int threads)
    : Binding(plan, plan.graph.sizes().evaluate(symbols), strides_of(inputs), threads) {
  symbols_.assign(symbols.begin(), symbols.end());
  for (const DimSpan strides : strides_of(inputs)) {
    input_strides_.insert(input_strides_.end(), strides.begin(), strides.end());
  }
}

Binding::Binding(const Plan& plan, std::span<const int64_t> sizes,
                 std::span<const DimSpan> input_strides, int threads)
    : threads_(threads), offsets_(plan.storages.size()), controls_(plan.bodies.size()) {
  evaluate_lists(plan, sizes);
  lay_out_nodes(plan, input_strides);
  place_constants(plan);
  for (const Step& step : plan.steps) {
    if (!is_control(plan.graph.op(step.root))) continue;
    controls_[plan.graph.param(step.root, 0)] = bind_control(plan, *this, step, sizes, threads);
    work_ += kWorthUnlocking;  // It may run for any length of time.
  }
  tilings_.reserve(plan.regions.size());
  for (const Region& region : plan.regions) {
    const auto& tiling = tilings_.emplace_back(choose_tiling(plan, *this, region, threads));
    if (!tiling) continue;
    for (BoundControl* loop : controls_among(plan, region.begin, region.end)) {
      loop->rows = tiling->rows;
      loop->tasks = tiling->tasks;
    }
  }
  for (const Step& step : plan.steps) {
    if (plan.graph.op(step.root) != Op::Scan) continue;
    const int index = plan.graph.param(step.root, 0);
    choose_batched_products(plan.bodies[index][0], plan.graph.control(step.root),
                            *controls_[index]);
  }
  place_temporaries(plan);
  for (const Step& step : plan.steps) {
    work_ += kStepWork;
    for (const Operand& operand : plan.all_operands(step)) {
      work_ += static_cast<double>(view(operand.node).size());
    }
  }
}

Binding::~Binding() = default;

bool Binding::suits(std::span<const int64_t> symbols, const Arrays& inputs, int threads) const {
  if (threads != threads_ || !std::ranges::equal(symbols, symbols_)) return false;
  auto expected = input_strides_.begin();
  for (const Array& input : inputs) {
    for (const int64_t stride : ArrayData::of(input).layout.strides) {
      if (stride != *expected++) return false;
    }
  }
  return true;
}

DimSpan Binding::keep(DimSpan dims) {
  dims_.insert(dims_.end(), dims.begin(), dims.end());
  return DimSpan(dims_).last(dims.size());
}

void Binding::evaluate_lists(const Plan& plan, std::span<const int64_t> sizes) {
  const Graph& graph = plan.graph;
  size_t capacity = 0;  // Reserved at once, so that spans into `dims_` stay valid.
  for (ListId id = 0; id < graph.list_count(); ++id) capacity += 2 * graph.list(id).size();
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (is_view(graph.op(id)) || graph.op(id) == Op::Input) capacity += graph.rank(id);
  }
  dims_.reserve(capacity);

  lists_.reserve(graph.list_count());
  for (ListId id = 0; id < graph.list_count(); ++id) {
    Dims dims;
    for (const Size size : graph.list(id)) dims.push_back(SizeTable::value_of(size, sizes));
    const Layout layout = Layout::row_major(std::move(dims));
    lists_.push_back({keep(layout.shape), keep(layout.strides)});
  }
}

void Binding::lay_out_nodes(const Plan& plan, std::span<const DimSpan> input_strides) {
  const Graph& graph = plan.graph;
  views_.reserve(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node node = graph[id];
    View view{nullptr, 0, node.dtype, list(node.shape), lists_[node.shape].row_major};
    const StorageId storage = plan.storage_of[id];
    if (storage == kNone) {
      // Nothing reads it from memory.
    } else if (node.op == Op::Input) {
      view.strides = keep(input_strides[list(node.params)[0]]);
    } else if (node.op == Op::Constant) {
      offsets_[storage] = std::ssize(constants_) * size_of(int64);
      constants_.push_back(list(node.params)[0]);
    } else if (is_view(node.op)) {
      const View& operand = views_[graph.operand(id, 0)];
      const Layout from{to_dims(operand.shape), to_dims(operand.strides), operand.offset};
      const auto layout = view_layout(node.op, list(node.params), from, to_dims(view.shape));
      if (!layout) fail<Error>("jit", "a reshape that was planned as a view needs a copy");
      view.offset = layout->offset;
      view.strides = keep(layout->strides);
    }
    views_.push_back(view);
  }
}

void Binding::place_constants(const Plan& plan) {
  constants_address_ = reinterpret_cast<std::byte*>(constants_.data());
  const Accelerator* accelerator = plan.backend->accelerator();
  if (accelerator == nullptr || constants_.empty()) return;
  const int64_t bytes = std::ssize(constants_) * size_of(int64);
  uploaded_constants_ = accelerator->allocate(bytes);
  constants_address_ = static_cast<std::byte*>(uploaded_constants_.get());
  accelerator->upload(constants_on_host(), constants_address_, bytes);
}

int64_t Binding::bytes_of(const Storage& storage) const {
  return byte_count(view(storage.node).shape, view(storage.node).dtype);
}

SmallVector<BoundControl*, 4> Binding::controls_among(const Plan& plan, uint32_t begin,
                                                      uint32_t end) {
  SmallVector<BoundControl*, 4> controls;
  for (uint32_t at = begin; at < end; ++at) {
    const NodeId root = plan.steps[at].root;
    if (is_control(plan.graph.op(root)))
      controls.push_back(controls_[plan.graph.param(root, 0)].get());
  }
  return controls;
}

void Binding::place_temporaries(const Plan& plan) {
  ArenaLayout arena;
  size_t region = 0;
  auto death = plan.deaths.begin();
  for (uint32_t begin = 0, end = 0; begin < plan.steps.size(); begin = end) {
    // The steps of a tiled region all run at once, as far as memory is concerned.
    Tiling* tiling = nullptr;
    end = begin + 1;
    if (region < plan.regions.size() && plan.regions[region].begin == begin) {
      if (auto& chosen = tilings_[region]) {
        tiling = &*chosen;
        end = plan.regions[region].end;
        place_tile_locals(plan, plan.regions[region], *tiling);
        tiling->offset = arena.reserve(tiling->bytes());
      }
      ++region;
    }
    const auto in_arena = [&](const Storage& storage) {
      return tiling != nullptr ? storage.kind == Storage::Kind::Temporary : is_temporary(storage);
    };
    for (uint32_t step = begin; step < end; ++step) {
      for (const Operand& output : plan.outputs(plan.steps[step])) {
        const StorageId id = plan.storage_of[output.node];
        const Storage& storage = plan.storages[id];
        if (in_arena(storage) && storage.first_step == step) {
          offsets_[id] = arena.reserve(bytes_of(storage));
        }
      }
    }
    const auto controls = controls_among(plan, begin, end);
    for (BoundControl* control : controls) control->offset = arena.reserve(control->bytes());
    for (const BoundControl* control : controls) arena.release(control->offset, control->bytes());
    for (; death != plan.deaths.end() && plan.storages[*death].last_step < end; ++death) {
      const Storage& storage = plan.storages[*death];
      if (in_arena(storage)) arena.release(offsets_[*death], bytes_of(storage));
    }
    if (tiling != nullptr) arena.release(tiling->offset, tiling->bytes());
  }
  arena_bytes_ = arena.size();
}

void Binding::place_tile_locals(const Plan& plan, const Region& region, Tiling& tiling) {
  ArenaLayout scratch;
  tiling.partial_offset = scratch.reserve(tiling.worker_bytes);
  const auto is_local = [&](StorageId id) {
    return plan.storages[id].kind == Storage::Kind::TileLocal;
  };
  const auto tile_bytes = [&](StorageId id) {
    const int64_t parts = tiling.extent * std::max<int64_t>(tiling.matrices, 1);
    return bytes_of(plan.storages[id]) / parts * tiling.rows;
  };
  for (uint32_t step = region.begin; step < region.end; ++step) {
    for (const Operand& output : plan.outputs(plan.steps[step])) {
      const StorageId id = plan.storage_of[output.node];
      if (is_local(id) && plan.storages[id].first_step == step)
        offsets_[id] = scratch.reserve(tile_bytes(id));
    }
    for (const StorageId id : dying_at(plan, step)) {
      if (is_local(id)) scratch.release(offsets_[id], tile_bytes(id));
    }
  }
  tiling.worker_bytes = scratch.size();
}

}  // namespace steppe
