#include "runtime/tile.h"

namespace steppe {

void Tile::load_views(const Step& step) {
  size_t dims = frame_.binding.list(step.domain).size();
  views_.clear();
  for (const Operand& operand : frame_.plan.all_operands(step)) {
    views_.push_back(frame_.binding.view(operand.node));
    dims += 2 * views_.back().shape.size();
  }
  shapes_.clear();
  shapes_.reserve(dims);
}

Tile::Narrowed Tile::narrow(const Step& step) {
  const auto operands = frame_.plan.all_operands(step);
  const DimSpan domain = frame_.binding.list(step.domain);
  load_views(step);
  for (size_t i = 0; i < operands.size(); ++i) {
    const bool holds_tile = place(operands[i], views_[i]);
    if (operands[i].role != TileRole::Sliced) continue;
    if (matrix_) {
      narrow_to_matrix(views_[i], holds_tile, step.program == kNone && i == 1);
    } else {
      narrow_axis(views_[i], operands[i].tile_axis, holds_tile);
    }
  }
  if (step.program == kNone || operands.back().role == TileRole::Whole) return {domain, views_};
  if (!matrix_) return {narrowed(domain, operands.back().tile_axis), views_};
  shapes_.push_back(rows_);
  shapes_.push_back(domain.back());
  return {{shapes_.end() - 2, 2}, views_};
}

Views Tile::whole_operands(const Step& step) {
  const auto operands = frame_.plan.all_operands(step);
  load_views(step);
  for (size_t i = 0; i < operands.size(); ++i) {
    View& view = views_[i];
    const int axis = operands[i].tile_axis;
    if (place(operands[i], view))
      view.offset -= start_ * (view.shape[axis] / extent_) * view.strides[axis];
  }
  return views_;
}

View Tile::rows_of(View whole) {
  shapes_.clear();
  narrow_axis(whole, 0, false);
  return whole;
}

bool Tile::place(const Operand& operand, View& view) {
  if (operand.is_position) return false;
  const StorageId id = frame_.plan.storage_of[operand.node];
  const Storage& storage = frame_.plan.storages[id];
  const bool is_local = storage.kind == Storage::Kind::TileLocal;
  view.base = is_local ? scratch_ + frame_.binding.offset(id) : frame_.base(id);
  if (storage.holds_columns) close_up_rows(view, frame_.binding.view(storage.node).strides[0]);
  return storage.holds_tile;
}

/// Each row of the storage has only the tile's columns, so its rows lie closer together.
void Tile::close_up_rows(View& view, int64_t row_elements) {
  if (row_elements == 0) return;
  const auto closed = [&](int64_t distance) {
    return distance / row_elements * (row_elements / extent_ * room_) + distance % row_elements;
  };
  for (const int64_t stride : view.strides) shapes_.push_back(closed(stride));
  view.strides = {shapes_.end() - view.rank(), shapes_.end()};
  view.offset = closed(view.offset);
}

void Tile::narrow_to_matrix(View& view, bool holds_tile, bool all_rows) {
  for (int64_t rest = holds_tile ? 0 : *matrix_, axis = view.rank() - 3; rest > 0; --axis) {
    view.offset += rest % view.shape[axis] * view.strides[axis];
    rest /= view.shape[axis];
  }
  view.shape = view.shape.last(2);
  view.strides = view.strides.last(2);
  if (!all_rows) narrow_axis(view, 0, holds_tile);
}

void Tile::narrow_axis(View& view, int axis, bool holds_tile) {
  if (!holds_tile) view.offset += start_ * (view.shape[axis] / extent_) * view.strides[axis];
  view.shape = narrowed(view.shape, axis);
}

DimSpan Tile::narrowed(DimSpan shape, int axis) {
  shapes_.append(shape.begin(), shape.end());
  int64_t* copy = shapes_.end() - shape.size();
  copy[axis] = shape[axis] == extent_ ? rows_ : shape[axis] / extent_ * rows_;
  return {copy, shape.size()};
}

}  // namespace steppe
