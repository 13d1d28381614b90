"""Refusing labels that plainly have a wrong unit or sign, before any time is spent on fitting them.

Forces, energies and stresses are all slopes of one function. So a pair potential that is fitted to the forces
says roughly how the other two differ between like structures. The bounds leave it room to be rough.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from ase.units import GPa

from libdescriptor.errors import InputError
from libdescriptor.support.arrays import Floats
from libdescriptor.training.frames import Frame, title
from libdescriptor.training.pair_model import PairModel, pairs_of

_SAMPLED_FRAMES, _SAMPLED_ATOMS, _OF_ONE_FORMULA, _MOST_ELEMENTS = 60, 5000, 12, 6
_FEWEST_PAIRS, _FEW_FRAMES, _MOST_FILES = 8, 8, 20
_LEAST_WEIGHT = 0.01  # The author has no faith in a label that weighs less.

# The share of the forces that the pair potential misses: above the first it says nothing.
_USELESS, _CLOSE = 0.6, 0.12
# A bonded atom's stiffness times its bond's length squared, in eV, is about 8 in caesium and 120 in diamond.
_SOFTEST, _STIFFEST = 3.0, 350.0
_LARGEST_VIRIAL = 60.0  # eV an atom. Iron in the Earth's core has 15.

_RIGHT = {
    "energy": "Each must be the whole structure's, in eV: not per atom, nor in hartree, rydberg or kcal/mol",
    "forces": "They must be in eV/Å, not in hartree/bohr or kcal/mol/Å, and be the negative of the gradient",
    "stress": "It must be in eV/Å³, not in GPa, kbar or bar, and positive under tension. A virial takes "
    "--virial-key",
}


class _Fault(NamedTuple):
    quantity: str
    evidence: str


def check_sources(frames: Sequence[Frame], fitted: Collection[str]) -> None:
    """The largest files alone, since sound ones could hide a wrong one, and then all of them together."""
    files: dict[str, list[Frame]] = {}
    for frame in frames:
        files.setdefault(frame.source, []).append(frame)
    for own in sorted(files.values(), key=len, reverse=True)[:_MOST_FILES]:
        check_units(own, title(own), fitted)
    if len(files) > 1:
        check_units(frames, title(frames), fitted)


def check_units(frames: Sequence[Frame], path: object, fitted: Collection[str]) -> None:
    """Of the quantities that are `fitted`. Frames with other names may come from another program."""
    groups: dict[object, list[Frame]] = {}
    for frame in frames:
        void = [x for x in _RIGHT if x not in fitted or np.mean(getattr(frame.weights, x)) < _LEAST_WEIGHT]
        names = tuple(pair for pair in frame.names if pair[0] in _RIGHT)
        groups.setdefault(names, []).append(frame._replace(**dict.fromkeys(void)))  # type: ignore[arg-type]
    for group in groups.values():
        # Where two files were joined, the sound one could hide the other.
        middle = len(group) // 2
        parts = [group, group[:middle], group[middle:]] if middle >= _FEW_FRAMES else [group]
        faults = (_inconsistency(_sample(part)) for part in parts)
        if fault := _impossible_stress(group) or next(filter(None, faults), None):
            name = dict(group[0].names).get(fault.quantity, fault.quantity)
            raise InputError(
                f"{path}: {name!r} has a wrong unit or sign: {fault.evidence}. {_RIGHT[fault.quantity]}. "
                "If the labels are right as they are, pass --trust-units"
            )


def _squeeze(gaps: Floats) -> Floats:
    """How much stiffer than at rest atoms may be, at these distances in units of their bonds."""
    return np.maximum(1.0, 0.85 / gaps) ** 6


def _virial(frame: Frame) -> Floats:
    """Stress times the volume of an atom, (9,)."""
    return np.ravel(frame.stress) * frame.atoms.cell.volume / len(frame.atoms)  # type: ignore[arg-type]


def _impossible_stress(frames: Sequence[Frame]) -> _Fault | None:
    for frame in frames:
        if frame.stress is None or (virial := np.abs(_virial(frame)).max()) < _LARGEST_VIRIAL:
            continue
        if virial > _LARGEST_VIRIAL * _squeeze(pairs_of(frame.atoms).gaps).max():
            stress = np.abs(frame.stress).max() / GPa
            return _Fault("stress", f"in {frame.origin} it would be {stress:,.0f} GPa")
    return None


def _sample(frames: Sequence[Frame]) -> list[Frame]:
    """Several frames of each of a few formulas, the commonest first."""
    formulas: dict[bytes, list[Frame]] = {}
    sizes = np.array([0.0 if frame.forces is None else np.std(frame.forces) for frame in frames])
    # The forces of relaxed or symmetric structures are noise.
    telling = np.flatnonzero(sizes > max(0.03 * np.quantile(sizes, 0.9), 1e-5))
    for index in np.random.default_rng(0).permutation(telling):
        formulas.setdefault(np.sort(frames[index].atoms.numbers).tobytes(), []).append(frames[index])
    sample: list[Frame] = []
    elements: set[int] = set()
    atoms, share = 0, max(_OF_ONE_FORMULA, _SAMPLED_FRAMES // max(len(formulas), 1))
    for alike in sorted(formulas.values(), key=len, reverse=True):
        if len(joined := elements | set(alike[0].atoms.numbers)) <= _MOST_ELEMENTS:
            room = min(share, _SAMPLED_FRAMES - len(sample), (_SAMPLED_ATOMS - atoms) // len(alike[0].atoms))
            if taken := alike[:room]:
                sample, elements, atoms = sample + taken, joined, atoms + len(taken) * len(taken[0].atoms)
    return sample


def _inconsistency(frames: Sequence[Frame]) -> _Fault | None:
    if len(frames) < 3:
        return None
    model = PairModel([frame.atoms for frame in frames], [np.asarray(frame.forces) for frame in frames])
    if not model.misfit < _USELESS:
        return None
    if evidence := _unlikely_stiffness(model):
        return _Fault("forces", evidence)
    energies = {i: [x.energy / len(x.atoms)] for i, x in enumerate(frames) if x.energy is not None}
    virials = {i: _virial(x) for i, x in enumerate(frames) if x.stress is not None}
    for quantity, labels, predicted in (
        ("energy", energies, model.energies),
        ("stress", virials, model.virials),
    ):
        if len(pairs := _like_pairs(frames, model, list(labels))) >= _FEWEST_PAIRS:
            stated = np.concatenate([np.subtract(labels[i], labels[j]) for i, j in pairs])
            implied = np.vstack([predicted[i] - predicted[j] for i, j in pairs])
            if evidence := _mismatch(stated, implied, model.misfit < _CLOSE):
                return _Fault(quantity, evidence)
    return None


def _unlikely_stiffness(model: PairModel) -> str | None:
    gaps = np.concatenate([pairs.gaps for pairs in model.pairs])
    # Atoms on a lattice show no stiffness, and a dimer is scanned to where it has none.
    shaken = [np.full(len(x.gaps), np.std(np.minimum(x.nearest, 5.0)) > 1e-3) for x in model.pairs]
    bonded = (gaps < 1.2) & np.concatenate(shaken)
    if len(shaken) < _FEW_FRAMES or bonded.mean() < 0.2 or (gaps < 1.2).mean() < 0.5:
        return None
    lengths = np.concatenate([pairs.nearest for pairs in model.pairs])[bonded]
    if len(np.unique(lengths.round(4))) < 6 * len(model.elements) ** 2:
        return None
    stiffness = np.concatenate(model.stiffness)[bonded]
    energy = stiffness * lengths**2
    if np.median(energy) < -_SOFTEST:
        return "they push displaced atoms further away"
    if np.quantile(np.abs(energy), 0.75) < _SOFTEST or np.median(energy / _squeeze(gaps[bonded])) > _STIFFEST:
        return f"they hold a bonded atom with a stiffness of {np.median(stiffness):.2g} eV/Å²"
    return None


def _like_pairs(frames: Sequence[Frame], model: PairModel, among: Sequence[int]) -> list[tuple[int, int]]:
    """Each frame with the three of its formula that are most like it."""
    formulas = {i: np.sort(frames[i].atoms.numbers).tobytes() for i in among}
    pairs = set()
    for i in among:
        distances = np.linalg.norm(model.features - model.features[i], axis=1)
        others = [j for j in np.argsort(distances) if formulas.get(j) == formulas[i] and distances[j] > 1e-7]
        pairs |= {(min(i, j), max(i, j)) for j in others[:3]}
    return sorted(pairs)


def _mismatch(stated: Floats, implied: Floats, close: bool) -> str | None:
    """Between differences of labels, and a column of them from each fit. All fits must see it."""
    sizes = np.abs(implied).mean(axis=1)
    if not np.median(sizes) > 1e-5:
        return None
    weights = 1 / (sizes + np.median(sizes))
    stated, implied = stated * weights, implied * weights[:, None]
    ratios = np.linalg.norm(stated) / np.linalg.norm(implied, axis=0)
    cosines = stated @ implied / (np.linalg.norm(implied, axis=0) * (np.linalg.norm(stated) or 1.0))
    ratio, sure = ratios[np.abs(cosines).argmax()], close and np.abs(cosines).max() > 0.95
    if not ratio:
        return "it is the same in frames whose forces show that it can't be"
    least, most = (0.6, 3) if sure else (0.18, 10) if len(stated) >= 25 else (0.12, 40)
    if ratios.max() < least:
        return f"from frame to frame it changes about {1 / ratio:.0f} times less than the forces imply"
    # Labels also vary for reasons that the model can't see, but then not in step with it.
    if ratios.min() > most and np.abs(cosines).max() > 0.5:
        return f"from frame to frame it changes about {ratio:.0f} times more than the forces imply"
    if cosines.max() < 0 and cosines.min() < (-0.6 if len(stated) > 50 else -0.95):
        return "from frame to frame it rises where the forces imply that it falls"
    return None
