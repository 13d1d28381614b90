"""The options by which a command is given a potential."""

from __future__ import annotations

import argparse
import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from ase import units

import libdescriptor
from libdescriptor.calculators.base import ModelCalculator
from libdescriptor.calculators.loading import STYLES, load
from libdescriptor.errors import Error, InputError
from libdescriptor.support.parameters import unknown_name

_KERNEL_ENDINGS = {"cpp", "cc", "cxx", "c++"}
_UNITS = {"length": {"angstrom": 1.0, "bohr": units.Bohr}, "energy": {"ev": 1.0, "hartree": units.Hartree}}
_ARGUMENT = re.compile(r"(?<= )(?:(style|species|elements)=|(length|energy)_unit\b)")


def add_model_options(parser: argparse.ArgumentParser) -> None:
    """The potential's files are the first positional arguments."""
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="a potential's files, a LAMMPS script, an n2p2 folder, a trained .npz or a C++ kernel",
    )
    parser.add_argument(
        "--style", "--kind", help=f"where the file doesn't show it: {', '.join(STYLES)} or kernel"
    )
    add_unit_options(parser.add_argument)
    parser.add_argument(
        "--elements",
        "--species",
        nargs="+",
        action="extend",
        metavar="SYMBOL",
        help="some of a file's elements, or pairs such as 'Si=Si(D)'; "
        "for a script, an .mtp or a kernel, each type's element",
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


def add_unit_options(add: Callable[..., object]) -> None:
    for name, known in _UNITS.items():
        add(
            f"--{name}-unit",
            type=_unit(known),
            metavar="UNIT",
            help=f"n2p2's: {', '.join(known)} or a factor",
        )


def model_from(options: argparse.Namespace) -> ModelCalculator:
    files = options.files
    elements = " ".join(options.elements or []).replace(",", " ").split()
    parameters = {
        name: _numbers(name, text) for name, text in _pairs(options.parameters, "--parameters").items()
    }
    if options.style == "kernel" or (
        not options.style and files[0].lower().rpartition(".")[2] in _KERNEL_ENDINGS
    ):
        if len(files) > 1:
            raise InputError(f"{len(files)} files are too many for a C++ kernel")
        if options.cutoff is None or not elements:
            raise InputError("a C++ kernel needs --cutoff and --species")
        return libdescriptor.Potential(files[0], options.cutoff, elements, parameters)
    if options.cutoff is not None:
        raise InputError("--cutoff is for a C++ kernel: a file has its own")

    chosen: Any = elements or None
    if any("=" in word for word in elements):
        chosen = _pairs([word if "=" in word else f"{word}={word}" for word in elements], "--elements")
    given = {"length_unit": options.length_unit, "energy_unit": options.energy_unit}
    known: dict[str, Any] = {name: unit for name, unit in given.items() if unit is not None}
    try:
        calculator = load(files, style=options.style, elements=chosen, **known)
    except Error as error:
        # Advice names Python's arguments.
        error.args = (_ARGUMENT.sub(lambda x: f"--{x[1]}=" if x[1] else f"--{x[2]}-unit", str(error)),)
        raise
    for name in parameters.keys() - calculator.named().keys():  # `set` would also take options.
        raise unknown_name(name, calculator.named(), "parameter")
    calculator.set(parameters)
    return calculator


def _unit(names: Mapping[str, float]) -> Callable[[str], float]:
    def unit(word: str) -> float:
        return names.get(word.lower()) or float(word)

    return unit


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
