#include "random/stream.h"

#include <pthread.h>

#include <memory>
#include <random>

#include "base/fail.h"
#include "base/host.h"
#include "base/threefry.h"
#include "ops/apply.h"
#include "ops/arguments.h"
#include "ops/level.h"
#include "ops/promotion.h"
#include "ops/variable_cell.h"
#include "runtime/array_data.h"
#include "runtime/collectives.h"
#include "steppe/ops/elementwise.h"
#include "steppe/ops/variable.h"
#include "steppe/random/random.h"

namespace steppe::random {
namespace {

constinit thread_local int scopes_by_rank = 0;

Array word(uint64_t bits) { return integer_scalar(static_cast<int64_t>(bits), int64); }

/// Like `item`, which takes as long as all the rest of advancing the stream.
uint64_t bits_of(const Array& stored) {
  const bool is_at_hand = stored.device() == Device::Cpu;
  return static_cast<uint64_t>(is_at_hand ? *ArrayData::of(stored).view().data<int64_t>()
                                          : stored.item<int64_t>());
}

uint64_t entropy() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

struct Stream {
  Variable seed{word(entropy())};
  Variable counter{word(0)};

  Stream() { VariableCell::of(counter).may_skip_ahead = true; }

  Array advance() const {
    if (level_stack().innermost != nullptr) {
      const Array position = counter;
      counter.assign(position + 1);
      return threefry(seed, position);
    }
    // Compiled calls that draw hold the same lock, so no two threads get one key.
    const uint64_t key = bits_of(seed);
    VariableCell& cell = VariableCell::of(counter);
    const auto lock = lock_politely(cell.mutex);
    const uint64_t position = bits_of(cell.value);
    if (cell.value.device() == Device::Cpu && can_overwrite(cell.value)) {
      *ArrayData::of(cell.value).view().data<uint64_t>() = position + 1;
    } else {
      cell.value = word(position + 1);
    }
    Array drawn = allocate_array(int64, {});
    *ArrayData::of(drawn).view().data<uint64_t>() = threefry_hash(key, position);
    return drawn;
  }
};

const Stream& stream() {
  // Never destroyed, since other threads may still draw while the process exits.
  static const Stream* const instance = [] {
    const Eagerly eagerly;
    return new Stream;
  }();
  // A step with dropout holds the stream from start to finish, and its thread is not in a child of
  // `fork`. The counter is one word, so the child has it from before that step or after.
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] {
    std::construct_at(&VariableCell::of(instance->seed).mutex);
    std::construct_at(&VariableCell::of(instance->counter).mutex);
  });
  return *instance;
}

}  // namespace

Array threefry(const Array& key, const Array& counter) {
  constexpr std::string_view kName = "threefry";
  if (key.dtype() != int64 || counter.dtype() != int64) {
    fail<TypeError>(kName, "the key and the counter must be int64: {} and {}; use astype",
                    key.dtype(), counter.dtype());
  }
  const Shape shape = broadcast_shapes(kName, key.shape(), counter.shape());
  const auto fitted = [&](const Array& x) {
    return x.ndim() == 0 ? strong(x) : checked_broadcast(kName, x, shape);
  };
  return apply({Op::Threefry, int64, shape}, operands(fitted(key), fitted(counter)));
}

DrawsByRank::DrawsByRank() { ++scopes_by_rank; }
DrawsByRank::~DrawsByRank() { --scopes_by_rank; }

Array next_key() {
  Array key = stream().advance();
  if (const int rank = scopes_by_rank > 0 ? distributed::place().rank : 0; rank != 0) {
    // The positions of examples and elements count up from 0, so these hashes are none of theirs.
    key = threefry(key, integer_scalar(-rank, int64));
  }
  for (const Array& position : example_positions()) key = threefry(key, position);
  return key;
}

void seed(uint64_t value) { set_state({.seed = value}); }

State get_state() {
  const auto read = [](const Variable& variable) {
    return concrete(variable, "random.get_state").item<int64_t>();
  };
  return {static_cast<uint64_t>(read(stream().seed)), read(stream().counter)};
}

void set_state(State state) {
  stream().seed.assign(word(state.seed));
  stream().counter.assign(integer_scalar(state.counter, int64));
}

}  // namespace steppe::random
