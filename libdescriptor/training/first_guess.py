"""The untrained model, with its lengths, scales and energy offsets taken from the data."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers, chemical_symbols, covalent_radii
from scipy.special import expit

from libdescriptor.calculators.neural import NeuralPotential
from libdescriptor.descriptors.base import DescriptorBase
from libdescriptor.engine.neighbors import Neighbors
from libdescriptor.errors import InputError
from libdescriptor.support.arrays import Floats
from libdescriptor.training.blocks import is_shared
from libdescriptor.training.frames import Frame
from libdescriptor.training.free_atoms import COHESIVE, is_isolated
from libdescriptor.training.loss import predictions

_SHORTEST_CUTOFF, _LONGEST_CUTOFF = 5.0, 8.0
_LONGEST_BOND = 6.0
_FIRING = 4.0
SAMPLED_ATOMS = 4000  # Of each element.


class Lengths(NamedTuple):
    """A default descriptor's, as shares of the data's."""

    cutoff_per_bond: float
    inner_per_closest: float


LENGTHS, LENGTHS_OF_VERSION_1 = Lengths(2.6, 0.4), Lengths(3.0, 0.75)


class Survey:
    """The species of some frames, and the distances between them. It refuses frames that can't be used."""

    def __init__(self, frames: Sequence[Frame], shares: Lengths = LENGTHS) -> None:
        self.shares = shares
        numbers = np.unique(np.concatenate([frame.atoms.numbers for frame in frames]))
        self.species = [chemical_symbols[number] for number in numbers]
        self._closest = np.full((len(numbers),) * 2, np.inf)
        nearest: list[list[float]] = [[] for _ in numbers]
        for frame in frames:
            atoms, kinds = frame.atoms, np.searchsorted(numbers, frame.atoms.numbers)
            try:
                neighbors = Neighbors(atoms.positions, kinds, atoms.cell.array, atoms.pbc)
                i, j, shift = neighbors.pairs(_LONGEST_BOND, 1)
            except InputError as error:
                raise InputError(f"{frame.origin}: {error}") from None
            distances = np.linalg.norm(
                atoms.positions[j] - atoms.positions[i] + shift @ atoms.cell.array, axis=1
            )
            np.minimum.at(self._closest, (kinds[i], kinds[j]), distances)
            own = np.full(len(atoms), _LONGEST_BOND)
            np.minimum.at(own, i, distances)
            for kind in set(kinds):
                if len(atoms) > 1 or len(i):  # An isolated atom says nothing of bonds.
                    nearest[kind].append(np.median(own[kinds == kind]))
        bond = max((float(np.median(lengths)) for lengths in nearest if lengths), default=0.0)
        self.cutoff = round(
            float(np.clip(shares.cutoff_per_bond * bond, _SHORTEST_CUTOFF, _LONGEST_CUTOFF)), 1
        )

    def closest(self, descriptor: DescriptorBase) -> Floats:
        """For each pair of its species, where the data ends: at most a covalent bond, and within reach."""
        order = [self.species.index(symbol) for symbol in descriptor.species]
        radii = covalent_radii[[atomic_numbers[symbol] for symbol in descriptor.species]]
        bonds = np.add.outer(radii, radii)
        seen = np.minimum(self._closest[np.ix_(order, order)], bonds)
        if is_shared(descriptor):  # A pair that the data happens to keep apart is no stiffer than the others.
            seen = bonds * (seen / bonds).min()
        return np.minimum(seen.round(3), 0.75 * np.asarray(descriptor._reach(descriptor.parameters)))


