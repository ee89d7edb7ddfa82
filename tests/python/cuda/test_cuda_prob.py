"""Factors, solves, densities, draws and inference on the GPU, against the host."""

import numpy as np
import pytest
from cuda_support import assert_close, assert_matches_host, choose, to_gpu, to_numpy

import steppe as sp
from steppe import optim, prob


@pytest.mark.parametrize("size", [0, 1, 37, *choose(real=[1500], standin=[])])
def test_factors_and_solves(size):
    roots = np.random.default_rng(0).normal(size=(2, size, size))
    a = roots @ roots.swapaxes(1, 2) / max(size, 1) + np.eye(size)

    def function(a, b):
        factor = sp.linalg.cholesky(a)
        return factor, sp.linalg.cholesky(-a), sp.linalg.cho_solve((factor, True), b.T)

    assert_matches_host(function, a, roots[0, :3], tolerance=1e-12)


def test_densities():
    def function(a, x):
        return sp.value_and_grad(lambda a: prob.Beta(a, 2).log_prob(x).sum())(a)

    assert_matches_host(function, np.array([0.1, 3, 40]), np.full(3, 0.25), tolerance=1e-12)


@pytest.mark.parametrize("make", [prob.Poisson, lambda x: prob.Gamma(x, 1)])
def test_draws_are_the_hosts(make):
    parameter = np.linspace(0.5, 30, 50)
    sp.random.seed(0)
    expected = make(parameter).sample()
    sp.random.seed(0)
    actual = make(to_gpu(parameter)).sample()
    assert actual.device == "cuda"
    np.testing.assert_allclose(to_numpy(actual), expected, 1e-9)


X = np.random.default_rng(0).normal(size=(12, 2)).astype(np.float32)
Y = X @ np.float32([1, -2])


def regression(x, y):
    weights = prob.sample("weights", prob.Normal(0, 1).expand([2]).to_event(1))
    gain = prob.param("gain", sp.ones(2))
    with prob.plate("rows", x.shape[0]):
        prob.sample("y", prob.Normal(x @ (gain * weights), 1), obs=y)


def guide_by_hand(x, y):
    prob.sample("weights", prob.Normal(prob.param("loc", sp.zeros(2)), 0.1).to_event(1))


# Data on the GPU takes the parameters there, whether it is observed or only computed with.
@pytest.mark.parametrize(
    ("make_guide", "move"),
    [
        (lambda _: guide_by_hand, lambda: (X, to_gpu(Y))),
        (prob.AutoNormal, lambda: (to_gpu(X), Y)),
        (prob.AutoMultivariateNormal, lambda: to_gpu((X, Y))),
    ],
    ids=["by hand", "normal", "multivariate"],
)
def test_svi(make_guide, move):
    def fit(data):
        sp.random.seed(0)
        svi = prob.SVI(regression, make_guide(regression), lambda p: optim.SGD(p, lr=0.01))
        losses = [svi.step(*data) for _ in range(6)]
        assert svi.stats.compiles == 1
        return losses, svi.params

    found = fit(move())
    assert {x.device for x in found[1].values()} == {"cuda"}
    assert_close(found, fit((X, Y)), 1e-5)


def test_a_sampler_takes_its_data_to_the_host():
    def schools(effect, error):
        mu, tau = prob.sample("mu", prob.Normal(0, 5)), prob.sample("tau", prob.HalfCauchy(5))
        z = prob.sample("z", prob.Normal(0, 1).expand([8]))
        prob.sample("y", prob.Normal(mu + tau * z, error), obs=effect)

    def draws(data):
        return prob.nuts(schools, *data, chains=1, warmup=0, draws=3, seed=0, progress=False)["mu"]

    data = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
    with sp.profile() as report:
        found = draws(to_gpu(data))
    np.testing.assert_allclose(found, draws(data), 1e-6)
    assert any("Samplers always run on the CPU" in text for text in report.to_dict()["caveats"])
