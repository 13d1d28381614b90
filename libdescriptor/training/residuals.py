"""A model's weighted errors on some frames as one vector, and its exact derivatives by the parameters."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from ase.data import atomic_numbers
from numpy.typing import NDArray

from libdescriptor.engine.model import Model
from libdescriptor.engine.neighbors import Neighbors, Structure, frame
from libdescriptor.engine.results import Tangents
from libdescriptor.errors import InputError, KernelError
from libdescriptor.support.arrays import Floats
from libdescriptor.training.frames import Frame
from libdescriptor.training.loss import Weights, batches

if TYPE_CHECKING:
    import scipy.sparse

_ATOMS_AT_ONCE = 4096
# A stress has six numbers, and each shear counts for two of its nine entries.
_SHARES_OF_STRESS = (np.eye(3) + 2 * np.triu(np.ones((3, 3)), 1)) / 9


class _Batch(NamedTuple):
    frames: Sequence[Frame]
    neighbors: Neighbors
    owners: NDArray[np.intp]  # Each atom's frame in the batch.
    kept: NDArray[np.bool_]  # Which of its energies, forces and virials have a label.
    rows: NDArray[np.intp]  # Where those are among the residuals.


class Residuals:
    """Their squares add up to the loss of loss.py, but with no knee. The energies come first.

    All is at the present parameters of `model`.
    """

    def __init__(self, model: Model, frames: Sequence[Frame], weights: Weights) -> None:
        self.model, self.frames = model, frames
        sizes = np.array([len(x.atoms) for x in frames])
        self._ends = np.cumsum([0, *sizes])
        # By quantity: each label, the factor that gives its error the usual unit, and its weight.
        parts: list[list[Floats]] = [[], [], []]
        for x, size in zip(frames, sizes, strict=True):
            volume = 1.0 if x.stress is None else x.atoms.cell.volume
            own: tuple[tuple[Any, tuple[int, ...], Any, Any], ...] = (
                (x.energy, (), 1 / max(size, 1), 1.0),
                (x.forces, (size, 3), 1.0, 1 / (3 * sizes.mean())),
                (None if x.stress is None else x.stress * volume, (3, 3), 1 / volume, _SHARES_OF_STRESS),
            )
            for part, (label, shape, unit, share), a, b in zip(parts, own, weights, x.weights, strict=True):
                columns = (0.0, unit, 0.0) if label is None else (label, unit, share * a * b)
                part.append(np.reshape([np.broadcast_to(column, shape) for column in columns], (3, -1)))
        tables = [np.hstack(part) for part in parts]
        labels, units, weighs = np.hstack(tables)
        self._kept = weighs > 0
        if not self._kept.any():
            raise InputError("there is nothing to fit: every quantity in the data has the weight 0")
        self._labels, self._roots = labels[self._kept], np.sqrt(weighs[self._kept])
        self._factors = units[self._kept] * self._roots
        self._kinds = np.repeat(range(3), [table.shape[1] for table in tables])[self._kept]
        self.count = len(self._labels)
        self.scale = float(np.linalg.norm(self._labels * self._factors))

    def values(self) -> Floats:
        found = np.empty(self.count)
        for batch in self._joined:
            try:
                got = self.model.forces(batch.neighbors)
            except (InputError, KernelError) as error:
                raise self._located(error) from None
            found[batch.rows] = np.concatenate([got.energy, got.forces.ravel(), got.virial.ravel()])[
                batch.kept
            ]
        return (found - self._labels) * self._factors

    def jacobian(self, directions: scipy.sparse.csc_matrix) -> Floats:
        """(count, K), along K directions of the flat parameters. It goes by columns or by rows: the fewer."""
        found = np.empty((self.count, directions.shape[1]), order="F")
        sizes = np.diff(self._ends)
        # A long-range term has no forward derivative by its charges.
        terms = zip(self.model.terms, self.model.reads, strict=True)
        has_charges = any(term.long_range and directions[reads].nnz for term, reads in terms)
        if has_charges or directions.shape[1] * sizes.sum() > np.dot(3 * sizes + 7, sizes):
            for batch in self._single:
                for place, row in enumerate(batch.rows):
                    found[row] = self._pulled_back(batch, np.eye(1, len(batch.rows), place)[0]) @ directions
            return found
        for column in range(directions.shape[1]):
            tangents = Tangents(parameters=directions[:, [column]].toarray()[:, 0])
            for batch in self._joined:
                energies, change = self.model.vjp_tangent(batch.neighbors, tangents)
                energy = np.bincount(batch.owners, energies[:, 0], len(batch.frames))
                whole = np.concatenate([energy, -change.positions.ravel(), change.strain.ravel()])
                found[batch.rows, column] = whole[batch.kept] * self._factors[batch.rows]
        return found

    def sampled_row(self, index: int, generator: np.random.Generator) -> Floats:
        """One frame's rows of the Jacobian J, added with random signs. The mean outer product is its JᵀJ."""
        batch = self._batch(index, index + 1)
        return self._pulled_back(batch, generator.choice([-1.0, 1.0], len(batch.rows)))

    def compositions(self) -> Floats:
        """(count, S): how the residuals change with each species' zero of energy."""
        numbers = [atomic_numbers[symbol] for symbol in self.model.species]
        counts = np.array([np.sum(x.atoms.numbers[:, None] == numbers, axis=0) for x in self.frames])
        counts = counts[self._kept[: len(self.frames)]]
        found = np.zeros((self.count, len(numbers)))
        found[: len(counts)] = counts * self._factors[: len(counts), None]
        return found

    def offsets(self, residuals: Floats) -> Floats:
        """(S,): the energies of the species that, added to the model's, best bring it to the labels."""
        shares = self.compositions()[self._kinds == 0]
        if not len(shares):
            return np.zeros(shares.shape[1])
        # Where all frames have one composition, the data can't tell the elements apart: they share alike.
        wanted, alike = -residuals[: len(shares)], shares.sum(axis=1)
        mean = wanted @ alike / (alike @ alike)
        return (mean + np.linalg.lstsq(shares, wanted - mean * alike, rcond=1e-9)[0]) * shares.any(axis=0)

    def errors(self, residuals: Floats) -> dict[str, float]:
        """Root mean squares, with no weights: in eV an atom, eV/Å and eV/Å³."""
        parts = {name: (residuals / self._roots)[self._kinds == i] for i, name in enumerate(Weights._fields)}
        return {name: float(np.sqrt(np.mean(part**2))) for name, part in parts.items() if len(part)}

    def _pulled_back(self, batch: _Batch, cotangent: Floats) -> Floats:
        """Of a batch of one frame."""
        whole = np.zeros(len(batch.kept))
        whole[batch.kept] = cotangent * self._factors[batch.rows]
        forces, strain = whole[1:-9].reshape(-1, 3), whole[-9:].reshape(1, 3, 3)
        return self.model.fitting_gradient(
            batch.neighbors, -forces, strain, np.full((len(forces), 1), whole[0])
        )

    @cached_property
    def _joined(self) -> list[_Batch]:
        if self.model.has_long_range:
            return self._single
        ends = np.cumsum([len(batch) for batch in batches(self.frames, _ATOMS_AT_ONCE)]).tolist()
        try:
            return [self._batch(start, stop) for start, stop in zip([0, *ends], ends, strict=False)]
        except InputError as error:
            raise self._located(error) from None

    @cached_property
    def _single(self) -> list[_Batch]:
        return [self._batch(index, index + 1) for index in range(len(self.frames))]

    @cached_property
    def _rows(self) -> NDArray[np.intp]:
        return np.cumsum(self._kept) - 1

    def _batch(self, start: int, stop: int) -> _Batch:
        frames, ends, count = self.frames[start:stop], self._ends, len(self.frames)
        structures = [x.atoms for x in frames]
        try:
            for atoms in structures:
                self.model.check_elements(atoms.numbers)
            neighbors = self.model.neighbors_of(structures)
        except InputError as error:
            raise (error.at(frames[0].origin) if len(frames) == 1 else error) from None
        if self.model.has_long_range:
            (atoms,) = structures
            arrays = frame(atoms.positions, atoms.numbers, atoms.cell.array, atoms.pbc)
            neighbors.structure = Structure._make([*arrays, atoms.arrays.get("initial_charges")])
        forces = count + np.arange(3 * ends[start], 3 * ends[stop])
        places = np.concatenate(
            [np.arange(start, stop), forces, count + 3 * ends[-1] + np.arange(9 * start, 9 * stop)]
        )
        kept, owners = self._kept[places], np.repeat(np.arange(len(frames)), np.diff(ends[start : stop + 1]))
        return _Batch(frames, neighbors, owners, kept, self._rows[places[kept]])

    def _located(self, error: InputError | KernelError) -> Exception:
        """The error of the first frame that fails alone."""
        for index, each in enumerate(self.frames):
            neighbors = self._batch(index, index + 1).neighbors
            try:
                self.model.forces(neighbors)
            except (InputError, KernelError) as own:
                return own.at(each.origin)
        return error
