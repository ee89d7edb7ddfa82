#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/source.h"
#include "runtime/backend.h"

namespace steppe {

class Binding;
struct Control;
struct Frame;
struct Plan;
namespace distributed {
class Interconnect;
}

/// One run of a scan, whose body is bound.
struct LoopCall {
  const Control& control;
  const Plan& body;
  const Binding& binding;
  int64_t length;
  Views inputs;
  Views outputs;
};

/// All the steps of a scan as one kernel.
class PreparedLoop {
 public:
  virtual ~PreparedLoop() = default;

  /// Returns false, having done nothing, if at these sizes the steps are better run one by one.
  virtual bool run(const LoopCall& call) const = 0;
};

/// A backend with memory that the host cannot touch, a queue that runs its work in order, and
/// kernels that it generates. Its primitives return once queued, so they cannot throw for an index
/// out of range: they skip it, and `check_indices` throws afterwards.
class Accelerator : public Backend {
 public:
  /// A thread's exclusive use of the queue, without which no primitive may run.
  class Turn {
   public:
    virtual ~Turn() = default;

    /// Working memory for a plan, until the turn ends.
    virtual std::byte* arena(int64_t bytes) = 0;
    /// As `run_steps`, but may replay a recording of an earlier call.
    virtual void run(const Frame& frame, uint32_t begin, uint32_t end) = 0;
  };

  /// Times the queue's work by the device's own clock.
  class Stopwatch {
   public:
    virtual ~Stopwatch() = default;

    /// Notes when the work queued so far ends.
    virtual void mark() = 0;
    /// Waits, and gives for each mark since the last call the seconds from the mark before it.
    /// After a fault they are zeros, and it is for the next primitive to throw.
    virtual std::vector<double> laps() = 0;
  };

  const Accelerator* accelerator() const final { return this; }
  bool wants_fusion() const final { return true; }

  virtual std::string name() const = 0;
  virtual int64_t memory_bytes() const = 0;
  virtual std::unique_ptr<Stopwatch> stopwatch() const = 0;
  /// Throws DeviceError if it has none.
  virtual std::unique_ptr<distributed::Interconnect> interconnect() const = 0;

  virtual std::unique_ptr<Turn> take_turn() const = 0;
  /// Null if the body does not suit.
  virtual std::unique_ptr<PreparedLoop> prepare_loop(const Plan& body,
                                                     const Control& control) const = 0;
  /// Builds the kernels of a plan and its bodies, all at once.
  virtual void build_kernels(const Plan& plan) const = 0;

  /// Names the line to blame for the indices of the primitives that follow.
  virtual void blame(SourceId source) const = 0;
  /// If indices were used in this turn, waits for them, and throws IndexError for a bad one.
  virtual void check_indices() const = 0;

  /// Freed in the queue's order. Throws MemoryError.
  virtual std::shared_ptr<void> allocate(int64_t bytes) const = 0;
  /// `from` may change as soon as this returns.
  virtual void upload(const std::byte* from, std::byte* to, int64_t bytes) const = 0;
  /// Waits for the queue.
  virtual void download(const std::byte* from, std::byte* to, int64_t bytes) const = 0;
  virtual void synchronize() const = 0;
};

/// Throws DeviceError if the machine has none.
const Accelerator& accelerator_for(Device device);

/// The accelerator that this process has used, if any.
const Accelerator* started_accelerator();

}  // namespace steppe
