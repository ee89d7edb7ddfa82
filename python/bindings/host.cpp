// What the engine needs from the interpreter: its lock, Ctrl-C, standard output and the user's
// line.

#include "base/host.h"

#include <unistd.h>

#include <string>
#include <unordered_map>
#include <vector>

#include "backends/cpu/peak.h"
#include "base/fail.h"
#include "base/machine.h"
#include "base/source.h"
#include "define.h"
#include "steppe/base/threads.h"

namespace steppe::python {
namespace {

/// Before 3.14, Python ends a daemon thread that wants the lock at exit by unwinding its stack,
/// which a C++ destructor on the way turns into an abort. Like 3.14, wait for the exit instead.
template <class TakeLock>
auto survive_exit(TakeLock take_lock) {
  try {
    return take_lock();
  } catch (...) {
    while (true) pause();
  }
}

class Locked {
 public:
  Locked() : state_(survive_exit(PyGILState_Ensure)) {}
  ~Locked() { PyGILState_Release(state_); }
  Locked(const Locked&) = delete;
  Locked& operator=(const Locked&) = delete;

 private:
  PyGILState_STATE state_;
};

bool holds_lock() { return Py_IsInitialized() != 0 && PyGILState_Check() != 0; }

void* unlock() { return holds_lock() ? PyEval_SaveThread() : nullptr; }

void relock(void* token) {
  survive_exit([&] { PyEval_RestoreThread(static_cast<PyThreadState*>(token)); });
}

void check_interrupt() {
  if (Py_IsInitialized() == 0) return;
  const Locked locked;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

void print(std::string_view line) {
  if (Py_IsInitialized() == 0) return;
  const Locked locked;
  nb::builtins()["print"](to_str(line));
}

/// A path as text, whatever bytes it was made from.
std::string utf8(const nb::object& path) {
  return PyBytes_AS_STRING(
      checked(PyUnicode_AsEncodedString(path.ptr(), "utf-8", "backslashreplace")).ptr());
}

/// The source of each instruction that has made a node.
class Sources {
 public:
  explicit Sources(std::string package) : package_(std::move(package)) {}

  SourceId current() {
    nb::object frame = nb::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
    while (frame.is_valid()) {
      auto* raw = reinterpret_cast<PyFrameObject*>(frame.ptr());
      Code& code = lookup(nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(raw))));
      if (!code.is_ours) return source_in(code, raw);
      frame = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetBack(raw)));
    }
    return 0;
  }

 private:
  // Far more functions than one program traces; only code generated without end gets here.
  static constexpr size_t kMaxCodes = 4096;

  struct Code {
    /// Held, so that no other code takes its address.
    nb::object object;
    std::string file;
    bool is_ours;
    std::vector<SourceId> by_instruction;
  };

  Code& lookup(const nb::object& object) {
    if (const auto found = codes_.find(object.ptr()); found != codes_.end()) return found->second;
    // Freeing code may run Python, and so come back here; by then the table is whole.
    if (codes_.size() >= kMaxCodes) std::exchange(codes_, {});
    std::string file = utf8(object.attr("co_filename"));
    // Our context managers run under that module's frames.
    const bool is_ours = file.starts_with(package_) || file.ends_with("/contextlib.py");
    return codes_.try_emplace(object.ptr(), Code{object, std::move(file), is_ours, {}})
        .first->second;
  }

  static SourceId source_in(Code& code, PyFrameObject* frame) {
    const size_t instruction = std::max(PyFrame_GetLasti(frame), 0) / 2;
    if (instruction >= code.by_instruction.size()) code.by_instruction.resize(instruction + 1);
    SourceId& source = code.by_instruction[instruction];
    if (source == 0) source = intern_source(code.file, PyFrame_GetLineNumber(frame));
    return source;
  }

  std::string package_;
  std::unordered_map<PyObject*, Code> codes_;
};

Sources* sources = nullptr;

uint32_t current_line() { return holds_lock() ? sources->current() : 0; }

}  // namespace

void bind_host(nb::module_& module) {
  sources = new Sources(utf8(nb::module_::import_("steppe").attr("__path__")[0]) + "/");
  host_hooks() = {.unlock = unlock,
                  .relock = relock,
                  .check_interrupt = check_interrupt,
                  .current_source = current_line,
                  .print = print};
  define_functions(
      module,
      {{"get_num_threads() -> int", "The threads that share an operation, the caller included.",
        [](const Call&) { return to_python(Size(num_threads())); }},
       {"memory_limit() -> int",
        "The bytes that this process may use: memory and swap, or its container's limit.",
        [](const Call&) { return to_python(Size(machine().memory_bytes)); }},
       {"peak_flops() -> float",
        "Measures, in about 50 ms, the most float32 operations a second that the threads can do.",
        [](const Call&) -> nb::object { return nb::float_(cpu::measure_peak_flops()); }},
       {"set_num_threads(count: int) -> None",
        "Sets that number, from 1 to 1024. Zero restores the default: `STEPPE_NUM_THREADS`, or\n"
        "else the cores that this process may use.",
        [](const Call& c) -> nb::object {
          const int64_t count = c.size(0).pin();
          if (count != static_cast<int>(count)) fail(c.name, "{} is not from 0 to 1024", count);
          set_num_threads(static_cast<int>(count));
          return nb::none();
        }}});
}

}  // namespace steppe::python
