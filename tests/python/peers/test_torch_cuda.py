"""`steppe.torch.jit` on CUDA tensors.

Without a GPU, some of PyTorch's CPU tensors pretend to be on one, and their plans run on the
stand-in driver. The expected devices and types then come from PyTorch's fake tensors.
"""

import copy
import ctypes
import os
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch._subclasses import FakeTensorMode  # noqa: E402
from torch.nn import functional as F  # noqa: E402
from torch_support import assert_same, rand, tensors_of  # noqa: E402

import steppe as sp  # noqa: E402
from steppe.torch import FallbackError, _memory, jit  # noqa: E402

STANDIN = Path(__file__).resolve().parents[3] / "build/standin"
IS_REAL = torch.cuda.is_available()
GPU = torch.device("cuda", 0)
# About 50 ms, for which a stream that is not waited for lags behind the host.
DELAY_CYCLES = 100_000_000

needs_hardware = pytest.mark.skipif(not IS_REAL, reason="PyTorch has no GPU")


def mark(tensor):
    tensor.untyped_storage().pretends = True
    return tensor


def to_gpu(value):
    if IS_REAL:
        is_module = isinstance(value, nn.Module)
        return (
            value.cuda() if is_module else value.detach().cuda().requires_grad_(value.requires_grad)
        )
    for tensor in value.state_dict().values() if isinstance(value, nn.Module) else [value]:
        mark(tensor)
    return value


def device_of(tensor):
    return torch.device("cuda:0") if hasattr(tensor.untyped_storage(), "pretends") else _memory.CPU


@pytest.fixture(autouse=True)
def waits(monkeypatch, tmp_path_factory):
    """Has an item for each time that Steppe's stream is made to wait, on the stand-in."""
    if IS_REAL:
        return None
    if not (STANDIN / "libcuda.so.1").exists():
        pytest.skip("needs a GPU or the target cuda_standin")
    for name in ("libcuda.so.1", "libnvrtc.so.13", "libcublasLt.so.13"):
        ctypes.CDLL(STANDIN / name)
    kernels = os.environ.get("STEPPE_CACHE_DIR", tmp_path_factory.getbasetemp() / "kernels")
    monkeypatch.setenv("STEPPE_CACHE_DIR", str(kernels))
    waits, share, copy = [], _memory.share, _memory.copy

    def view(array):
        tensor = torch.from_dlpack(array.to("cpu"))
        return mark(tensor) if array.device == "cuda" else tensor

    replacements = {
        "device_of": device_of,
        "follow_stream": waits.append,
        "share": lambda tensor: share(tensor).to(device_of(tensor).type),
        "view": view,
        "copy": lambda x, device: mark(copy(x, "cpu")) if device == GPU else copy(x, device),
    }
    for name, replacement in replacements.items():
        monkeypatch.setattr(_memory, name, replacement)
    return waits


def kinds(results, device_of):
    return [(device_of(x), x.dtype, x.shape) for x in tensors_of(results)]


def assert_placed_as_in_pytorch(f, *args):
    """Gives the results."""
    with FakeTensorMode():
        fakes = [torch.empty(x.shape, dtype=x.dtype, device=_memory.device_of(x)) for x in args]
        expected = kinds(f(*fakes), lambda x: x.device)
    results = jit(f, strict=True)(*args)
    assert kinds(results, _memory.device_of) == expected
    return results


def test_a_model_compiles_once_and_has_its_gradients_there(waits):
    eager = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3))
    compiled = jit(to_gpu(copy.deepcopy(eager)), strict=True, frozen=True)
    for rows in (5, 1, 9):
        x = rand(rows, 4)
        y, expected = compiled(to_gpu(x.detach().clone())), eager(x)
        grads = torch.autograd.grad(y.square().sum(), list(compiled.parameters()))
        theirs = torch.autograd.grad(expected.square().sum(), list(eager.parameters()))
        torch.testing.assert_close((y, grads), (expected, theirs), check_device=False)
        assert {_memory.device_of(tensor) for tensor in (y, *grads)} == {GPU}
    assert compiled.stats.compiles == 1
    # Before each forward and each backward pass.
    assert IS_REAL or waits == [GPU] * 6


