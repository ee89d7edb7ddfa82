"""`steppe.torch.jit`: its interface, guards, sizes and aliasing."""

import copy
import dataclasses
import inspect
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402
from torch_support import assert_same, check, mlp, rand  # noqa: E402

from steppe.torch import _state, jit  # noqa: E402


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


def test_is_compiling_only_while_tracing():
    assert jit(lambda: torch.compiler.is_compiling(), strict=True)()
    assert not torch.compiler.is_compiling()
