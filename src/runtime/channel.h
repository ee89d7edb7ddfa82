#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "base/allocator.h"
#include "ir/collective.h"
#include "steppe/runtime/communicator.h"

namespace steppe::distributed {

/// How a message's data travels. The channel moves only the host's.
enum class Route : uint8_t {
  Host,
  Interconnect,
  /// It has none yet: the ranks are about to find out whether they have an interconnect.
  Meeting,
};

/// What a rank is about to do.
struct Intent {
  Collective kind = Collective::Leave;
  DType dtype = uint8;
  int32_t argument = 0;
  /// The elements that each rank brings.
  int64_t count = 0;
  /// A hash of the operands' shapes and the node's tag.
  uint64_t form = 0;
  Route route = Route::Host;

  bool operator==(const Intent& other) const = default;
};

/// One collective. It has its own memory, since its caller may be interrupted and gone.
struct Message {
  Intent intent;
  Memory memory = {};
  /// For another route. Whoever drives the queue calls it, once the ranks agree.
  std::function<void()> on_agreement = {};
  std::atomic<bool> done = false;
};

/// A queue of collectives over a communicator. Before each one the ranks compare their intents, so
/// those that are out of step get an error, and not a hang or one another's bytes. After an error
/// the channel stays broken.
class Channel {
 public:
  explicit Channel(std::unique_ptr<Communicator> communicator);

  int rank() const { return rank_; }
  int size() const { return size_; }

  /// Queues a message, which then makes progress on a thread of the channel's own.
  void start(std::shared_ptr<Message> message);
  /// Drives the queue on this thread until a message that was started is done.
  void wait(const Message& message);
  /// Both at once, with no other thread.
  void send(const std::shared_ptr<Message>& message);
  /// Waits for the other ranks to do the same, or gives those that carry on an error.
  void leave();

 private:
  enum class Awaiting : uint8_t { Nothing, Ranks, Data };

  void enqueue(std::shared_ptr<Message> message);
  Awaiting advance(bool can_be_interrupted);
  bool start_next_part(Message& message);
  void share_sums(Message& message);
  void compare_intents() const;
  void progress_in_background();

  const std::unique_ptr<Communicator> communicator_;
  const int rank_;
  const int size_;

  /// Guards this group of members, and is never held while the communicator is called.
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::shared_ptr<Message>> queue_;
  std::string failure_;
  int waiters_ = 0;
  std::thread background_;

  /// Guards the communicator, and the state of the first message in the queue.
  std::mutex driving_;
  Awaiting awaiting_ = Awaiting::Nothing;
  std::vector<Intent> intents_;
  int64_t sent_ = 0;
  /// While the ranks exchange a part to sum a slice each: its elements, and every rank's terms.
  int64_t slice_ = 0;
  std::vector<std::byte> terms_;
};

}  // namespace steppe::distributed
