"""The command-line options that choose a descriptor."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ase import Atoms

import libdescriptor
from libdescriptor.descriptors.base import DescriptorBase
from libdescriptor.errors import InputError
from libdescriptor.support.parameters import unknown_name

DEFAULT_CUTOFF = 5.0

# By name: the class, its fixed arguments, and the defaults of those that options may set.
_BUILT_IN: dict[str, tuple[str, dict[str, Any], dict[str, Any]]] = {
    "set30": ("SymmetryFunctions", {"functions": "set30"}, {"resolve_species": False}),
    "set51": ("SymmetryFunctions", {"functions": "set51"}, {"resolve_species": False}),
    "bispectrum": ("Bispectrum", {}, {"twojmax": 8, "resolve_species": False}),
    "soap": ("SOAP", {"weighting": None}, {"n_max": 8, "l_max": 6, "sigma": 0.5}),
    "xi": ("Xi", {}, {"q": 4}),
    "cluster": ("ClusterExpansion", {"seed": 0}, {"n_max": 5, "l_max": 6, "k_max": 10, "embedding": 0}),
}
_SETTINGS = (
    "species",
    "cutoff",
    "resolve_species",
    "twojmax",
    "n_max",
    "l_max",
    "k_max",
    "embedding",
    "sigma",
    "q",
)
_COMMON = ("threads", "max_neighbors")


def add_to(parser: argparse.ArgumentParser, default: str = "set51", cutoff: object = DEFAULT_CUTOFF) -> None:
    group = parser.add_argument_group("descriptor")
    names = ", ".join(_BUILT_IN)
    group.add_argument(
        "--descriptor", default=default, help=f"{names}, or a saved JSON file (default: {default})"
    )
    group.add_argument("--cutoff", type=float, help=f"in angstrom (default: {cutoff})")
    group.add_argument("--species", nargs="+", metavar="SYMBOL", help="default: those in the file")
    group.add_argument(
        "--resolve-species", action="store_true", default=None, help="give each species its own columns"
    )
    for setting in _SETTINGS[3:]:
        values = {
            name: defaults[setting] for name, (_, _, defaults) in _BUILT_IN.items() if setting in defaults
        }
        uses = " and ".join(f"{name} (default: {value})" for name, value in values.items())
        group.add_argument(_spelt(setting), type=type(next(iter(values.values()))), help=f"for {uses}")
    group.add_argument("--threads", type=int, help="default: all that this process may use")
    group.add_argument("--max-neighbors", type=int, metavar="N", help="refuse an atom with more neighbours")


def build(
    options: argparse.Namespace,
    frames: Callable[[], Iterable[Atoms]],
    preferred: Mapping[str, Any] | None = None,
) -> DescriptorBase:
    """The descriptor that the options ask for. `frames` is read only if they leave the species open.

    `preferred` replaces the defaults of those settings that the descriptor has.
    """
    given, common = _given(options, _SETTINGS), _given(options, _COMMON)
    name = options.descriptor.lower()
    if name not in _BUILT_IN:
        if not (os.path.exists(options.descriptor) or name.endswith(".json")):
            raise unknown_name(options.descriptor, [*_BUILT_IN, "FILE.json"], "descriptor")
        if given:
            raise InputError(f"{_spelt(min(given))} doesn't apply to a saved descriptor, which has its own")
        return libdescriptor.Descriptor.load(options.descriptor, **common)

    kind, fixed, defaults = _BUILT_IN[name]
    if extra := given.keys() - {"species", "cutoff", *defaults}:
        raise InputError(f"{_spelt(min(extra))} doesn't apply to {name}")
    species = " ".join(given.pop("species", [])).replace(",", " ").split()
    settings = {"cutoff": DEFAULT_CUTOFF} | fixed | defaults
    settings |= {key: value for key, value in (preferred or {}).items() if key in settings} | given | common
    cls = getattr(libdescriptor, kind)
    if not species:
        cls(["H"], **settings)  # Refuse bad settings before reading a long file.
        if not (found := {int(number) for atoms in frames() for number in set(atoms.numbers)}):
            raise InputError("the structures hold no atoms, and so no species")
        return cls(found, **settings)
    return cls(species, **settings)


def adopted(options: argparse.Namespace) -> DescriptorBase:
    """A copy of the descriptor that a caller in Python gave in place of a name."""
    if given := _given(options, _SETTINGS):
        raise InputError(f"{_spelt(min(given))} doesn't apply to a ready descriptor, which has its own")
    own = options.descriptor
    return DescriptorBase.from_dict(own.to_dict(), **own._options | _given(options, _COMMON))


def _given(options: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def _spelt(setting: str) -> str:
    return "--" + setting.replace("_", "-")
