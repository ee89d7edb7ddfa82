#include "tree.h"

#include <nanobind/stl/string.h>

#include <bit>

#include "base/fail.h"
#include "define.h"

namespace steppe::python {
namespace {

/// Looked up once, when the module is bound.
struct Known {
  nb::handle fields, dataclass_fields, named_parameters, tree_flatten;
  nb::handle ordered_dict, default_dict;
  nb::handle helpers, gradients, dict_spy, default_dict_spy;
} known;

nb::handle intern(const char* text) { return PyUnicode_InternFromString(text); }

size_t length(nb::handle sequence) { return PySequence_Fast_GET_SIZE(sequence.ptr()); }
nb::handle item(nb::handle sequence, size_t i) {
  return PySequence_Fast_GET_ITEM(sequence.ptr(), static_cast<Py_ssize_t>(i));
}

bool same_value_within(nb::handle a, nb::handle b, int depth);

bool same_items(nb::handle a, nb::handle b, int depth = Tree::kMaxDepth) {
  if (a.is(b)) return true;
  if (!a.is_valid() || !b.is_valid() || length(a) != length(b) || depth == 0) return false;
  for (size_t i = 0; i < length(a); ++i) {
    if (!same_value_within(item(a, i), item(b, i), depth - 1)) return false;
  }
  return true;
}

bool same_value_within(nb::handle a, nb::handle b, int depth) {
  if (a.is(b)) return true;
  if (!a.is_valid() || !b.is_valid() || !a.type().is(b.type())) return false;
  if (PyFloat_Check(a.ptr())) {
    return std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(a.ptr())) ==
           std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(b.ptr()));
  }
  if (PyTuple_Check(a.ptr())) return same_items(a, b, depth);
  if (Py_TYPE(a.ptr())->tp_hash == PyObject_HashNotImplemented || is_array(a) || is_variable(a)) {
    return false;
  }
  const int equal = PyObject_RichCompareBool(a.ptr(), b.ptr(), Py_EQ);
  if (equal < 0) {
    if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw nb::python_error();
    PyErr_Clear();
  }
  return equal > 0;
}

bool all_have_type(nb::handle list, PyTypeObject* type) {
  for (size_t i = 0; i < length(list); ++i) {
    if (Py_TYPE(item(list, i).ptr()) != type) return false;
  }
  return true;
}

nb::object sorted_keys(nb::handle keys) {
  if (!all_have_type(keys, &PyUnicode_Type) && !all_have_type(keys, &PyLong_Type)) {
    return known.helpers.attr("sort_mixed_keys")(keys);
  }
  nb::object sorted = checked(PySequence_List(keys.ptr()));
  if (PyList_Sort(sorted.ptr()) != 0) throw nb::python_error();
  return sorted;
}

/// The values under `keys`, or nothing if one is missing.
nb::object values_at(nb::handle dict, nb::handle keys) {
  nb::list values;
  for (size_t i = 0; i < length(keys); ++i) {
    PyObject* value = PyDict_GetItemWithError(dict.ptr(), item(keys, i).ptr());
    if (value == nullptr && PyErr_Occurred() != nullptr) throw nb::python_error();
    if (value == nullptr) return {};
    values.append(nb::handle(value));
  }
  return values;
}

std::string repr_of(nb::handle object) { return std::string(to_text(nb::repr(object))); }

Objects to_objects(nb::handle iterable) {
  Objects objects;
  for (const nb::handle object : iterable) objects.push_back(nb::borrow(object));
  return objects;
}

nb::list to_list(const Objects& objects) {
  nb::list list;
  for (const nb::object& object : objects) list.append(object);
  return list;
}

int traverse_structure(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  return nb::inst_ready(self) ? nb::inst_ptr<Tree>(self)->traverse(visit, arg) : 0;
}

}  // namespace

bool same_value(nb::handle a, nb::handle b) { return same_value_within(a, b, Tree::kMaxDepth); }

Tree::Tree(nb::handle value, Objects& leaves, nb::handle is_leaf) {
  add(value, leaves, is_leaf, 0);
}

