// A body is a plan of its own, and a loop runs it again and again by moving the pointers to its
// inputs and results: along the sequences, and back and forth between each carry's two slots. If
// the body is one region, each thread does all that for a tile of the batch, and meets the others
// only at the end, to add up their sums in order.

#include "base/events.h"
#include "base/host.h"
#include "base/thread_pool.h"
#include "runtime/control.h"
#include "runtime/steps.h"
#include "runtime/tile.h"

namespace steppe {
namespace {

constexpr int64_t kIterationsPerPoll = 16;
// In elements. A turn this small gains from saving microseconds, and needs no poll of its own.
constexpr double kSmallTurnWork = 1 << 17;

std::byte*& result_pointer(Frame& frame, uint32_t output) {
  const Plan& plan = frame.plan;
  return frame.results[plan.storages[plan.storage_of[plan.graph.outputs[output]]].index];
}

void run_all_steps(const Frame& frame) {
  run_steps(frame, 0, static_cast<uint32_t>(frame.plan.steps.size()));
}

View at_address(View view, std::byte* address) {
  view.base = address;
  view.offset = 0;
  return view;
}

/// A step's condition. To a profile, each wait for an accelerator is a part of that step.
bool holds(const Frame& frame, const Step& step, const std::byte* condition) {
  const bool is_set = frame.is_set(condition);
  if (events::Sink* sink = events::sink(); sink && frame.plan.backend->accelerator() != nullptr)
    sink->ran_tile(frame, static_cast<uint32_t>(&step - frame.plan.steps.data()));
  return is_set;
}

/// One run of a loop.
struct Loop {
  const Frame& outer;
  const Step& own_step;
  const Control& control;
  const Plan& body;
  const BoundControl& bound;
  Views inputs;
  Views outputs;
  std::byte* memory;
  SmallVector<const std::byte*, 32> packed = {};

  Frame frame_for(int worker) const {
    Frame frame{body, *bound.bodies[0],
                memory + bound.packed_bytes + (bound.tasks - 1) * bound.task_bytes +
                    worker * bound.worker_bytes};
    for (const View& input : inputs) frame.inputs.push_back(input.bytes());
    frame.results.resize(body.results.size());
    frame.packed = packed;
    return frame;
  }

  void pack() const {
    const Frame frame = frame_for(0);
    for (size_t at = 0; at < bound.packed.size(); ++at) {
      const Step& step = body.steps[at];
      if (bound.packed[at] < 0) continue;
      body.backend->pack(frame.view(body.inputs(step)[1]), body.graph[step.root].dtype,
                         memory + bound.packed[at]);
    }
  }

  View total(uint32_t sum, int64_t task) const {
    if (task == 0) return outputs[sum];
    return at_address(outputs[sum], memory + bound.packed_bytes + (task - 1) * bound.task_bytes +
                                        bound.results[sum].total);
  }

  void add(const View& part, const View& total) const {
    const View both[] = {total, part};
    body.backend->run(Op::Add, {}, both, total);
  }

  void add_up_tasks() const {
    for (uint32_t i = control.first_sum(); i < control.results; ++i) {
      for (int64_t task = 1; task < bound.tasks; ++task) add(total(i, task), outputs[i]);
    }
  }

  bool has_role(uint32_t output, TileRole role) const {
    return bound.rows > 0 && body.loop_tile->output_roles[output] == role;
  }
};

/// The operands of all the steps of a body that only computes, found once for the whole loop. For a
/// body of scalars, finding them on every turn would take as long as its arithmetic.
class KeptViews {
 public:
  static bool suit(const Plan& body, const Binding& binding) {
    for (size_t region = 0; region < body.regions.size(); ++region) {
      if (binding.tiling(region)) return false;
    }
    return std::ranges::none_of(body.steps, [&](const Step& step) {
      return is_control(body.graph.op(step.root)) || is_effect(body.graph.op(step.root));
    });
  }

  explicit KeptViews(Frame& frame) : frame_(frame) {
    for (const Step& step : frame.plan.steps) {
      for (const Operand& operand : frame.plan.all_operands(step)) {
        views_.push_back(frame.view(operand));
        if (operand.is_position) continue;
        const Storage& storage = frame.plan.storages[frame.plan.storage_of[operand.node]];
        if (storage.kind == Storage::Kind::Input)
          moving_.emplace_back(views_.size() - 1, &frame.inputs[storage.index]);
        if (storage.kind == Storage::Kind::Result)
          moving_.emplace_back(views_.size() - 1, &frame.results[storage.index]);
      }
    }
  }

  void run_steps(ProductBatches& batches) {
    for (const auto& [view, base] : moving_) views_[view].base = *base;
    const View* next = views_.data();
    for (const Step& step : frame_.plan.steps) {
      const Views operands(next, step.input_count + step.output_count);
      if (!batches.take(step, operands))
        frame_.compute(step, frame_.binding.list(step.domain), operands);
      next += operands.size();
    }
  }

