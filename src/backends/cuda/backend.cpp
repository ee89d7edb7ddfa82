#include "backends/cuda/backend.h"

#include <exception>

#include "backends/cuda/loop.h"
#include "backends/cuda/nccl.h"
#include "backends/cuda/primitives.h"
#include "backends/cuda/program.h"
#include "backends/cuda/replay.h"
#include "backends/index_error.h"
#include "base/events.h"
#include "base/host.h"
#include "runtime/layout.h"
#include "runtime/placement.h"
#include "runtime/steps.h"

namespace steppe::cuda {
namespace {

// The driver takes a copy of this much pageable memory without waiting for the queue.
constexpr int64_t kSmallUpload = int64_t{64} << 10;

std::atomic<bool> started = false;

/// Waits for the indices that have been used, and takes what was wrong with them.
Fault take_fault(Gpu& gpu) {
  gpu.has_unchecked_indices = false;
  gpu.synchronize();
  const Fault fault = std::exchange(*gpu.fault, {});
  if (fault.size >= 0) {
    check(driver().cuMemsetD8Async(address_of(gpu.fault_flag), 0, sizeof(uint32_t), gpu.stream),
          "clearing a flag");
  }
  return fault;
}

class CudaTurn final : public Accelerator::Turn {
 public:
  CudaTurn() : gpu_(Gpu::get()), lock_(lock_politely(gpu_.mutex)) {
    ++gpu_.turns;
    ++accelerator_turns();
  }

  ~CudaTurn() override {
    if (has_shared_arena_) gpu_.is_running_plan = false;
    if (--gpu_.turns > 0) return;
    // A call that was cut short must not leave its fault for the next. A commit can have none.
    if (std::exchange(gpu_.has_unchecked_indices, false) && std::uncaught_exceptions() > 0) {
      try {
        take_fault(gpu_);
      } catch (const Error&) {  // The next call will meet it again.
      }
    }
  }

  std::byte* arena(int64_t bytes) override {
    if (!gpu_.is_running_plan) {
      std::byte* shared = gpu_.arena(bytes);
      gpu_.is_running_plan = has_shared_arena_ = true;
      return shared;
    }
    own_arena_ = gpu_.allocate(bytes);
    return static_cast<std::byte*>(own_arena_.get());
  }

  void run(const Frame& frame, uint32_t begin, uint32_t end) override {
    if (events::Sink* sink = events::sink()) {
      // A graph's steps could not be timed one by one.
      sink->used_device();
      return run_steps(frame, begin, end);
    }
    has_shared_arena_ ? run_or_replay(frame, begin, end) : run_steps(frame, begin, end);
  }

 private:
  Gpu& gpu_;
  std::unique_lock<std::recursive_mutex> lock_;
  bool has_shared_arena_ = false;
  /// For a plan that a signal handler runs in the middle of another.
  std::shared_ptr<void> own_arena_;
};

class EventStopwatch final : public Accelerator::Stopwatch {
 public:
  void mark() override {
    const Gpu& gpu = Gpu::get();
    if (used_ == events_.size()) events_.push_back(make_event(0));
    check(driver().cuEventRecord(events_[used_].get(), gpu.stream), "timing");
    ++used_;
  }

  std::vector<double> laps() override {
    // The first event is the last of those before, if there were any.
    const size_t first = has_origin_ ? 1 : 0;
    std::vector<double> seconds(used_ - first);
    if (seconds.empty()) return seconds;
    try {
      Gpu::get().synchronize();
      for (size_t i = 1; i < used_; ++i) {
        float milliseconds = 0;
        check(driver().cuEventElapsedTime(&milliseconds, events_[i - 1].get(), events_[i].get()),
              "timing");
        seconds[i - first] = milliseconds / 1e3;
      }
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a fault fails every later call.
    }
    std::swap(events_[0], events_[std::exchange(used_, 1) - 1]);
    has_origin_ = true;
    return seconds;
  }

