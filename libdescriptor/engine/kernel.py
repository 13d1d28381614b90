"""One kernel on whole structures: its values and derivatives. results.py defines their shapes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from libdescriptor.compiler.kernels.abi import KernelInfo, KernelSource
from libdescriptor.compiler.kernels.execution import DEFAULT, Execution
from libdescriptor.compiler.kernels.request import FORCES, PARAMETERS, POSITIONS, VALUES, Inputs, Request
from libdescriptor.engine import _runtime
from libdescriptor.engine.evaluator import Evaluator
from libdescriptor.engine.neighbors import MAX_NEIGHBORS, Neighbors
from libdescriptor.engine.programs import MAX_SCRATCH, Code, Foreign, Place, Programs
from libdescriptor.engine.results import Adjoints, Forces, Found, Tangents
from libdescriptor.errors import InputError
from libdescriptor.support.arrays import Floats, finite, floats, positive_integer
from libdescriptor.support.memory import room_for
from libdescriptor.support.versions import check_version

if TYPE_CHECKING:
    import scipy.sparse

    from libdescriptor.engine.device.terms import DeviceTerm

_PICKLE_VERSION = 1
_ALONE = Place()
_PAIR_ROWS = 32  # The neighbours that a pair term's kernel takes at a time.


class Kernel(Evaluator):
    """A `KernelSource` with its species and parameters. Each kind of derivative is compiled on first use.

    `parameters` is flat. The kernel sees the neighbours that are strictly closer than `cutoff`: a number or
    an S × S matrix [centre, neighbour], by default the last parameter. One that wants over `max_scratch`
    bytes a thread is stopped.

    On a device, the Jacobian, the Hessian and a caller's own list are still the CPU's work.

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
        max_scratch: int = MAX_SCRATCH,
        place: Place = _ALONE,
        execution: Execution = DEFAULT,
    ) -> None:
        if len(species) != (len(place.codes) or source.species):
            raise InputError(f"{source.name} is compiled for {source.species} species, not {list(species)}")
        super().__init__(species, threads, max_neighbors, execution)
        self.source, self.outputs, self.place = source, source.outputs, place
        self._whole_source = source
        self._on_device: DeviceTerm | None = None
        if place.pairs:
            macros = (*source.macros, ("LD_PAIR_ROWS", "1"))
            self.source = replace(source, entry="describe", outputs=_PAIR_ROWS, macros=macros)
        self.max_scratch = positive_integer(max_scratch, "max_scratch")
        self._foreign: Foreign | None = None
        self._code: dict[Request, Code] = {}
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

        It serves every request, so call only what it implements. Fields that a request lacks are null.
        """
        count = len(floats(parameters, "parameters", None))
        source = KernelSource("foreign kernel", "", "energy", len(species), outputs, count)
        kernel = cls(source, species, parameters, cutoff, **options)
        kernel._foreign = Foreign(address, KernelInfo("", width, width, None, (), "Compiled elsewhere."))
        return kernel

    @property
    def parameters(self) -> Floats:
        """(P,), read-only."""
        return self._programs.parameters

    @property
    def cutoffs(self) -> Floats:
        """(S, S), read-only."""
        return self._programs.cutoffs

    def set_parameters(
        self, parameters: ArrayLike, cutoff: ArrayLike | None = None, reach: float = 0.0
    ) -> None:
        """Replace the parameters and the cutoff, with no recompiling. Lists and trackers follow.

        `reach` is that of the list, where other kernels share it.
        """
        values = finite(parameters, "parameters", self.source.parameters).copy()
        shape = (len(self.species),) * 2
        given = values[-1] if cutoff is None else cutoff
        cutoffs = np.full(shape, finite(given, "cutoff", *(shape if np.ndim(given) else ())))
        if cutoffs.min() < 0:
            raise InputError(f"the cutoff must not be negative, but is {cutoffs.min()}")
        values.flags.writeable = cutoffs.flags.writeable = False
        self._programs = Programs(
            self.source, self._compiled, values, cutoffs, reach, self.place, self.max_scratch
        )
        self._parameters_changed()

    @property
    def on_device(self) -> DeviceTerm:
        """The kernel at its present parameters, for engine/device/. That opens no device yet."""
        from libdescriptor.engine.device.terms import DeviceTerm

        term, programs = self._on_device, self._programs
        if term is None or term.parameters is not programs.parameters:
            term = self._on_device = DeviceTerm.like(programs, self._whole_source, self.execution, term)
        return term

    def info(self, request: Request) -> KernelInfo:
        """Compile a request if need be, and describe its code."""
        return (
            (self.on_device if self.execution.is_on_device else self._programs)
            .compiled(self.audit.applied(request))
            .info
        )

    def derived(self) -> Floats:
        """What the kernel reads as its parameters: the output of `prepare`, if there is one."""
        return self._programs.derived(next(iter(self._code), VALUES))

    def programs(self, request: Request) -> list[_runtime.Program]:
        return [self._programs[request]]

    def values(self, neighbors: Neighbors) -> Floats:
        """(C, K)"""
        return self._evaluate(self._for(neighbors), VALUES, neighbors).values

    def forces(self, neighbors: Neighbors, *, virials: bool = False) -> Forces:
        """A potential's energies, forces and virials, in one pass."""
        if self.outputs != 1:
            raise InputError(f"{self.source.name} has {self.outputs} outputs, so it has no forces")
        return self._evaluate(
            self._for(neighbors), FORCES, neighbors, scale=-1.0, virials=virials
        ).as_forces()

    def vjp(
        self, neighbors: Neighbors, cotangent: ArrayLike | None = None, *, parameters: bool = False
    ) -> Adjoints:
        """The gradient of Σ cotangent·values. `cotangent` is (C, K); None stands for ones."""
        programs, weights = self._for(neighbors), self._weights(neighbors, cotangent)
        request = Request(by=Inputs(True, parameters), weighted=weights is not None)
        if weights is None and not parameters and self.outputs == 1:
            request = FORCES
        got = self._evaluate(programs, request, neighbors, weights=weights)
        gradient = programs.pulled_back(request, got.parameters_bar) if parameters else None
        return _adjoints(got, gradient)

    def jvp(self, neighbors: Neighbors, tangents: Tangents) -> Floats:
        """(C, K): the derivative of the values along `tangents`."""
        direction = self._direction(neighbors, tangents)
        request = Request(values=True, along=(Inputs(True, direction[2] is not None),), plain_products=True)
        return self._evaluate(self._for(neighbors), request, neighbors, direction).values_dot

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
        programs, direction = self._for(neighbors), self._direction(neighbors, tangents)
        if cotangent is None and cotangent_tangent is not None:
            cotangent = np.ones((neighbors.centers, self.outputs))
        weights, change = (self._weights(neighbors, x) for x in (cotangent, cotangent_tangent))
        moved = Inputs(True, direction[2] is not None, change is not None)
        request = Request(True, Inputs(True, parameters), weights is not None, (moved,), plain_products=True)
        got = self._evaluate(programs, request, neighbors, direction, weights, change)
        gradient = None
        if parameters and direction[2] is not None:
            gradient = programs.pulled_back_tangent(
                request, direction[2], got.parameters_bar, got.parameters_bar_dot
            )
        elif parameters:
            gradient = programs.pulled_back(request, got.parameters_bar_dot)
        return got.values_dot, _adjoints(got, gradient)

    def gradient_along_two(self, neighbors: Neighbors, first: Floats, second: Floats) -> Floats:
        """(N, 3): the second derivative of the values' gradient, along these two moves of the positions."""
        request = Request(by=POSITIONS, along=(POSITIONS, POSITIONS), plain_products=True)
        first, second = (floats(x, "a direction", neighbors.atoms, 3) for x in (first, second))
        return self._evaluate(
            self._for(neighbors), request, neighbors, (first, None, None), second=second
        ).gradient

    def fitting_gradient(
        self, neighbors: Neighbors, positions: ArrayLike, strain: ArrayLike, cotangent_tangent: ArrayLike
    ) -> Floats:
        """The `.parameters` of `vjp_tangent` alone, for a cotangent of ones and these tangents.

        Its reverse sweep leaves out whatever depends on the positions only.
        """
        programs, direction = self._for(neighbors), self._direction(neighbors, Tangents(positions, strain))
        ones, change = np.ones((neighbors.centers, self.outputs)), self._weights(neighbors, cotangent_tangent)
        request = Request(
            False, PARAMETERS, True, (Inputs(positions=True, weights=True),), plain_products=True
        )
        got = self._evaluate(programs, request, neighbors, direction, ones, change)
        return programs.pulled_back(request, got.parameters_bar_dot)

    def jacobian(self, neighbors: Neighbors) -> scipy.sparse.csr_matrix:
        """∂values/∂positions, (C·K) × 3N: row K·centre + output, column 3·atom + axis."""
        from scipy.sparse import bsr_matrix

        # Per gang, K reverse passes or 3n forward ones.
        count = neighbors.mean_count(self.cutoffs.max(), self.threads)
        forward = self.outputs > 3 * count
        request = (
            Request(values=True, along=(POSITIONS,)) if forward else Request(by=POSITIONS, weighted=True)
        )
        # A number takes 8 bytes in its block, and then 12 to 16 in the compressed rows.
        size = 24 * 3 * self.outputs * neighbors.centers * neighbors.distinct(count + 1)
        with room_for(size, "this Jacobian", "use vjp or jvp, which need none, or fewer atoms at a time"):
            blocks = self.attempt(
                lambda tried: _runtime.jacobian(self._programs[tried], neighbors._list, self.thread_count),
                request,
            )
            return bsr_matrix(blocks, shape=(neighbors.centers * self.outputs, 3 * neighbors.atoms)).tocsr()

    def hessian(self, neighbors: Neighbors, cotangent: ArrayLike | None = None) -> scipy.sparse.bsr_matrix:
        """The 3N × 3N Hessian of Σ cotangent·values in the positions, as sorted 3 × 3 blocks."""
        from scipy.sparse import bsr_matrix

        programs, weights = self._programs, self._weights(neighbors, cotangent)
        # The same code serves `vjp_tangent`.
        request = Request(True, POSITIONS, weights is not None, (POSITIONS,), plain_products=True)
        blocks = self.attempt(
            lambda tried: _runtime.hessian(programs[tried], neighbors._list, weights, self.thread_count),
            request,
        )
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
            **({"execution": chosen} if (chosen := self.execution.chosen()) else {}),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        arguments = dict(state)
        check_version(arguments.pop("version"), _PICKLE_VERSION, "this pickled kernel")
        execution = Execution(**arguments.pop("execution", {}))
        Kernel.__init__(self, KernelSource(**arguments.pop("source")), **arguments, execution=execution)

    def _compiled(self, request: Request) -> Code:
        if request not in self._code:
            from libdescriptor.compiler.kernels.code import compile_kernel

            execution = Execution("cpu", "double" if request.in_double else self.execution.precision)
            asked = (
                replace(request, execution=execution, in_double=False)
                if request.function == "kernel"
                else request
            )
            self._code[request] = self._foreign or compile_kernel(self.source, asked)
        return self._code[request]

    def sample(self, request: Request, neighbors: Neighbors) -> Floats:
        """For an audit: the gradient beside the energies, or the values, in the precision of `request`."""
        programs, threads = self._for(neighbors), self.thread_count
        found = self._persist(lambda x: programs.run(x, neighbors, (None,) * 6, 1.0, False, threads), request)
        return np.column_stack([found.gradient, found.values]) if any(request.by) else found.values

    def _audit_on(self, neighbors: Neighbors, mixture: bytes) -> None:
        self.audit.decide(lambda x: [self.sample(x, neighbors)], VALUES, self.source.name, mixture)

    def _for(self, neighbors: Neighbors) -> Programs:
        return self.on_device if self.execution.is_on_device and neighbors.is_for_device else self._programs

    def _evaluate(
        self,
        programs: Programs,
        request: Request,
        neighbors: Neighbors,
        direction: Sequence[Floats | None] = (None, None, None),
        weights: Floats | None = None,
        change: Floats | None = None,
        scale: float = 1.0,
        virials: bool = False,
        second: Floats | None = None,
    ) -> Found:
        inputs = direction[0], direction[1], programs.derived_tangent(request, direction[2]), weights, change

        return self.attempt(
            lambda tried: programs.run(
                tried, neighbors, (*inputs, second), scale, virials, self.thread_count
            ),
            request,
        )

    def _weights(self, neighbors: Neighbors, array: ArrayLike | None) -> Floats | None:
        shape = neighbors.centers, self.outputs
        return None if array is None else neighbors.checked(array, "the cotangent", *shape)

    def _direction(self, neighbors: Neighbors, tangents: Tangents) -> list[Floats | None]:
        if tangents.strain is not None and neighbors.structures == 1 and np.ndim(tangents.strain) == 2:
            tangents = tangents._replace(strain=np.asarray(tangents.strain)[None])
        shapes = (neighbors.atoms, 3), (neighbors.structures, 3, 3), (self.source.parameters,)
        checks: Any = neighbors.checked, neighbors.checked, finite
        return [
            None if array is None else check(array, f"the tangent of the {name}", *shape)
            for name, array, shape, check in zip(Tangents._fields, tangents, shapes, checks, strict=True)
        ]


def _adjoints(got: Found, parameters: Floats | None) -> Adjoints:
    if parameters is not None and got.atom_values_bar is not None:
        parameters = np.concatenate([parameters, got.atom_values_bar])
    return Adjoints(got.gradient, got.strain_gradient, parameters)
