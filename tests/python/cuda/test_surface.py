"""Devices as Python sees them: naming, moving, reading back, saving and exchange."""

import copy
import gc
import pickle
import sys

import numpy as np
import pytest
from cuda_support import run_script
from numpy.testing import assert_allclose, assert_array_equal

import steppe as sp
from steppe import nn, optim
from steppe._core import _cuda

VALUES = np.arange(12, dtype=np.float32).reshape(3, 4) - 5
VIEWS = {
    "whole": lambda x: x,
    "transposed": lambda x: x.T,
    "reversed": lambda x: x[::-1],
    "gaps": lambda x: x[1:, ::2],
    "scalar": lambda x: x[1, 2, ...],
    "empty": lambda x: x[:0],
}
MAKERS = {
    "zeros": lambda **where: sp.zeros((2, 3), **where),
    "ones": lambda **where: sp.ones(3, sp.int32, **where),
    "full": lambda **where: sp.full(3, 2.5, **where),
    "zeros_like": lambda **where: sp.zeros_like(VALUES, **where),
    "ones_like": lambda **where: sp.ones_like(VALUES, **where),
    "full_like": lambda **where: sp.full_like(VALUES, 7, **where),
    "arange": lambda **where: sp.arange(2, 5, **where),
    "linspace": lambda **where: sp.linspace(0, 1, 3, **where),
    "eye": lambda **where: sp.eye(3, **where),
    "uniform": lambda **where: sp.random.uniform(size=3, **where),
    "normal": lambda **where: sp.random.normal(size=3, **where),
    "gumbel": lambda **where: sp.random.gumbel(size=3, **where),
    "exponential": lambda **where: sp.random.exponential(size=3, **where),
    "truncated_normal": lambda **where: sp.random.truncated_normal(-1, 1, 3, **where),
    "bernoulli": lambda **where: sp.random.bernoulli(size=8, **where),
    "randint": lambda **where: sp.random.randint(9, size=3, **where),
    "permutation": lambda **where: sp.random.permutation(5, **where),
    "categorical": lambda **where: sp.random.categorical([0.0, 1.0], size=3, **where),
}


def gpu(values=VALUES, dtype=None):
    return sp.asarray(values, dtype, device="cuda")


def assert_on_gpu(x, expected):
    assert x.device == "cuda"
    assert_array_equal(np.asarray(x), expected)


class Tensor:
    """Another library's tensor, as far as DLPack shows."""

    def __init__(self, array, device=None):
        self.array, self.streams = array, []
        self.device = device or array.__dlpack_device__()

    def __dlpack__(self, *, stream=None, **options):
        self.streams.append(stream)
        return self.array.__dlpack__(stream=stream, **options)

    def __dlpack_device__(self):
        return self.device


class TestNames:
    def test_moving_there_and_back(self):
        x = sp.asarray(VALUES)
        assert sp.cuda.is_available()
        for moved in (x.to("cuda"), x.to("cuda:0"), x.to(device="cuda"), x.to_device("cuda")):
            assert_on_gpu(moved, VALUES)
            assert (moved.to("cpu").device, moved.to("cpu").tolist()) == ("cpu", VALUES.tolist())
        assert x.device == "cpu"

    def test_to_takes_a_type_too(self):
        x = sp.asarray(VALUES)
        for moved in (x.to("cuda", sp.int32), x.to("int32", "cuda"), gpu().to(dtype=np.int32)):
            assert moved.dtype == sp.int32
            assert_on_gpu(moved, VALUES)

    @pytest.mark.parametrize(
        ("call", "error", "message"),
        [
            (lambda: sp.zeros(2, device="cuda:1"), ValueError, r"\[zeros\].*CUDA_VISIBLE_DEVICES"),
            (lambda: sp.asarray([1], device="gpu"), ValueError, "'cpu' or 'cuda': 'gpu'"),
            (lambda: sp.random.normal(device=0), TypeError, "string.*not int"),
            (lambda: gpu().to("mps"), ValueError, "'cpu' or 'cuda'"),
            (lambda: gpu().to("cpu", device="cuda"), TypeError, "device is given twice"),
            (lambda: gpu().to_device("cpu", stream=1), ValueError, "stream"),
            (lambda: gpu().cpu(), AttributeError, r"to\('cpu'\)"),
        ],
    )
    def test_bad_names(self, call, error, message):
        with pytest.raises(error, match=message):
            call()

    def test_without_a_gpu_the_process_carries_on(self):
        script = """
            net = sp.nn.Linear(2, 2)
            try:
                net.to("cuda", sp.float64)
            except sp.DeviceError as error:
                print(isinstance(error, RuntimeError))
            sp.synchronize()
            print(sp.cuda.is_available(), net.weight.device, net([1.0, 2.0]).dtype)
            """
        printed = run_script(script, CUDA_VISIBLE_DEVICES="", STEPPE_STANDIN_DEVICES="0")
        assert printed.split() == ["True", "False", "cpu", "float32"]

    def test_nvidias_packages_are_found(self, tmp_path, monkeypatch):
        (tmp_path / "nvidia").mkdir()
        monkeypatch.setattr(sys, "path", ["", str(tmp_path / "other"), str(tmp_path)])
        folders = sp.cuda._library_folders()
        assert folders[0] == bytes(tmp_path / "nvidia/cu13/lib") and len(folders) == 4


