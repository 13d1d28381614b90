"""LLVM text to machine code: optimising, emitting and linking. `loader` loads the result."""

from __future__ import annotations

import ctypes
import importlib.util
import math
import os
import re
import subprocess
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any

from llvmlite import binding as llvm

from libdescriptor.compiler.backend.emit import emit_module
from libdescriptor.compiler.backend.loader import load_library
from libdescriptor.compiler.backend.scratch import ARENA_MARKERS
from libdescriptor.compiler.backend.target import Target, host_target, require_runnable
from libdescriptor.compiler.backend.thread_locals import with_plain_lookups
from libdescriptor.compiler.ir.nodes import Module
from libdescriptor.errors import CompileError, MissingDependencyError
from libdescriptor.support.scratch import scratch_folder

_HUGE = 8000  # Instructions in one function.


@cache
def _initialise() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()


def target_machine(target: Target) -> llvm.TargetMachine:
    _initialise()
    cpu, features = target.cpu, target.features
    if cpu == "native":
        cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=cpu, features=features, opt=3, reloc="pic", codemodel="small"
    )


class Program:
    """An optimised LLVM module, made from one text or by linking several.

    `vectorise` turns on LLVM's own vectorisers, which only waste time on widened code.
    `runtime` holds texts whose functions are inlined last, so that LLVM first takes each `__ld_alloc`
    for an allocation of its own.
    """

    def __init__(
        self,
        text: str | Sequence[str],
        target: Target,
        *,
        vectorise: bool = False,
        runtime: Sequence[str] = (),
    ) -> None:
        self._machine = target_machine(target)
        self._target = target
        self._context = llvm.create_context()
        first, *others = [text] if isinstance(text, str) else text
        self._module = self._parse(first)
        for other in others:
            self._module.link_in(self._parse(other))
        self._module.verify()

        # Unrolling, SLP and strength reduction take a time that grows as the square of a function's length.
        lengths = _lengths(first) if vectorise else []
        self._is_huge = math.hypot(*lengths) > _HUGE
        options = llvm.create_pipeline_tuning_options(speed_level=2 if self._is_huge else 3)
        options.loop_vectorization, options.slp_vectorization = vectorise, vectorise and not self._is_huge
        options.loop_unrolling = max(lengths, default=0) <= _HUGE
        options.loop_interleaving = vectorise and options.loop_unrolling
        original = self._module.clone() if options.slp_vectorization else None
        builder = llvm.create_pass_builder(self._machine, options)
        builder.getModulePassManager().run(self._module, builder)
        if original is not None and not _is_valid(self._module):
            # LLVM 22's SLP vectoriser may put a use before its definition, and code generation then aborts.
            self._module, options.slp_vectorization = original, False
            builder = llvm.create_pass_builder(self._machine, options)
            builder.getModulePassManager().run(self._module, builder)
        markers = ("__ld_fresh", "__ld_barrier", "__ld_escape")
        if runtime or any(marker in part for part in (first, *others) for marker in markers):
            self._module.link_in(self._parse(ARENA_MARKERS))
            for part in runtime:
                self._module.link_in(self._parse(part))
            builder = llvm.create_pass_builder(self._machine, options)
            passes = llvm.create_new_module_pass_manager()
            passes.add_always_inliner_pass()
            passes.add_global_dead_code_eliminate_pass()
            passes.run(self._module, builder)

    def _parse(self, text: str) -> llvm.ModuleRef:
        module = llvm.parse_assembly(text, self._context)
        module.triple, module.data_layout = self._target.triple, str(self._machine.target_data)
        return module

    def _copy(self) -> llvm.ModuleRef:
        """For code generation, which rewrites the module that it is given."""
        if any(function.name.startswith("llvm.threadlocal") for function in self._module.functions):
            return self._parse(with_plain_lookups(self.llvm(), self._target))
        return self._module.clone()

    def llvm(self) -> str:
        return str(self._module)

    def assembly(self) -> str:
        return str(self._machine.emit_assembly(self._copy()))

    def object(self) -> bytes:
        """A position-independent ELF object."""
        with _without_strength_reduction() if self._is_huge else nullcontext():
            return bytes(self._machine.emit_object(self._copy()))


