"""Whole models and training scripts through `steppe.torch.jit`."""

import configparser
import copy
import importlib
import tomllib
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

from torch import distributions as D  # noqa: E402
from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402
from torch.nn.utils.parametrizations import spectral_norm, weight_norm  # noqa: E402
from torch_support import assert_same, check, rand  # noqa: E402

from steppe.torch import _backend, jit  # noqa: E402


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4))

    def forward(self, x):
        out = self.body(x)
        out += x
        return F.relu(out, inplace=True)


def resnet():
    stem = nn.Conv2d(3, 4, 3, 2), nn.MaxPool2d(3, 2, 1)
    return nn.Sequential(*stem, Residual(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2))


SEQUENCES = [(3, 5, 4), (1, 7, 4), (6, 2, 4)]
LAYERS = {
    "lstm": (lambda: nn.LSTM(4, 5, 2, batch_first=True, bidirectional=True), SEQUENCES),
    "projected": (lambda: nn.LSTM(4, 5, bias=False, proj_size=3), SEQUENCES),
    "gru": (lambda: nn.GRU(4, 5, 2), SEQUENCES),
    "rnn": (lambda: nn.RNN(4, 5, nonlinearity="relu"), [(3, 4), (6, 4)]),
    "lstm cell": (lambda: nn.LSTMCell(4, 5), [(3, 4), (1, 4)]),
    "gru cell": (lambda: nn.GRUCell(4, 5, bias=False), [(3, 4), (1, 4)]),
    "tanh cell": (lambda: nn.RNNCell(4, 5), [(3, 4), (1, 4)]),
    "relu cell": (lambda: nn.RNNCell(4, 5, nonlinearity="relu"), [(3, 4), (1, 4)]),
    "pooling": (lambda: nn.MaxPool1d(2), [(3, 2, 4), (1, 2, 7)]),
    "encoder": (lambda: nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True), SEQUENCES),
    "weight norm": (lambda: weight_norm(nn.Conv1d(2, 3, 2)), [(3, 2, 4), (1, 2, 6)]),
    "spectral norm": (lambda: spectral_norm(nn.Linear(4, 5)), [(3, 4), (1, 4)]),
    "resnet": (resnet, [(2, 3, 12, 12), (3, 3, 17, 14)]),
}


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("name", LAYERS)
def test_layers(name):
    make, shapes = LAYERS[name]
    torch.manual_seed(0)
    eager = make()
    compiled = jit(copy.deepcopy(eager), strict=True)
    for shape in shapes:
        assert_same(compiled, eager, rand(*shape), tolerance=1e-4)
    assert compiled.stats.compiles == 1


