"""The backend's own declarations of NVIDIA's interfaces, against NVIDIA's headers."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from cuda_support import ROOT

HEADERS = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include")
HAS_NCCL = any(Path(folder, "nccl.h").exists() for folder in (HEADERS, "/usr/include"))
CHECK = ROOT / "tests/cuda/api_check.h"


def constants(file):
    return set(re.findall(r"\bk[A-Z]\w+", file.read_text()))


def test_every_constant_is_checked():
    assert constants(CHECK) == constants(ROOT / "src/backends/cuda/api.h")


@pytest.mark.skipif(
    not ((HEADERS / "cublasLt.h").exists() and HAS_NCCL and shutil.which("c++")),
    reason="needs CUDA's headers and NCCL's",
)
def test_declarations_agree_with_the_headers():
    command = ["c++", "-std=c++20", "-fsyntax-only", f"-I{ROOT}/src", f"-I{HEADERS}", "-xc++"]
    done = subprocess.run([*command, CHECK], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
