"""What every descriptor does: values and derivatives on structures, hyperparameters, and saving."""

from __future__ import annotations

import inspect
import itertools
import json
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

import numpy as np
from ase import Atoms
from numpy.typing import ArrayLike

from libdescriptor.compiler.kernels.abi import KernelSource
from libdescriptor.compiler.kernels.execution import EXECUTION_OPTIONS, Execution
from libdescriptor.compiler.kernels.request import POSITIONS, Request
from libdescriptor.compiler.kernels.sources import read_source
from libdescriptor.descriptors import storage
from libdescriptor.descriptors.arguments import Batch, check_cutoff
from libdescriptor.engine.audit import Audit
from libdescriptor.engine.kernel import Kernel
from libdescriptor.engine.neighbors import MAX_NEIGHBORS, Neighbors
from libdescriptor.engine.results import Tangents
from libdescriptor.errors import FileFormatError, InputError
from libdescriptor.support.arrays import Floats, positive_integer
from libdescriptor.support.output import checked_path, replacing
from libdescriptor.support.parameters import Parameters, named_values, real_array, unknown_name
from libdescriptor.support.shipped import POTENTIALS

if TYPE_CHECKING:
    from concurrent.futures import Executor

    import scipy.sparse

Structures: TypeAlias = Atoms | Iterable[Atoms]

MAX_WIDTH = 200_000

_OPTIONS = ("threads", "max_neighbors", *EXECUTION_OPTIONS)
_VARIABLES = ("positions", "strain", "parameters")


class KernelInputs(NamedTuple):
    source: KernelSource
    parameters: Floats  # Flat, in the order of the descriptor's `parameters`.
    cutoffs: Floats  # (S, S), by centre and neighbour.


