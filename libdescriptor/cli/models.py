"""The options by which a command is given a potential."""

from __future__ import annotations

import argparse
import json
import os
from typing import Any

import libdescriptor
from libdescriptor.calculators.base import ModelCalculator
from libdescriptor.errors import InputError
from libdescriptor.support.parameters import unknown_name

# By kind: the words that mark it in a file's name, after a dot, and how many files it takes at most.
_KINDS = {
    "sw": (("sw",), 1),
    "tersoff": (("tersoff",), 1),
    "eam": (("eam", "alloy", "fs", "setfl", "set"), None),
    "snap": (("snap", "snapcoeff", "snapparam"), 2),
    "neural": (("npz",), 1),
    "kernel": (("cpp", "cc", "cxx", "c++"), 1),
}


def add_model_options(parser: argparse.ArgumentParser) -> None:
    """The potential's files are the first positional arguments."""
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="a trained .npz, a C++ kernel, or LAMMPS's files for Stillinger-Weber, Tersoff, EAM or SNAP",
    )
    parser.add_argument("--kind", choices=_KINDS, help="where the file's name doesn't show it")
    parser.add_argument(
        "--elements",
        "--species",
        nargs="+",
        action="extend",
        metavar="SYMBOL",
        help="some of a file's elements, or pairs such as 'Si=Si(D)'; a kernel's species, in its order",
    )
    parser.add_argument("--cutoff", type=float, help="a kernel's, in angstrom")
    parser.add_argument(
        "--parameters",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME=VALUE",
        help="a kernel's, in its order, or changes to a file's. An array is written as '[1, 2]'",
    )


def model_from(options: argparse.Namespace) -> ModelCalculator:
    files = options.files
    kind = options.kind or _kind_of(files[0])
    if (most := _KINDS[kind][1]) and len(files) > most:
        raise InputError(f"{len(files)} files are too many for a potential of kind {kind}")
    elements = " ".join(options.elements or []).replace(",", " ").split()
    parameters = {
        name: _numbers(name, text) for name, text in _pairs(options.parameters, "--parameters").items()
    }
    if kind == "kernel":
        if options.cutoff is None or not elements:
            raise InputError("a C++ kernel needs --cutoff and --species")
        return libdescriptor.Potential(files[0], options.cutoff, elements, parameters)
    if options.cutoff is not None:
        raise InputError("--cutoff is for a C++ kernel: a file has its own")

    chosen: Any = elements or None
    if any("=" in word for word in elements):
        chosen = _pairs([word if "=" in word else f"{word}={word}" for word in elements], "--elements")
    if kind == "neural":
        if elements:
            raise InputError("--elements doesn't apply to a trained potential, which has its own")
        calculator = libdescriptor.NeuralPotential.load(files[0])
    elif kind == "snap":
        first, *rest = sorted(files, key=lambda name: name.lower().endswith(".snapparam"))
        calculator = libdescriptor.SNAP(first, rest[0] if rest else None, chosen)
    elif kind == "eam":
        calculator = libdescriptor.EAM(files, chosen)
    else:
        calculator = (libdescriptor.EnzymeSW if kind == "sw" else libdescriptor.Tersoff)(files[0], chosen)
    for name in parameters.keys() - calculator.parameters.keys():  # `set` would also take options.
        raise unknown_name(name, calculator.parameters, "parameter")
    calculator.set(parameters)
    return calculator


def _kind_of(path: str) -> str:
    for word in reversed(os.path.basename(path).lower().split(".")[1:]):
        for kind, (words, _) in _KINDS.items():
            if word in words:
                return kind
    raise InputError(
        f"the name of '{path}' doesn't show what it holds: give --kind, one of {', '.join(_KINDS)}"
    )


def _pairs(words: list[str], option: str) -> dict[str, str]:
    pairs = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not (name and equals and value):
            raise InputError(f"{option} takes NAME=VALUE, not {word!r:.80}")
        if name in pairs:
            raise InputError(f"{option} gives {name!r} twice")
        pairs[name] = value
    return pairs


def _numbers(name: str, text: str) -> Any:
    try:
        return json.loads(text) if text.lstrip().startswith("[") else float(text)
    except (ValueError, RecursionError):
        raise InputError(f"{name} must be a number, or an array such as [1, 2], not {text!r:.80}") from None
