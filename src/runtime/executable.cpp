#include "runtime/executable.h"

#include <algorithm>
#include <cstring>

#include "base/denormals.h"
#include "base/fail.h"
#include "base/host.h"
#include "base/machine.h"
#include "base/thread_pool.h"
#include "runtime/eager.h"
#include "runtime/packed_matrix.h"
#include "runtime/placement.h"
#include "runtime/steps.h"

namespace steppe {
namespace {

/// Where a call runs: here, or in a turn on an accelerator.
class Venue {
 public:
  /// Scalars that are on the host go to an accelerator together, behind its arena.
  Venue(Frame& frame, const Arrays& inputs)
      : frame_(frame), accelerator_(frame.plan.backend->accelerator()) {
    find_inputs(inputs);
    if (accelerator_ == nullptr) {
      arena_ = Memory(frame.binding.arena_bytes(), Tenure::Brief);
      frame.arena = arena_.data();
      return;
    }
    turn_ = accelerator_->take_turn();
    const int64_t end = round_up(frame.binding.arena_bytes(), kAlignment);
    frame.arena = turn_->arena(end + std::ssize(inputs) * size_of(int64));
    std::vector<int64_t> scalars;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (stored_on(inputs[i]) != Device::Cpu) continue;
      std::byte* address = frame.arena + end + scalars.size() * sizeof(int64_t);
      std::memcpy(&scalars.emplace_back(), std::exchange(frame.inputs[i], address),
                  size_of(inputs[i].dtype()));
    }
    const auto bytes = std::as_bytes(std::span(scalars));
    accelerator_->upload(bytes.data(), frame.arena + end, std::ssize(bytes));
  }

  void compute() const {
    const Plan& plan = frame_.plan;
    run(0, plan.first_commit);
    for (const Step& step : std::span(plan.steps).subspan(plan.first_commit)) {
      const Node node = plan.graph[step.root];
      if (node.op != Op::Scatter) continue;
      frame_.blame(node, [&] {
        plan.backend->check_scatter(frame_.binding.list(node.params),
                                    views_of(frame_, plan.inputs(step)));
      });
    }
    if (accelerator_ != nullptr) accelerator_->check_indices();
  }

  void commit() const {
    run(frame_.plan.first_commit, static_cast<uint32_t>(frame_.plan.steps.size()));
  }

 private:
  /// Asking for the address of a packed weight would unpack it.
  void find_inputs(const Arrays& inputs) {
    const Plan& plan = frame_.plan;
    auto weight = plan.weights.begin();
    for (uint32_t i = 0; i < inputs.size(); ++i) {
      const std::byte* packed = nullptr;
      if (weight != plan.weights.end() && weight->input == i) {
        const auto& kept = kept_.emplace_back(PackedMatrix::of(plan, *weight++, inputs[i]));
        packed = weights_.emplace_back(kept ? kept->data() : nullptr);
      }
      frame_.inputs.push_back(packed != nullptr ? nullptr
                                                : ArrayData::of(inputs[i]).view().bytes());
    }
    frame_.weights = weights_;
  }

  void run(uint32_t begin, uint32_t end) const {
    turn_ ? turn_->run(frame_, begin, end) : run_steps(frame_, begin, end);
  }

  Frame& frame_;
  const Accelerator* accelerator_;
  Memory arena_;
  std::vector<std::shared_ptr<const PackedMatrix>> kept_;
  std::vector<const std::byte*> weights_;
  std::unique_ptr<Accelerator::Turn> turn_;
};

/// The buffers of one call's results, and the arrays over them.
class Results {
 public:
  Results(Frame& frame, Arrays& inputs) : frame_(frame), plan_(frame.plan), inputs_(inputs) {
    homes_.resize(plan_.results.size());
    frame.results.resize(plan_.results.size());
  }

