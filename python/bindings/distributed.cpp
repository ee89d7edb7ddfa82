// What `steppe.distributed` wraps.

#include "base/fail.h"
#include "define.h"
#include "ops/collectives.h"
#include "steppe/distributed/data_parallel.h"
#include "steppe/distributed/init.h"
#include "steppe/ops/collectives.h"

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

}  // namespace

void bind_distributed(nb::module_& module) {
  nb::module_ scope = module.def_submodule("_distributed", "What `steppe.distributed` is made of.");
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

}  // namespace steppe::python
