// A graph has its addresses built in. The arena's stay put, as do those of variables that are
// updated in place. An argument or a result that keeps moving gets a slot of its own, and is copied
// through that, if it is small. For the rest there is one graph for each set of addresses.

#include "backends/cuda/replay.h"

#include <algorithm>
#include <vector>

#include "backends/cuda/gpu.h"
#include "base/host.h"
#include "runtime/steps.h"

namespace steppe::cuda {
namespace {

constexpr int64_t kLeastLaunches = 4;
constexpr int64_t kMostLaunches = 200'000;
constexpr size_t kMaxTakes = 4;
// Moves in a row, the first sighting included, that earn a slot.
constexpr int kRestless = 3;
constexpr int64_t kSlotAlignment = 256;
// Copying this much takes a tenth as long as a launch.
constexpr int64_t kSlotBytesPerLaunch = int64_t{256} << 10;

/// Whether the host must look at a value, or hear from other ranks, which no graph can do.
bool needs_host(const Plan& plan, const Step& step) {
  const Op op = plan.graph.op(step.root);
  if (op != Op::Scan) return is_control(op) || is_effect(op);
  const Plan& body = plan.bodies[plan.graph.param(step.root, 0)][0];
  return std::ranges::any_of(body.steps,
                             [&](const Step& inner) { return needs_host(body, inner); });
}

/// An input or a result that the steps touch.
struct Port {
  bool is_input;
  uint32_t index;
  /// Its memory, counted in bytes from its first element.
  int64_t lowest;
  int64_t bytes;
  bool is_read;
  bool is_written = false;

  const std::byte* latest = nullptr;
  int moves_in_a_row = 0;
  const std::byte* previous = nullptr;
  /// An offset in the memory for slots, which all plans share.
  std::optional<int64_t> slot = {};

  template <class AnyFrame>
  auto& address(AnyFrame& frame) const {
    return is_input ? frame.inputs[index] : frame.results[index];
  }
};

/// A call that has been seen, and its graph once it has been seen twice.
struct Take {
  std::vector<const std::byte*> addresses;
  std::shared_ptr<void> graph = nullptr;
};

class Replayer {
 public:
  Replayer(uint32_t begin, uint32_t end, bool can_record)
      : begin_(begin), end_(end), is_hopeless_(!can_record) {}

  void run(const Frame& frame) {
    Gpu& gpu = Gpu::get();
    // The first call of a shape is often the only one, so it does no more than it must.
    if (is_hopeless_ || launches_ == 0) return run_directly(frame);
    if (ports_.empty()) find_ports(frame);
    follow_ports(frame);
    if (is_hopeless_) return run_directly(frame);
    if (epoch_ != gpu.epoch) takes_.clear();
    epoch_ = gpu.epoch;

    std::vector<const std::byte*> addresses = {frame.arena};
    for (const Port& port : ports_) addresses.push_back(port.slot ? nullptr : port.latest);
    const auto take = std::ranges::find(takes_, addresses, &Take::addresses);
    if (take == takes_.end()) {
      takes_.insert(takes_.begin(), {std::move(addresses)});
      takes_.resize(std::min(takes_.size(), kMaxTakes));
      return run_directly(frame);
    }
    std::rotate(takes_.begin(), take, take + 1);
    if (!takes_[0].graph) takes_[0].graph = record(frame);
    if (!takes_[0].graph) return run_directly(frame);

    for (const Port& port : ports_) {
      if (port.slot && port.is_read)
        copy(port.latest + port.lowest, slot_memory_ + *port.slot, port.bytes);
    }
    check(driver().cuGraphLaunch(takes_[0].graph.get(), gpu.stream), "launching a graph");
    for (const Port& port : ports_) {
      if (port.slot && port.is_written)
        copy(slot_memory_ + *port.slot, port.latest + port.lowest, port.bytes);
    }
    gpu.has_unchecked_indices |= uses_indices_;
    ++gpu.counters.graphs_replayed;
  }

 private:
  static void copy(const void* from, const void* to, int64_t bytes) {
    check(driver().cuMemcpyDtoDAsync_v2(address_of(to), address_of(from), bytes, Gpu::get().stream),
          "copying");
  }

  void run_directly(const Frame& frame) {
    Gpu& gpu = Gpu::get();
    const int64_t before = gpu.launches;
    run_steps(frame, begin_, end_);
    launches_ = gpu.launches - before;
    is_hopeless_ |= launches_ < kLeastLaunches || launches_ > kMostLaunches;
    if (epoch_ != gpu.epoch) takes_.clear();
    epoch_ = gpu.epoch;
  }