class RecurrentLoss(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.spare = nn.GRU(4, 5), nn.Linear(1, 1)

    def forward(self, x):
        states = self.rnn(x)[0]
        return states[-1].square().mean(), states.argmax()


def test_a_recurrent_loss_has_its_gradients_early_only_while_they_are_used():
    eager = RecurrentLoss()
    compiled = jit(copy.deepcopy(eager), strict=True)
    for shape in SEQUENCES:
        assert_same(compiled, eager, rand(*shape))
    assert compiled.stats.compiles == 1

    def accumulate(net):
        torch.manual_seed(0)
        losses = [net(torch.randn(shape))[0] for shape in SEQUENCES]
        (3 * losses[0]).backward(retain_graph=True)
        sum(losses).backward()
        grads = copy.deepcopy([p.grad for p in net.parameters()])
        stale = net(torch.randn(2, 2, 4))[0]
        nn.init.zeros_(net.rnn.weight_hh_l0)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            stale.backward()
        return grads

    torch.testing.assert_close(accumulate(compiled), accumulate(eager))
    assert compiled.stats.compiles == 3


def test_attention_with_masks():
    x, padding = rand(5, 2, 8), torch.arange(5) >= torch.tensor([[3], [5]])
    causal = torch.ones(5, 5).triu(1).bool()
    check(nn.MultiheadAttention(8, 2), x, x, x, key_padding_mask=padding, attn_mask=causal)


def test_distributions():
    def f(a, b, k):
        scale, unit = b.exp(), a.sigmoid()
        tril = torch.diag_embed(scale) + b[:, None].tril(-1)
        return [
            D.kl_divergence(D.Normal(a, scale), D.Normal(0.0, 1.0)),
            D.Independent(D.LogNormal(a, scale), 1).log_prob(unit),
            D.Bernoulli(logits=a).log_prob((k > 0).float()),
            D.Bernoulli(logits=a[:, None]).log_prob((k > 0).float()),
            D.Categorical(logits=a).log_prob(k[:, 0]),
            D.Categorical(unit).entropy(),
            D.Beta(scale, unit).log_prob(unit),
            D.Dirichlet(scale).log_prob(a.softmax(-1)),
            D.Gamma(scale, 2.0).log_prob(unit),
            D.StudentT(3.0, a, scale).log_prob(b),
            D.Poisson(scale).log_prob(k.float()),
            D.Binomial(4, unit).log_prob(k.float()),
            D.Uniform(-scale, scale + 1).log_prob(unit),
            D.MultivariateNormal(a, scale_tril=tril).log_prob(b),
        ]

    check(f, rand(2, 3), rand(2, 3), torch.randint(3, (2, 3)), tolerance=1e-4)


def test_rules_that_pytorchs_own_samples_do_not_reach():
    def f(x):
        n = x.shape[0]
        sizes = torch.sym_max(n, 3), torch.sym_min(n, 3), x.itemsize, x.get_device(), x.is_cpu
        converted = torch.as_tensor(x, dtype=torch.double), x.type(torch.half), x.cpu() * 1
        made = x.new_tensor(sizes), torch.ones(1, dtype=torch.result_type(x.long(), 0.5))
        return converted, made, 7 // x.detach(), torch.randperm(n).sort().values

    check(f, rand(4, 2))

    def draw(x):
        return torch.rand(x.shape), torch.rand_like(x), F.dropout1d(x)

    torch.manual_seed(0)
    *uniform, dropped = jit(draw, strict=True)(torch.ones(20, 20, 2))
    assert [x.mean().item() for x in (*uniform, dropped / 2)] == pytest.approx([0.5] * 3, abs=0.08)
    assert torch.equal(*dropped.unbind(2))


def test_gamma_and_poisson_draws():
    def f(shape):
        return D.Gamma(shape, 2.0).rsample(), D.Poisson(shape).sample()

    torch.manual_seed(0)
    shape = torch.full((4000,), 3.0, requires_grad=True)
    gamma, count = jit(f, strict=True)(shape)
    gamma.sum().backward()
    found = [gamma.mean().item(), count.mean().item(), shape.grad.mean().item()]
    assert found == pytest.approx([1.5, 3, 0.5], rel=0.04)


def test_draws_from_distributions():
    def f(loc):
        chances = torch.tensor([0.2, 0.8]).expand(len(loc), 2)
        return (
            D.Normal(loc, 2.0).rsample(),
            D.Categorical(chances).sample(),
            D.Bernoulli(chances).sample(),
        )

    torch.manual_seed(0)
    loc = torch.ones(4000, requires_grad=True)
    normal, category, coin = jit(f, strict=True)(loc)
    normal.sum().backward()
    found = [
        normal.mean(),
        normal.std() / 2,
        category.float().mean(),
        *coin.mean(0),
        loc.grad.mean(),
    ]
    torch.testing.assert_close(
        torch.stack(found), torch.tensor([1, 1, 0.8, 0.2, 0.8, 1]), atol=0.1, rtol=0
    )


@pytest.mark.parametrize(
    "f",
    [
        *(torch.relu, torch.abs, torch.sign, F.relu6, F.hardtanh, F.leaky_relu, F.elu, F.hardswish),
        *(torch.max, torch.norm, torch.prod, torch.round, lambda x: x.clamp(0, 1), lambda x: x**0),
        lambda x: (x.max(0), x.amin(0), x.sort(descending=True, stable=True), x.argmin()),
        lambda x: (torch.maximum(x, x * 0), (x * 0).norm(), (x * 0).std(), x**2, x**3, x % 2),
        lambda x: (x.clamp(x[0], x[2]), x.clamp(min=x[9]), x.logit(0.5)),
        lambda x: F.binary_cross_entropy_with_logits(x, (x > 0).float()),
        lambda x: F.binary_cross_entropy(x.clamp(0, 1), (x > 0).float()),
        lambda x: (F.l1_loss(x, x * 0), torch.xlogy(x.abs(), x.abs() + 1)),
    ],
)
def test_kinks_and_ties_take_pytorchs_side(f):
    check(f, torch.tensor([0.0, 0, 1, -1, 6, 6, -3, -3, 3, 0.5]).requires_grad_())


def test_types_promote_as_in_pytorch():
    types = [
        torch.bool,
        torch.uint8,
        torch.int32,
        torch.int64,
        torch.half,
        torch.bfloat16,
        torch.double,
    ]
    vectors = [torch.tensor([1, 3]).to(dtype) for dtype in types]

    def f(vectors):
        operands = [*vectors, *(vector[1] for vector in vectors), True, 2, 0.5]
        return [(a * b, a / b, a < b) for a in vectors for b in operands]

    check(f, vectors)


def test_losses_keep_a_half_type():
    losses = F.mse_loss, F.l1_loss, F.huber_loss, F.binary_cross_entropy_with_logits, F.kl_div
    x, target = rand(2, 3, dtype=torch.bfloat16), torch.rand(2, 3, dtype=torch.bfloat16)
    check(lambda x: [loss(x, target, reduction="sum") for loss in losses], x, tolerance=0.05)


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(20, 6, padding_idx=0), nn.Linear(8, 3)
        self.rnn, self.spare = nn.LSTM(6, 8, batch_first=True), nn.Linear(1, 1)
        nn.init.xavier_uniform_(self.head.weight)
        self.embed.weight.data.uniform_(-1, 1)
        self.temperature = 1.0

    def forward(self, tokens, is_training):
        h = nn.init.zeros_(torch.empty(1, tokens.size(0), 8))
        c = nn.init.constant_(self.head.weight.data.new(1, tokens.size(0), 8), 0.1)
        out, _ = self.rnn(self.embed(tokens), (h, c))
        logits = self.head(out[:, -1]) / self.temperature
        return logits if is_training else logits.softmax(-1)

    def predict(self, tokens):
        return self(tokens, is_training=False)


def train(prepare, half=None, rank=0):
    """Fifty steps. Gives each step's logits and loss, the evaluations and the final weights."""
    torch.manual_seed(0)
    model = Classifier()
    tokens = (torch.randint(20, (37, 9)) + rank) % 20
    data = torch.utils.data.TensorDataset(tokens, tokens[:, -1] % 3)
    loader = torch.utils.data.DataLoader(data, batch_size=9, shuffle=True)
    wrapped = prepare(model)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 3, 0.5)
    scaler = torch.amp.GradScaler("cpu", init_scale=256, enabled=half is not None)
    history = []
    for epoch in range(10):
        model.train()
        model.temperature = 1 + epoch // 4 / 2
        for x, y in loader:
            optimizer.zero_grad()
            with torch.autocast("cpu", half, enabled=half is not None):
                logits = wrapped(x, is_training=True)
                loss = F.cross_entropy(logits, y)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            history += [logits.detach(), loss.detach()]
        schedule.step()
        with torch.no_grad():
            history.append(model.eval().predict(tokens))
    assert model.spare.weight.grad is None
    return model, (history, model.state_dict())