Tree::Kind Tree::kind_of(nb::handle value) {
  if (is_array(value)) return Kind::Leaf;
  if (value.is_none()) return Kind::None;
  if (PyTuple_CheckExact(value.ptr())) return Kind::Tuple;
  if (PyList_CheckExact(value.ptr())) return Kind::List;
  if (PyTuple_Check(value.ptr()) && class_defines(value, known.fields)) return Kind::NamedTuple;
  if (PyDict_Check(value.ptr())) {
    for (const nb::handle type : {as_handle(&PyDict_Type), known.ordered_dict, known.default_dict,
                                  known.gradients, known.dict_spy, known.default_dict_spy}) {
      if (value.type().is(type)) return Kind::Dict;
    }
  }
  if (PyType_HasFeature(Py_TYPE(value.ptr()), Py_TPFLAGS_HEAPTYPE) == 0) return Kind::Leaf;
  if (class_defines(value, known.tree_flatten)) return Kind::Custom;
  // A module has an identity, even one that is written as a dataclass.
  const bool is_record = class_defines(value, known.dataclass_fields) &&
                         !class_defines(value, known.named_parameters) &&
                         !PyDict_Check(value.ptr());
  return is_record ? Kind::Dataclass : Kind::Leaf;
}

nb::object Tree::open(nb::handle value, Node& node) {
  switch (node.kind) {
    case Kind::NamedTuple:
      node.type = nb::borrow(value.type());
      return nb::borrow(value);
    case Kind::Tuple:
      return nb::borrow(value);
    case Kind::List:
      // A copy, since `is_leaf` or another thread may change the list meanwhile.
      return checked(PyList_AsTuple(value.ptr()));
    case Kind::Dict:
      return open_dict(value, node);
    case Kind::Dataclass:
      return open_dataclass(value, node);
    case Kind::Custom: {
      const nb::object parts = value.attr(known.tree_flatten)();
      node.type = nb::borrow(value.type());
      node.extra = parts[1];
      return nb::tuple(parts[0]);
    }
    default:
      return nb::tuple();
  }
}

nb::object Tree::open_dict(nb::handle dict, Node& node) {
  nb::handle type = dict.type();
  if (type.is(known.dict_spy)) type = as_handle(&PyDict_Type);
  if (type.is(known.default_dict_spy)) type = known.default_dict;
  node.type = nb::borrow(type);
  if (type.is(known.default_dict)) node.extra = dict.attr("default_factory");
  if (type.is(known.gradients)) node.extra = nb::tuple(dict.attr("variables").attr("items")());

  node.keys = checked(PyDict_CheckExact(dict.ptr()) ? PyDict_Keys(dict.ptr())
                                                    : PySequence_List(dict.ptr()));
  if (length(node.keys) > 1 && !type.is(known.ordered_dict) && !type.is(known.gradients)) {
    nb::object sorted = sorted_keys(node.keys);
    if (!same_items(sorted, node.keys)) node.order = std::exchange(node.keys, std::move(sorted));
  }
  nb::object values = values_at(dict, node.keys);
  if (!values.is_valid()) fail("tree", "a dict changed while it was being read");
  return values;
}

nb::object Tree::open_dataclass(nb::handle object, Node& node) {
  const nb::object fields = known.helpers.attr("fields_of")(object);
  node.type = nb::borrow(object.type());
  node.keys = checked(PyDict_Keys(fields.ptr()));
  return checked(PyDict_Values(fields.ptr()));
}

void Tree::add(nb::handle value, Objects& leaves, nb::handle is_leaf, int depth) {
  const bool claimed = is_leaf.is_valid() && nb::bool_(is_leaf(value));
  Node node{claimed ? Kind::Leaf : kind_of(value)};
  if (node.kind == Kind::Leaf) {
    leaves.push_back(nb::borrow(value));
    nodes_.push_back(std::move(node));
    ++leaf_count_;
    return;
  }
  if (depth > kMaxDepth) {
    fail("tree", "containers nest at most {} deep; does this {} contain itself?", kMaxDepth,
         type_name_of(value));
  }
  const nb::object children = open(value, node);
  node.arity = length(children);
  nodes_.push_back(std::move(node));
  for (size_t i = 0; i < length(children); ++i) add(item(children, i), leaves, is_leaf, depth + 1);
}

nb::object Tree::unflatten(std::span<const nb::object> leaves, Objects* spies) const {
  if (leaves.size() != leaf_count_) {
    fail("unflatten", "{} has {} leaves, not {}", describe(), leaf_count_, leaves.size());
  }
  const Node* next = nodes_.data();
  const nb::object* leaf = leaves.data();
  return build(next, leaf, spies);
}

nb::object Tree::build(const Node*& next, const nb::object*& leaf, Objects* spies) const {
  const Node& node = *next++;
  if (node.kind == Kind::Leaf) return *leaf++;
  if (node.kind == Kind::None) return nb::none();
  Objects parts;
  for (size_t i = 0; i < node.arity; ++i) parts.push_back(build(next, leaf, spies));
  nb::object children = checked(PyTuple_New(static_cast<Py_ssize_t>(node.arity)));
  for (size_t i = 0; i < node.arity; ++i) {
    PyTuple_SET_ITEM(children.ptr(), i, parts[i].release().ptr());
  }
  return close(node, std::move(children), spies);
}