 private:
  std::vector<std::shared_ptr<void>> events_;
  size_t used_ = 0;
  bool has_origin_ = false;
};

/// The program that applies an UpdateSlice to its window. Its inputs end with the update.
const Program& updater(Combine combine, const View& update) {
  const View both[] = {update, update};
  return combine == Combine::Set ? copier(update, update.dtype)
                                 : Program::of(Op::Add, both, update.dtype);
}

void update_slice(DimSpan params, Views inputs, const View& output) {
  const View& update = inputs[1];
  if (inputs[0].bytes() != output.bytes()) copy(inputs[0], output);
  const Layout whole = Layout::row_major({output.shape.begin(), output.shape.end()});
  const Layout window =
      *view_layout(Op::Slice, params, whole, {update.shape.begin(), update.shape.end()});
  const View both[] = {window.over(output.bytes(), output.dtype), update};
  const auto combine = static_cast<Combine>(params.back());
  updater(combine, update)
      .run(update.shape, Views(both).last(combine == Combine::Set ? 1 : 2), {both, 1});
}

void concatenate(int axis, Views inputs, View window) {
  for (const View& input : inputs) {
    window.shape = input.shape;
    copy(input, window);
    window.offset += input.shape[axis] * window.strides[axis];
  }
}

/// Asks for the kernels that a primitive may launch. Of the views only types and ranks count.
void prepare_primitive(Op op, DimSpan params, Views inputs, const View& output) {
  if (op == Op::Matmul) prepare_matmul(inputs, output);
  if (op == Op::Convolve) prepare_convolve(inputs, output);
  if (op == Op::MaxPool) prepare_max_pool(inputs);
  if (op == Op::Gather) prepare_gather(inputs, output);
  if (op == Op::Scatter) prepare_scatter(params, inputs);
  if (op == Op::Cumsum) prepare_cumsum(inputs[0]);
  if (op == Op::ArgSort) prepare_argsort(inputs[0]);
  if (op == Op::Cholesky || op == Op::SolveTriangular) prepare_triangular(op, output);
  if (op == Op::UpdateSlice)
    updater(static_cast<Combine>(params.back()), inputs[1]).kernel(output.rank());
  if (op == Op::UpdateSlice || op == Op::Concatenate)
    copier(output, output.dtype).kernel(output.rank());
}

void prepare_plan(const Plan& plan) {
  const Graph& graph = plan.graph;
  const auto outline = [&](NodeId id) {
    static constexpr int64_t kSizes[kMaxRank] = {};
    const DimSpan sizes(kSizes, graph.rank(id));
    return View{nullptr, 0, graph[id].dtype, sizes, sizes};
  };
  for (const Step& step : plan.steps) {
    const Op op = graph.op(step.root);
    if (step.program != kNone) {
      static_cast<const Program&>(*plan.prepared[step.program])
          .kernel(static_cast<int>(graph.list(step.domain).size()));
    } else if (is_control(op)) {
      for (const Plan& body : plan.bodies[graph.param(step.root, 0)]) prepare_plan(body);
      // A loop copies its carries and adds up its sums.
      const Control& control = graph.control(step.root);
      for (uint32_t i = 0; i < control.results; ++i) {
        const View result = outline(step.root + 1 + i);
        if (i < control.carries) updater(Combine::Set, result).kernel(result.rank());
        if (i >= control.first_sum()) updater(Combine::Add, result).kernel(result.rank());
      }
    } else if (op == Op::Collective) {
      for (const Operand& operand : plan.all_operands(step)) {
        const View view = outline(operand.node);
        copier(view, view.dtype).kernel(view.rank());
      }
    } else if (!is_effect(op)) {
      ViewList inputs;
      for (const Operand& input : plan.inputs(step)) inputs.push_back(outline(input.node));
      prepare_primitive(op, hints(graph.params(step.root)), inputs, outline(step.root));
    }
  }
}

class CudaBackend final : public Accelerator {
 public:
  Device device() const override { return Device::Cuda; }

  void run(Op op, DimSpan params, Views inputs, const View& output) const override {
    if (is_elementwise(op) || is_reduction(op) || op == Op::Iota) {
      const DimSpan shape = is_reduction(op) ? inputs[0].shape : output.shape;
      return Program::of(op, inputs, output.dtype)
          .run(shape, op == Op::Iota ? Views(&output, 1) : inputs, {&output, 1});
    }
    switch (op) {
      case Op::Matmul:
        return matmul(inputs, output);
      case Op::Convolve:
        return convolve(params, inputs, output);
      case Op::MaxPool:
        return max_pool(params, inputs, output);
      case Op::Gather:
        return gather(params, inputs, output);
      case Op::Scatter:
        return scatter(params, inputs, output);
      case Op::UpdateSlice:
        return update_slice(params, inputs, output);
      case Op::Concatenate:
        return concatenate(static_cast<int>(params[0]), inputs, output);
      case Op::Cumsum:
        return cumsum(static_cast<int>(params[0]), inputs[0], output);
      case Op::Cholesky:
      case Op::SolveTriangular:
        return triangular(op, params, inputs, output);
      case Op::ArgSort:
        return argsort(params[0] != 0, inputs[0], output,
                       Gpu::get().scratch(argsort_scratch_bytes(inputs[0])));
      default:
        fail(name_of(op), "is not a primitive that a backend computes");
    }
  }

  void check_scatter(DimSpan params, Views inputs) const override {
    prepare_scatter(params, inputs);
    cuda::check_scatter(params, inputs);
  }

