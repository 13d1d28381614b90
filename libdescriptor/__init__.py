"""Exact derivatives of value-only C++."""

from __future__ import annotations

import importlib
import sys
from typing import TYPE_CHECKING, Any

from libdescriptor.errors import (
    CompileError,
    DeviceError,
    Error,
    ExtrapolationWarning,
    FileFormatError,
    InputError,
    KernelError,
    MissingDependencyError,
    NotDifferentiableError,
)
from libdescriptor.support.moved import MovedModules

if TYPE_CHECKING:
    from libdescriptor.calculators.ace import ACE as ACE
    from libdescriptor.calculators.coulomb import Coulomb as Coulomb
    from libdescriptor.calculators.eam import ADP as ADP
    from libdescriptor.calculators.eam import EAM as EAM
    from libdescriptor.calculators.lammps import from_lammps as from_lammps
    from libdescriptor.calculators.loading import load as load
    from libdescriptor.calculators.meam import MEAM as MEAM
    from libdescriptor.calculators.mtp import MTP as MTP
    from libdescriptor.calculators.n2p2 import N2P2 as N2P2
    from libdescriptor.calculators.nep import NEP as NEP
    from libdescriptor.calculators.neural import NeuralPotential as NeuralPotential
    from libdescriptor.calculators.pair import PairPotential as PairPotential
    from libdescriptor.calculators.potential import Potential as Potential
    from libdescriptor.calculators.relaxation import relax as relax
    from libdescriptor.calculators.snap import SNAP as SNAP
    from libdescriptor.calculators.three_body import EDIP as EDIP
    from libdescriptor.calculators.three_body import EnzymeSW as EnzymeSW
    from libdescriptor.calculators.three_body import Tersoff as Tersoff
    from libdescriptor.calculators.three_body import Vashishta as Vashishta
    from libdescriptor.cli.train_function import train as train
    from libdescriptor.descriptors.bispectrum import Bispectrum as Bispectrum
    from libdescriptor.descriptors.cluster_expansion import ClusterExpansion as ClusterExpansion
    from libdescriptor.descriptors.custom import Descriptor as Descriptor
    from libdescriptor.descriptors.soap import SOAP as SOAP
    from libdescriptor.descriptors.symmetry_functions import SymmetryFunctions as SymmetryFunctions
    from libdescriptor.descriptors.xi import Xi as Xi
    from libdescriptor.libdescriptor import *  # noqa: F403
    from libdescriptor.training.fit import fit as fit

__version__ = "1.0.0"

sys.meta_path.append(MovedModules())

# Each name's module is imported on first use, so a program pays only for what it needs.
_LAZY = {
    "ACE": "calculators.ace",
    "Coulomb": "calculators.coulomb",
    "ADP": "calculators.eam",
    "EAM": "calculators.eam",
    "EDIP": "calculators.three_body",
    "MEAM": "calculators.meam",
    "EnzymeSW": "calculators.three_body",
    "N2P2": "calculators.n2p2",
    "NEP": "calculators.nep",
    "MTP": "calculators.mtp",
    "load": "calculators.loading",
    "NeuralPotential": "calculators.neural",
    "PairPotential": "calculators.pair",
    "Potential": "calculators.potential",
    "SNAP": "calculators.snap",
    "Tersoff": "calculators.three_body",
    "relax": "calculators.relaxation",
    "from_lammps": "calculators.lammps",
    "fit": "training.fit",
    "Vashishta": "calculators.three_body",
    "train": "cli.train_function",
    "Bispectrum": "descriptors.bispectrum",
    "ClusterExpansion": "descriptors.cluster_expansion",
    "Descriptor": "descriptors.custom",
    "SOAP": "descriptors.soap",
    "SymmetryFunctions": "descriptors.symmetry_functions",
    "Xi": "descriptors.xi",
    # The interface of openkim/libdescriptor.
    "AvailableDescriptors": "libdescriptor",
    "DescriptorKind": "libdescriptor",
    "NeighList": "libdescriptor",
    "compute": "libdescriptor",
    "compute_batch": "libdescriptor",
    "compute_single_atom": "libdescriptor",
    "create": "libdescriptor",
    "create_paddings": "libdescriptor",
    "get_neigh_kim": "libdescriptor",
    "gradient": "libdescriptor",
    "gradient_batch": "libdescriptor",
    "gradient_single_atom": "libdescriptor",
    "jacobian": "libdescriptor",
    "num_gradient_single_atom": "libdescriptor",
}
_SUBMODULES = ("ad", "dynamics", "libdescriptor", "neighbor")  # Attributes, with no import of their own.

__all__ = [
    "CompileError",
    "DeviceError",
    "Error",
    "ExtrapolationWarning",
    "FileFormatError",
    "InputError",
    "KernelError",
    "MissingDependencyError",
    "NotDifferentiableError",
]
__all__ += _LAZY


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY, *_SUBMODULES})