  /// Gives memory to each result that has none and that `wanted` selects.
  template <class Predicate>
  void allocate(const Predicate& wanted) {
    for (const StorageId id : plan_.results) {
      const Storage& storage = plan_.storages[id];
      if (homes_[storage.index].buffer || !wanted(storage)) continue;
      const View& view = frame_.binding.view(storage.node);
      settle(storage, {std::make_shared<Buffer>(byte_count(view.shape, view.dtype),
                                                plan_.backend->device())});
    }
  }

  /// Lets the result that may do so take over the memory of an input, if only `home` holds it.
  void offer(const Update& update, const Array& home) {
    const Storage& storage = plan_.storages[plan_.storage_of[plan_.graph.outputs[update.output]]];
    Array& input = inputs_[update.input];
    if (storage.donor != update.input || &ArrayData::of(input) != &ArrayData::of(home)) return;
    input = {};
    const ArrayData& data = ArrayData::of(home);
    if (can_overwrite(home)) settle(storage, {data.buffer, data.layout.offset});
    input = home;
  }

  Array output(NodeId node) const {
    const View& view = frame_.binding.view(node);
    const StorageId id = plan_.storage_of[node];
    const Storage& storage = plan_.storages[id];
    Home home;
    if (storage.kind == Storage::Kind::Result) {
      home = homes_[storage.index];
    } else if (storage.kind == Storage::Kind::Input) {
      const ArrayData& data = ArrayData::of(inputs_[storage.index]);
      home = {data.buffer, data.layout.offset};
    } else {
      home = {std::make_shared<Buffer>(size_of(view.dtype))};
      std::copy_n(frame_.binding.constants_on_host() + frame_.binding.offset(id),
                  size_of(view.dtype), home.buffer->data());
    }
    return make_array(std::move(home.buffer), view.dtype,
                      {{view.shape.begin(), view.shape.end()},
                       {view.strides.begin(), view.strides.end()},
                       home.offset + view.offset});
  }

 private:
  struct Home {
    std::shared_ptr<Buffer> buffer;
    int64_t offset = 0;
  };

  void settle(const Storage& storage, Home home) {
    const DType dtype = plan_.graph[storage.node].dtype;
    frame_.results[storage.index] = home.buffer->data() + home.offset * size_of(dtype);
    homes_[storage.index] = std::move(home);
  }

  Frame& frame_;
  const Plan& plan_;
  Arrays& inputs_;
  SmallVector<Home, 8> homes_;
};

}  // namespace

std::shared_ptr<const Binding> Executable::bind(std::span<const int64_t> symbols,
                                                const Arrays& inputs) const {
  const int threads = available_threads();
  const auto lock = lock_politely(mutex_);
  auto found = std::ranges::find_if(bindings_, [&](const auto& binding) {
    return binding && binding->suits(symbols, inputs, threads);
  });
  if (found == bindings_.end()) {
    *--found = std::make_shared<const Binding>(plan_, symbols, inputs, threads);
  }
  std::rotate(bindings_.begin(), found, found + 1);
  return bindings_.front();
}

Executable::Executable(Plan plan, std::vector<Update> updates)
    : plan_(std::move(plan)),
      updates_(std::move(updates)),
      bindings_(plan_.backend->accelerator() != nullptr ? kRecordedBindings : kBindings) {
  if (plan_.prologue) {
    prologue_ = std::make_unique<Executable>(std::move(*plan_.prologue), std::vector<Update>());
    plan_.prologue.reset();
  }
}

void Executable::make_ready(std::span<const int64_t> symbols, Arrays& inputs) const {
  const Device device = plan_.backend->device();
  if (prologue_) {
    Arrays scalars;
    std::ranges::copy_if(inputs, std::back_inserter(scalars), [](const Array& input) {
      return stored_on(input) == Device::Cpu && input.ndim() == 0;
    });
    scalars = prologue_->run(symbols, std::move(scalars), {});
    std::ranges::move(scalars, std::back_inserter(inputs));
  }
  for (Array& input : inputs) {
    if (stored_on(input) != device && input.ndim() > 0) input = transfer(input, device);
  }
  for (const uint32_t index : plan_.contiguous_inputs) {
    if (!ArrayData::of(inputs[index]).layout.contiguous())
      inputs[index] = copy_stored(inputs[index]);
  }
}

