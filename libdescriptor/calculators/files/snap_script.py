"""`.snap` files: the LAMMPS commands that name a SNAP model's data files and add its ZBL overlay."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator, Mapping

import numpy as np

from libdescriptor.calculators.elements import Elements
from libdescriptor.calculators.files.snap import Model, read_snap
from libdescriptor.calculators.files.text import Line, StrPath, TextFile, is_number
from libdescriptor.errors import InputError

MAX_COMMAND_LENGTH = 100_000

# Commands that can't change the energy.
_HARMLESS = {"echo", "log", "mass", "neigh_modify", "neighbor", "newton", "print"}
_WORD = re.compile(r""""([^"]*)"|'([^']*)'|#.*|([^\s#]+)""")
_VARIABLE = re.compile(r"\$(?:\{([^}]*)\}|(.?))")


def read_script(path: StrPath, elements: Elements) -> Model:
    file = TextFile(path, "snap")
    if file.path.suffix in (".snapcoeff", ".snapparam"):
        raise InputError(f"{file.path} is half of a model: give SNAP(coefficient file, parameter file)")
    file.energy_unit()
    styles: dict[str, Line] = {}
    overlay = False
    snap = None
    charges: list[Line] = []
    for number, (command, *words) in _commands(file):
        if command == "pair_style":
            overlay = words[:1] == ["hybrid/overlay"]
            styles, snap, charges = _styles(file, number, words[overlay:]), None, []
        elif command == "pair_coeff":
            style = "".join(words[2:3]) if overlay else "snap"
            if style not in styles:
                raise file.error(
                    number, f"this pair_coeff is for {style[:40]!r}, which no pair_style has set up"
                )
            line = Line(number, words[:2] + words[2 + overlay :])
            if style == "snap":
                snap = line
            else:
                charges.append(line)
        elif command not in _HARMLESS and [command, *words] != ["units", "metal"]:
            raise file.error(number, f"the command {' '.join([command, *words])[:40]!r} is not supported")
    if snap is None:
        raise file.error(len(file.lines), "the file ends with no pair_coeff for snap")
    if snap.words[:2] != ["*", "*"] or len(snap.words) < 5:
        raise file.error(snap.number, "expected * *, a coefficient file, a parameter file and the elements")

    types = snap.words[4:]
    labels = [label for label in dict.fromkeys(types) if label != "NULL"]
    if not labels:
        raise file.error(snap.number, "no atom type has an element")
    # A script names its data files as if LAMMPS ran in its folder.
    paths = [
        beside if os.path.exists(beside := file.path.parent / name) else name for name in snap.words[2:4]
    ]
    try:
        model = read_snap(paths[0], paths[1], elements, labels)
    except InputError as error:
        raise file.error(snap.number, str(error)) from None
    if "zbl" in styles:
        model.values.update(_zbl(file, styles["zbl"], charges, types, list(model.labels.values())))
    return model


def _commands(file: TextFile) -> Iterator[Line]:
    """The commands other than `variable`, with continued lines joined and variables substituted."""
    variables: dict[str, str] = {}
    pending, first = "", 0
    for number, text in enumerate([*file.lines, ""], 1):
        pending, first = pending + text.rstrip(), first or number
        if len(pending) > MAX_COMMAND_LENGTH:
            raise file.error(first, f"a command may have at most {MAX_COMMAND_LENGTH} characters")
        if pending.endswith("&"):
            pending = pending[:-1]
            continue
        words = [
            _substitute(file, first, word, variables) for word in map("".join, _WORD.findall(pending)) if word
        ]
        if words[:1] == ["variable"]:
            if len(words) < 4 or words[2] not in ("equal", "index", "string"):
                raise file.error(first, "only variables of style equal, index and string are supported")
            # An index variable keeps its first value.
            if words[2] != "index" or words[1] not in variables:
                variables[words[1]] = " ".join(words[3:]) if words[2] == "equal" else words[3]
        elif words:
            yield Line(first, words)
        pending, first = "", 0


def _substitute(file: TextFile, number: int, word: str, variables: Mapping[str, str]) -> str:
    length = len(word)

    def value(match: re.Match[str]) -> str:
        nonlocal length
        if (name := match[1] or match[2]) not in variables:
            raise file.error(number, f"{match[0][:40]} is not a variable that this file has defined")
        if (length := length + len(variables[name])) > MAX_COMMAND_LENGTH:
            raise file.error(number, f"a command may have at most {MAX_COMMAND_LENGTH} characters")
        return variables[name]

    return _VARIABLE.sub(value, word)


def _styles(file: TextFile, number: int, words: list[str]) -> dict[str, Line]:
    """Each style of a pair_style command, with its arguments."""
    styles: dict[str, Line] = {}
    for word in words:
        if styles and (is_number(word) or not word[:1].isalpha()):
            next(reversed(styles.values())).words.append(word)
        elif word in ("snap", "zbl") and word not in styles:
            styles[word] = Line(number, [])
        else:
            raise file.error(
                number,
                f"pair style {word[:40]!r} is not supported: only snap, or hybrid/overlay of snap and zbl",
            )
    if "snap" not in styles or styles["snap"].words:
        raise file.error(number, "expected pair_style snap, or hybrid/overlay of snap and zbl")
    return styles


def _zbl(
    file: TextFile, style: Line, lines: list[Line], types: list[str], labels: list[str]
) -> dict[str, object]:
    if len(style.words) != 2:
        raise file.error(style.number, "zbl takes an inner and an outer radius")
    inner, outer = (file.positive(style.number, word, "a radius of zbl") for word in style.words)
    if inner >= outer:
        raise file.error(style.number, "the inner radius of zbl must be below the outer one")
    if not lines:
        raise file.error(style.number, "no pair_coeff gives the charges for zbl")
    by_types: dict[tuple[int, ...], tuple[float, float]] = {}
    for number, words in lines:
        if len(words) != 4:
            raise file.error(number, "expected two atom types, zbl and two nuclear charges")
        Z_i, Z_j = (file.positive(number, word, "a nuclear charge") for word in words[2:])
        ranges = [_type_range(file, number, word, len(types)) for word in words[:2]]
        for i, j in itertools.product(*ranges):
            # LAMMPS puts two plain types in order, and takes only the upper triangle of ranges.
            if i <= j or "*" not in words[0] + words[1]:
                by_types[i, j], by_types[j, i] = (Z_i, Z_j), (Z_j, Z_i)
    # A pair that no line names has no overlay.
    charges = np.zeros((len(labels), len(labels), 2))
    for (a, first), (b, second) in itertools.product(enumerate(labels), repeat=2):
        pairs = itertools.product(
            *([i for i, name in enumerate(types) if name == x] for x in (first, second))
        )
        found = [by_types.get(pair, (0.0, 0.0)) for pair in pairs]
        if len({tuple(sorted(pair)) for pair in found}) > 1:
            raise file.error(
                lines[-1].number, f"atom types of the pair {first} {second} have different charges"
            )
        charges[a, b] = found[0]
    return {"zbl.inner": inner, "zbl.outer": outer, "zbl.Z_i": charges[..., 0], "zbl.Z_j": charges[..., 1]}


def _type_range(file: TextFile, number: int, word: str, count: int) -> range:
    """The indices from 0 of `2`, `*`, `2*`, `*2` or `1*2`."""
    low, star, high = word.partition("*")
    ends = (low or "1", high or str(count)) if star else (low, low)
    first, last = (file.integer(number, end, "an atom type", 1, count) for end in ends)
    return range(first - 1, last)
