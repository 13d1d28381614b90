"""Hand-written C++ baselines, built as their author would build them."""

from __future__ import annotations

import ctypes
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from benchmarks.common.peers import Missing

RUNTIME_HEADERS = Path(__file__).resolve().parents[2] / "src"


def build_library(*sources: Path, flags: tuple[str, ...] = ()) -> ctypes.CDLL:
    """Compile with $CXX for this CPU, and load the result. `kernel_abi.h` can be included."""
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    if shutil.which(compiler[0]) is None:
        raise Missing(compiler[0], "apt install g++, or set CXX")
    native = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
    options = ["-std=c++17", "-O3", native, "-fno-math-errno", "-shared", "-fPIC", f"-I{RUNTIME_HEADERS}"]
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / "baseline.so"
        subprocess.run([*compiler, *options, *flags, *sources, "-o", library], check=True)
        return ctypes.CDLL(str(library))
