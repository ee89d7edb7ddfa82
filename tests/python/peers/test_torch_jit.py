"""`steppe.torch.jit`: guards, aliasing, fallbacks and autograd."""

import copy
import dataclasses
import inspect
import pickle
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402
from torch_support import assert_same, check, mlp, rand  # noqa: E402

import steppe as sp  # noqa: E402
from steppe._explain_torch import watch_operations  # noqa: E402
from steppe.torch import FallbackError, _private, _state, jit  # noqa: E402


def test_importing_steppe_does_not_import_torch():
    subprocess.run(
        [sys.executable, "-c", "import steppe, sys; sys.exit('torch' in sys.modules)"], check=True
    )


def test_the_front_end_uses_only_steppes_public_names():
    sources = Path(_state.__file__).parent.rglob("*.py")
    pattern = re.compile(r"\b(?:steppe|sp)(?:\.| import )(_[a-z]\w*)")
    assert {name for path in sources for name in pattern.findall(path.read_text())} == {"_frontend"}


def test_the_manual_lists_each_private_interface():
    sources = Path(_state.__file__).parent.rglob("*.py")
    pattern = re.compile(
        r"\b(?<!steppe\.)(?:torch|Tensor|forward_ad|poutine|\w*elbo)[\w.]*\.(_[a-z]\w+)"
    )
    used = {name for path in sources for name in pattern.findall(path.read_text())}
    manual = (Path(__file__).parents[3] / "docs/pytorch.md").read_text()
    assert len(used) > 10 and {name for name in used if name not in manual} == set()


def test_one_compile_serves_every_batch():
    net = mlp()
    compiled = check(net, rand(4, 4))
    for batch in (0, 1, 2, 17):
        assert_same(compiled, net, rand(batch, 4))
    assert (compiled.stats.calls, compiled.stats.compiles, compiled.stats.fallbacks) == (5, 1, 0)


def test_a_module_is_compiled_in_place_and_stays_a_module():
    net = mlp()
    keys = list(net.state_dict())
    assert jit(net) is net and list(net.state_dict()) == keys
    assert list(inspect.signature(net.forward).parameters) == ["input"]
    x = torch.randn(2, 4)
    before = net(x)
    for twin in (copy.deepcopy(net), pickle.loads(pickle.dumps(net))):
        twin[2].bias.data.add_(1)
        torch.testing.assert_close(twin(x), before + 1)
        assert twin.stats.calls == 2
    torch.testing.assert_close(net(x), before)


def test_parameters_are_shared_and_may_be_replaced():
    net, x = mlp(), torch.randn(2, 4)
    compiled = jit(lambda x: net(x), strict=True)
    compiled(x)
    net[0].weight.data.mul_(2)
    net[2].weight.data = torch.randn(3, 8)
    net[2].bias = nn.Parameter(torch.randn(3))
    torch.testing.assert_close(compiled(x), net(x))
    assert compiled.stats.compiles == 1
    net.double()
    torch.testing.assert_close(compiled(x.double()), net(x.double()))


def test_frozen_weights_follow_counted_writes():
    net, x = nn.Linear(512, 512), torch.randn(3, 512)
    compiled = jit(copy.deepcopy(net), frozen=True, strict=True)
    for _ in range(2):
        with torch.no_grad():
            torch.testing.assert_close(compiled(x), net(x))
        net.reset_parameters()
        compiled.load_state_dict(net.state_dict())
    assert_same(compiled, net, x)


def test_frozen_weights_follow_a_fused_optimizer():
    net, x = jit(nn.Linear(4, 3), frozen=True, strict=True), torch.randn(2, 4)
    optimizer = torch.optim.Adam(net.parameters(), lr=0.5, fused=True)
    for _ in range(2):
        net(x).sum().backward()
        optimizer.step()
        with torch.no_grad():
            torch.testing.assert_close(net(x), F.linear(x, net.weight, net.bias))


def test_modes_are_guarded_and_find_their_plans_again():
    net = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Tanh())
    compiled = jit(copy.deepcopy(net), strict=True)
    for _ in range(2):
        for training in (True, False):
            assert_same(compiled.train(training), net.train(training), rand(5, 4))
            with torch.no_grad():
                assert_same(compiled, net, rand(5, 4))
    assert compiled.stats.compiles == 4
    for module in (net, compiled):
        module[0].weight.requires_grad_(False)
    assert_same(compiled, net, torch.randn(5, 4))
    with torch.inference_mode():
        assert_same(compiled, net, torch.randn(5, 4))
    with torch.autocast("cpu", torch.bfloat16):
        assert_same(compiled, net, torch.randn(5, 4), tolerance=0.05)


