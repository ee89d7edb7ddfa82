"""These tests run on the GPU if there is one, and otherwise on tests/cuda/standin.

STEPPE_STANDIN=1 chooses the stand-in in any case. Kernels are compiled afresh, unless
STEPPE_CACHE_DIR names a folder that keeps them.
"""

import ctypes
import os
import sys
from pathlib import Path

import pytest
from cuda_support import REAL_GPU, STANDIN

import steppe as sp

HERE = Path(__file__).parent


def pytest_collection_modifyitems(items):
    # A library cannot be unloaded, so all other tests run before the stand-in is there.
    items.sort(key=lambda item: item.path.parent == HERE)


@pytest.fixture(scope="session")
def libraries(tmp_path_factory):
    if not REAL_GPU:
        if not (STANDIN / "libcuda.so.1").exists():
            pytest.skip("needs a GPU or the target cuda_standin")
        for name in ("libcuda.so.1", "libnvrtc.so.13", "libcublasLt.so.13"):
            ctypes.CDLL(STANDIN / name)
    folder = tmp_path_factory.getbasetemp()
    shared = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    os.environ.setdefault("STEPPE_CACHE_DIR", str(shared / "kernels"))


@pytest.fixture(autouse=True)
def no_fault(libraries, capfd, request):
    """Blames a fault, or a refusal that the backend ignored, on the test that caused it."""
    yield
    try:
        sp.synchronize()
    except sp.DeviceError:
        request.session.shouldfail = "after a fault the GPU refuses all work"
        raise
    finally:
        errors = capfd.readouterr().err
        sys.stderr.write(errors)
    assert "[stand-in]" not in errors
