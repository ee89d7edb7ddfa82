#include "define.h"

#include <algorithm>
#include <array>
#include <deque>
#include <limits>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "base/fail.h"
#include "device.h"
#include "literals.h"
#include "steppe/ops/device.h"

namespace steppe::python {
namespace {

/// A definition with its signature parsed. Python points into it for the life of the process.
struct Parsed {
  Definition definition;
  std::string name = {};
  bool takes_self = false;
  std::vector<std::string_view> parameters = {};
  /// For each parameter, its interned name, and its default or null.
  std::vector<PyObject*> keywords = {};
  std::vector<PyObject*> defaults = {};
  size_t positional_only = 0;
  size_t positional = std::numeric_limits<size_t>::max();
  bool takes_rest = false;
  bool takes_device = false;
  std::string doc = {};
  PyMethodDef method = {};
  PyGetSetDef property = {};
};

std::deque<Parsed>& functions() {
  static auto* all = new std::deque<Parsed>;
  return *all;
}

/// The comma-separated parts of a parameter list.
std::vector<std::string_view> split_parameters(std::string_view list) {
  std::vector<std::string_view> parts;
  size_t start = 0;
  int depth = 0;
  for (size_t at = 0; at < list.size(); ++at) {
    depth += list[at] == '[' ? 1 : (list[at] == ']' ? -1 : 0);
    if (depth == 0 && list[at] == ',') {
      parts.push_back(list.substr(start, at - start));
      start = at + 2;
    }
  }
  if (start < list.size()) parts.push_back(list.substr(start));
  return parts;
}

PyObject* evaluate_literal(std::string_view text) {
  if (text == "None") return Py_None;
  if (text == "False") return Py_False;
  const nb::dict scope;
  return checked(PyRun_String(std::string(text).c_str(), Py_eval_input, scope.ptr(), scope.ptr()))
      .release()
      .ptr();
}

Parsed& parse(const Definition& definition, bool takes_self) {
  const std::string_view signature = definition.signature;
  const size_t open = signature.find('(');
  const size_t close = signature.rfind(") ->");
  Parsed& function = functions().emplace_back(Parsed{definition});
  function.name = signature.substr(0, open);
  function.takes_self = takes_self;

  std::string typed;
  std::string untyped;  // `inspect.signature` reads this form, before a line of "--".
  for (std::string_view part : split_parameters(signature.substr(open + 1, close - open - 1))) {
    const bool is_self = takes_self && function.parameters.empty();
    if (is_self) part = "self";
    const std::string_view name = part.substr(0, part.find(':'));
    const size_t equals = part.find(" = ");
    const std::string_view fallback = equals == part.npos ? "" : part.substr(equals + 3);
    const std::string_view comma = typed.empty() ? "" : ", ";
    typed += fmt::format("{}{}", comma, part);
    untyped += fmt::format("{}{}{}{}{}", comma, is_self ? "$" : "", name,
                           fallback.empty() ? "" : "=", fallback);
    if (name == "/") {
      function.positional_only = function.parameters.size();
    } else if (name.starts_with('*')) {
      function.positional = function.parameters.size();
      function.takes_rest = name != "*";
    } else {
      function.parameters.push_back(name);
      function.keywords.push_back(PyUnicode_InternFromString(std::string(name).c_str()));
      function.defaults.push_back(fallback.empty() ? nullptr : evaluate_literal(fallback));
    }
  }
  if (function.parameters.size() > Call::kMaxParameters) throw std::logic_error("too many names");
  function.positional = std::min(function.positional, function.parameters.size());
  function.takes_device = !function.parameters.empty() && function.parameters.back() == "device";
  function.doc = fmt::format("{0}({1})\n--\n\n{0}({2}{3}\n\n{4}", function.name, untyped, typed,
                             signature.substr(close), definition.doc);
  return function;
}

[[noreturn]] void reject_keyword(const Parsed& function, std::string_view keyword) {
  constexpr std::pair<std::string_view, std::string_view> kOtherNames[] = {
      {"dim", "axis"},
      {"dims", "axis"},
      {"keepdim", "keepdims"},
      {"correction", "ddof"},
      {"unbiased", "ddof"},
      {"size", "shape"},
      {"start_dim", "start_axis"},
      {"end_dim", "end_axis"}};
  for (const auto& [theirs, ours] : kOtherNames) {
    if (keyword == theirs && std::ranges::count(function.parameters, ours) != 0) {
      fail<TypeError>(function.name, "there is no parameter '{}'; use '{}'", keyword, ours);
    }
  }
  if (keyword == "out") {
    fail<TypeError>(function.name, "arrays are immutable, so there is no 'out'; use the result");
  }
  fail<TypeError>(function.name, "there is no keyword '{}' in {}", keyword,
                  function.definition.signature);
}

void match_keyword(const Parsed& function, PyObject* keyword, PyObject* value, Call& call) {
  const auto& known = function.keywords;
  auto at = static_cast<size_t>(std::ranges::find(known, keyword) - known.begin());
  if (at == known.size() || at < function.positional_only) {
    const std::string_view text = to_text(keyword);
    // `np.sum(x)` calls `x.sum(out=None)`.
    if (text == "out" && value == Py_None) return;
    at = std::ranges::find(function.parameters, text) - function.parameters.begin();
    if (at == known.size() || at < function.positional_only) reject_keyword(function, text);
  }
  if (call.arguments[at] != nullptr) {
    fail<TypeError>(function.name, "'{}' is given twice", function.parameters[at]);
  }
  call.arguments[at] = value;
}

Array make_on_device(Array (*make)(const Call&), const Call& call) {
  const size_t last = call.parameters.size() - 1;
  if (!call.given(last)) return make(call);
  const Device device = to_device(call[last], call.name);
  const DeviceScope scope(device);
  return to(make(call), device);
}

nb::object run(const Parsed& function, const Call& call) {
  const auto& body = function.definition.body;
  if (const auto* f = std::get_if<Array (*)(const Call&)>(&body)) {
    return to_python(function.takes_device ? make_on_device(*f, call) : (*f)(call));
  }
  if (const auto* f = std::get_if<Unary>(&body)) return to_python((*f)(call.array(0)));
  if (const auto* f = std::get_if<Binary>(&body)) return combine(*f, call[0], call[1], call.name);
  return std::get<nb::object (*)(const Call&)>(body)(call);
}

[[gnu::noinline]] PyObject* invoke(const Parsed& function, PyObject* self,
                                   PyObject* const* arguments, size_t count,
                                   PyObject* keywords) noexcept {
  return guarded([&] {
    Call call{function.name, function.parameters, {}, {}};
    size_t filled = 0;
    if (function.takes_self) call.arguments[filled++] = self;
    const size_t named = std::min(count, function.positional - filled);
    for (size_t i = 0; i < named; ++i) call.arguments[filled++] = arguments[i];
    call.rest = {arguments + named, count - named};
    if (!call.rest.empty() && !function.takes_rest) {
      fail<TypeError>(function.name, "too many positional arguments ({}) for {}", count,
                      function.definition.signature);
    }
    for (Py_ssize_t i = 0; keywords != nullptr && i < PyTuple_GET_SIZE(keywords); ++i) {
      match_keyword(function, PyTuple_GET_ITEM(keywords, i), arguments[count + i], call);
    }
    for (size_t i = filled; i < function.parameters.size(); ++i) {
      if (call.arguments[i] == nullptr) call.arguments[i] = function.defaults[i];
      if (call.arguments[i] == nullptr) {
        fail<TypeError>(function.name, "'{}' is missing from {}", function.parameters[i],
                        function.definition.signature);
      }
    }
    return run(function, call);
  });
}

// A built-in function carries no data of its own, so each gets an entry point that knows its
// number. Built-ins are what the interpreter calls fastest, and what `pickle` and `inspect` know.
constexpr size_t kMaxFunctions = 512;
std::array<const Parsed*, kMaxFunctions> entered;
size_t entries_used = 0;

template <size_t kNumber>
PyObject* enter(PyObject* self, PyObject* const* arguments, Py_ssize_t count, PyObject* keywords) {
  return invoke(*entered[kNumber], self, arguments, count, keywords);
}

template <size_t... kNumbers>
constexpr auto make_entries(std::index_sequence<kNumbers...> /*numbers*/) {
  return std::array<decltype(&enter<0>), sizeof...(kNumbers)>{&enter<kNumbers>...};
}

PyMethodDef* method_definition(Parsed& function) {
  static constexpr auto kEntries = make_entries(std::make_index_sequence<kMaxFunctions>());
  entered.at(entries_used) = &function;
  auto* entry = reinterpret_cast<void (*)()>(kEntries[entries_used++]);
  function.method = {function.name.c_str(), reinterpret_cast<PyCFunction>(entry),
                     METH_FASTCALL | METH_KEYWORDS, function.doc.c_str()};
  return &function.method;
}

void define_method(PyTypeObject* type, const Definition& definition) {
  PyMethodDef* method = method_definition(parse(definition, true));
  as_handle(type).attr(method->ml_name) = checked(PyDescr_NewMethod(type, method));
}

PyObject* get_property(PyObject* self, void* function) {
  return invoke(*static_cast<const Parsed*>(function), self, nullptr, 0, nullptr);
}

}  // namespace

void define_functions(nb::module_& module, Definitions definitions) {
  const nb::object module_name = module.attr("__name__");
  for (const Definition& definition : definitions) {
    PyMethodDef* method = method_definition(parse(definition, false));
    module.attr(method->ml_name) =
        checked(PyCFunction_NewEx(method, module.ptr(), module_name.ptr()));
  }
}

void define_methods(PyTypeObject* type, Definitions definitions) {
  for (const Definition& definition : definitions) define_method(type, definition);
}

void define_properties(PyTypeObject* type, Definitions definitions) {
  for (const Definition& definition : definitions) {
    Parsed& function = parse(definition, true);
    function.doc = fmt::format("{}\n\n{}", definition.signature, definition.doc);
    function.property = {function.name.c_str(), get_property, nullptr, function.doc.c_str(),
                         &function};
    as_handle(type).attr(function.name.c_str()) =
        checked(PyDescr_NewGetSet(type, &function.property));
  }
}

void define_array_methods(std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    const auto found = std::ranges::find_if(functions(), [&](const Parsed& function) {
      return function.name == name && !function.takes_self;
    });
    if (found == functions().end()) throw std::logic_error("no such function");
    define_method(array_type, Definition(found->definition));
  }
}

