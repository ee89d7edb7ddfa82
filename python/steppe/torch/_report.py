"""The kinds of refusal, and what a compiled function tells of itself."""

import os
from dataclasses import dataclass, field

import torch

import steppe
from steppe._frontend import Finding, Unsupported, finding_of

_MACHINERY = tuple(os.path.dirname(package.__file__ or "") + os.sep for package in (steppe, torch))


class Mismatch(Unsupported):
    """A rule refused its arguments. PyTorch may refuse them too, and then says it better."""


class Declined(Unsupported):
    """This one call has to run in PyTorch, though the next may not."""


@dataclass
class JitStats:
    """What a compiled function or module has done so far."""

    calls: int = 0
    fallbacks: int = 0
    """The calls that ran in PyTorch, wholly or in part."""
    compiles: int = 0
    """Forward plans. Each has its backward plan, which is compiled on first use."""
    compile_ms: float = 0.0
    findings: list[Finding] = field(default_factory=list)
    """The reason and the line for each place that ran in PyTorch; the first 1,000."""


def _is_models(file: str) -> bool:
    """A model may be an installed one, whose line says more than that of its caller."""
    return not file.startswith(_MACHINERY) and os.path.basename(file) != "contextlib.py"


def fallback_for(error: Exception) -> Finding:
    return finding_of("fallback", error, _is_models)
