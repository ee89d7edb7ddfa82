"""The questions to PyTorch that have no public spelling. The manual lists them."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.nn.modules import module as modules

SUPPORTED_VERSIONS = ("2.11", "2.12", "2.13", "2.14", "2.15", "2.16")

HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_GLOBAL_HOOKS = tuple(f"_global{name}" for name in HOOKS)
_VERSION = ".".join(torch.__version__.split(".")[:2])


def unsupported_version() -> str | None:
    first, *_, last = SUPPORTED_VERSIONS
    is_supported = _VERSION in SUPPORTED_VERSIONS
    return None if is_supported else f"PyTorch {_VERSION} is not supported, only {first} to {last}"


def obstacle() -> str | None:
    """Why nothing can be compiled just now, if that is so."""
    if _VERSION not in SUPPORTED_VERSIONS:
        return unsupported_version()
    if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return "a torch.func transform or forward-mode differentiation is active"
    if torch._C._len_torch_function_stack() or _has_dispatch_mode():
        return "a torch function mode or dispatch mode is active"
    if torch.jit.is_tracing():
        return "torch.jit.trace is running"
    if any(getattr(modules, name) for name in _GLOBAL_HOOKS):
        return "a global module hook is registered"
    return None


def _has_dispatch_mode() -> bool:
    """Other than that of `steppe explain`, which only watches."""
    modes = map(torch._C._get_dispatch_stack_at, range(torch._C._len_torch_dispatch_stack()))
    return any(not type(mode).__module__.startswith("steppe.") for mode in modes)


def has_hooks(module: Any) -> bool:
    return any(getattr(module, name) for name in HOOKS)


def is_in_custom_function() -> bool:
    """`autograd.Function.apply` tells no mode of itself, but turns forward gradients off."""
    return not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()


def hooks_of(tensor: Any) -> Mapping[int, object]:
    """Those of its gradient, now and later. They run even after the tensor is gone."""
    tensor.register_hook(lambda _: None).remove()
    hooks: Mapping[int, object] = tensor._backward_hooks
    return hooks


def keeps_graph() -> bool:
    """Whether the running backward pass was given `retain_graph`."""
    return bool(torch._C._autograd._get_current_graph_task_keep_graph())


def version_of(tensor: Any) -> int:
    """Counts writes in place, except to tensors made in inference mode."""
    return 0 if tensor.is_inference() else int(tensor._version)


def hollow_tensor(kind: type, rank: int, dtype: Any) -> Any:
    """An instance of a tensor subclass that has no memory."""
    return torch.Tensor._make_wrapper_subclass(kind, (0,) * rank, dtype=dtype)


@contextlib.contextmanager
def _setting_flag() -> Iterator[None]:
    before = torch.compiler._is_compiling_flag
    torch.compiler._is_compiling_flag = True
    try:
        yield
    finally:
        torch.compiler._is_compiling_flag = before


def compiling() -> contextlib.AbstractContextManager[None]:
    """Makes `torch.compiler.is_compiling()` true, on which libraries stop branching on values."""
    return getattr(torch.compiler, "_compile_session_context", _setting_flag)()
