"""Whole simulations in the runtime. The integrators have the names and the arguments of ASE's."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from libdescriptor.dynamics.langevin import Langevin as Langevin
    from libdescriptor.dynamics.nose_hoover import MTKNPT as MTKNPT
    from libdescriptor.dynamics.nose_hoover import IsotropicMTKNPT as IsotropicMTKNPT
    from libdescriptor.dynamics.nose_hoover import NoseHooverChainNVT as NoseHooverChainNVT
    from libdescriptor.dynamics.verlet import VelocityVerlet as VelocityVerlet

# Each is imported on first use, since an old ASE lacks some of the classes that they extend.
_LAZY = {
    "IsotropicMTKNPT": "nose_hoover",
    "Langevin": "langevin",
    "MTKNPT": "nose_hoover",
    "NoseHooverChainNVT": "nose_hoover",
    "VelocityVerlet": "verlet",
}

__all__ = list(_LAZY)


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})
