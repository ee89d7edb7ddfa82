// On a few rows, a product spends its time moving the weight, or the weight's gradient, through the
// cache. Those products of a scan that no carry waits for can share that cost between turns: their
// rows are copied one under another, and multiplied at once. Whether that pays depends on the size
// of the batch, so it is decided at binding, and the plan is the same either way.

#include "runtime/product_batches.h"

#include <algorithm>
#include <array>
#include <memory>
#include <optional>

#include "runtime/control.h"

namespace steppe {
namespace {

using Kind = BatchedProduct::Kind;

// Enough for a product to run at full speed, wherever its weight comes from.
constexpr int64_t kBatchRows = 240;
// How many times larger the weight must be than what a turn copies.
constexpr int64_t kWeightPerCopied = 4;

/// A matrix with contiguous rows.
struct Rows {
  Rows(std::byte* memory, DType dtype, int64_t count, int64_t width)
      : memory(memory), dtype(dtype), shape{count, width}, strides{width, 1} {}

  View view() const { return {memory, 0, dtype, shape, strides}; }
  Rows transposed() const {
    Rows other = *this;
    std::ranges::reverse(other.shape);
    std::ranges::reverse(other.strides);
    return other;
  }

  std::byte* memory;
  DType dtype;
  std::array<int64_t, 2> shape;
  std::array<int64_t, 2> strides;
};

using Place = std::span<std::byte>;

int64_t row_bytes(const View& matrix) { return matrix.shape[1] * size_of(matrix.dtype); }

/// Copies a view of any shape to contiguous memory.
void copy(const Backend& backend, const View& from, std::byte* to) {
  if (from.contiguous()) {
    std::copy_n(from.bytes(), from.size() * size_of(from.dtype), to);
    return;
  }
  const Layout layout = Layout::row_major({from.shape.begin(), from.shape.end()});
  backend.run(Op::Copy, {}, {&from, 1}, {to, 0, from.dtype, layout.shape, layout.strides});
}

/// The steps of a body that run by themselves, and not tile by tile.
std::vector<bool> untiled_steps(const Plan& body, const Binding& binding) {
  std::vector<bool> untiled(body.steps.size(), true);
  for (size_t at = 0; at < body.regions.size(); ++at) {
    const Region& region = body.regions[at];
    if (binding.tiling(at))
      std::fill(untiled.begin() + region.begin, untiled.begin() + region.end, false);
  }
  return untiled;
}

std::vector<bool> storages_read(const Plan& body) {
  std::vector<bool> read(body.storages.size());
  for (const Step& step : body.steps) {
    for (const Operand& input : body.inputs(step)) {
      if (!input.is_position) read[body.storage_of[input.node]] = true;
    }
  }
  return read;
}

std::optional<BatchedProduct> classify(const Plan& body, const Control& control, uint32_t at,
                                       bool is_read) {
  const Step& step = body.steps[at];
  const auto input_index = [&](const Operand& operand) {
    const Storage& storage = body.storages[body.storage_of[operand.node]];
    return storage.kind == Storage::Kind::Input ? storage.index : kNone;
  };
  const auto result = static_cast<uint32_t>(std::ranges::find(body.graph.outputs, step.root) -
                                            body.graph.outputs.begin());
  if (result >= control.first_sum() && result < control.results)
    return is_read ? std::nullopt : std::optional(BatchedProduct{Kind::Summed, at, result});

  const Operand& right = body.inputs(step)[1];
  if (input_index(right) == kNone || input_index(right) < control.first_constant() ||
      right.role != TileRole::Whole)
    return std::nullopt;
  if (control.is_stacked(result) && !is_read) return BatchedProduct{Kind::Late, at, result};
  const uint32_t left = input_index(body.inputs(step)[0]);
  if (left >= control.carries && left < control.first_constant())
    return BatchedProduct{Kind::Early, at, left};
  return std::nullopt;
}

}  // namespace

void choose_batched_products(const Plan& body, const Control& control, BoundControl& bound) {
  if (bound.length < 2 || body.backend->accelerator() != nullptr) return;
  const Binding& binding = *bound.bodies[0];
  const std::vector<bool> untiled = untiled_steps(body, binding);
  const std::vector<bool> read = storages_read(body);
  for (uint32_t at = 0; at < body.steps.size(); ++at) {
    const Step& step = body.steps[at];
    if (body.graph.op(step.root) != Op::Matmul || body.graph.rank(step.root) != 2 || !untiled[at])
      continue;
    auto product = classify(body, control, at, read[body.storage_of[step.root]]);
    if (!product) continue;

    const bool summed = product->kind == Kind::Summed;
    const View& left = binding.view(body.inputs(step)[0].node);
    const View& other = binding.view(summed ? body.inputs(step)[1].node : step.root);
    const int64_t rows =
        bound.rows > 0 ? other.shape[0] / bound.extent * bound.rows : other.shape[0];
    const int64_t height = left.shape[summed ? 0 : 1];
    const int64_t width = other.shape[1];
    if (rows == 0 || 2 * rows > kBatchRows ||
        height * width <= kWeightPerCopied * rows * (height + width))
      continue;
    const auto reserve = [&](int64_t bytes) {
      const int64_t room = round_up(std::min(kBatchRows, rows * bound.length) * bytes, kAlignment);
      return std::exchange(bound.worker_bytes, bound.worker_bytes + room);
    };
    product->left_offset = reserve(height * size_of(left.dtype));
    product->other_offset = reserve(row_bytes(other));
    if (product->kind == Kind::Late) product->places_offset = reserve(sizeof(Place));
    bound.batched.push_back(*product);
  }
}

ProductBatches::ProductBatches(const Frame& frame, const Control& control,
                               const BoundControl& bound, Views inputs, int64_t tile)
    : frame_(frame),
      control_(control),
      bound_(bound),
      inputs_(inputs),
      tile_rows_(std::min(bound.rows, bound.extent - tile * bound.rows)) {
  for (const BatchedProduct& product : bound.batched) batches_.push_back({product});
}

void ProductBatches::sum_into(uint32_t result, const View& total) {
  for (Batch& batch : batches_) {
    if (batch.product.is_term_of(result)) batch.total = total;
  }
}

bool ProductBatches::sums(uint32_t result) const {
  return std::ranges::any_of(bound_.batched,
                             [&](const BatchedProduct& each) { return each.is_term_of(result); });
}

bool ProductBatches::take_product(const Step& step, Views operands) {
  const auto at = static_cast<uint32_t>(&step - frame_.plan.steps.data());
  const auto batch =
      std::ranges::find(batches_, at, [](const Batch& each) { return each.product.step; });
  if (batch == batches_.end()) return false;
  batch->product.kind == Kind::Early ? take_early(*batch, operands) : put_off(*batch, operands);
  return true;
}

void ProductBatches::finish() {
  for (Batch& batch : batches_) {
    if (batch.product.kind != Kind::Early) settle(batch);
  }
}

View ProductBatches::operand(const BatchedProduct& product, int which) const {
  return frame_.view(frame_.plan.all_operands(frame_.plan.steps[product.step])[which]);
}

void ProductBatches::take_early(Batch& batch, Views operands) {
  const BatchedProduct& product = batch.product;
  const View& left = operands[0];
  const View& out = operands[2];
  if (turn_ >= batch.first_turn + batch.turns) {
    // All of the tile's rows, since those that are idle now may not stay so.
    batch.rows = operand(product, 0).shape[0];
    if (bound_.rows > 0) batch.rows = batch.rows / bound_.extent * tile_rows_;
    const int64_t turns = std::min(kBatchRows / batch.rows, bound_.length - turn_);
    const int64_t stride = inputs_[product.index].strides[0];
    const int64_t shape[] = {turns, batch.rows, left.shape[1]};
    const int64_t strides[] = {control_.reverse ? -stride : stride, left.strides[0],
                               left.strides[1]};
    copy(*frame_.plan.backend, {left.base, left.offset, left.dtype, shape, strides},
         frame_.arena + product.left_offset);
    times_weight(product, turns * batch.rows);
    batch.first_turn = turn_;
    batch.turns = turns;
  }
  const int64_t row = (turn_ - batch.first_turn) * batch.rows;
  std::copy_n(frame_.arena + product.other_offset + row * row_bytes(out),
              out.shape[0] * row_bytes(out), out.bytes());
}

void ProductBatches::put_off(Batch& batch, Views operands) {
  const BatchedProduct& product = batch.product;
  const bool summed = product.kind == Kind::Summed;
  const int64_t rows = operands[summed ? 1 : 0].shape[0];
  if (batch.rows + rows > kBatchRows) settle(batch);
  const auto append = [&](const View& matrix, int64_t room) {
    copy(*frame_.plan.backend, matrix, frame_.arena + room + batch.rows * row_bytes(matrix));
  };
  const View& left = operands[0];
  if (summed) {
    const int64_t shape[] = {left.shape[1], left.shape[0]};
    const int64_t strides[] = {left.strides[1], left.strides[0]};
    append({left.base, left.offset, left.dtype, shape, strides}, product.left_offset);
    append(operands[1], product.other_offset);
  } else {
    append(left, product.left_offset);
    std::construct_at(
        reinterpret_cast<Place*>(frame_.arena + product.places_offset) + batch.turns++,
        operands[2].bytes(), rows * row_bytes(operands[2]));
  }
  batch.rows += rows;
}

void ProductBatches::settle(Batch& batch) {
  const BatchedProduct& product = batch.product;
  const int64_t rows = std::exchange(batch.rows, 0);
  if (rows == 0) return;
  if (product.kind == Kind::Late) {
    times_weight(product, rows);
    const std::byte* next = frame_.arena + product.other_offset;
    const auto* places = reinterpret_cast<const Place*>(frame_.arena + product.places_offset);
    for (const Place place : std::span(places, std::exchange(batch.turns, 0))) {
      std::copy_n(next, place.size(), place.data());
      next += place.size();
    }
    return;
  }
  const View left = operand(product, 0);
  const View right = operand(product, 1);
  const Rows lefts(frame_.arena + product.left_offset, left.dtype, rows, left.shape[0]);
  const Rows rights(frame_.arena + product.other_offset, right.dtype, rows, right.shape[1]);
  const Rows columns = lefts.transposed();
  const View operands[] = {columns.view(), rights.view(), operand(product, 2)};
  frame_.accumulate(frame_.plan.steps[product.step], {}, operands, batch.total);
}

void ProductBatches::times_weight(const BatchedProduct& product, int64_t rows) const {
  const View weight = operand(product, 1);
  const Rows lefts(frame_.arena + product.left_offset, operand(product, 0).dtype, rows,
                   weight.shape[0]);
  const Rows results(frame_.arena + product.other_offset, operand(product, 2).dtype, rows,
                     weight.shape[1]);
  const View operands[] = {lefts.view(), weight, results.view()};
  frame_.compute(frame_.plan.steps[product.step], {}, operands);
}

}  // namespace steppe
