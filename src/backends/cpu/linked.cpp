// Linking walks a bound plan's steps once, and does then what the runtime and the kernels' drivers
// otherwise do in every call: find the views, choose between contiguous and strided access, and lay
// out a block program's temporaries. A step that is too large for that to matter, or of a kind that
// is rare in small work, is called in the general way with its views ready.

#include "backends/cpu/linked.h"

#include <algorithm>
#include <map>

#include "backends/cpu/blocks.h"
#include "backends/cpu/blocks/routine.h"
#include "backends/cpu/linked/code.h"
#include "runtime/collectives.h"
#include "runtime/control.h"
#include "runtime/effects.h"
#include "runtime/steps.h"

namespace steppe::cpu {
namespace {

// A program's values are whole arrays here, and a few of this size fill L1.
constexpr int64_t kMaxElements = 2048;
// Multiply-adds that take a scalar loop as long as choosing a better kernel does.
constexpr int64_t kMaxProductWork = 128;
// A turn of a loop that touches more elements gains from tiles and packed weights.
constexpr double kMaxTurnWork = 1 << 17;

using Places = std::vector<Place>;

bool is_uniform(const View& view) { return reach_of(view).count == 1; }

bool can_copy(const View& from, const View& to) {
  return from.size() <= (from.contiguous() && to.contiguous() ? kMaxElements : Code::kMaxTabled);
}

void link_copy(Code& code, const Place& from, const Place& to) {
  if (from.size() == 0) return;
  if (can_copy(from, to) || (is_uniform(from) && to.contiguous() && to.size() <= kMaxElements))
    return code.add_copy(from, to);
  code.add_general(std::array{from, to}, [](Views views) { copy(views[0], views[1]); });
}

void link_accumulate(Code& code, const Place& from, const Place& to) {
  if (from.size() == 0) return;
  if (from.dtype == float64 && can_copy(from, to)) return code.add_accumulate(from, to);
  code.add_general(std::array{from, to},
                   [](Views views) { combine_into(Op::Add, views[0], views[1]); });
}

/// A reduction of a contiguous array, seen as one of a matrix.
struct Folding {
  int64_t rows = 1;
  int64_t columns = 1;
  bool each_row = true;
};

/// Nothing unless the reduced axes all come before the others, or all after them.
std::optional<Folding> folding_of(DimSpan from, DimSpan to) {
  Folding folding;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] == 1) continue;
    const bool kept = to[axis] != 1;
    if (folding.rows == 1) folding.each_row = kept;
    if (kept == folding.each_row && folding.columns > 1) return std::nullopt;
    (kept == folding.each_row ? folding.rows : folding.columns) *= from[axis];
  }
  return element_count(to) == 1 ? Folding{1, element_count(from), true} : folding;
}

/// Turns the steps of a plan, or of a loop's body, into code.
class Linker {
 public:
  /// `homes` has the start of each storage. Of the frame, only the arena need be set.
  Linker(Code& code, std::shared_ptr<const Frame> frame, Places homes)
      : code_(code),
        frame_(std::move(frame)),
        plan_(frame_->plan),
        binding_(frame_->binding),
        homes_(std::move(homes)) {}

  Place place_of(const Operand& operand) const {
    Place place{binding_.view(operand.node)};
    if (operand.is_position) return place;
    const Place& home = homes_[plan_.storage_of[operand.node]];
    place.base = home.base;
    place.advance = home.advance;
    return place;
  }

  void link(const Step& step) {
    Places places;
    for (const Operand& operand : plan_.all_operands(step)) places.push_back(place_of(operand));
    if (link_small(step, places)) return;
    code_.add_general(places, [frame = frame_, &step](Views views) {
      const Op op = frame->plan.graph.op(step.root);
      if (op == Op::Collective) {
        const DimSpan params = frame->binding.list(frame->plan.graph[step.root].params);
        return distributed::run_collective(params, Views(views).first(step.input_count),
                                           views.back());
      }
      if (is_effect(op)) return run_effect(frame->plan.graph, step.root, views);
      if (is_control(op)) return run_control(*frame, step, views);
      frame->compute(step, frame->binding.list(step.domain), views);
    });
  }

 private:
  bool link_small(const Step& step, const Places& places) {
    if (!plan_.backend->wants_fusion()) return false;
    if (step.program != kNone) return link_program(step, places);
    const DimSpan params = binding_.list(plan_.graph[step.root].params);
    switch (plan_.graph.op(step.root)) {
      case Op::Matmul:
        return link_product(places);
      case Op::Concatenate:
        return link_concatenate(params[0], places);
      case Op::UpdateSlice:
        return link_update_slice(params, places);
      case Op::Scan:
        return link_scan(step, places);
      default:
        return false;
    }
  }

