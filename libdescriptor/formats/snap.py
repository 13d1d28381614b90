"""SNAP's two data files: the coefficients, and the parameters of the bispectrum."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from libdescriptor.errors import InputError
from libdescriptor.formats.elements import Elements, choose_labels
from libdescriptor.formats.snap_components import MAX_COMPONENTS, MAX_TWOJMAX, component_indices
from libdescriptor.formats.text import Line, StrPath, TextFile, is_number
from libdescriptor.support.parameters import unknown_name

MAX_ELEMENTS = 118

_FLAGS = {"switchflag": True, "bzeroflag": True} | dict.fromkeys(
    ("quadraticflag", "chemflag", "bnormflag", "wselfallflag", "switchinnerflag"), False
)
_NUMBERS = {"rcutfac": None, "rfac0": 0.99363, "rmin0": 0.0}
_PER_ELEMENT = ("sinner", "dinner")
_RETIRED = {"diagonalstyle": 3, "gamma": 1}  # With the value that LAMMPS has kept.
_KEYS = ("twojmax", *_NUMBERS, *_FLAGS, *_PER_ELEMENT, *_RETIRED, "chunksize", "parallelthresh")


class Model(NamedTuple):
    labels: dict[str, str]  # By chemical symbol, in the order of the arrays.
    values: dict[str, Any]  # In the kernel's order.
    settings: dict[str, Any]  # twojmax and the flags.


def read_snap(
    coefficient_path: StrPath, parameter_path: StrPath, elements: Elements, used: Sequence[str] | None = None
) -> Model:
    """`used` is a script's labels, in the order of its `pair_coeff`. It limits the choice of elements."""
    coefficients, parameters = TextFile(coefficient_path, "snap"), TextFile(parameter_path, "snap")
    for file in (coefficients, parameters):
        file.energy_unit()
        file.lines = [text.replace('"', " ").replace("'", " ") for text in file.lines]
    header = coefficients.expect("the numbers of elements and of coefficients")
    if len(header.words) != 2 or header.words[0] in _KEYS:
        raise coefficients.error(
            header.number, "a coefficient file starts with the numbers of elements and of coefficients"
        )
    count = coefficients.integer(header.number, header.words[0], "the number of elements", 1, MAX_ELEMENTS)
    size = coefficients.integer(header.number, header.words[1], "the number of coefficients", 1, 10**9)

    lines = _keyed_lines(parameters)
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
    labels = [block[0].words[0] for block in blocks]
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
    rows = np.array([_row(coefficients, blocks, label) for label in chosen.values()])
    inner = {}
    # LAMMPS gives these to the elements as `pair_coeff` names them, whatever the coefficient file's order.
    orders = (used, labels) if used else (labels, list(chosen.values()))
    for key in _PER_ELEMENT if settings["switchinnerflag"] else ():
        given = values.pop(key)
        if (order := next((order for order in orders if len(order) == len(given)), None)) is None:
            raise parameters.error(
                lines[key].number,
                f"{key} takes a value for each of {', '.join(orders[0])}, but has {len(given)}",
            )
        inner[key] = given[[order.index(label) for label in chosen.values()]]
    values |= {"radii": rows[:, 0], "weights": rows[:, 1], "beta": rows[:, 2 : 3 + linear]}
    if settings["quadraticflag"]:
        values["alpha"] = rows[:, 3 + linear :]
    values |= inner
    if fault := snap_fault(values):
        raise parameters.error(lines.get(fault[0], lines["rcutfac"]).number, fault[1])
    return Model(chosen, values, settings)


def recognises(lines: Sequence[str]) -> bool:
    """Whether these lines start a coefficient file or a parameter file."""
    rows = [words for text in lines if (words := text.partition("#")[0].split())]
    if [len(row) for row in rows[:3]] == [2, 3, 1]:
        return not is_number(rows[1][0]) and all(map(is_number, rows[0] + rows[1][1:] + rows[2]))
    return any(row[0] == "twojmax" for row in rows) and all(row[0] in _KEYS for row in rows)


