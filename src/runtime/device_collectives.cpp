// Only the data takes the interconnect. The ranks still compare their intents on the channel, and
// each starts its part once all agree, so a disagreement is an error and never reaches the devices.

#include "runtime/device_collectives.h"

#include <algorithm>
#include <cstring>
#include <deque>

#include "base/fail.h"
#include "base/host.h"
#include "base/process_wide.h"
#include "runtime/collectives.h"
#include "runtime/interconnect.h"
#include "runtime/layout.h"
#include "runtime/placement.h"

namespace steppe::distributed {
namespace {

using Exchange = Interconnect::Exchange;

/// Both are empty until the ranks have met.
struct Meeting {
  std::shared_ptr<Interconnect> interconnect;
  std::string obstacle;
};

struct Job {
  Meeting meeting;
  /// Those under way, by their tickets' addresses: reading a ticket would wait for the device.
  std::deque<std::pair<const std::byte*, std::shared_ptr<Exchange>>> sums;
};

/// What a rank tells the others when they meet, or why it cannot.
template <class Content>
struct Offer {
  Content content = {};
  std::array<char, 256> failure = {};
};

template <class Maker>
auto offer_of(const Maker& make) {
  Offer<decltype(make())> offer;
  try {
    offer.content = make();
  } catch (const Error& error) {
    const std::string_view text = error.what();
    text.substr(text.find("] ") + 2).copy(offer.failure.data(), offer.failure.size() - 1);
  }
  return offer;
}

template <class Record>
std::vector<Record> gather_records(Channel& channel, const Record& own) {
  auto message = std::make_shared<Message>();
  message->intent = {.kind = Collective::AllGather, .count = sizeof(Record)};
  message->memory = Memory(int64_t{sizeof(Record)} * channel.size());
  std::memcpy(message->memory.data() + sizeof(Record) * channel.rank(), &own, sizeof(Record));
  channel.send(message);
  std::vector<Record> all(channel.size());
  std::memcpy(static_cast<void*>(all.data()), message->memory.data(), sizeof(Record) * all.size());
  return all;
}

std::string obstacle_among(const std::vector<Offer<Interconnect::Identity>>& offers) {
  for (size_t rank = 0; rank < offers.size(); ++rank) {
    const auto& [identity, failure] = offers[rank];
    if (failure[0] != '\0') return fmt::format("on rank {}, {}", rank, failure.data());
    if (identity.version != offers[0].content.version)
      return fmt::format("ranks 0 and {} have different versions of NCCL; install one", rank);
    for (size_t other = 0; other < rank; ++other) {
      if (offers[other].content.device != identity.device) continue;
      return fmt::format("ranks {} and {} share a GPU, which NCCL forbids; give each its own",
                         other, rank);
    }
  }
  return {};
}

Meeting meet(const Accelerator& accelerator, Channel& channel, Intent first) {
  auto greeting = std::make_shared<Message>();
  greeting->intent = first;
  greeting->intent.route = Route::Meeting;
  channel.send(greeting);
  // All are here now. One that turned back would leave the rest waiting in `join`.
  const Uninterruptible together;
  std::shared_ptr<Interconnect> interconnect;
  const auto identity = offer_of([&] {
    interconnect = accelerator.interconnect();
    return interconnect->identity();
  });
  std::string obstacle = obstacle_among(gather_records(channel, identity));
  if (!obstacle.empty()) return {nullptr, std::move(obstacle)};
  const auto own = offer_of(
      [&] { return channel.rank() == 0 ? interconnect->invite() : Interconnect::Invitation{}; });
  const auto [invitation, failure] = gather_records(channel, own)[0];
  if (failure[0] != '\0') fail<DeviceError>("distributed", "on rank 0, {}", failure.data());
  interconnect->join(invitation, channel.rank(), channel.size());
  return {std::move(interconnect), {}};
}

void through_host(const Accelerator& accelerator, DimSpan params, Views operands,
                  const View& result) {
  std::vector<View> hosted(operands.begin(), operands.end());
  const std::vector<Memory> copies = download_views(accelerator, hosted);
  const int64_t bytes = result.size() * size_of(result.dtype);
  const Memory copy(bytes);
  run_collective(params, hosted, {copy.data(), 0, result.dtype, result.shape, result.strides});
  accelerator.upload(copy.data(), result.bytes(), bytes);
}

std::shared_ptr<Exchange> start(const Accelerator& accelerator, Interconnect& interconnect,
                                Channel& channel, const Intent& intent, Views operands) {
  const Extent extent = extent_of(intent, channel);
  const std::shared_ptr<Exchange> exchange = interconnect.prepare(intent, extent.bytes);
  std::byte* next = exchange->data() + extent.own;
  for (const View& operand : extent.contributes ? operands : Views()) {
    const Layout layout = Layout::row_major({operand.shape.begin(), operand.shape.end()});
    accelerator.run(Op::Copy, {}, {&operand, 1}, layout.over(next, operand.dtype));
    next += operand.size() * size_of(operand.dtype);
  }
  auto message = std::make_shared<Message>();
  message->intent = intent;
  message->intent.route = Route::Interconnect;
  message->on_agreement = [exchange] { exchange->start(); };
  channel.send(message);
  return exchange;
}

/// Also forgets the earlier sums, which are those of calls that failed.
std::shared_ptr<Exchange> redeem_by_address(const std::byte* ticket) {
  const ProcessWide<Job> job;
  auto& sums = job->sums;
  const auto found = std::find_if(sums.rbegin(), sums.rend(),
                                  [&](const auto& sum) { return sum.first == ticket; });
  if (found == sums.rend()) fail<Error>("distributed", "only one thread at a time may take a step");
  std::shared_ptr<Exchange> exchange = std::move(found->second);
  sums.erase(sums.begin(), found.base());
  return exchange;
}

}  // namespace

void run_collective(const Accelerator& accelerator, DimSpan params, Views operands,
                    const View& result) {
  // What a bad index has spoiled must not reach the other ranks.
  accelerator.check_indices();
  Channel& channel = own_channel();
  const Intent intent = intent_of(params, operands);
  Meeting meeting = ProcessWide<Job>()->meeting;
  if (!meeting.interconnect && meeting.obstacle.empty()) {
    meeting = meet(accelerator, channel, intent);
    ProcessWide<Job>()->meeting = meeting;
  }
  if (!meeting.interconnect) return through_host(accelerator, params, operands, result);

  std::shared_ptr<Exchange> exchange =
      intent.kind == Collective::FinishSums
          ? redeem_by_address(operands[0].bytes())
          : start(accelerator, *meeting.interconnect, channel, intent, operands);
  if (intent.kind == Collective::StartSums) {
    ProcessWide<Job>()->sums.emplace_back(result.bytes(), std::move(exchange));
    return;
  }
  exchange->finish();
  const View all{exchange->data(), 0, result.dtype, result.shape, result.strides};
  accelerator.run(Op::Copy, {}, {&all, 1}, result);
}

std::string interconnect_obstacle() { return ProcessWide<Job>()->meeting.obstacle; }

void leave_interconnect() {
  ProcessWide<Job>()->sums.clear();
  // Closing it waits for the device, so that happens once the lock is released.
  const Meeting over = std::exchange(ProcessWide<Job>()->meeting, {});
}

}  // namespace steppe::distributed
