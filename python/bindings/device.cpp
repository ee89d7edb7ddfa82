// Devices by name, moving arrays between them, and what `steppe.cuda` is made of.

#include "device.h"

#include <algorithm>
#include <string>
#include <vector>

#include "backends/cuda/backend.h"
#include "base/fail.h"
#include "literals.h"
#include "steppe/ops/device.h"

namespace steppe::python {
namespace {

/// Other libraries' devices count, so that they get the error about devices and not about types.
bool names_device(nb::handle target) {
  if (!PyUnicode_Check(target.ptr())) return target.type().attr("__name__").equal(to_str("device"));
  constexpr std::string_view kKinds[] = {"cpu", "cuda", "gpu", "mps", "tpu", "xpu"};
  const std::string_view name = to_text(target);
  return std::ranges::count(kKinds, name.substr(0, name.find(':'))) != 0;
}

template <class T>
void set_once(std::optional<T>& target, T value, std::string_view what) {
  if (target) fail<TypeError>("to", "the {} is given twice", what);
  target = value;
}

Array convert(const Call& c) {
  const Targets targets = to_targets(c);
  const Array x = targets.dtype ? to_typed_array(c[0], targets.dtype, c.name) : c.array(0);
  return targets.device ? to(x, *targets.device) : x;
}

Array move_to_device(const Call& c) {
  if (c.given(2)) fail(c.name, "Steppe orders all its work itself, so 'stream' must be None");
  return to(c.array(0), to_device(c[1], c.name));
}

nb::object set_library_folders(const Call& c) {
  std::vector<std::string> folders;
  for (const nb::handle folder : c[0]) {
    if (!PyBytes_Check(folder.ptr())) c.reject(0, "a list of bytes");
    folders.emplace_back(PyBytes_AS_STRING(folder.ptr()));
  }
  cuda::set_library_folders(std::move(folders));
  return nb::none();
}

nb::object statistics(const Call& /*c*/) {
  const cuda::Statistics counted = cuda::statistics();
  nb::dict all;
  all["device_name"] = to_str(counted.device_name);
  all["kernels_compiled"] = counted.kernels_compiled;
  all["kernels_from_disk"] = counted.kernels_from_disk;
  all["kernel_ms"] = counted.kernel_ms;
  all["graphs_captured"] = counted.graphs_captured;
  all["graphs_replayed"] = counted.graphs_replayed;
  all["live_bytes"] = counted.live_bytes;
  all["peak_bytes"] = counted.peak_bytes;
  return all;
}

}  // namespace

Device to_device(nb::handle name, std::string_view operation) {
  if (!PyUnicode_Check(name.ptr())) {
    fail<TypeError>(operation, "a device is the string 'cpu' or 'cuda', not {}",
                    type_name_of(name));
  }
  const std::string_view text = to_text(name);
  if (text == "cpu") return Device::Cpu;
  if (text != "cuda" && !text.starts_with("cuda:"))
    fail(operation, "the device must be 'cpu' or 'cuda': '{}'", text);
  const std::string own = fmt::format("cuda:{}", cuda::ordinal());
  if (text != "cuda" && text != own) {
    fail(operation,
         "the device must be 'cpu', 'cuda' or '{}': '{}'; a process uses one GPU, so choose it "
         "with CUDA_VISIBLE_DEVICES",
         own, text);
  }
  return Device::Cuda;
}

Targets to_targets(const Call& c) {
  Targets targets{.device = {}, .dtype = c.dtype(2)};
  if (c.given(1)) targets.device = to_device(c[1], "to");
  for (const nb::handle target : c.rest) {
    if (names_device(target)) {
      set_once(targets.device, to_device(target, "to"), "device");
    } else {
      set_once(targets.dtype, to_dtype(target, "to"), "type");
    }
  }
  return targets;
}

void bind_device(nb::module_& module) {
  define_properties(
      array_type,
      {{"device(self) -> str", "Where the memory lives: 'cpu' or 'cuda'.", [](const Call& c) {
          return to_str(
              name_of(is_array(c[0]) ? held_array(c[0]).device() : held_variable(c[0]).device()));
        }}});
  define_methods(
      array_type,
      {{"to(self, *targets: DTypeLike, device: str | None = None, dtype: DTypeLike | None = None) "
        "-> Array",
        "The values on a device, in a type, or both, as in `x.to('cuda', float16)`.", convert},
       {"to_device(self, device: str, /, *, stream: None = None) -> Array",
        "`to(device)`, under the array API's name.", move_to_device}});
  define_functions(module,
                   {{"synchronize() -> None", "Waits until all work queued on the GPU is done.",
                     [](const Call&) -> nb::object {
                       synchronize();
                       return nb::none();
                     }}});
  nb::module_ scope = module.def_submodule("_cuda", "What `steppe.cuda` is made of.");
  define_functions(
      scope, {{"is_available() -> bool", "Whether arrays can be put on a GPU.",
               [](const Call&) -> nb::object { return nb::bool_(is_available(Device::Cuda)); }},
              {"set_library_folders(folders: list[bytes]) -> None",
               "Where to look for NVRTC and cuBLASLt.", set_library_folders},
              {"statistics() -> dict[str, typing.Any]",
               "Counters for Steppe's own tests and benchmarks.", statistics}});
}

}  // namespace steppe::python