def snap_texts(model: Model) -> tuple[str, str]:
    """The coefficient file and the parameter file, labelled by chemical symbol."""
    values, settings = model.values, model.settings
    rows = np.hstack([values[name] for name in ("beta", "alpha") if name in values]).tolist()
    coefficients = ["# UNITS: metal", f"{len(rows)} {len(rows[0])}"]
    for symbol, radius, weight, row in zip(
        model.labels, values["radii"], values["weights"], rows, strict=True
    ):
        coefficients += [f"{symbol} {float(radius)} {float(weight)}", *map(str, row)]
    parameters = ["# UNITS: metal", *(f"{key} {int(settings[key])}" for key in ("twojmax", *_FLAGS))]
    for key in (*_NUMBERS, *_PER_ELEMENT):
        if key in values:
            parameters.append(" ".join([key, *map(str, np.ravel(values[key]).tolist())]))
    return "\n".join(coefficients) + "\n", "\n".join(parameters) + "\n"


def snap_fault(values: Mapping[str, Any]) -> tuple[str, str] | None:
    """The name of the first value for which the formulas make no sense, and why."""
    for name in ("rcutfac", "radii", "zbl.inner"):
        if name in values and np.min(values[name]) <= 0:
            return name, f"{name} must be positive, but is {np.min(values[name]):g}"
    if (least := np.min(values.get("dinner", 0))) < 0:
        return "dinner", f"dinner must not be negative, but is {least:g}"
    if values["rmin0"] >= (shortest := 2 * values["rcutfac"] * np.min(values["radii"])):
        return "rmin0", f"rmin0 must be below the shortest cutoff, {shortest:g}, but is {values['rmin0']:g}"
    if "zbl.inner" in values and values["zbl.inner"] > values["zbl.outer"]:
        return "zbl.inner", "zbl.inner must not exceed zbl.outer"
    return None


def _keyed_lines(file: TextFile) -> dict[str, Line]:
    lines = {}
    while line := file.next():
        key, *words = line.words
        if key not in _KEYS:
            raise file.error(line.number, str(unknown_name(key[:40], _KEYS, "keyword")))
        if not words:
            raise file.error(line.number, f"{key} has no value")
        if key not in _PER_ELEMENT:
            if any(map(is_number, words[1:2])):
                file.warn(line.number, f"ignoring the numbers after the first of {key}, as LAMMPS does")
            del words[1:]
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
    for key, only in _RETIRED.items():
        if key in lines and numbers(key) != [only]:
            raise file.error(lines[key].number, f"only {key} {only} is supported")
    if "gamma" in lines and "bzeroflag" not in lines:
        raise file.error(
            lines["gamma"].number,
            "a file with gamma may be older than bzeroflag, whose default would shift its energies. "
            "If it is, add the line 'bzeroflag 0'",
        )
    settings["twojmax"] = integer("twojmax", 0, MAX_TWOJMAX)
    values = {key: numbers(key)[0] if key in lines else _NUMBERS[key] for key in _NUMBERS}
    return settings, values | {key: np.array(numbers(key)) for key in inner}


def _blocks(file: TextFile, count: int, size: int) -> list[list[Line]]:
    """Each element's line, and those of its coefficients."""
    blocks: list[list[Line]] = []
    for index in range(count):
        head = file.expect(f"element {index + 1} of {count}")
        if len(head.words) != 3:
            hint = f". Are there more than {size} coefficients before it?" if blocks else ""
            raise file.error(head.number, f"expected an element, its radius and its weight{hint}")
        blocks.append([head])
        for k in range(size):
            line = file.expect(what := f"coefficient {k + 1} of {size} for {head.words[0]}")
            if len(line.words) != 1:
                raise file.error(
                    line.number, f"expected {what} alone on its line, but found {len(line.words)} words"
                )
            blocks[-1].append(line)
    if (rest := file.next()) and is_number(rest.words[0]):
        file.warn(rest.number, f"ignoring the numbers after {count} × {size} coefficients, as LAMMPS does")
    return blocks


def _row(file: TextFile, blocks: list[list[Line]], label: str) -> list[float]:
    """The radius, the weight and the coefficients."""
    (head, *lines), *others = (block for block in blocks if block[0].words[0] == label)
    if others:
        raise file.error(others[0][0].number, f"{label} is given twice")
    return [
        file.positive(head.number, head.words[1], "the radius"),
        file.number(head.number, head.words[2], "the weight"),
        *(file.number(number, words[0], f"a coefficient of {label}") for number, words in lines),
    ]
