#pragma once

#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "convert.h"
#include "steppe/ops/axes.h"

// Functions defined by a table. A row holds a Python signature, a docstring and a body:
//
//   {"swapaxes(a: ArrayLike, axis1: int, axis2: int) -> Array", "Exchanges two axes.",
//    [](const Call& c) { return swapaxes(c.array(0), c.axis(1), c.axis(2)); }}
//
// The signature drives the matching of arguments, `help` and the stubs. Unlike `nb::def`, a row
// instantiates no template, can serve as a method too, and says which argument is wrong and why.
// If the last parameter is `device`, an Array that the body gives is made and put on that device.
namespace steppe::python {

/// The arguments of a call, in the order of the signature, with defaults filled in.
class Call {
 public:
  static constexpr size_t kMaxParameters = 8;

  std::string_view name;
  std::span<const std::string_view> parameters;
  PyObject* arguments[kMaxParameters];
  /// What a `*parameter` took.
  std::span<PyObject* const> rest;

  nb::handle operator[](size_t i) const { return arguments[i]; }
  bool given(size_t i) const { return arguments[i] != Py_None; }

  Array array(size_t i) const {
    return is_array(arguments[i]) ? held_array(arguments[i]) : to_array(arguments[i], name);
  }
  /// Undefined for None.
  Array optional_array(size_t i) const { return given(i) ? array(i) : Array(); }
  Arrays arrays(size_t i) const { return to_arrays(arguments[i], name); }
  Size size(size_t i) const { return to_size(arguments[i], name); }
  Shape shape(size_t i) const { return to_shape(arguments[i], name); }
  /// The sizes of a `*parameter`, given one by one or as one sequence.
  Shape rest_as_shape() const;
  std::optional<DType> dtype(size_t i) const;
  int axis(size_t i) const;
  std::optional<int> optional_axis(size_t i) const;
  Axes axes(size_t i) const;
  bool flag(size_t i) const;
  double number(size_t i) const;
  std::optional<double> optional_number(size_t i) const;
  std::string_view text(size_t i) const;

  /// Throws TypeError: the parameter must be `expected`.
  [[noreturn]] void reject(size_t i, std::string_view expected) const;
};

using Unary = Array (*)(const Array&);
using Binary = Array (*)(const Array&, const Array&);

struct Definition {
  std::string_view signature;
  std::string_view doc;
  std::variant<Array (*)(const Call&), nb::object (*)(const Call&), Unary, Binary> body;
};
using Definitions = std::initializer_list<Definition>;

void define_functions(nb::module_& module, Definitions definitions);
/// The first parameter is `self`.
void define_methods(PyTypeObject* type, Definitions definitions);
/// Read-only. The only parameter is `self`.
void define_properties(PyTypeObject* type, Definitions definitions);
/// Makes methods of Array from functions already defined.
void define_array_methods(std::initializer_list<std::string_view> functions);

/// Adds a type named like `steppe.Array` to the module. `slots` needs no terminator.
PyTypeObject* define_type(nb::module_& module, const char* name, size_t object_size, unsigned flags,
                          std::span<const PyType_Slot> slots, PyTypeObject* base = nullptr);

template <class Function>
PyType_Slot slot(int id, Function* function) {
  return {id, reinterpret_cast<void*>(function)};
}
inline PyType_Slot doc_slot(const char* doc) { return {Py_tp_doc, const_cast<char*>(doc)}; }

/// The last step of a `tp_dealloc`.
inline void free_object(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  type->tp_free(self);
  Py_DECREF(type);
}

/// Takes a new reference from Python's C API, or throws its error.
inline nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}
inline nb::handle as_handle(PyTypeObject* type) { return reinterpret_cast<PyObject*>(type); }
inline nb::object to_str(std::string_view text) { return nb::str(text.data(), text.size()); }
inline nb::object not_implemented() { return nb::borrow(Py_NotImplemented); }

/// The UTF-8 of a `str`, which lasts as long as it does.
std::string_view to_text(nb::handle text);
int to_axis(Size axis, std::string_view operation);
nb::object to_tuple(const Arrays& arrays);
nb::list to_strs(std::span<const std::string> texts);

/// A dict, from any list of pairs of a name and an array.
template <class Pairs>
nb::dict to_dict(const Pairs& values) {
  nb::dict dict;
  for (const auto& [name, value] : values) dict[to_str(name)] = to_python(value);
  return dict;
}

}  // namespace steppe::python