class TestPlacement:
    @pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
    def test_creation_gives_the_values_of_the_cpu(self, make):
        sp.random.seed(3)
        made = make(device="cuda")
        sp.random.seed(3)
        expected = make()
        assert (made.device, expected.device, made.dtype) == ("cuda", "cpu", expected.dtype)
        assert_allclose(np.asarray(made), np.asarray(expected), rtol=1e-5)

    @pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
    def test_what_is_made_follows_unless_it_was_given_a_device(self, make):
        one = gpu([1.0])
        assert (make() * one).device == "cuda"
        with pytest.raises(ValueError, match="one device"):
            make(device="cpu") * one

    def test_like_takes_the_device(self):
        x = gpu()
        assert_on_gpu(sp.zeros_like(x), 0 * VALUES)
        assert_on_gpu(sp.ones_like(x), 0 * VALUES + 1)
        assert_on_gpu(sp.full_like(x, 3), 0 * VALUES + 3)
        assert sp.zeros_like(x, device="cpu").device == "cpu"

    @pytest.mark.parametrize(
        "put",
        [
            sp.asarray,
            sp.array,
            sp.from_dlpack,
            sp.Variable,
            lambda values: sp.asarray(values.tolist()),
            lambda values: sp.asarray(values.astype(np.float64), sp.float32),
            lambda values: sp.asarray(values) * 2,
            lambda values: gpu(values).to("cpu"),
            lambda values: pickle.loads(pickle.dumps(sp.asarray(values))),
        ],
    )
    def test_data_stays_where_it_was_put(self, put):
        for add in (sp.add, sp.jit(lambda a, b: a + b)):
            with pytest.raises(ValueError, match="one device"):
                add(gpu(), put(VALUES))

    @pytest.mark.parametrize("operand", [VALUES, Tensor(VALUES), 2.0, np.float32(2), sp.asarray(2)])
    def test_operands_follow(self, operand):
        expected = VALUES + np.asarray(sp.asarray(operand))
        assert_on_gpu(gpu() + operand, expected)
        assert_on_gpu(sp.jit(lambda a, b: a + b)(gpu(), operand), expected)

    def test_lists_follow(self):
        assert_on_gpu(gpu() + VALUES.tolist(), 2 * VALUES)
        assert_on_gpu(gpu()[[2, 0]], VALUES[[2, 0]])
        assert_on_gpu(sp.asarray([gpu(), VALUES]), [VALUES, VALUES])

    def test_creation_under_jit(self):
        f = sp.jit(lambda x: x + sp.arange(x.shape[0], device=x.device))
        assert_on_gpu(f(gpu([1, 1])), [1, 2])
        assert_on_gpu(f(gpu([1, 1, 1])), [1, 2, 3])
        assert f.stats.compiles == 1
        assert_on_gpu(sp.jit(lambda n: sp.ones(n, device="cuda"))(2), [1, 1])

    def test_gradients_come_back_through_to(self):
        gradient = sp.grad(lambda x: (x.to("cuda") ** 2).sum())(sp.asarray(VALUES))
        assert (gradient.device, gradient.tolist()) == ("cpu", (2 * VALUES).tolist())


