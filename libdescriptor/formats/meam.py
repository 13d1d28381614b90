"""A MEAM model: some elements of a library, and a parameter file that refers to them by number."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from libdescriptor.errors import Error, InputError
from libdescriptor.formats import meam_library
from libdescriptor.formats.elements import Elements, choose_labels
from libdescriptor.formats.meam_library import PURE_LATTICES, Element, Library
from libdescriptor.formats.text import StrPath, TextFile, write_texts
from libdescriptor.support.output import checked_path
from libdescriptor.support.parameters import unknown_name

MAX_ELEMENTS = 32
LATTICES = (*PURE_LATTICES, "b1", "c11", "l12", "b2", "ch4")
PAIRS = ("Ec", "alpha", "re", "attrac", "repuls", "theta")
# Each flag's default, and its largest value.
FLAGS = {
    "augt1": (1, 1),
    "ialloy": (0, 2),
    "mixture_ref_t": (0, 1),
    "erose_form": (0, 2),
    "emb_lin_neg": (0, 1),
    "bkgd_dyn": (0, 1),
}
# Each keyword's number of indices, and its default.
_KEYS: dict[str, tuple[int, float]] = {
    **dict.fromkeys(("Ec", "alpha", "re", "attrac", "repuls", "delta", "lattce", "nn2"), (2, 0)),
    "theta": (2, 180),
    "zbl": (2, 1),
    "rho0": (1, 0),
    "Cmin": (3, 2.0),
    "Cmax": (3, 2.8),
    "rc": (0, 4.0),
    "delr": (0, 0.1),
    "gsmooth_factor": (0, 99.0),
    **{name: (0, default) for name, (default, _) in FLAGS.items()},
}
_EITHER_ORDER = ("nn2", "zbl", "theta")  # Of other pairs, LAMMPS reads only (I, J) with I <= J.
_SEPARATORS = re.compile(r"""[=(),'"]""")
_COMMAND = re.compile(r"#.*?\bpair_coeff\s+\*\s+\*\s+(.*)")


class Model(NamedTuple):
    species: list[str]
    values: dict[str, Any]  # In the kernel's order.
    # The flags; `ibar`, `atomic_number`, `mass` and `rank` by element; `lattce`, `nn2` and `zbl` by pair.
    settings: dict[str, Any]


class _Setting(NamedTuple):
    line: int
    key: str
    indices: tuple[int, ...]
    value: float


def recognises(lines: Sequence[str]) -> bool:
    """Whether these lines start a library, a parameter file, or a file of one of MEAM's variants."""
    first = next((text for line in lines if (text := line.partition("#")[0].strip())), "")
    is_setting = "=" in first and _SEPARATORS.split(first)[0].strip() in _KEYS
    return is_setting or meam_library.is_library(lines) or meam_library.spline_style(lines) is not None


def read_meam(
    library_path: StrPath, labels: Sequence[str], parameter_path: StrPath | None, elements: Elements
) -> Model:
    labels = labels.split() if isinstance(labels, str) else labels
    if not isinstance(labels, Sequence) or not labels or not all(isinstance(x, str) for x in labels):
        raise InputError(f"library_elements must be a list of the library's labels, not {labels!r:.80}")
    if len(set(labels)) < len(labels) or len(labels) > MAX_ELEMENTS:
        raise InputError(f"library_elements must hold at most {MAX_ELEMENTS} labels, and each of them once")
    library = Library(library_path)
    pure = [library.element(label) for label in labels]
    chosen = _chosen(dict(zip(labels, pure, strict=True)), elements, library.file.path)

    arrays = {key: np.full((len(pure),) * rank, float(default)) for key, (rank, default) in _KEYS.items()}
    places = {}
    for i, (label, x) in enumerate(zip(labels, pure, strict=True)):
        own = {"Ec": x.Ec, "alpha": x.alpha, "re": x.re, "lattce": LATTICES.index(x.lattice), "rho0": x.rho0}
        for key, value in own.items():
            index = (i,) * _KEYS[key][0]
            arrays[key][index], places[key, index] = value, (library.file, library.entries[label][0][0])
    if parameter_path is not None:
        file = TextFile(parameter_path, "meam")
        given = _settings(file, len(pure))
        for line, key, index, value in given:
            arrays[key][index], places[key, index] = value, (file, line)
        _complete(arrays)
        for line, key, index, value in {(x.key, x.indices): x for x in given}.values():
            if value and arrays[key][index] != value:
                file.warn(line, f"ignoring this {key}, as LAMMPS does: a pair's smaller index comes first")
    else:
        _complete(arrays)

    order = [labels.index(label) for label in chosen.values()]
    if fault := _fault(arrays, sorted(order)):
        key, index, message = fault
        source, line = places.get((key, index)) or places.get(("rc", ())) or places["re", index[:1] * 2]
        raise source.error(line, message)
    picked = {key: array[np.ix_(*[order] * array.ndim)] for key, array in arrays.items()}
    values = {name: np.array([getattr(pure[i], name) for i in order]) for name in ("beta", "t", "A")}
    values |= {key: picked[key] for key in ("rho0", *PAIRS, "Cmin", "Cmax", "rc", "delr", "gsmooth_factor")}
    settings = {name: [getattr(pure[i], name) for i in order] for name in ("ibar", "atomic_number", "mass")}
    settings |= {key: picked[key].astype(int).tolist() for key in ("lattce", "nn2", "zbl", *FLAGS)}
    return Model(list(chosen), values, settings | {"rank": order})


def _chosen(pure: Mapping[str, Element], elements: Elements, path: Path) -> dict[str, str]:
    """Symbol → label. A label such as "Ni4" stands for its element, unless another one does too."""
    symbols = {label: meam_library.symbol_of(label, x) for label, x in pure.items()}
    found = list(symbols.values())
    known = {s: label for label, s in symbols.items() if s and (s == label or found.count(s) == 1)}
    if elements is None or isinstance(elements, Mapping):
        asked = dict(elements or {})
        free = {symbol: label for symbol, label in known.items() if label not in asked.values()}
        return choose_labels(list(pure), free | asked, path)
    return {symbol: known[symbol] for symbol in choose_labels(list(known), elements, path)}


def _settings(file: TextFile, count: int) -> list[_Setting]:
    meam_library.refuse_splines(file)
    if meam_library.is_library(file.lines[:200]):
        raise file.error(file.expect("").number, "this is a library, where a parameter file is needed")
    if not "".join(file.lines).strip():
        raise file.error(1, "the file is empty. For the library's values alone, give no parameter file")
    unit, settings = file.energy_unit(), []
    while line := file.next():
        key, *words = _SEPARATORS.sub(" ", " ".join(line.words)).split() or [""]
        if key not in _KEYS:
            raise file.error(line.number, str(unknown_name(key[:40], _KEYS, "keyword")))
        rank = _KEYS[key][0]
        if len(words) != rank + 1:
            indices = f"({','.join('IJK'[:rank])})" * (rank > 0)
            raise file.error(line.number, f"expected {key}{indices} = and one value")
        what = f"an index of {key}, which counts the library's elements that were named,"
        index = [file.integer(line.number, word, what, 1, count) - 1 for word in words[:-1]]
        if key == "lattce":
            known = tuple(PURE_LATTICES) if index[0] == index[1] else LATTICES
            if words[-1] not in known:
                raise file.error(line.number, str(unknown_name(words[-1][:40], known, "lattice")))
            value: float = LATTICES.index(words[-1])
        elif key in ("nn2", "zbl"):  # Published files have other whole numbers for "off".
            value = file.integer(line.number, words[-1], key, -1000, 1000) == 1
        elif key in FLAGS:
            value = file.integer(line.number, words[-1], key, 0, FLAGS[key][1])
        else:
            value = file.number(line.number, words[-1], key) * (unit if key in ("Ec", "delta") else 1)
        settings.append(
            _Setting(line.number, key, tuple(sorted(index) if key in _EITHER_ORDER else index), value)
        )
    return settings


def _complete(arrays: dict[str, Any]) -> None:
    """Give unlike pairs their defaults, and each pair its mirror image."""
    for i, j in itertools.combinations(range(len(arrays["rho0"])), 2):
        lattice, first = (LATTICES[int(arrays["lattce"][i, n])] for n in (j, i))
        share = {"l12": 3 / 4, "c11": 2 / 3 if first == "dia" else 1 / 3}.get(lattice, 1 / 2)
        for key, part, less in (("Ec", share, arrays["delta"][i, j]), ("alpha", 0.5, 0), ("re", 0.5, 0)):
            array = arrays[key]
            array[i, j] = array[i, j] or part * array[i, i] + (1 - part) * array[j, j] - less
        for array in arrays.values():
            if array.ndim >= 2:
                array[j, i] = array[i, j]


def _fault(arrays: Mapping[str, Any], used: Sequence[int]) -> tuple[str, tuple[int, ...], str] | None:
    """The first value for which the formulas make no sense: its keyword, its index and why."""
    rules = [(key, arrays[key] > 0, "be positive") for key in ("rc", "gsmooth_factor", "rho0", "re", "alpha")]
    rules += [
        ("delr", arrays["delr"] >= 0, "not be negative"),
        ("theta", (arrays["theta"] > 0) & (arrays["theta"] < 360), "lie between 0 and 360"),
        ("rc", arrays["rc"] < 100, "be below 100"),
        ("alpha", arrays["alpha"] < 100 * arrays["re"] / max(arrays["rc"], 1e-100), "be below 100 re / rc"),
        ("Cmax", arrays["Cmax"] <= 100, "be at most 100"),
    ]
    for key, holds, rule in rules:
        for index in itertools.product(used, repeat=holds.ndim):
            if not holds[index]:
                return key, index, f"{_keyword(key, index)} must {rule}, but is {arrays[key][index]:g}"
    return None


def _keyword(key: str, index: Sequence[int]) -> str:
    return f"{key}({','.join(str(i + 1) for i in index)})" if index else key


def write_meam(path: StrPath, library_path: StrPath | None, model: Model) -> None:
    """The elements are labelled by chemical symbol, and a comment holds the `pair_coeff` that reads them."""
    path = checked_path(path)
    library = (
        path.with_name(f"{path.stem}.library.meam") if library_path is None else checked_path(library_path)
    )
    x = {key: np.array(value) for key, value in (model.values | model.settings).items()}
    order = np.argsort(x["rank"]).tolist()
    elements = {
        model.species[i]: Element(
            lattice=LATTICES[x["lattce"][i, i]],
            **{key: x[key][i, i].item() for key in ("alpha", "re", "Ec")},
            **{
                key: x[key][i].tolist() for key in ("atomic_number", "mass", "beta", "A", "t", "rho0", "ibar")
            },
        )
        for i in order
    }
    labels = " ".join(elements)
    names = [re.sub(r"\s", "?", each.name) for each in (library, path)]
    lines = ["# UNITS: metal", f"# pair_coeff * * {names[0]} {labels} {names[1]} {labels}"]
    for key in sorted(_KEYS.keys() - {"delta"}, key=lambda key: (_KEYS[key][0], key)):
        for index in np.ndindex((len(order),) * _KEYS[key][0]):
            if len(index) < 2 or index[0] <= index[1]:
                value = x[key][tuple(order[i] for i in index)].item()
                if key == "Ec" and abs(value) < 1e-18:
                    value = 1e-18  # A 0 would ask for the mean of the two elements'.
                lines.append(
                    f"{_keyword(key, index)} = {repr(LATTICES[value]) if key == 'lattce' else value}"
                )
    write_texts([(library, meam_library.text_of(elements)), (path, "".join(f"{line}\n" for line in lines))])


def find_library(path: StrPath) -> tuple[Path, list[str]]:
    """The library of this parameter file, and the labels that its indices count, where that is certain.

    A comment may give the `pair_coeff`. Otherwise the one library in its folder must hold only this model.
    """
    file = TextFile(path, "meam")
    advice = (
        'Give both files, as in MEAM("library.meam", ["Si", "C"], "SiC.meam"), with the labels in the order '
        "of your pair_coeff, or load a script that has that line"
    )
    if meam_library.is_library(file.lines[:200]):
        Library(path)
        raise InputError(f"{file.path} is a MEAM library, which is only half of a model. {advice}")
    settings = _settings(file, MAX_ELEMENTS)
    for match in filter(None, map(_COMMAND.match, map(str.strip, file.lines))):
        library, *words = match[1].split() or [""]
        if file.path.name in words[1:] and (found := file.path.parent / library).is_file():
            return found, words[: words.index(file.path.name, 1)]
    count = max((max(x.indices, default=0) + 1 for x in settings), default=1)
    energies = {x.indices[0]: x.value for x in settings if x.key == "Ec" and len(set(x.indices)) == 1}
    libraries = [x for x in map(_library_at, sorted(file.path.parent.glob("*[lL]ibrary*"))) if x]
    if len(libraries) == 1 and len(entries := libraries[0].entries) == count:
        # Each element's own Ec, which most files repeat, shows that they belong together, and in what order.
        pure = {label: libraries[0].element(label).Ec for label in entries}
        fits = [[k for k, Ec in pure.items() if math.isclose(Ec, energies.get(i, 0))] for i in range(count)]
        labels = [label for each in fits for label in each]
        if all(len(each) == 1 for each in fits) and len(set(labels)) == count:
            return libraries[0].file.path, labels
    raise InputError(f"{file.path} is a MEAM parameter file, which doesn't name its elements. {advice}")


def _library_at(path: Path) -> Library | None:
    try:
        return Library(path)
    except Error:
        return None
