// Each thread takes the chain that is furthest behind for a few milliseconds, again and again. So
// the chains end together however many there are, an interrupted run has draws from all of them,
// and none waits for another. A chain owns all that it computes with, so its draws are the same on
// any thread.

#include "infer/ensemble.h"

#include <algorithm>
#include <chrono>
#include <mutex>
#include <thread>

#include "base/denormals.h"
#include "base/events.h"
#include "base/fail.h"
#include "base/host.h"
#include "base/thread_pool.h"
#include "base/threefry.h"
#include "infer/chain.h"
#include "ops/apply.h"
#include "random/stream.h"
#include "runtime/array_data.h"
#include "steppe/ops/indexing.h"
#include "transforms/jit_cache.h"

namespace steppe::prob::mcmc {
namespace {

using Clock = std::chrono::steady_clock;

constexpr auto kTurn = std::chrono::milliseconds(10);
constexpr auto kReportInterval = std::chrono::milliseconds(100);
constexpr auto kIdleWait = std::chrono::microseconds(200);
constexpr int kMaxChains = 1024;
constexpr int kMaxTransitions = 1'000'000'000;
constexpr int kMaxDepth = 20;
// Fitting a dense metric of this size takes about a minute, and each step with it a millisecond.
constexpr int64_t kMaxDense = 1000;

struct NoStart {
  Vector position;
};

struct Runner {
  Runner(const Target& target, const SamplerOptions& options, int hmc_steps, uint64_t key,
         int threads)
      : linked(target, threads),
        chain([this](auto position, auto gradient) { return linked.evaluate(position, gradient); },
              target.arrays[0].size().hint(), options, hmc_steps, key) {}

  LinkedTarget linked;
  Chain chain;
};

struct Seat {
  /// Made by the first thread to take it, whose memory then lies apart from the other threads'.
  std::unique_ptr<Runner> runner;
  int draws = 0;
  int divergences = 0;
  /// These are read and written under the lock.
  bool taken = false;
  int known_transitions = 0;
  int known_divergences = 0;
};

template <class T>
void store(const Array& column, int64_t row, T value) {
  ArrayData::of(column).view().data<T>()[row] = value;
}

}  // namespace

struct Ensemble::State {
  Target target;
  SamplerOptions options;
  std::optional<int> hmc_steps;
  uint64_t seed;
  std::vector<Seat> seats;
  Vector start = {};
  Posterior posterior = {};
  std::mutex mutex = {};
  bool stopped = false;

  int length() const { return options.warmup + options.draws; }

  Array allocate(DType dtype, DimSpan shape = {}) const {
    Dims dims = {options.chains, options.draws};
    for (const int64_t size : shape) dims.push_back(size);
    return allocate_array(dtype, dims);
  }

  void record(Seat& seat, const Transition& transition) {
    auto& [linked, chain] = *seat.runner;
    const int64_t row = (&seat - seats.data()) * options.draws + seat.draws;
    linked.constrain(chain.point().position);
    for (size_t i = 0; i < posterior.sites.size(); ++i) {
      const View& value = linked.value(i);
      const int64_t bytes = value.size() * size_of(value.dtype);
      std::copy_n(value.bytes(), bytes,
                  ArrayData::of(posterior.sites[i].second).view().bytes() + row * bytes);
    }
    const Posterior::Stats& stats = posterior.stats;
    store(stats.diverging, row, transition.diverged);
    store(stats.lp, row, chain.point().log_density);
    store(stats.energy, row, transition.energy);
    store(stats.acceptance_rate, row, transition.acceptance);
    store(stats.step_size, row, transition.step_size);
    store<int32_t>(stats.n_steps, row, transition.steps);
    store<int32_t>(stats.tree_depth, row, transition.depth);
    seat.divergences += transition.diverged ? 1 : 0;
    ++seat.draws;
  }

  void take_turn(Seat& seat) {
    if (!seat.runner) {
      seat.runner =
          std::make_unique<Runner>(target, options, hmc_steps.value_or(0),
                                   threefry_hash(seed, &seat - seats.data()), available_threads());
      if (!seat.runner->chain.start(start)) throw NoStart{seat.runner->chain.point().position};
    }
    Chain& chain = seat.runner->chain;
    const auto end = Clock::now() + kTurn;
    do {
      const Transition transition = chain.advance();
      if (chain.transitions() > options.warmup) record(seat, transition);
    } while (chain.transitions() < length() && Clock::now() < end);
  }

  /// Gives back `seat`, if any, and takes the free one that has most left to do, if any.
  Seat* change_seat(Seat* seat) {
    const std::lock_guard lock(mutex);
    if (seat != nullptr) {
      seat->taken = false;
      seat->known_transitions = seat->runner->chain.transitions();
      seat->known_divergences = seat->divergences;
    }
    const auto rank = [&](const Seat& x) { return x.taken ? length() : x.known_transitions; };
    seat = &*std::ranges::min_element(seats, {}, rank);
    if (stopped || rank(*seat) == length()) return nullptr;
    seat->taken = true;
    return seat;
  }

