#pragma once

#include <array>
#include <memory>

#include "runtime/channel.h"

namespace steppe::distributed {

/// Carries collectives straight between the ranks' accelerators, on a queue of its own. It checks
/// nothing: ranks that make different calls hang.
class Interconnect {
 public:
  /// Ranks can join if their devices all differ and their versions do not.
  struct Identity {
    std::array<char, 16> device = {};
    int version = 0;
  };
  using Invitation = std::array<char, 128>;

  /// One collective, which works in place in the accelerator's memory.
  class Exchange {
   public:
    /// Its memory outlasts the work on it.
    virtual ~Exchange() = default;

    virtual std::byte* data() const = 0;
    /// Begins after the work that the accelerator has queued. Any thread may call it.
    virtual void start() = 0;
    /// Has the accelerator's later work wait for it. The host does not.
    virtual void finish() = 0;
  };

  virtual ~Interconnect() = default;

  virtual Identity identity() const = 0;
  /// On one rank, which passes it to the others.
  virtual Invitation invite() const = 0;
  /// Waits for all ranks.
  virtual void join(const Invitation& invitation, int rank, int size) = 0;
  /// `bytes` includes the room for what is gathered.
  virtual std::unique_ptr<Exchange> prepare(const Intent& intent, int64_t bytes) = 0;
};

}  // namespace steppe::distributed
