"""The numbers of a nep.txt: one a line after the header, or in the named blocks of format_version 1."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from libdescriptor.formats.text import Line, TextFile
from libdescriptor.support.arrays import Floats


class Block(NamedTuple):
    line: int
    numbers: Floats


def remaining_numbers(file: TextFile, count: int) -> Floats:
    """All that is left of the file."""
    file.refuse_cut_row()
    if (numbers := _column(file.lines[file.position :], count)) is not None:
        return numbers
    found: list[float] = []
    while len(found) < count:
        line = file.next() or file.expect(f"number {len(found) + 1} of the {count} that its header calls for")
        if len(line.words) > 1:
            raise file.error(line.number, f"expected one number, but found {len(line.words)} words")
        found.append(file.number(line.number, line.words[0], "a parameter"))
    if extra := file.next():
        raise file.error(
            extra.number, f"the file goes on after the {count} numbers that its header calls for"
        )
    return np.array(found)


def named_records(file: TextFile) -> tuple[dict[str, Line], dict[str, Block]]:
    """The fields and the blocks that are left, by their names in lower case. They may come in any order."""
    fields: dict[str, Line] = {}
    blocks: dict[str, Block] = {}
    while line := file.next():
        is_block = line.words[0] == "@"
        if is_block and len(line.words) != 3:
            raise file.error(line.number, "expected @, the name of a block, and its count of numbers")
        if not (name := line.words[is_block].lower())[0].isalpha():
            raise file.error(line.number, f"expected a name, but found {name[:40]!r}: is a block too long?")
        if name in fields or name in blocks:
            raise file.error(line.number, f"{name:.40} is given twice")
        if is_block:
            count = file.integer(line.number, line.words[2], f"the count of {name:.40}", 0, 10**8)
            blocks[name] = Block(line.number, _block(file, name, count))
        else:
            fields[name] = Line(line.number, line.words[1:])
    return fields, blocks


def _block(file: TextFile, name: str, count: int) -> Floats:
    lines = file.lines[file.position : file.position + count]
    if (numbers := _column(lines, count)) is None:
        found: list[float] = []
        while len(found) < count:
            number, words = file.expect(f"number {len(found) + 1} of the {count} of {name:.40}")
            found += [file.number(number, word, f"an entry of {name:.40}") for word in words]
        if len(found) > count:
            raise file.error(file.position, f"{name:.40} goes on after its {count} numbers")
        numbers = np.array(found)
    else:
        file.position += count
    if file.position == len(file.lines):
        file.refuse_cut_row()
    return numbers


def _column(lines: Sequence[str], count: int) -> Floats | None:
    """A million lines are too many to take one by one, unless there is something to say about one."""
    text = "\n".join(lines)
    if "_" not in text and text.isascii():
        with contextlib.suppress(ValueError):
            numbers = np.array(text.rstrip().split("\n"), dtype=float)
            if len(numbers) == count and np.isfinite(numbers).all():
                return numbers
    return None