def test_each_result_is_where_pytorch_would_put_it():
    def f(x, host):
        made = torch.zeros(2), torch.arange(3, device=x.device), x.new_ones(2), torch.tensor([1, 2])
        moved = x.cpu() + host, host.to(x) * x, host.type_as(x), torch.ones_like(x, device="cpu")
        mixed = x * host.sum(), x + torch.tensor([1.0, 2, 3], device="cuda"), host.to(x)
        return made, moved, mixed

    x, host = torch.randn(3), torch.randn(3)
    _, moved, mixed = assert_placed_as_in_pytorch(f, to_gpu(x.clone()), host)
    expected = [x + host, host * x, x * host.sum(), x + torch.tensor([1, 2, 3]), host]
    torch.testing.assert_close([*moved[:2], *mixed], expected, check_device=False)


def test_a_gradient_comes_back_to_the_host():
    def f(x, host):
        assert x.is_cuda and x.get_device() == 0 and host.is_cpu
        assert x.to(x.device) is x.cuda() is x
        return (x[[2, 0, 1]] * host.cuda()).sum().cpu()

    x, host = to_gpu(rand(3)), rand(3)
    grads = torch.autograd.grad(jit(f, strict=True)(x, host), (x, host))
    assert list(map(_memory.device_of, grads)) == [GPU, _memory.CPU]
    torch.testing.assert_close(grads, (host[[1, 2, 0]], x[[2, 0, 1]]), check_device=False)


def test_devices_are_guarded_and_may_not_meet():
    compiled = jit(lambda a, b: a + b, strict=True)
    assert _memory.device_of(compiled(rand(2), rand(2))) == _memory.CPU
    assert _memory.device_of(compiled(to_gpu(rand(2)), to_gpu(rand(2)))) == GPU
    # PyTorch is asked, and it has no objection to a tensor that only pretends.
    error = RuntimeError if IS_REAL else FallbackError
    with pytest.raises(error, match="same device|on the CPU and on the GPU"):
        compiled(to_gpu(rand(2)), rand(2))


def test_autocast_follows_the_gpus_rules():
    def f(x, weight):
        y = F.linear(x, weight)
        return y, y.exp(), y.tanh(), F.layer_norm(y, [2]), y.softmax(1), y.sum(), y**2, 1 / y

    before = torch.is_autocast_enabled("cuda")
    # `torch.autocast` turns itself off where there is no GPU.
    torch.set_autocast_enabled("cuda", True)
    try:
        y, *_ = assert_placed_as_in_pytorch(f, to_gpu(torch.randn(3, 4)), to_gpu(torch.randn(2, 4)))
    finally:
        torch.set_autocast_enabled("cuda", before)
    assert y.dtype == torch.float16


def test_an_empty_import_asks_for_an_order_of_streams():
    class Empty:
        def __dlpack_device__(self):
            return array.__dlpack_device__()

        def __dlpack__(self, **options):
            streams.append(options["stream"])
            return array.__dlpack__(**options)

    array, streams = sp.zeros(0, device="cuda"), []
    assert sp.from_dlpack(Empty()).device == "cuda" and streams[0] > 2


@needs_hardware
@pytest.mark.parametrize("half", [None, torch.bfloat16])
def test_layers(half):
    lstm, encoder = nn.LSTM(4, 5), nn.TransformerEncoderLayer(4, 2, 8, 0.0)
    for eager in (lstm.cuda(), encoder.cuda(), nn.BatchNorm1d(3).cuda()):
        compiled = jit(copy.deepcopy(eager), strict=True)
        with torch.autocast("cuda", half, enabled=half is not None):
            assert_same(compiled, eager, rand(6, 3, 4, device=GPU), tolerance=0.1 if half else 1e-2)


@needs_hardware
@pytest.mark.parametrize("is_default", [True, False])
def test_writes_to_a_parameter_stay_in_order(is_default):
    with torch.cuda.stream(torch.cuda.default_stream() if is_default else torch.cuda.Stream()):
        weight = torch.zeros(1 << 20, device=GPU, requires_grad=True)
        compiled, found = jit(lambda: weight.square(), strict=True), []
        for _ in range(4):
            torch.cuda._sleep(DELAY_CYCLES)
            weight.data += 1
            y = compiled()
            found += [y.min(), torch.autograd.grad(y.sum(), weight)[0].min()]
        assert [x.item() for x in found] == [1, 2, 4, 4, 9, 6, 16, 8]
