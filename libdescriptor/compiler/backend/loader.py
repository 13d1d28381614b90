"""Loading a shared library from its bytes. Light to import: a warm start needs no LLVM."""

from __future__ import annotations

import ctypes
import itertools
import os
import re

from libdescriptor.errors import CompileError

_serial = itertools.count(1)


def load_library(image: bytes) -> ctypes.CDLL:
    """Load from memory, so that no folder need be writable or executable. It is never unloaded."""
    problems = []
    for folder in (None, "", "/dev/shm", os.path.expanduser("~")):
        try:
            return _from_memory(image) if folder is None else _from_folder(image, folder or None)
        except (OSError, AttributeError) as error:  # Some builds of Python lack memfd_create.
            if missing := re.search(r"undefined symbol: (\S+)", str(error)):
                raise _undefined(missing[1]) from None
            problems.append(str(error))
    raise CompileError(
        "cannot load compiled code: " + "; ".join(problems),
        fix="set TMPDIR to a folder that may hold executable files",
    )


def _undefined(symbol: str) -> CompileError:
    from libdescriptor.compiler.ir.symbols import readable

    name = readable(symbol)
    if name.startswith("std::"):
        return CompileError(
            f"'{name}' needs the compiled part of the C++ library, which a kernel doesn't have",
            fix="do without it: read files and build strings in Python, and print with printf",
        )
    return CompileError(
        f"'{name}' is used, but never defined", fix="define it in this file or in a header it includes"
    )


def _from_memory(image: bytes) -> ctypes.CDLL:
    with open(os.memfd_create("libdescriptor"), "wb") as file:
        file.write(image)
        file.flush()
        # dlopen hands back the earlier library for a path that it has seen, and descriptors are
        # reused. So spell the path differently each time.
        detour = "".join("./" if bit == "1" else ".//" for bit in f"{next(_serial):b}")
        return ctypes.CDLL(f"/proc/self/fd/{detour}{file.fileno()}")


def _from_folder(image: bytes, folder: str | None) -> ctypes.CDLL:
    import tempfile

    with tempfile.NamedTemporaryFile(
        prefix=f"libdescriptor-{next(_serial)}-", suffix=".so", dir=folder
    ) as file:
        file.write(image)
        file.flush()
        return ctypes.CDLL(file.name)
