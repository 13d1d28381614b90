"""Reading a Python function, or a C++ file and its local headers, into a `KernelSource`."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from libdescriptor.compiler.ir.symbols import SEARCHED_HEADERS, SYSTEM_HEADERS
from libdescriptor.compiler.kernels.abi import KernelSource
from libdescriptor.errors import InputError
from libdescriptor.support.output import checked_path
from libdescriptor.support.shipped import INCLUDE, POTENTIALS
from libdescriptor.support.text import read_text

MAX_HEADERS = 2000


Pairs = Mapping[str, object] | Iterable[tuple[str, object]]

_INCLUDE = re.compile(r'^([ \t]*(?:/\*.*?\*/[ \t]*)*#[ \t]*include[ \t]*)"([^"\n\0]+)"', re.MULTILINE)
# The name is empty where a macro gives it.
_ANY_INCLUDE = re.compile(r'#[ \t]*include[ \t]*(?:[<"]([^>"\n\0]+)|\b\w)')
_SYSTEM_FOLDERS = ("/usr/local/include", "/usr/include")


def users_source(
    kernel: Callable[..., Any] | str | os.PathLike[str],
    entry: Literal["energy", "describe", "pair"],
    values: Mapping[str, Any],
    species: int,
    outputs: int,
    macros: Mapping[str, object],
) -> KernelSource:
    """`values` are the parameters as the user gave them, and then the cutoff."""
    count = sum(map(np.size, values.values()))
    symbol = "energy" if entry == "pair" else entry
    if not callable(kernel):
        if not isinstance(kernel, str | os.PathLike):
            raise InputError(f"expected a Python function or the path of a C++ file, not {kernel!r:.80}")
        if (path := checked_path(kernel)).suffix == ".py":
            raise InputError(f"{path} is Python: import it, and give the function itself")
        return read_source(
            path, entry=symbol, species=species, outputs=outputs, parameters=count, macros=macros
        )
    if macros:
        raise InputError("macros are for C++: a Python function can read its module's constants")

    from libdescriptor.compiler.python.kernels import translated

    name, text = translated(kernel, entry, values, species, outputs)
    name = re.sub(r'["\\\n]', "_", name)  # A network's kernel includes its descriptor by this name.
    return KernelSource(name, text, symbol, species, outputs, count)


def read_source(
    path: str | os.PathLike[str],
    *,
    entry: str,
    species: int,
    outputs: int,
    parameters: int,
    macros: Pairs = (),
    headers: Pairs = (),
) -> KernelSource:
    """Read a kernel's file. `headers` gives generated headers, which hide files of the same name."""
    path = Path(os.path.expanduser(path))
    generated = {name: str(text) for name, text in dict(headers).items()}
    gathered = _Headers(path.parent, generated)
    text = gathered.gather(read_text(path), path.name, path.parent)
    source = KernelSource(
        name=path.name,
        text=text,
        entry=entry,
        species=int(species),
        outputs=int(outputs),
        parameters=int(parameters),
        macros=tuple((name, str(value)) for name, value in dict(macros).items()),
        headers=tuple(sorted(gathered.texts.items())),
    )
    return source if gathered.is_confined else _with_searched_headers(source)


def _with_searched_headers(source: KernelSource) -> KernelSource:
    """Add the headers that come from CPATH or /usr/include. Editing one then changes the source."""
    paths = (os.environ.get(name) for name in ("CPATH", "CPLUS_INCLUDE_PATH"))
    searched = [os.path.abspath(folder) for path in paths if path for folder in path.split(os.pathsep)]
    folders = dict.fromkeys(searched, SEARCHED_HEADERS) | dict.fromkeys(_SYSTEM_FOLDERS, SYSTEM_HEADERS)
    names = {name for _, text in (("", source.text), *source.headers) for name in _ANY_INCLUDE.findall(text)}
    found = [
        (name, folder) for name in names for folder in folders if os.path.exists(os.path.join(folder, name))
    ]
    if not found:
        return source

    from libdescriptor.compiler.frontend.clang import toolchain_folders
    from libdescriptor.compiler.frontend.files import headers_used

    standard = toolchain_folders()
    if all(
        name and folder not in searched and any(os.path.isfile(os.path.join(x, name)) for x in standard)
        for name, folder in found
    ):
        return source
    headers = dict(source.headers)
    for path in map(os.path.abspath, headers_used(source, INCLUDE)):
        folder = next((x for x in folders if path.startswith(os.path.join(x, ""))), None)
        if folder and os.path.isfile(path) and not path.startswith(tuple(standard)):
            headers.setdefault(folders[folder] + os.path.relpath(path, folder), read_text(Path(path)))
    return replace(source, headers=tuple(sorted(headers.items())))


class _Headers:
    """The local headers that a source reaches, by their names relative to it.

    An include that matches no local file is left to clang: it may be a system header or stand in
    a disabled branch, and otherwise clang reports it with its line.
    """

    def __init__(self, root: Path, generated: dict[str, str]) -> None:
        self.root = root
        self.generated = generated
        # Our kernels take in the texts of stored ones, which must not lead to the reader's files.
        self.is_confined = root.is_relative_to(POTENTIALS)
        self.texts: dict[str, str] = {}
        self.names: dict[str, str] = {}  # By real path, so that `#pragma once` sees one file.
        self.pending = [(text, name, (root / name).parent) for name, text in generated.items()]

    def gather(self, text: str, name: str, folder: Path) -> str:
        """Collect all that the source includes, and return the source's own text."""
        text = self._scan(text, name, folder)
        while self.pending:
            header = self.pending.pop()
            self.texts[header[1]] = self._scan(*header)
        return text

    def _scan(self, text: str, name: str, folder: Path) -> str:
        here = posixpath.dirname(name)

        def follow(match: re.Match[str]) -> str:
            written = match[2].replace("\\", "/")
            found = self._find(written, here, folder) or self._find(written, "", self.root)
            if found is None or found == posixpath.normpath(posixpath.join(here, match[2])):
                return match[0]
            # The include must reach our copy of the header, not the file that it came from.
            anchor = "/_" * (found.count("../") + here.count("..") + 1)
            return f'{match[1]}"{posixpath.relpath(f"{anchor}/{found}", f"{anchor}/{here}")}"'

        return _INCLUDE.sub(follow, text)

    def _find(self, written: str, here: str, folder: Path) -> str | None:
        name = posixpath.normpath(posixpath.join(here, written))
        if name in self.generated:
            return name
        path = folder / written
        real = os.path.realpath(path)
        if not os.path.isfile(path) or (
            self.is_confined and not Path(real).is_relative_to(POTENTIALS.resolve())
        ):
            return None
        if real not in self.names:
            if len(self.names) == MAX_HEADERS:
                raise InputError(f"{path}: a kernel may include at most {MAX_HEADERS} local headers")
            name = name.lstrip("/")
            while name in self.generated or name in self.names.values():
                name += "_"
            self.names[real] = name
            self.pending.append((read_text(path), name, path.parent))
        return self.names[real]
