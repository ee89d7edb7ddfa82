// What `TrainingState` wraps.

#include "base/fail.h"
#include "io.h"
#include "steppe/training/state.h"

namespace steppe::python {
namespace {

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

}  // namespace

void bind_training(nb::module_& module) {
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