// Namedtuples and dataclasses are rebuilt without their constructors, which may check or convert.
nb::object Tree::close(const Node& node, nb::object children, Objects* spies) {
  if (node.kind == Kind::Tuple) return children;
  if (node.kind == Kind::List) return checked(PySequence_List(children.ptr()));
  if (node.kind == Kind::NamedTuple) {
    return as_handle(&PyTuple_Type).attr("__new__")(node.type, children);
  }
  if (node.kind == Kind::Custom) return node.type.attr("_tree_unflatten")(children, node.extra);
  if (node.kind == Kind::Dataclass) {
    nb::object object = as_handle(&PyBaseObject_Type).attr("__new__")(node.type);
    for (size_t i = 0; i < node.arity; ++i) {
      const nb::handle name = item(node.keys, i);
      if (PyObject_GenericSetAttr(object.ptr(), name.ptr(), item(children, i).ptr()) != 0) {
        throw nb::python_error();
      }
    }
    return object;
  }

  const bool has_factory = node.type.is(known.default_dict);
  const bool spied =
      spies != nullptr && node.arity > 1 && (has_factory || node.type.is(as_handle(&PyDict_Type)));
  const nb::handle spy = has_factory ? known.default_dict_spy : known.dict_spy;
  const nb::handle type = spied ? spy : node.type;
  nb::object dict = has_factory ? type(node.extra) : type();
  if (spied) spies->push_back(dict);
  if (type.is(known.gradients)) dict.attr("variables").attr("update")(node.extra);
  if (node.order.is_valid()) {
    for (size_t i = 0; i < node.arity; ++i) dict[item(node.order, i)] = nb::none();
  }
  for (size_t i = 0; i < node.arity; ++i) dict[item(node.keys, i)] = item(children, i);
  return dict;
}

Objects Tree::subtrees(nb::handle value, std::string_view operation) const {
  Objects parts;
  const Node* next = nodes_.data();
  if (!match(next, value, parts)) {
    fail(operation, "the structures differ: {} and {}", describe(), Tree(value, parts).describe());
  }
  return parts;
}

bool Tree::match(const Node*& next, nb::handle value, Objects& parts) const {
  const Node& node = *next++;
  if (node.kind == Kind::Leaf) {
    parts.push_back(nb::borrow(value));
    return true;
  }
  Node other{kind_of(value)};
  if (other.kind != node.kind) return false;
  nb::object children = open(value, other);
  other.arity = length(children);
  // Dicts of any kind pair up by key.
  if (node.kind == Kind::Dict) {
    children = values_at(value, node.keys);
    if (other.arity != node.arity || !children.is_valid()) return false;
  } else if (!same_node(node, other)) {
    return false;
  }
  for (size_t i = 0; i < node.arity; ++i) {
    if (!match(next, item(children, i), parts)) return false;
  }
  return true;
}

bool Tree::same_node(const Node& a, const Node& b) {
  return a.kind == b.kind && a.arity == b.arity && a.type.is(b.type) &&
         same_items(a.keys, b.keys) && same_value(a.extra, b.extra);
}

bool Tree::operator==(const Tree& other) const {
  return std::ranges::equal(nodes_, other.nodes_, same_node);
}

bool Tree::same_order(const Tree& other) const {
  return std::ranges::equal(nodes_, other.nodes_, [](const Node& a, const Node& b) {
    return same_items(a.order, b.order);
  });
}

std::string Tree::step(const Node& node, size_t child) {
  if (node.kind == Kind::Dict) return fmt::format("[{}]", repr_of(item(node.keys, child)));
  if (node.kind == Kind::Dataclass) return fmt::format(".{}", to_text(item(node.keys, child)));
  if (node.kind != Kind::NamedTuple) return fmt::format("[{}]", child);
  return fmt::format(".{}", to_text(nb::str(node.type.attr(known.fields)[child])));
}

std::vector<std::string> Tree::paths() const {
  std::vector<std::string> all;
  const Node* next = nodes_.data();
  list_paths(next, "", all);
  return all;
}

void Tree::list_paths(const Node*& next, const std::string& path,
                      std::vector<std::string>& all) const {
  const Node& node = *next++;
  if (node.kind == Kind::Leaf) all.push_back(path);
  for (size_t i = 0; i < node.arity; ++i) list_paths(next, path + step(node, i), all);
}

