"""Tensors that alias and change, on top of arrays that do neither."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import steppe as sp
from steppe._frontend import Unsupported

_MAYBE_VIEW = (
    "a tensor is written in place while another, from reshape, flatten or contiguous, may or may "
    "not be a view of it; use view or clone"
)


@dataclass(frozen=True)
class View:
    """How a tensor is made from the one whose memory it shares."""

    take: Callable[[sp.Array], sp.Array]
    put: Callable[[sp.Array, sp.Array], sp.Array] | None = None
    """The parent with the view's elements replaced, where there is a quicker way than by index."""
    is_certain: bool = True
    """False if PyTorch would copy for some strides, which a trace does not know."""
    passes_gradient: bool = True
    keeps_gradient: bool = False
    """Whether, though it passes no gradient, `put` leaves the parent's as it was."""

    def written(self, parent: sp.Array, elements: sp.Array) -> sp.Array:
        if self.put is not None:
            return self.put(parent, elements)
        positions = self.take(sp.arange(parent.size).reshape(parent.shape))
        return parent.ravel().at[positions].set(elements).reshape(parent.shape)


class Value:
    """What a tensor holds at this point of a trace.

    `needs` has a bit for each input that a gradient of this tensor would reach. `source` is the
    position of an input whose memory this is. `device` is where PyTorch would have the tensor,
    though a plan runs wholly on one.
    """

    __slots__ = (
        "array",
        "device",
        "is_known",
        "is_operand",
        "needs",
        "parent",
        "seen",
        "source",
        "version",
        "view",
    )

    view: View
    seen: int
    """The parent's version when this was last taken from it."""

    def __init__(
        self, array: sp.Array, device: Any, needs: int = 0, source: int | None = None
    ) -> None:
        self.array = array
        self.device = device
        self.needs = needs
        self.source = source
        self.version = 0
        self.is_known = True
        self.is_operand = False
        """Whether a gradient may come back to it, as it now is, from what was made of it."""
        self.parent: Value | None = None

    def viewed(self, view: View) -> Value:
        child = Value(self.array, self.device)
        child.parent, child.view = self, view
        child._take(self.read(), self)
        self.is_operand |= view.passes_gradient
        return child

    def read(self) -> sp.Array:
        if not self.is_known:
            raise Unsupported(_MAYBE_VIEW)
        if self.parent is not None:
            whole = self.parent.read()
            if self.parent.version != self.seen:
                if not self.view.is_certain:
                    raise Unsupported(_MAYBE_VIEW)
                self._take(whole, self.parent)
        return self.array

    def write(self, array: sp.Array, needs: int) -> None:
        self.read()
        parent = self.parent
        if parent is not None and not self.view.is_certain:
            # Either reading of the write is right, as long as nobody looks at the parent again.
            parent._forget()
            self.parent = None
        elif parent is not None:
            is_lost = parent.needs and not self.view.keeps_gradient
            if not self.view.passes_gradient and (needs or is_lost):
                raise Unsupported("a tensor that needs a gradient is written while detached")
            parent.write(self.view.written(parent.array, array), parent.needs | needs)
            self.seen = parent.version
        self.array, self.needs, self.is_operand = array, needs, False
        self.version += 1

    def origin(self) -> int | None:
        """The position of the input whose memory this may share."""
        return self.source if self.parent is None else self.parent.origin()

    def is_view_of_input(self) -> bool:
        value = self
        while value.parent is not None and value.view.is_certain:
            value = value.parent
        return value is not self and value.source is not None

    def _take(self, whole: sp.Array, parent: Value) -> None:
        is_cut = parent.needs and not self.view.passes_gradient
        self.array = self.view.take(sp.stop_gradient(whole) if is_cut else whole)
        self.needs = 0 if is_cut else parent.needs
        self.seen = parent.version
        self.version += 1

    def _forget(self) -> None:
        if self.source is not None:
            raise Unsupported(_MAYBE_VIEW)
        self.is_known = False
        if self.parent is not None:
            self.parent._forget()