class DescriptorBase:
    """`width` numbers for each atom, computed by a value-only kernel, with their exact derivatives.

    Every method takes one `ase.Atoms` or a list of them. With a list, whatever has a row per atom is a
    list too. Each kind of derivative is compiled on first use.

    Every descriptor takes four options. `threads=None` follows the CPU affinity and OMP_NUM_THREADS.
    A structure with over `max_neighbors` neighbours an atom is refused. With `precision="mixed"` the kernel
    computes in 32 bits. docs/devices.md has that and `device`.
    """

    _KIND: ClassVar[str]  # The name under which the class is stored.

    def __init__(
        self, species: Sequence[str], width: int, parameters: Mapping[str, object], options: Mapping[str, Any]
    ) -> None:
        if unknown := options.keys() - set(_OPTIONS):
            known = [*inspect.signature(type(self)).parameters][:-1]
            raise unknown_name(min(unknown), [*known, *_OPTIONS], f"argument of {self._KIND}")
        if width > MAX_WIDTH:
            raise InputError(f"this descriptor would have {width} columns, and the limit is {MAX_WIDTH}")
        self._species = tuple(species)
        self._width = width
        self._options = {"threads": None, "max_neighbors": MAX_NEIGHBORS, **options}
        self._execution = Execution(**{k: self._options.pop(k) for k in EXECUTION_OPTIONS if k in options})
        self._kernels: dict[frozenset[str], Kernel] = {}  # By what is frozen.
        self._audit = Audit()
        self._adopt(Parameters(parameters, ties=["cutoff"]))
        self._kernel()

    @property
    def species(self) -> list[str]:
        return list(self._species)

    @property
    def width(self) -> int:
        """The number of columns."""
        return self._width

    @property
    def labels(self) -> list[str]:
        """A name for each column."""
        return self._labels()

    @property
    def parameters(self) -> Parameters:
        """The hyperparameters by name, read-only. `set` changes them."""
        return self._parameters

    @property
    def reach(self) -> float:
        """The distance, in Å, from which on no neighbour counts."""
        return float(np.max(self._reach(self._parameters)))

    @property
    def threads(self) -> int | None:
        return self._options["threads"]

    @threads.setter
    def threads(self, threads: int | None) -> None:
        for kernel in self._kernels.values():
            kernel.threads = threads
        self._options["threads"] = threads

    @property
    def device(self) -> str:
        return self._execution.device

    @property
    def precision(self) -> str:
        return self._execution.precision

    def set(self, changes: Mapping[str, Any] | None = None, /, **named: Any) -> None:
        """Change hyperparameters, `device` or `precision`. A number fills an array. An error changes none."""
        given = named_values(changes, "the changes") | named
        options = {k: given.pop(k) for k in EXECUTION_OPTIONS if k in given and k not in self._parameters}
        execution = replace(self._execution, **options)
        self._adopt(self._parameters.updated(given))
        if execution != self._execution:
            self._execution, self._kernels, self._audit = execution, {}, Audit()

    def compute(self, atoms: Structures, *, executor: Executor | None = None) -> Any:
        """The values, (N, width).

        A `concurrent.futures` executor, or a Dask client, shares a list out among its workers. The results
        and their order stay the same, also if a worker dies.
        """
        batch = Batch(atoms)
        if executor is None:
            return batch.split(self._values(batch.structures))
        from libdescriptor.descriptors.datasets import spread

        values = spread(self, batch.structures, executor)
        return values[0] if batch.single else values

    def vjp(self, atoms: Structures, cotangent: ArrayLike, wrt: str | Sequence[str] = "positions") -> Any:
        """The gradient of Σ cotangent·values, for a cotangent (N, width).

        `wrt` is one of these names, or a tuple of them for a tuple of results:
            "positions"   (N, 3). Forces are its negative.
            "strain"      (3, 3), by a strain of positions and cell. Over the volume, it is the stress.
            "parameters"  A dictionary like `parameters`. For a list of structures, it is their sum.
        """
        names = list(wrt) if np.iterable(wrt) and not isinstance(wrt, str) else [wrt]
        for name in names:
            if not isinstance(name, str) or name not in _VARIABLES:
                raise unknown_name(name, _VARIABLES, "variable in wrt")
        batch = Batch(atoms)
        weights = batch.join(cotangent, "the cotangent", self._width)
        kernel = self._kernel(frozen=()) if "parameters" in names else self._kernel()
        with _Search(self, batch.structures) as neighbors:
            positions, strain, flat = kernel.vjp(neighbors, weights, parameters="parameters" in names)
        results = {
            "positions": batch.split(positions),
            "strain": strain[0] if batch.single else list(strain),
            "parameters": None if flat is None else self._parameters.unflatten(flat),
        }
        return results[wrt] if isinstance(wrt, str) else tuple(results[name] for name in names)

    def jvp(
        self,
        atoms: Structures,
        tangent: ArrayLike | None = None,
        *,
        strain: ArrayLike | None = None,
        parameters: Mapping[str, ArrayLike] | None = None,
    ) -> Any:
        """The derivative of the values, (N, width), along a tangent (N, 3) of the positions.

        `strain` (3, 3) and `parameters` (some of the names) add tangents of those. A list of structures
        takes one strain for all, or one for each.
        """
        batch = Batch(atoms)
        moved = None if tangent is None else batch.join(tangent, "the tangent", 3)
        if strain is not None and (strain := real_array(strain, "the tangent of the strain")).shape == (3, 3):
            strain = np.tile(strain, (len(batch.structures), 1, 1))
        changed = None
        if parameters is not None:
            changed = self._parameters.tangent(named_values(parameters, "parameters"))
        kernel = self._kernel() if changed is None else self._kernel(frozen=())
        with _Search(self, batch.structures) as neighbors:
            return batch.split(kernel.jvp(neighbors, Tangents(moved, strain, changed)))

    def jacobian(self, atoms: Structures) -> scipy.sparse.csr_matrix | list[scipy.sparse.csr_matrix]:
        """∂values/∂positions, (N·width) × 3N. Row i·width + column; column 3·atom + axis."""
        batch = Batch(atoms)
        with _Search(self, batch.structures) as neighbors:
            whole = self._kernel().jacobian(neighbors)
        if batch.single:
            return whole
        starts = np.cumsum([0, *map(len, batch.structures)])
        return [
            whole[self._width * start : self._width * stop, 3 * start : 3 * stop]
            for start, stop in itertools.pairwise(starts)
        ]

    def explain(self) -> str:
        """What the compiler generated for `vjp`: the lane width, and what is stored or recomputed."""
        text = self._kernel().info(Request(by=POSITIONS, weighted=True)).explanation
        return "\n".join([text, *self._audit.explain() * self._execution.is_mixed])

    def to_dict(self) -> dict[str, Any]:
        """What `save` writes: plain data, with a format version. It has the precision, but no device."""
        precision = {"precision": self.precision} if self._execution.is_mixed else {}
        return storage.record(self._KIND, self._arguments() | precision)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any], **options: Any) -> DescriptorBase:
        """The descriptor that `to_dict` came from. Called on `Descriptor`, it makes one of any kind."""
        found, arguments = storage.opened(stored)
        if getattr(cls, "_KIND", "Descriptor") not in ("Descriptor", found._KIND):
            raise FileFormatError(f"this is a {found._KIND}, not a {cls._KIND}")
        return found(**arguments | options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a JSON file that `load` reads. It appears whole or not at all."""
        with replacing(path) as file:
            file.write(json.dumps(self.to_dict(), indent=1).encode() + b"\n")

    @classmethod
    def load(cls, path: str | os.PathLike[str], **options: Any) -> DescriptorBase:
        """Read what `save` wrote. `Descriptor.load` reads any kind.

        A file of a user's own descriptor holds its C++, which can only compute and print.
        """
        stored = storage.read_json(checked_path(path))
        _check_options(options)  # Their faults are not the file's.
        try:
            return cls.from_dict(stored, **options)  # type: ignore[arg-type]
        except InputError as error:
            raise FileFormatError(f"{path}: {error}") from None

    def __getstate__(self) -> dict[str, Any]:
        return self.definition() | {"options": self._options | self._execution.chosen()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        found, arguments = storage.opened(state)
        found.__init__(self, **arguments, **state["options"])

    def __repr__(self) -> str:
        cutoff = np.asarray(self._parameters["cutoff"]).tolist()
        return (
            f"<{type(self).__name__} of {', '.join(self._species)}: cutoff {cutoff}, {self._width} columns>"
        )

    # For the rest of the package.

    def definition(self) -> dict[str, Any]:
        """`to_dict`, with no option."""
        return storage.record(self._KIND, self._arguments())

    def kernel_inputs(self, frozen: Collection[str]) -> KernelInputs:
        """What makes its kernel, for the library's own use. No derivative is taken by the `frozen` names.

        The source is right only with its `frozen`, so a kernel that includes it must freeze the same numbers.
        """
        source = replace(self._source(frozen), frozen=self._parameters.spans(frozen))
        cutoffs = np.full((len(self._species),) * 2, self._reach(self._parameters))
        return KernelInputs(source, self._parameters.flat, cutoffs)

    def _kernel(self, frozen: Iterable[str] | None = None) -> Kernel:
        """A kernel that follows the hyperparameters. By default all of them are frozen."""
        names = frozenset(self._parameters if frozen is None else frozen)
        if names not in self._kernels:
            source, flat, cutoffs = self.kernel_inputs(names)
            self._kernels[names] = Kernel(
                source, self._species, flat, cutoffs, **self._options, execution=self._execution
            )
            self._kernels[names].audit = self._audit
        return self._kernels[names]

    def _values(self, structures: Sequence[Atoms]) -> np.ndarray:
        """The joined values of some structures: the unit of work that can go to another process."""
        with _Search(self, structures) as neighbors:
            return self._kernel().values(neighbors)

    def _adopt(self, parameters: Parameters) -> None:
        check_cutoff(parameters["cutoff"])
        self._check(parameters)
        reach = self._reach(parameters)
        for kernel in self._kernels.values():
            kernel.set_parameters(parameters.flat, reach)
        self._parameters = parameters
        if self._execution.is_mixed:
            self._audit = self._audit.after_change(parameters.values())
            for kernel in self._kernels.values():
                kernel.audit = self._audit
        self._searched: list[tuple[bytes, Neighbors]] = []

    def _shipped_source(self, name: str, tables: str) -> KernelSource:
        return read_source(
            POTENTIALS / "descriptors" / f"{name}.cpp",
            entry="describe",
            species=len(self._species),
            outputs=self._width,
            parameters=len(self._parameters.flat),
            headers={f"{name}_tables.hpp": tables},
        )

    # What a subclass gives.

    @property
    def _text(self) -> KernelSource:
        raise NotImplementedError

    def _source(self, frozen: Collection[str]) -> KernelSource:
        """To be overridden where frozen hyperparameters allow a faster text."""
        return self._text

    def _labels(self) -> list[str]:
        raise NotImplementedError

    def _arguments(self) -> dict[str, Any]:
        """Plain data from which the constructor makes this descriptor as it is now."""
        raise NotImplementedError

    @classmethod
    def _restored(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        """The constructor's arguments, where `_arguments` had to make them plain."""
        return arguments

    def _check(self, parameters: Parameters) -> None:
        """Refuse hyperparameters that make no sense."""

    def _reach(self, parameters: Parameters) -> ArrayLike:
        """The neighbour list's cutoff: a number, or a matrix by species."""
        return parameters["cutoff"]


def _check_options(options: Mapping[str, Any]) -> None:
    for name, value in options.items():
        if name not in _OPTIONS:
            raise unknown_name(name, _OPTIONS, "option")
        if name in EXECUTION_OPTIONS:
            Execution(**{name: value})
        elif value is not None or name != "threads":
            positive_integer(value, name)


class _Search:
    """Lends some structures' neighbour list. The last one is kept, since `vjp` tends to follow `compute`."""

    def __init__(self, owner: DescriptorBase, structures: Sequence[Atoms]) -> None:
        self.kept = owner._searched
        self.key = b"".join(
            part.tobytes()
            for atoms in structures
            for part in (np.int64(len(atoms)), atoms.positions, atoms.numbers, atoms.cell.array, atoms.pbc)
        )
        try:
            key, self.neighbors = self.kept.pop()  # Taken out, so that no two threads hold it.
        except IndexError:
            key = None
        if key != self.key:
            self.neighbors = owner._kernel().neighbors_of(structures)

    def __enter__(self) -> Neighbors:
        return self.neighbors

    def __exit__(self, failure: object, *_: object) -> None:
        if failure is None:
            self.kept[:] = [(self.key, self.neighbors)]
