#include "steppe/ops/variable.h"

#include "base/host.h"
#include "ops/level.h"
#include "ops/variable_cell.h"
#include "runtime/placement.h"
#include "shape/format.h"
#include "steppe/ops/elementwise.h"

namespace steppe {
namespace {

/// In a form that a plan can update in place, and that nobody else can change.
Array storable(Array stored) {
  const ArrayData& data = ArrayData::of(stored);
  const bool ours = data.buffer->ownership() == Buffer::Ownership::Owned;
  return placed(ours && data.layout.contiguous() ? std::move(stored) : copy_stored(stored));
}

bool* overridden(const std::shared_ptr<SettingCell>& cell) {
  for (Level* level = level_stack().innermost; level != nullptr; level = level->outer()) {
    if (bool* state = level->find_setting(cell); state != nullptr) return state;
  }
  return nullptr;
}

}  // namespace

VariableCell::VariableCell(Array initial)
    : value(std::move(initial)),
      dtype(value.dtype()),
      device(value.device()),
      shape(value.shape()),
      requires_grad("a variable's requires_grad", false) {}

Array VariableCell::load() {
  const auto lock = lock_politely(mutex);
  return value;
}

Variable::Variable(const Array& initial, bool requires_grad)
    : cell_(std::make_shared<VariableCell>(
          storable(reveal(initial, "Variable", Purpose::Initialise)))) {
  const Eagerly now;
  set_requires_grad(requires_grad);
}

Array Variable::value() const {
  for (Level* level = level_stack().innermost; level != nullptr; level = level->outer()) {
    if (Array value = level->read(*this); value.defined()) return value;
  }
  return cell_->load();
}

Shape Variable::shape() const { return cell_->shape; }

// A trace has to guard the type even if it never uses the value.
DType Variable::dtype() const { return is_tracing() ? value().dtype() : cell_->dtype.load(); }

Device Variable::device() const { return is_tracing() ? value().device() : cell_->device.load(); }

void Variable::assign(const Array& value) const {
  const Array old = this->value();
  if (value.shape() != old.shape()) {
    fail("assign", "a variable keeps its shape: it has {} and was given {}", old.shape(),
         value.shape());
  }
  const bool adapts =
      (value.is_weak() || old.is_weak()) && (is_floating(old.dtype()) || is_integer(value.dtype()));
  if (value.dtype() != old.dtype() && !adapts) {
    fail<TypeError>("assign", "a variable keeps its type: it has {} and was given {}; use astype",
                    old.dtype(), value.dtype());
  }
  Array next = with_weakness(astype(value, old.dtype()), old.is_weak());
  innermost_owner({&next, 1});
  for (Level* level = level_stack().innermost; level != nullptr; level = level->outer()) {
    if (level->write(*this, next)) return;
  }
  next = storable(transfer(concrete(next, "assign"), old.device()));
  const auto lock = lock_politely(cell_->mutex);
  if (next.dtype() != cell_->dtype || next.device() != cell_->device) {
    fail<Error>("assign", "another thread converted the variable");
  }
  cell_->value = std::move(next);
}

void Variable::convert(DType dtype) const {
  if (dtype == this->dtype()) return;
  if (level_stack().innermost != nullptr) {
    fail<TraceError>("to",
                     "a variable cannot change type inside jit, grad or vmap; convert it first");
  }
  if (requires_grad() && !is_floating(dtype)) {
    fail<TypeError>("to", "a variable that requires a gradient must be floating, not {}", dtype);
  }
  const auto lock = lock_politely(cell_->mutex);
  cell_->value = with_weakness(astype(cell_->value, dtype), false);
  cell_->dtype = dtype;
}

void Variable::convert(Device device) const {
  if (device == cell_->device) return;
  if (level_stack().innermost != nullptr) {
    fail<TraceError>("to",
                     "a variable cannot change device inside jit, grad or vmap; move it first");
  }
  const auto lock = lock_politely(cell_->mutex);
  cell_->value = storable(transfer(cell_->value, device));
  cell_->device = device;
}

bool Variable::requires_grad() const { return cell_->requires_grad.get(); }

void Variable::set_requires_grad(bool required) const {
  if (required && !is_floating(dtype())) {
    fail<TypeError>("Variable", "only a floating variable can require a gradient, not {}", dtype());
  }
  cell_->requires_grad.set(required);
}

Setting::Setting(std::string name, bool state) : cell_(std::make_shared<SettingCell>()) {
  cell_->name = std::move(name);
  cell_->state = state;
}

bool Setting::get() const {
  const bool* state = overridden(cell_);
  return state != nullptr ? *state : cell_->state.load();
}

void Setting::set(bool state) const {
  if (bool* slot = overridden(cell_)) {
    *slot = state;
  } else {
    cell_->state = state;
  }
}

}  // namespace steppe
