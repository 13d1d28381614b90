"""The comment line of extended XYZ, from the spellings that programs write to the one that ASE knows.

ASE takes a structural key that is spelt in any other way for a remark, and the crystal for a molecule.
"""

from __future__ import annotations

import re
from typing import Any

import numpy as np
from ase.io.extxyz import key_val_str_to_dict

from libdescriptor.errors import InputError

# Where the other keys go, out of reach of ASE's checks. A database's row has its own under this name too.
LABELS = "key_value_pairs"

# ASE's name for each structural key, and then its others.
_KEYS = {
    "Lattice": "lattice|lattice_?vectors|(?:unit_?)?cell|cell_?vectors|box",
    "pbc": "pbc",
    "Properties": "properties",
}
# Likewise for columns, each with its type and width.
_COLUMNS = {
    "species:S:1": "species|symbols?|elements?|types?|atoms?",
    "Z:I:1": "z|(?:atomic_)?numbers?",
    "pos:R:3": "pos|positions?|coords?|coordinates|xyz",
}
_FLAGS = dict.fromkeys("t true 1 y yes p".split(), True) | dict.fromkeys("f false 0 n no s m".split(), False)

_DISGUISE = "\u2060"
_NUMBER = r"[-+]?\.?\d[-+.\deE]*"
_ITEM = rf"(?:{_NUMBER}|\.?(?:t|f|true|false)\.?)"
_EMPTY_VALUE = re.compile(r"""(?<!\S)[\w-]+=(?:""|'')?\s+(?=[\w-]+=)""")
_BARE_LIST = re.compile(rf"=\s*({_ITEM}(?:[\s,]+{_ITEM}){{2,}})(?!\S|\s*=)", re.IGNORECASE)
_NESTED_LIST = re.compile(r"=\s*\[\s*\[([-+.\deE,\s\[\]]*)\]\s*\]")
_CELL_IN_WORDS = re.compile(rf"\b(?:{_KEYS['Lattice']})(?:\(\w+\))?[^\w.+-]+(?:{_NUMBER}[\s,;]+){{2}}", re.I)


def parse(line: str) -> dict[str, Any]:
    """A `properties_parser` for ASE's reader."""
    pairs = _pairs(line)
    info: dict[str, Any] = {LABELS: pairs}
    if cells := [
        cell for key in _spellings("Lattice", pairs) if (cell := _cell(key, pairs[key])) is not None
    ]:
        info["Lattice"] = cells[0].T
    for name, convert in (("pbc", _flags), ("Properties", _columns)):
        # A word of a remark arrives as a key too, with the value True.
        if keys := [key for key in _spellings(name, pairs) if re.search(rf"""{key}["']?\s*=""", line)]:
            info[name] = convert(pairs.pop(keys[0]))
        elif cells and re.search(rf"\b{name}\s*[=:]", line, re.IGNORECASE):
            raise InputError(f"cannot read {name} on the comment line: check for an '=', and for open quotes")
    if not cells and np.any(info.get("pbc", True)) and (found := _CELL_IN_WORDS.search(line)):
        raise InputError(
            f'cannot read the cell from {line[found.start() :][:50]!r}: write Lattice="..." with nine '
            "numbers, and close any quotes before it. For a molecule, add pbc=F"
        )
    return info


def is_structural(key: str, value: Any) -> bool:
    """Whether one of the labels would be read as the cell or the columns, if it were written again."""
    if key == "Lattice" or key.lower() in ("pbc", "properties"):
        return True
    return bool(_spellings("Lattice", {key: value})) and _cell(key, value) is not None


def _pairs(line: str) -> dict[str, Any]:
    line = _EMPTY_VALUE.sub("", line)  # ASE writes these, and then reads the next pair as their value.
    line = _NESTED_LIST.sub(lambda found: "=[" + re.sub(r"[\[\]]", " ", found[1]) + "]", line)
    line = _BARE_LIST.sub(r"=[\1]", line)
    # ASE insists on nine numbers under these names, so it must not recognise them.
    line = re.sub(r"\b(Lattice|stress|virial)\b", rf"\1{_DISGUISE}", line.lstrip("= \t"))
    return {key.replace(_DISGUISE, ""): value for key, value in key_val_str_to_dict(line).items()}


def _spellings(name: str, pairs: dict[str, Any]) -> list[str]:
    """The keys that may stand for `name`, the likeliest first."""
    keys = [key for key in pairs if re.fullmatch(_KEYS[name], key, re.IGNORECASE)]
    return sorted(keys, key=lambda key: (key != name, key.lower() != name.lower()))


def _cell(key: str, value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.size == 9:
        return value.reshape(3, 3)
    if isinstance(value, np.ndarray) and value.size == 3 and key.lower() == "lattice":
        return np.diag(value)
    if key == "Lattice" and value is not True:
        raise InputError(f"Lattice must be nine numbers, not {value!s:.80}")
    return None


def _flags(value: Any) -> list[bool]:
    words = re.findall(r"true|false|yes|no|[^\s,.]", " ".join(map(str, np.ravel(value))).lower())
    if len(words) not in (1, 3) or not set(words) <= set(_FLAGS):
        raise InputError(f'pbc must be one flag or three, as in pbc="T T F", not {value!s:.40}')
    return [_FLAGS[word] for word in words] * (3 // len(words))


def _columns(value: Any) -> str:
    value = str(value).replace("species:R:1", "species:S:1")  # ASE's, for a frame with no atoms.
    fields = value.replace(_DISGUISE, "").replace(" ", "").rstrip(":").split(":")
    if len(fields) % 3:
        raise InputError(f"Properties must list name:type:width for each column, not {value!s:.80}")
    columns = []
    for name, kind, width in zip(*[iter(fields)] * 3, strict=True):
        # ASE would take a column of this name for the whole frame's.
        prefix = "per_atom_" if name in ("energy", "free_energy", "stress") else ""
        columns.append(f"{prefix}{name}:{kind.upper()}:{width}")
    for usual, others in _COLUMNS.items():
        spelt = [x for x in columns if re.fullmatch(f"(?:{others}){usual[-4:]}", x, re.IGNORECASE)]
        if spelt and usual not in columns and not (usual == "Z:I:1" and "species:S:1" in columns):
            columns[columns.index(spelt[0])] = usual
    if "pos:R:3" not in columns or not {"species:S:1", "Z:I:1"} & set(columns):
        raise InputError(f"Properties must have the columns species:S:1 and pos:R:3, but is {value!s:.80}")
    return ":".join(columns)