@pytest.mark.parametrize(
    ("half", "tolerance"), [(None, 1e-4), (torch.float16, 1e-2), (torch.bfloat16, 6e-2)]
)
def test_a_training_script_tracks_eager(half, tolerance, monkeypatch):
    # oneDNN has no half-precision LSTM on most processors.
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", half is None)
    model, found = train(lambda model: jit(model, strict=True), half)
    torch.testing.assert_close(
        found, train(lambda model: model, half)[1], atol=tolerance, rtol=tolerance
    )
    # One for training and one for evaluation, at each of three temperatures.
    assert (model.stats.calls, model.stats.compiles) == (60, 6)


def one_of_two_ranks(rank, store):
    def parallel(model):
        return nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)

    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    alone = train(lambda model: model, rank=rank)[1]
    expected = train(parallel, rank=rank)[1]
    model, inside = train(lambda model: parallel(jit(model, strict=True)), rank=rank)
    outside = train(lambda model: jit(parallel(model)), rank=rank)[1]
    torch.distributed.destroy_process_group()
    torch.testing.assert_close([inside, outside], [expected] * 2, atol=1e-4, rtol=1e-4)
    assert model.stats.compiles == 6
    assert not torch.allclose(alone[1]["head.weight"], expected[1]["head.weight"], atol=1e-3)