  bool link_program(const Step& step, const Places& places) {
    const BlockProgram& program = plan_.programs[step.program];
    const DimSpan domain = binding_.list(step.domain);
    const int64_t count = element_count(domain);
    if (count == 0 || count > kMaxElements) return false;
    if (std::ranges::any_of(program.inputs, &BlockProgram::Input::is_position)) return false;
    const auto is_direct = [](const Place& x) { return x.contiguous() || is_uniform(x); };
    if (count > Code::kMaxTabled && !std::ranges::all_of(places, is_direct)) return false;
    std::optional<Folding> folding;
    if (program.reduction) {
      const DType dtype = places.back().dtype;
      folding = folding_of(domain, places.back().shape);
      if (!folding || reducer(program.reduction->op, dtype).total_type != dtype) return false;
    }

    scratch_used_ = 0;
    const Layout dense = Layout::row_major({domain.begin(), domain.end()});
    const auto fresh = [&](DType dtype) { return Place{dense.over(next_scratch(), dtype)}; };
    Places values(places.begin(), places.begin() + step.input_count);
    for (Place& value : values) {
      if (is_direct(value)) continue;
      const Place staged = fresh(value.dtype);
      code_.add_copy(std::exchange(value, staged), staged);
    }
    const Routine routine(program);
    std::map<int, std::byte*> slots;
    for (size_t i = 0; i < program.instructions.size(); ++i) {
      const BlockProgram::Instruction& instruction = program.instructions[i];
      Places operands;
      unsigned uniform = 0;
      for (int j = 0; j < elementwise_info(instruction.op).arity; ++j) {
        operands.push_back(values[instruction.operands[j]]);
        uniform |= unsigned{is_uniform(operands.back())} << j;
      }
      const auto store = std::ranges::find(program.stores, values.size()) - program.stores.begin();
      Place result;
      if (store < std::ssize(program.stores)) {
        result = places[step.input_count + store];
      } else {
        std::byte*& slot = slots[routine.steps[i].slot];
        if (slot == nullptr) slot = next_scratch();
        result = {dense.over(slot, instruction.dtype)};
        if (std::ranges::all_of(operands, is_uniform)) result.shape = result.strides = {};
      }
      code_.add_elementwise(instruction.op, result, operands, result.size(), uniform);
      values.push_back(result);
    }
    if (!folding) return true;
    Place terms = values[program.reduction->operand];
    if (terms.size() < count || !terms.contiguous()) {
      const Place spread = fresh(terms.dtype);
      code_.add_elementwise(Op::Copy, spread, {&terms, 1}, count, 1);
      terms = spread;
    }
    code_.add_fold(program.reduction->op, terms, folding->rows, folding->columns, folding->each_row,
                   places.back());
    return true;
  }

  /// Room for a value of a program, which is free again after the step.
  std::byte* next_scratch() {
    if (scratch_used_ == scratch_.size())
      scratch_.push_back(code_.allocate(kMaxElements * size_of(float64)));
    return scratch_[scratch_used_++];
  }

  bool link_product(const Places& places) {
    const Place& out = places[2];
    const int64_t work = out.size() * places[0].shape.back();
    if (out.rank() != 2 || work == 0 || work > kMaxProductWork) return false;
    if (std::ranges::any_of(places, [](const Place& x) { return x.dtype != float64; }))
      return false;
    code_.add_product(places[0], places[1], out);
    return true;
  }

  bool link_concatenate(int64_t axis, const Places& places) {
    Place window = places.back();
    if (window.size() > kMaxElements) return false;
    for (const Place& input : std::span(places).first(places.size() - 1)) {
      window.shape = input.shape;
      link_copy(code_, input, window);
      window.offset += input.shape[axis] * window.strides[axis];
    }
    return true;
  }

  bool link_update_slice(DimSpan params, const Places& places) {
    const Place& update = places[1];
    const Place& out = places[2];
    if (update.size() == 0 || update.size() > Code::kMaxTabled) return false;
    const bool sets = static_cast<Combine>(params.back()) == Combine::Set;
    if (!sets && out.dtype != float64) return false;
    if (places[0].bytes() != out.bytes()) link_copy(code_, places[0], out);
    const Layout whole{
        {out.shape.begin(), out.shape.end()}, {out.strides.begin(), out.strides.end()}, out.offset};
    const auto layout =
        view_layout(Op::Slice, params, whole, {update.shape.begin(), update.shape.end()});
    const Place window{layout->over(out.base, out.dtype), out.advance};  // NOLINT: never nothing.
    sets ? code_.add_copy(update, window) : code_.add_accumulate(update, window);
    return true;
  }

