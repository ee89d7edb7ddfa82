#include "backends/cpu/targets.h"
#include "base/source.h"
#include "compiler/compile.h"
#include "define.h"
#include "runtime/backend.h"

namespace steppe::python {

void bind_testing(nb::module_& module) {
  nb::module_ testing = module.def_submodule("_testing", "Switches for Steppe's own tests.");
  define_functions(
      testing,
      {{"use_reference_backend(enabled: bool) -> None",
        "Sends all later work to the scalar reference backend, or back.",
        [](const Call& c) -> nb::object {
          use_reference_backend(c.flag(0));
          return nb::none();
        }},
       {"instruction_sets() -> list[str]", "Those that this build and machine have, best first.",
        [](const Call&) -> nb::object { return to_strs(cpu::instruction_sets()); }},
       {"use_instruction_set(name: str) -> None",
        "Sends all later work to one instruction set, or with '' to the best.",
        [](const Call& c) -> nb::object {
          cpu::use_instruction_set(c.text(0));
          return nb::none();
        }},
       {"set_verify(enabled: bool) -> None", "Verifies the graph after each compiler pass.",
        [](const Call& c) -> nb::object {
          set_verify_passes(c.flag(0));
          return nb::none();
        }},
       {"current_source() -> str", "The line to which a node made now would be attributed.",
        [](const Call&) { return to_str(describe_source(current_source())); }}});
}

}  // namespace steppe::python
