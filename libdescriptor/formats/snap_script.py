"""`.snap` files: the LAMMPS commands that name a SNAP model's data files and add its ZBL overlay."""

from __future__ import annotations

import itertools

import numpy as np

from libdescriptor.errors import InputError
from libdescriptor.formats.commands import Command, Interpreter
from libdescriptor.formats.elements import Elements
from libdescriptor.formats.snap import MAX_ELEMENTS, Model, read_snap
from libdescriptor.formats.text import StrPath, TextFile

_ACCELERATORS = ("gpu", "intel", "kk", "kk/device", "kk/host", "omp", "opt")
_IDLE_SETTINGS = {
    "mix",
    "shift",
    "table",
    "tabinner",
    "tail",
}  # Of pair_modify: snap and zbl have no use for them.


def read_script(path: StrPath, elements: Elements) -> Model:
    file = TextFile(path, "snap")
    if file.path.suffix in (".snapcoeff", ".snapparam"):
        raise InputError(f"{file.path} is half of a model: give SNAP(coefficient file, parameter file)")
    file.energy_unit()
    styles: dict[str, Command] = {}
    coefficients: dict[str, list[Command]] = {}
    hybrid = False
    for command in Interpreter().commands(file):
        name, *words = command.words
        if name == "pair_style":
            hybrid, styles = _styles(command)
            coefficients = {style: [] for style in styles}
        elif name == "pair_coeff":
            style = _plain("".join(words[2:3])) if hybrid else "snap"
            if style not in styles:
                raise command.error(f"this pair_coeff is for {style[:40]!r}, which no pair_style has set up")
            coefficients[style].append(command._replace(words=words[:2] + words[2 + hybrid :]))
        elif command.words != ["units", "metal"] and not (
            name == "pair_modify" and _IDLE_SETTINGS.issuperset(words[::2])
        ):
            raise command.error(f"the command {' '.join(command.words)[:40]!r} is not supported")
    if not coefficients.get("snap"):
        raise file.error(len(file.lines), "the file ends with no pair_coeff for snap")
    snap = coefficients["snap"][-1]
    if snap.words[:2] != ["*", "*"] or len(snap.words) < 5:
        raise snap.error("expected * *, a coefficient file, a parameter file and the elements")

    parameter_file, *types = _without_element_list(snap.words[3:])
    labels = [label for label in dict.fromkeys(types) if label != "NULL"]
    if not labels:
        raise snap.error("no atom type has an element")
    try:
        model = read_snap(snap.find(snap.words[2]), snap.find(parameter_file), elements, labels)
    except InputError as error:
        raise snap.error(str(error)) from None
    if "zbl" in styles:
        model.values.update(_zbl(styles["zbl"], coefficients["zbl"], types, list(model.labels.values())))
    return model


def _without_element_list(words: list[str]) -> list[str]:
    """LAMMPS once took a list of elements before the parameter file, which the types chose from."""
    for n in range(1, min(len(words), MAX_ELEMENTS + 1)):
        types = set(words[n + 1 :]) - {"NULL"}
        if types and types <= set(words[:n]) and words[n] not in words[:n]:
            return words[n:]
    return words


def _plain(style: str) -> str:
    """An accelerated style computes what the plain one does."""
    return next((style.removesuffix(f"/{x}") for x in _ACCELERATORS if style.endswith(f"/{x}")), style)


def _styles(command: Command) -> tuple[bool, dict[str, Command]]:
    """Whether a pair_style command is a hybrid, and each of its styles with its arguments."""
    words = list(map(_plain, command.words[1:]))
    # With more styles than one, a plain hybrid's pair_coeff would replace, not add.
    hybrid = words[:1] == ["hybrid/overlay"] or words == ["hybrid", "snap"]
    styles: dict[str, Command] = {}
    for word in words[hybrid:]:
        if styles and (not word[:1].isalpha() or word in ("nocoeff", "full")):
            next(reversed(styles.values())).words.append(word)
        elif word in ("snap", "zbl", "zero") and word not in styles:
            styles[word] = command._replace(words=[])
        else:
            raise command.error(
                f"pair style {word[:40]!r} is not supported: only snap, or hybrid/overlay of snap and zbl"
            )
    if "snap" not in styles or styles["snap"].words:
        raise command.error("expected pair_style snap, or hybrid/overlay of snap and zbl")
    return hybrid, styles


def _zbl(style: Command, lines: list[Command], types: list[str], labels: list[str]) -> dict[str, object]:
    if len(style.words) != 2:
        raise style.error("zbl takes an inner and an outer radius")
    inner, outer = (style.file.positive(style.line, word, "a radius of zbl") for word in style.words)
    if inner > outer:
        raise style.error("the inner radius of zbl must not exceed the outer one")
    if not lines:
        raise style.error("no pair_coeff gives the charges for zbl")
    by_types: dict[tuple[int, ...], tuple[float, float]] = {}
    for file, number, words in lines:
        if len(words) != 4:
            raise file.error(number, "expected two atom types, zbl and two nuclear charges")
        Z_i, Z_j = (file.number(number, word, "a nuclear charge") for word in words[2:])
        if min(Z_i, Z_j) < 0:
            raise file.error(number, "a nuclear charge must not be negative")
        ranges = [_type_range(file, number, word, len(types)) for word in words[:2]]
        for i, j in itertools.product(*ranges):
            # LAMMPS puts two plain types in order, and takes only the upper triangle of ranges.
            if i <= j or "*" not in words[0] + words[1]:
                if i == j and Z_i != Z_j:
                    raise file.error(number, f"two atoms of type {i + 1} can't have different charges")
                by_types[i, j], by_types[j, i] = (Z_i, Z_j), (Z_j, Z_i)
    # A pair that no line names has no overlay.
    charges = np.zeros((len(labels), len(labels), 2))
    for (a, first), (b, second) in itertools.product(enumerate(labels), repeat=2):
        pairs = itertools.product(
            *([i for i, name in enumerate(types) if name == x] for x in (first, second))
        )
        found = [by_types.get(pair, (0.0, 0.0)) for pair in pairs]
        if len({tuple(sorted(pair)) for pair in found}) > 1:
            raise lines[-1].error(f"atom types of the pair {first} {second} have different charges")
        charges[a, b] = found[0]
    return {"zbl.inner": inner, "zbl.outer": outer, "zbl.Z_i": charges[..., 0], "zbl.Z_j": charges[..., 1]}


def _type_range(file: TextFile, number: int, word: str, count: int) -> range:
    """The indices from 0 of `2`, `*`, `2*`, `*2` or `1*2`."""
    low, star, high = word.partition("*")
    ends = (low or "1", high or str(count)) if star else (low, low)
    first, last = (file.integer(number, end, "an atom type", 1, count) for end in ends)
    return range(first - 1, last)
