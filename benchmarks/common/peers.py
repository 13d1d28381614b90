"""Other people's codes, which may not be installed."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import os
import sys
import unittest
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType


class Missing(unittest.SkipTest):
    """A peer is absent. pytest skips the test that raises this; a benchmark uses `optional`."""

    def __init__(self, peer: str, install: str) -> None:
        super().__init__(f"{peer} is missing: {install}")


def require(module: str, package: str | None = None) -> ModuleType:
    """Import a peer, which `pip install package` provides."""
    if importlib.util.find_spec(module.partition(".")[0]) is None:
        raise Missing(module, f"pip install {package or module}")
    return importlib.import_module(module)


def python_with(module: str, variable: str, install: str) -> Path:
    """The Python that can import `module`: that of the environment named by `variable`, or this one."""
    prefix = os.environ.get(variable)
    if prefix:
        python = Path(prefix).absolute() / "bin" / "python"
        if not python.exists():
            raise FileNotFoundError(f"{variable} must name an environment's folder, but there is no {python}")
        return python
    if importlib.util.find_spec(module) is None:
        raise Missing(module, f"{install}, then set {variable}=DIR")
    return Path(sys.executable)


def enzyme_python() -> Path:
    """A Python with real Enzyme. Run it as a `Worker`: it holds an LLVM of its own."""
    install = "python3.11 -m venv DIR && DIR/bin/pip install enzyme-ad"
    return python_with("enzyme_ad", "LIBDESCRIPTOR_ENZYME", install)


@contextlib.contextmanager
def optional() -> Iterator[None]:
    """Leave the block if it needs a missing peer, with a line on how to install it."""
    try:
        yield
    except Missing as missing:
        print(f"skipped, as {missing}", flush=True)


def use_one_thread() -> None:
    """Keep peers on one thread. They read these variables once, so call this before importing any."""
    for library in ("OMP", "OPENBLAS", "MKL", "NUMBA", "RAYON"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"
    os.environ["NPROC"] = "1"  # The size of XLA's thread pools.
    os.environ["JAX_PLATFORMS"] = "cpu"
