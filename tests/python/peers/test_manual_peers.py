import pytest
from manual import run_examples


def test_the_pytorch_page_runs(tmp_path):
    pytest.importorskip("pyro")
    given = {
        "steppe.torch.jit(model)": """
            import torch
            model, x, y = torch.nn.Linear(4, 3), torch.ones(2, 4), torch.tensor([0, 2])
            optimizer = torch.optim.SGD(model.parameters())
        """,
        "SVI(model": """
            import pyro
            from pyro.infer import SVI
            def model():
                pyro.sample("x", pyro.distributions.Normal(0.0, 1.0))
            guide, optimizer = pyro.infer.autoguide.AutoDelta(model), pyro.optim.Adam({})
        """,
    }
    run_examples("pytorch.md", tmp_path, given)


def test_the_jax_page_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    pytest.importorskip("jax")
    given = {
        "model.apply": """
            import types
            import jax.numpy as jnp
            model = types.SimpleNamespace(apply=lambda params, tokens: params[tokens])
            params, requests = jnp.eye(9), [jnp.arange(n) for n in (3, 5, 8)]
        """,
        "accelerate": """
            import keras
            model, x, y = keras.Sequential([keras.layers.Dense(1)]), jnp.eye(4), jnp.ones(4)
            model.compile("sgd", "mse")
        """,
    }
    run_examples("jax.md", tmp_path, given)