def first_guess(
    descriptor: DescriptorBase,
    frames: Sequence[Frame],
    survey: Survey,
    hidden: Sequence[int],
    seed: int,
    free: Mapping[str, float],
    **options: Any,
) -> NeuralPotential:
    """Standardised inputs, random layers, and a last one that holds the unit of energy and the offset."""
    generator = np.random.default_rng([seed, 1])
    if free:
        frames = [frame for frame in frames if not is_isolated(frame.atoms)] or frames
    squares = [float(np.mean(frame.forces**2)) for frame in frames if frame.forces is not None]
    unit = max(float(np.sqrt(np.mean(squares or [0.0]))), 0.1)  # The work of a typical force over 1 Å.
    bound = {symbol: energy - COHESIVE[atomic_numbers[symbol]] for symbol, energy in free.items()}
    networks: dict[str, list[Any]] = {}
    for element, (mean, spread) in zip(descriptor.species, _statistics(descriptor, frames), strict=True):
        if is_shared(descriptor):
            generator = np.random.default_rng([seed, 1])
        layers: list[Any] = [("scale", 1 / spread, -mean / spread)]
        width = descriptor.width
        for size in hidden:
            layers += [("linear", generator.normal(0, width**-0.5, (size, width)), np.zeros(size)), "silu"]
            width = size
        last = ("linear", generator.normal(0, 0.1 * width**-0.5, (1, width)), [0.0])
        if element in free:
            alone = descriptor.compute(Atoms([element]))[0]
            _raise_free_atom(layers, last[1][0], alone, COHESIVE[atomic_numbers[element]] / unit)
        networks[element] = [*layers, last, ("scale", [unit], [bound.get(element, 0.0)])]
    # The repulsion begins where the data ends. Any further out, the network would have to undo some of it.
    closest = survey.closest(descriptor)
    model = NeuralPotential(descriptor, networks, repulsion=closest if closest.all() else None, **options)

    if not (frames := [frame for frame in frames if frame.energy is not None]):
        return model
    numbers = [atomic_numbers[element] for element in descriptor.species]
    shares = np.array([np.mean(frame.atoms.numbers[:, None] == numbers, axis=0) for frame in frames])
    left = -np.concatenate([batch.energy_errors for batch in predictions(model.to_model(), frames)])
    # Where all frames have about one composition, the data can't tell the elements apart: they share alike.
    roots = np.sqrt([frame.weights.energy for frame in frames])
    mean = np.average(left, weights=roots**2)
    offsets = mean + np.linalg.lstsq(shares * roots[:, None], (left - mean) * roots, rcond=1e-6)[0]
    offsets += [bound.get(element, 0.0) for element in networks]
    model.set({f"{key}.{len(networks[key]) - 1}.bias": x for key, x in zip(networks, offsets, strict=True)})
    return model


def _raise_free_atom(layers: Sequence[Any], last: Floats, alone: Floats, height: float) -> None:
    """Start with the free atom so far above a typical one, or a short fit would spend itself on that.

    The first neuron is made to fire only as the neighbours vanish, and `last` weighs what then changes.
    """
    empty = layers[0][1] * alone + layers[0][2]  # The standardised descriptor of no neighbours.
    if np.abs(empty).max() < 1e-6:
        return
    values = np.stack([empty, np.zeros_like(empty)])
    for index, (_, weight, bias) in enumerate(layers[1::2]):
        if index == 0:
            weight[0], bias[0] = _FIRING * 2 * empty / (empty @ empty), -_FIRING
        values = values @ weight.T + bias
        values *= expit(values)
    change = values[0] - values[1]
    # With one hidden layer that neuron does it all, and the others add no noise.
    direction = np.eye(len(change))[0] if len(layers) == 3 else change
    last += direction * (height - last @ change) / (direction @ change)


def _statistics(descriptor: DescriptorBase, frames: Sequence[Frame]) -> Iterator[tuple[Floats, Floats]]:
    """Each element's mean and spread of every column."""
    rows: dict[int, list[Floats]] = {atomic_numbers[element]: [] for element in descriptor.species}
    counts = dict.fromkeys(rows, 0)
    for index in np.random.default_rng(0).permutation(len(frames)):
        atoms = frames[index].atoms
        if lacking := [number for number in set(atoms.numbers) if counts[number] < SAMPLED_ATOMS]:
            values = descriptor.compute(atoms)
            for number in lacking:
                rows[number].append(values[atoms.numbers == number])
                counts[number] += len(rows[number][-1])
    samples = [np.concatenate(parts or [np.zeros((0, descriptor.width))]) for parts in rows.values()]
    pooled = np.concatenate(samples)
    # A column that hardly varies in the data may do so in dynamics, and must not be blown up.
    floor = 0.01 * pooled.var(axis=0) + 1e-4 * pooled.mean(axis=0) ** 2
    floor += 1e-4 * np.median(floor[floor > 0]) if floor.any() else 1.0
    for own in samples:
        sample = pooled if is_shared(descriptor) or not len(own) else own
        yield sample.mean(axis=0), np.sqrt(sample.var(axis=0) + floor)