class TestReading:
    @pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
    def test_every_layout_reaches_the_host(self, view):
        x, expected = view(gpu()), view(VALUES)
        assert x.tolist() == expected.tolist()
        assert str(x) == str(view(sp.asarray(VALUES)))
        for array in (np.asarray(x), x.numpy(), np.from_dlpack(x, device="cpu")):
            assert_array_equal(array, expected, strict=True)

    def test_numbers(self):
        x = gpu([2.5, 3.0])
        assert (float(x[0]), int(x[1]), x[1].item(), f"{x[0]:.2f}") == (2.5, 3, 3.0, "2.50")
        assert 3 in x and not x[0] > x[1]
        assert "abcd"[gpu(2)] == "c"

    def test_bfloat16_reaches_numpy(self):
        array = np.asarray(gpu(dtype=sp.bfloat16))
        assert (array.dtype.name, array.astype(np.float32).tolist()) == (
            "bfloat16",
            VALUES.tolist(),
        )

    def test_repr(self):
        assert repr(gpu([1, 2])) == "Array([1, 2], dtype=int64, device='cuda')"
        assert repr(nn.Parameter(gpu([1.5]))).endswith("device='cuda', requires_grad=True)")

    def test_what_cannot_copy_is_refused(self):
        with pytest.raises(BufferError, match="host memory"):
            memoryview(gpu())
        with pytest.raises(ValueError, match="copy"):
            np.asarray(gpu(), copy=False)
        with pytest.raises(BufferError, match="copy"):
            np.from_dlpack(gpu(), device="cpu", copy=False)

    def test_results_whose_shape_depends_on_values(self):
        x = gpu()
        assert_on_gpu(x[x > 2], VALUES[VALUES > 2])
        assert_on_gpu(x[VALUES > 2], VALUES[VALUES > 2])
        assert_on_gpu(x.at[x < 0].set(0), VALUES.clip(0))
        assert_on_gpu(sp.nonzero(x > 2)[1], np.nonzero(VALUES > 2)[1])
        assert_on_gpu(sp.unique(abs(x)), np.unique(abs(VALUES)))

    def test_statistics_count_memory(self):
        gc.collect()
        before = _cuda.statistics()["live_bytes"]
        x = gpu(np.zeros(1 << 16, np.float32))
        sp.synchronize()
        counts = _cuda.statistics()
        assert counts["peak_bytes"] >= counts["live_bytes"] >= before + x.nbytes


class TestData:
    def test_batches(self):
        groups = gpu([7, 8, 7])
        batches = sp.data.Batches(gpu(), groups, batch_size=1, groups=groups, bucket_by=groups)
        parts = {int(ids[0]): rows for rows, ids in batches}
        assert_on_gpu(parts[7], VALUES[[0, 2]])
        assert_on_gpu(parts[8], VALUES[[1]])

    def test_batches_of_numpy_arrays_follow_a_model(self):
        ((rows,),) = sp.data.Batches(VALUES, batch_size=3, shuffle=False)
        assert_on_gpu(gpu() + rows, 2 * VALUES)

    def test_pad(self):
        values, lengths = sp.data.pad([gpu([1, 2]), gpu([3])])
        assert_on_gpu(values, [[1, 2], [3, 0]])
        assert_on_gpu(values[:, 0] * lengths, [2, 3])


def network():
    sp.random.seed(0)
    net = nn.Sequential(nn.Linear(4, 3), nn.Tanh(), nn.Linear(3, 1))
    net.register_buffer("count", sp.asarray([1]))
    return net


def trainer(net):
    optimizer = optim.Adam(net.parameters(), lr=0.1)
    return optimizer, sp.jit(lambda x: optimizer.minimize(lambda: (net(x) ** 2).mean()))


