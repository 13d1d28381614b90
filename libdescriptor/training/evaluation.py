"""Any calculator's errors on labelled frames, by kind of frame, and apart from its zero of energy."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from ase.data import chemical_symbols
from ase.stress import voigt_6_to_full_3x3_stress

from libdescriptor.calculators.base import ModelCalculator
from libdescriptor.errors import ExtrapolationWarning, InputError, KernelError
from libdescriptor.support.arrays import Floats
from libdescriptor.training.frames import Frame
from libdescriptor.training.loss import ATOMS_AT_ONCE, batches
from libdescriptor.training.report import SHIFTED, Comparison, Errors, gathered

# The zeros differ if a shift of at least this many eV an atom removes at least this share of the error.
_LEAST_SHIFT, _LEAST_SHARE = 0.02, 0.5


class Evaluation(NamedTuple):
    groups: dict[str, Comparison]  # By config_type, or else by file.
    whole: Comparison
    shifts: dict[str, float]  # What the shifted energy adds for an atom of each element, if there is one.


def evaluate(calc: ModelCalculator, frames: Sequence[Frame]) -> Evaluation:
    with warnings.catch_warnings():  # The errors themselves say more.
        warnings.simplefilter("ignore", ExtrapolationWarning)
        errors = list(_errors(calc, frames))
    shifts, shifted = _shifts(frames, errors)

    def comparison(members: Sequence[int]) -> Comparison:
        found = gathered([frames[i] for i in members], (errors[i] for i in members))
        if shifts and "Energy" in found.pairs:
            own = [i for i in members if frames[i].energy is not None]
            found.pairs[SHIFTED] = found.pairs["Energy"][0], shifted[own]
        return found

    several = len({frame.source for frame in frames}) > 1
    groups: dict[str, list[int]] = {}
    for i, frame in enumerate(frames):
        groups.setdefault(frame.config_type or (frame.source if several else "(no type)"), []).append(i)
    parts = {name: comparison(groups[name]) for name in sorted(groups) if list(groups) != ["(no type)"]}
    return Evaluation(parts, comparison(range(len(frames))), shifts)


def _errors(calc: ModelCalculator, frames: Sequence[Frame]) -> Iterator[Errors]:
    for batch in batches(frames, ATOMS_AT_ONCE):
        for frame, result in zip(batch, _results(calc, batch), strict=True):
            stress = np.zeros((3, 3))
            if frame.stress is not None:
                stress = voigt_6_to_full_3x3_stress(result["stress"]) - frame.stress
            forces = result["forces"] - (0.0 if frame.forces is None else frame.forces)
            yield Errors((result["energy"] - (frame.energy or 0.0)) / len(frame.atoms), forces, stress)


def _results(calc: ModelCalculator, frames: Sequence[Frame]) -> list[dict[str, Any]]:
    try:
        return calc.compute([frame.atoms for frame in frames])
    except (InputError, KernelError):
        for frame in frames:
            try:
                calc.compute(frame.atoms)
            except (InputError, KernelError) as error:
                raise error.at(frame.origin) from None
        raise


def _shifts(frames: Sequence[Frame], errors: Sequence[Errors]) -> tuple[dict[str, float], Floats]:
    """The energy of each element that best brings the model to the labels, and the errors that are left."""
    known = np.array([frame.energy is not None for frame in frames])
    raw = np.array([error.energy for error in errors])
    if not known.any():
        return {}, raw
    counts = np.array([np.bincount(x.atoms.numbers, minlength=len(chemical_symbols)) for x in frames])
    numbers = np.flatnonzero(counts[known].any(axis=0))
    shares = counts[:, numbers] / counts.sum(axis=1, keepdims=True)
    # Where all frames have one composition, the data can't tell the elements apart: they share alike.
    mean = raw[known].mean()
    change, _, rank, _ = np.linalg.lstsq(shares[known], raw[known] - mean, rcond=1e-6)
    shifts = -(mean + change)
    left = raw + shares @ shifts
    # With few frames a shift absorbs any error, so what is left is judged by its degrees of freedom.
    if (spare := known.sum() - rank) < 1:
        return {}, raw
    before, after = np.sqrt(np.mean(raw[known] ** 2)), np.sqrt(np.sum(left[known] ** 2) / spare)
    if before < _LEAST_SHIFT or after > (1 - _LEAST_SHARE) * before:
        return {}, raw
    return {chemical_symbols[z]: float(x) for z, x in zip(numbers, shifts, strict=True)}, left
