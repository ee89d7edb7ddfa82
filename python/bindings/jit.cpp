// The call path of `jit`. The engine guards arrays, sizes and variables; this file splits a call's
// arguments into those and the rest, which a `Snapshot` guards together with the function itself.

#include "jit.h"

#include <memory>
#include <optional>

#include "base/fail.h"
#include "define.h"
#include "foreign.h"
#include "snapshot.h"
#include "transforms/jit_cache.h"

namespace steppe::python {
namespace {

nb::handle dlpack_name;
nb::handle array_name;

/// An attribute of `steppe._watch`, which is imported after this module.
nb::object helper(const char* name) {
  static nb::handle module;
  if (!module.is_valid()) module = nb::module_::import_("steppe._watch").release();
  return module.attr(name);
}

/// What the engine takes for an argument, or nothing for a constant.
std::optional<Leaf> to_input(nb::handle object) {
  if (is_array(object)) return held_array(object);
  if (PyFloat_CheckExact(object.ptr())) return Array(PyFloat_AS_DOUBLE(object.ptr()));
  if (PyLong_CheckExact(object.ptr())) {
    int overflow = 0;
    const int64_t value = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
    return overflow == 0 ? std::optional<Leaf>(Size(value)) : std::nullopt;
  }
  if (is_size(object)) return to_size(object, "jit");
  if (is_foreign_leaf(object)) return to_array(object, "jit");
  return std::nullopt;
}

/// A NumPy integer, as a loop over `np.arange` gives, is meant as an int.
std::optional<Leaf> argument_to_input(nb::handle object) {
  if (is_array(object)) return held_array(object);
  const bool is_integer = is_numpy_scalar(object) && PyIndex_Check(object.ptr()) != 0;
  return is_integer ? to_input(checked(PyNumber_Index(object.ptr()))) : to_input(object);
}

nb::object to_object(Leaf leaf) {
  return std::visit([](auto& value) { return to_python(std::move(value)); }, leaf);
}

/// Where one leaf of a result comes from.
struct Output {
  enum class From : uint8_t { Plan, Root, Constant };
  From from;
  size_t root = 0;
  nb::object constant = {};
};

struct Signature {
  Tree positional;
  /// Empty if there are none.
  std::optional<Tree> keywords;
  /// For each leaf, whether it goes to the engine.
  SmallVector<bool, 16> is_input;
};

struct Memo final : steppe::Call::Memo {
  Signature signature;
  bool dict_order_matters = false;
  bool keyword_order_matters = false;
  Snapshot snapshot;
  Tree result;
  std::vector<Output> outputs;

  int traverse(visitproc visit, void* arg) const {
    Py_VISIT(snapshot.watch().ptr());
    for (const Output& output : outputs) Py_VISIT(output.constant.ptr());
    if (const int stop = signature.positional.traverse(visit, arg)) return stop;
    if (signature.keywords) {
      if (const int stop = signature.keywords->traverse(visit, arg)) return stop;
    }
    return result.traverse(visit, arg);
  }
};

nb::object call(nb::handle function, nb::handle positional, nb::handle keywords) {
  return checked(PyObject_Call(function.ptr(), positional.ptr(), keywords.ptr()));
}

class PythonCall final : public steppe::Call {
 public:
  /// Gives the engine's share of the arguments to `inputs`.
  PythonCall(nb::handle function, nb::handle positional, nb::handle keywords, Leaves& inputs) {
    signature_.positional = Tree(positional, leaves_);
    if (keywords.is_valid() && PyDict_GET_SIZE(keywords.ptr()) > 0) {
      signature_.keywords.emplace(keywords, leaves_);
    }
    roots_.push_back(nb::borrow(function));
    inputs.reserve(leaves_.size());
    for (const nb::object& leaf : leaves_) {
      std::optional<Leaf> input = argument_to_input(leaf);
      signature_.is_input.push_back(input.has_value());
      if (input) inputs.push_back(std::move(*input));
      if (!input) roots_.push_back(leaf);
    }
  }