def _lengths(text: str) -> list[int]:
    return [part.count("\n", 0, part.find("\n}")) for part in text.split("\ndefine ")[1:]]


@contextmanager
def _without_strength_reduction() -> Iterator[None]:
    llvm.set_option("libdescriptor", "-disable-lsr=true")
    try:
        yield
    finally:
        llvm.set_option("libdescriptor", "-disable-lsr=false")


def _is_valid(module: llvm.ModuleRef) -> bool:
    try:
        module.verify()
    except RuntimeError:
        return False
    return True


def link_modules(
    original: str, generated: str, elsewhere: Collection[str], exports: Collection[str], *, hidden: bool
) -> str:
    """Join generated code to the module that it was made from, whose internal symbols it may use.

    Other objects define the symbols `elsewhere`, and use only the `exports`, which may be `hidden`.
    """
    with llvm.create_context() as context, llvm.parse_assembly(original, context) as module:
        for symbol in (*module.functions, *module.global_variables):
            if symbol.linkage in (llvm.Linkage.internal, llvm.Linkage.private):
                symbol.linkage = "external"
        added = llvm.parse_assembly(generated, context)
        added.triple, added.data_layout = module.triple, module.data_layout
        module.link_in(added)
        for symbol in (*module.functions, *module.global_variables):
            if symbol.name in exports:
                symbol.visibility = "hidden" if hidden else "default"
            elif not symbol.is_declaration and symbol.linkage != llvm.Linkage.available_externally:
                symbol.linkage = "available_externally" if symbol.name in elsewhere else "internal"
        return str(module)


def link_library(*objects: bytes) -> bytes:
    """A shared library that needs nothing but the C library."""
    with scratch_folder(2 * sum(map(len, objects))) as folder:
        inputs = [Path(folder, f"{i}.o") for i in range(len(objects))]
        for path, data in zip(inputs, objects, strict=True):
            path.write_bytes(data)
        output = Path(folder, "library.so")
        flags = ["-shared", "-Bsymbolic", "--eh-frame-hdr", "--threads=1", "-z", "now", "-z", "noexecstack"]
        command = [_zig(), "ld.lld", *flags, "-o", output, *inputs, "--as-needed", *_system_libraries()]
        done = subprocess.run(
            list(map(str, command)), capture_output=True, text=True, errors="replace", check=False
        )
        if done.returncode:
            raise CompileError(f"linking failed:\n{done.stderr.strip()}")
        return output.read_bytes()


def build_library(
    module: Module,
    exports: Collection[str] | None = None,
    target: Target | None = None,
    *,
    support: Sequence[str] = (),
    vectorise: bool = False,
    **options: Any,
) -> ctypes.CDLL:
    """Compile and load a module, uncached. `support` is LLVM text to link in; see `emit_module`."""
    target = target or host_target()
    require_runnable(target)
    text = emit_module(module, list(module.functions) if exports is None else exports, target, **options)
    return load_library(link_library(Program([text, *support], target, vectorise=vectorise).object()))


def _zig() -> str:
    spec = importlib.util.find_spec("ziglang")
    if spec is None or spec.origin is None:
        raise MissingDependencyError("the linker is missing: install it with `pip install ziglang`")
    return os.path.join(os.path.dirname(spec.origin), "zig")


@cache
def _system_libraries() -> list[str]:
    """This process's libm and libc. Naming them binds today's versions of exp and pow, not the oldest."""
    try:
        maps = Path("/proc/self/maps").read_text(errors="replace")
    except OSError:
        return []
    found = re.findall(r" (/.*/lib[mc](?:\.so\.\d+|-[\d.]+\.so))$", maps, re.MULTILINE)
    return sorted({path for path in found if os.access(path, os.R_OK)}, reverse=True)