  std::unique_ptr<PreparedProgram> prepare(const BlockProgram& program) const override {
    return std::make_unique<Program>(program);
  }

  std::unique_ptr<PreparedLoop> prepare_loop(const Plan& body,
                                             const Control& control) const override {
    return cuda::prepare_loop(body, control);
  }

  void build_kernels(const Plan& plan) const override {
    prepare_plan(plan);
    Kernel::build_all();
  }

  std::string name() const override { return Gpu::get().name; }

  int64_t memory_bytes() const override {
    Gpu::get();
    size_t free = 0;
    size_t total = 0;
    check(driver().cuMemGetInfo_v2(&free, &total), "asking about memory");
    return static_cast<int64_t>(total);
  }

  std::unique_ptr<Stopwatch> stopwatch() const override {
    return std::make_unique<EventStopwatch>();
  }
  std::unique_ptr<distributed::Interconnect> interconnect() const override { return open_nccl(); }

  std::unique_ptr<Turn> take_turn() const override { return std::make_unique<CudaTurn>(); }
  void blame(SourceId source) const override { Gpu::get().blamed = source; }

  void check_indices() const override {
    Gpu& gpu = Gpu::get();
    if (!gpu.has_unchecked_indices) return;
    const Fault fault = take_fault(gpu);
    if (fault.size < 0) return;
    blame_for(static_cast<SourceId>(fault.source), [&] {
      fail_index(fault.index, static_cast<int>(fault.axis), fault.size,
                 static_cast<Negatives>(fault.negatives));
    });
  }

  std::shared_ptr<void> allocate(int64_t bytes) const override {
    return Gpu::get().allocate(bytes);
  }

  void zero(std::byte* memory, int64_t bytes) const override {
    check(driver().cuMemsetD8Async(address_of(memory), 0, bytes, Gpu::get().queue),
          "clearing memory");
  }

  void upload(const std::byte* from, std::byte* to, int64_t bytes) const override {
    if (bytes == 0) return;
    const Gpu& gpu = Gpu::get();
    // `from` may be another library's pinned memory, which the driver would read only later.
    const bool is_small = bytes <= kSmallUpload;
    const std::vector<std::byte> pageable(from, from + (is_small ? bytes : 0));
    const HostUnlocked unlocked(!is_small);
    check(driver().cuMemcpyHtoDAsync_v2(address_of(to), is_small ? pageable.data() : from, bytes,
                                        gpu.stream),
          "copying to the GPU");
    if (!is_small) gpu.synchronize();
  }

  void download(const std::byte* from, std::byte* to, int64_t bytes) const override {
    if (bytes == 0) return;
    const Gpu& gpu = Gpu::get();
    const HostUnlocked unlocked;
    check(driver().cuMemcpyDtoHAsync_v2(to, address_of(from), bytes, gpu.stream),
          "copying from the GPU");
    gpu.synchronize();
  }

  void synchronize() const override { Gpu::get().synchronize(); }
};

}  // namespace

const Accelerator& backend() {
  // Never destroyed, since other threads may still be computing when the process exits.
  static const auto* const instance = [] {
    Gpu::get();
    nvrtc();
    blas();
    started = true;
    return new CudaBackend;
  }();
  return *instance;
}

bool is_started() { return started; }

int ordinal() {
  backend();
  return Gpu::get().ordinal;
}

intptr_t stream() {
  backend();
  return reinterpret_cast<intptr_t>(Gpu::get().stream);
}

void order_before(intptr_t other_stream) {
  const Gpu& gpu = Gpu::get();
  // A wait is for the recording before it, so threads can share the event.
  static const api::Handle event = [] {
    api::Handle made = nullptr;
    check(driver().cuEventCreate(&made, api::kEventDisableTiming), "ordering streams");
    return made;
  }();
  check(driver().cuEventRecord(event, gpu.stream), "ordering streams");
  check(driver().cuStreamWaitEvent(std::bit_cast<api::Handle>(other_stream), event, 0),
        "ordering streams");
}

void synchronize_all_streams() {
  // Not while a graph is being recorded.
  const CudaTurn turn;
  const HostUnlocked waiting;
  check(driver().cuCtxSynchronize(), "queued work");
}

Statistics statistics() {
  const Gpu& gpu = Gpu::get();
  const Gpu::Counters& counted = gpu.counters;
  return {gpu.name,
          counted.kernels_compiled,
          counted.kernels_from_disk,
          static_cast<double>(counted.kernel_microseconds) / 1000,
          counted.graphs_captured,
          counted.graphs_replayed,
          counted.live_bytes,
          counted.peak_bytes};
}

}  // namespace steppe::cuda