  bool link_scan(const Step& step, const Places& places) {
    const int index = plan_.graph.param(step.root, 0);
    const Control& control = plan_.graph.control(step.root);
    const BoundControl& bound = binding_.control(index);
    const Plan& body = plan_.bodies[index][0];
    const Binding& binding = *bound.bodies[0];
    // A loop moves only the addresses of its own body.
    const bool moves = std::ranges::any_of(places, [](const Place& x) { return x.advance != 0; });
    if (moves || bound.length == 0 || bound.skips_rows || binding.work() > kMaxTurnWork)
      return false;

    auto code = std::make_unique<Code>();
    const auto along = [&](const Place& sequence) {
      const int64_t advance = sequence.strides[0] * size_of(sequence.dtype);
      std::byte* first = sequence.bytes() + (control.reverse ? (bound.length - 1) * advance : 0);
      return Place{{first, 0, sequence.dtype, {}, {}}, control.reverse ? -advance : advance};
    };
    const auto at = [](std::byte* address) { return Place{{address, 0, bool_, {}, {}}}; };
    // A carry lives in the loop's result. The body's arena is not used for its temporaries, since
    // it may be laid out for tiles.
    const std::span<const Place> results = std::span(places).subspan(step.input_count);
    Places homes(body.storages.size());
    for (StorageId id = 0; id < homes.size(); ++id) {
      const Storage& storage = body.storages[id];
      const View& view = binding.view(storage.node);
      const uint32_t i = storage.index;
      if (storage.kind == Storage::Kind::Constant) {
        homes[id] = at(binding.constants() + binding.offset(id));
      } else if (storage.kind != Storage::Kind::Input) {
        homes[id] = at(code->allocate(byte_count(view.shape, view.dtype)));
      } else if (i >= control.carries && i < control.first_constant()) {
        homes[id] = along(places[i]);
      } else {
        homes[id] = at((i < control.carries ? results[i] : places[i]).bytes());
      }
    }
    for (uint32_t i = 0; i < control.results; ++i) {
      const StorageId id = body.storage_of[body.graph.outputs[i]];
      if (control.is_stacked(i)) homes[id] = along(results[i]);
      if (i < control.carries && body.storages[id].donor == i) homes[id] = at(results[i].bytes());
      if (i < control.carries) link_copy(code_, places[i], results[i]);
      if (i >= control.first_sum()) link_zero(results[i]);
    }

    Linker inner(
        *code, std::make_shared<Frame>(Frame{body, binding, code->allocate(binding.arena_bytes())}),
        std::move(homes));
    for (const Step& inner_step : body.steps) inner.link(inner_step);
    for (uint32_t i = 0; i < control.results; ++i) {
      const Place value = inner.place_of({body.graph.outputs[i]});
      if (i >= control.first_sum()) link_accumulate(*code, value, results[i]);
      if (i < control.carries && value.bytes() != results[i].bytes())
        link_copy(*code, value, results[i]);
    }
    code_.add_loop(std::move(code), bound.length);
    return true;
  }

  void link_zero(const Place& total) {
    const int64_t bytes = byte_count(total.shape, total.dtype);
    Place zeros = total;
    zeros.base = code_.allocate(bytes);
    zeros.offset = 0;
    std::fill_n(zeros.base, bytes, std::byte{0});
    link_copy(code_, zeros, total);
  }

  Code& code_;
  std::shared_ptr<const Frame> frame_;
  const Plan& plan_;
  const Binding& binding_;
  Places homes_;
  std::vector<std::byte*> scratch_;
  size_t scratch_used_ = 0;
};

}  // namespace

struct LinkedPlan::State {
  Arrays inputs;
  Binding binding;
  Code code = {};
  Arrays copies = {};
  std::vector<View> outputs = {};
};

LinkedPlan::LinkedPlan(const Plan& plan, std::span<const int64_t> symbols, Arrays inputs,
                       int threads)
    : state_(new State{inputs, {plan, symbols, inputs, threads}}) {
  const Binding& binding = state_->binding;
  Code& code = state_->code;
  const auto frame =
      std::make_shared<Frame>(Frame{plan, binding, code.allocate(binding.arena_bytes())});
  for (const Array& input : inputs) frame->inputs.push_back(ArrayData::of(input).view().bytes());
  frame->results.resize(plan.results.size());
  for (const StorageId id : plan.results) {
    const View& view = binding.view(plan.storages[id].node);
    frame->results[plan.storages[id].index] = code.allocate(byte_count(view.shape, view.dtype));
  }
  Places homes(plan.storages.size());
  for (StorageId id = 0; id < homes.size(); ++id) homes[id].base = frame->base(id);

  Linker linker(code, frame, std::move(homes));
  size_t region = 0;
  for (uint32_t at = 0; at < plan.steps.size();) {
    const bool starts = region < plan.regions.size() && plan.regions[region].begin == at;
    if (starts && binding.tiling(region++)) {
      const uint32_t end = plan.regions[region - 1].end;
      code.add_general({}, [frame, at, end](Views) { run_steps(*frame, at, end); });
      at = end;
    } else {
      linker.link(plan.steps[at++]);
    }
  }
  for (const NodeId node : plan.graph.outputs) {
    const Place value = linker.place_of({node});
    View output = binding.view(node);
    output.base = value.base;
    if (!value.contiguous()) {
      state_->copies.push_back(
          allocate_array(value.dtype, {value.shape.begin(), value.shape.end()}));
      output = ArrayData::of(state_->copies.back()).view();
      link_copy(code, value, {output});
    }
    state_->outputs.push_back(output);
  }
}

LinkedPlan::~LinkedPlan() = default;

void LinkedPlan::run() { state_->code.run(); }

const View& LinkedPlan::output(size_t index) const { return state_->outputs[index]; }

}  // namespace steppe::cpu
