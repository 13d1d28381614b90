"""Which kind of potential a file holds: by its content, and by its name where kinds share a layout."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

from libdescriptor.errors import FileFormatError
from libdescriptor.formats import ace, data_file, eam, meam, mtp, n2p2, nep, script, snap, triplets
from libdescriptor.formats.text import Stated, style_by_ending
from libdescriptor.formats.triplet_styles import LOOKALIKES, STYLES
from libdescriptor.support.text import read_text

_HEAD = 200  # Lines. A script may take longer to come to its point, and is searched whole.
_BY_CONTENT: dict[str, Callable[[Sequence[str]], bool]] = {
    "nep": nep.recognises,
    "mtp": mtp.recognises,
    "ace": ace.recognises,
    "n2p2": n2p2.recognises,
    "snap": snap.recognises,
}
_ENDINGS = {".ace": "ace", ".yace": "ace", ".mtp": "mtp", ".nn": "n2p2", ".lmp": "script"}
# Families that we don't have, by a word of their files' names.
_OTHERS = {
    **{word: word for word in ("agni", "airebo", "bop", "comb", "comb3", "drip", "eim", "lcbop", "mgpt")},
    **{word: word for word in ("mliap", "rann", "smtbq")},
    **dict.fromkeys(("reax", "reaxff"), "reaxff (ReaxFF)"),
    **dict.fromkeys(("pb", "pt", "pth"), "deepmd, or another that needs PyTorch or TensorFlow"),
    "ilp": "ilp/graphene/hbn",
    "kc": "kolmogorov/crespi",
    "lebedeva": "lebedeva/z",
    "rebo": "rebo (REBO)",
    "streitz": "coul/streitz",
}
_OTHERS_BY_CONTENT = {
    r"(?i)number of general param": "reaxff (ReaxFF)",
    r"\brcmin_CC\b": "airebo or rebo (REBO)",
    r"<GAP_params\b": "quip (GAP)",
}


def style_of(path: Path, known: Sequence[str]) -> str:
    """One of the styles that are `known`. A reader may yet refuse the file, as a variant that we lack."""
    if path.is_dir():
        return "n2p2"
    if path.suffix.lower() == ".npz":
        return "neural"
    if path.is_file() and zipfile.is_zipfile(path):
        _refuse_by_name(path)
        return "neural"
    try:
        lines = read_text(path, mtp.SELECTION).split("\n")
    except FileFormatError:
        _refuse_by_name(path)
        raise
    head, ending = lines[:_HEAD], _ending(path)
    for style, recognises in _BY_CONTENT.items():
        if recognises(head):
            return style
    if data_file.recognises(head):
        raise FileFormatError(
            f"{path} is a LAMMPS data file, which holds atoms: load the input that reads it"
        )
    is_eam, is_meam, is_triplets = (module.recognises(head) for module in (eam, meam, triplets))
    if not (is_eam or is_meam or is_triplets) and script.recognises(lines):
        return "script"
    if ending is not None and ending not in known:
        raise _unsupported(path, ending)
    if is_eam and not ending and _ends_with_polynomial(lines):
        raise _unsupported(path, "eam/cd")
    if is_eam:
        return eam.style_of(path if ending is None or ending.startswith(("eam", "adp")) else Stated(path))
    if is_meam:
        return "meam"
    for pattern, style in _OTHERS_BY_CONTENT.items():
        if re.search(pattern, "\n".join(head)):
            raise _unsupported(path, style)
    if ending is None:
        _refuse_by_name(path)
    if is_triplets:
        return _triplet_style(path, head, ending)
    if named := ending or _ENDINGS.get(path.suffix.lower()):
        return named  # Its reader will name the line at fault.
    what = "is not a potential that we recognise" if any(map(str.strip, lines)) else "is empty"
    raise FileFormatError(f"{path} {what}. If it is one of these, say which with style=: {', '.join(known)}")


def _ending(path: Path) -> str | None:
    """Downloads and backups add endings, as in Si.tersoff.txt."""
    words = path.name.split(".")
    names = (".".join(words[:count]) for count in range(len(words), 1, -1))
    return next(filter(None, map(style_by_ending, names)), None)


def _ends_with_polynomial(lines: Sequence[str]) -> bool:
    """An eam/cd file is an eam/alloy one, and then a line with a degree and its coefficients."""
    degree, *coefficients = next(filter(None, map(str.split, reversed(lines))))
    return len(coefficients) > 1 and degree == str(len(coefficients) - 1)


def _triplet_style(path: Path, head: Sequence[str], ending: str | None) -> str:
    fitting, size = triplets.fitting_styles(head), triplets.entry_size(head)
    alike = [name for name, style in STYLES.items() if len(style.columns) == size]
    foreign = [LOOKALIKES[name] for name in alike if name in LOOKALIKES]
    if ending in (fitting or alike):
        return str(ending)
    if ending is not None and ending.startswith("tersoff"):  # People give the family's ending to all of it.
        fitting, foreign = [name for name in fitting if name.startswith("tersoff")] or fitting, []
    if len(found := fitting or alike) == 1 and not foreign:
        return found[0]
    raise FileFormatError(
        f"{path} has {size + 3} words an entry, as the files of {', '.join(alike + foreign)} do, and "
        f"its name doesn't tell which it is: say so with style=, as in style={found[0]!r}"
    )


def _refuse_by_name(path: Path) -> None:
    for word in reversed(re.split(r"[._-]", path.name.lower())[1:]):
        if word in _OTHERS and (len(word) > 2 or path.suffix.lower().startswith(f".{word}")):
            raise _unsupported(path, _OTHERS[word])


def _unsupported(path: Path, style: str) -> FileFormatError:
    if style == "table":
        _refuse_by_name(path)
        return FileFormatError(
            f"{path} is a table, which names no elements: load the script that uses it, or call from_lammps"
        )
    return FileFormatError(f"{path} is a file for pair style {style}, which is not supported")
