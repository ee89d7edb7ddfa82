"""`steppe.torch.pyro` against Pyro's own losses."""

import pytest

pyro = pytest.importorskip("pyro")

import pyro.distributions as dist  # noqa: E402
import torch  # noqa: E402
from pyro.infer import SVI, config_enumerate  # noqa: E402
from pyro.infer.autoguide import AutoDelta, AutoNormal  # noqa: E402

import steppe.torch.pyro as compiled  # noqa: E402


def hmm(y, stickiness=0.9):
    move = pyro.sample("move", dist.Dirichlet(stickiness * torch.eye(3) + 0.5).to_event(1))
    emit = pyro.sample("emit", dist.Beta(2.0, 3.0).expand([3, 4]).to_event(2))
    with pyro.plate("sequences", y.shape[0]):
        state = 0
        for t in pyro.markov(range(y.shape[1])):
            state = pyro.sample(
                f"x{t}", dist.Categorical(move[state]), infer={"enumerate": "parallel"}
            )
            pyro.sample(f"y{t}", dist.Bernoulli(emit[state]).to_event(1), obs=y[:, t])


def hmm_guide():
    start = {"move": torch.rand(3, 3).softmax(-1), "emit": torch.rand(3, 4) / 2 + 0.25}
    init = pyro.infer.autoguide.init_to_value(values=start)
    return AutoDelta(pyro.poutine.block(hmm, expose=["move", "emit"]), init_loc_fn=init)


def mixture(y, stickiness=1.0):
    means = pyro.param("means", torch.tensor([-1.0, 0.0, 1.0]))
    with pyro.plate("rows", y.shape[0]):
        which = pyro.sample("which", dist.Categorical(torch.ones(3)))
        pyro.sample("y", dist.Normal(means[which], stickiness), obs=y.sum((1, 2)))


@config_enumerate
def mixture_guide(y, stickiness=1.0):
    # The last outcome has no probability, so Pyro leaves it out of the expectation.
    logits = pyro.param("logits", torch.tensor([0.5, 0.0])).clone()
    with pyro.plate("rows", y.shape[0]):
        pyro.sample(
            "which", dist.Categorical(logits=torch.cat([logits, torch.tensor([-torch.inf])]))
        )


def fit(model, make_guide, elbo):
    pyro.set_rng_seed(0)
    y, history = (torch.rand(2, 4, 4) < 0.4).float(), []
    for _ in range(2):
        pyro.clear_param_store()
        pyro.set_rng_seed(len(history))
        svi = SVI(model, make_guide(), pyro.optim.Adam({"lr": 0.05}), elbo)
        history += [svi.step(y, stickiness=0.7) for _ in range(3)]
        history += [svi.step(y, stickiness=0.4), dict(pyro.get_param_store())]
    return history


@pytest.mark.parametrize(
    ("model", "make_guide"), [(hmm, hmm_guide), (mixture, lambda: mixture_guide)]
)
def test_enumeration_tracks_pyro(model, make_guide):
    elbo = compiled.TraceEnum_ELBO(max_plate_nesting=1, strict=True)
    # Compiled first, so that Pyro then finds what the trace left in its caches.
    found = fit(model, make_guide, elbo)
    expected = fit(model, make_guide, pyro.infer.TraceEnum_ELBO(max_plate_nesting=1))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    assert elbo.stats.compiles <= 4


def test_a_posterior_is_found_with_subsampling():
    def model(y):
        loc = pyro.sample("loc", dist.Normal(0.0, 10.0))
        with pyro.plate("rows", len(y), subsample_size=50) as rows:
            pyro.sample("y", dist.Normal(loc, 1.0), obs=y[rows])

    pyro.set_rng_seed(0)
    pyro.clear_param_store()
    y, guide = torch.randn(100) + 2, AutoNormal(model)
    elbo = compiled.Trace_ELBO(num_particles=4, vectorize_particles=True, strict=True)
    svi = SVI(model, guide, pyro.optim.ClippedAdam({"lr": 0.3, "lrd": 0.985}), elbo)
    for _ in range(300):
        svi.step(y)
    assert guide.locs.loc.item() == pytest.approx(y.mean().item(), abs=0.06)
    assert guide.scales.loc.item() == pytest.approx(0.1, abs=0.04)
    assert elbo.stats.compiles == 1


def minibatch_mixture(y, rows):
    means = pyro.param("means", torch.tensor([-1.0, 1.0]))
    with pyro.poutine.scale(scale=1 / len(y)), pyro.plate("rows", 100, subsample=rows):
        which = pyro.sample(
            "which", dist.Categorical(torch.ones(2)), infer={"enumerate": "parallel"}
        )
        with pyro.poutine.mask(mask=y[:, 0, 0] > 0):
            pyro.sample("first", dist.Normal(means[which], 1.0), obs=y[:, 0].sum(1))
        pyro.sample("last", dist.Normal(means[which], 2.0), obs=y[:, -1].sum(1))


def regression():
    net = torch.nn.Linear(4, 1)

    def model(y, rows):
        pyro.module("net", net)
        with pyro.plate("rows", 100, subsample=rows):
            pyro.sample("y", dist.Normal(net(y[:, 0])[:, 0], 1.0), obs=y[:, 1, 0])

    return model, lambda *_: None


@pytest.mark.parametrize(
    ("loss", "make"),
    [
        ("TraceEnum_ELBO", lambda: (hmm, hmm_guide())),
        ("TraceEnum_ELBO", lambda: (minibatch_mixture, lambda *_: None)),
        ("Trace_ELBO", regression),
    ],
)
def test_one_compile_serves_every_batch(loss, make):
    def losses(elbo):
        pyro.clear_param_store()
        pyro.set_rng_seed(0)
        model, guide = make()
        svi = SVI(model, guide, pyro.optim.Adam({"lr": 0.05}), elbo)
        batches = [(torch.rand(n, 3, 4).round(), torch.arange(n)) for n in (5, 2, 7, 3)]
        return [svi.step(y) if model is hmm else svi.step(y, rows) for y, rows in batches]

    elbo = getattr(compiled, loss)(max_plate_nesting=1, strict=True)
    expected = losses(getattr(pyro.infer, loss)(max_plate_nesting=1))
    assert losses(elbo) == pytest.approx(expected, rel=1e-4)
    assert elbo.stats.compiles == 1


@pytest.mark.parametrize("loss", ["Trace_ELBO", "TraceEnum_ELBO"])
@pytest.mark.parametrize(
    ("observed", "message"),
    [(torch.ones(3), "invalid log_prob shape"), (torch.tensor(4.0), "support")],
)
def test_the_first_step_is_validated(loss, observed, message):
    def model():
        pyro.sample("y", dist.Bernoulli(0.3), obs=observed)

    with pyro.validation_enabled(), pytest.raises(ValueError, match=message):
        getattr(compiled, loss)(max_plate_nesting=1).loss(model, lambda: None)


def test_a_branch_on_a_draw_runs_in_pyro():
    def model():
        coin = pyro.sample("coin", dist.Bernoulli(0.5))
        pyro.sample("y", dist.Normal(1.0 if coin else -1.0, 1.0), obs=torch.tensor(1.0))

    def guide():
        pyro.sample("coin", dist.Bernoulli(logits=pyro.param("logit", torch.tensor(30.0))))

    pyro.clear_param_store()
    elbo = compiled.Trace_ELBO()
    expected = pyro.infer.Trace_ELBO().loss(model, guide)
    assert elbo.loss_and_grads(model, guide) == pytest.approx(expected)
    assert "reads a tensor's value" in elbo.stats.findings[0].reason
