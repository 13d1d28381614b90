"""Finding LLVM's OpenMP library and its header, which the bundled clang lacks."""

from __future__ import annotations

import glob
import os
import platform
import re
import sys
from collections.abc import Iterable, Sequence

from libdescriptor.errors import MissingDependencyError

_FLAGS = ("-fopenmp", "-fopenmp=libomp", "-fopenmp=libiomp5")
_NAMES = ("libomp.so", "libomp.so.5", "libiomp5.so", "libomp.a")
_SYSTEM = (
    "/usr/local/lib",
    "/usr/lib/llvm*/lib",
    "/usr/lib64",
    f"/usr/lib/{platform.machine()}-linux-gnu",
    "/usr/lib",
)
# It does nothing on a CPU, and a libomp from before LLVM 19 lacks it.
_DEINIT = re.compile(r"^ +(tail )?call void @__kmpc_dispatch_deinit\(.*\n", re.MULTILINE)


def _is_wanted(arguments: Sequence[str]) -> bool:
    return [x for x in arguments if x in (*_FLAGS, "-fno-openmp")][-1:] not in ([], ["-fno-openmp"])


def _newest_first(patterns: Iterable[str]) -> list[str]:
    def version(path: str) -> list[int]:
        return list(map(int, re.findall(r"\d+", path)))

    return [path for pattern in patterns for path in sorted(glob.glob(pattern), key=version, reverse=True)]


def _folders(arguments: Sequence[str]) -> list[str]:
    named = [x[2:] for x in arguments if x.startswith("-L")] + os.environ.get("LIBRARY_PATH", "").split(
        os.pathsep
    )
    prefixes = filter(None, [os.environ.get("CONDA_PREFIX"), sys.prefix])
    return [*filter(None, named), *(os.path.join(x, "lib") for x in prefixes), *_newest_first(_SYSTEM)]


def _library(arguments: Sequence[str]) -> str | None:
    names = _NAMES[-1:] if "-static" in arguments else _NAMES
    paths = (os.path.join(folder, name) for folder in _folders(arguments) for name in names)
    return next(map(os.path.abspath, filter(os.path.isfile, paths)), None)


def header_flags(arguments: Sequence[str]) -> list[str]:
    """The folder comes last, so that -I overrides it, and it hides no other header."""
    if not _is_wanted(arguments):
        return []
    places = ("clang/*/include", "../lib/clang/*/include", "../include")
    headers = _newest_first(
        f"{glob.escape(x)}/{place}/omp.h" for x in _folders(arguments) for place in places
    )
    headers.append(os.path.join(os.path.dirname(__file__), "absent", "omp.h"))
    return ["-idirafter", os.path.dirname(os.path.realpath(headers[0]))]


def linking(arguments: Sequence[str]) -> list[str]:
    """The linker's arguments, with the library in place of -fopenmp."""
    if not _is_wanted(arguments):
        return list(arguments)
    rest = [x for x in arguments if x not in _FLAGS]
    if {"-r", "-nostdlib", "-nodefaultlibs"}.intersection(arguments):
        return rest
    if (library := _library(arguments)) is None:
        raise MissingDependencyError(
            "-fopenmp needs LLVM's libomp, which is missing: run `apt install libomp-dev`, `dnf install "
            "libomp-devel` or `conda install -c conda-forge llvm-openmp`, or name its folder with -L"
        )
    return [*rest, library, "-Xlinker", "-rpath", "-Xlinker", os.path.dirname(library), "-lpthread"]


def for_any_release(text: str) -> str:
    return _DEINIT.sub("", text) if "__kmpc_dispatch_deinit" in text else text
