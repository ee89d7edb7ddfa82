"""Two ranks with a GPU each, or with one between them. The checks are in gpu_ranks.py."""

import os
from functools import partial
from pathlib import Path

import pytest
from cuda_support import REAL_GPU, STANDIN, run_script
from launching import PROGRAMS, needs_mpi, passes

import steppe as sp

on_standin = pytest.mark.skipif(REAL_GPU, reason="needs the stand-in's settings")


@pytest.fixture
def two_ranks(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(PROGRAMS.parent), os.pathsep)
    if not REAL_GPU:
        monkeypatch.setenv("LD_LIBRARY_PATH", str(STANDIN))
        monkeypatch.setenv("STEPPE_STANDIN_DEVICES", "2")
    return partial(passes, 2, program=Path(__file__).with_name("gpu_ranks.py"))


@needs_mpi
def test_ranks_act_as_one_process(two_ranks):
    two_ranks("with_nccl")


@needs_mpi
@on_standin
def test_ranks_that_share_a_gpu_go_through_the_host(two_ranks, monkeypatch):
    monkeypatch.setenv("STEPPE_STANDIN_DEVICES", "1")
    two_ranks("through_host", "ranks 0 and 1 share a GPU")


@needs_mpi
@on_standin
def test_with_no_nccl_ranks_go_through_the_host(two_ranks, monkeypatch, tmp_path):
    # The loader stops at a file that is no library, so this hides the system's too.
    (tmp_path / "libnccl.so.2").touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), os.pathsep)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    if any(os.path.exists(folder + b"/libnccl.so.2") for folder in sp.cuda._library_folders()):
        pytest.skip("NVIDIA's Python package has NCCL")
    two_ranks("through_host", "libnccl.so.2 was not found")


@needs_mpi
@on_standin
def test_nccl_that_fails_to_start_can_be_turned_off(two_ranks):
    two_ranks("failing_nccl")


@on_standin
def test_a_launchers_processes_take_the_gpus_in_turn():
    script = "print(sp.zeros(2, device='cuda').__dlpack_device__())"
    batch = {"SLURM_LOCALID": "5", "STEPPE_STANDIN_DEVICES": "3"}
    assert run_script(script, **batch, SLURM_STEP_NUM_TASKS="6") == "(2, 2)"
    # A batch script has the variable too, and passes it to whatever it starts.
    assert run_script(script, **batch) == "(2, 0)"
