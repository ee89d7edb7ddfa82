#include "runtime/channel.h"

#include <algorithm>
#include <chrono>

#include "base/fail.h"
#include "base/host.h"

namespace steppe::distributed {
namespace {

using std::chrono::microseconds;

// A part, and the copy of it that MPI makes to add it up, stay in cache.
constexpr int64_t kPartBytes = 2 << 20;
// MPI's own sum may go through one rank while the others wait. Where each rank would have this much
// of it to do, they divide the work instead.
constexpr int64_t kLeastSliceBytes = 16 << 10;
// MPI moves data only while it is called, but a thread that spun would take a core from the
// backward pass. A rank that is behind may be so for long.
constexpr microseconds kPauseForData{250};
constexpr microseconds kPauseForRanks{1000};
// A caller that has nothing else to do spins for this long before it starts to pause.
constexpr microseconds kSpinForRanks{5000};
constexpr microseconds kPauseOfCaller{50};

template <class T>
void add_up(const std::byte* slices, int count, int64_t length, std::byte* sums) {
  const auto* terms = reinterpret_cast<const T*>(slices);
  auto* totals = reinterpret_cast<T*>(sums);
  for (int i = 1; i < count; ++i) {
    const T* so_far = i == 1 ? terms : totals;
    std::transform(so_far, so_far + length, terms + i * length, totals, std::plus<>());
  }
}

std::string describe_intent(const Intent& intent) {
  const std::string elements = fmt::format("{} {} elements{}", intent.count, intent.dtype,
                                           intent.route == Route::Host ? "" : " on cuda");
  constexpr std::string_view kReductions[] = {"sum", "mean", "max", "min"};
  switch (intent.kind) {
    case Collective::AllReduce:
      return fmt::format("is in all_reduce, for the {} of {}", kReductions[intent.argument],
                         elements);
    case Collective::Broadcast:
      return fmt::format("is in broadcast, of {} from rank {}", elements, intent.argument);
    case Collective::AllGather:
      return "is in all_gather, of " + elements;
    case Collective::Leave:
      return "has exited";
    default:
      return "is averaging gradients of " + elements;
  }
}

}  // namespace

Channel::Channel(std::unique_ptr<Communicator> communicator)
    : communicator_(std::move(communicator)),
      rank_(communicator_->rank()),
      size_(communicator_->size()),
      intents_(size_) {}

void Channel::enqueue(std::shared_ptr<Message> message) {
  const std::lock_guard lock(mutex_);
  if (!failure_.empty()) throw Error(failure_);
  if (waiters_ > 0) {
    fail<Error>("distributed",
                "another collective is under way; make them all from one thread, and "
                "have a signal handler only set a flag");
  }
  queue_.push_back(std::move(message));
}

void Channel::start(std::shared_ptr<Message> message) {
  enqueue(std::move(message));
  const std::lock_guard lock(mutex_);
  if (!background_.joinable()) background_ = std::thread([this] { progress_in_background(); });
  changed_.notify_one();
}

void Channel::send(const std::shared_ptr<Message>& message) {
  enqueue(message);
  wait(*message);
}

void Channel::wait(const Message& message) {
  struct Waiter {
    explicit Waiter(Channel& channel) : channel(channel) {
      const std::lock_guard lock(channel.mutex_);
      ++channel.waiters_;
    }
    ~Waiter() {
      const std::lock_guard lock(channel.mutex_);
      if (--channel.waiters_ == 0 && !channel.queue_.empty()) channel.changed_.notify_one();
    }
    Channel& channel;
  };
  const HostUnlocked unlocked;
  const Waiter waiter(*this);
  const auto patience = std::chrono::steady_clock::now() + kSpinForRanks;
  while (!message.done) {
    const Awaiting awaiting = advance(/*can_be_interrupted=*/true);
    if (message.done) return;
    if (const std::lock_guard lock(mutex_); !failure_.empty() && !message.done)
      throw Error(failure_);
    poll_interrupt();
    if (awaiting == Awaiting::Ranks && std::chrono::steady_clock::now() > patience) {
      std::this_thread::sleep_for(kPauseOfCaller);
    } else {
      std::this_thread::yield();
    }
  }
}

void Channel::leave() {
  try {
    send(std::make_shared<Message>());
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the other ranks report it.
  }
  const HostUnlocked unlocked;
  std::unique_lock lock(mutex_);
  failure_ = "[distributed] this rank has left the job";
  changed_.notify_one();
  std::thread background = std::move(background_);
  lock.unlock();
  if (background.joinable()) background.join();
}

void Channel::progress_in_background() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return !failure_.empty() || (!queue_.empty() && waiters_ == 0); });
    if (!failure_.empty()) return;
    lock.unlock();
    try {
      const Awaiting awaiting = advance(/*can_be_interrupted=*/false);
      if (awaiting == Awaiting::Data) std::this_thread::sleep_for(kPauseForData);
      if (awaiting == Awaiting::Ranks) std::this_thread::sleep_for(kPauseForRanks);
    } catch (const std::exception&) {
      return;  // Whoever waits will find the failure.
    }
    lock.lock();
  }
}