  Leaves trace(const Leaves& inputs) override {
    traced_ = std::make_shared<python::Memo>();
    python::Memo& memo = *traced_;
    memo.signature = signature_;
    nb::list roots;
    for (const nb::object& root : roots_) roots.append(root);
    memo.snapshot = Snapshot(helper("Watch")(roots, names_of(false)));

    Objects spies;
    Objects results;
    memo.result = Tree(invoke(inputs, &spies), results);
    for (const nb::object& spy : spies) {
      memo.dict_order_matters |= nb::cast<bool>(spy.attr("order_was_used"));
    }
    if (signature_.keywords) {
      memo.keyword_order_matters = nb::cast<bool>(helper("sees_keyword_order")(roots_[0]));
    }
    Leaves outputs;
    for (const nb::object& result : results) memo.outputs.push_back(place(result, outputs));
    return outputs;
  }

  Leaves run_eagerly(const Leaves& inputs) override {
    const python::Memo& memo = *chosen_;
    Objects results;
    const Tree tree(invoke(inputs, nullptr), results);
    if (tree != memo.result) {
      fail<CheckError>("jit", "the compiled function returns {}, but run eagerly it returns {}",
                       memo.result.describe(), tree.describe());
    }
    Leaves outputs;
    for (size_t i = 0; i < results.size(); ++i) {
      const Output& output = memo.outputs[i];
      if (output.from == Output::From::Constant) {
        helper("check_constant")(output.constant, results[i]);
      } else if (output.from == Output::From::Plan) {
        std::optional<Leaf> leaf = to_input(results[i]);
        outputs.push_back(leaf ? std::move(*leaf) : to_array(results[i], "jit"));
      }
    }
    return outputs;
  }

  std::shared_ptr<steppe::Call::Memo> remember(std::span<const Array> captured,
                                               std::span<const Array> inspected) override {
    traced_->snapshot.finish(roots_, captured, inspected);
    chosen_ = traced_.get();
    rebound_.clear();
    return traced_;
  }

  bool accepts(const steppe::Call::Memo* any, std::string* why) override {
    const auto& memo = *static_cast<const python::Memo*>(any);
    chosen_ = nullptr;
    rebound_.clear();
    if (!same_signature(memo, why) || !memo.snapshot.holds(roots_, rebound_, why)) return false;
    chosen_ = &memo;
    return true;
  }

  void refresh(const steppe::Call::Memo* memo, std::span<Array> captured) override {
    if (memo != chosen_ && !accepts(memo, nullptr)) {
      fail<Error>("jit", "another thread changed what the function reads during the call");
    }
    for (const auto& [index, array] : rebound_) captured[index] = array;
  }

  CodeOrigin origin() const override {
    const nb::object found = helper("origin_of")(roots_[0]);
    return {std::string(to_text(nb::object(found[0]))), nb::cast<uint64_t>(found[1])};
  }

  std::string leaf_name(size_t index) const override {
    if (!input_names_.is_valid()) input_names_ = names_of(true);
    return std::string(to_text(nb::object(input_names_[index])));
  }

  nb::object result(JitCache::Result computed) const {
    const auto& memo = *static_cast<const python::Memo*>(computed.memo.get());
    Objects leaves;
    auto next = computed.leaves.begin();
    for (const Output& output : memo.outputs) {
      if (output.from == Output::From::Plan) {
        leaves.push_back(to_object(std::move(*next++)));
      } else {
        leaves.push_back(output.from == Output::From::Root ? roots_[output.root] : output.constant);
      }
    }
    return memo.result.unflatten(leaves);
  }

 private:
  nb::object invoke(const Leaves& inputs, Objects* spies) const {
    Objects leaves = leaves_;
    auto next = inputs.begin();
    for (size_t i = 0; i < leaves.size(); ++i) {
      if (signature_.is_input[i]) leaves[i] = to_object(*next++);
    }
    const std::span<const nb::object> all = leaves;
    const size_t split = signature_.positional.leaf_count();
    const nb::object positional = signature_.positional.unflatten(all.first(split), spies);
    if (!signature_.keywords) return call(roots_[0], positional, {});
    const nb::object keywords = signature_.keywords->unflatten(all.subspan(split), spies);
    // Passing the keywords on must not count as a use of their order.
    const nb::handle dict = as_handle(&PyDict_Type);
    return call(roots_[0], positional, dict(dict.attr("items")(keywords)));
  }

