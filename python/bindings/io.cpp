#include "io.h"

#include "base/fail.h"

namespace steppe::python {
namespace {

std::string to_key(const Call& c, nb::handle key, std::string_view what) {
  if (!PyUnicode_Check(key.ptr())) {
    fail<TypeError>(c.name, "{} must be strings, not {}", what, type_name_of(key));
  }
  return std::string(to_text(key));
}

nb::object items_of(const Call& c, size_t i) {
  if (!nb::hasattr(c[i], "items")) c.reject(i, "a mapping");
  return c[i].attr("items")();
}

nb::object save_arrays(const Call& c) {
  SaveOptions options;
  if (c.given(2)) {
    for (const nb::handle item : items_of(c, 2)) {
      options.metadata[to_key(c, item[0], "metadata")] = to_key(c, item[1], "metadata");
    }
  }
  if (c.given(3)) options.max_shard_size = c.size(3).pin();
  save(to_path(c, 0), to_named_arrays(c, 1), options);
  return nb::none();
}

nb::object metadata_of(const Call& c) {
  nb::dict dict;
  for (const auto& [key, value] : load_metadata(to_path(c, 0))) dict[to_str(key)] = to_str(value);
  return dict;
}

}  // namespace

std::filesystem::path to_path(const Call& c, size_t i) {
  if (!PyUnicode_Check(c[i].ptr()) && !nb::hasattr(c[i], "__fspath__")) c.reject(i, "a path");
  PyObject* encoded = nullptr;
  if (PyUnicode_FSConverter(c[i].ptr(), static_cast<void*>(&encoded)) == 0)
    throw nb::python_error();
  return nb::steal<nb::bytes>(encoded).c_str();
}

NamedArrays to_named_arrays(const Call& c, size_t i) {
  NamedArrays arrays;
  for (const nb::handle item : items_of(c, i)) {
    const std::string name = to_key(c, item[0], "names");
    const nb::object value = item[1];
    if (!is_array_like(value)) {
      fail<TypeError>(c.name, "'{}' must be an array, not {}", name, type_name_of(value));
    }
    arrays[name] = to_array(value, c.name);
  }
  return arrays;
}

void bind_io(nb::module_& module) {
  define_functions(
      module,
      {{"load(path: PathLike) -> dict[str, Array]",
        "The arrays of a safetensors file, of a sharded checkpoint, or of a model's folder.\n\n"
        "They are mapped and not copied, so do not edit the file while they live. `save` may\n"
        "replace it.",
        [](const Call& c) -> nb::object { return to_dict(load(to_path(c, 0))); }},
       {"load_metadata(path: PathLike) -> dict[str, str]",
        "The strings that were saved with what `load` would read.", metadata_of},
       {"save(path: PathLike, arrays: object, metadata: object, max_shard_size: int | None) -> "
        "None",
        "", save_arrays}});
}

}  // namespace steppe::python