Executable::Needs Executable::needs(const Binding& binding, const Arrays& inputs) const {
  Needs needs{0, binding.arena_bytes(), 0};
  for (const Array& input : inputs)
    needs.inputs += byte_count(ArrayData::of(input).layout.shape, input.dtype());
  for (const StorageId id : plan_.results) {
    const View& view = binding.view(plan_.storages[id].node);
    if (plan_.storages[id].donor == kNone) needs.results += byte_count(view.shape, view.dtype);
  }
  return needs;
}

void Executable::require_room(const Binding& binding, const Arrays& inputs) const {
  Needs bytes = needs(binding, {});
  // Other inputs may be broadcasts, or mapped from files.
  for (const Update& update : updates_) {
    const Array& variable = inputs[update.input];
    bytes.inputs += byte_count(ArrayData::of(variable).layout.shape, variable.dtype());
  }
  const int64_t total = bytes.inputs + bytes.temporaries + bytes.results;
  if (total <= machine().memory_bytes) return;
  fail<MemoryError>(
      "jit",
      "the call needs {:.2f} GiB, and this process may use {:.2f}: {:.2f} for the "
      "variables that it updates, {:.2f} for intermediate values and {:.2f} for results; "
      "use a smaller batch or model, or checkpoint",
      gibibytes(total), gibibytes(machine().memory_bytes), gibibytes(bytes.inputs),
      gibibytes(bytes.temporaries), gibibytes(bytes.results));
}

Executable::Needs Executable::needs(std::span<const int64_t> symbols, Arrays inputs) const {
  make_ready(symbols, inputs);
  return needs(*bind(symbols, inputs), inputs);
}

Arrays Executable::run(std::span<const int64_t> symbols, Arrays inputs,
                       std::span<const Array* const> homes) const {
  const Device device = plan_.backend->device();
  const bool placed = any_stays_on_host(inputs);
  // Where each output belongs.
  SmallVector<Device, 32> devices(plan_.graph.outputs.size(), device);
  for (const Update& update : updates_) devices[update.output] = stored_on(inputs[update.input]);
  make_ready(symbols, inputs);
  const std::shared_ptr<const Binding> binding = bind(symbols, inputs);
  if (device == Device::Cpu && binding->work() >= kWorthUnlocking) require_room(*binding, inputs);
  const HostUnlocked unlocked(binding->work() >= kWorthUnlocking);
  const FlushDenormals flush;
  Frame frame{plan_, *binding, nullptr};
  Results results(frame, inputs);
  results.allocate([](const Storage& storage) { return storage.donor == kNone; });
  const Venue venue(frame, inputs);
  venue.compute();

  // Only now is it known who holds the old values: a signal handler may have just read them.
  for (size_t i = 0; i < homes.size(); ++i) {
    if (stored_on(*homes[i]) == device) results.offer(updates_[i], *homes[i]);
  }
  results.allocate([](const Storage& /*storage*/) { return true; });
  Arrays outputs;
  outputs.reserve(plan_.graph.outputs.size());
  const Uninterruptible decided;
  for (const NodeId node : plan_.graph.outputs) {
    Array output = owned(results.output(node));
    ArrayData::edit(output).placed = placed;
    const bool rises = stored_on(output) == Device::Cpu && devices[outputs.size()] != Device::Cpu;
    outputs.push_back(rises ? transfer(output, device) : std::move(output));
  }
  for (const Update& update : updates_) {
    Array& value = outputs[update.output];
    if (ArrayData::of(value).buffer->ownership() != Buffer::Ownership::Owned) {
      value = copy_stored(value);
    }
  }
  venue.commit();
  for (const Update& update : updates_) {
    Array& value = outputs[update.output];
    if (stored_on(value) != devices[update.output]) value = transfer(value, Device::Cpu);
  }
  return outputs;
}

}  // namespace steppe
