// Pickling and copying. Stored pickles name the two functions below and pass these arguments, so
// neither may change; a new format gets a new version.
//
//   steppe._core._restore_array(1, type's name, shape, little-endian row-major bytes, is weak),
//     and last the device's name unless that is the CPU
//   steppe._core._restore_variable(1, class, array, requires_grad), then the instance's __dict__

#include <bit>

#include "define.h"
#include "foreign.h"
#include "ops/apply.h"
#include "runtime/array_data.h"
#include "shape/format.h"

namespace steppe::python {
namespace {

static_assert(std::endian::native == std::endian::little);
constexpr int kVersion = 1;

nb::object restorer(const char* name) { return nb::module_::import_("steppe._core").attr(name); }

void require_version(const Call& c) {
  if (c.size(0).pin() != kVersion) {
    fail("pickle", "the data has format {}, and this Steppe reads format {}; upgrade it", c.size(0),
         kVersion);
  }
}

nb::object reduce_array(const Call& c) {
  const Array x = c.array(0);
  const Array stored = contiguous_on_host(concrete(x, "pickle"));
  const View view = ArrayData::of(stored).view();
  const nb::bytes elements(view.bytes(), byte_count(view.shape, view.dtype));
  nb::object arguments =
      nb::make_tuple(kVersion, to_str(name_of(view.dtype)), stored.shape(), elements, x.is_weak());
  if (x.device() != Device::Cpu) arguments += nb::make_tuple(to_str(name_of(x.device())));
  return nb::make_tuple(restorer("_restore_array"), arguments);
}

Array restore_array(const Call& c) {
  require_version(c);
  const DType dtype = to_dtype(c[1], "pickle");
  const Shape shape = c.shape(2);
  if (!PyBytes_Check(c[3].ptr())) c.reject(3, "bytes");
  const auto elements = nb::borrow<nb::bytes>(c[3]);
  const bool can_be_weak = shape.empty() && (dtype == int64 || dtype == float64);
  if (elements.size() % size_of(dtype) != 0 || (c.flag(4) && !can_be_weak)) {
    fail("pickle", "the data does not describe an array of {} with shape {}", dtype, shape);
  }
  Array array = Array::copy_of(elements.data(), elements.size() / size_of(dtype), dtype, shape);
  return with_weakness(std::move(array), c.flag(4));
}

/// Made without a subclass's `__init__`, whose parameters are not known.
nb::object new_variable(nb::handle type, nb::handle value, bool requires_grad) {
  nb::object variable = as_handle(variable_type).attr("__new__")(type);
  as_handle(variable_type).attr("__init__")(variable, value, requires_grad);
  return variable;
}

nb::object restore_variable(const Call& c) {
  require_version(c);
  return new_variable(c[1], c[2], c.flag(3));
}

nb::object reduce_variable(const Call& c) {
  const Variable& variable = held_variable(c[0]);
  return nb::make_tuple(
      restorer("_restore_variable"),
      nb::make_tuple(kVersion, c[0].type(), variable.value(), variable.requires_grad()),
      nb::getattr(c[0], "__dict__", nb::none()));
}

nb::object copy_variable(const Call& c) {
  nb::object copy =
      new_variable(c[0].type(), to_python(c.array(0)), held_variable(c[0]).requires_grad());
  if (nb::hasattr(c[0], "__dict__")) copy.attr("__dict__").attr("update")(c[0].attr("__dict__"));
  return copy;
}

nb::object deep_copy_variable(const Call& c) {
  nb::object copy = copy_variable(c);
  if (nb::hasattr(copy, "__dict__")) {
    const nb::object id = checked(PyLong_FromVoidPtr(c[0].ptr()));
    c[1][id] = copy;
    copy.attr("__dict__") =
        nb::module_::import_("copy").attr("deepcopy")(c[0].attr("__dict__"), c[1]);
  }
  return copy;
}

}  // namespace

void bind_pickle(nb::module_& module) {
  define_functions(module,
                   {{"_restore_array(version: int, dtype: str, shape: ShapeLike, elements: bytes, "
                     "weak: bool, device: str | None = None, /) -> Array",
                     "", restore_array},
                    {"_restore_variable(version: int, cls: type[Variable], value: Array, "
                     "requires_grad: bool, /) -> Variable",
                     "", restore_variable}});
  const auto copy_array = [](const Call& c) { return unshared(c.array(0)); };
  define_methods(array_type,
                 {{"__reduce__(self) -> tuple[typing.Any, ...]", "", reduce_array},
                  {"__copy__(self) -> Array", "", copy_array},
                  {"__deepcopy__(self, memo: object, /) -> Array", "", copy_array},
                  {"copy(self) -> Array",
                   "The same values, in memory that no other library can change.", copy_array}});
  define_methods(variable_type,
                 {{"__reduce__(self) -> tuple[typing.Any, ...]", "", reduce_variable},
                  {"__copy__(self) -> Variable", "", copy_variable},
                  {"__deepcopy__(self, memo: object, /) -> Variable", "", deep_copy_variable}});
}

}  // namespace steppe::python
