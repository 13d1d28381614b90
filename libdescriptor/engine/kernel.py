"""A kernel bound to the runtime: its values and derivatives on whole structures.

N counts atoms, C centres (N, unless the list is the caller's), B structures, S species, K the kernel's
outputs (1 for a potential) and P its parameters. Every result is a new float64 array.

A strain ε, one per structure, turns every row vector x of the positions and the cell into x @ (1 + ε).
All derivatives are those of values(x, ε, parameters) at ε = 0, x being the positions before the strain.
The nine entries of ε are independent.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from libdescriptor.compiler.kernels.abi import KernelInfo, KernelSource, Mode
from libdescriptor.engine import _runtime
from libdescriptor.engine.neighbors import MAX_NEIGHBORS, Neighbors, thread_count
from libdescriptor.errors import InputError, KernelError
from libdescriptor.support.arrays import Floats, finite, floats, integers, positive_integer
from libdescriptor.support.memory import room_for
from libdescriptor.support.versions import check_version

if TYPE_CHECKING:
    import ase
    import scipy.sparse

__all__ = [
    "FORCES_MODE",
    "MAX_NEIGHBORS",
    "VALUES_MODE",
    "Adjoints",
    "Forces",
    "Kernel",
    "Neighbors",
    "Tangents",
]

T = TypeVar("T")

VALUES_MODE = Mode(frozenset({"out"}))
FORCES_MODE = Mode(frozenset({"out", "r_bar"}), plain_products=True)

_PICKLE_VERSION = 1


class Forces(NamedTuple):
    energy: Floats  # (B,)
    energies: Floats  # (C,)
    forces: Floats  # (N, 3)
    virial: Floats  # (B, 3, 3): ∂E/∂ε, which is ASE's stress times the volume.
    virials: Floats | None  # (C, 3, 3): the same of each centre's own energy.


class Tangents(NamedTuple):
    """A direction. None stands for zeros."""

    positions: ArrayLike | None = None  # (N, 3)
    strain: ArrayLike | None = None  # (B, 3, 3), or (3, 3) where B = 1
    parameters: ArrayLike | None = None  # (P,)


class Adjoints(NamedTuple):
    positions: Floats  # (N, 3)
    strain: Floats  # (B, 3, 3)
    parameters: Floats | None  # (P,), summed over the structures. None unless asked for.


class _Code(Protocol):
    @property
    def address(self) -> int: ...
    @property
    def info(self) -> KernelInfo: ...


class _Foreign(NamedTuple):
    address: int
    info: KernelInfo


class _Bound:
    """One set of parameters, and what was made from it. Replaced whole, so no call sees a mixture."""

    def __init__(self, parameters: Floats, cutoffs: Floats) -> None:
        self.parameters = parameters
        self.cutoffs = cutoffs
        self.derived: Floats | None = None
        self.programs: dict[Mode, _runtime.Program] = {}
        self.by_level: list[_runtime.Program | None] = [None, None, None]


class Kernel:
    """A `KernelSource` with its species and parameters. Each kind of derivative is compiled on first use.

    `species` lists chemical symbols in the kernel's order. `parameters` is flat, and ends with the cutoff.
    The kernel sees the neighbours that are strictly closer than `cutoff`: a number or an S × S matrix
    [centre, neighbour], by default the last parameter. `threads=None` follows the CPU affinity and
    OMP_NUM_THREADS. A structure with over `max_neighbors` neighbours an atom is refused, and so is a
    kernel that wants over `max_scratch` bytes a thread.

    It can be pickled, deep-copied, used after `fork`, and shared by threads. Bad structures and arrays raise
    InputError. A kernel that throws, fails a check, or gives a result that isn't finite, raises KernelError.
    """

    def __init__(
        self,
        source: KernelSource,
        species: Sequence[str],
        parameters: ArrayLike,
        cutoff: ArrayLike | None = None,
        *,
        threads: int | None = None,
        max_neighbors: int = MAX_NEIGHBORS,
        max_scratch: int = 2**32,
    ) -> None:
        from ase.data import chemical_symbols

        if len(species) != source.species:
            raise InputError(f"{source.name} is compiled for {source.species} species, not {list(species)}")
        self.source = source
        self.species = tuple(species)
        self.threads = threads
        self.max_neighbors = positive_integer(max_neighbors, "max_neighbors")
        self.max_scratch = positive_integer(max_scratch, "max_scratch")
        self._elements = _runtime.Elements(chemical_symbols, self.species)
        self._foreign: _Foreign | None = None
        self._code: dict[Mode, _Code] = {}
        self._singular: set[Mode] = set()  # Those whose plain products have failed where careful ones held.
        self.set_parameters(parameters, cutoff)

    @classmethod
    def from_address(
        cls,
        address: int,
        width: int,
        species: Sequence[str],
        parameters: ArrayLike,
        cutoff: ArrayLike | None = None,
        *,
        outputs: int = 1,
        **options: Any,
    ) -> Kernel:
        """Bind an LdKernel (src/kernel_abi.h) that was compiled elsewhere, such as a benchmark's baseline.

        It serves every mode, so call only what it implements. Fields that a mode lacks are null.
        """
        count = len(floats(parameters, "parameters", None))
        source = KernelSource("foreign kernel", "", "energy", len(species), outputs, count)
        kernel = cls(source, species, parameters, cutoff, **options)
        kernel._foreign = _Foreign(address, KernelInfo("", width, width, None, (), "Compiled elsewhere."))
        return kernel

    @property
    def threads(self) -> int | None:
        return self._requested_threads

    @threads.setter
    def threads(self, threads: int | None) -> None:
        self._threads = thread_count(threads)
        self._requested_threads = threads

    @property
    def parameters(self) -> Floats:
        """(P,), read-only."""
        return self._bound.parameters

    @property
    def cutoffs(self) -> Floats:
        """(S, S), read-only."""
        return self._bound.cutoffs

    def set_parameters(self, parameters: ArrayLike, cutoff: ArrayLike | None = None) -> None:
        """Replace the parameters and the cutoff, with no recompiling. Lists and trackers follow."""
        values = finite(parameters, "parameters", self.source.parameters).copy()
        shape = (len(self.species),) * 2
        reach = values[-1] if cutoff is None else cutoff
        cutoffs = np.full(shape, finite(reach, "cutoff", *(shape if np.ndim(reach) else ())))
        if cutoffs.min() < 0:
            raise InputError(f"the cutoff must not be negative, but is {cutoffs.min()}")
        values.flags.writeable = cutoffs.flags.writeable = False
        self._bound = _Bound(values, cutoffs)

    def info(self, mode: Mode) -> KernelInfo:
        """Compile `mode` if need be, and describe it."""
        return self._compiled(mode).info

    def derived(self) -> Floats:
        """What the kernel reads as its parameters: the output of `prepare`, if there is one."""
        return self._derived(self._bound, next(iter(self._code), VALUES_MODE))

    def neighbors(
        self,
        positions: ArrayLike,
        numbers: ArrayLike,
        cell: ArrayLike,
        pbc: ArrayLike,
        sizes: ArrayLike | None = None,
        *,
        skin: float = 0.0,
    ) -> Neighbors:
        """`Neighbors` from atomic numbers. `sizes` gives the atoms of each of several joined structures."""
        numbers = integers(numbers, "numbers", len(floats(positions, "positions", None, 3)))
        counts = integers([len(numbers)] if sizes is None else sizes, "sizes", None)
        species = self._elements.species(numbers, counts)
        return Neighbors(positions, species, cell, pbc, counts, skin=skin, max_neighbors=self.max_neighbors)

    def neighbors_of(self, structures: Sequence[ase.Atoms], *, skin: float = 0.0) -> Neighbors:
        """`Neighbors` of ASE structures, joined in order. Errors name the structure at fault."""
        if len(structures) == 1:
            (atoms,) = structures
            return self.neighbors(atoms.positions, atoms.numbers, atoms.cell.array, atoms.pbc, skin=skin)
        return self.neighbors(
            np.concatenate([np.empty((0, 3)), *(atoms.positions for atoms in structures)]),
            np.concatenate([np.empty(0, int), *(atoms.numbers for atoms in structures)]),
            [atoms.cell.array for atoms in structures],
            [atoms.pbc for atoms in structures],
            [len(atoms) for atoms in structures],
            skin=skin,
        )

    def values(self, neighbors: Neighbors) -> Floats:
        """(C, K)"""
        return self._evaluate(self._bound, VALUES_MODE, neighbors, {"values"})["values"]

    def forces(self, neighbors: Neighbors, *, virials: bool = False) -> Forces:
        """A potential's energies, forces and virials, in one pass."""
        if self.source.outputs != 1:
            raise InputError(f"{self.source.name} has {self.source.outputs} outputs, so it has no forces")
        wanted = {"values", "sums", "forces", "strain_gradient"} | ({"virials"} if virials else set())
        got = self._evaluate(self._bound, FORCES_MODE, neighbors, wanted)
        return Forces(
            got["sums"], got["values"][:, 0], got["forces"], got["strain_gradient"], got.get("virials")
        )

    def vjp(
        self, neighbors: Neighbors, cotangent: ArrayLike | None = None, *, parameters: bool = False
    ) -> Adjoints:
        """The gradient of Σ cotangent·values. `cotangent` is (C, K); None stands for ones."""
        bound = self._bound
        inputs = self._cotangents(neighbors, out_bar=cotangent)
        fields = {"parameters_bar"} if parameters else set()
        mode = Mode(frozenset({"r_bar"} | fields), frozenset(inputs))
        if not inputs and not parameters and self.source.outputs == 1:
            mode = FORCES_MODE
        got = self._evaluate(bound, mode, neighbors, {"gradient", "strain_gradient"} | fields, inputs)
        gradient = got.get("parameters_bar")
        if gradient is not None and self.info(mode).derived_size is not None:
            gradient = self._prepare(bound, mode, "parameters_bar", out_bar=gradient)
        return Adjoints(got["gradient"], got["strain_gradient"], gradient)

    def jvp(self, neighbors: Neighbors, tangents: Tangents) -> Floats:
        """(C, K): the derivative of the values along `tangents`."""
        bound = self._bound
        inputs = self._tangents(neighbors, tangents)
        mode = Mode(frozenset({"out_dot"}), _given(inputs), plain_products=True)
        inputs = self._prepare_tangent(bound, mode, inputs)
        return self._evaluate(bound, mode, neighbors, {"values_dot"}, inputs)["values_dot"]

    def vjp_tangent(
        self,
        neighbors: Neighbors,
        tangents: Tangents,
        cotangent: ArrayLike | None = None,
        cotangent_tangent: ArrayLike | None = None,
        *,
        parameters: bool = False,
    ) -> tuple[Floats, Adjoints]:
        """`jvp`, and the derivative of `vjp` along `tangents` and `cotangent_tangent` (C, K).

        The latter is the symmetric Hessian of Σ cotangent·values in (x, ε, parameters), times `tangents`.
        So with no cotangent, a potential's Hessian-vector product is `.positions`, and `.parameters` is the
        parameter gradient of Σ tangents.strain·virial - Σ tangents.positions·forces. `.strain` is the change
        of ∂E/∂ε; the virial of the strained structure is (1 + ε)ᵀ ∂E/∂ε, which changes by ε̇ᵀ @ virial more.
        """
        bound = self._bound
        if cotangent is None and cotangent_tangent is not None:
            cotangent = np.ones((neighbors.centers, self.source.outputs))
        inputs = self._tangents(neighbors, tangents)
        inputs |= self._cotangents(neighbors, out_bar=cotangent, out_bar_dot=cotangent_tangent)
        fields = {"parameters_bar_dot"} if parameters else set()
        if parameters and "parameters_dot" in inputs:
            fields.add("parameters_bar")  # It meets the curvature of `prepare`.
        mode = Mode(_SECOND_ORDER | fields, _given(inputs), plain_products=True)
        wanted = {"values_dot", "gradient", "strain_gradient"} | fields
        got = self._evaluate(bound, mode, neighbors, wanted, self._prepare_tangent(bound, mode, inputs))
        gradient = got.get("parameters_bar_dot")
        if gradient is not None and self.info(mode).derived_size is not None:
            if "parameters_dot" in inputs:
                gradient = self._prepare(
                    bound,
                    mode,
                    "parameters_bar_dot",
                    parameters_dot=inputs["parameters_dot"],
                    out_bar=got["parameters_bar"],
                    out_bar_dot=gradient,
                )
            else:
                gradient = self._prepare(bound, mode, "parameters_bar", out_bar=gradient)
        return got["values_dot"], Adjoints(got["gradient"], got["strain_gradient"], gradient)

    def fitting_gradient(
        self, neighbors: Neighbors, positions: ArrayLike, strain: ArrayLike, cotangent_tangent: ArrayLike
    ) -> Floats:
        """The `.parameters` of `vjp_tangent` alone, for a cotangent of ones and these tangents.

        Its reverse sweep leaves out whatever depends on the positions only.
        """
        bound = self._bound
        inputs = self._tangents(neighbors, Tangents(positions, strain))
        ones = np.ones((neighbors.centers, self.source.outputs))
        inputs |= self._cotangents(neighbors, out_bar=ones, out_bar_dot=cotangent_tangent)
        mode = Mode(frozenset({"parameters_bar_dot"}), _given(inputs), plain_products=True)
        gradient = self._evaluate(bound, mode, neighbors, set(mode.wants), inputs)["parameters_bar_dot"]
        if self.info(mode).derived_size is None:
            return gradient
        return self._prepare(bound, mode, "parameters_bar", out_bar=gradient)

    def jacobian(self, neighbors: Neighbors) -> scipy.sparse.csr_matrix:
        """∂values/∂positions, (C·K) × 3N: row K·centre + output, column 3·atom + axis."""
        from scipy.sparse import bsr_matrix

        outputs = self.source.outputs
        # Per gang, K reverse passes or 3n forward ones.
        count = neighbors._list.mean_neighbors(self.cutoffs.max(), self._threads)
        wants, given = ("out_dot", "r_dot") if outputs > 3 * count else ("r_bar", "out_bar")
        # A number takes 8 bytes in its block, and then 12 to 16 in the compressed rows.
        size = 24 * 3 * outputs * neighbors.centers * neighbors.distinct(count + 1)
        with room_for(size, "this Jacobian", "use vjp or jvp, which need none, or fewer atoms at a time"):
            program = self._program(self._bound, Mode(frozenset({wants}), frozenset({given})))
            blocks = _runtime.jacobian(program, neighbors._list, self._threads)
            return bsr_matrix(blocks, shape=(neighbors.centers * outputs, 3 * neighbors.atoms)).tocsr()

    def hessian(self, neighbors: Neighbors, cotangent: ArrayLike | None = None) -> scipy.sparse.bsr_matrix:
        """The 3N × 3N Hessian of Σ cotangent·values in the positions, as sorted 3 × 3 blocks."""
        from scipy.sparse import bsr_matrix

        inputs = self._cotangents(neighbors, out_bar=cotangent)
        mode = Mode(_SECOND_ORDER, _given(inputs), plain_products=True)
        blocks = self._run(_runtime.hessian, self._bound, mode, neighbors, inputs)
        return bsr_matrix(blocks, shape=(3 * neighbors.atoms,) * 2)

    def __getstate__(self) -> dict[str, Any]:
        if self._foreign is not None:
            raise InputError("a kernel that is bound by its address can't be pickled or copied")
        return {
            "version": _PICKLE_VERSION,
            "source": dict(vars(self.source)),
            "species": self.species,
            "parameters": self.parameters.tolist(),
            "cutoff": self.cutoffs.tolist(),
            "threads": self.threads,
            "max_neighbors": self.max_neighbors,
            "max_scratch": self.max_scratch,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        arguments = dict(state)
        check_version(arguments.pop("version"), _PICKLE_VERSION, "this pickled kernel")
        Kernel.__init__(self, KernelSource(**arguments.pop("source")), **arguments)

    def _compiled(self, mode: Mode) -> _Code:
        if mode not in self._code:
            from libdescriptor.compiler.kernels.code import compile_kernel

            self._code[mode] = self._foreign or compile_kernel(self.source, mode)
        return self._code[mode]

    def _bind(self, mode: Mode, outputs: int, parameters: Floats, cutoffs: Floats) -> _runtime.Program:
        code = self._compiled(mode)
        info = code.info
        return _runtime.Program(
            code.address,
            info.width,
            info.parameter_lanes,
            outputs,
            mode.wants,
            parameters,
            cutoffs,
            self.source.name,
            info.failures,
            info.kinds,
            self.max_scratch,
        )

    def _program(self, bound: _Bound, mode: Mode) -> _runtime.Program:
        if mode not in bound.programs:
            bound.programs[mode] = self._bind(
                mode, self.source.outputs, self._derived(bound, mode), bound.cutoffs
            )
        return bound.programs[mode]

    def _derived(self, bound: _Bound, mode: Mode) -> Floats:
        if bound.derived is None:
            derived = (
                bound.parameters
                if self.info(mode).derived_size is None
                else self._prepare(bound, mode, "out")
            )
            derived.flags.writeable = False
            bound.derived = derived
        return bound.derived

    def _prepare(self, bound: _Bound, client: Mode, field: str, **inputs: Floats) -> Floats:
        """One field of `prepare` or its derivative, for the kernel in mode `client`."""
        mode = Mode(frozenset({field}), frozenset(inputs), prepare=True)
        size = self.info(client).derived_size or 0
        return _runtime.prepare(self._bind(mode, size, bound.parameters, bound.cutoffs), inputs)

    def _prepare_tangent(self, bound: _Bound, mode: Mode, inputs: dict[str, Floats]) -> dict[str, Floats]:
        if "parameters_dot" not in inputs or self.info(mode).derived_size is None:
            return inputs
        derived = self._prepare(bound, mode, "out_dot", parameters_dot=inputs["parameters_dot"])
        return inputs | {"parameters_dot": derived}

    def _evaluate(
        self,
        bound: _Bound,
        mode: Mode,
        neighbors: Neighbors,
        wanted: set[str],
        inputs: dict[str, Floats] | None = None,
    ) -> dict[str, Floats]:
        return self._run(_runtime.evaluate, bound, mode, neighbors, inputs or {}, wanted)

    def _run(self, job: Callable[..., T], bound: _Bound, mode: Mode, neighbors: Neighbors, *rest: Any) -> T:
        return self._attempt(
            lambda tried: job(self._program(bound, tried), neighbors._list, *rest, self._threads), mode
        )

    def _attempt(self, run: Callable[[Mode], T], mode: Mode) -> T:
        if mode not in self._singular:
            try:
                return run(mode)
            except KernelError as error:
                if not (mode.plain_products and error.kind == "derivative"):
                    raise
        # A zero may have met an infinite slope. That is rare, so the careful code is compiled only now.
        result = run(replace(mode, plain_products=False))
        self._singular.add(mode)
        return result

    def _cotangents(self, neighbors: Neighbors, **arrays: ArrayLike | None) -> dict[str, Floats]:
        shape = (neighbors.centers, self.source.outputs)
        return {name: finite(a, "the cotangent", *shape) for name, a in arrays.items() if a is not None}

    def _tangents(self, neighbors: Neighbors, tangents: Tangents) -> dict[str, Floats]:
        positions, strain, parameters = tangents
        if strain is not None and neighbors.structures == 1 and np.ndim(strain) == 2:
            strain = np.asarray(strain)[None]
        shaped = {
            "positions": (positions, (neighbors.atoms, 3)),
            "strain": (strain, (neighbors.structures, 3, 3)),
            "parameters": (parameters, (self.source.parameters,)),
        }
        return {
            f"{name}_dot": finite(array, f"the tangent of the {name}", *shape)
            for name, (array, shape) in shaped.items()
            if array is not None
        }


# One mode serves hvp, elastic constants and the Hessian. The strain's second-order terms need r_bar.
_SECOND_ORDER = frozenset({"out_dot", "r_bar", "r_bar_dot"})


def _given(inputs: dict[str, Floats]) -> frozenset[str]:
    return frozenset(inputs.keys() - {"positions_dot", "strain_dot"} | {"r_dot"})
