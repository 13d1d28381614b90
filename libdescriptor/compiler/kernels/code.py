"""From a kernel's source to machine code, through the cache. A warm start imports no compiler.

With LIBDESCRIPTOR_DUMP set to a folder, each kernel is compiled afresh and leaves its structured
IR after each stage, its LLVM IR before and after optimising, its assembly and its library there.
"""

from __future__ import annotations

import ctypes
import hashlib
import json
import os
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from libdescriptor.compiler.backend.loader import load_library
from libdescriptor.compiler.backend.target import Target, fingerprint, host_target, require_runnable
from libdescriptor.compiler.cache import cached_bytes, compiling, without_collecting
from libdescriptor.compiler.kernels.abi import KernelInfo, KernelSource
from libdescriptor.compiler.kernels.request import Request
from libdescriptor.errors import CompileError, InputError
from libdescriptor.support.output import replacing

Built = tuple[bytes, KernelInfo]


@dataclass(frozen=True)
class CompiledKernel:
    """`address` is an LdKernel, valid for the life of the process and of its forks."""

    address: int
    info: KernelInfo
    library: ctypes.CDLL = field(repr=False, compare=False)


_loaded: dict[tuple[KernelSource, Request, Target], CompiledKernel] = {}


def compile_kernel(source: KernelSource, request: Request, target: Target | None = None) -> CompiledKernel:
    """Compile and load a kernel, for `host_target()` unless told otherwise."""
    target = target or host_target()
    if not request.varies_parameters:  # Then the code is the same whatever is frozen.
        source = replace(source, frozen=())
    key = (source, request, target)
    if key not in _loaded:
        require_runnable(target)
        with compiling:
            if key not in _loaded:
                _loaded[key] = _load(source, request, target)
    return _loaded[key]


def kernel_object(source: KernelSource, request: Request, target: Target) -> Built:
    """A position-independent object that defines `info.symbol`, and needs only libm and libc."""
    return _through_cache("object", _object, source, request, target)


def _load(source: KernelSource, request: Request, target: Target) -> CompiledKernel:
    image, info = _through_cache("library", _library, source, request, target)
    try:
        # A profiler finds symbols only in a library that is a file.
        dumped = _dump(source, request, target, {".so": image})
        library = ctypes.CDLL(f"{dumped}.so") if dumped else load_library(image)
    except (CompileError, OSError) as error:
        raise CompileError(str(error), where=source.name) from None
    return CompiledKernel(ctypes.cast(library[info.symbol], ctypes.c_void_p).value or 0, info, library)


def _key(source: KernelSource, request: Request, target: Target) -> tuple[object, ...]:
    return source, request, fingerprint(target)


def _through_cache(
    kind: str,
    make: Callable[[KernelSource, Request, Target], Built],
    source: KernelSource,
    request: Request,
    target: Target,
) -> Built:
    def packed() -> bytes:
        code, info = make(source, request, target)
        return json.dumps(asdict(info)).encode() + b"\n" + code

    if os.environ.get("LIBDESCRIPTOR_DUMP"):
        with compiling:
            return make(source, request, target)
    head, _, code = cached_bytes((kind, *_key(source, request, target)), packed).partition(b"\n")
    fields = json.loads(head)
    return code, KernelInfo(**fields | {name: tuple(fields[name]) for name in ("failures", "kinds")})


@without_collecting()
def _object(source: KernelSource, request: Request, target: Target) -> Built:
    from libdescriptor.compiler.backend.emit import emit_module
    from libdescriptor.compiler.backend.machine import Program
    from libdescriptor.compiler.ir.printer import show
    from libdescriptor.compiler.kernels.pipeline import build

    dumping = os.environ.get("LIBDESCRIPTOR_DUMP")
    module, info = build(
        source,
        request,
        target,
        lambda stage, f: dumping and _dump(source, request, target, {f".{stage}.ir": show(f)}),
    )
    text = emit_module(module, [info.symbol], target, kernel=True)
    if dumping:  # Before LLVM sees it, which may refuse it.
        _dump(source, request, target, {".ir": "\n".join(map(show, module.functions.values())), ".ll": text})
    program = Program(text, target)
    if dumping:
        _dump(source, request, target, {".opt.ll": program.llvm(), ".s": program.assembly()})
    return program.object(), info


def _library(source: KernelSource, request: Request, target: Target) -> Built:
    from libdescriptor.compiler.autodiff.cut import loading_solver
    from libdescriptor.compiler.backend.machine import link_library

    with loading_solver():
        code, info = _object(source, request, target)
        return link_library(code), info


def _dump(
    source: KernelSource, request: Request, target: Target, files: dict[str, str | bytes]
) -> Path | None:
    """Write files into LIBDESCRIPTOR_DUMP, if it is set, and return their path less the suffix."""
    folder = os.environ.get("LIBDESCRIPTOR_DUMP")
    if not folder:
        return None
    digest = hashlib.sha256(ascii(_key(source, request, target)).encode()).hexdigest()[:8]
    words = [
        Path(source.name).stem,
        *[request.function] * (request.function != "kernel"),
        *sorted(request.writes),
    ]
    name = re.sub(r"[^\w-]", "_", "-".join([*words, f"w{target.width}", digest]))
    stem = Path(os.path.expanduser(folder), name).absolute()
    try:
        stem.parent.mkdir(parents=True, exist_ok=True)
        for suffix, content in files.items():
            # Replaced, not overwritten: another process may have the old library mapped.
            with replacing(f"{stem}{suffix}") as file:
                file.write(content.encode() if isinstance(content, str) else content)
    except OSError as error:
        raise InputError(
            f"LIBDESCRIPTOR_DUMP: cannot write to '{folder}': {error.strerror or error}"
        ) from None
    return stem