/// Takes the first message as far as it can go without waiting.
Channel::Awaiting Channel::advance(bool can_be_interrupted) {
  const std::lock_guard driving(driving_);
  std::unique_lock lock(mutex_);
  if (queue_.empty() || !failure_.empty()) return Awaiting::Nothing;
  const std::shared_ptr<Message> message = queue_.front();
  lock.unlock();
  bool is_asking = false;
  try {
    if (awaiting_ == Awaiting::Nothing) {
      intents_[rank_] = message->intent;
      communicator_->start_all_gather(reinterpret_cast<std::byte*>(intents_.data()),
                                      sizeof(Intent));
      awaiting_ = Awaiting::Ranks;
      sent_ = 0;
    }
    do {
      is_asking = true;
      if (!communicator_->test()) return awaiting_;
      is_asking = false;
      if (std::exchange(awaiting_, Awaiting::Data) == Awaiting::Ranks) compare_intents();
    } while (start_next_part(*message));
  } catch (const std::exception& error) {
    // A host language's communicator can be interrupted, and the other ranks still count on ours.
    if (is_asking && can_be_interrupted) throw;
    std::string failure = error.what();  // This may need the host's lock, which comes before ours.
    lock.lock();
    failure_ = std::move(failure);
    throw;
  }
  lock.lock();
  queue_.pop_front();
  message->done = true;
  return awaiting_ = Awaiting::Nothing;
}

bool Channel::start_next_part(Message& message) {
  const Intent& intent = message.intent;
  if (message.on_agreement) message.on_agreement();
  if (intent.route != Route::Host || sent_ == intent.count) return false;
  if (slice_ > 0) {
    share_sums(message);
    return true;
  }
  const auto size = static_cast<int>(size_of(intent.dtype));
  const bool gathers = intent.kind == Collective::AllGather;
  const auto count =
      static_cast<int>(gathers ? intent.count : std::min(intent.count - sent_, kPartBytes / size));
  std::byte* part = message.memory.data() + sent_ * size;
  if (gathers) {
    communicator_->start_all_gather(part, count * size);
  } else if (intent.kind == Collective::Broadcast) {
    communicator_->start_broadcast(part, count * size, intent.argument);
  } else if (size_ > 1 && is_floating(intent.dtype) &&
             int64_t{count} / size_ * size >= kLeastSliceBytes) {
    // Floats are only ever summed. What does not divide among the ranks joins the next part.
    slice_ = count / size_;
    terms_.resize(kPartBytes);
    communicator_->start_all_to_all(part, terms_.data(), static_cast<int>(slice_) * size);
    return true;
  } else {
    communicator_->start_all_reduce(part, count, intent.dtype,
                                    static_cast<Reduction>(intent.argument));
  }
  sent_ += count;
  return true;
}

void Channel::share_sums(Message& message) {
  const int64_t size = size_of(message.intent.dtype);
  std::byte* part = message.memory.data() + sent_ * size;
  const auto add = message.intent.dtype == float32 ? add_up<float> : add_up<double>;
  add(terms_.data(), size_, slice_, part + rank_ * slice_ * size);
  communicator_->start_all_gather(part, static_cast<int>(slice_ * size));
  sent_ += std::exchange(slice_, 0) * size_;
}

void Channel::compare_intents() const {
  const Intent& first = intents_[0];
  const auto other = std::ranges::find_if(intents_, [&](const Intent& x) { return x != first; });
  if (other == intents_.end()) return;
  const bool averaging = first.kind == Collective::StartSums && other->kind == first.kind;
  const std::string theirs = describe_intent(*other);
  fail<Error>("distributed", "the ranks are out of step: rank 0 {}, but rank {} {}{}; {}",
              describe_intent(first), other - intents_.begin(), theirs,
              theirs != describe_intent(first) ? ""
              : averaging                      ? " of other parameters"
                                               : " in another shape",
              averaging ? "if their losses use different parameters, turn overlap off"
                        : "all must make the same calls in the same order");
}

}  // namespace steppe::distributed
