"""GPUMD's nep.txt: a header of six or seven lines, and then one number a line."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from ase.data import atomic_numbers

from libdescriptor.errors import InputError
from libdescriptor.formats.elements import Elements, choose_labels
from libdescriptor.formats.text import Line, StrPath, TextFile
from libdescriptor.support.arrays import Floats
from libdescriptor.support.output import replacing

# The degrees l of the harmonics in each term of four or five bodies, in the order of their flags in `l_max`.
HIGHER_TERMS = ((2, 2, 2), (1, 1, 1, 1), (1, 1, 2), (1, 2, 3), (2, 3, 3), (1, 3, 4))
ZBL_COLUMNS = 10  # Of a flexible ZBL: the two cutoffs, and then a weight and a decay, four times.

_KIND = re.compile(r"nep\d*(_\w+)?")
_SUPPORTED = re.compile(r"nep([345])(_zbl)?")
_VARIANTS = {
    "dipole": "a dipole model, which gives no energy",
    "polarizability": "a polarizability model, which gives no energy",
    "temperature": "a temperature-dependent model",
    "charge": "a model with charges (qNEP)",
    "spin": "a model with spins",
    "vdw": "a model with a van der Waals term",
}
_LAST_ELEMENT = atomic_numbers["Pu"]


class NepModel(NamedTuple):
    """`values` are the numbers that GPUMD fits, and `settings` holds the rest of the file as plain data."""

    labels: dict[str, str]
    values: dict[str, Floats]
    settings: dict[str, Any]


def recognises(lines: Sequence[str]) -> bool:
    words = next(filter(None, (line.partition("#")[0].split() for line in lines)), [])
    return len(words) > 1 and _KIND.fullmatch(words[0]) is not None and words[1].isdigit()


def higher_terms(settings: Mapping[str, Any]) -> list[tuple[int, ...]]:
    return [term for term, flag in zip(HIGHER_TERMS, settings["l_max"][1:], strict=False) if flag]


def read_nep(path: StrPath, elements: Elements = None) -> NepModel:
    file = TextFile(path, "nep")
    labels, settings = _header(file)
    chosen = choose_labels(labels, elements, file.path)
    picks, count = [labels.index(label) for label in chosen.values()], len(labels)

    network, bases = _network_shapes(settings), _basis_shapes(settings)
    networks = 1 if settings["version"] == 3 else count
    sizes = [
        networks * sum(map(math.prod, network.values())),
        1,
        *(count * count * math.prod(shape) for shape in bases.values()),
        network["w0"][1],
        ZBL_COLUMNS * count * (count + 1) // 2 if settings["zbl"][:2] == [0, 0] else 0,
    ]
    weights, bias, *coefficients, scaler, zbl = np.split(_numbers(file, sum(sizes)), np.cumsum(sizes[:-1]))

    rows = weights.reshape(networks, -1)[picks if settings["version"] > 3 else [0]]
    blocks = np.split(rows, np.cumsum([math.prod(shape) for shape in network.values()]), axis=1)
    values = {name: block.reshape(-1, *network[name]) for name, block in zip(network, blocks, strict=False)}
    values["bias"] = bias[0]
    for (name, shape), block in zip(bases.items(), coefficients, strict=True):
        values[name] = block.reshape(*shape, count, count).transpose(2, 3, 0, 1)[np.ix_(picks, picks)]

    settings |= {"labels": list(chosen.values()), "q_scaler": scaler.tolist(), "flexible_zbl": None}
    if len(settings["cutoffs"]) > 1:
        settings["cutoffs"] = [settings["cutoffs"][i] for i in picks]
    if len(zbl):
        table, (i, j) = np.empty((count, count, ZBL_COLUMNS)), np.triu_indices(count)
        table[i, j] = table[j, i] = zbl.reshape(-1, ZBL_COLUMNS)
        settings["flexible_zbl"] = table[np.ix_(picks, picks)].tolist()
    return NepModel(chosen, values, settings)


def write_nep(path: StrPath, values: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
    labels, zbl = settings["labels"], settings["zbl"]
    if len(set(labels)) < len(labels):
        raise InputError(f"a NEP file can't list one element twice, but this model has {', '.join(labels)}")
    header = [
        [f"nep{settings['version']}{'_zbl' if zbl else ''}", len(labels), *labels],
        *([["zbl", *zbl]] if zbl else []),
        ["cutoff", *np.ravel(settings["cutoffs"]).tolist(), *settings["neighbors"], *settings["factors"]],
        *([name, *settings[name]] for name in ("n_max", "basis_size", "l_max", "ANN")),
    ]
    parts = [
        np.hstack([values[name].reshape(len(values[name]), -1) for name in _network_shapes(settings)]),
        values["bias"],
        *(values[name].transpose(2, 3, 0, 1) for name in _basis_shapes(settings)),
        settings["q_scaler"],
    ]
    if settings["flexible_zbl"]:
        parts.append(np.array(settings["flexible_zbl"])[np.triu_indices(len(labels))])
    numbers = np.concatenate([np.ravel(part) for part in parts]).tolist()
    lines = [*(" ".join(map(str, words)) for words in header), *map(repr, numbers), ""]
    with replacing(path) as file:
        file.write("\n".join(lines).encode())


def _network_shapes(settings: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    """Of one element's network, in the file's order."""
    (radial, angular), (first, second) = settings["n_max"], settings["ANN"]
    width = radial + 1 + (angular + 1) * (settings["l_max"][0] + len(higher_terms(settings)))
    shapes: dict[str, tuple[int, ...]] = {"w0": (first, width), "b0": (first,)}
    shapes |= {"w1": (second, first), "b1": (second,), "w2": (second,)} if second else {"w1": (first,)}
    return shapes | ({"element_bias": ()} if settings["version"] == 5 else {})


def _basis_shapes(settings: Mapping[str, Any]) -> dict[str, tuple[int, int]]:
    sizes = zip(("c_radial", "c_angular"), settings["n_max"], settings["basis_size"], strict=True)
    return {name: (n + 1, k + 1) for name, n, k in sizes}


def _header(file: TextFile) -> tuple[list[str], dict[str, Any]]:
    first = file.expect("the name of the model")
    kind = _SUPPORTED.fullmatch(first.words[0])
    if kind is None:
        raise file.error(first.number, _refusal(first.words[0]))
    labels = _labels(file, first)
    settings: dict[str, Any] = {"version": int(kind[1]), "zbl": _zbl(file) if kind[2] else []}
    settings |= _cutoffs(file, len(labels))
    for name in ("n_max", "basis_size"):
        line = _line(file, name, (2,))
        settings[name] = [file.integer(line.number, word, name, 0, 32) for word in line.words]

    line = _line(file, "l_max", range(1, 2 + len(HIGHER_TERMS)))
    flags = [file.integer(line.number, word, "a flag of l_max", 0, 2) for word in line.words[1:]]
    settings["l_max"] = [file.integer(line.number, line.words[0], "l_max", 0, 8), *flags]
    if (needed := max(map(max, higher_terms(settings)), default=0)) > settings["l_max"][0]:
        raise file.error(line.number, f"these terms of four or five bodies need an l_max of {needed} or more")

    line = _line(file, "ANN", (2,))
    settings["ANN"] = [
        file.integer(line.number, word, "the number of neurons", least, 1000)
        for word, least in zip(line.words, (1, 0), strict=True)
    ]
    if settings["ANN"][1] and settings["version"] != 4:
        raise file.error(line.number, "only version 4 of NEP can have a second hidden layer")
    return labels, settings


def _refusal(kind: str) -> str:
    if not _KIND.fullmatch(kind):
        return f"expected the name of a NEP model, such as nep4, but found {kind[:40]!r}"
    if kind == "nep":
        return "this is NEP's version 2, or a file with a format_version. Only nep3 to nep5 are supported"
    what = next((text for word, text in _VARIANTS.items() if word in kind), "another version of NEP")
    return f"{kind:.40} is {what}. Only nep3, nep4 and nep5 are supported, with or without _zbl"


def _labels(file: TextFile, line: Line) -> list[str]:
    count, *labels = line.words[1:] or [""]
    if file.integer(line.number, count, "the number of elements", 1, _LAST_ELEMENT) != len(labels):
        raise file.error(line.number, f"expected {count} elements, but found {len(labels)}")
    for i, label in enumerate(labels):
        if not 1 <= atomic_numbers.get(label, 0) <= _LAST_ELEMENT:
            raise file.error(line.number, f"{label[:40]!r} is not an element from H to Pu")
        if label in labels[:i]:
            raise file.error(line.number, f"{label} is listed twice")
    return labels


def _line(file: TextFile, keyword: str, counts: Sequence[int]) -> Line:
    """The next line, less its keyword."""
    number, (found, *words) = file.expect(f"the line {keyword!r}")
    if found != keyword:
        raise file.error(number, f"expected the line {keyword!r}, but found {found[:40]!r}")
    if len(words) not in counts:
        expected = " or ".join(map(str, sorted(set(counts))))
        raise file.error(number, f"{keyword!r} takes {expected} numbers, but has {len(words)}")
    return Line(number, words)


def _zbl(file: TextFile) -> list[float]:
    """The inner and outer cutoffs, which are 0 for a flexible ZBL, and perhaps a factor on covalent radii."""
    line = _line(file, "zbl", (2, 3))
    inner, outer = (file.number(line.number, word, "a cutoff of ZBL") for word in line.words[:2])
    if not (0 <= inner < outer or inner == outer == 0):
        raise file.error(line.number, "the inner cutoff of ZBL must lie between 0 and the outer one")
    return [inner, outer, *(file.positive(line.number, word, "ZBL's factor") for word in line.words[2:])]


def _cutoffs(file: TextFile, elements: int) -> dict[str, Any]:
    """Radial and angular cutoffs, for all elements or for each, and two counts of neighbours.

    The first files of version 3 have no counts. Some versions of GPUMD add factors on covalent radii, for the
    radial, angular and ZBL cutoffs.
    """
    number, words = _line(file, "cutoff", (2, 4, 7, 2 * elements + 2))
    factors = [file.number(number, word, "a cutoff's factor") for word in words[4:] if len(words) == 7]
    words = words[: len(words) - len(factors)]
    end = max(2, len(words) - 2)
    if factors and factors[0] > 0 >= factors[1]:
        raise file.error(number, "with a factor for the radial cutoff, that for the angular must be positive")
    radii = np.reshape([file.positive(number, word, "a cutoff") for word in words[:end]], (-1, 2))
    if (radii[:, 1] > radii[:, 0]).any():
        raise file.error(number, "an angular cutoff must not exceed the radial one")
    counts = [file.integer(number, word, "a count of neighbours", 0, 2**31 - 1) for word in words[end:]]
    return {"cutoffs": radii.tolist(), "neighbors": counts, "factors": factors}


def _numbers(file: TextFile, count: int) -> Floats:
    """All that is left of the file."""
    file.refuse_cut_row()
    # A million lines are too many to take one by one, unless there is something to say about one.
    rest = "\n".join(file.lines[file.position :])
    if "_" not in rest and rest.isascii():
        with contextlib.suppress(ValueError):
            numbers = np.array(rest.rstrip().split("\n"), dtype=float)
            if len(numbers) == count and np.isfinite(numbers).all():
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
