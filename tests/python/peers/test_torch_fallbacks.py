"""`steppe.torch.jit`: what runs in PyTorch instead, and how that is reported."""

import time

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402
from torch_support import assert_same, check, mlp, rand  # noqa: E402

import steppe as sp  # noqa: E402
from steppe._explain_torch import watch_operations  # noqa: E402
from steppe.torch import FallbackError, _private, jit  # noqa: E402


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.view_as(x)

    @staticmethod
    def backward(context, grad):
        return -grad


class SilentReverse(Reverse):
    @staticmethod
    def forward(context, x):
        return x


def swallow(x):
    try:
        return x * float(x.detach().sum())
    except Exception:
        return x * 0


def maybe_view(x):
    y = x * 1
    y.reshape(-1)[0] = 7
    return y


FALLBACKS = {
    "not in the table": lambda x: torch.special.i0(x),
    "reads a tensor's value": lambda x: x * 2 if x.sum() > 0 else x * 3,
    "reads a tensor's value (__float__)": swallow,
    "custom autograd": lambda x: Reverse.apply(x * 2),
    "autograd.Function": lambda x: SilentReverse.apply(x * 2),
    "with a mask": lambda x: x[x > 0],
    "may or may not be a view": maybe_view,
    "view of an input": lambda x: x[0],
    "cannot watch": lambda x: x * torch.from_numpy(np.ones(3, np.float32)),
    "native code": lambda x: torch.autograd.Variable(x * 2),
    "no type torch.int8": lambda x: x.to(torch.int8),
}


@pytest.mark.parametrize("reason", FALLBACKS)
def test_fallbacks(reason):
    f = FALLBACKS[reason]
    compiled = check(f, rand(2, 3), strict=False)
    for sign in (1, -1):
        assert_same(compiled, f, (sign * torch.rand(2, 3)).requires_grad_())
    (finding,) = compiled.stats.findings
    assert reason in finding.reason and "torch_" in finding.file and compiled.stats.fallbacks == 3
    with pytest.raises(FallbackError, match=reason.split(" (")[0]):
        jit(f, strict=True)(rand(2, 3))


class Branching(nn.Module):
    def forward(self, x):
        return x + 1 if x.sum() > 0 else x - 1


def test_only_the_enclosing_submodules_fall_back():
    net = nn.Sequential(
        mlp(), nn.Sequential(Branching(), nn.Sequential(nn.Linear(3, 3), nn.Tanh()))
    )
    compiled = check(net, rand(2, 4), strict=False)
    assert_same(compiled, net, rand(5, 4))
    (finding,) = compiled.stats.findings
    assert finding.line == Branching.forward.__code__.co_firstlineno + 1
    assert compiled.stats.compiles == 2
    assert type(compiled(rand(2, 4)).grad_fn).__name__ == "SteppeFunctionBackward"


def test_a_profile_hears_of_a_fallback_at_its_innermost_line():
    class Slow(nn.Module):
        def forward(self, x):
            scale = x.sum().item()
            time.sleep(0.1)
            return x * scale

    net = jit(nn.Sequential(nn.Sequential(Slow()), mlp()))
    net(rand(2, 4))
    (finding,) = [f for f in sp.explain(net, rand(2, 4)).findings if f.cause == "fallback"]
    assert "item()" in finding.text and "reads a tensor's value" in finding.evidence
    assert finding.seconds >= 0.1 and net.stats.fallbacks == 2


def test_the_explain_command_causes_no_fallback():
    with sp.profile(), watch_operations():
        check(mlp(), rand(2, 4))


def test_hooks_run_on_every_call():
    net, seen = jit(nn.Sequential(mlp(), nn.Tanh())), []
    net.register_forward_hook(lambda *_: seen.append("outer"))
    net(rand(2, 4))
    assert net.stats.fallbacks == 0
    handle = net[0][0].register_forward_hook(lambda *_: seen.append("inner"))
    net(rand(2, 4)), net(rand(2, 4))
    handle.remove()
    net(rand(2, 4))
    assert seen == ["outer", "inner", "outer", "inner", "outer", "outer"]
    assert "hook" in net.stats.findings[0].reason


@pytest.mark.parametrize("strict", [False, True])
def test_errors_are_pytorchs(strict):
    net = jit(mlp(), strict=strict)
    with pytest.raises(RuntimeError, match=r"shapes cannot be multiplied \(2x5 and 4x8\)"):
        net(rand(2, 5))
    with pytest.raises(IndexError, match="index out of range"):
        jit(nn.Embedding(3, 2), strict=strict)(torch.tensor([3]))
    normal = jit(lambda s: torch.distributions.Normal(0.0, s, True).log_prob(s), strict=strict)
    normal(torch.ones(2))
    with pytest.raises(ValueError, match="Expected parameter scale"):
        normal(-torch.ones(2))
    net(rand(2, 4))
    assert (net.stats.compiles, net.stats.fallbacks) == (1, 0)


def test_other_versions_devices_and_transforms_fall_back(monkeypatch):
    compiled, x = jit(lambda x: x.sin().sum()), torch.ones(2)
    assert compiled(x.to("meta")).is_meta
    torch.testing.assert_close(torch.func.grad(compiled)(x), x.cos())
    with torch.autograd.forward_ad.dual_level():
        y = compiled(torch.autograd.forward_ad.make_dual(x, x))
        torch.testing.assert_close(torch.autograd.forward_ad.unpack_dual(y).tangent, x.cos().sum())
    with torch.device("cpu"):
        compiled(x)
    with FlopCounterMode(display=False):
        compiled(x)
    with torch.nn.modules.module.register_module_forward_hook(lambda *_: None):
        compiled(x)
    monkeypatch.setattr(_private, "_VERSION", "1.0")
    compiled(x)
    with pytest.warns(UserWarning, match="PyTorch 1.0 is not supported"):
        jit(torch.exp)
    reasons = " ".join(finding.reason for finding in compiled.stats.findings)
    assert all(word in reasons for word in ("meta", "torch.func", "mode is", "hook", "1.0"))
    assert compiled.stats.compiles == 0