PyTypeObject* define_type(nb::module_& module, const char* name, size_t object_size, unsigned flags,
                          std::span<const PyType_Slot> slots, PyTypeObject* base) {
  std::vector<PyType_Slot> terminated(slots.begin(), slots.end());
  terminated.push_back({0, nullptr});
  PyType_Spec spec{name, static_cast<int>(object_size), 0,
                   static_cast<unsigned>(Py_TPFLAGS_DEFAULT | flags), terminated.data()};
  nb::object type = checked(PyType_FromSpecWithBases(&spec, as_handle(base).ptr()));
  module.attr(type.attr("__name__")) = type;
  return reinterpret_cast<PyTypeObject*>(type.release().ptr());
}

std::string_view to_text(nb::handle text) {
  Py_ssize_t length = 0;
  const char* bytes = PyUnicode_AsUTF8AndSize(text.ptr(), &length);
  if (bytes == nullptr) throw nb::python_error();
  return {bytes, static_cast<size_t>(length)};
}

int to_axis(Size axis, std::string_view operation) {
  const int64_t value = axis.pin();
  if (value != static_cast<int>(value)) fail<AxisError>(operation, "no array has axis {}", value);
  return static_cast<int>(value);
}

nb::object to_tuple(const Arrays& arrays) {
  nb::list items;
  for (const Array& array : arrays) items.append(to_python(array));
  return nb::tuple(items);
}