  Progress progress() {
    const std::lock_guard lock(mutex);
    Progress progress{0, int64_t{options.chains} * length(), 0};
    for (const Seat& seat : seats) {
      progress.done += seat.known_transitions;
      progress.divergences += seat.known_divergences;
    }
    return progress;
  }

  bool is_busy() {
    const std::lock_guard lock(mutex);
    return std::ranges::any_of(seats, &Seat::taken);
  }

  /// The caller's thread stays until the others are done, since it alone hears an interrupt.
  void work(bool is_caller) {
    auto next_report = Clock::now() + kReportInterval;
    for (Seat* seat = nullptr; (seat = change_seat(seat)) != nullptr || (is_caller && is_busy());) {
      seat != nullptr ? take_turn(*seat) : std::this_thread::sleep_for(kIdleWait);
      poll_interrupt();
      if (!is_caller || !options.progress || Clock::now() < next_report) continue;
      next_report = Clock::now() + kReportInterval;
      if (options.progress(progress())) continue;
      const std::lock_guard lock(mutex);
      stopped = true;
    }
  }
};

void Ensemble::check(const SamplerOptions& options, std::optional<int> hmc_steps) {
  const std::string_view name = sampler_name(hmc_steps);
  const auto require = [&](std::string_view option, int value, int least, int most) {
    if (value < least || value > most)
      fail(name, "{} must be from {} to {}: got {}", option, least, most, value);
  };
  require("chains", options.chains, 1, kMaxChains);
  require("warmup", options.warmup, 0, kMaxTransitions);
  require("draws", options.draws, 1, kMaxTransitions);
  require("max_depth", options.max_depth, 1, kMaxDepth);
  require("steps", hmc_steps.value_or(1), 1, 1 << kMaxDepth);
  if (!(options.target_accept > 0 && options.target_accept < 1))
    fail(name, "target_accept must be between 0 and 1: got {}", options.target_accept);
  if (JitCache::must_inline())
    fail<TraceError>(name,
                     "a sampler compiles its model itself; call it outside jit, grad and vmap");
}

Ensemble::Ensemble(Target target, SamplerOptions options, std::optional<int> hmc_steps) {
  for (Array& array : target.arrays) array = contiguous_on_host(array);
  const int64_t size = target.arrays[0].size().hint();
  if (size == 0) fail(sampler_name(hmc_steps), "every continuous latent site is empty");
  if (options.mass == Mass::Dense && size > kMaxDense) {
    fail(sampler_name(hmc_steps),
         "a dense mass matrix may have {} rows, but the latent sites have {} numbers; use a "
         "diagonal one",
         kMaxDense, size);
  }
  const uint64_t seed = options.seed ? *options.seed : random::next_key().item<int64_t>();
  std::vector<Seat> seats(options.chains);
  state_.reset(new State{std::move(target), std::move(options), hmc_steps, seed, std::move(seats)});

  State& state = *state_;
  state.start = state.target.arrays[0].to_vector<double>();
  const LinkedTarget linked(state.target, 1);
  for (const std::string& name : state.target.code->names) {
    const View& value = linked.value(state.posterior.sites.size());
    state.posterior.sites.emplace_back(name, state.allocate(value.dtype, value.shape));
  }
  state.posterior.stats = {state.allocate(bool_),   state.allocate(float64),
                           state.allocate(float64), state.allocate(float64),
                           state.allocate(float64), state.allocate(int32),
                           state.allocate(int32)};
}

Ensemble::~Ensemble() = default;

void Ensemble::sample(const Model& model, const Arrays& arguments) {
  State& state = *state_;
  try {
    const events::Span span(events::Activity::Opaque);
    const HostUnlocked unlocked;
    if (state.options.chains == 1) {
      // The threads are then free for large operations.
      const FlushDenormals flush;
      state.work(true);
    } else {
      const int workers = std::min(state.options.chains, available_threads());
      parallel_for(workers, workers, [&](int64_t, int worker) { state.work(worker == 0); });
    }
  } catch (const NoStart& failure) {
    fail_to_start(sampler_name(state.hmc_steps), model, arguments, failure.position,
                  Chain::kStartingTries);
  }
  if (state.options.progress) state.options.progress(state.progress());
}

Posterior Ensemble::result() const {
  Posterior posterior = state_->posterior;
  const int draws = std::ranges::min_element(state_->seats, {}, &Seat::draws)->draws;
  posterior.interrupted = draws < state_->options.draws;
  if (!posterior.interrupted) return posterior;
  const Uninterruptible keeping;
  const auto shorten = [&](Array& x) { x = copy_stored(index(x, {Slice{}, Slice{0, draws}})); };
  for (auto& [name, values] : posterior.sites) shorten(values);
  auto& [diverging, lp, energy, acceptance, step_size, steps, depth] = posterior.stats;
  for (Array* column : {&diverging, &lp, &energy, &acceptance, &step_size, &steps, &depth})
    shorten(*column);
  return posterior;
}

}  // namespace steppe::prob::mcmc
