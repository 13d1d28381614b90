"""`load`: any potential's file as a calculator."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import libdescriptor as ld  # Its names are imported on first use, so a file costs only its own family's.
from libdescriptor.calculators.base import ModelCalculator
from libdescriptor.errors import Error, InputError
from libdescriptor.formats import detect, meam, meam_library, snap
from libdescriptor.formats.elements import Elements
from libdescriptor.formats.text import Stated, StrPath, located
from libdescriptor.support.parameters import unknown_name
from libdescriptor.support.text import read_text

Reader = Callable[..., ModelCalculator]  # Of the files, the elements and the options.
_ALIASES = {"edip/multi": "edip", "hdnnp": "n2p2", "meam/c": "meam", "mlip": "mtp", "pace": "ace"}
_MOST_FILES = {"eam": 118, "meam": 2, "snap": 2}


def load(
    path: StrPath | Sequence[StrPath],
    species: Elements = None,
    *,
    style: str | None = None,
    elements: Elements = None,
    **options: Any,
) -> ModelCalculator:
    """The potential in a file, in a LAMMPS script or in an n2p2 folder. docs/loading.md lists the formats.

    `path` is a list where a model has several files. `species` gives each atom type's element for a script or
    an `.mtp` file. For a file that names its elements it picks some, as `elements` does. `style` says what
    the file is, where neither its content nor its ending does. n2p2 needs `length_unit` and `energy_unit`.
    The other options are `threads`, `skin` and `max_neighbors`.
    """
    several = isinstance(path, Sequence) and not isinstance(path, str | bytes)
    paths = [located(x) for x in (path if several else [path])]  # type: ignore[union-attr,arg-type]
    if not paths:
        raise InputError("load needs a file")
    if species is not None and elements is not None:
        raise InputError("give species or elements, but not both")
    if style is None:
        styles = [detect.style_of(x, STYLES) for x in paths]
        if len(set(styles)) > 1:
            listed = ", ".join(f"{x} ({kind})" for x, kind in zip(paths, styles, strict=True))
            raise InputError(f"these files aren't of one model: {listed}. Load each, and add them with +")
        style = styles[0]
        # SNAP's own class gives the parameters of its scripts plain names.
        if style == "script" and paths[0].suffix == ".snap" and species is None and len(paths) == 1:
            with contextlib.suppress(Error):
                return ld.SNAP(paths[0], None, elements, **options)
    if not isinstance(style, str) or (style := _ALIASES.get(style, style)) not in _READERS:
        raise unknown_name(style, STYLES, "style")
    if len(paths) > _MOST_FILES.get(style, 1):
        raise InputError(f"{len(paths)} files are too many for a potential of style {style}")
    if style != "n2p2" and (units := options.keys() & {"length_unit", "energy_unit"}):
        raise InputError(f"{min(units)} is for n2p2 alone: the units of {paths[0]} are known")
    return _READERS[style](list(map(Stated, paths)), elements if species is None else species, **options)


def _class(name: str, *arguments: str) -> Reader:
    return lambda paths, elements, **options: getattr(ld, name)(paths[0], elements, *arguments, **options)


def _funcfl(paths: list[StrPath], elements: Elements, **options: Any) -> ModelCalculator:
    return ld.EAM(paths, elements, **options)


def _meam(paths: list[StrPath], elements: Elements, **options: Any) -> ModelCalculator:
    if len(paths) == 1:
        return ld.MEAM(*meam.find_library(paths[0]), paths[0], elements, **options)
    if elements is None:
        raise InputError("MEAM's two files need species=[...], in the order of your pair_coeff's first list")
    library, parameters = sorted(paths, key=lambda x: not meam_library.is_library(_lines(x)))
    if isinstance(elements, Mapping):
        return ld.MEAM(library, list(elements.values()), parameters, elements, **options)
    return ld.MEAM(library, elements, parameters, **options)


def _snap(paths: list[StrPath], elements: Elements, **options: Any) -> ModelCalculator:
    first = Path(paths[0])
    if len(paths) == 1 and first.suffix not in (".snapcoeff", ".snapparam"):
        if not snap.recognises(_lines(first)):
            return ld.SNAP(paths[0], None, elements, **options)
        raise InputError(
            f"{first} is half of a SNAP model: give a list of its coefficient and parameter files"
        )
    if len(paths) == 1:
        script = first.with_suffix(".snap")
        if script.is_file() and any("hybrid" in line.partition("#")[0] for line in _lines(script)):
            raise InputError(
                f"{first} is part of a model to which {script} adds another term: load that, or for the SNAP "
                "term alone give a list of the coefficient and parameter files"
            )
        paths = [first.with_suffix(".snapcoeff"), first.with_suffix(".snapparam")]
    coefficients, parameters = sorted(
        paths, key=lambda x: any(line.split()[:1] == ["twojmax"] for line in _lines(x))
    )
    return ld.SNAP(coefficients, parameters, elements, **options)


def _script(paths: list[StrPath], elements: Any, **options: Any) -> ModelCalculator:
    from libdescriptor.calculators.lammps import from_script

    return from_script(paths[0], elements, **options)


def _neural(paths: list[StrPath], elements: Elements, **options: Any) -> ModelCalculator:
    model = ld.NeuralPotential.load(paths[0], **options)
    if elements is not None and list(elements) != model.species:
        raise InputError(f"{paths[0]} has its own elements, {', '.join(model.species)}: give none")
    return model


def _lines(path: StrPath) -> list[str]:
    return read_text(Path(path)).split("\n")[:200]


_READERS: dict[str, Reader] = {
    "sw": _class("EnzymeSW"),
    **{x: _class("Tersoff", x) for x in ("tersoff", "tersoff/zbl", "tersoff/mod", "tersoff/mod/c")},
    "vashishta": _class("Vashishta"),
    "edip": _class("EDIP"),
    "eam": _funcfl,
    **{x: _class("EAM", x) for x in ("eam/alloy", "eam/fs", "eam/he")},
    "adp": _class("ADP"),
    "meam": _meam,
    "snap": _snap,
    "nep": _class("NEP"),
    "ace": _class("ACE"),
    "mtp": _class("MTP"),
    "n2p2": _class("N2P2"),
    "script": _script,
    "neural": _neural,
}
STYLES = tuple(_READERS)
