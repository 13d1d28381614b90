"""What an object file carries for the link step: its LLVM text, and its calls of Enzyme."""

from __future__ import annotations

import hashlib
import json
import re
import zlib
from dataclasses import astuple, dataclass

from libdescriptor.cc.natives import is_native
from libdescriptor.cc.sites import PREFIX, Site, take_sites
from libdescriptor.cc.text import is_local, relinked, renamed, symbols
from libdescriptor.compiler.frontend.reader import LlvmModule
from libdescriptor.compiler.ir.nodes import Abi, Location
from libdescriptor.errors import FileFormatError

SECTION = ".libdescriptor"
_MAGIC, _FIRST_MAGIC = b"libdescriptor unit 2\n", b"libdescriptor unit 1\n"
_SUFFIX = re.compile(r"\.ld\.[0-9a-f]{12}")
_PRIVATE_USES = re.compile(
    r"^(@llvm\.(global_[cd]tors|used|compiler\.used) = |!).*| personality .*", re.MULTILINE
)


@dataclass(frozen=True)
class Unit:
    """`shared` names the definitions whose addresses matter, so that there must be only one of each.

    The object exports them. Derivatives use these, and have private copies of anything else.
    """

    text: str
    sites: tuple[Site, ...]
    shared: tuple[str, ...]

    def encode(self) -> bytes:
        fields = [[astuple(site) for site in self.sites], self.shared]
        return _MAGIC + zlib.compress(f"{json.dumps(fields)}\n{self.text}".encode(), 1)


def decode(data: bytes, name: str) -> list[Unit]:
    """The units in a section. There are several where `ld -r` has joined objects."""
    units = []
    while data:
        if not data.startswith((_MAGIC, _FIRST_MAGIC)):
            raise FileFormatError(f"{name} was built by another release of libdescriptor: rebuild it")
        stream = zlib.decompressobj()
        try:
            fields, _, text = stream.decompress(data[len(_MAGIC) :]).decode().partition("\n")
            sites, shared = json.loads(fields)
        except (zlib.error, ValueError):
            pass
        if not stream.eof:
            raise FileFormatError(f"{name} is damaged: rebuild it")
        units.append(Unit(text, tuple(_site(*site) for site in sites), tuple(shared)))
        data = stream.unused_data
    return units


def _site(symbol: str, mode: str | bool, abi: list, constants: list, location: list | None) -> Site:
    if isinstance(mode, bool):  # Version 1 only says whether it is forward.
        mode = "fwddiff" if mode else "autodiff"
    convention = Abi(abi[0], tuple(map(tuple, abi[1])), *abi[2:])
    return Site(symbol, mode, convention, tuple(constants), Location(*location) if location else None)


def source_names(message: str) -> str:
    """Text about symbols, without the suffixes that `make_unit` gave them."""
    return _SUFFIX.sub("", message)


def make_unit(text: str, identity: str, *, visible: bool = False) -> Unit:
    """`identity` tells apart two objects made from equal text.

    With `visible`, derivatives may lie in another shared library.
    """
    tag = hashlib.sha256(f"{identity}\0{text}".encode(errors="replace")).hexdigest()[:12]
    text, sites = take_sites(text, tag)
    module = LlvmModule(text)
    shared = _shared(module, text)
    lines = {name: module.variables.get(name) or module.definitions[name][0] for name in shared}
    names = {name: f"{name}.ld.{tag}" for name in shared if is_local(lines[name])}

    def export(name: str, words: list[str]) -> list[str]:
        if name not in shared:
            return words
        if name in names:
            return [] if visible else ["hidden"]
        # The optimiser may drop a `linkonce` definition, but never a `weak` one.
        return [word.replace("linkonce", "weak") for word in words if not (visible and word == "hidden")]

    def constants(site: Site) -> tuple[int | str | None, ...]:
        found = (module.resolve(x) if isinstance(x, str) else x for x in site.constants)
        return tuple(names.get(x, x) if isinstance(x, str) else x for x in found)

    return Unit(
        renamed(relinked(text, export), names),
        tuple(Site(s.symbol, s.mode, s.abi, constants(s), s.location) for s in sites),
        tuple(sorted(names.get(name, name) for name in shared)),
    )


def _shared(module: LlvmModule, text: str) -> set[str]:
    """Variables, apart from nameless constants, and functions that are pointed to or must run as they are."""
    taken = {module.resolve(name) for name, called in symbols(_PRIVATE_USES.sub("", text)) if not called}
    lines = {name: module.definitions[name][0] for name in taken if name in module.definitions}
    for name, line in module.variables.items():
        words = re.split(r"\b(global|constant|alias|ifunc) ", line, maxsplit=1)
        # A string literal's address may be a key, or be compared.
        nameless = words[1] == "constant" and " unnamed_addr" in " " + words[0] and name[:4] != ".str"
        if words[1] in ("global", "constant") and not nameless and "extern" not in words[0]:
            lines[name] = line
    lines.update((name, line[0]) for name, line in module.definitions.items() if is_native(name))
    return {
        name
        for name, line in lines.items()
        if not name.startswith(("llvm.", PREFIX))
        and "available_externally" not in line[:40]
        and not (is_local(line) and re.search(r" comdat\b", line))
    }
