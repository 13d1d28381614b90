"""Source files as a shared library in this process, with derivatives that are compiled on demand.

Each derivative is one more library, which depends on the first and so shares its variables.
"""

from __future__ import annotations

import ctypes
import hashlib
import json
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from libdescriptor.cc import languages, objects
from libdescriptor.cc.arguments import parse
from libdescriptor.cc.signatures import Parameter, Signature, refined, signatures
from libdescriptor.cc.text import relinked
from libdescriptor.cc.toolchain import Toolchain, ToolFailed
from libdescriptor.cc.units import Unit, decode, make_unit
from libdescriptor.compiler.backend.loader import load_library
from libdescriptor.compiler.backend.target import fingerprint, host_target, require_runnable
from libdescriptor.compiler.backend.thread_locals import with_plain_lookups
from libdescriptor.compiler.cache import cached_bytes, cached_text, compiling
from libdescriptor.compiler.frontend.reader import LlvmModule
from libdescriptor.errors import CompileError, InputError
from libdescriptor.support.scratch import scratch_folder

if TYPE_CHECKING:
    from libdescriptor.compiler.ir.nodes import Function

_ENTRY = "__ld_entry"
_BASELINE = re.compile(
    r' "target-cpu"="(x86-64|generic)"( "target-features"="[^"]*")?| "tune-cpu"="\w*"| optnone\b'
)
_loaded: dict[str, Library] = {}


@dataclass(frozen=True)
class Derivative:
    """`modes` are applied in order: "reverse", "forward", or the first and then the second.

    The entry takes the derivative's arguments, then memory with 16 bytes for each of its results.
    Forward over reverse follows `inputs` and all of their shadows.
    """

    symbol: str
    modes: tuple[str, ...]
    inputs: tuple[int, ...]
    distinct: tuple[int, ...]


def load(paths: Sequence[str], flags: Sequence[str]) -> Library:
    """Equal code is loaded once."""
    line = parse(flags)
    if line.output or line.compile_only or line.has("-E", "-S"):
        raise InputError("flags may hold options such as -I, -D and -l, but not -o, -c, -E or -S")
    paths = [*paths, *(item.path for item in line.inputs)]
    line.items = list(line.options)
    compiler_flags = ["-O2", *line.compiler_flags(), "-g", "-fPIC", "-fvisibility=default"]
    tools = Toolchain(compiler_flags)
    with compiling, scratch_folder() as temporary:
        try:
            parts = [_read(path, compiler_flags, tools, temporary) for path in paths]
            code, natives = b"".join(code for code, _ in parts), [x for _, native in parts for x in native]
            stamps = [(path, os.stat(path).st_mtime_ns, os.stat(path).st_size) for path in natives]
            described = ascii((stamps, line.spelt(), fingerprint(host_target()), tools.clang()))
            key = hashlib.sha256(code + described.encode()).hexdigest()
            if key not in _loaded:
                _loaded[key] = Library(key, code, [*natives, *line.spelt()], tools)
        except ToolFailed as failure:
            raise CompileError(str(failure)) from None
        return _loaded[key]


def _read(path: str, flags: list[str], tools: Toolchain, folder: Path) -> tuple[bytes, list[str]]:
    """A file's encoded units, and its path if it also holds code that only the linker can use."""
    language = languages.language_of(path)
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None

    def unit(name: str, content: bytes, make: Callable[[], str]) -> bytes:
        key = ("unit", name, hashlib.sha256(content).hexdigest(), flags, tools.clang())
        return cached_bytes(key, lambda: make_unit(make(), name, visible=True).encode())

    if language is not None:
        content = data if language == "ir" else languages.contents(path, language, flags, tools, folder)
        return unit(path, content, lambda: languages.to_llvm(path, language, flags, tools, folder)), []
    if not objects.is_archive(data) and not data.startswith((b"\x7fELF", *objects.BITCODE)):
        raise InputError(
            f"cannot tell the language of {path}: expected an object, a library, or one of the suffixes "
            + " ".join(suffix for suffix in languages.LANGUAGES if suffix.islower())
        )
    code, native = b"", False
    for name, member in objects.members(path, data):
        if member.startswith(objects.BITCODE):
            code += unit(name, member, lambda: languages.printed(member, name))  # noqa: B023
        elif (found := objects.read_object(name, member, False)) and found.carried:
            code += found.carried
        else:
            native = native or member.startswith(b"\x7fELF")
    return code, [os.path.abspath(path)] if native else []