  void find_ports(const Frame& frame) {
    const Plan& plan = frame.plan;
    std::vector<uint32_t> port_of(plan.storages.size(), kNone);
    for (const Step& step : std::span(plan.steps).subspan(begin_, end_ - begin_)) {
      uint32_t position = 0;
      for (const Operand& operand : plan.all_operands(step)) {
        const bool is_output = position++ >= step.input_count;
        if (operand.is_position) continue;
        const StorageId id = plan.storage_of[operand.node];
        const Storage& storage = plan.storages[id];
        const bool is_input = storage.kind == Storage::Kind::Input;
        if (!is_input && storage.kind != Storage::Kind::Result) continue;
        if (port_of[id] == kNone) {
          const View& view = frame.binding.view(storage.node);
          const Reach reach = reach_of(view);
          port_of[id] = static_cast<uint32_t>(ports_.size());
          ports_.push_back({is_input, storage.index, reach.lowest * size_of(view.dtype),
                            reach.count * size_of(view.dtype), !is_output});
        }
        ports_[port_of[id]].is_written |= is_output;
      }
    }
  }

  void follow_ports(const Frame& frame) {
    for (Port& port : ports_) {
      // Two addresses in turn, as a result has while the last one is kept, get a graph each.
      const std::byte* now = port.address(frame);
      const bool moved = now != port.latest && now != port.previous;
      port.previous = std::exchange(port.latest, now);
      port.moves_in_a_row = moved ? std::min(port.moves_in_a_row + 1, kRestless) : 0;
      // Each copy is a launch too.
      const bool affordable =
          2 * slots_ < launches_ && slot_bytes_ + port.bytes <= launches_ * kSlotBytesPerLaunch;
      if (port.slot || port.moves_in_a_row < kRestless || !affordable) continue;
      port.slot = std::exchange(slot_bytes_, slot_bytes_ + round_up(port.bytes, kSlotAlignment));
      ++slots_;
      takes_.clear();
    }
    try {
      slot_memory_ = Gpu::get().slots(slot_bytes_);
    } catch (const MemoryError&) {
      is_hopeless_ = true;
    }
  }

  /// Null if the driver cannot, in which case nothing has run.
  std::shared_ptr<void> record(Frame frame) {
    for (const Port& port : ports_) {
      if (port.slot) port.address(frame) = slot_memory_ + *port.slot - port.lowest;
    }
    Gpu& gpu = Gpu::get();
    const api::Driver& cu = driver();
    const Uninterruptible whole;
    const bool had_indices = std::exchange(gpu.has_unchecked_indices, false);
    bool recorded = cu.cuStreamBeginCapture_v2(gpu.capture_stream, api::kCaptureThreadLocal) == 0;
    gpu.queue = gpu.capture_stream;
    try {
      if (recorded) run_steps(frame, begin_, end_);
    } catch (const std::exception&) {
      recorded = false;  // If it is no fault of the recording, running directly will throw again.
    }
    gpu.queue = gpu.stream;
    uses_indices_ = std::exchange(gpu.has_unchecked_indices, had_indices);

    api::Handle graph = nullptr;
    api::Handle executable = nullptr;
    recorded = cu.cuStreamEndCapture(gpu.capture_stream, &graph) == 0 && recorded &&
               epoch_ == gpu.epoch && cu.cuGraphInstantiateWithFlags(&executable, graph, 0) == 0;
    if (graph != nullptr) cu.cuGraphDestroy(graph);
    is_hopeless_ = !recorded;
    if (!recorded) return nullptr;
    ++gpu.counters.graphs_captured;
    // A graph that is still running is destroyed when it ends.
    return {executable, cu.cuGraphExecDestroy};
  }

  uint32_t begin_;
  uint32_t end_;
  bool is_hopeless_;
  bool uses_indices_ = false;
  int64_t launches_ = 0;
  int64_t slots_ = 0;
  int64_t slot_bytes_ = 0;
  std::byte* slot_memory_ = nullptr;
  uint64_t epoch_ = 0;
  std::vector<Port> ports_;
  /// The most recent first.
  std::vector<Take> takes_;
};

/// Each stretch between the steps that need the host has graphs of its own.
std::vector<Replayer> stretches_of(const Plan& plan, uint32_t begin, uint32_t end) {
  std::vector<Replayer> stretches;
  for (uint32_t at = begin; at < end;) {
    const uint32_t first = at;
    const bool hosted = needs_host(plan, plan.steps[at]);
    while (at < end && needs_host(plan, plan.steps[at]) == hosted) ++at;
    stretches.emplace_back(first, at, !hosted);
  }
  return stretches;
}

struct Recordings {
  std::vector<Replayer> compute;
  std::vector<Replayer> commit;
};

}  // namespace

void run_or_replay(const Frame& frame, uint32_t begin, uint32_t end) {
  if (begin == end) return;
  std::shared_ptr<void>& state = frame.binding.recordings();
  if (!state) {
    const uint32_t middle = frame.plan.first_commit;
    const auto last = static_cast<uint32_t>(frame.plan.steps.size());
    state = std::make_shared<Recordings>(
        Recordings{stretches_of(frame.plan, 0, middle), stretches_of(frame.plan, middle, last)});
  }
  auto& recordings = *static_cast<Recordings*>(state.get());
  for (Replayer& stretch : begin < frame.plan.first_commit ? recordings.compute : recordings.commit)
    stretch.run(frame);
}

}  // namespace steppe::cuda
