"""From source files to a module."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence

from libdescriptor.ad.julia import JuliaModule
from libdescriptor.ad.module import Module
from libdescriptor.cc import library
from libdescriptor.errors import InputError


def load(*paths: str | os.PathLike[str], flags: str | Sequence[str] = ()) -> Module:
    """Compile and link C, C++, Rust, Fortran, LLVM text or bitcode, objects and archives; or load Julia.

    `flags` are clang's, such as `-I`, `-D` and `-l`.
    """
    if not paths:
        raise InputError("load needs at least one file")
    for path in paths:
        if not isinstance(path, str | os.PathLike) or "\0" in str(path):
            raise InputError(f"expected the path of a file, not {path!r:.80}")
    files = [os.path.abspath(os.path.expanduser(path)) for path in paths]
    try:
        words = shlex.split(flags) if isinstance(flags, str) else list(map(os.fspath, flags))
    except (TypeError, ValueError) as error:
        raise InputError(f"flags must be a string or a list of strings, not {flags!r:.80}: {error}") from None
    if any(file.endswith(".jl") for file in files):
        if words or not all(file.endswith(".jl") for file in files):
            raise InputError("Julia's files are loaded on their own, with no flags and no other language")
        return JuliaModule(files)
    return Module(library.load(files, words))