  Output place(const nb::object& result, Leaves& outputs) const {
    if (is_array(result) || is_size(result) || is_foreign_leaf(result)) {
      outputs.push_back(*to_input(result));
      return {Output::From::Plan};
    }
    helper("refuse_hidden_arrays")(result);
    // An object that is handed back must be this call's, and not the like of it that was traced.
    for (size_t i = 1; i < roots_.size(); ++i) {
      if (result.is(roots_[i])) return {Output::From::Root, i};
    }
    return {Output::From::Constant, 0, result};
  }

  bool same_signature(const python::Memo& memo, std::string* why) const {
    const Signature& old = memo.signature;
    const Signature& now = signature_;
    if (old.positional != now.positional || old.keywords != now.keywords) {
      if (why == nullptr) return false;
      *why = describe(old) == describe(now)
                 ? fmt::format("a container in the arguments {} is of another kind", describe(now))
                 : fmt::format("the arguments changed from {} to {}", describe(old), describe(now));
      return false;
    }
    const auto differs = std::ranges::mismatch(old.is_input, now.is_input).in2;
    if (differs != now.is_input.end()) {
      if (why == nullptr) return false;
      const size_t leaf = differs - now.is_input.begin();
      *why = fmt::format("argument '{}' changed from {} to {}", to_text(nb::str(names()[leaf])),
                         *differs ? "a constant" : "an array or a number",
                         to_text(helper("brief")(leaves_[leaf])));
      return false;
    }
    const bool keywords_count =
        now.keywords && (memo.dict_order_matters || memo.keyword_order_matters);
    if ((memo.dict_order_matters && !old.positional.same_order(now.positional)) ||
        (keywords_count && !old.keywords->same_order(*now.keywords))) {
      if (why != nullptr) *why = "the order of a dict's keys changed, and the function uses it";
      return false;
    }
    return true;
  }

  static std::string describe(const Signature& signature) {
    const std::string text = signature.positional.describe();
    return signature.keywords ? text + " with " + signature.keywords->describe() : text;
  }

  nb::object names() const {
    const auto paths = [](const Tree& tree) { return to_strs(tree.paths()); };
    return helper("leaf_names")(roots_[0], paths(signature_.positional),
                                signature_.keywords ? paths(*signature_.keywords) : nb::list());
  }

  /// Of the inputs, or of the constants.
  nb::list names_of(bool inputs) const {
    nb::list chosen;
    if (!inputs && roots_.size() == 1) return chosen;
    const nb::object all = names();
    for (size_t i = 0; i < leaves_.size(); ++i) {
      if (signature_.is_input[i] == inputs) chosen.append(all[i]);
    }
    return chosen;
  }