 private:
  const Frame& frame_;
  std::vector<View> views_;
  std::vector<std::pair<size_t, std::byte* const*>> moving_;
};

/// Takes one tile, or everything if the loop is not tiled, through every step.
class Pass {
 public:
  Pass(const Loop& loop, const LoopTurn& turn)
      : loop_(loop),
        control_(loop.control),
        bound_(loop.bound),
        turn_(turn),
        frame_(loop.frame_for(turn.worker)),
        tile_(frame_, bound_.extent, nullptr),
        batches_(frame_, control_, bound_, loop.inputs, turn.tile) {
    tile_.move_to(turn.tile * bound_.rows, bound_.rows);
  }

  void run() {
    begin();
    // A profile hears of each step from the general way of running them.
    if (bound_.rows == 0 && bound_.length >= kIterationsPerPoll && events::sink() == nullptr &&
        frame_.binding.work() < kSmallTurnWork && KeptViews::suit(loop_.body, frame_.binding)) {
      kept_.emplace(frame_);
    }
    for (int64_t done = 0; goes_on(done); ++done) {
      move_to_step(control_.reverse ? bound_.length - 1 - done : done);
      batches_.begin_turn(done);
      const bool ran = !bound_.skips_rows || narrow_to_live_rows();
      if (ran) run_body();
      for (uint32_t i = 0; i < control_.carries; ++i)
        std::swap(frame_.inputs[i], result_pointer(frame_, i));
      for (uint32_t i = control_.first_sum(); i < control_.results; ++i) {
        if (ran && is_mine(i) && !loop_.has_role(i, TileRole::Accumulated) && !batches_.sums(i))
          loop_.add(at_address(loop_.outputs[i], result_pointer(frame_, i)),
                    loop_.total(i, turn_.task));
      }
      if (done % kIterationsPerPoll == 0) poll_interrupt();
    }
    batches_.finish();
    tile_.move_to(turn_.tile * bound_.rows, bound_.rows);
    for (uint32_t i = 0; i < control_.carries; ++i) {
      const View result = my_rows(i, loop_.outputs[i]);
      if (is_mine(i)) copy(at_address(result, frame_.inputs[i]), result);
    }
  }

 private:
  /// What every tile computes alike is the first one's to keep.
  bool is_mine(uint32_t output) const {
    return turn_.tile == 0 || !loop_.has_role(output, TileRole::Whole);
  }
  View my_rows(uint32_t output, const View& whole) {
    return loop_.has_role(output, TileRole::Sliced) ? tile_.rows_of(whole) : whole;
  }
  void copy(const View& from, const View& to) const {
    loop_.body.backend->run(Op::Copy, {}, {&from, 1}, to);
  }

  void begin() {
    for (uint32_t i = 0; i < control_.results; ++i) {
      const BoundControl::Result& result = bound_.results[i];
      if (result.slot >= 0) result_pointer(frame_, i) = frame_.arena + result.slot;
      if (turn_.starts_task && result.total >= 0 && result.bytes > 0)
        loop_.body.backend->zero(loop_.total(i, turn_.task).bytes(), result.bytes);
      if (result.total >= 0) batches_.sum_into(i, loop_.total(i, turn_.task));
      if (i >= control_.carries) continue;
      frame_.inputs[i] = frame_.arena + result.spare;
      const View first = my_rows(i, loop_.inputs[i]);
      copy(first, {frame_.inputs[i], 0, first.dtype, first.shape, loop_.outputs[i].strides});
    }
  }

  bool goes_on(int64_t done) const {
    return control_.op == Op::Scan ? done < bound_.length
                                   : holds(loop_.outer, loop_.own_step, frame_.inputs[0]);
  }

  void move_to_step(int64_t step) {
    const auto slice = [&](const View& stack) {
      return stack.bytes() + step * stack.strides[0] * size_of(stack.dtype);
    };
    for (uint32_t i = control_.carries; i < control_.first_constant(); ++i)
      frame_.inputs[i] = slice(loop_.inputs[i]);
    for (uint32_t i = control_.carries; control_.is_stacked(i); ++i) {
      if (is_mine(i)) result_pointer(frame_, i) = slice(loop_.outputs[i]);
    }
  }

  /// Ends the tile after its live rows, which come first, and does for the rest what the masked
  /// body would have. False if no row is left.
  bool narrow_to_live_rows() {
    const int64_t start = turn_.tile * bound_.rows;
    const int64_t rows = std::min(bound_.rows, bound_.extent - start);
    const int64_t stride = loop_.inputs[control_.carries].strides[1];
    const std::byte* flags = frame_.inputs[control_.carries] + start * stride;
    int64_t live = rows;
    while (live > 0 && flags[(live - 1) * stride] == std::byte{0}) --live;
    for (uint32_t i = 0; live < rows && i < control_.first_sum(); ++i) {
      const int64_t row_bytes = bound_.results[i].bytes / bound_.extent;
      std::byte* result = result_pointer(frame_, i);
      if (control_.is_stacked(i)) {
        std::fill_n(result + (start + live) * row_bytes, (rows - live) * row_bytes, std::byte{0});
      } else if (result != frame_.inputs[i]) {
        const int64_t idle = live * row_bytes;
        std::copy_n(frame_.inputs[i] + idle, (rows - live) * row_bytes, result + idle);
      }
    }
    tile_.move_to(start, live);
    return live > 0;
  }

