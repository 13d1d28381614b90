"""The energy of each element's free atom, on the labels' own scale."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers
from ase.geometry import minkowski_reduce

from libdescriptor.errors import InputError
from libdescriptor.support.arrays import Floats
from libdescriptor.training.frames import Frame

# In eV an atom, by atomic number: the measured energy that takes an element's standard state apart at 0 K.
# Those of He, Pm, At, Fr, Pa and the elements past Cm are guesses from their neighbours.
_COHESIVE = """
    0 2.24 0.01 1.63 3.32 5.81 7.37 4.88 2.56 0.80 0.02 1.11 1.51 3.39 4.63 3.43 2.85 1.24 0.08
    0.93 1.84 3.90 4.85 5.31 4.10 2.92 4.28 4.39 4.44 3.49 1.35 2.81 3.85 2.96 2.46 1.22 0.12
    0.85 1.72 4.37 6.25 7.57 6.82 6.85 6.74 5.75 3.89 2.95 1.16 2.52 3.14 2.75 2.19 1.11 0.16
    0.80 1.90 4.47 4.32 3.70 3.40 2.8 2.14 1.86 4.14 4.05 3.04 3.14 3.29 2.42 1.60 4.43
    6.44 8.10 8.90 8.03 8.17 6.94 5.84 3.81 0.67 1.88 2.03 2.18 1.50 1.0 0.20
    0.8 1.66 4.25 6.20 5.9 5.55 4.73 3.60 2.73 3.99
"""
COHESIVE = np.array([*_COHESIVE.split(), *[2.5] * 22], dtype=float)
_ISOLATING, _SURELY_ISOLATING = 6.0, 10.0  # In Å: an atom this far from its images is free.
_STRONGEST_BINDING = 20.0  # In eV an atom. Tungsten has up to 13.
_RARE = 0.05  # An element's estimate takes the error of a frame's energy per atom, over its share there.
_LOWEST_SHARE = 0.02  # So many of the frames may lie below what counts as the ground state.


class FreeAtoms(NamedTuple):
    energies: dict[str, float]  # In eV, by element.
    summary: str


def parse(words: Sequence[str]) -> dict[str, float]:
    """From words such as Si=-0.81."""
    given = {}
    for word in " ".join(words).replace(",", " ").split():
        symbol, _, text = word.partition("=")
        try:
            energy = float(text)
        except ValueError:
            energy = math.nan
        if symbol not in atomic_numbers or symbol in given or not math.isfinite(energy):
            raise InputError(
                f"--e0 takes each element once, with an energy, as in Si=-0.81: not {word!r:.80}"
            )
        given[symbol] = energy
    return given


def free_atoms(
    frames: Sequence[Frame], species: Sequence[str], given: Mapping[str, float], reach: float = _ISOLATING
) -> FreeAtoms:
    """Isolated atoms among the frames count first, then `given`, and then pairs beyond the model's `reach`.

    The rest are estimated from energies.
    """
    if extra := sorted(given.keys() - set(species)):
        raise InputError(f"--e0 names {', '.join(extra)}, which the training data lacks")
    labelled = [(frame.atoms, frame.energy) for frame in frames if frame.energy is not None]
    measured = _measured([(atoms, energy) for atoms, energy in labelled if is_isolated(atoms)])
    known = dict(given) | measured
    others = [(atoms, energy) for atoms, energy in labelled if not is_isolated(atoms)]
    shares = np.array([[np.mean(atoms.symbols == symbol) for symbol in species] for atoms, _ in others])
    estimated, parted = {}, {}
    if others:
        per_atom = np.array([energy / len(atoms) for atoms, energy in others])
        estimated = _estimated(species, shares, per_atom, known)
        for symbol, energy in given.items():
            _check_binds(symbol, energy, per_atom[shares[:, list(species).index(symbol)] == 1])
        binding = shares @ [(known | estimated).get(symbol, 0.0) for symbol in species] - per_atom
        if given and (depth := np.median(binding)) > _STRONGEST_BINDING:
            raise InputError(
                f"--e0 puts the free atoms {depth:.0f} eV an atom above the frames, and nothing binds so "
                "strongly. Give the free atoms' own energies, from the same method as the labels"
            )
        # To the model such atoms are free, so any other energy would contradict the data.
        is_apart = np.array([_spacing(atoms) >= reach for atoms, _ in others])
        columns = np.isin(species, list(estimated)) & shares[is_apart].any(axis=0)
        if columns.any():
            errors = np.linalg.lstsq(shares[is_apart][:, columns], binding[is_apart], rcond=1e-6)[0]
            symbols = np.array(species)[columns].tolist()
            parted = {x: estimated.pop(x) - error for x, error in zip(symbols, errors.tolist(), strict=True)}
    if rare := [x for x in estimated if shares[:, list(species).index(x)].max() < _RARE]:
        warnings.warn(
            f"no frame has {_RARE:.0%} of {' or '.join(rare)}, so the estimate of its free atom may be off "
            "by several eV. If such atoms could leave, give --e0, or add an isolated one to the data.",
            stacklevel=1,
        )
    sources = {
        "from isolated atoms in the data": measured,
        "from --e0": {symbol: energy for symbol, energy in given.items() if symbol not in measured},
        "from atoms in the data that are further apart than the cutoff": parted,
        "estimated from tabulated cohesive energies (--e0 sets them)": estimated,
    }
    parts = [
        ", ".join(f"{symbol} {energy:.3f} eV" for symbol, energy in energies.items()) + f", {source}"
        for source, energies in sources.items()
        if energies
    ]
    return FreeAtoms(known | parted | estimated, "; ".join(parts))


def is_isolated(atoms: Atoms) -> bool:
    return len(atoms) == 1 and _spacing(atoms) >= _ISOLATING


def _spacing(atoms: Atoms) -> float:
    """The shortest distance among one or two atoms and their images. More atoms count as touching."""
    if len(atoms) > 2:
        return 0.0
    lengths = [np.inf if len(atoms) == 1 else atoms.get_distance(0, 1, mic=atoms.pbc.any())]
    if atoms.pbc.any():
        reduced = minkowski_reduce(atoms.cell.complete(), atoms.pbc)[0]
        lengths += list(np.linalg.norm(reduced[atoms.pbc], axis=1))
    return float(min(lengths))


def _measured(isolated: Sequence[tuple[Atoms, float]]) -> dict[str, float]:
    """The end of a scan of volumes may still bind, so only each element's loneliest atoms count."""
    found: dict[str, dict[float, list[float]]] = {}
    for atoms, energy in isolated:
        spacing = min(round(_spacing(atoms), 1), _SURELY_ISOLATING)
        found.setdefault(atoms.symbols[0], {}).setdefault(spacing, []).append(energy)
    return {symbol: float(np.mean(own[max(own)])) for symbol, own in found.items()}


