"""Asking Julia about the user's files. It is started only for an answer that the cache lacks."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from libdescriptor.cc.library import Library
from libdescriptor.cc.toolchain import Toolchain, ToolFailed, run
from libdescriptor.compiler.backend.target import fingerprint, host_target
from libdescriptor.compiler.cache import cached_bytes, cached_text, compiling
from libdescriptor.errors import CompileError, InputError, MissingDependencyError
from libdescriptor.support.scratch import scratch_folder

ENTRY = "__ld_julia_entry"
BUFFER = "__ld_julia_buffer"  # Returns this thread's jmp_buf.
_PACKAGE_PATHS = ("JULIA_PROJECT", "JULIA_LOAD_PATH")


@dataclass(frozen=True)
class Method:
    """`ENTRY` takes the arguments, then the sizes of their arrays, then memory for a returned tuple.

    `result` is a dtype, "void", "pointer" (to an array's numbers), or the dtypes of a tuple. An exception is
    a `longjmp` with its position in `exceptions`, plus one.
    """

    library: Library
    names: list[str]
    result: str | list[str]
    exceptions: list[str]


def _digests(paths: Iterable[str]) -> dict[str, str]:
    def digest(path: str) -> str:
        try:
            return hashlib.sha256(Path(path).read_bytes()).hexdigest()
        except OSError:
            return ""

    return {path: digest(path) for path in sorted(paths)}


def _report(data: bytes) -> dict[str, Any]:
    listing, _, appendix = data.partition(b"\n")

    def filled(entry: dict[str, Any]) -> Any:
        if "#text" in entry:
            return appendix[slice(*entry["#text"])].decode(errors="surrogateescape")
        return appendix[slice(*entry["#bytes"])] if "#bytes" in entry else entry

    return dict(json.loads(listing, object_hook=filled))


class Session:
    def __init__(self, paths: Sequence[str]) -> None:
        for path in paths:
            if not os.path.isfile(path):
                raise InputError(f"cannot read {path}: there is no such file")
        self.paths = list(paths)
        # Which other files matter is known only from an answer. If they have changed, they lead to the next.
        key: list[object] = [
            "julia",
            self.paths,
            [os.environ.get(x) for x in _PACKAGE_PATHS],
            _digests(paths),
        ]
        while True:
            listing = json.loads(cached_text(key, self._list))
            self._sources = _digests(listing["sources"])
            if self._sources == listing["sources"]:
                break
            key.append(self._sources)
        self._key = key
        self.functions: list[str] = listing["functions"]

    def _list(self) -> str:
        report = self._ask("", "")
        return json.dumps({"functions": sorted(report["functions"]), "sources": _digests(report["sources"])})

    def _ask(self, name: str, arguments: str) -> dict[str, Any]:
        julia = shutil.which(os.environ.get("LIBDESCRIPTOR_JULIA") or "julia")
        if julia is None:
            raise MissingDependencyError(
                f"{self.paths[0]} needs Julia 1.12, which is missing: install it from julialang.org or "
                "conda-forge, and put it on the PATH or name it in LIBDESCRIPTOR_JULIA"
            )
        # From -O2 on, Julia unrolls and vectorises.
        options = ["--startup-file=no", "--history-file=no", "--compile=min", "-O1", "--threads=1"]
        with scratch_folder() as folder:
            output = folder / "report.json"
            try:
                run(
                    [
                        julia,
                        *options,
                        Path(__file__).with_name("emit.jl"),
                        output,
                        name,
                        arguments,
                        *self.paths,
                    ]
                )
                report = _report(output.read_bytes())
            except ToolFailed as failure:
                raise CompileError(f"Julia failed: {failure}", self.paths[0]) from None
            except FileNotFoundError:
                raise CompileError("it ends Julia before its functions can be read", self.paths[0]) from None
        if "error" in report:
            raise CompileError(report["error"], ":".join(map(str, report.get("place", self.paths[:1]))))
        return report

    def method(self, name: str, arguments: Sequence[str]) -> Method:
        """`arguments` are spelt as `emit.jl` says."""

        def make() -> bytes:
            from libdescriptor.cc.julia.refusals import checked_unit

            if _digests(self._sources) != self._sources:
                raise InputError(f"{self.paths[0]}, or a file that it uses, has changed: load it again")
            report = self._ask(name, " ".join(arguments))
            if "methods" in report:
                known = "".join(f"\n  {method}" for method in report["methods"])
                raise InputError(f"{name} has no method for ({report['types']}). It has:{known}")
            unit, exceptions = checked_unit(report, arguments, name)
            return (
                json.dumps([report["names"], report["result"], exceptions]).encode() + b"\n" + unit.encode()
            )

        with compiling:
            about, _, code = cached_bytes([*self._key, name, tuple(arguments)], make).partition(b"\n")
            return Method(_library(code, repr(fingerprint(host_target()))), *json.loads(about))


@cache
def _library(code: bytes, target: str) -> Library:
    return Library(hashlib.sha256(code + target.encode()).hexdigest(), code, [], Toolchain())