  void run_body() {
    if (kept_) return kept_->run_steps(batches_);
    if (bound_.rows == 0) return run_untiled_body();
    for (const Step& step : loop_.body.steps) {
      const auto [domain, operands] = tile_.narrow(step);
      if (!batches_.take(step, operands)) run_on_tile(step, domain, operands);
      if (events::Sink* sink = events::sink())
        sink->ran_tile(frame_, static_cast<uint32_t>(&step - loop_.body.steps.data()));
    }
  }

  void run_on_tile(const Step& step, DimSpan domain, Views operands) const {
    if (loop_.body.outputs(step).back().role != TileRole::Accumulated)
      return frame_.compute(step, domain, operands);
    const auto& outputs = loop_.body.graph.outputs;
    const auto sum = static_cast<uint32_t>(std::ranges::find(outputs, step.root) - outputs.begin());
    frame_.accumulate(step, domain, operands, loop_.total(sum, turn_.task));
  }

  void run_untiled_body() {
    uint32_t next = 0;
    for (const BatchedProduct& product : bound_.batched) {
      run_steps(frame_, next, product.step);
      const Step& step = loop_.body.steps[product.step];
      batches_.take(step, views_of(frame_, loop_.body.all_operands(step)));
      next = product.step + 1;
      if (events::Sink* sink = events::sink()) sink->ran(frame_, product.step, next);
    }
    run_steps(frame_, next, static_cast<uint32_t>(loop_.body.steps.size()));
  }

  const Loop& loop_;
  const Control& control_;
  const BoundControl& bound_;
  LoopTurn turn_;
  Frame frame_;
  Tile tile_;
  ProductBatches batches_;
  std::optional<KeptViews> kept_;
};

Loop loop_of(const Frame& frame, const Step& step, Views operands) {
  const int index = frame.plan.graph.param(step.root, 0);
  const BoundControl& bound = frame.binding.control(index);
  Loop loop{frame,
            step,
            frame.plan.graph.control(step.root),
            frame.plan.bodies[index][0],
            bound,
            operands.first(step.input_count),
            operands.subspan(step.input_count),
            frame.arena + bound.offset};
  for (const int64_t offset : bound.packed)
    loop.packed.push_back(offset < 0 ? nullptr : loop.memory + offset);
  return loop;
}

void run_loop(const Loop& loop) {
  const LoopCall call{loop.control,      loop.body,   *loop.bound.bodies[0],
                      loop.bound.length, loop.inputs, loop.outputs};
  if (loop.body.prepared_loop && loop.body.prepared_loop->run(call)) return;
  loop.pack();
  if (loop.bound.tasks == 1) return Pass(loop, {}).run();
  parallel_for(loop.bound.tasks, loop.bound.workers, [&](int64_t tile, int worker) {
    Pass(loop, {tile, tile, true, worker}).run();
  });
  loop.add_up_tasks();
}

}  // namespace

void begin_loop(const Frame& frame, const Step& step) {
  loop_of(frame, step, views_of(frame, frame.plan.all_operands(step))).pack();
}

void run_loop_tile(const Frame& frame, const Step& step, Views operands, const LoopTurn& turn) {
  const Loop loop = loop_of(frame, step, operands);
  Pass(loop, turn).run();
}

void end_loop(const Frame& frame, const Step& step) {
  loop_of(frame, step, views_of(frame, frame.plan.all_operands(step))).add_up_tasks();
}

void run_control(const Frame& frame, const Step& step, Views operands) {
  if (frame.plan.graph.op(step.root) != Op::Cond) return run_loop(loop_of(frame, step, operands));
  const int index = frame.plan.graph.param(step.root, 0);
  const std::vector<Plan>& bodies = frame.plan.bodies[index];
  const BoundControl& bound = frame.binding.control(index);
  const Views inputs = operands.first(step.input_count);
  const Views outputs = operands.subspan(step.input_count);
  const size_t side = holds(frame, step, inputs[0].bytes()) ? 0 : 1;
  Frame branch{bodies[side], *bound.bodies[side], frame.arena + bound.offset};
  for (const View& input : inputs.subspan(1 + side * bodies[0].graph.inputs.size()))
    branch.inputs.push_back(input.bytes());
  branch.results.resize(outputs.size());
  for (uint32_t i = 0; i < outputs.size(); ++i) result_pointer(branch, i) = outputs[i].bytes();
  run_all_steps(branch);
}

}  // namespace steppe
