"""A launch takes a second, so each does many checks; they are in rank_programs.py."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from launching import PROGRAMS, launch, needs_mpi, passes

import steppe as sp


def test_with_no_launcher_it_is_one_process(tmp_path):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", PROGRAMS, "everything", tmp_path],
        capture_output=True,
        text=True,
    )
    assert result.stdout == "passed\n", result.stderr[-3000:]
    assert "mpi4py" not in result.stderr


def test_one_of_several_processes_must_join_first(monkeypatch):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    with pytest.raises(RuntimeError, match="one of 4 processes, which must each call init"):
        sp.distributed.rank()
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    with pytest.raises(ImportError, match=r"steppe\[mpi\]"):
        sp.distributed.init()


@needs_mpi
@pytest.mark.parametrize("ranks", [2, 4])
def test_ranks_act_as_one_process(tmp_path, ranks):
    passes(ranks, "everything", tmp_path)


@needs_mpi
def test_a_failing_rank_ends_the_job_which_resumes_with_the_same_bits(tmp_path):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    passes(2, "interrupted", whole, "none")
    faults = {"kill": "signal 9", "exception": "ZeroDivisionError", "exit": "rank 1 has exited"}
    for count, (fault, message) in enumerate(faults.items(), 1):
        result = launch(2, "interrupted", broken, fault)
        assert result.returncode != 0
        assert message in result.stdout + result.stderr
        assert sp.load(broken)["steppe.number.steps"] == 3 * count
    passes(2, "interrupted", broken, "none")
    assert broken.read_bytes() == whole.read_bytes()


@needs_mpi
def test_the_language_model_resumes_on_other_ranks(tmp_path):
    example = PROGRAMS.parents[2] / "examples" / "language_model.py"
    sizes = ["--width=8", "--vocabulary=20", "--length=8", "--batch=4", "--parts=2"]
    for ranks, first, last in (2, 1, 3), (1, 4, 5):
        options = [*sizes, f"--steps={last}", f"--checkpoint={tmp_path / 'run'}"]
        result = launch(ranks, *options, program=example)
        assert result.returncode == 0, result.stderr
        assert re.findall(r"step (\d+):", result.stdout) == list(map(str, range(first, last + 1)))


@needs_mpi
def test_each_rank_is_explained_with_its_time_in_collectives(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import steppe as sp\nfrom steppe import distributed as dist\ndist.init()\n"
        "x = sp.ones(10 + dist.rank())\ndist.all_reduce((x + x)[:2])\n"
    )
    result = launch(2, "steppe", "explain", "--json", tmp_path / "out.json", script, program="-m")
    assert result.returncode == 0, result.stderr
    for rank, name in enumerate(["out.json", "out.1.json"]):
        report = json.loads((tmp_path / name).read_text())
        assert f"Rank {rank} of 2\nTook " in result.stderr
        assert report["total"]["flops"] == 10 + rank
        assert report["split"]["communicating"] > 0


@pytest.fixture
def hosts():
    """Two new network namespaces, by address, that are joined to each other and to nothing else."""
    if shutil.which("ip") is None:
        pytest.skip("needs iproute2")
    spaces = {f"10.0.0.{n}": f"steppe-{os.getpid()}-{n}" for n in (1, 2)}
    first, second = spaces.values()
    commands = [f"netns add {first}", f"netns add {second}"]
    commands.append(f"-n {first} link add wire type veth peer name wire netns {second}")
    for address, space in spaces.items():
        commands.append(f"-n {space} address add {address}/24 dev wire")
        commands += [f"-n {space} link set {link} up" for link in ("wire", "lo")]
        commands.append(f"netns exec {space} unshare --uts true")
    try:
        for command in commands:
            result = subprocess.run(["ip", *command.split()], capture_output=True, text=True)
            if result.returncode != 0:
                pytest.skip(f"cannot make network namespaces: {result.stderr.strip()}")
        yield spaces
    finally:
        for space in spaces.values():
            subprocess.run(["ip", "netns", "delete", space], capture_output=True)


@needs_mpi
def test_ranks_on_two_hosts_act_as_one_process(tmp_path, hosts):
    first, second = hosts.values()
    # In place of ssh. Open MPI tells hosts apart by their names.
    agent = tmp_path / "agent"
    agent.write_text(
        f'#!/bin/sh\nshift\nexec ip netns exec {second} unshare --uts sh -c "hostname far; $*"\n'
    )
    agent.chmod(0o755)
    passes(
        2,
        "across_hosts",
        prefix=["ip", "netns", "exec", first],
        options=["--host", ",".join(hosts)],
        settings={"btl": "self,tcp", "plm_rsh_agent": str(agent), "rtc": "^hwloc"},
    )
