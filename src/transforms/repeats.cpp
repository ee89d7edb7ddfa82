#include "transforms/repeats.h"

#include <algorithm>
#include <chrono>
#include <vector>

#include "base/fail.h"
#include "base/place.h"
#include "base/process_wide.h"

namespace steppe {
namespace {

using events::Repeat;

/// The code compiled so far, each with the line that called it.
class CompiledCode {
 public:
  bool contains(uint64_t key) const { return std::ranges::binary_search(keys_, key); }
  void add(uint64_t key) {
    if (contains(key)) return;
    if (keys_.size() >= kMaxKeys) keys_.clear();
    keys_.insert(std::ranges::lower_bound(keys_, key), key);
  }

 private:
  // Far more functions than one program has; only code generated without end gets here.
  static constexpr size_t kMaxKeys = 1 << 14;
  // Sorted. A set's nodes would lie among each compile's temporaries, and keep their pages in use.
  std::vector<uint64_t> keys_;
};

thread_local int forbidding_scopes = 0;

/// Two lines that each compile the same code once are no loop.
uint64_t key_at(const CodeOrigin& origin, SourceId call) {
  return origin.key * 0x9E3779B97F4A7C15 + line_of(call);
}

std::string why_again(Repeat repeat, std::string_view reason) {
  return std::string(repeat == Repeat::Anew ? "jit was called on it again; call jit once, outside "
                                              "the loop, and keep the result"
                                            : reason);
}

}  // namespace

Repeat classify_compile(const CodeOrigin& origin, bool has_plans, const std::string& reason) {
  if (origin.key == 0) return Repeat::No;
  const SourceId call = current_source();
  const uint64_t key = key_at(origin, call);
  if (!has_plans && !ProcessWide<CompiledCode>()->contains(key)) return Repeat::No;
  const Repeat repeat = has_plans ? Repeat::Guard : Repeat::Anew;
  if (forbidding_scopes > 0) {
    fail<TraceError>("no_recompile", "{} would be compiled again at {}: {}", origin.name,
                     describe_source(call), why_again(repeat, reason));
  }
  return repeat;
}

void note_compile(const CodeOrigin& origin, const events::Compile& compile) {
  if (origin.key == 0) return;
  if (events::Sink* sink = events::sink()) sink->compiled(compile);
  const uint64_t key = key_at(origin, compile.call);
  ProcessWide<CompiledCode>()->add(key);

  const std::chrono::duration<double> now = std::chrono::steady_clock::now().time_since_epoch();
  if (!ProcessWide<RepeatLedger>()->add(compile.repeat != Repeat::No, compile.seconds, now.count()))
    return;
  const int64_t repeats = ProcessWide<RepeatLedger>()->repeats();
  const double lost = ProcessWide<RepeatLedger>()->lost();
  events::warn(
      fmt::format("[jit] {} repeated compiles have lost {:.1f} s. The latest was of {} at {}: {}. "
                  "`steppe explain` reports on them all",
                  repeats, lost, origin.name, describe_source(compile.call),
                  why_again(compile.repeat, compile.reason)));
}

void forbid_repeats(int change) { forbidding_scopes += change; }

}  // namespace steppe
