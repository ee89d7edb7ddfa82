"""The workloads of bench/gpu at small sizes, so that their kernels are run and compiled too."""

import importlib
import json
from functools import partial

import numpy as np
import pytest
from cuda_support import ROOT

import steppe as sp


@pytest.fixture
def results(monkeypatch):
    """Gives a workload's first few losses or answers on a device."""
    settings = {"device": "cuda", "small": True, "profile": False, "timeout": 0, "folder": ""}
    monkeypatch.setenv("GPU_CHECK", json.dumps(settings))
    monkeypatch.syspath_prepend(ROOT / "bench/gpu")
    workloads = importlib.import_module("in_steppe")

    def on(device, name):
        monkeypatch.setattr(workloads, "DEVICE", device)
        sp.random.seed(0)
        make = partial(workloads.lstm, by_hand=True) if name == "cell" else getattr(workloads, name)
        step = make()
        if name == "qa":
            return [step(tokens) for tokens in workloads.inputs.qa_requests()]
        return [step() for _ in range(4)]

    return on


@pytest.mark.parametrize("name", ["tabular", "lstm", "cell", "qa", "hmm", "lm"])
def test_workload(name, results):
    tolerance = 2**-7 if name == "lm" else 1e-5
    np.testing.assert_allclose(results("cuda", name), results("cpu", name), tolerance, tolerance)
