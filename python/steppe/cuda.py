"""The NVIDIA GPU, to which `device="cuda"` and `.to("cuda")` send arrays and modules."""

import os
import sys

from steppe._core import _cuda

__all__ = ["is_available"]

# Where NVIDIA's packages for CUDA 13, and those for CUDA 12, put their libraries.
_PACKAGE_FOLDERS = ("cu13/lib", "cuda_nvrtc/lib", "cublas/lib", "nccl/lib")


def is_available() -> bool:
    """Whether arrays can be put on a GPU. If not, trying it raises an error that says why."""
    return _cuda.is_available()


def _library_folders() -> list[bytes]:
    roots = (os.path.abspath(f"{entry}/nvidia") for entry in sys.path if entry)
    return [
        os.fsencode(f"{root}/{folder}")
        for root in filter(os.path.isdir, roots)
        for folder in _PACKAGE_FOLDERS
    ]


_cuda.set_library_folders(_library_folders())
