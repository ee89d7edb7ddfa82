// What `steppe.distributed` and `TrainingState` wrap.

#include "training.h"

#include "base/fail.h"
#include "io.h"
#include "literals.h"
#include "ops/collectives.h"
#include "runtime/array_data.h"
#include "steppe/distributed/data_parallel.h"
#include "steppe/distributed/init.h"
#include "steppe/ops/collectives.h"
#include "steppe/training/state.h"

namespace steppe::python {
namespace {

constexpr std::string_view kReductionNames[] = {"sum", "mean", "max", "min"};

/// Forwards to an object of `steppe._mpi`.
class PythonCommunicator final : public distributed::Communicator {
 public:
  explicit PythonCommunicator(nb::handle object) : object_(nb::borrow(object)) {}

  int rank() const override { return nb::cast<int>(object_.attr("rank")); }
  int size() const override { return nb::cast<int>(object_.attr("size")); }

  void start_all_reduce(std::byte* data, int count, DType dtype,
                        distributed::Reduction reduction) override {
    const nb::gil_scoped_acquire locked;
    object_.attr("start_all_reduce")(memory(data, count * size_of(dtype)), to_str(name_of(dtype)),
                                     to_str(kReductionNames[static_cast<int>(reduction)]));
  }
  void start_broadcast(std::byte* data, int bytes, int root) override {
    const nb::gil_scoped_acquire locked;
    object_.attr("start_broadcast")(memory(data, bytes), root);
  }
  void start_all_gather(std::byte* data, int bytes) override {
    const nb::gil_scoped_acquire locked;
    object_.attr("start_all_gather")(memory(data, int64_t{bytes} * size()));
  }
  void start_all_to_all(const std::byte* from, std::byte* to, int bytes) override {
    const nb::gil_scoped_acquire locked;
    const int64_t all = int64_t{bytes} * size();
    // MPI only reads the first.
    object_.attr("start_all_to_all")(memory(const_cast<std::byte*>(from), all), memory(to, all));
  }
  bool test() override {
    const nb::gil_scoped_acquire locked;
    return nb::cast<bool>(object_.attr("test")());
  }

 private:
  static nb::object memory(std::byte* data, int64_t bytes) {
    return checked(PyMemoryView_FromMemory(reinterpret_cast<char*>(data), bytes, PyBUF_WRITE));
  }