def test_distributed_data_parallel(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(one_of_two_ranks, (tmp_path / "store",), nprocs=2)


@pytest.mark.parametrize("family", ["Bert", "GPT2"])
def test_transformers(family):
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 30, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    eager = getattr(transformers, f"{family}Model")(
        getattr(transformers, f"{family}Config")(**sizes)
    )
    compiled = jit(copy.deepcopy(eager.eval()), strict=True)
    for batch, length in [(2, 5), (1, 9), (3, 2)]:
        ids = torch.randint(30, (batch, length))
        mask = (torch.arange(length) < torch.randint(1, length + 1, (batch, 1))).long()
        assert_same(compiled, eager, input_ids=ids, attention_mask=mask, tolerance=1e-4)
    assert compiled.stats.compiles == 1


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """A checkout has no metadata, so this writes the part of it that an installer would."""
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    entries = configparser.ConfigParser()
    entries.read_dict(project["entry-points"])
    folder = tmp_path / "steppe-0.dist-info"
    folder.mkdir()
    (folder / "METADATA").write_text("Name: steppe\nVersion: 0\n")
    with open(folder / "entry_points.txt", "w") as file:
        entries.write(file)
    monkeypatch.syspath_prepend(tmp_path)
    # Dynamo looks only once in a process.
    registry = importlib.import_module("torch._dynamo.backends.registry")
    registry._discover_entrypoint_backends.cache_clear()
    registry._lazy_import.cache_clear()


def test_torch_compile_finds_the_backend_by_name(installed, monkeypatch):
    graphs = []
    monkeypatch.setattr(_backend, "jit", lambda f: graphs.append(jit(f)) or graphs[-1])
    eager = nn.Sequential(nn.Linear(4, 6), nn.GELU())

    def f(x):
        return eager(x).view(x.shape[0], 2, 3).sum(1) / x.shape[0]

    compiled = torch.compile(f, backend="steppe", dynamic=True)
    for batch in (3, 5, 8):
        assert_same(compiled, f, rand(batch, 4))
    assert [(g.stats.calls, g.stats.compiles, g.stats.fallbacks) for g in graphs] == [(3, 1, 0)]


def test_a_compiled_module_can_still_be_exported():
    eager, x = nn.Sequential(nn.Linear(4, 6), nn.GELU()), torch.randn(2, 4)
    compiled = jit(copy.deepcopy(eager))
    torch.testing.assert_close(
        torch.compile(compiled, backend="eager", fullgraph=True)(x), eager(x)
    )
    torch.testing.assert_close(torch.export.export(compiled, (x,)).module()(x), eager(x))
