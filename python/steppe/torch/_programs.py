"""What a compiled function has found for each state: a program, or a reason to fall back."""

from collections import OrderedDict
from collections.abc import Callable, Hashable

from steppe._frontend import Finding
from steppe.torch._call import Call
from steppe.torch._program import Program

MAX_PROGRAMS = 64
# After this many calls in a row that each need a new program, one is made only on second sight.
MAX_NEW_IN_A_ROW = 8


def _shapes(call: Call) -> Hashable:
    return tuple([tensor.shape for tensor in call.tensors[len(call.state.tensors) :]])


class Programs:
    """The least recently used are forgotten. None stands for a key that was only seen."""

    def __init__(self) -> None:
        self._found: OrderedDict[Hashable, Program | Finding | None] = OrderedDict()
        self._new_in_a_row = 0

    def find(
        self, key: Hashable, call: Call, make: Callable[[Call], Program | Finding]
    ) -> Program | Finding | None:
        """None if the state changes too often for a new program to pay."""
        found = self._found.get(key)
        if found is None:
            if self._new_in_a_row < MAX_NEW_IN_A_ROW or key in self._found:
                self._new_in_a_row += 1
                found = make(call)
            self._remember(key, found)
            return found
        self._new_in_a_row = 0
        self._found.move_to_end(key)
        if len(self._found) > 1 and isinstance(found, Program):
            return self._found.get((key, _shapes(call)), found)
        return found

    def give_up(self, key: Hashable, call: Call, program: Program, fallback: Finding) -> None:
        """For these shapes alone, if the program has run at others."""
        self._remember((key, _shapes(call)) if program.has_run else key, fallback)

    def _remember(self, key: Hashable, found: Program | Finding | None) -> None:
        self._found[key] = found
        if len(self._found) > MAX_PROGRAMS:
            self._found.popitem(last=False)