def _estimated(
    species: Sequence[str], shares: Floats, per_atom: Floats, known: Mapping[str, float]
) -> dict[str, float]:
    """The most strongly bound frames lie the tabulated energies below the free atoms."""
    unknown = np.array([symbol not in known for symbol in species]) & shares.any(axis=0)
    if not unknown.any():
        return {}
    cohesive = COHESIVE[[atomic_numbers[symbol] for symbol in species]]
    left = per_atom + shares @ (cohesive - [known.get(symbol, 0.0) for symbol in species])
    rows = shares[:, unknown].any(axis=1)
    # Where a known element binds otherwise than the table says, a few atoms among it must not get the blame.
    if (hosts := shares[~rows].any(axis=0)).any():
        left -= shares[:, hosts] @ _lowest(shares[~rows][:, hosts], left[~rows])
    energies = _lowest(shares[rows][:, unknown], left[rows])
    return dict(zip(np.array(species)[unknown].tolist(), energies.tolist(), strict=True))


def _lowest(shares: Floats, per_atom: Floats) -> Floats:
    """The energies of the elements that add up to those of the lowest frames."""
    energies = np.linalg.lstsq(shares, per_atom, rcond=1e-6)[0]
    return energies + np.quantile((per_atom - shares @ energies) / shares.sum(axis=1), _LOWEST_SHARE)


def _check_binds(symbol: str, energy: float, pure: Floats) -> None:
    if len(pure) and energy < pure.min() - 0.5:
        raise InputError(
            f"--e0 puts a free {symbol} atom at {energy:g} eV, below every frame of {symbol}, of which "
            f"the lowest has {pure.min():.3f} eV an atom. Give the free atom's own energy, from the same "
            "method as the labels"
        )
