"""A potential as a sum of terms on one neighbour list. All that evaluates a potential goes through this."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from operator import add
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from libdescriptor.compiler.kernels.execution import DEFAULT, Execution
from libdescriptor.compiler.kernels.request import FORCES, Request
from libdescriptor.engine import _runtime
from libdescriptor.engine.coulomb.damped import Damped
from libdescriptor.engine.coulomb.term import Charges, LongRange
from libdescriptor.engine.evaluator import Evaluator
from libdescriptor.engine.kernel import Kernel
from libdescriptor.engine.neighbors import MAX_NEIGHBORS, Neighbors, Structure
from libdescriptor.engine.programs import CutoffRule, Place
from libdescriptor.engine.results import Adjoints, Forces, Tangents
from libdescriptor.engine.terms import Term, Watch
from libdescriptor.errors import InputError
from libdescriptor.support.arrays import Floats, finite
from libdescriptor.support.parameters import Parameters

if TYPE_CHECKING:
    import scipy.sparse

# Sets of atomic numbers that have no parameters together, each with a message. That may hold a local path.
Uncovered = Sequence[tuple[Sequence[int], str]]


class Model(Evaluator):
    """Species, named parameters and terms. Its methods are those of a `Kernel` with one output.

    Each term must know all the species that it acts on, in any order. `parameters` is flat: the `named`
    ones, and then each term's constants. `reads` gives the positions in it of each term's own.

    With a long-range term it takes one structure at a time, as a tracker gives it.
    """

    outputs = 1

    def __init__(
        self,
        species: Sequence[str],
        named: Parameters,
        terms: Sequence[Term],
        uncovered: Uncovered = (),
        *,
        threads: int | None = None,
        max_neighbors: int = MAX_NEIGHBORS,
        execution: Execution = DEFAULT,
    ) -> None:
        super().__init__(species, threads, max_neighbors, execution)
        self.named, self.terms, self.uncovered = named, tuple(terms), uncovered
        end, starts = len(named.flat), np.cumsum([np.size(value) for value in named.values()], dtype=int)
        positions = dict(zip(named, np.split(np.arange(end), starts), strict=False))
        self.reads: list[NDArray[np.intp]] = []
        for term in terms:
            runs = [*(positions[name] for name in term.names), end + np.arange(len(term.constants))]
            self.reads.append(np.concatenate(runs).astype(np.intp))
            end += len(term.constants)
        self.parameters: Floats = np.concatenate([named.flat, *(term.constants for term in terms)])
        self.parameters.flags.writeable = False
        self._is_one_term = len(terms) == 1 and np.array_equal(self.reads[0], np.arange(len(self.parameters)))
        own = list(zip(self.terms, self.reads, strict=True))
        self._near = [(term, reads) for term, reads in own if not term.long_range]
        self._far = [
            ((Damped if term.long_range.damping else LongRange)(term, self.species, execution), reads)
            for term, reads in own
            if term.long_range
        ]
        self.is_watched = any(term.watched for term in terms)
        self.has_long_range = bool(self._far)
        self.reads_charges = any(term.law.charges == "structure" for term, _ in self._far)
        self._rules = {term.source: CutoffRule(term.source) for term in terms}
        self._kernels: list[Kernel] = []
        # A site kernel may be slow to compile, and its parameters came through a reader that checked them.
        for term, reads in self._near:
            if term.kind == "pair" or term.cutoffs != "compiled":
                self._cutoffs_of(term, self.parameters[reads])

    def copy(self, **options: Any) -> Model:
        options = {name: getattr(self, name) for name in ("threads", "max_neighbors", "execution")} | options
        model = Model(self.species, self.named, self.terms, self.uncovered, **options)
        if model.execution == self.execution:
            model.audit = self.audit
        for (new, _), (old, _) in zip(model._far, self._far, strict=True):
            new.warned = old.warned
        return model

    @property
    def kernels(self) -> list[Kernel]:
        """One for each term that has a cutoff."""
        if not self._kernels:
            self._bind(self.parameters)
        for kernel in self._kernels:
            kernel.thread_count, kernel.audit = self.thread_count, self.audit
        return self._kernels

    @property
    def cutoffs(self) -> Floats:
        """(S, S): the longest of any term that has one."""
        return reduce(
            np.maximum, (kernel.cutoffs for kernel in self.kernels), np.zeros((len(self.species),) * 2)
        )

    def long_range(self, structure: Structure) -> list[Charges]:
        """The long-range terms on this structure."""
        return [term.on(structure, self.parameters[reads], self.thread_count) for term, reads in self._far]

    def set_named(self, named: Parameters) -> None:
        """Replace the named parameters, with no recompiling. On an error nothing changes."""
        self.set_parameters(np.concatenate([named.flat, self.parameters[len(named.flat) :]]))
        self.named = named
        if self.execution.is_mixed:
            self.audit = self.audit.after_change(named.values())

    def set_parameters(self, parameters: ArrayLike) -> None:
        """The same for the flat ones, as an optimiser needs it. `named` and `copy` don't follow."""
        flat = finite(parameters, "parameters", len(self.parameters)).copy()
        flat.flags.writeable = False
        self._bind(flat)
        self.parameters = flat
        self._parameters_changed()

    def allow_extrapolation(self) -> list[str]:
        """Let terms go on past what they cover. Return the warnings of those that didn't before."""
        warnings, flat = [term.warning for term in self.terms if term.warning], self.parameters.copy()
        flat[[reads[-1] for term, reads in zip(self.terms, self.reads, strict=True) if term.warning]] = 1.0
        self.terms = tuple(
            replace(term, constants=(*term.constants[:-1], 1.0), warning="") if term.warning else term
            for term in self.terms
        )
        if warnings:
            self.set_parameters(flat)
        return warnings

    @property
    def watch(self) -> Watch:
        """That of the watched terms. With none it is OFF."""
        return Watch(int(min((term.constants[0] for term in self.terms if term.watched), default=Watch.OFF)))

    def watch_places(self) -> list[int]:
        """Where `parameters` holds it."""
        own = zip(self.terms, self.reads, strict=True)
        return [int(reads[-len(term.constants)]) for term, reads in own if term.watched]

    def set_watch(self, watch: Watch) -> None:
        if self.is_watched:
            flat = self.parameters.copy()
            flat[self.watch_places()] = watch
            self.set_parameters(flat)
            self.terms = tuple(
                replace(term, constants=(float(watch), *term.constants[1:])) if term.watched else term
                for term in self.terms
            )

    def check_elements(self, numbers: NDArray[Any]) -> None:
        for group, message in self.uncovered:
            if all(number in numbers for number in group):
                raise InputError(message)

    def explain(self) -> str:
        lines = [kernel.info(FORCES).explanation for kernel in self.kernels]
        lines += [term.explain() for term, _ in self._far]
        return "\n".join(lines + self.audit.explain() * self.execution.is_mixed)

    def ptx(self, arch: str) -> str:
        """That of the forces, with a kernel for each term. A long-range term gives that of its near part."""
        from libdescriptor.compiler.kernels.device_code import ptx_of

        kernels = [*self.kernels, *(term.last_pairs() for term, _ in self._far)]
        return ptx_of([kernel.on_device.kernel(FORCES).code for kernel in kernels], arch)

    def programs(self, request: Request) -> list[_runtime.Program]:
        return [program for kernel in self.kernels for program in kernel.programs(request)]

    def values(self, neighbors: Neighbors) -> Floats:
        return reduce(add, (part.values(neighbors) for part in self._parts(neighbors)))

    def forces(self, neighbors: Neighbors, *, virials: bool = False) -> Forces:
        parts = self._parts(neighbors)
        if self.execution.is_on_device and neighbors.is_for_device:  # There the terms add to the same arrays.
            kernels = [part.pairs if isinstance(part, Charges) else part for part in parts]
            found = [self._together(kernels, neighbors, virials)]
            found += [part.smooth_forces(virials) for part in parts if isinstance(part, Charges)]
        else:
            found = [part.forces(neighbors, virials=virials) for part in parts]
        return Forces(*map(_total, zip(*found, strict=True)))

    def vjp(
        self, neighbors: Neighbors, cotangent: ArrayLike | None = None, *, parameters: bool = False
    ) -> Adjoints:
        return self._joined(
            [part.vjp(neighbors, cotangent, parameters=parameters) for part in self._parts(neighbors)]
        )

    def jvp(self, neighbors: Neighbors, tangents: Tangents) -> Floats:
        return reduce(add, (part.jvp(neighbors, own) for part, own in self._shares(neighbors, tangents)))

    def vjp_tangent(
        self,
        neighbors: Neighbors,
        tangents: Tangents,
        cotangent: ArrayLike | None = None,
        cotangent_tangent: ArrayLike | None = None,
        *,
        parameters: bool = False,
    ) -> tuple[Floats, Adjoints]:
        parts = [
            part.vjp_tangent(neighbors, own, cotangent, cotangent_tangent, parameters=parameters)
            for part, own in self._shares(neighbors, tangents)
        ]
        return _total(change for change, _ in parts), self._joined([adjoints for _, adjoints in parts])

    def fitting_gradient(
        self, neighbors: Neighbors, positions: ArrayLike, strain: ArrayLike, cotangent_tangent: ArrayLike
    ) -> Floats:
        parts = (
            np.zeros(len(part.parameters))
            if isinstance(part, Kernel) and part.source.frozen == ((0, len(part.parameters)),)
            else part.fitting_gradient(neighbors, positions, strain, cotangent_tangent)
            for part in self._parts(neighbors)
        )
        return self._gathered(parts)

    def hessian(self, neighbors: Neighbors, cotangent: ArrayLike | None = None) -> scipy.sparse.bsr_matrix:
        return reduce(add, (part.hessian(neighbors, cotangent) for part in self._parts(neighbors)))

    def hessian_rows(self, neighbors: Neighbors, atoms: NDArray[Any]) -> Floats:
        """(len(atoms), N, 3, 3). A long-range term's Hessian is dense, and only these rows of it are made."""
        rows = np.zeros((len(atoms), neighbors.atoms, 3, 3))
        for part in self._parts(neighbors):
            if isinstance(part, Charges):
                part.add_hessian_rows(neighbors, atoms, rows)
                continue
            blocks = part.hessian(neighbors)
            for row, atom in zip(rows, atoms, strict=True):
                span = slice(blocks.indptr[atom], blocks.indptr[atom + 1])
                row[blocks.indices[span]] += blocks.data[span]
        return rows

    def _audit_on(self, neighbors: Neighbors, mixture: bytes) -> None:
        """Coulomb's near part is left out: it is one short series."""
        name = " + ".join(kernel.source.name for kernel in self.kernels)
        self.audit.decide(lambda way: [x.sample(way, neighbors) for x in self.kernels], FORCES, name, mixture)

    def _parts(self, neighbors: Neighbors) -> Sequence[Kernel | Charges]:
        """The kernels, and then the long-range terms."""
        if not self._far:
            return self.kernels
        if neighbors.structure is None:
            raise InputError("Coulomb takes one whole structure at a time, through its calculator")
        far = self.long_range(neighbors.structure)
        neighbors.reach_at_least(max(self.cutoffs.max(), *(part.pairs.cutoffs.max() for part in far)))
        return [*self.kernels, *far]

    def _together(self, kernels: Sequence[Kernel], neighbors: Any, virials: bool) -> Forces:
        terms = [kernel.on_device for kernel in kernels]
        got = self.attempt(lambda tried: neighbors.evaluate(terms, tried, sign=-1.0, virials=virials), FORCES)
        return got.as_forces()

    def _cutoffs_of(self, term: Term, own: Floats) -> Floats:
        """By the model's species."""
        if term.cutoffs == "last" and not own[-1] > 0:
            raise InputError(f"the cutoff must be positive, not {own[-1]}")
        if term.cutoffs == "last":
            return own[-1] * self.acts(term)
        matrix = self._rules[term.source](own) if term.cutoffs == "compiled" else np.array(term.cutoffs)
        return matrix[np.ix_(*[self.codes(term)] * 2)] * self.acts(term)

    def codes(self, term: Term) -> list[int]:
        """A term's own code for each of the model's species, and 0 for one that it doesn't know."""
        return [term.species.index(symbol) if symbol in term.species else 0 for symbol in self.species]

    def acts(self, term: Term) -> NDArray[np.bool_]:
        """(S, S): whether a term acts between two of the model's species."""
        if term.pairs is None:
            return np.ones((len(self.species),) * 2, bool)
        return np.array([[(a, b) in term.pairs for b in self.species] for a in self.species])

    def idle(self, term: Term) -> list[int]:
        """The codes of the species that a term gives no energy."""
        active = self.species if term.pairs is None else {symbol for symbol, _ in term.pairs}
        return [code for code, symbol in enumerate(self.species) if symbol not in active]

    def _bind(self, flat: Floats) -> None:
        terms, owns = [term for term, _ in self._near], [flat[reads] for _, reads in self._near]
        stale = [
            not self._kernels or own.tobytes() != self._kernels[i].parameters.tobytes()
            for i, own in enumerate(owns)
        ]
        cutoffs = [
            self._cutoffs_of(term, own) if stale[i] else self._kernels[i].cutoffs
            for i, (term, own) in enumerate(zip(terms, owns, strict=True))
        ]
        reach = float(np.max(cutoffs, initial=0.0))
        before = max((kernel.cutoffs.max() for kernel in self._kernels), default=None)
        self._kernels = self._kernels or [
            Kernel(term.source, self.species, own, matrix, place=self._place(term), execution=self.execution)
            for term, own, matrix in zip(terms, owns, cutoffs, strict=True)
        ]
        for kernel, own, matrix, is_stale in zip(self._kernels, owns, cutoffs, stale, strict=True):
            if is_stale or reach != before:  # In training, most steps leave the repulsion as it is.
                kernel.set_parameters(own, matrix, reach)

    def _place(self, term: Term) -> Place:
        codes = () if term.species == self.species else self.codes(term)
        return Place(codes, term.kind == "pair", None, term.scale, self.idle(term))

    def _shares(self, neighbors: Neighbors, tangents: Tangents) -> list[tuple[Kernel | Charges, Tangents]]:
        if tangents.parameters is None:
            return [(part, tangents) for part in self._parts(neighbors)]
        whole = finite(tangents.parameters, "the tangent of the parameters", len(self.parameters))
        owns: list[Floats | None] = [whole[reads] for _, reads in self._near]
        owns += [whole[reads] if whole[reads].any() else None for _, reads in self._far]
        shares = (tangents._replace(parameters=own) for own in owns)
        return list(zip(self._parts(neighbors), shares, strict=True))

    def _joined(self, parts: Sequence[Adjoints]) -> Adjoints:
        positions, strain, gradients = zip(*parts, strict=True)
        return Adjoints(
            _total(positions), _total(strain), None if gradients[0] is None else self._gathered(gradients)
        )

    def _gathered(self, gradients: Iterable[Floats]) -> Floats:
        if self._is_one_term:  # A table may have a million numbers.
            return next(iter(gradients))
        total = np.zeros(len(self.parameters))
        for (_, reads), gradient in zip((*self._near, *self._far), gradients, strict=True):
            total[reads] += gradient
        return total


def _total(parts: Iterable[Any]) -> Any:
    return reduce(lambda a, b: None if a is None else a + b, parts)
