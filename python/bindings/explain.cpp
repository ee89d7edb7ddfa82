// Profiles, for `steppe._explain`. A profile and a report each travel in a capsule.

#include <cmath>

#include "base/fail.h"
#include "base/machine.h"
#include "base/place.h"
#include "define.h"
#include "explain/recorder.h"
#include "ops/apply.h"
#include "transforms/repeats.h"

namespace steppe::python {
namespace {

template <class T>
constexpr const char* kCapsuleName =
    std::is_same_v<T, Profile> ? "steppe.Profile" : "steppe.Report";

template <class T>
nb::object to_capsule(std::unique_ptr<T> value) {
  return nb::capsule(value.release(), kCapsuleName<T>,
                     [](void* held) noexcept { delete static_cast<T*>(held); });
}

template <class T>
T& from_capsule(const Call& c) {
  if (PyCapsule_IsValid(c[0].ptr(), kCapsuleName<T>) == 0) c.reject(0, kCapsuleName<T>);
  return *static_cast<T*>(PyCapsule_GetPointer(c[0].ptr(), kCapsuleName<T>));
}

/// Of this thread's innermost profile, or null.
Profile::Recorder* open_recorder() { return static_cast<Profile::Recorder*>(events::sink()); }

SourceId source_argument(const Call& c, size_t i) { return static_cast<SourceId>(c.size(i).pin()); }

double amount_argument(const Call& c, size_t i) {
  const double amount = c.number(i);
  if (!std::isfinite(amount)) c.reject(i, "finite");
  return std::max(amount, 0.0);
}

/// Source files and their names need not be UTF-8.
nb::object lenient_str(std::string_view text) {
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): it is given the size.
  return checked(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

void warn_in_python(std::string_view message) {
  const nb::gil_scoped_acquire locked;
  if (PyErr_WarnFormat(PyExc_RuntimeWarning, 1, "%U", lenient_str(message).ptr()) != 0)
    throw nb::python_error();
}

nb::object render_report(const Call& c) {
  const Report& report = from_capsule<Report>(c);
  const std::string_view form = c.text(1);
  if (form == "json") return lenient_str(report.json());
  if (form == "trace") return lenient_str(report.trace());
  return lenient_str(form == "html" ? report.html() : report.text());
}

profiling::Mark mark_named(std::string_view name) {
  using profiling::Mark;
  if (name == "outer") return Mark::Outer;
  if (name == "sparse") return Mark::Sparse;
  if (name == "widening") return Mark::Widening;
  return name == "uncounted" ? Mark::Uncounted : Mark::None;
}

nb::object add_operation(const Call& c) {
  const auto count = [&](int i) { return nb::cast<double>(c[4][i]); };
  const double bytes = count(2);
  const bool cached = bytes <= static_cast<double>(machine().l3_bytes);
  const profiling::WorkKey key{source_argument(c, 0), c.text(1), mark_named(c.text(6)), c.flag(5)};
  const profiling::Work work{.runs = 1,
                             .seconds = amount_argument(c, 2),
                             .flops = count(0),
                             .series = count(1),
                             .cache_bytes = cached ? bytes : 0,
                             .memory_bytes = cached ? 0 : bytes,
                             .elements = static_cast<int64_t>(count(3)),
                             .shapes = std::string(c.text(7))};
  if (auto* recorder = open_recorder())
    recorder->add_foreign(events::Activity::Eager, key, work, amount_argument(c, 3));
  return nb::none();
}

nb::object rehearse(const Call& c) {
  Profile::Recorder scratch;
  events::Sink* const outer = events::sink();
  events::set_sink(&scratch);
  PyObject* const result = PyObject_CallNoArgs(c[0].ptr());
  events::set_sink(outer);
  checked(result);
  const Report::Split& split = scratch.finish().split;
  return nb::make_tuple(split.running, split.outside);
}

nb::object add_stage(const Call& c) {
  const auto activity = c.flag(1) ? events::Activity::Tracing : events::Activity::Compiling;
  const profiling::WorkKey key{source_argument(c, 0), c.flag(1) ? "tracing" : "compiling"};
  if (auto* recorder = open_recorder())
    recorder->add_foreign(activity, key, {.seconds = amount_argument(c, 2)}, 0);
  return nb::none();
}

nb::object add_compile(const Call& c) {
  using events::Repeat;
  const Repeat repeat = c.flag(4) ? Repeat::Anew : c.given(3) ? Repeat::Guard : Repeat::No;
  if (auto* recorder = open_recorder()) {
    recorder->compiled({c.text(1), c.given(3) ? c.text(3) : "", repeat, source_argument(c, 0),
                        amount_argument(c, 2), nullptr});
  }
  return nb::none();
}

nb::object add_note(const Call& c) {
  if (auto* recorder = open_recorder()) {
    recorder->note(source_argument(c, 0), {std::string(c.text(1)),
                                           {},
                                           amount_argument(c, 2),
                                           std::string(c.text(3)),
                                           std::string(c.text(4))});
  }
  return nb::none();
}

}  // namespace

void bind_explain(nb::module_& module) {
  events::set_warning_handler(warn_in_python);
  nb::module_ profiles = module.def_submodule("_profile", "What `steppe.profile` is made of.");
  define_functions(
      profiles,
      {{"start() -> object", "Opens a profile on this thread.",
        [](const Call&) { return to_capsule(std::make_unique<Profile>()); }},
       {"finish(profile: object) -> object", "Closes it, and gives its report.",
        [](const Call& c) {
          return to_capsule(std::make_unique<Report>(from_capsule<Profile>(c).finish()));
        }},
       {"render(report: object, form: str) -> str", "As text, json, trace or html.", render_report},
       {"describe_machine() -> str", "Measures its limits.",
        [](const Call&) { return to_str(machine_limits(true).text()); }},
       {"is_profiling() -> bool", "Whether a profile watches this thread.",
        [](const Call&) -> nb::object { return nb::bool_(events::sink() != nullptr); }},
       {"wants_modules() -> bool", "Whether the lines of operations are being recorded.",
        [](const Call&) -> nb::object {
          return nb::bool_(events::sink() != nullptr || is_tracing());
        }},
       {"enter_module(name: str) -> int", "Returns what `leave_module` takes.",
        [](const Call& c) -> nb::object {
          return nb::int_(exchange_module(intern_module(c.text(0))));
        }},
       {"leave_module(outer: int) -> None", "Goes back to the module that called it.",
        [](const Call& c) -> nb::object {
          exchange_module(source_argument(c, 0));
          return nb::none();
        }},
       {"forbid_repeats(change: int) -> None", "Enters or leaves `no_recompile`.",
        [](const Call& c) -> nb::object {
          forbid_repeats(c.axis(0));
          return nb::none();
        }},
       {"source(file: str, line: int) -> int", "A line's id. Its derivative's has bit 31 set.",
        [](const Call& c) -> nb::object { return nb::int_(intern_source(c.text(0), c.axis(1))); }},
       {"sample(profile: object, source: int | None, seconds: float) -> None",
        "Says, from any thread, which line is running, or with None that an import is. Bit 31 is "
        "set within the array library.",
        [](const Call& c) -> nb::object {
          from_capsule<Profile>(c).recorder().sample(
              c.given(1) ? source_argument(c, 1) : profiling::kImporting, amount_argument(c, 2));
          return nb::none();
        }},
       {"note(source: int, cause: str, seconds: float, evidence: str, remedy: str) -> None",
        "Adds to a front end's finding.", add_note},
       {"set_library(name: str) -> None", "Says which library has compiled code that is not seen.",
        [](const Call& c) -> nb::object {
          if (auto* recorder = open_recorder()) recorder->set_library(c.text(0));
          return nb::none();
        }},
       {"used_device() -> None", "Says that another library has used a GPU.",
        [](const Call&) -> nb::object {
          if (auto* recorder = open_recorder()) recorder->used_foreign_device();
          return nb::none();
        }},
       {"add_operation(source: int, name: str, seconds: float, overhead: float, "
        "work: tuple[int, ...], wide: bool, mark: str, shapes: str) -> None",
        "Another library's, which has just ended: its FLOPs, series, bytes and elements.",
        add_operation},
       {"rehearse(program: object) -> tuple[float, float]",
        "Calls it unknown to any profile, and gives the time that one would find running and "
        "outside.",
        rehearse},
       {"add_stage(source: int, tracing: bool, seconds: float) -> None",
        "Another library's tracing or compiling, which has just ended.", add_stage},
       {"add_compile(source: int, function: str, seconds: float, reason: str | None, anew: bool) "
        "-> None",
        "Another library's whole compile, with the reason if it is not the first.", add_compile}});
}

}  // namespace steppe::python
