"""Runs PyTorch code on Steppe: `model = steppe.torch.jit(model)`."""

from steppe._frontend import FallbackError, Finding
from steppe.torch._compiled import Compiled, jit
from steppe.torch._report import JitStats

__all__ = ["Compiled", "FallbackError", "Finding", "JitStats", "jit"]
