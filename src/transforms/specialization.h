#pragma once

#include <optional>

#include "compiler/compile.h"
#include "transforms/conditions.h"
#include "transforms/jit_cache.h"
#include "transforms/trace.h"

namespace steppe {

using Symbols = SmallVector<int64_t, 16>;

/// What a call computed, and has not yet stored.
struct Outcome {
  Leaves results;
  std::vector<std::pair<Variable, Array>> writes;
};

/// One trace of a function, compiled, with all that a call must have in common with the traced
/// call in order to use it.
class Specialization {
 public:
  enum class Printing : uint8_t { Aloud, Silent };

  /// Traces and compiles.
  Specialization(Call& call, const Leaves& arguments, JitOptions options,
                 Printing printing = Printing::Aloud);

  /// The values of the symbols of any trace of these arguments.
  static Symbols symbols_of(const Leaves& arguments);

  /// If not, and `why` is not null, says what differs.
  bool accepts(Call& call, const Leaves& arguments, const Symbols& symbols, std::string* why) const;

  /// Holds the variables that the plan writes, so that calls which write them take turns.
  class Turn {
   public:
    Turn(const Specialization& specialization, const Leaves& arguments, const Arrays& captured);

    /// Runs the plan and updates the variables.
    Leaves run(const Symbols& symbols) &&;
    /// Runs the plan and leaves the variables alone.
    Outcome rehearse(const Symbols& symbols) const;
    Executable::Needs needs(const Symbols& symbols) const {
      return of_.executable_->needs(symbols, inputs_);
    }

   private:
    void lock_all();

    const Specialization& of_;
    std::unique_ptr<Accelerator::Turn> queue_;
    SmallVector<std::unique_lock<std::recursive_mutex>, 16> locks_;
    Arrays inputs_;
  };

  /// The leaf that each of the plan's inputs is, if the arguments' sizes and types are all that its
  /// guards concern, and its one result is an array that is not weak.
  std::optional<std::vector<uint32_t>> plain_inputs() const;

  const Plan& plan() const { return executable_->plan(); }
  const Arrays& captured() const { return captured_; }
  const std::shared_ptr<Call::Memo>& memo() const { return memo_; }
  int64_t traced_nodes() const { return traced_nodes_; }

 private:
  struct Argument {
    /// Nothing for a Size.
    std::optional<DType> dtype;
    int rank = 0;
    bool weak = false;
    Device device = Device::Cpu;
    /// The bits of a number whose value the function needed.
    std::optional<int64_t> pinned = {};

    static Argument of(const Leaf& leaf);
    std::string describe() const;
  };
  struct Result {
    /// Defined for a Size; otherwise this is the next output of the graph.
    std::optional<Size> size;
    bool weak = false;
  };
  struct Input {
    Trace::Input::From from;
    uint32_t index;
    bool moved;
  };
  struct VariableGuard {
    Variable variable;
    uint32_t input;
    DType dtype;
    Device device;
    /// The output that holds its new value, or `kNone`.
    uint32_t output;
    std::optional<Weight> weight = {};
  };

  Trace::Record trace(Call& call, const Leaves& arguments, Printing printing);
  CompileOptions note_dependencies(Trace::Record& record, const Leaves& arguments);
  bool accepts_arguments(const Call& call, const Leaves& arguments, std::string* why) const;
  bool accepts_state(std::string* why) const;
  Leaves results_from(Arrays& outputs, const Symbols& symbols) const;

  std::vector<Argument> arguments_;
  std::vector<Result> results_;
  std::vector<Input> inputs_;
  /// In order of address, which is the order in which they are locked.
  std::vector<VariableGuard> variables_;
  std::vector<Trace::SettingUse> settings_;
  std::optional<Conditions> conditions_;
  Arrays captured_;
  std::shared_ptr<Call::Memo> memo_;
  std::optional<Executable> executable_;
  Device device_ = Device::Cpu;
  int64_t traced_nodes_ = 0;
  bool single_use_ = false;
};

}  // namespace steppe
