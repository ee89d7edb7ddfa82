#pragma once

#include <memory>

#include "runtime/view.h"
#include "steppe/runtime/communicator.h"

namespace steppe::distributed {

class Channel;
struct Intent;

/// This process's place in its job. Before `connect` it is alone.
struct Place {
  int rank = 0;
  int size = 1;
  bool connected = false;
};
Place place();

/// Sends all later collectives over `communicator`. A second one must give the same place.
void connect(std::unique_ptr<Communicator> communicator);
/// See `Channel::leave`. Does nothing in a process that is alone, or in a child of `fork`.
void disconnect();

/// Performs a Collective node, whose operands and contiguous result are in host memory.
void run_collective(DimSpan params, Views operands, const View& result);

/// Throws in a child of `fork`.
Channel& own_channel();
Intent intent_of(DimSpan params, Views operands);

/// The memory in which a collective works in place.
struct Extent {
  int64_t bytes;
  /// Where this rank's operands go, end to end, if it contributes them.
  int64_t own;
  bool contributes;
};
Extent extent_of(const Intent& intent, const Channel& channel);

}  // namespace steppe::distributed