def test_sizes_act_as_ints():
    def f(x):
        n, d = x.shape
        assert isinstance(n, int) and x.shape == (n, d) and x.shape[1:] == torch.Size([d])
        y = x.view(n * d // 2, 2)[: n - 1] / n + torch.arange(2) * d
        return y if n > 2 else -y, n + 1

    compiled = check(f, rand(3, 4))
    for shape in [(5, 2), (4, 6)]:
        assert_same(compiled, f, rand(*shape))
    assert compiled.stats.compiles == 1
    assert_same(compiled, f, rand(2, 4))
    assert compiled(rand(7, 2))[1] == 8


def test_lengths_and_ratios_of_sizes_stay_symbolic():
    def f(x):
        share = len(x) / 1000
        assert isinstance(share, float) and 0 < share < 0.5 and -share < 0 and share != 1
        assert 1.0 * len(x) / x.size(0) == 1 and len([x, x]) == 2
        y = x.view(len(x), -1) / np.sqrt(x.shape[1]) / np.prod(x.shape[1:])
        return (
            y * (1 / len(x)) + share,
            2 * share / x.exp(),
            (x > 0) * share,
            x.sum().half() * share,
        )

    compiled = jit(f, strict=True)
    for rows in (3, 1, 8):
        assert_same(compiled, f, rand(rows, 4), tolerance=1e-3)
    assert compiled.stats.compiles == 1 and "len" not in globals()


def test_a_ratio_whose_value_is_needed_rounds_as_in_python():
    def f(x):
        n = len(x)
        third = n / 49 * 49
        return third, int(third), third == n, n * 0.1 > 0.3, round(n / 7, 2), x.clamp(max=1 / n)

    compiled = jit(f, strict=True)
    for x in (torch.ones(1), torch.ones(3), torch.ones(4)):
        (*numbers, y), (*expected, z) = compiled(x), f(x)
        assert numbers == expected and torch.equal(y, z)
    with pytest.raises(ZeroDivisionError):
        compiled(torch.ones(0))


def write_through_views(x):
    y = x * 2
    row, column, flat = y[0], y.t()[1], y.view(-1)
    row += 1
    column.mul_(x[:, 0])
    y.diagonal().zero_()
    y[1:, -1] = x[0, :2]
    y[y > 1] = 0.5
    y[torch.tensor([0, 2]), 0] -= 3
    return flat * 1, row.clone(), y


def write_after_reshape(x):
    y = x.exp().t().reshape(-1) + 1
    z = (y * 2).reshape(3, 3)
    z += 1
    return z


def cut_gradients(x):
    with torch.no_grad():
        scale = x.abs().max()
    x = x * 2
    x.detach().clamp_(min=0.1)
    return x / scale + x.detach() * x + x.data, scale, torch.zeros_like(x), x.argmax()


def write_through_einsum(x):
    y = x * 2
    torch.einsum("ii->i", y).zero_()
    torch.einsum("ba", y)[0] += 1
    torch.einsum("ij->i", y).zero_()
    return y


@pytest.mark.parametrize(
    "f", [write_through_einsum, write_through_views, write_after_reshape, cut_gradients]
)
def test_views_and_writes(f):
    check(f, rand(3, 3))


def test_ints_are_applied_before_tensor_indices():
    def f(x, i):
        y = x * 1
        y[0, :, i] = x[1, :, :2]
        y[i, :, 0] = 2
        y[..., x[0, 0] > 0] = 3
        return y, x[0, :, i], x[i, None, i], x[i[:, None], :, i], x[None, 0, ..., i]

    check(f, rand(3, 4, 5), torch.tensor([0, 2]))


def test_a_mean_over_no_targets_is_pytorchs():
    compiled = check(F.cross_entropy, rand(2, 3), torch.tensor([-100, 1]), strict=False)
    assert compiled.stats.fallbacks == 0
    assert compiled(rand(2, 3), torch.tensor([-100, -100])).isnan()
    assert "an argument of cross_entropy" in compiled.stats.findings[0].reason


def test_writes_reach_arguments():
    def f(x, counts):
        counts[1:] += 1
        return x.mul_(counts)

    x, counts = torch.ones(3), torch.arange(3)
    assert check(f, x, counts)(x, counts) is x
    compiled = jit(f, strict=True)
    assert_same(
        lambda x: compiled(x * 2, torch.arange(3)), lambda x: f(x * 2, torch.arange(3)), rand(3)
    )


def test_arguments_that_share_memory():
    def f(a, b):
        a += 1
        return b * 1

    compiled, x = jit(f), torch.zeros(3)
    assert compiled(x, torch.zeros(3)).tolist() == [0, 0, 0]
    assert compiled(x, x).tolist() == [2, 2, 2]
    assert compiled(x[:2], x[1:]).tolist() == [3, 2]


def test_results_and_gradients_may_be_written():
    compiled = jit(lambda a, b: ((a + b).exp(), torch.zeros(2)), strict=True)
    a, b = rand(2), rand(2)
    for _ in range(2):
        y, zeros = compiled(a, b)
        zeros[0] += 1
        y.mul_(2).sum().backward()
        assert zeros.tolist() == [1, 0]
    torch.testing.assert_close((a.grad, b.grad), (4 * (a + b).exp(),) * 2)


def test_results_of_any_class():
    @dataclasses.dataclass
    class Batch:
        x: torch.Tensor
        name: str

    def f(batch):
        return {
            batch.name: torch.distributions.Normal(batch.x, batch.x.exp()),
            "top": batch.x.max(0),
        }

    compiled = jit(f, strict=True)
    for size in (3, 5):
        x = torch.randn(size)
        result = compiled(Batch(x, "q"))
        assert result["q"].batch_shape == (size,) and result["top"].indices == x.argmax()
        torch.testing.assert_close(result["q"].stddev, x.exp())
    assert compiled.stats.compiles == 1


def test_seeded_draws_repeat_and_others_leave_the_generator_alone():
    compiled, x = jit(lambda x: F.dropout(x) + torch.randn_like(x), strict=True), torch.ones(50)
    runs = []
    for _ in range(2):
        torch.manual_seed(1)
        runs.append(torch.stack([compiled(x), compiled(x)]))
    assert torch.equal(*runs) and not torch.equal(*runs[0])
    assert 10 < jit(lambda x: x.clone().bernoulli_(), strict=True)(x).sum() < 40
    state = torch.get_rng_state()
    jit(torch.exp)(x)
    assert torch.equal(state, torch.get_rng_state())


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


def test_is_compiling_only_while_tracing():
    assert jit(lambda: torch.compiler.is_compiling(), strict=True)()
    assert not torch.compiler.is_compiling()


def test_several_forwards_and_retain_graph():
    def run(net):
        torch.manual_seed(0)
        first, second = net(torch.randn(3, 4)).square().sum(), net(torch.randn(6, 4)).sum()
        first.backward(retain_graph=True)
        (first + second).backward()
        with pytest.raises(RuntimeError, match="second time"):
            first.backward()
        return [p.grad for p in net.parameters()], list(net.buffers())

    net = nn.Sequential(nn.Linear(4, 4, bias=False), nn.BatchNorm1d(4), mlp())
    torch.testing.assert_close(run(jit(copy.deepcopy(net), strict=True)), run(net))


def test_a_change_before_the_backward_pass_raises_if_it_matters():
    net = jit(mlp(), strict=True)
    harmless, harmful = net(rand(2, 4)).sum(), net(rand(2, 4)).sum()
    with torch.no_grad():
        net[2].bias.add_(1)
    harmless.backward()
    with torch.no_grad():
        net[2].weight.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        harmful.backward()


def assigned(x):
    y = torch.empty_like(x)
    y[:] = x
    return y


@pytest.mark.parametrize(
    "copied", [lambda x: x.T.clone().T, lambda x: torch.empty_like(x).copy_(x), assigned]
)
def test_a_copy_protects_the_backward_pass(copied):
    compiled = jit(lambda w, queue: (w @ copied(queue)).sum(), strict=True)
    for clear in (torch.Tensor.zero_, lambda x: x.numpy().fill(0)):
        w, queue = rand(2), torch.ones(2, 3)
        loss = compiled(w, queue)
        clear(queue)
        loss.backward()
        assert w.grad.tolist() == [3, 3]


def test_a_gradient_may_arrive_sparse():
    x = rand(3, 1)
    F.embedding(torch.tensor([1]), jit(lambda x: x * 2)(x), sparse=True).sum().backward()
    assert x.grad.tolist() == [[0], [2], [0]]


def test_unused_outputs_and_parameters_give_no_gradient():
    compiled = jit(lambda a, b, c: (a * 2, (a - a.detach()).sqrt() + b), strict=True)
    a, b, c = rand(2), rand(2), rand(2)
    compiled(a, b, c)[0].sum().backward()
    assert a.grad.tolist() == [2, 2] and b.grad is None and c.grad is None


def test_watching_the_gradient_of_a_result_that_feeds_another_raises():
    def f(x):
        features, other = x.tanh(), x.exp()
        return features, other, features.square().sum() * other.shape[0]

    compiled = jit(f, strict=True)
    _, other, loss = compiled(rand(2))
    other.retain_grad()
    (loss + other.sum()).backward()
    assert other.grad.tolist() == [1, 1]
    for watch in (torch.Tensor.retain_grad, lambda y: y.register_hook(lambda _: None)):
        features, _, loss = compiled(rand(2))
        watch(features)
        with pytest.raises(RuntimeError, match="hook or retain_grad"):
            (loss + features.sum()).backward()
    features, _, loss = compiled(rand(2))
    features.register_hook(lambda _: None)
    del features
    with pytest.raises(RuntimeError, match="hook or retain_grad"):
        loss.backward()


def test_second_derivatives_raise():
    x = rand(2)
    with pytest.raises(RuntimeError, match="create_graph"):
        torch.autograd.grad(jit(torch.sin)(x).sum(), x, create_graph=True)
