#include "runtime/collectives.h"

#include <unistd.h>

#include <algorithm>
#include <climits>
#include <map>

#include "base/fail.h"
#include "base/process_wide.h"
#include "ir/index_set.h"
#include "runtime/backend.h"
#include "runtime/channel.h"
#include "runtime/device_collectives.h"
#include "runtime/layout.h"

namespace steppe::distributed {
namespace {

/// Never destroyed: after a failure, the communicator may still be using its memory.
std::atomic<Channel*> job_channel = nullptr;
std::atomic<pid_t> connected_process = 0;

struct StartedSums {
  int64_t next_ticket = 0;
  std::map<int64_t, std::shared_ptr<Message>> by_ticket;
};

void copy_elements(const View& from, std::byte* to) {
  const Layout layout = Layout::row_major({from.shape.begin(), from.shape.end()});
  backend_for(Device::Cpu).run(Op::Copy, {}, {&from, 1}, layout.over(to, from.dtype));
}

std::shared_ptr<Message> message_of(const Channel& channel, DimSpan params, Views operands) {
  auto message = std::make_shared<Message>();
  message->intent = intent_of(params, operands);
  const Extent extent = extent_of(message->intent, channel);
  message->memory = Memory(extent.bytes);
  if (!extent.contributes) return message;
  std::byte* next = message->memory.data() + extent.own;
  for (const View& operand : operands) {
    copy_elements(operand, next);
    next += operand.size() * size_of(operand.dtype);
  }
  return message;
}

/// Also forgets the earlier sums, which are those of calls that failed.
std::shared_ptr<Message> redeem(int64_t ticket) {
  const ProcessWide<StartedSums> started;
  auto& sums = started->by_ticket;
  const auto found = sums.find(ticket);
  if (found == sums.end()) fail<Error>("distributed", "only one thread at a time may take a step");
  std::shared_ptr<Message> message = std::move(found->second);
  sums.erase(sums.begin(), std::next(found));
  return message;
}

}  // namespace

Place place() {
  const Channel* channel = job_channel;
  return channel == nullptr ? Place() : Place{channel->rank(), channel->size(), true};
}

void connect(std::unique_ptr<Communicator> communicator) {
  const Place old = place();
  const int rank = communicator->rank();
  const int size = communicator->size();
  if (rank < 0 || rank >= size) fail("distributed.init", "there is no rank {} of {}", rank, size);
  // Compiled functions have both as constants.
  if (old.connected && (old.rank != rank || old.size != size)) {
    fail("distributed.init", "rank {} of {} cannot become rank {} of {}", old.rank, old.size, rank,
         size);
  }
  disconnect();
  connected_process = getpid();
  job_channel = new Channel(std::move(communicator));
}

void disconnect() {
  if (connected_process != getpid()) return;
  job_channel.load()->leave();
  leave_interconnect();
}

Intent intent_of(DimSpan params, Views operands) {
  Intent intent{static_cast<Collective>(params[0]), operands[0].dtype,
                static_cast<int32_t>(params[1]), 0, static_cast<uint64_t>(params[2])};
  for (const View& operand : operands) {
    intent.count += operand.size();
    for (const int64_t size : operand.shape) intent.form = mix_hash(intent.form, size + 1);
  }
  return intent;
}

Extent extent_of(const Intent& intent, const Channel& channel) {
  const int64_t bytes = intent.count * size_of(intent.dtype);
  if (intent.kind != Collective::AllGather)
    return {bytes, 0, intent.kind != Collective::Broadcast || intent.argument == channel.rank()};
  if (bytes > INT_MAX) {
    fail("all_gather", "each rank may bring less than 2 GiB: {} bytes; gather it in parts", bytes);
  }
  return {bytes * channel.size(), bytes * channel.rank(), true};
}

Channel& own_channel() {
  if (connected_process != getpid()) {
    fail<Error>("distributed", "a child of fork is no rank of its parent's job");
  }
  return *job_channel;
}

void run_collective(DimSpan params, Views operands, const View& result) {
  Channel& channel = own_channel();
  const auto kind = static_cast<Collective>(params[0]);
  const bool finishes = kind == Collective::FinishSums;
  const std::shared_ptr<Message> message =
      finishes ? redeem(*operands[0].data<int64_t>()) : message_of(channel, params, operands);
  if (kind == Collective::StartSums) {
    channel.start(message);
    const ProcessWide<StartedSums> started;
    *result.data<int64_t>() = started->next_ticket;
    started->by_ticket[started->next_ticket++] = message;
    return;
  }
  finishes ? channel.wait(*message) : channel.send(message);
  copy_elements({message->memory.data(), 0, result.dtype, result.shape, result.strides},
                result.bytes());
}

}  // namespace steppe::distributed
