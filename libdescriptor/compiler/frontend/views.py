"""Finding the struct through which a kernel sees its parameters, with `ld::view`."""

from __future__ import annotations

import re
from typing import NamedTuple

from libdescriptor.compiler.frontend.files import Folder, Source, compile_alone
from libdescriptor.compiler.frontend.metadata import Metadata
from libdescriptor.compiler.frontend.optimise import optimise
from libdescriptor.compiler.frontend.reader import LlvmModule
from libdescriptor.compiler.frontend.syntax import Tokens, unquote

_VIEW = re.compile(r"_ZN2ld4viewI\w+")


class View(NamedTuple):
    name: str
    fields: list[tuple[str, int]]  # With the doubles that each takes.
    alone: bool  # Whether the kernel reaches its parameters in no other way.


def parameters_view(source: Source, include: Folder) -> View | None:
    text = compile_alone(source, include, ["-g", "-fstandalone-debug", "-w"], "", "")
    module = LlvmModule(text)
    entry, position = ("prepare", 0) if "prepare" in module.definitions else (source.entry, 4)
    views = list(filter(_VIEW.fullmatch, module.definitions))
    if entry not in module.definitions or not views or len(module.header(entry).parameters) <= position:
        return None
    # With the calls left standing, all else is inlined around them.
    text = re.sub(rf"((?:call|invoke) [^@\n]*@)({_VIEW.pattern})", r"\1left.\2", text)
    text += "".join(f"\ndeclare ptr @left.{name}(ptr) nounwind willreturn memory(none)" for name in views)
    flat = LlvmModule(optimise(text + "\n", [entry], whole=True))
    argument = flat.header(entry).parameters[position].name
    lines = (Tokens(line).items for block in flat.blocks(entry).values() for line in block)
    uses = [" ".join(words) for words in lines if argument in words]
    found = {name for name in views for use in uses if f"@left.{name} " in use}
    if len(found) != 1:
        return None
    metadata = module.metadata
    function = metadata.fields(Tokens(module.definitions[min(found)][0]).after("!dbg") or "")
    type = _plain(metadata, metadata.fields(metadata.items(function["templateParams"])[0])["type"])
    if type.get("tag") not in ("DW_TAG_structure_type", "DW_TAG_class_type"):
        return None
    name = unquote(type.get("name", '"T"')).decode(errors="replace")
    return View(name, _fields(metadata, type), all("@left." in use for use in uses))


def _plain(metadata: Metadata, reference: str) -> dict[str, str]:
    """A type without its aliases and qualifiers."""
    type = metadata.fields(reference)
    while type.get("tag") in ("DW_TAG_typedef", "DW_TAG_const_type"):
        type = metadata.fields(type["baseType"])
    return type


def _fields(metadata: Metadata, type: dict[str, str]) -> list[tuple[str, int]]:
    fields = []
    for member in map(metadata.fields, metadata.items(type.get("elements", ""))):
        if member.get("tag") == "DW_TAG_inheritance":
            fields += _fields(metadata, _plain(metadata, member["baseType"]))
        elif member.get("tag") == "DW_TAG_member" and "size" in member:
            name = unquote(member.get("name", '""')).decode(errors="replace")
            fields.append((name, int(member["size"]) // 64))
    return fields
