"""Reading ELF objects and archives, to find the units that a link will use."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from libdescriptor.cc.units import SECTION
from libdescriptor.errors import FileFormatError

BITCODE = (b"BC\xc0\xde", b"\xde\xc0\x17\x0b")
_ARCHIVE, _THIN_ARCHIVE = b"!<arch>\n", b"!<thin>\n"
_RELOCATABLE = b"\x01\x00"
_SYMBOL_TABLE, _LOCAL, _WEAK = 2, 0, 2


@dataclass(eq=False)
class Object:
    """`carried` is the section that `units.decode` reads. A `lazy` object is linked only if needed."""

    name: str
    lazy: bool
    carried: bytes = b""
    defines: set[str] = field(default_factory=set)
    strong: set[str] = field(default_factory=set)
    needs: set[str] = field(default_factory=set)


def is_archive(data: bytes) -> bool:
    return data.startswith((_ARCHIVE, _THIN_ARCHIVE))


def members(path: str, data: bytes) -> Iterator[tuple[str, bytes]]:
    """The name and contents of each file in an archive. Any other file is its own only member."""
    if not is_archive(data):
        yield path, data
        return
    position, long_names = len(_ARCHIVE), b""
    while position < len(data):
        header, start = data[position : position + 60], position + 60
        if not header.endswith(b"`\n") or not header[48:58].strip().isdigit():
            raise FileFormatError(f"{path} is a damaged archive: rebuild it")
        name, size = header[:16].rstrip(), int(header[48:58])
        is_table = name in (b"/", b"//", b"/SYM64/")
        stored = size if is_table or data.startswith(_ARCHIVE) else 0
        contents, position = data[start : start + stored], start + stored + stored % 2
        if name == b"//":
            long_names = contents
        elif not is_table:
            if name[1:].isdigit() and name.startswith(b"/"):
                name = long_names[int(name[1:]) :].partition(b"\n")[0]
            member = os.fsdecode(name.removesuffix(b"/"))
            try:
                yield (
                    f"{path}({member})",
                    contents if stored == size else (Path(path).parent / member).read_bytes(),
                )
            except OSError as error:
                raise FileFormatError(f"{path} refers to {member}: {error.strerror}") from None


def read_object(name: str, data: bytes, lazy: bool) -> Object | None:
    """None for anything but a 64-bit little-endian object, which is left to the linker to judge."""
    if not data.startswith(b"\x7fELF\x02\x01") or data[16:18] != _RELOCATABLE:
        return None
    try:
        return _read(Object(name, lazy), data)
    except (struct.error, IndexError, ValueError):
        raise FileFormatError(f"{name} is a damaged object file: rebuild it") from None


def _read(found: Object, data: bytes) -> Object:
    start, count, names = struct.unpack_from("<Q12xHH", data, 0x28)
    layout = struct.Struct("<II16xQQI20x")  # Name, type, offset, size and link.
    # Numbers that overflow the file's header lie in the first section's.
    *_, many, far = layout.unpack_from(data, start)
    sections = [layout.unpack_from(data, start + i * layout.size) for i in range(count or many)]

    def string(table: int, offset: int) -> str:
        begin = sections[table][2] + offset
        return data[begin : data.index(b"\0", begin)].decode(errors="replace")

    for name, type, offset, size, link in sections:
        if type == _SYMBOL_TABLE:
            for symbol, kind, section in struct.iter_unpack("<IBxH16x", data[offset : offset + size]):
                binding = kind >> 4
                if binding != _LOCAL and (section or binding != _WEAK):
                    (found.defines if section else found.needs).add(text := string(link, symbol))
                    if section and binding == 1:
                        found.strong.add(text)
        elif string(far if names == 0xFFFF else names, name) == SECTION:
            found.carried += data[offset : offset + size]
    return found


def linked(objects: list[Object], wanted: Iterable[str] = ()) -> list[Object]:
    """Those that a linker takes: each that isn't lazy, and the first to define what they need."""
    taken = {each: None for each in objects if not each.lazy}
    defined = {name for each in taken for name in each.defines}
    providers = {name: each for each in reversed(objects) for name in each.defines}
    pending = [*wanted, *(name for each in taken for name in sorted(each.needs))]
    for name in pending:
        if name not in defined and name in providers:
            taken[providers[name]] = None
            defined |= providers[name].defines
            pending += sorted(providers[name].needs)
    return list(taken)


def carrying(text: str, payload: Path) -> str:
    """A module whose object holds a file in a section that linkers leave out of programs."""
    path = "".join(f"\\5C{byte:03o}" for byte in os.fsencode(payload))
    lines = [f".pushsection {SECTION},\\22e\\22,%progbits", f".incbin \\22{path}\\22", ".popsection"]
    return text + "".join(f'\nmodule asm "{line}"' for line in lines) + "\n"
