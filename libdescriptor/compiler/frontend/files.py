"""Running clang on a kernel's own texts, with no other files in its sight but public headers and ours."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Protocol

from libdescriptor.compiler.frontend.clang import SYSTEM_FOLDERS, compile_file, named, toolchain_folders
from libdescriptor.compiler.ir.symbols import OUR_HEADERS, SEARCHED_HEADERS, SYSTEM_HEADERS
from libdescriptor.errors import CompileError
from libdescriptor.support.scratch import scratch_folder

_OURS = "<libdescriptor>"
_NO_CRASHES = ("-fno-crash-diagnostics", "-Xclang", "-disable-pragma-debug-crash")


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


Folder = str | os.PathLike[str] | None


def compile_alone(source: Source, include: Folder, flags: Sequence[str], before: str, after: str) -> str:
    """Unoptimised LLVM text of the source between two texts of ours. `include` holds our headers."""
    with _laid_out(source, before, after) as (top, main, own):
        # A source that carries its own copies of installed headers must get those, and not this machine's.
        installed = () if any(SYSTEM_HEADERS in name for name, _ in source.headers) else SYSTEM_FOLDERS
        visible = {str(folder): str(folder) for folder in (top, *toolchain_folders(), *installed)}
        visible |= {} if include is None else {OUR_HEADERS: os.path.abspath(include)}
        overlay = {
            "version": 0,
            "redirecting-with": "redirect-only",
            "use-external-names": False,
            "roots": [
                {"type": "directory-remap", "name": k, "external-contents": v} for k, v in visible.items()
            ],
        }
        path = top.parent / "overlay.json"
        path.write_bytes(os.fsencode(json.dumps(overlay, ensure_ascii=False)))
        try:
            return compile_file(
                main, [*flags, *own, f"-I{OUR_HEADERS}", "-ivfsoverlay", str(path), *_NO_CRASHES]
            )
        except CompileError as error:
            if "file not found" not in str(error):
                raise
            fix = "a kernel sees the standard headers, ours, and those that were found when its file was read"
            raise CompileError(str(error), fix=fix) from None


def headers_used(source: Source, include: Folder) -> list[str]:
    """The paths of all that the source includes, when clang may look anywhere. Never for a stored source."""
    with _laid_out(source, "", "") as (_, main, own):
        try:
            listing = compile_file(main, [*own, f"-I{include}", "-M", "-MG", "-w"])
        except CompileError:
            return []  # Compiling will say why.
    words = re.findall(r"(?:\\.|[^\s\\])+", listing.replace("\\\n", " "))
    return [re.sub(r"\\([ #])|\$(\$)", r"\1\2", word) for word in words[1:]]


@contextmanager
def _laid_out(source: Source, before: str, after: str) -> Iterator[tuple[Path, Path, list[str]]]:
    """A folder that holds the source's files, the main one, and the flags that go with them."""
    counts = {"LD_SPECIES": source.species, "LD_OUTPUTS": source.outputs, "LD_PARAMETERS": source.parameters}
    flags = [f"-D{name}={value}" for name, value in (*counts.items(), *source.macros)]
    # A header such as "../common.hpp" must land inside the temporary folder too.
    depth = max((PurePath(name).parts.count("..") for name, _ in source.headers), default=0)
    with scratch_folder(sum(len(text) for _, text in (("", source.text), *source.headers))) as temporary:
        top = temporary / "kernel"
        folder = top.joinpath(*["_"] * depth)
        files = {"libdescriptor-kernel.cpp": named(before, _OURS) + named(source.text, source.name)}
        files["libdescriptor-kernel.cpp"] += b"\n\n" + named(after, _OURS)
        for name, text in source.headers:
            if not os.path.isabs(name):
                shown = os.path.normpath(os.path.join(os.path.dirname(source.name), name))
                files.setdefault(name, named(text, shown))
        for name, content in files.items():
            try:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content)
            except (OSError, ValueError) as error:
                raise CompileError(f"cannot use the header {name!r:.80}: {error}", source.name) from None
        flags.append(f"-I{folder}")
        for flag, kind in (("-I", SEARCHED_HEADERS), ("-idirafter", SYSTEM_HEADERS)):
            roots = {name.partition(kind)[0] + kind for name in files if kind in name}
            flags += [f"{flag}{folder / root}" for root in sorted(roots)]
        yield top, folder / "libdescriptor-kernel.cpp", flags
