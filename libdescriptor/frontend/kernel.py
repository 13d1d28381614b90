"""A kernel's source as optimised LLVM text."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import Protocol

from libdescriptor.errors import CompileError
from libdescriptor.frontend.clang import compile_file, named
from libdescriptor.frontend.optimise import optimise
from libdescriptor.frontend.reader import LlvmModule
from libdescriptor.ir.nodes import F64, I32, PTR

_NEIGHBOURS = "int n, const double* r, const int* species, int center, const double* parameters"
_SIGNATURES = {
    "energy": (f"double energy({_NEIGHBOURS})", [F64], [I32, PTR, PTR, I32, PTR]),
    "describe": (f"void describe({_NEIGHBOURS}, double* out)", [], [I32, PTR, PTR, I32, PTR, PTR]),
    "prepare": ("void prepare(const double* parameters, double* derived)", [], [PTR, PTR]),
}
_FLAGS = (
    "-Werror=return-type",
    "-Wno-vla-cxx-extension",
    "-fno-threadsafe-statics",
    # Otherwise each complex product branches to a library call that recovers infinities.
    "-fcx-fortran-rules",
)


class Source(Protocol):
    """The fields of `compiler.abi.KernelSource`."""

    @property
    def name(self) -> str: ...
    @property
    def text(self) -> str: ...
    @property
    def entry(self) -> str: ...
    @property
    def species(self) -> int: ...
    @property
    def outputs(self) -> int: ...
    @property
    def parameters(self) -> int: ...
    @property
    def macros(self) -> Sequence[tuple[str, str]]: ...
    @property
    def headers(self) -> Sequence[tuple[str, str]]: ...


def kernel_llvm(source: Source, include: str | os.PathLike[str] | None = None) -> str:
    """Compile a kernel, with the headers in the folder `include` in reach.

    The text defines `source.entry`, and `prepare` and `derived_size` where the source does.
    """
    text = _compile(source, include)
    module = LlvmModule(text)
    roots = [name for name in (source.entry, "prepare") if _check_entry(module, name, source)]
    for name in roots:
        text = _with_distinct_arguments(text, name)
    text = optimise(text, [*roots, "derived_size"], whole=True)
    return text


def _compile(source: Source, include: str | os.PathLike[str] | None) -> str:
    counts = {"LD_SPECIES": source.species, "LD_OUTPUTS": source.outputs, "LD_PARAMETERS": source.parameters}
    flags = [*_FLAGS, *(f"-D{name}={value}" for name, value in (*counts.items(), *source.macros))]
    # A header such as "../common.hpp" must land inside the temporary folder too.
    depth = max((PurePath(name).parts.count("..") for name, _ in source.headers), default=0)
    with tempfile.TemporaryDirectory(prefix="libdescriptor-") as temporary:
        folder = Path(temporary, *["_"] * depth)
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in source.headers:
            if not os.path.isabs(name):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shown = os.path.normpath(os.path.join(os.path.dirname(source.name), name))
                (folder / name).write_bytes(named(text, shown))
        main = folder / "libdescriptor-kernel.cpp"
        main.write_bytes(named(source.text, source.name))
        flags += [f"-I{path}" for path in (folder, include) if path is not None]
        return compile_file(main, flags)


def _check_entry(module: LlvmModule, name: str, source: Source) -> bool:
    """Whether the source defines this entry. Only `prepare` may be absent."""
    declaration, results, parameters = _SIGNATURES[name]
    fix = f'define it as extern "C" {declaration}'
    if name not in module.definitions:
        # A helper of the user's may be called `prepare`, but hardly with the very same arguments.
        mangled = "_Z7preparePKdPd" if name == "prepare" else f"_Z{len(name)}{name}"
        for other in module.definitions:
            if other.startswith(mangled):
                raise CompileError(f"'{name}' is not extern \"C\"", module.location(other), fix)
        if name == "prepare":
            return False
        raise CompileError(f"there is no function '{name}'", source.name, fix)
    header = module.header(name)
    found = [list(header.result.leaves), [leaf for p in header.parameters for leaf in p.type.leaves]]
    if found != [results, parameters] or header.variadic:
        raise CompileError(f"'{name}' has the wrong arguments or result", module.location(name), fix)
    return True


def _with_distinct_arguments(text: str, name: str) -> str:
    def mark(header: re.Match[str]) -> str:
        return re.sub(r"(\(|, )ptr (?!noalias)", r"\1ptr noalias ", header[0])

    return re.sub(rf"^define [^@\n]*@{name}\(.*", mark, text, flags=re.MULTILINE)
