"""Compiles the kernels that the stand-in has collected with the real NVRTC, which needs no GPU."""

import argparse
import ctypes
import functools
import re
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

ARCHITECTURES = ["sm_80", "sm_90"]
SHOWN_FAILURES = 5


@functools.cache
def nvrtc() -> ctypes.CDLL:
    folders = [f"{entry}/nvidia/cu13/lib" for entry in sys.path] + ["/usr/local/cuda/lib64"]
    for folder in map(Path, folders):
        if (folder / "libnvrtc.so.13").exists():
            # NVRTC asks for this one by name.
            for builtins in folder.glob("libnvrtc-builtins.so.*"):
                ctypes.CDLL(builtins)
            return ctypes.CDLL(folder / "libnvrtc.so.13")
    sys.exit("NVRTC is missing: pip install 'nvidia-cuda-nvrtc>=13,<14'")


def compile_kernel(file: Path, architecture: str) -> tuple[float, str]:
    """The seconds that it takes, and the compiler's errors."""
    source, _, options = file.read_text().rpartition("// Options:")
    words = re.sub(r"sm_\w+", architecture, options).encode().split()
    library, program, size = nvrtc(), ctypes.c_void_p(), ctypes.c_size_t()
    start = time.perf_counter()
    library.nvrtcCreateProgram(ctypes.byref(program), source.encode(), bytes(file), 0, None, None)
    status = library.nvrtcCompileProgram(
        program, len(words), (ctypes.c_char_p * len(words))(*words)
    )
    seconds = time.perf_counter() - start
    library.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    library.nvrtcGetProgramLog(program, log := ctypes.create_string_buffer(size.value))
    library.nvrtcGetCUBINSize(program, ctypes.byref(size))
    library.nvrtcDestroyProgram(ctypes.byref(program))
    built = status == 0 and size.value > 0
    return seconds, "" if built else f"{file} for {architecture}:\n{log.value.decode()}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="what STEPPE_STANDIN_SOURCES named")
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--architectures", nargs="+", default=ARCHITECTURES)
    args = parser.parse_args()
    files = sorted(args.folder.glob("*.cu"))
    if not files:
        sys.exit(f"there are no kernels in {args.folder}")
    nvrtc()

    with ProcessPoolExecutor(args.jobs) as pool:
        for architecture in args.architectures:
            start = time.perf_counter()
            seconds, errors = zip(*pool.map(compile_kernel, files, [architecture] * len(files)))
            taken = time.perf_counter() - start
            if failures := list(filter(None, errors)):
                print(*failures[:SHOWN_FAILURES], sep="\n")
                print(f"{architecture}: {len(failures)} of {len(files)} kernels failed")
                return 1
            print(
                f"{architecture}: compiled {len(files)} kernels in {taken:.2f} s;",
                f"the median took {statistics.median(seconds) * 1e3:.0f} ms",
                f"and the slowest {max(seconds):.1f} s",
            )
    return 0


if __name__ == "__main__":
    sys.exit(main())