class TestModules:
    def test_to_moves_every_variable_and_keeps_it(self):
        net = network()
        variables, expected = [*net.parameters(), *net.buffers()], net(VALUES)
        assert net.to("cuda", sp.float64) is net
        assert [(v.device, v.dtype) for v in variables] == [("cuda", "float64")] * 4 + [
            ("cuda", "int64")
        ]
        assert_allclose(np.asarray(net(VALUES)), expected, rtol=1e-5)
        assert net.to(sp.float32)[0].weight.device == "cuda"
        assert_array_equal(net.to("cpu")(VALUES), expected)

    def test_a_bad_target_changes_nothing(self):
        net = network()
        with pytest.raises(TypeError, match="floating"):
            net.to("cuda", sp.int32)
        with pytest.raises(ValueError, match="CUDA_VISIBLE_DEVICES"):
            net.to(sp.float64, "cuda:1")
        assert (net[0].weight.device, net[0].weight.dtype) == ("cpu", "float32")

    def test_training_goes_on_across_devices(self):
        _, step = trainer(network())
        expected = [float(step(VALUES)) for _ in range(6)]
        net = network()
        _, step = trainer(net)
        losses = []
        for device in ("cpu", "cuda", "cpu"):
            net.to(device)
            losses += [float(step(VALUES)) for _ in range(2)]
        assert_allclose(losses, expected, rtol=1e-4)

    @pytest.mark.parametrize("devices", [("cpu", "cuda"), ("cuda", "cpu")])
    def test_state_loads_across_devices(self, devices):
        source, target = (network().to(device) for device in devices)
        (saved, step), (loaded, resumed) = trainer(source), trainer(target)
        step(VALUES)
        target.load_state_dict(source.state_dict())
        loaded.load_state_dict(saved.state_dict())
        assert {value.device for value in target.state_dict().values()} == {devices[1]}
        for _ in range(2):
            assert_allclose(float(resumed(VALUES)), float(step(VALUES)), rtol=1e-4)

    def test_assign_keeps_the_variables_device(self):
        variable = sp.Variable(gpu([1.0, 2.0]))
        for value in ([3.0, 4.0], np.float32([5, 6]), sp.asarray([7.0, 8.0])):
            variable.assign(value)
            assert_on_gpu(variable, value)

    @pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
    def test_copies_keep_the_device(self, clone):
        for view in VIEWS.values():
            assert_on_gpu(clone(view(gpu())), view(VALUES))
        net = network().to("cuda")
        assert_on_gpu(clone(net)[0].weight, np.asarray(net[0].weight))

    def test_a_cpu_pickle_names_no_device(self):
        assert gpu().__reduce__()[1] == (*sp.asarray(VALUES).__reduce__()[1], "cuda")


class TestDLPack:
    @pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
    def test_every_layout_crosses(self, view):
        x = view(gpu())
        assert x.__dlpack_device__() == (2, 0)
        assert_on_gpu(sp.from_dlpack(Tensor(x)), view(VALUES))

    def test_memory_is_shared_and_lasts_as_long_as_either_side(self):
        def live():
            gc.collect()
            return _cuda.statistics()["live_bytes"]

        start = live()
        x = gpu(np.ones(1 << 16, np.float32))
        held = live()
        shared = sp.from_dlpack(Tensor(x))
        del x
        assert live() == held > start
        assert float(shared[-1]) == 1
        del shared
        assert live() == start

    def test_an_export_is_not_updated_in_place(self):
        variable = sp.Variable(gpu())
        shared = sp.from_dlpack(Tensor(variable.value))
        sp.jit(lambda: variable.assign(variable + 1))()
        assert_on_gpu(shared, VALUES)

    def test_the_producer_is_told_our_stream(self):
        on_gpu, on_cpu = Tensor(gpu()), Tensor(VALUES)
        assert_on_gpu(sp.add(on_gpu, on_cpu), 2 * VALUES)
        assert_on_gpu(sp.jit(lambda x: -x)(on_gpu), -VALUES)
        assert on_cpu.streams == [None]
        assert on_gpu.streams[0] == on_gpu.streams[1] > 2

    @pytest.mark.parametrize("stream", [None, -1, 1, 2])
    def test_a_consumer_on_any_stream(self, stream):
        class Exporter(Tensor):
            def __dlpack__(self, **_):
                return self.array.__dlpack__(stream=stream)

        assert_on_gpu(sp.asarray(Exporter(gpu() + 1)), VALUES + 1)

    def test_a_single_number_is_exported_as_a_copy(self):
        gc.collect()
        number = sp.zeros(1, device="cuda")
        before = _cuda.statistics()["live_bytes"]
        capsules = [number.__dlpack__(copy=False)]
        assert _cuda.statistics()["live_bytes"] == before
        capsules.append(number.__dlpack__())
        assert _cuda.statistics()["live_bytes"] > before

    def test_what_cannot_cross(self):
        for options in ({"stream": 0}, {"stream": -2}, {"dl_device": (2, 1)}):
            with pytest.raises(BufferError):
                gpu().__dlpack__(**options)
        with pytest.raises(ValueError, match="cuda:1.*CUDA_VISIBLE_DEVICES"):
            sp.from_dlpack(Tensor(gpu(), device=(2, 1)))
