// A symbolic size in Python. It does what an int does: symbolically where the result is a size or
// a weak array, and otherwise by pinning its value and asking the int. `steppe/_size.py` does the
// same for NumPy's functions.

#include "define.h"
#include "foreign.h"
#include "literals.h"
#include "steppe/ops/elementwise.h"

namespace steppe::python {
namespace {

// Past this, the power overflows for every size but 0 and 1.
constexpr int64_t kLargestSymbolicExponent = 63;

struct SizeObject {
  PyObject head;
  Size size;
};

Size size_in(nb::handle object) { return to_size(object, "Size"); }

bool is_whole(nb::handle object) {
  return is_size(object) || PyLong_Check(object.ptr()) ||
         (is_numpy_scalar(object) && PyIndex_Check(object.ptr()) != 0);
}

nb::object pinned(nb::handle object) {
  return is_size(object) ? nb::int_(size_in(object).pin()) : nb::borrow(object);
}

/// Anything else, such as a list to repeat or a NumPy array, gets its own turn.
nb::object as_arrays(Binary function, nb::handle a, nb::handle b) {
  const nb::handle other = is_size(a) ? b : a;
  if (!is_size(other) && !is_number(other)) return not_implemented();
  return to_python(function(to_array(a, "Size"), to_array(b, "Size")));
}

template <Size (*kOfSizes)(Size, Size), Binary kOfArrays>
PyObject* arithmetic(PyObject* a, PyObject* b) {
  return guarded([&] {
    if (is_whole(a) && is_whole(b)) return to_python(kOfSizes(size_in(a), size_in(b)));
    return as_arrays(kOfArrays, a, b);
  });
}

PyObject* true_divide(PyObject* a, PyObject* b) {
  return guarded([&] { return as_arrays(divide, a, b); });
}

PyObject* size_divide_with_remainder(PyObject* a, PyObject* b) {
  return guarded([&]() -> nb::object {
    return nb::make_tuple(checked(PyNumber_FloorDivide(a, b)), checked(PyNumber_Remainder(a, b)));
  });
}

PyObject* size_raise_to(PyObject* base, PyObject* exponent, PyObject* modulus) {
  return guarded([&] {
    if (modulus == Py_None && !(is_whole(base) && is_whole(exponent))) {
      return as_arrays(power, base, exponent);
    }
    if (modulus == Py_None && is_size(base) && !is_size(exponent)) {
      const int64_t count = size_in(exponent).pin();
      if (count < 0) return as_arrays(power, base, nb::float_(nb::handle(exponent)));
      if (count <= kLargestSymbolicExponent) {
        Size result = 1;
        for (int64_t i = 0; i < count; ++i) result = result * size_in(base);
        return to_python(result);
      }
    }
    return checked(
        PyNumber_Power(pinned(base).ptr(), pinned(exponent).ptr(), pinned(modulus).ptr()));
  });
}

template <binaryfunc kOfInts>
PyObject* bitwise(PyObject* a, PyObject* b) {
  return guarded([&] {
    if (is_array(b) || is_variable(b)) return not_implemented();
    return checked(kOfInts(pinned(a).ptr(), pinned(b).ptr()));
  });
}

template <unaryfunc kOfInt>
PyObject* of_pinned(PyObject* self) {
  return guarded([&] { return checked(kOfInt(pinned(self).ptr())); });
}

PyObject* negate(PyObject* self) {
  return guarded([&] { return to_python(-size_in(self)); });
}

PyObject* complement(PyObject* self) {
  return guarded([&] { return to_python(-size_in(self) - Size(1)); });
}

PyObject* magnitude(PyObject* self) {
  return guarded([&] { return to_python(max(size_in(self), -size_in(self))); });
}

PyObject* itself(PyObject* self) { return Py_NewRef(self); }

int is_nonzero(PyObject* self) {
  return guarded(-1, [&] { return static_cast<int>(size_in(self) != Size(0)); });
}

Py_hash_t size_hash(PyObject* self) {
  return guarded<Py_hash_t>(-1, [&] { return PyObject_Hash(pinned(self).ptr()); });
}

bool holds(Size a, int comparison, Size b) {
  if (comparison == Py_EQ || comparison == Py_NE) return (a == b) == (comparison == Py_EQ);
  if (comparison == Py_LT || comparison == Py_GE) return (a < b) == (comparison == Py_LT);
  return (b < a) == (comparison == Py_GT);
}

PyObject* size_compare(PyObject* self, PyObject* other, int comparison) {
  return guarded([&]() -> nb::object {
    if (is_whole(other)) return nb::bool_(holds(size_in(self), comparison, size_in(other)));
    if (is_array(other) || is_variable(other) || PyNumber_Check(other) == 0) {
      return not_implemented();
    }
    return checked(PyObject_RichCompare(pinned(self).ptr(), other, comparison));
  });
}

// Unlike `str`, this pins nothing, so that printing a shape changes no plan.
PyObject* size_repr(PyObject* self) {
  return PyUnicode_FromFormat("Size(%lld)", static_cast<long long>(held_size(self).hint()));
}

nb::object same(const Call& c) { return nb::borrow(c[0]); }

}  // namespace

Size held_size(nb::handle object) { return reinterpret_cast<SizeObject*>(object.ptr())->size; }

nb::object to_python(Size size) {
  if (!size.is_symbolic()) return checked(PyLong_FromLongLong(size.hint()));
  nb::object object = checked(PyType_GenericAlloc(size_type, 0));
  reinterpret_cast<SizeObject*>(object.ptr())->size = size;
  return object;
}

void bind_size(nb::module_& module) {
  const PyType_Slot slots[] = {
      doc_slot("The length of an axis, or an int argument, under `jit`.\n\n"
               "Arithmetic keeps it symbolic and a comparison guards its outcome. `int`, `float`,\n"
               "`range`, `hash` and `str` pin it, so that each other value compiles again."),
      slot(Py_nb_add, arithmetic<operator+, add>),
      slot(Py_nb_subtract, arithmetic<operator-, subtract>),
      slot(Py_nb_multiply, arithmetic<operator*, multiply>),
      slot(Py_nb_floor_divide, arithmetic<operator/, floor_divide>),
      slot(Py_nb_remainder, arithmetic<operator%, remainder>),
      slot(Py_nb_true_divide, true_divide),
      slot(Py_nb_divmod, size_divide_with_remainder),
      slot(Py_nb_power, size_raise_to),
      slot(Py_nb_and, bitwise<PyNumber_And>),
      slot(Py_nb_or, bitwise<PyNumber_Or>),
      slot(Py_nb_xor, bitwise<PyNumber_Xor>),
      slot(Py_nb_lshift, bitwise<PyNumber_Lshift>),
      slot(Py_nb_rshift, bitwise<PyNumber_Rshift>),
      slot(Py_nb_negative, negate),
      slot(Py_nb_positive, itself),
      slot(Py_nb_absolute, magnitude),
      slot(Py_nb_invert, complement),
      slot(Py_nb_bool, is_nonzero),
      slot(Py_nb_index, of_pinned<PyNumber_Long>),
      slot(Py_nb_int, of_pinned<PyNumber_Long>),
      slot(Py_nb_float, of_pinned<PyNumber_Float>),
      slot(Py_tp_str, of_pinned<PyObject_Str>),
      slot(Py_tp_repr, size_repr),
      slot(Py_tp_hash, size_hash),
      slot(Py_tp_richcompare, size_compare)};
  size_type = define_type(module, "steppe.Size", sizeof(SizeObject),
                          Py_TPFLAGS_DISALLOW_INSTANTIATION, slots);
  define_methods(
      size_type,
      {{"__floor__(self) -> int", "", same},
       {"__ceil__(self) -> int", "", same},
       {"__trunc__(self) -> int", "", same},
       {"__copy__(self) -> Size", "", same},
       {"__deepcopy__(self, memo: object, /) -> Size", "", same},
       {"__round__(self, ndigits: int | None = None, /) -> int", "",
        [](const Call& c) { return c.given(1) ? pinned(c[0]).attr("__round__")(c[1]) : same(c); }},
       {"__format__(self, format_spec: str, /) -> str", "",
        [](const Call& c) { return pinned(c[0]).attr("__format__")(c[1]); }},
       {"__reduce__(self) -> tuple[typing.Any, ...]", "", [](const Call& c) -> nb::object {
          return nb::make_tuple(as_handle(&PyLong_Type), nb::make_tuple(pinned(c[0])));
        }}});
}

}  // namespace steppe::python