nb::list to_strs(std::span<const std::string> texts) {
  nb::list items;
  for (const std::string& text : texts) items.append(to_str(text));
  return items;
}

void Call::reject(size_t i, std::string_view expected) const {
  fail<TypeError>(name, "'{}' must be {}, not {}", parameters[i], expected,
                  type_name_of(arguments[i]));
}

Shape Call::rest_as_shape() const {
  if (rest.size() == 1) return to_shape(rest[0], name);
  Shape shape;
  for (PyObject* item : rest) shape.push_back(to_size(item, name));
  return shape;
}

std::optional<DType> Call::dtype(size_t i) const {
  return given(i) ? std::optional(to_dtype(arguments[i], name)) : std::nullopt;
}

int Call::axis(size_t i) const {
  if (PyBool_Check(arguments[i]) || PyIndex_Check(arguments[i]) == 0) reject(i, "an int");
  return to_axis(size(i), name);
}

std::optional<int> Call::optional_axis(size_t i) const {
  return given(i) ? std::optional(axis(i)) : std::nullopt;
}

Axes Call::axes(size_t i) const {
  if (!given(i)) return {};
  if (!is_sequence(arguments[i]) && !is_numpy_array(arguments[i])) return axis(i);
  SmallVector<int, 4> list;
  for (const Size item : shape(i)) list.push_back(to_axis(item, name));
  return list;
}

bool Call::flag(size_t i) const {
  if (PyBool_Check(arguments[i])) return arguments[i] == Py_True;
  if (!PyLong_Check(arguments[i]) && !is_numpy_scalar(arguments[i])) reject(i, "a bool");
  return static_cast<bool>(nb::bool_((*this)[i]));
}

double Call::number(size_t i) const {
  if (PyNumber_Check(arguments[i]) == 0) reject(i, "a number");
  const double value = PyFloat_AsDouble(arguments[i]);
  if (value == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return value;
}

std::optional<double> Call::optional_number(size_t i) const {
  return given(i) ? std::optional(number(i)) : std::nullopt;
}

std::string_view Call::text(size_t i) const {
  if (!PyUnicode_Check(arguments[i])) reject(i, "a string");
  return to_text(arguments[i]);
}

}  // namespace steppe::python