class Library:
    def __init__(self, key: str, code: bytes, linker_arguments: list[str], tools: Toolchain) -> None:
        self._key, self._code, self._linker_arguments, self._tools = key, code, linker_arguments, tools
        self._target = host_target()
        require_runnable(self._target)
        self._image = cached_bytes(("library", key), self._build)
        self._handle = load_library(self._image)
        listed = cached_text(("signatures", key), lambda: json.dumps(list(map(astuple, self._signatures()))))
        self.signatures = [_signature(*fields) for fields in json.loads(listed)]
        self._entries: dict[Derivative, ctypes.CDLL] = {}

    @cached_property
    def _units(self) -> list[Unit]:
        """As a library needs them, even those that were compiled for a program."""

        def visible(name: str, words: list[str]) -> list[str]:
            return [word for word in words if word not in ("hidden", "dso_local")]

        units = []
        for unit in decode(self._code, "an object"):
            text = _BASELINE.sub(' "any-cpu"', relinked(unit.text, visible)).replace(
                '!"PIE Level", i32 2', '!"PIE Level", i32 0'
            )
            text = re.sub(r"^(declare|@\S+ = external) (dso_local|hidden) ", r"\1 ", text, flags=re.MULTILINE)
            units.append(Unit(text, unit.sites, unit.shared))
        return units

    def _signatures(self) -> list[Signature]:
        found = {x.symbol: x for unit in self._units for x in signatures(LlvmModule(unit.text))}
        return list(found.values())

    def _build(self) -> bytes:
        from libdescriptor.cc.derive import derive_sites
        from libdescriptor.cc.driver import assemble

        cpu = ("-march=" if self._target.architecture == "x86_64" else "-mcpu=") + self._target.cpu
        with scratch_folder(4 * len(self._code)) as folder:
            paths = [str(folder / f"{i}.o") for i in range(len(self._units))]
            for unit, path in zip(self._units, paths, strict=True):
                text = re.sub(r"emissionKind: \w+", "emissionKind: NoDebug", unit.text)
                assemble(
                    with_plain_lookups(text, self._target), ["-O3", "-fPIC", cpu], path, self._tools, folder
                )
            if any(unit.sites for unit in self._units):
                paths.append(str(folder / "derivatives.o"))
                Path(paths[-1]).write_bytes(derive_sites(self._units))
            # Derivatives find this library by its name, among those that are loaded.
            return self._link(folder, [*paths, f"-Wl,-soname,libdescriptor-{self._key[:32]}.so"])

    def _link(self, folder: Path, arguments: list[str]) -> bytes:
        arguments += self._linker_arguments
        folders = [x[2:] for x in arguments if x.startswith("-L")]
        folders += [os.path.dirname(x) for x in self._linker_arguments if re.search(r"^/.*\.so", x)]
        arguments += [f"-Wl,-rpath,{os.path.abspath(path)}" for path in folders]
        modules = [LlvmModule(unit.text) for unit in self._units]
        undefined = {name for module in modules for name in module.declarations}
        arguments += languages.runtime_libraries(undefined, folder)
        cxx = any(name.startswith(("_Z", "__cxa_", "_Unwind")) for name in undefined)
        output = folder / "library.so"
        self._tools.link(["-shared", "-Wl,-Bsymbolic", "-Wl,-z,now", *arguments, "-o", str(output)], cxx=cxx)
        return output.read_bytes()

    def address(self, symbol: str) -> Any:
        return self._handle[symbol]

    def refined(self, signature: Signature) -> Signature:
        """Reading a function's code takes a moment, so it waits until the function is used."""

        def make() -> str:
            from libdescriptor.cc.gather import Gathered, Sources

            try:
                module = Gathered(Sources(self._units), [signature.symbol]).module
                return json.dumps(astuple(refined(signature, module, module.functions[signature.symbol])))
            except (CompileError, KeyError):
                return json.dumps(astuple(signature))  # It can still be called.

        if not any(parameter.pointer for parameter in signature.parameters):
            return signature
        return _signature(*json.loads(cached_text(("signature", self._key, signature.symbol), make)))

    def probe(self, symbol: str, arrays: tuple[int, ...]) -> tuple[Any, list[str]] | None:
        """The entry and the messages of `lengths.probe`, if the function can be read."""

        def make() -> bytes:
            from libdescriptor.cc.gather import Gathered, Sources
            from libdescriptor.cc.lengths import probe

            try:
                image, messages = probe(
                    Gathered(Sources(self._units), [symbol]).module, symbol, arrays, self._target
                )
            except (CompileError, KeyError):
                return b""  # It can still be called.
            return json.dumps(messages).encode() + b"\n" + image

        messages, _, image = cached_bytes(("probe", self._key, symbol, arrays), make).partition(b"\n")
        return (load_library(image)["__ld_probe"], json.loads(messages)) if image else None

    def derivative(self, wanted: Derivative) -> Any:
        with compiling:
            if wanted not in self._entries:
                image = cached_bytes(("derivative", self._key, wanted), lambda: self._derive(wanted))
                self._entries[wanted] = load_library(image)
        return self._entries[wanted][_ENTRY]

    def _derive(self, wanted: Derivative) -> bytes:
        from libdescriptor.cc.derive import Derivatives, in_source_terms
        from libdescriptor.cc.gather import Sources

        with in_source_terms():
            derivatives = Derivatives(Sources(self._units), [wanted.symbol])
            function, inputs = derivatives.function(wanted.symbol), wanted.inputs
            function.distinct |= set(wanted.distinct)
            if "reverse" in wanted.modes:
                count = len(function.body.params)
                shadows = sum(not function.body.params[i].type.is_float for i in inputs)
                function = derivatives.reverse(function, inputs)
                inputs += tuple(range(count, count + shadows))
            if "forward" in wanted.modes:
                function = derivatives.forward(function, inputs)
            code = derivatives.object([_as_entry(function)], self._target, visible=True)
        with scratch_folder() as temporary:
            paths = [Path(temporary, "derivative.o"), Path(temporary, "original.so")]
            for path, data in zip(paths, (code, self._image), strict=True):
                path.write_bytes(data)
            return self._link(temporary, ["-Wl,--no-as-needed", *map(str, paths)])


def _as_entry(function: Function) -> Function:
    from libdescriptor.compiler.ir.build import into, offset, store
    from libdescriptor.compiler.ir.nodes import PTR, Value

    body = function.body
    body.params.append(Value(PTR))
    with into(body, function.location):
        for position, value in enumerate(body.yields):
            store(offset(body.params[-1], 16 * position), value)
    body.yields, function.name, function.abi = [], _ENTRY, None
    return function


def _signature(symbol: str, names: list[str], result: str, parameters: list[list], *rest: Any) -> Signature:
    return Signature(symbol, tuple(names), result, tuple(Parameter(*fields) for fields in parameters), *rest)
