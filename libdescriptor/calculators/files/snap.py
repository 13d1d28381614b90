"""SNAP's two data files: the coefficients, and the parameters of the bispectrum."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from libdescriptor._parameters import unknown_name
from libdescriptor.calculators.elements import Elements, choose_labels
from libdescriptor.calculators.files.text import Line, StrPath, TextFile
from libdescriptor.descriptors.bispectrum_tables import MAX_COMPONENTS, MAX_TWOJMAX, component_indices
from libdescriptor.errors import InputError

MAX_ELEMENTS = 118

_FLAGS = {"switchflag": True, "bzeroflag": True} | dict.fromkeys(
    ("quadraticflag", "chemflag", "bnormflag", "wselfallflag", "switchinnerflag"), False
)
_NUMBERS = {"rcutfac": None, "rfac0": 0.99363, "rmin0": 0.0}
_PER_ELEMENT = ("sinner", "dinner")
_KEYS = ("twojmax", *_NUMBERS, *_FLAGS, *_PER_ELEMENT, "diagonalstyle", "chunksize", "parallelthresh")


class Model(NamedTuple):
    labels: dict[str, str]  # By chemical symbol, in the order of the arrays.
    values: dict[str, Any]  # In the kernel's order.
    settings: dict[str, Any]  # twojmax and the flags.


def read_snap(
    coefficient_path: StrPath, parameter_path: StrPath, elements: Elements, used: Sequence[str] | None = None
) -> Model:
    """`used` limits the choice of elements to these labels, as a script does."""
    coefficients, parameters = TextFile(coefficient_path, "snap"), TextFile(parameter_path, "snap")
    for file in (coefficients, parameters):
        file.energy_unit()
    header = coefficients.expect("the numbers of elements and of coefficients")
    if len(header.words) != 2 or header.words[0] in _KEYS:
        raise coefficients.error(
            header.number, "a coefficient file starts with the numbers of elements and of coefficients"
        )
    count = coefficients.integer(header.number, header.words[0], "the number of elements", 1, MAX_ELEMENTS)
    size = coefficients.integer(header.number, header.words[1], "the number of coefficients", 1, 10**9)

    lines = _keyed_lines(parameters, count)
    settings, values = _parameters(parameters, lines)
    linear = len(component_indices(settings["twojmax"])) * (count**3 if settings["chemflag"] else 1)
    expected = 1 + linear + (linear * (linear + 1) // 2 if settings["quadraticflag"] else 0)
    if size != expected:
        shape = ", ".join(f"{key} {int(settings[key])}" for key in ("twojmax", "quadraticflag", "chemflag"))
        raise coefficients.error(
            header.number,
            f"there are {size} coefficients an element, but {parameters.path} ({shape}) needs {expected}",
        )
    if linear > MAX_COMPONENTS:
        raise coefficients.error(header.number, f"{linear} components are over the limit of {MAX_COMPONENTS}")

    blocks = _blocks(coefficients, count, size)
    labels = list(blocks)
    if absent := [label for label in used or () if label not in labels]:
        raise InputError(f"{coefficients.path} has no {absent[0]!r}. Its labels are: {', '.join(labels)}")
    chosen = choose_labels([x for x in labels if used is None or x in used], elements, coefficients.path)
    if settings["chemflag"]:
        # The coefficients are indexed by channel, and channels by the file's order.
        chosen = dict(sorted(chosen.items(), key=lambda item: labels.index(item[1])))
        if list(chosen.values()) != labels:
            raise InputError(
                f"{coefficients.path}: a model with chemflag needs each of {', '.join(labels)} once"
            )
    rows = np.array([blocks[label] for label in chosen.values()])
    inner = {
        key: values.pop(key)[[labels.index(x) for x in chosen.values()]]
        for key in _PER_ELEMENT
        if key in values
    }
    values |= {"radii": rows[:, 0], "weights": rows[:, 1], "beta": rows[:, 2 : 3 + linear]}
    if settings["quadraticflag"]:
        values["alpha"] = rows[:, 3 + linear :]
    values |= inner
    if fault := snap_fault(values):
        raise parameters.error(lines.get(fault[0], lines["rcutfac"]).number, fault[1])
    return Model(chosen, values, settings)


def snap_fault(values: Mapping[str, Any]) -> tuple[str, str] | None:
    """The name of the first value for which the formulas make no sense, and why."""
    for name in ("rcutfac", "radii", "dinner", "zbl.inner"):
        if name in values and np.min(values[name]) <= 0:
            return name, f"{name} must be positive, but is {np.min(values[name]):g}"
    if values["rmin0"] >= (shortest := 2 * values["rcutfac"] * np.min(values["radii"])):
        return "rmin0", f"rmin0 must be below the shortest cutoff, {shortest:g}, but is {values['rmin0']:g}"
    if "zbl.inner" in values and values["zbl.inner"] >= values["zbl.outer"]:
        return "zbl.inner", "zbl.inner must be below zbl.outer"
    return None


def _keyed_lines(file: TextFile, elements: int) -> dict[str, Line]:
    lines = {}
    while line := file.next():
        key, *words = line.words
        if key not in _KEYS:
            raise file.error(line.number, str(unknown_name(key[:40], _KEYS, "keyword")))
        if len(words) != (needed := elements if key in _PER_ELEMENT else 1):
            raise file.error(line.number, f"{key} takes {needed} value{'s' * (needed > 1)}, not {len(words)}")
        lines[key] = Line(line.number, words)
    return lines


def _parameters(file: TextFile, lines: dict[str, Line]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings that shape the kernel, and the numbers that don't."""

    def integer(key: str, least: int, most: int) -> int:
        return file.integer(lines[key].number, lines[key].words[0], key, least, most)

    def numbers(key: str) -> list[float]:
        return [file.number(lines[key].number, word, key) for word in lines[key].words]

    settings: dict[str, Any] = {
        key: bool(integer(key, 0, 1)) if key in lines else _FLAGS[key] for key in _FLAGS
    }
    inner = _PER_ELEMENT if settings["switchinnerflag"] else ()
    for key in ("rcutfac", "twojmax", *inner):
        if key not in lines:
            raise file.error(len(file.lines), f"the file ends without {key}")
    for key in _PER_ELEMENT:
        if key in lines and not inner:
            raise file.error(lines[key].number, f"{key} needs switchinnerflag 1")
    if "diagonalstyle" in lines and numbers("diagonalstyle") != [3]:
        raise file.error(lines["diagonalstyle"].number, "only diagonalstyle 3 is supported")
    settings["twojmax"] = integer("twojmax", 0, MAX_TWOJMAX)
    values = {key: numbers(key)[0] if key in lines else _NUMBERS[key] for key in _NUMBERS}
    return settings, values | {key: np.array(numbers(key)) for key in inner}


def _blocks(file: TextFile, count: int, size: int) -> dict[str, list[float]]:
    """By label: the radius, the weight and the coefficients."""
    blocks: dict[str, list[float]] = {}
    for index in range(count):
        number, words = file.expect(f"element {index + 1} of {count}")
        if len(words) != 3:
            hint = f". Are there more than {size} coefficients before it?" if blocks else ""
            raise file.error(number, f"expected an element, its radius and its weight{hint}")
        label = words[0]
        if label in blocks:
            raise file.error(number, f"{label} is given twice")
        block = [file.positive(number, words[1], "the radius"), file.number(number, words[2], "the weight")]
        for k in range(size):
            what = f"coefficient {k + 1} of {size} for {label}"
            number, words = file.expect(what)
            if len(words) != 1:
                raise file.error(number, f"expected {what} alone on its line, but found {len(words)} words")
            block.append(file.number(number, words[0], what))
        blocks[label] = block
    if line := file.next():
        raise file.error(line.number, f"the file goes on after its {count} × {size} coefficients")
    return blocks
