"""`steppe.torch.jit` as a node of PyTorch's autograd graph."""

import copy

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402
from torch_support import mlp, rand  # noqa: E402

from steppe.torch import jit  # noqa: E402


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
