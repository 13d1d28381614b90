"""Writing a potential as LAMMPS commands, with its files beside them."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from libdescriptor.errors import InputError
from libdescriptor.formats.text import StrPath, TextFile
from libdescriptor.support.output import checked_path, replacing, writing

_HEADER = "# UNITS: metal SPECIES:"


class Listing(NamedTuple):
    """One pair style, by element."""

    style: str
    arguments: Sequence[Any]
    rows: Mapping[tuple[str, str], Sequence[Any]]  # The coefficients of the pairs that it acts between.
    scale: float = 1.0
    shift: bool = False
    line: Sequence[str] | None = None  # What follows `pair_coeff * *`, if that is its one pair_coeff.
    files: Mapping[str, str | Callable[[Path], None]] = {}  # A text, or what writes there and beside.
    charges: Mapping[str, float] = {}
    accuracy: float | None = None  # Of a kspace style.


def write_script(path: StrPath, types: Sequence[str], parts: Sequence[Callable[[str], Listing]]) -> None:
    """Each part is given a stem for its files' names. Those with one `line` come in the order of theirs."""
    target = checked_path(path)
    stem = re.sub(r"[^A-Za-z0-9_.+-]", "_", target.name)
    listings = [part(f"{stem}.{position}") for position, part in enumerate(parts)]
    text = "".join(f"{' '.join(map(str, words))}\n" for words in _commands(types, listings))
    # Nothing is replaced until every file is ready.
    with contextlib.ExitStack() as files, writing(path), tempfile.TemporaryDirectory() as folder:
        files.enter_context(replacing(target)).write(text.encode())
        for name, content in (item for listing in listings for item in listing.files.items()):
            if isinstance(content, str):
                Path(folder, name).write_text(content)
            else:
                content(Path(folder, name))
        for made in filter(os.path.isfile, sorted(Path(folder).rglob("*"))):
            (beside := target.parent / made.relative_to(folder)).parent.mkdir(exist_ok=True)
            files.enter_context(replacing(beside)).write(made.read_bytes())


def written_species(file: TextFile) -> list[str] | None:
    """The element of each atom type, in a script that we wrote."""
    return file.lines[0].removeprefix(_HEADER).split() if file.lines[0].startswith(_HEADER) else None


def _commands(types: Sequence[str], listings: Sequence[Listing]) -> Iterator[Sequence[Any]]:
    pairs = {
        (i, j): (a, b) for (i, a), (j, b) in itertools.combinations_with_replacement(enumerate(types, 1), 2)
    }
    # Gaps get a style of their own. LAMMPS may overlook a bare `none` between two types of one style.
    gaps = {pair: () for pair in pairs.values() if not any(pair in x.rows for x in listings)}
    listings = [x for x in (*listings, Listing("zero", [1.0], gaps)) if x.rows]
    scaled = any(x.scale != 1 for x in listings)
    hybrid = scaled or len(listings) > 1
    yield _HEADER, *types
    styles = (word for x in listings for word in (*[x.scale] * scaled, x.style, *x.arguments))
    yield "pair_style", *["hybrid/scaled" if scaled else "hybrid/overlay"] * hybrid, *styles

    def name(listing: Listing) -> list[Any]:
        twins = [id(x) for x in listings if x.style == listing.style]
        return [listing.style, *[twins.index(id(listing)) + 1] * (len(twins) > 1)] * hybrid

    for x in listings:
        if x.line is not None:
            yield "pair_coeff * *", *name(x), *x.line
            known = {a for a, _ in x.rows}
            left_out = [pair for pair, (a, b) in pairs.items() if {a, b} <= known and (a, b) not in x.rows]
            yield from (("pair_coeff", *pair, "none") for pair in left_out)
    for pair, symbols in pairs.items():
        acting = [x for x in listings if symbols in x.rows and x.line is None]
        yield from (("pair_coeff", *pair, *name(x), *x.rows[symbols]) for x in acting)
    yield from (("pair_modify", *["pair"] * hybrid, *name(x), "shift yes") for x in listings if x.shift)
    charged = [x.charges for x in listings if x.style.startswith("coul/")]
    if any(charges != charged[0] for charges in charged):
        raise InputError("the parts have different charges, but in LAMMPS an atom has only one")
    for charges in charged[:1]:
        yield from (("set type", i, "charge", charges[x]) for i, x in enumerate(types, 1) if x in charges)
    yield from (("kspace_style pppm", x.accuracy) for x in listings if x.accuracy)