  Objects leaves_;
  Signature signature_;
  /// The function, then the leaves that are constants.
  Objects roots_;
  std::shared_ptr<python::Memo> traced_;
  /// The memo last made or accepted, and the arrays that have been rebound since its trace.
  const python::Memo* chosen_ = nullptr;
  Snapshot::Rebound rebound_;
  mutable nb::object input_names_;
};

struct JitObject {
  PyObject head;
  /// Null once the garbage collector has cleared it.
  PyObject* function;
  JitCache* cache;
};

JitObject& self_of(nb::handle object) { return *reinterpret_cast<JitObject*>(object.ptr()); }

nb::handle function_of(nb::handle self) {
  if (self_of(self).function == nullptr) fail("jit", "the function has been collected");
  return self_of(self).function;
}

PyObject* compiled_create(PyTypeObject* type, PyObject* arguments, PyObject* /*keywords*/) {
  PyObject* function = nullptr;
  int check = 0;
  int check_finite = 0;
  if (PyArg_ParseTuple(arguments, "Opp", &function, &check, &check_finite) == 0) return nullptr;
  return guarded([&] {
    auto cache = std::make_unique<JitCache>(JitOptions{check != 0, check_finite != 0});
    nb::object self = checked(type->tp_alloc(type, 0));
    self_of(self).function = Py_NewRef(function);
    self_of(self).cache = cache.release();
    return self;
  });
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(self_of(self).function);
  int stop = 0;
  if (self_of(self).cache == nullptr) return stop;
  self_of(self).cache->visit_memos([&](const steppe::Call::Memo& memo) {
    if (stop == 0) stop = static_cast<const Memo&>(memo).traverse(visit, arg);
  });
  return stop;
}

int clear(PyObject* self) {
  Py_CLEAR(self_of(self).function);
  if (self_of(self).cache != nullptr) self_of(self).cache->clear();
  return 0;
}

void compiled_destroy(PyObject* self) {
  PyObject_GC_UnTrack(self);
  delete std::exchange(self_of(self).cache, nullptr);
  clear(self);
  free_object(self);
}

PyObject* call_compiled(PyObject* self, PyObject* positional, PyObject* keywords) {
  return guarded([&] {
    if (JitCache::must_inline()) {
      return call(function_of(self), with_arrays_borrowed(positional, "jit"),
                  keywords != nullptr ? with_arrays_borrowed(keywords, "jit") : nb::object());
    }
    Leaves inputs;
    PythonCall call(function_of(self), positional, keywords, inputs);
    return call.result(self_of(self).cache->run(call, std::move(inputs)));
  });
}

nb::object graph(const Call& c) {
  if (!PyTuple_Check(c[1].ptr())) c.reject(1, "a tuple");
  if (!PyDict_Check(c[2].ptr())) c.reject(2, "a dict");
  Leaves inputs;
  PythonCall call(function_of(c[0]), c[1], c[2], inputs);
  return to_str(self_of(c[0]).cache->graph(call, std::move(inputs)));
}

nb::object memory(const Call& c) {
  if (!PyTuple_Check(c[1].ptr())) c.reject(1, "a tuple");
  if (!PyDict_Check(c[2].ptr())) c.reject(2, "a dict");
  Leaves inputs;
  PythonCall call(function_of(c[0]), c[1], c[2], inputs);
  const JitMemory bytes = self_of(c[0]).cache->memory(call, std::move(inputs));
  return nb::make_tuple(bytes.inputs, bytes.temporaries, bytes.results);
}

nb::object stats(const Call& c) {
  const JitStats stats = self_of(c[0]).cache->stats();
  return nb::make_tuple(stats.calls, stats.compiles, stats.compile_ms, stats.nodes,
                        to_strs(stats.reasons));
}

PyObject* get_function(PyObject* self, void* /*unused*/) {
  return guarded([&] { return nb::borrow(function_of(self)); });
}

}  // namespace

bool is_foreign_leaf(nb::handle object) {
  if (PyUnicode_Check(object.ptr()) || PyBytes_Check(object.ptr())) return false;
  if (is_numpy_value(object)) return true;
  return (class_defines(object, dlpack_name) || class_defines(object, array_name)) &&
         !is_array(object) && !is_variable(object) && !is_size(object);
}

nb::object with_arrays_borrowed(nb::handle tree, std::string_view operation) {
  Objects leaves;
  const Tree structure(tree, leaves);
  if (std::ranges::none_of(leaves, is_foreign_leaf)) return nb::borrow(tree);
  for (nb::object& leaf : leaves) {
    if (!is_foreign_leaf(leaf)) continue;
    Array borrowed = to_array(leaf, operation);
    // Given the borrowed array itself, `to_python` would copy it.
    leaf = to_python(Array(0.0));
    reinterpret_cast<ArrayObject*>(leaf.ptr())->array = std::move(borrowed);
  }
  return structure.unflatten(leaves);
}

void bind_jit(nb::module_& module) {
  dlpack_name = PyUnicode_InternFromString("__dlpack__");
  array_name = PyUnicode_InternFromString("__array__");
  static PyGetSetDef members[] = {{"_function", get_function, nullptr, nullptr, nullptr}, {}};
  const PyType_Slot slots[] = {
      doc_slot("The call path of a compiled function. Use `steppe.jit`."),
      slot(Py_tp_new, compiled_create),
      slot(Py_tp_dealloc, compiled_destroy),
      slot(Py_tp_traverse, traverse),
      slot(Py_tp_clear, clear),
      slot(Py_tp_call, call_compiled),
      slot(Py_tp_getset, members),
  };
  PyTypeObject* type = define_type(module, "steppe._core._Jit", sizeof(JitObject),
                                   Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC, slots);
  define_methods(
      type,
      {{"_graph(self, args: object, kwargs: object) -> str", "The plan as text.", graph},
       {"_memory(self, args: object, kwargs: object) -> tuple[int, int, int]", "Bytes.", memory},
       {"_stats(self) -> tuple[int, int, float, int, list[str]]", "The counters.", stats}});
}

}  // namespace steppe::python