  nb::object object_;
};

Array reduce_over_ranks(const Call& c) {
  const auto* found = std::ranges::find(kReductionNames, c.text(1));
  if (found == std::end(kReductionNames)) {
    fail(c.name, "'op' must be 'sum', 'mean', 'max' or 'min': '{}'", c.text(1));
  }
  return all_reduce(c.array(0), static_cast<distributed::Reduction>(found - kReductionNames));
}

Array broadcast_from_root(const Call& c) {
  const int64_t root = c.size(1).pin();
  if (root != static_cast<int>(root)) fail(c.name, "the root must be a rank: {}", root);
  return distributed::broadcast(c.array(0), static_cast<int>(root));
}

template <void (*kFunction)()>
nb::object call_for_effect(const Call& /*c*/) {
  kFunction();
  return nb::none();
}

template <int (*kFunction)()>
nb::object call_for_int(const Call& /*c*/) {
  return nb::int_(kFunction());
}

TrainingState::Part to_part(nb::handle part) {
  if (nb::isinstance<optim::Optimizer>(part)) return nb::cast<optim::Optimizer>(part);
  if (nb::isinstance<optim::Scheduler>(part)) return nb::cast<optim::Scheduler>(part);
  if (nb::isinstance<data::Batches>(part)) return nb::cast<data::Batches>(part);
  nn::NamedVariables variables;
  for (const auto [name, variable] : nb::cast<nb::dict>(part)) {
    variables.emplace_back(to_text(name), to_variable(variable, "TrainingState"));
  }
  return variables;
}

TrainingState to_training_state(nb::handle parts) {
  TrainingState::Parts all;
  for (const auto [name, part] : nb::cast<nb::dict>(parts)) {
    all.emplace(to_text(name), to_part(part));
  }
  return TrainingState(std::move(all));
}

TrainingState::Value to_saved_value(std::string_view name, nb::handle value) {
  if (PyBool_Check(value.ptr())) return value.ptr() == Py_True;
  if (PyUnicode_Check(value.ptr())) return std::string(to_text(value));
  if (PyFloat_Check(value.ptr())) return PyFloat_AS_DOUBLE(value.ptr());
  if (int64_t whole = 0; PyLong_Check(value.ptr())) {
    if (!nb::try_cast(value, whole)) fail("save", "'{}' must fit in 64 bits, with a sign", name);
    return whole;
  }
  if (is_array(value) || is_variable(value) || is_foreign_array(value)) {
    return to_array(value, "save");
  }
  fail<TypeError>("save",
                  "'{}' must be a bool, an int, a float, a str or an array, not {}; make "
                  "an array of it, or a str with json.dumps",
                  name, type_name_of(value));
}

nb::object from_saved_values(const TrainingState::Values& values) {
  nb::dict dict;
  for (const auto& [name, value] : values) {
    const auto* text = std::get_if<std::string>(&value);
    const auto* array = std::get_if<Array>(&value);
    const auto* real = std::get_if<double>(&value);
    const auto* whole = std::get_if<int64_t>(&value);
    if (text != nullptr) dict[to_str(name)] = to_str(*text);
    if (array != nullptr) dict[to_str(name)] = to_python(*array);
    if (real != nullptr) dict[to_str(name)] = *real;
    if (whole != nullptr) dict[to_str(name)] = *whole;
    if (const auto* flag = std::get_if<bool>(&value)) dict[to_str(name)] = *flag;
  }
  return dict;
}

nb::object save_training_state(const Call& c) {
  TrainingState::Values values;
  for (const auto [name, value] : nb::cast<nb::dict>(c[2])) {
    values.emplace(to_text(name), to_saved_value(to_text(name), value));
  }
  to_training_state(c[1]).save(to_path(c, 0), values);
  return nb::none();
}

void bind_ranks(nb::module_& scope) {
  define_functions(
      scope,
      {{"launched_processes() -> int", "", call_for_int<distributed::launched_processes>},
       {"init(communicator: object) -> None", "",
        [](const Call& c) -> nb::object {
          distributed::init(std::make_unique<PythonCommunicator>(c[0]));
          return nb::none();
        }},
       {"leave() -> None", "", call_for_effect<distributed::leave>},
       {"rank() -> int", "This process's place in the job, from 0 to `size() - 1`.",
        call_for_int<distributed::rank>},
       {"size() -> int", "The number of processes in the job.", call_for_int<distributed::size>},
       {"all_reduce(x: ArrayLike, op: str = 'sum') -> Array",
        "The 'sum', 'mean', 'max' or 'min' of the ranks' values, element by element.",
        reduce_over_ranks},
       {"broadcast(x: ArrayLike, root: int = 0) -> Array", "The value that `x` has on rank `root`.",
        broadcast_from_root},
       {"all_gather(x: ArrayLike) -> Array", "The ranks' values, stacked along a new first axis.",
        Unary(distributed::all_gather)},
       {"barrier() -> None", "Returns once every rank has called it.",
        call_for_effect<distributed::barrier>},
       {"data_parallel(optimizer: OptimizerEngine, bucket_bytes: int, overlap: bool) -> None", "",
        [](const Call& c) -> nb::object {
          distributed::data_parallel(nb::cast<optim::Optimizer>(c[0]),
                                     {c.size(1).pin(), c.flag(2)});
          return nb::none();
        }}});
}

}  // namespace

void bind_training(nb::module_& module) {
  nb::module_ ranks = module.def_submodule("_distributed", "What `steppe.distributed` is made of.");
  bind_ranks(ranks);
  nb::module_ scope = module.def_submodule("_training", "What `TrainingState` is made of.");
  define_functions(
      scope,
      {{"check(parts: dict[str, typing.Any]) -> None", "",
        [](const Call& c) -> nb::object {
          to_training_state(c[0]);
          return nb::none();
        }},
       {"save(path: PathLike, parts: dict[str, typing.Any], values: dict[str, typing.Any]) -> None",
        "", save_training_state},
       {"load(path: PathLike, parts: dict[str, typing.Any]) -> dict[str, typing.Any]", "",
        [](const Call& c) {
          return from_saved_values(to_training_state(c[1]).load(to_path(c, 0)));
        }},
       {"resume(path: PathLike, parts: dict[str, typing.Any]) -> dict[str, typing.Any]", "",
        [](const Call& c) {
          const auto values = to_training_state(c[1]).resume(to_path(c, 0));
          return from_saved_values(values.value_or(TrainingState::Values()));
        }}});
}

}  // namespace steppe::python
