"""The structures in a file, one at a time, with errors that name the frame."""

from __future__ import annotations

import contextlib
import io
import itertools
import os
import traceback
from collections.abc import Generator, Iterator
from typing import Any

import ase.io
from ase import Atoms
from ase.data import chemical_symbols
from ase.io.formats import filetype, get_ioformat, open_with_compression

from libdescriptor.errors import FileFormatError, InputError
from libdescriptor.formats import comment_line as _comment_line
from libdescriptor.support.output import checked_path
from libdescriptor.support.text import text_stream


def read_frames(path: str | os.PathLike[str], format: str | None = None) -> Iterator[Atoms]:
    """Every structure in any file that ASE reads. Frames count from 0, as in ASE."""
    name = str(checked_path(path).absolute())  # ASE takes some relative names for a database's address.
    if not os.path.exists(name):
        raise InputError(f"cannot read '{path}': there is no such file")
    if not (os.path.isfile(name) or os.path.isdir(name)):
        raise InputError(f"cannot read '{path}': it is not a regular file")
    if os.path.getsize(name) == 0:
        raise FileFormatError(f"{path} is empty")
    try:
        format = get_ioformat(format or filetype(name)).name
    except OSError as error:
        raise InputError(f"cannot read '{path}': {error.strerror or error}") from None
    except EOFError:
        raise FileFormatError(f"{path}: this compressed file is cut short") from None
    except Exception as error:
        raise FileFormatError(
            f"{path}: ASE doesn't know this format ({error}): name it with --format"
        ) from None

    if format in ("xyz", "extxyz"):
        hook = {"properties_parser": _comment_line.parse} if format == "extxyz" else {}
        texts = map(io.StringIO, _xyz_texts(name))
        frames = (ase.io.read(text, format=format, parallel=False, **hook) for text in texts)
    elif format in ("db", "json"):
        frames = _rows(name, format)
    else:
        frames = ase.io.iread(name, ":", format, parallel=False, do_not_split_by_at_sign=True)
    with contextlib.closing(frames):
        for number in itertools.count():
            try:
                atoms = next(frames, None)
            except Exception as error:  # ASE's readers fail with whatever their parsing happens to raise.
                raise FileFormatError(f"{path}, frame {number} (counting from 0): {_cause(error)}") from error
            if atoms is None:
                break
            if (
                unknown := atoms.numbers[(atoms.numbers < 0) | (atoms.numbers >= len(chemical_symbols))]
            ).size:
                raise FileFormatError(
                    f"{path}, frame {number} (counting from 0): no element has the number {unknown[0]}"
                )
            yield atoms
    if number == 0:
        raise FileFormatError(
            f"{path} holds no structure in the format '{format}': name another with --format"
        )


def labels(atoms: Atoms) -> dict[str, Any]:
    """All that a file says of a structure, by name. A name that comes again gets its place as a prefix."""
    nested = {
        key: value for key in (_comment_line.LABELS, "data") if isinstance(value := atoms.info.get(key), dict)
    }
    places = {
        "results": getattr(atoms.calc, "results", {}),
        "info": {key: value for key, value in atoms.info.items() if key not in nested},
        **nested,
        "arrays": atoms.arrays,
    }
    found: dict[str, Any] = {}
    for place, values in places.items():
        for name, value in values.items():
            found[f"{place}.{name}" if name in found else str(name)] = value
    return found


def _rows(name: str, format: str) -> Generator[Atoms]:
    """ASE's reader of a database leaves out each row's key-value pairs and data."""
    import ase.db

    with open_with_compression(name, "rb") as raw:
        source = io.TextIOWrapper(raw, "utf-8-sig") if format == "json" else name
        for row in ase.db.connect(source, type=format, serial=True).select():
            yield row.toatoms(add_additional_information=True)


def _cause(error: Exception) -> str:
    if (
        isinstance(error, KeyError)
        and traceback.extract_tb(error.__traceback__)[-1].name == "symbols2numbers"
    ):
        return f"{error!s:.40} is not a chemical symbol"
    return f"{error!s:.300}" if isinstance(error, InputError) else f"{type(error).__name__}: {error!s:.300}"


def _xyz_texts(name: str) -> Iterator[str]:
    """The text of each frame, for ASE to parse.

    Given the whole file, ASE would index all of it first, so that a bad frame had no number, and it
    would drop in silence whatever follows a blank line.
    """
    with open_with_compression(name, "rb") as raw:
        lines = enumerate(text_stream(raw), 1)
        frame: list[str] = []
        for number, line in lines:
            word = line.lstrip("\ufeff").strip()  # Files joined with cat keep their byte-order marks.
            if frame and word.startswith("VEC"):
                frame.append(line)
            elif word not in ("", "\x1a"):
                if frame:
                    yield "".join(frame)
                if not (word.isascii() and word.isdigit() and len(word) < 12):
                    raise InputError(f"line {number} should give the number of atoms, but is {word[:40]!r}")
                frame = [word + "\n", *(text for _, text in itertools.islice(lines, int(word) + 1))]
                if len(frame) < int(word) + 2:
                    raise InputError(f"line {number} promises {word} atoms, but the file ends before them")
        if frame:
            yield "".join(frame)