std::string Tree::describe() const {
  const Node* next = nodes_.data();
  return describe(next);
}

std::string Tree::describe(const Node*& next) const {
  constexpr size_t kMostShown = 12;
  const Node& node = *next++;
  if (node.kind == Kind::Leaf) return "*";
  if (node.kind == Kind::None) return "None";
  const bool has_fields = node.kind == Kind::Dataclass || node.kind == Kind::NamedTuple;
  std::string text;
  for (size_t i = 0; i < node.arity; ++i) {
    const std::string child = describe(next);
    if (i >= kMostShown) continue;
    if (i > 0) text += ", ";
    if (node.kind == Kind::Dict) text += repr_of(item(node.keys, i)) + ": ";
    if (has_fields) text += step(node, i).substr(1) + "=";
    text += child;
  }
  if (node.arity > kMostShown) text += fmt::format(", and {} more", node.arity - kMostShown);
  if (node.kind == Kind::List) return "[" + text + "]";
  if (node.kind == Kind::Tuple) return "(" + text + (node.arity == 1 ? ",)" : ")");
  if (node.kind == Kind::Dict) text = "{" + text + "}";
  if (node.type.is(as_handle(&PyDict_Type))) return text;
  return fmt::format("{}({})", to_text(nb::str(node.type.attr("__name__"))), text);
}

int Tree::traverse(visitproc visit, void* arg) const {
  for (const Node& node : nodes_) {
    for (const nb::object* part : {&node.type, &node.keys, &node.order, &node.extra}) {
      Py_VISIT(part->ptr());
    }
  }
  return 0;
}

void bind_tree(nb::module_& module) {
  const nb::module_ collections = nb::module_::import_("collections");
  const nb::handle helpers = nb::module_::import_("steppe._containers").release();
  const auto keep = [](nb::object object) { return object.release(); };
  known = {.fields = intern("_fields"),
           .dataclass_fields = intern("__dataclass_fields__"),
           .named_parameters = intern("named_parameters"),
           .tree_flatten = intern("_tree_flatten"),
           .ordered_dict = keep(collections.attr("OrderedDict")),
           .default_dict = keep(collections.attr("defaultdict")),
           .helpers = helpers,
           .gradients = keep(helpers.attr("Gradients")),
           .dict_spy = keep(helpers.attr("DictSpy")),
           .default_dict_spy = keep(helpers.attr("DefaultDictSpy"))};

  static const PyType_Slot slots[] = {slot(Py_tp_traverse, traverse_structure), {}};
  nb::class_<Tree>(module, "Structure", "The containers of a tree, without its leaves.",
                   nb::type_slots(slots))
      .def_prop_ro("num_leaves", &Tree::leaf_count)
      .def("__repr__", [](const Tree& tree) { return "Structure(" + tree.describe() + ")"; })
      .def("__hash__", &Tree::leaf_count)
      .def(
          "__eq__",
          [](const Tree& tree, nb::handle other) {
            return nb::isinstance<Tree>(other) && tree == nb::cast<const Tree&>(other);
          },
          nb::arg("other").none());
  module.def(
      "_flatten",
      [](nb::handle value, nb::handle is_leaf) {
        Objects leaves;
        Tree tree(value, leaves, is_leaf.is_none() ? nb::handle() : is_leaf);
        return nb::make_tuple(to_list(leaves), std::move(tree));
      },
      nb::arg("tree").none(), nb::arg("is_leaf") = nb::none(),
      nb::sig("def _flatten(tree: object, is_leaf: object = None) -> "
              "tuple[list[typing.Any], Structure]"));
  module.def(
      "_unflatten",
      [](const Tree& tree, const nb::iterable& leaves) {
        return tree.unflatten(to_objects(leaves));
      },
      nb::sig("def _unflatten(structure: Structure, leaves: collections.abc.Iterable[object], /) "
              "-> typing.Any"));
  module.def(
      "_subtrees",
      [](const Tree& tree, nb::handle value, const std::string& operation) {
        return to_list(tree.subtrees(value, operation));
      },
      nb::arg("structure"), nb::arg("tree").none(), nb::arg("operation"),
      nb::sig("def _subtrees(structure: Structure, tree: object, operation: str) -> "
              "list[typing.Any]"));
  module.def(
      "_paths", [](const Tree& tree) { return to_strs(tree.paths()); },
      nb::sig("def _paths(structure: Structure, /) -> list[str]"));
}

}  // namespace steppe::python
